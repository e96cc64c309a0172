"""Sends a trained artifact to a pipeline's workers, in chunks over the control topic."""

import msgspec

from thalweg.models.embeddings.artifact import Artifact
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import ArtifactChunk, ControlEvent
from thalweg.workers.engine.core.rows import Command
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.remote.control import send_command

_CHUNK_BYTES = 360_000
_ENVELOPE_BYTES = 200


def artifact_events(artifact: Artifact, max_record_bytes: int) -> list[ControlEvent]:
    """Only the last event has an effect, so a sender that dies midway changes nothing."""
    data = artifact.to_bytes()
    size = min(_CHUNK_BYTES, (max_record_bytes - _ENVELOPE_BYTES) // 4 * 3)  # base64 adds a third
    chunks = (ArtifactChunk(index=at // size, data=data[at : at + size]) for at in range(0, len(data), size))
    uploads = (ControlEvent(command="upload", name=artifact.name, chunk=chunk) for chunk in chunks)
    return [*uploads, ControlEvent(command="shadow", name=artifact.name)]


def send_artifact(config: Config, pipeline: str, data: bytes, seconds: float | None) -> Command | None:
    """Wait up to `seconds` for the workers and return the outcome; with None, wait only for Kafka."""
    events = artifact_events(Artifact.from_bytes(data), config.pipelines[pipeline].max_record_bytes)
    publisher, topic = Publisher(config.kafka), config.topics(pipeline).control
    for event in events if seconds is None else events[:-1]:
        publisher.send_now(topic, msgspec.json.encode(event), None, partition=0)
    publisher.flush_now()
    return None if seconds is None else send_command(config, pipeline, events[-1], seconds)
