"""The topics that a pipeline needs: how they are created, and the rights that are needed on them."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from thalweg.schemas.config.pipelines import Config, PipelineConfig
from thalweg.schemas.config.settings import input_uses, output_uses
from thalweg.schemas.section import milliseconds
from thalweg.workers.kafka.admin.findings import Check, Finding
from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES

_ENOUGH_COPIES = 3
STATE_USES = ("journal", "snapshots")

_READ, _WRITE = frozenset({"READ"}), frozenset({"WRITE"})
_USUAL_RETENTION = milliseconds("7d")  # Apache Kafka's default
# Recovery reads the whole changelog, and only closed segments are compacted.
_SNAPSHOTS = {
    "cleanup.policy": "compact",
    "segment.bytes": "52428800",  # the least that Confluent Cloud takes
    "segment.ms": "600000",
    "delete.retention.ms": "3600000",
}
# A topic works without these, and some services let nobody set them.
TUNING = ("segment.bytes", "segment.ms", "delete.retention.ms", "min.insync.replicas")


class Wanted(NamedTuple):
    name: str
    use: str  # its field of `TopicNames`
    partitions: int
    settings: dict[str, str]
    rights: frozenset[str]

    def error(self, check: Check, problem: str, remedy: str) -> Finding:
        return Finding("error", check, self.name, problem, remedy)

    def warning(self, check: Check, problem: str, remedy: str) -> Finding:
        return Finding("warning", check, self.name, problem, remedy)


def input_roles(config: Config, pipeline: str) -> dict[str, str]:
    """Map a pipeline's input topics to their roles, in the order that breaks a tie in time."""
    names = config.topics(pipeline)
    return {getattr(names, use): use for use in input_uses(config.pipelines[pipeline])}


def producer_topics(config: Config, pipeline: str) -> list[Wanted]:
    return [_wanted(config, pipeline, use, frozenset()) for use in input_uses(config.pipelines[pipeline])]


def worker_topics(config: Config, pipeline: str) -> list[Wanted]:
    settings = config.pipelines[pipeline]
    needs = ((input_uses(settings), _READ), (output_uses(settings), _WRITE), (STATE_USES, _READ | _WRITE))
    return [_wanted(config, pipeline, use, rights) for uses, rights in needs for use in uses]


def trainer_topics(config: Config, pipeline: str) -> list[Wanted]:
    needs = {"examples": _READ, "drift": _READ, "control": _READ | _WRITE, "jobs": _READ | _WRITE}
    return [_wanted(config, pipeline, use, rights) for use, rights in needs.items()]


def trainer_group(config: Config) -> str:
    return f"{config.kafka.group}.trainer"


def wait_for(settings: PipelineConfig, use: str) -> tuple[str, str] | None:
    """Return the name and value of the wait that concerns a topic's records, if there is one."""
    place = settings.kind.waits.get(use)
    return (
        None
        if place is None
        else (place.rpartition(".")[2].removeprefix("longest_"), attrgetter(place)(settings))
    )


def _wanted(config: Config, pipeline: str, use: str, rights: frozenset[str]) -> Wanted:
    settings = config.pipelines[pipeline]
    partitions = (
        settings.shards if use in STATE_USES else 1 if use in ("control", "jobs") else settings.partitions
    )
    return Wanted(getattr(config.topics(pipeline), use), use, partitions, _settings(settings, use), rights)


def _settings(pipeline: PipelineConfig, use: str) -> dict[str, str]:
    settings = {"cleanup.policy": "delete"}
    if use == "control" or use not in input_uses(pipeline):
        settings["max.message.bytes"] = str(MAX_MESSAGE_BYTES)
    if use == "snapshots":
        return settings | _SNAPSHOTS
    if use == "journal":
        return settings | {
            "retention.bytes": "-1",
            "retention.ms": str(milliseconds(pipeline.journal_retention)),
        }
    if (wait := wait_for(pipeline, use)) and milliseconds(wait[1]) > _USUAL_RETENTION:
        settings["retention.ms"] = str(milliseconds(wait[1]))
    return settings


def with_topic_config(topic: Wanted, defaults: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Recovery depends on the journal's retention, so `topic_config` can at most leave that out."""
    own = topic.settings if topic.use == "journal" else {}
    kept = {name: value for name, value in own.items() if name.startswith("retention.") and given.get(name)}
    return {name: value for name, value in {**defaults, **given, **kept}.items() if value}


def choose_replication(
    configured: int | None, brokers: int, defaults: Mapping[str, str]
) -> tuple[int, dict[str, str]]:
    """Return the replication factor, or -1 for the brokers' own, and the topic settings that go with it.

    `defaults` are the brokers' settings, and are empty if the account may not read them.
    """
    # Kafka's own default is one copy on a cluster of any size, and one lost disk would lose the models.
    usual = int(defaults.get("default.replication.factor", 1))
    in_sync = int(defaults.get("min.insync.replicas", 1))
    factor = configured or max(usual, min(brokers, max(_ENOUGH_COPIES, in_sync + 1)))
    if configured is None and factor == 1:
        return -1, {}  # Behind a proxy, a whole cluster can look like one broker.
    # With 1, a write can be confirmed while only the leader has it.
    return factor, {"min.insync.replicas": "2"} if factor >= _ENOUGH_COPIES and in_sync < 2 else {}
