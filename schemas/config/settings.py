"""The settings of a pipeline that affect its outputs. They reach the engine through the journal."""

from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta

from thalweg.schemas.acquisition import AcquisitionConfig, Costs, Policy
from thalweg.schemas.budget import ArmConfig, SpendingConfig
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.drift import DriftParams
from thalweg.schemas.config.kinds import WATCH, PipelineKind, kind_of
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.events import Label
from thalweg.schemas.money import Amount
from thalweg.schemas.section import Count, Section
from thalweg.schemas.training import TrainingConfig
from thalweg.schemas.wire.fields import FieldPaths

LeafKind = Literal["adaptive", "majority"]
DriftKind = Literal["pca", "kpca", "autoencoder", "off"]
TaskName = Literal["classification", "regression"]

# A blend for each of many keys would be too large, and `leaves` speaks of a tree.
DEFAULT_MODEL, DEFAULT_TREE = "blend", "plastic-a"
MAX_CHALLENGERS = 4
MAX_SEGMENTS = 4
# The fields that no configuration sets.
NOT_KEYS = ("model_is_named", "first_rules", "bare_alarms", "strict_values")
# The names of the configuration's own `model`, and of one that has left it but still serves.
MAIN, RETIRING = "main", "retiring"
EXPERT_ALONE = "expert"  # the model that only passes on the answers of the user's own

_ModelName = Annotated[str, Meta(min_length=1)]


class ChallengerConfig(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.challengers.CHALLENGER]` section. Without `model`, it has the pipeline's."""

    model: _ModelName | None = None
    params: dict[str, Any] = {}
    publish: bool = False


class EngineSettings(Section, frozen=True, kw_only=True):
    """It checks no setting against another, so that what is stored opens whatever the rules have become."""

    model: _ModelName = ""
    model_is_named: bool = True  # If not, a pipeline that has a model already keeps it.
    # In a journal of format 1, labels are learned as they come, and a promotion goes by right answers.
    first_rules: bool = False
    params: dict[str, Any] = {}
    challengers: dict[str, ChallengerConfig] = {}
    task: TaskName = "classification"
    leaves: LeafKind = cast(LeafKind, "")  # "adaptive", once it has been seen that none was given
    drift: DriftKind = "pca"
    drift_params: DriftParams = msgspec.field(default_factory=DriftParams)
    bare_alarms: bool = False  # In a journal before format 4, drift events are ABCD's alarms as they come.
    performance_drift: bool = True
    explain: bool = False
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0
    key_field: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    shared_model: bool = False
    shards: Annotated[int, Meta(ge=1, le=1024)] = 1
    feature_types: dict[str, Literal["numeric", "categorical"]] = {}
    fields: FieldPaths | None = None
    # In a journal before format 5, text is never a number, arrays are refused, and no event is a change.
    strict_values: bool = False
    entities: list[str] = []
    derived: dict[str, Definition] = {}
    label_wait: str = "6h"
    label_settle: str | None = None
    default_label: Label | None = None
    positive_label: Label | None = None
    labelling: LabellingConfig | None = None
    segments: list[str] = []
    decision: DecisionConfig | None = None
    max_pending: Count = 1_000_000
    max_pending_megabytes: Count = 1000
    max_entity_megabytes: Count = 1000
    max_remembered_ids: Count = 1_000_000
    max_keys: Count = 100_000
    max_features: Count = 10_000
    min_feature_rows: Count = 20
    max_categories: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    # The next two keep every output below Kafka's default limit of 1 MB a record.
    max_classes: Annotated[int, Meta(ge=2, le=1000)] = 1000
    max_record_bytes: Annotated[int, Meta(ge=1000, le=600_000)] = 500_000
    max_model_megabytes: Count | None = None
    drift_on: Literal["features", "all", "embedding"] = "features"
    auto_promote: bool = False
    costs: Costs = {}
    policy: Policy | None = None  # Without it, a pipeline that has a policy already keeps it.
    acquisition: AcquisitionConfig = msgspec.field(default_factory=AcquisitionConfig)
    budget: Amount | None = None
    arms: dict[str, ArmConfig] = {}
    spending: SpendingConfig = msgspec.field(default_factory=SpendingConfig)
    training: TrainingConfig | None = None

    def __post_init__(self) -> None:
        if not self.model:
            wants_tree = self.task == "classification" and (self.key_field or self.leaves)
            msgspec.structs.force_setattr(self, "model", DEFAULT_TREE if wants_tree else DEFAULT_MODEL)
            msgspec.structs.force_setattr(self, "model_is_named", False)
        msgspec.structs.force_setattr(self, "leaves", self.leaves or "adaptive")

    @property
    def kind(self) -> PipelineKind:
        return kind_of(self.model)

    @property
    def family(self) -> str:
        return self.kind.family

    @property
    def derives(self) -> bool:
        return bool(self.entities or self.derived)


def input_uses(settings: EngineSettings) -> tuple[str, ...]:
    """Name the fields of `TopicNames` that a pipeline reads, in the order that breaks a tie in time."""
    takes_commands = settings.kind is not WATCH or settings.drift_on == "embedding"
    return (*settings.kind.inputs, "control") if takes_commands else tuple(settings.kind.inputs)


def output_uses(settings: EngineSettings) -> tuple[str, ...]:
    on_request = {
        "label_requests": settings.labelling is not None,
        "examples": settings.training is not None,
        "challenger_predictions": any(item.publish for item in settings.challengers.values()),
    }
    return *settings.kind.outputs, *(use for use, wanted in on_request.items() if wanted), "dead_letters"
