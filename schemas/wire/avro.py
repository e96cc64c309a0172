"""Reads Avro records as plain values."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import fastavro
import msgspec

from thalweg.schemas.wire.avro_leniency import LOOSE_DECIMAL, LOOSE_ENUM, PRIMITIVES
from thalweg.schemas.wire.codec import MAX_DEPTH, EventError
from thalweg.schemas.wire.decimals import scaled

_MAX_EMPTY_VALUES = 1000

_LOGICAL_READERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    f"bytes-{LOOSE_DECIMAL}": lambda data, schema, _: scaled(data, schema["scale"]),
    f"fixed-{LOOSE_DECIMAL}": lambda data, schema, _: scaled(data, schema["scale"]),
    f"enum-{LOOSE_ENUM}": lambda symbol, schema, _: schema["spellings"][int(symbol[1:])],
}
fastavro.read.LOGICAL_READERS.update(_LOGICAL_READERS)


def avro_reader(texts: Sequence[str], name: str) -> Callable[[bytes], Any]:
    """`texts` ends with the record's own schema, which messages call `name`."""
    named: dict[str, Any] = {}
    parsed = [fastavro.parse_schema(msgspec.json.decode(text), named) for text in texts][-1]
    whole = _standalone(parsed, named, set(), ())
    _weigh(parsed, named, {kind: (kind == "null", int(kind == "null")) for kind in PRIMITIVES})
    parsed = fastavro.parse_schema(whole)

    def read(data: bytes) -> Any:
        stream = io.BytesIO(data)
        try:
            event = fastavro.schemaless_reader(stream, parsed, None)
        except EventError:
            raise
        except Exception as error:  # fastavro raises many kinds
            raise EventError("invalid_avro", f"it does not follow {name} ({type(error).__name__})") from None
        if stream.read(1):
            raise EventError("invalid_avro", f"it is longer than {name} says")
        return event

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
    if name in PRIMITIVES or name in defined:
        return name
    schema = named[name] if isinstance(schema, str) else schema
    defined.update([name] if name else [])
    plain = {key: item for key, item in schema.items() if not key.startswith("__")}
    if plain.get("logicalType") not in ("decimal", LOOSE_DECIMAL, LOOSE_ENUM):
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


def _weigh(schema: Any, named: dict[str, Any], settled: dict[str, tuple[bool, int]]) -> tuple[bool, int]:
    """Return whether a value takes no bytes, and how many of its parts take none.

    A few bytes could otherwise stand for billions of values.
    """
    if isinstance(schema, str):
        if schema not in settled:
            settled[schema] = _weigh(named[schema], named, settled)
        return settled[schema]
    if isinstance(schema, list):
        inner = schema
    else:
        inner = [field["type"] for field in schema.get("fields", ())]
        inner += [schema[key] for key in ("items", "values") if key in schema]
    parts = [_weigh(item, named, settled) for item in inner]
    if isinstance(schema, list):
        return False, 0
    all_empty = all(is_empty for is_empty, _ in parts)
    if schema["type"] == "array" and all_empty:
        raise ValueError("it has an array of items that take no bytes")
    is_record = schema["type"] == "record"
    is_empty = (is_record and all_empty) or schema["type"] == "null" or schema.get("size") == 0
    n_empty = is_empty + sum(count for _, count in parts if is_record)
    if n_empty > _MAX_EMPTY_VALUES:
        raise ValueError(f"it has a record of more than {_MAX_EMPTY_VALUES:,} values that take no bytes")
    return is_empty, n_empty
