"""Records in the Schema Registry's wire format: a zero byte, a schema's id in four bytes, then the data."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from thalweg.schemas.wire.codec import MAX_DEPTH, EventError

MARK = b"\x00"
MAX_SCHEMA_ID = 2**31 - 1
_PREFIX_BYTES = 5
_EMPTY_TYPES = {"null": True} | dict.fromkeys(
    ("boolean", "int", "long", "float", "double", "bytes", "string"), False
)

_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class RegisteredSchema(msgspec.Struct, frozen=True):
    """`texts` holds the schemas that it refers to, then itself. One with a `problem` reads nothing."""

    id: int
    kind: str  # AVRO, JSON or PROTOBUF
    texts: list[str] = []
    problem: str | None = None


def schema_ids(values: Iterable[bytes | None]) -> set[int]:
    """Return the ids of the schemas that these records name.

    Ids past `MAX_SCHEMA_ID` are left out: a registry answers those as it does a wrong address, which the
    sequencer would wait out.
    """
    prefixes = {value[:_PREFIX_BYTES] for value in values if value}
    numbers = (int.from_bytes(prefix) for prefix in prefixes if len(prefix) == _PREFIX_BYTES)
    return {number for number in numbers if number <= MAX_SCHEMA_ID}  # so the first byte is the mark


class SchemaBook:
    """The schemas that the journal has brought, with which it turns records into plain JSON."""

    def __init__(self) -> None:
        self.by_id: dict[int, RegisteredSchema] = {}
        self._readers: dict[int, Callable[[bytes], bytes] | str] = {}  # or why there is none

    def add(self, schema: RegisteredSchema) -> None:
        self.by_id[schema.id] = schema
        self._readers.pop(schema.id, None)

    def clear(self) -> None:
        self.by_id, self._readers = {}, {}

    def to_json(self, value: bytes) -> bytes:
        number = int.from_bytes(value[:_PREFIX_BYTES])
        if len(value) < _PREFIX_BYTES or number not in self.by_id:
            raise EventError(
                "unknown_schema",
                f"it starts like a record with schema {number}, but [schema_registry] is not configured "
                "or has no such schema",
            )
        if number not in self._readers:
            self._readers[number] = _reader(self.by_id[number])
        read = self._readers[number]
        if isinstance(read, str):
            raise EventError("unusable_schema", f"schema {number} cannot be used: {read}")
        return read(value[_PREFIX_BYTES:])


def _reader(schema: RegisteredSchema) -> Callable[[bytes], bytes] | str:
    if schema.problem is not None:
        return schema.problem
    if schema.kind == "JSON":
        return bytes
    if schema.kind != "AVRO":
        return f"it is {schema.kind}, and only Avro and JSON Schema are read"
    import fastavro  # Most workers never need it.

    named: dict[str, Any] = {}
    try:
        parsed = [fastavro.parse_schema(msgspec.json.decode(text), named) for text in schema.texts][-1]
        whole = _standalone(parsed, named, set(), ())
        _takes_no_bytes(parsed, named, dict(_EMPTY_TYPES))
        parsed = fastavro.parse_schema(whole)
    except Exception as error:  # fastavro raises many kinds
        return str(error)[:200]

    def read(data: bytes) -> bytes:
        stream = io.BytesIO(data)
        try:
            text = _encode_json(fastavro.schemaless_reader(stream, parsed, None))
        except Exception as error:
            raise EventError(
                "invalid_avro", f"it does not follow schema {schema.id} ({type(error).__name__})"
            ) from None
        if stream.read(1):
            raise EventError("invalid_avro", f"it is longer than schema {schema.id} says")
        return text

    return read


def _standalone(schema: Any, named: dict[str, Any], defined: set[str], outer: tuple[str, ...]) -> Any:
    """Spell out what other schemas define, and let times and dates stay the numbers that they are."""
    if len(outer) > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(schema, list):
        return [_standalone(branch, named, defined, outer) for branch in schema]
    name = schema if isinstance(schema, str) else schema.get("name", "")
    if name in outer and name:
        raise ValueError(f"its type {name} contains itself, so a record could be nested without end")
    if name in _EMPTY_TYPES or name in defined:
        return name
    schema = named[name] if isinstance(schema, str) else schema
    defined.update([name] if name else [])
    plain = {key: item for key, item in schema.items() if not key.startswith("__")}
    if plain.get("logicalType") != "decimal":
        plain.pop("logicalType", None)
    inner = (*outer, name)
    for key in plain.keys() & {"items", "values"}:
        plain[key] = _standalone(plain[key], named, defined, inner)
    if "fields" in plain:
        plain["fields"] = [
            {"name": field["name"], "type": _standalone(field["type"], named, defined, inner)}
            for field in plain["fields"]
        ]
    return plain


def _takes_no_bytes(schema: Any, named: dict[str, Any], settled: dict[str, bool]) -> bool:
    """Refuse an array of such items, as a few bytes could then claim billions of them."""
    if isinstance(schema, str):
        if schema not in settled:
            settled[schema] = _takes_no_bytes(named[schema], named, settled)
        return settled[schema]
    if isinstance(schema, list):
        inner = schema
    else:
        inner = [field["type"] for field in schema.get("fields", ())]
        inner += [schema[key] for key in ("items", "values") if key in schema]
    all_empty = all([_takes_no_bytes(item, named, settled) for item in inner])  # noqa: C419 (each must be checked)
    if isinstance(schema, list):
        return False
    if schema["type"] == "array" and all_empty:
        raise ValueError("it has an array of items that take no bytes")
    return (schema["type"] == "record" and all_empty) or schema["type"] == "null" or schema.get("size") == 0
