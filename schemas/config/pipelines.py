"""The configuration's types, defaults and rules."""

import re
from collections import Counter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from thalweg.schemas.acquisition import AcquisitionConfig, Costs, Policy, check_acquisition
from thalweg.schemas.budget import ArmConfig, SpendingConfig, check_budget
from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.schemas.config.registry import RegistryConfig
from thalweg.schemas.events import MAX_LABEL_LENGTH, Label
from thalweg.schemas.money import Amount
from thalweg.schemas.section import Count, Section, milliseconds, require_plain_text
from thalweg.schemas.training import TrainingConfig
from thalweg.schemas.wire.fields import FieldPaths

ModelKind = Literal[
    "plastic-a", "plastic", "efdt", "hoeffding", "ufodt", "omega-ucb", "omega-star-ucb", "none"
]
Family = Literal["tree", "ufodt", "bandit", "none"]
LeafKind = Literal["adaptive", "majority"]
DriftKind = Literal["pca", "kpca", "autoencoder", "off"]

_FAMILIES: dict[str, Family] = {
    "ufodt": "ufodt",
    "omega-ucb": "bandit",
    "omega-star-ucb": "bandit",
    "none": "none",
}
_ROW_SETTINGS = (
    "label_wait",
    "feature_types",
    "performance_drift",
    "max_pending_megabytes",
    "max_features",
    "max_classes",
)
# The settings that mean something to some families only.
_FAMILIES_BY_SETTING = {
    "default_label": ("tree", "ufodt"),
    "explain": ("tree",),
    **dict.fromkeys(_ROW_SETTINGS, ("tree", "ufodt", "none")),
    **dict.fromkeys(("leaves", "max_categories", "max_model_megabytes"), ("tree", "none")),
    "drift_on": ("tree", "none"),
    "auto_promote": ("tree",),
    "training": ("tree",),
    "warm_start": ("tree", "ufodt", "none"),
    **dict.fromkeys(("costs", "policy", "acquisition"), ("ufodt",)),
    **dict.fromkeys(("budget", "arms", "spending"), ("bandit",)),
}
# The uses of a family's input topics, in the order that breaks a tie in time, and of its output topics.
_TOPIC_USES = {
    "tree": (("features", "labels", "control"), ("predictions", "drift")),
    "ufodt": (("features", "answers", "labels", "control"), ("queries", "predictions", "drift")),
    "bandit": (("requests", "outcomes", "control"), ("decisions", "alerts")),
    "none": (("features",), ("drift",)),
}
_ROW_FIELDS = ("id", "features", "label", "time")
_EVENT_FIELDS = {"ufodt": (*_ROW_FIELDS, "feature", "value"), "bandit": (*_ROW_FIELDS, "reward", "cost")}
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_RECORD = re.compile(r"[A-Za-z0-9._-]+:[0-9]{1,9}:[0-9]{1,18}")


class TopicNames(Section, frozen=True, kw_only=True):
    """A pipeline's topics. One that is left out is named after the pipeline, such as NAME.features."""

    features: str = ""
    labels: str = ""
    control: str = ""
    predictions: str = ""
    drift: str = ""
    dead_letters: str = ""
    journal: str = ""
    snapshots: str = ""
    queries: str = ""
    answers: str = ""
    requests: str = ""
    decisions: str = ""
    outcomes: str = ""
    alerts: str = ""
    examples: str = ""
    jobs: str = ""


class EngineSettings(Section, frozen=True, kw_only=True):
    """The settings of a pipeline that affect its outputs. They reach the engine through the journal."""

    model: ModelKind = "plastic-a"
    leaves: LeafKind = "adaptive"
    drift: DriftKind = "pca"
    performance_drift: bool = True
    explain: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    key_field: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    shards: Annotated[int, Meta(ge=1, le=1024)] = 1
    feature_types: dict[str, Literal["numeric", "categorical"]] = {}
    fields: FieldPaths | None = None
    label_wait: str = "6h"
    default_label: Label | None = None
    max_pending: Count = 1_000_000
    max_pending_megabytes: Count = 1000
    max_remembered_ids: Count = 1_000_000
    max_keys: Count = 100_000
    max_features: Count = 10_000
    max_categories: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    # The next two keep every output below Kafka's default limit of 1 MB a record.
    max_classes: Annotated[int, Meta(ge=2, le=1000)] = 1000
    max_record_bytes: Annotated[int, Meta(ge=1000, le=600_000)] = 500_000
    max_model_megabytes: Count | None = None
    drift_on: Literal["features", "embedding"] = "features"
    auto_promote: bool = False
    costs: Costs = {}
    policy: Policy = "ec2"
    acquisition: AcquisitionConfig = msgspec.field(default_factory=AcquisitionConfig)
    budget: Amount | None = None
    arms: dict[str, ArmConfig] = {}
    spending: SpendingConfig = msgspec.field(default_factory=SpendingConfig)
    training: TrainingConfig | None = None

    @property
    def family(self) -> Family:
        return _FAMILIES.get(self.model, "tree")

    def __post_init__(self) -> None:
        milliseconds(self.label_wait, "label_wait")
        self._check_family()
        if self.shards > 1 and self.key_field is None:
            raise ValueError("shards above 1 needs a key_field, because one model lives in one shard")
        if self.key_field in _EVENT_FIELDS.get(self.family, _ROW_FIELDS) or not _is_plain_name(
            self.key_field or ""
        ):
            raise ValueError(f"key_field cannot be {self.key_field!r}: name a field such as 'customer'")
        if self.fields and self.fields.key and self.key_field is None:
            raise ValueError("fields.key says where the key is, but there is no key_field to name it")
        if self.model == "none" and self.drift == "off":
            raise ValueError('model = "none" with drift = "off" leaves nothing to do')
        if self.drift_on == "embedding" and self.drift == "off":
            raise ValueError('drift_on = "embedding" needs a detector, but drift is "off"')
        if self.default_label != self.default_label or len(str(self.default_label)) > MAX_LABEL_LENGTH:
            raise ValueError(
                f"default_label must be a label of at most {MAX_LABEL_LENGTH} characters, and not nan"
            )
        if isinstance(self.default_label, int) and abs(self.default_label) >= 2**63:
            raise ValueError("default_label is too large a number: put it in quotes")
        require_plain_text(self.key_field, self.default_label, *self.feature_types)

    def _check_family(self) -> None:
        for name, families in _FAMILIES_BY_SETTING.items():
            if self.family not in families and getattr(self, name, None) != _DEFAULTS.get(name):
                raise ValueError(f'{name} does not go with model = "{self.model}": leave it out')
        if self.family == "ufodt":
            watches_errors = self.performance_drift and self.drift != "off"
            check_acquisition(self.costs, self.acquisition, self.feature_types, watches_errors)
        elif self.family == "bandit":
            if self.drift not in ("off", _DEFAULTS["drift"]):
                raise ValueError("a bandit has no drift detector: leave out drift, and see spending.discount")
            check_budget(self.budget, self.arms, self.spending, self.key_field is not None)


_DEFAULTS = {
    field.name: field.default_factory() if callable(field.default_factory) else field.default
    for field in msgspec.structs.fields(EngineSettings)
}


class PipelineConfig(EngineSettings, frozen=True, kw_only=True):
    """A `[pipelines.NAME]` section."""

    topics: TopicNames = TopicNames()
    partitions: Annotated[int, Meta(ge=1, le=1024)] = 1
    journal_retention: str = "7d"
    snapshot_interval: str = "10s"
    quarantine: list[str] = []
    warm_start: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        interval = milliseconds(self.snapshot_interval, "snapshot_interval")
        if milliseconds(self.journal_retention, "journal_retention") < max(10 * interval, 3_600_000):
            raise ValueError("journal_retention must be at least an hour, and ten times snapshot_interval")
        for record in self.quarantine:
            if not _RECORD.fullmatch(record):
                raise ValueError(f'quarantine holds {record!r}: name a record as "topic:partition:offset"')


class Config(Section, frozen=True, kw_only=True):
    """A whole configuration file."""

    kafka: KafkaConfig = msgspec.field(default_factory=KafkaConfig)
    schema_registry: RegistryConfig | None = None
    pipelines: dict[str, PipelineConfig] = {}

    def __post_init__(self) -> None:
        if not self.pipelines:
            raise ValueError("there is no pipeline: add a section such as [pipelines.flights]")
        topics = [
            getattr(self.topics(name), use)
            for name, pipeline in self.pipelines.items()
            for use in _all_uses(pipeline)
        ]
        for name in [*self.pipelines, *topics]:
            if not _TOPIC_NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} cannot name a pipeline or topic: use up to 249 of A-Z a-z 0-9 . _ -"
                )
        topic, uses = Counter(topics).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"topic {topic!r} has {uses} uses: give each use a topic of its own")

    def topics(self, pipeline: str) -> TopicNames:
        """Return a pipeline's topics, with the default names filled in."""
        given = msgspec.structs.asdict(self.pipelines[pipeline].topics)
        return TopicNames(
            **{use: name or f"{pipeline}.{use.replace('_', '-')}" for use, name in given.items()}
        )


def engine_settings(pipeline: PipelineConfig) -> EngineSettings:
    """Leave out the settings that concern Kafka alone."""
    return EngineSettings(**{name: getattr(pipeline, name) for name in EngineSettings.__struct_fields__})


def input_uses(settings: EngineSettings) -> tuple[str, ...]:
    """Name the fields of `TopicNames` that a pipeline reads, in the order that breaks a tie in time."""
    if settings.family == "none" and settings.drift_on == "embedding":
        return "features", "control"
    return _TOPIC_USES[settings.family][0]


def output_uses(settings: EngineSettings) -> tuple[str, ...]:
    examples = () if settings.training is None else ("examples",)
    return *_TOPIC_USES[settings.family][1], *examples, "dead_letters"


def _all_uses(settings: EngineSettings) -> tuple[str, ...]:
    jobs = () if settings.training is None else ("jobs",)
    return *input_uses(settings), *output_uses(settings), *jobs, "journal", "snapshots"


def _is_plain_name(name: str) -> bool:
    return all(character >= " " and character not in '"\\' for character in name)
