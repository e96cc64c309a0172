"""Sends commands and artifacts through a pipeline's control topic, and waits to learn what came of them."""

import time
from typing import Any

import msgspec

from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.external.own_model import OwnModel
from thalweg.schemas.budget import BudgetCommand
from thalweg.schemas.config.pipelines import Config, in_its_group
from thalweg.schemas.events import ArtifactChunk, ControlEvent
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.core.rows import Command
from thalweg.workers.errors import UsageError, WorkerError
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.stored import StoredPipeline

_CHUNK_BYTES = 360_000
_ENVELOPE_BYTES = 200
_JUDGED_BY_EACH_SHARD = ("shadow", "promote", "drop-shadow", "rollback", "forget")


def send_command(
    config: Config, pipeline: str, event: ControlEvent | BudgetCommand, seconds: float, shard: int = 0
) -> dict[str, Any]:
    """Report what `shard` made of it. Its offset is committed once every shard has it in a snapshot."""
    stored = StoredPipeline(config, pipeline)
    topic = config.topics(pipeline).control
    publisher = Publisher(config.kafka, reports_offsets=True)
    offsets: list[int] = []
    on_delivery = publisher.reporting_offset(lambda _, offset: offsets.append(offset))
    publisher.send_now(topic, msgspec.json.encode(event), None, partition=0, on_delivery=on_delivery)
    publisher.flush_now()
    deadline = time.monotonic() + seconds
    with TopicReader(in_its_group(config, pipeline).kafka) as reader:
        while reader.committed(topic, 0) <= offsets[0]:
            if time.monotonic() > deadline:
                raise WorkerError(
                    f"{event.command} was sent but not confirmed within {seconds:g} s. It stays queued, and "
                    "applies when a worker has worked off the backlog before it; see `thalweg model show`"
                )
            time.sleep(0.2)
    shards = config.pipelines[pipeline].shards
    # Each shard judges a model by its own keys, and may have promoted it by itself.
    outcomes = {
        judge: command
        for judge in (range(shards) if event.command in _JUDGED_BY_EACH_SHARD else [shard])
        for command in stored.engine(judge).commands
        if (command.partition, command.offset) == (0, offsets[0])
    }
    if (first := outcomes.get(shard)) is None:
        raise WorkerError(
            f"{event.command} was processed, but its outcome is no longer listed; see the dead letters"
        )
    return _report(pipeline, first, outcomes, shards)


def _report(pipeline: str, first: Command, outcomes: dict[int, Command], shards: int) -> dict[str, Any]:
    refusals = [judge for judge, outcome in outcomes.items() if outcome.error]
    if len(refusals) == len(outcomes):
        raise UsageError(first.error)
    warnings = [f"shard {judge} refused it: {outcomes[judge].error}" for judge in refusals]
    for judge, outcome in outcomes.items():
        if outcome.warning is not None:
            warnings.append(f"shard {judge}: {outcome.warning}" if shards > 1 else outcome.warning)
    result = {"pipeline": pipeline, "command": first.command, "name": first.name, "time": iso_time(first.at)}
    extras = {"refused_by_shards": refusals, "warnings": warnings}
    return result | {name: items for name, items in extras.items() if items}


def artifact_events(artifact: Artifact | OwnModel, max_record_bytes: int) -> list[ControlEvent]:
    """Only the last event has an effect, so a sender that dies midway changes nothing."""
    data = artifact.to_bytes()
    size = min(_CHUNK_BYTES, (max_record_bytes - _ENVELOPE_BYTES) // 4 * 3)  # base64 adds a third
    chunks = (ArtifactChunk(index=at // size, data=data[at : at + size]) for at in range(0, len(data), size))
    uploads = (ControlEvent(command="upload", name=artifact.name, chunk=chunk) for chunk in chunks)
    return [*uploads, ControlEvent(command="shadow", name=artifact.name)]


def send_artifact(
    config: Config, pipeline: str, data: bytes | OwnModel, seconds: float | None
) -> dict[str, Any] | None:
    """Wait up to `seconds` for the workers and return the outcome; with None, wait only for Kafka."""
    artifact = data if isinstance(data, OwnModel) else Artifact(data)
    events = artifact_events(artifact, config.pipelines[pipeline].max_record_bytes)
    publisher, topic = Publisher(config.kafka), config.topics(pipeline).control
    for event in events if seconds is None else events[:-1]:
        publisher.send_now(topic, msgspec.json.encode(event), None, partition=0)
    publisher.flush_now()
    return None if seconds is None else send_command(config, pipeline, events[-1], seconds)
