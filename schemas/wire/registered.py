"""Records in the Schema Registry's wire format: the data follow a mark and the schema's id or GUID.

Those come first in the record, or stand in a header.
"""

from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID

import msgspec

from thalweg.schemas.wire.codec import EventError

MARK = b"\x00"
MAX_SCHEMA_ID = 2**31 - 1
PREFIX_BYTES = 5
_GUID_MARK, _GUID_PREFIX_BYTES = b"\x01", 17

SchemaId = int | str  # Text is a GUID.

_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class RegisteredSchema(msgspec.Struct, frozen=True):
    """`texts` holds the schemas that it refers to, then itself. One with a `problem` reads nothing."""

    id: int
    kind: str  # AVRO, JSON or PROTOBUF; empty if the registry would not say
    texts: list[str] = []
    problem: str | None = None
    guid: str = ""  # in place of the id
    # Each of a registry's contexts counts its own ids, so an id holds only for the records where it was met.
    scope: str = ""  # empty for all

    @property
    def place(self) -> tuple[str, SchemaId]:
        return self.scope, self.guid or self.id


def schema_ids(values: Iterable[bytes | None]) -> set[int]:
    """Return the ids of the schemas that these records name.

    Ids past `MAX_SCHEMA_ID` are left out: a registry answers those as it does a wrong address, which the
    sequencer would wait out.
    """
    prefixes = {value[:PREFIX_BYTES] for value in values if value}
    numbers = (int.from_bytes(prefix) for prefix in prefixes if len(prefix) == PREFIX_BYTES)
    return {number for number in numbers if number <= MAX_SCHEMA_ID}  # so the first byte is the mark


class SchemaBook:
    """The schemas that the journal has brought, with which it turns records into plain JSON."""

    def __init__(self) -> None:
        self.by_id: dict[tuple[str, SchemaId], RegisteredSchema] = {}
        self._readers: dict[tuple[str, SchemaId], Callable[[bytes], bytes] | str] = {}  # or why there is none

    def add(self, schema: RegisteredSchema) -> None:
        self.by_id[schema.place] = schema
        self._readers.pop(schema.place, None)

    def clear(self) -> None:
        self.by_id, self._readers = {}, {}

    def to_json(self, value: bytes, scope: str = "") -> bytes:
        name, start = _name_in(value)
        schema = self.by_id.get((scope, name)) or self.by_id.get(("", name))
        if len(value) < start or schema is None:
            raise EventError(
                "unknown_schema",
                f"it starts like a record with schema {name}, but [schema_registry] is not configured "
                "or has no such schema",
            )
        if (read := self._readers.get(schema.place)) is None:
            read = self._readers[schema.place] = _reader(schema)
        if isinstance(read, str):
            reason = "unusable_schema" if schema.kind else "unknown_schema"
            raise EventError(reason, f"schema {name} cannot be used: {read}")
        return read(value[start:])


def _name_in(value: bytes) -> tuple[SchemaId, int]:
    """Return the schema that a record names, and where its data start."""
    if value.startswith(_GUID_MARK) and len(value) >= _GUID_PREFIX_BYTES:
        return str(UUID(bytes=value[1:_GUID_PREFIX_BYTES])), _GUID_PREFIX_BYTES
    return int.from_bytes(value[:PREFIX_BYTES]), PREFIX_BYTES


def _reader(schema: RegisteredSchema) -> Callable[[bytes], bytes] | str:
    if schema.problem is not None:
        return schema.problem
    # Most workers never need these libraries, which are slow to import.
    make: Callable[[list[str], str], Callable[[bytes], Any]]
    if schema.kind == "JSON":
        return bytes
    if schema.kind == "AVRO":
        from thalweg.schemas.wire.avro import avro_reader as make
    elif schema.kind == "PROTOBUF" and schema.texts:
        from thalweg.schemas.wire.protobuf import protobuf_reader as make
    else:  # Earlier versions put a Protobuf schema in the journal without its text.
        return f"it is {schema.kind}, and only Avro and JSON Schema are read"
    try:
        read = make(schema.texts, f"schema {schema.guid or schema.id}")
    except Exception as error:  # They raise many kinds.
        return str(error)[:200]
    return lambda data: _encode_json(read(data))
