"""The sections of a configuration, and the topics that they name."""

import re
from collections import Counter
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from thalweg.schemas.config.expert import check_expert
from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.schemas.config.parameters import with_parameters_placed
from thalweg.schemas.config.registry import RegistryConfig
from thalweg.schemas.config.rules import check_settings
from thalweg.schemas.config.settings import EngineSettings, input_uses, output_uses
from thalweg.schemas.events import Label
from thalweg.schemas.section import Section, milliseconds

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
    challenger_predictions: str = ""
    label_requests: str = ""


class PipelineConfig(EngineSettings, frozen=True, kw_only=True):
    """A `[pipelines.NAME]` section."""

    topics: TopicNames = TopicNames()
    partitions: Annotated[int, Meta(ge=1, le=1024)] = 1
    output_format: Literal["json", "avro"] = "json"
    journal_retention: str = "7d"
    snapshot_interval: str = "10s"
    quarantine: list[str] = []
    warm_start: str | None = None
    expert: str | None = None
    expert_features: list[str] = []
    expert_classes: list[Label] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        check_settings(self)
        check_expert(self, self.expert is not None, bool(self.expert_features or self.expert_classes))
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
        for name, pipeline in self.pipelines.items():
            if pipeline.output_format == "avro" and self.schema_registry is None:
                raise ValueError(f'pipeline {name} has output_format = "avro": add [schema_registry]')
        # Pipelines can read one topic in the same role, so that counts as one use.
        topics = [
            topic
            for topic, _, _ in dict.fromkeys(
                (getattr(self.topics(name), use), use, None if use in pipeline.kind.inputs else name)
                for name, pipeline in self.pipelines.items()
                for use in _all_uses(pipeline)
            )
        ]
        for name in [*self.pipelines, *topics]:
            if not _TOPIC_NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} cannot name a pipeline or topic: use up to 249 of A-Z a-z 0-9 . _ -"
                )
        topic, uses = Counter(topics).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"topic {topic!r} has {uses} uses: give each use a topic of its own")
        if "trainer" in self.pipelines and "trainer" not in _groups(self)[self.kafka.group]:
            raise ValueError(
                "pipeline 'trainer' shares an input, and would get the consumer group of the training "
                "service: give it another name, or put it first"
            )

    def topics(self, pipeline: str) -> TopicNames:
        """Return a pipeline's topics, with the default names filled in."""
        given = msgspec.structs.asdict(self.pipelines[pipeline].topics)
        if given["labels"] == given["features"]:  # Feature events can carry labels, so it is read once.
            given["labels"] = ""
        return TopicNames(
            **{use: name or f"{pipeline}.{use.replace('_', '-')}" for use, name in given.items()}
        )


def _groups(config: Config) -> dict[str, dict[str, PipelineConfig]]:
    """A group has one offset for a topic. So a pipeline that shares one with an earlier gets its own."""
    groups: dict[str, dict[str, PipelineConfig]] = {}
    taken: set[str] = set()
    for name, pipeline in config.pipelines.items():
        inputs = {getattr(config.topics(name), use) for use in pipeline.kind.inputs}
        group = config.kafka.group if taken.isdisjoint(inputs) else f"{config.kafka.group}.{name}"
        groups.setdefault(group, {})[name] = pipeline
        taken |= inputs
    return groups


def by_group(config: Config) -> list[Config]:
    """Return a configuration for each consumer group."""
    return [
        replace(config, kafka=replace(config.kafka, group=group), pipelines=pipelines)
        for group, pipelines in _groups(config).items()
    ]


def in_its_group(config: Config, pipeline: str) -> Config:
    return next(part for part in by_group(config) if pipeline in part.pipelines)


def engine_settings(pipeline: PipelineConfig) -> EngineSettings:
    """Leave out the settings that concern Kafka alone."""
    return with_parameters_placed(pipeline)


def key_field_for(column: str) -> str:
    """The events' field for the key in this column: its own name, if that can be one."""
    with suppress(msgspec.ValidationError):
        if column.isprintable():
            return str(msgspec.convert({"key_field": column}, PipelineConfig).key_field)
    return "key"


def _all_uses(settings: EngineSettings) -> tuple[str, ...]:
    jobs = () if settings.training is None else ("jobs",)
    return *input_uses(settings), *output_uses(settings), *jobs, "journal", "snapshots"
