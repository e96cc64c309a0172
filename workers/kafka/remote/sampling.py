"""Reads the latest records of a topic, with the schemas that they name, and commits nothing."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Message

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import suggest
from thalweg.schemas.wire import connect
from thalweg.schemas.wire.codec import EventDecoder, EventError
from thalweg.schemas.wire.headers import KEY_SCHEMA_ID, VALUE_SCHEMA_ID, Headers
from thalweg.schemas.wire.keys import unquoted
from thalweg.schemas.wire.registered import SchemaBook, key_scope, schemas_named
from thalweg.workers.engine.core.journal import Records
from thalweg.workers.errors import UsageError, WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.clients.registry import Registry, describe_failure, value_subject

_RECORDS = 1000
_FEWEST_A_PARTITION = 10
_MOST_BYTES = 50_000_000
_MOST_SCHEMAS = 100  # Junk can name any number.

_decode_object = EventDecoder(dict).decode


class Sample(NamedTuple):
    records: Records  # Their `sources` are the numbers of their partitions.
    is_whole: bool


class Sampler:
    def __init__(self, config: Config) -> None:
        self.schemas = SchemaBook()
        self._kafka = config.kafka
        self._registry = None if config.schema_registry is None else Registry(config.schema_registry)

    def latest(self, topic: str, partitions: int, role: str) -> Sample:
        """Each partition keeps its order, and gives an equal share."""
        records, room, is_whole = Records(), _MOST_BYTES, True
        with TopicReader(self._kafka) as reader:
            for partition in range(partitions):
                held = reader.held(topic, partition)
                wanted = held[-max(_RECORDS // partitions, _FEWEST_A_PARTITION) :]
                is_whole &= wanted == held
                for message in reader.read(topic, partition, wanted):
                    _add(records, partition, message)
                    if (room := room - len(message)) < 0:
                        return Sample(self._with_schemas(records, topic, role), is_whole=False)
        return Sample(self._with_schemas(records, topic, role), is_whole)

    def _with_schemas(self, records: Records, topic: str, role: str) -> Records:
        if self._registry is None:
            return records
        for items, header, scope, subject in (
            (records.values, VALUE_SCHEMA_ID, role, value_subject(topic)),
            (records.keys, KEY_SCHEMA_ID, key_scope(role), f"{topic}-key"),
        ):
            for name in islice(schemas_named(items, records.headers, header), _MOST_SCHEMAS):
                try:
                    schema = self._registry.fetch(name, subject)
                except Exception as error:
                    raise WorkerError(describe_failure(self._registry.url, error)) from None
                if schema is not None:
                    self.schemas.add(msgspec.structs.replace(schema, scope=scope))
        return records


def dump_latest(config: Config, topics: dict[str, str], warnings: list[str]) -> Iterator[bytes]:
    """Yield the latest records of these topics, given by role, as `kcat -J` would print them in JSON."""
    cluster, sampler = Cluster(config), Sampler(config)
    for role, topic in topics.items():
        known = cluster.connection.metadata.topics
        if topic not in known:
            raise UsageError(
                f"there is no topic {topic!r} that this account may see: {suggest(topic, known)}"
            )
        records = sampler.latest(topic, len(known[topic].partitions), role).records
        if not records:
            raise UsageError(f"topic {topic} has no records, so there is nothing to go by: send some first")
        problems = []
        for place in range(len(records)):
            try:
                yield msgspec.json.encode({"topic": topic} | _plain(records, place, role, sampler.schemas))
            except EventError as refusal:
                problems.append(str(refusal))
        if problems:
            problem = f"of the latest {len(records):,} records of {topic}, {len(problems):,} cannot be read"
            if len(problems) == len(records):
                raise UsageError(f"{problem}: {problems[0]}")
            warnings.append(f"O{problem[1:]}: {problems[0]}.")


def _plain(records: Records, place: int, role: str, schemas: SchemaBook) -> dict[str, Any]:
    headers, key, value = records.headers_at(place) or {}, records.keys[place], records.values[place]
    plain = schemas.plain(value, role, headers.get(VALUE_SCHEMA_ID))
    payload = None if plain is None else _decode_object(plain)
    try:
        plain_key = schemas.plain(key, key_scope(role), headers.get(KEY_SCHEMA_ID))
        text = plain_key and (plain_key if plain_key is key else unquoted(plain_key)).decode()
    except (EventError, UnicodeDecodeError):
        text = None
    return {
        "partition": records.sources[place],
        "offset": records.offsets[place],
        "ts": records.timestamps[place],
        "key": text or None,
        "payload": payload if plain is value else connect.with_variable_decimals(payload),
    }


def _add(records: Records, partition: int, message: Message) -> None:
    given = dict(message.headers() or ()).items()
    headers: Headers = {name: value for name, value in given if isinstance(value, bytes)}
    records.sources.append(partition)
    records.offsets.append(message.offset() or 0)
    records.timestamps.append(message.timestamp()[1])
    records.keys.append(message.key())
    records.values.append(message.value())
    records.headers.append(headers or None)
