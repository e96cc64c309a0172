"""Records in the Schema Registry's wire format: a zero byte, a schema's id in four bytes, then the data.

That prefix can stand in a header instead, where it may also be the byte 1 and the schema's GUID.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import UUID

import msgspec

from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.headers import Headers

MARK = b"\x00"
MAX_SCHEMA_ID = 2**31 - 1
PREFIX_BYTES = 5
_GUID_MARK, _GUID_PREFIX_BYTES = b"\x01", 17
_NOT_FOUND = "[schema_registry] is not configured or has no such schema"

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


def schemas_named(
    items: Sequence[bytes | None], headers: Sequence[Headers | None], header: str
) -> set[SchemaId]:
    """Return what these keys or values name, in this header or else in a prefix. `headers` may be empty."""
    if not headers:
        return set(schema_ids(items))
    prefixes = [(found or {}).get(header) for found in headers]
    guids = {_name_in(prefix)[0] for prefix in set(prefixes) if prefix and _has_guid(prefix)}
    return guids | schema_ids(prefix or item for prefix, item in zip(prefixes, items, strict=True))


def key_scope(role: str) -> str:
    """That of a topic's keys. Its values have the role itself."""
    return f"{role} key"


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

    def plain(self, item: bytes | None, scope: str, header: bytes | None) -> bytes | None:
        """Return a key or a value as JSON if it has a schema, and otherwise the very same object."""
        if header is None or item is None:
            return self.to_json(item, scope) if item and item.startswith(MARK) else item
        name, start = _name_in(header)
        is_prefix = len(header) >= start and (header.startswith(MARK) or _has_guid(header))
        if is_prefix and self._find(scope, name):
            return self.to_json(header + item, scope)
        if item.startswith(b"{"):  # JSON can do without its schema.
            return item
        problem = (
            f"schema {name}, but {_NOT_FOUND}" if is_prefix else "no schema, though it is meant for that"
        )
        raise EventError("unknown_schema", f"its header names {problem}")

    def to_json(self, value: bytes, scope: str = "") -> bytes:
        name, start = _name_in(value)
        if len(value) < start or (schema := self._find(scope, name)) is None:
            raise EventError(
                "unknown_schema", f"it starts like a record with schema {name}, but {_NOT_FOUND}"
            )
        if (read := self._readers.get(schema.place)) is None:
            read = self._readers[schema.place] = _reader(schema)
        if isinstance(read, str):
            reason = "unusable_schema" if schema.kind else "unknown_schema"
            raise EventError(reason, f"schema {name} cannot be used: {read}")
        return read(value[start:])

    def _find(self, scope: str, name: SchemaId) -> RegisteredSchema | None:
        return self.by_id.get((scope, name)) or self.by_id.get(("", name))


def _has_guid(prefix: bytes) -> bool:
    return prefix.startswith(_GUID_MARK) and len(prefix) >= _GUID_PREFIX_BYTES


def _name_in(value: bytes) -> tuple[SchemaId, int]:
    """Return the schema that a record names, and where its data start."""
    if _has_guid(value):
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
