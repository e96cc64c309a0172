"""A pipeline's outputs on their topics, as JSON or as Avro. One topic can hold both."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.settings import output_uses
from thalweg.schemas.wire.registered import MARK, PREFIX_BYTES, schema_ids
from thalweg.workers.engine.core.outputs import event_type
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.clients.registry import Registry, describe_failure, value_subject

if TYPE_CHECKING:
    from thalweg.schemas.wire.avro_outputs import AvroEvents

Encoder = Callable[[Any], bytes]

_encode_json = msgspec.json.Encoder().encode


def as_json(use: str) -> Encoder:
    return _encode_json


def output_encoders(config: Config, pipeline: str) -> Callable[[str], Encoder]:
    """Return what gives the encoder for a use of a topic. Avro's schemas are registered at once."""
    if config.pipelines[pipeline].output_format == "json" or config.schema_registry is None:
        return as_json
    registry, topics = Registry(config.schema_registry), config.topics(pipeline)

    @cache
    def as_avro(use: str) -> Encoder:
        events = _avro_events(use)
        prefix = MARK + registry.register(value_subject(getattr(topics, use)), events.schema_text).to_bytes(4)
        return lambda event: prefix + events.write(event)

    for use in output_uses(config.pipelines[pipeline]):
        as_avro(use)
    return as_avro


def incompatible_outputs(config: Config) -> list[str]:
    """Return the topics for which the registry would refuse the schema of the outputs."""
    places = [
        (getattr(config.topics(name), use), use)
        for name, pipeline in config.pipelines.items()
        for use in output_uses(pipeline)
        if pipeline.output_format == "avro"
    ]
    if not places or config.schema_registry is None:
        return []
    refuses = Registry(config.schema_registry).would_refuse
    return [topic for topic, use in places if refuses(value_subject(topic), _avro_events(use).schema_text)]


class OutputReader:
    """Gives the JSON that a record of this topic has, or would have had. Any other record stays as it is."""

    def __init__(self, config: Config, pipeline: str, use: str) -> None:
        self._use, self._topic = use, getattr(config.topics(pipeline), use)
        self._account = config.schema_registry
        self._readers: dict[int, Callable[[bytes], Any] | None] = {}

    def to_json(self, value: bytes | None) -> bytes:
        if self._account is None or not value or not value.startswith(MARK):
            return value or b""
        for number in schema_ids([value]):
            if number not in self._readers:
                # Only now, so that a reader of JSON does without the registry's password.
                self._readers[number] = self._reader(Registry(self._account), number)
            if read := self._readers[number]:
                with suppress(ValueError):
                    return _avro_events(self._use).as_json(read(value[PREFIX_BYTES:]))
        return value

    def _reader(self, registry: Registry, number: int) -> Callable[[bytes], Any] | None:
        from thalweg.schemas.wire.avro import avro_reader  # slow to import

        try:
            schema = registry.fetch(number, value_subject(self._topic))
        except Exception as error:
            raise WorkerError(
                f"cannot read topic {self._topic}: {describe_failure(registry.url, error)}"
            ) from None
        if schema is not None and schema.kind == "AVRO":
            with suppress(Exception):  # It is not one of ours.
                return avro_reader(schema.texts, f"schema {number}")
        return None


@cache
def _avro_events(use: str) -> "AvroEvents":
    from thalweg.schemas.wire.avro_outputs import AvroEvents  # slow to import

    return AvroEvents(event_type(use))
