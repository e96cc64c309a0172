"""Rewrites an Avro schema that Java reads and fastavro would refuse. The records' bytes mean the same.

A schema is rewritten before it enters the journal, so what an older journal refused stays refused.
"""

import json
import re
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
# Logical types of our own, to which fastavro applies no rules.
LOOSE_DECIMAL, LOOSE_ENUM = "thalweg-decimal", "thalweg-enum"

_NAMED = ("record", "enum", "fixed")
_UNUSED_BY_READERS = ("default", "doc", "aliases", "order")
_PLAIN_SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def lenient_schema(text: str) -> str:
    # Unlike msgspec, `json` takes a default of NaN.
    return json.dumps(_loosen(json.loads(text)), ensure_ascii=False, separators=(",", ":"))


def _loosen(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_loosen(branch) for branch in schema]
    if not isinstance(schema, dict):
        return schema
    plain = _without_unused(schema)
    kind = plain["type"] = "record" if schema["type"] == "error" else schema["type"]
    if kind not in (*PRIMITIVES, *_NAMED, "array", "map"):
        return _loosen(kind)  # It only wraps another type, or that type's name.
    if kind not in _NAMED:
        plain.pop("name", None)
    if plain.get("namespace", "") is None:
        del plain["namespace"]
    for key, owner in (("items", "array"), ("values", "map"), ("fields", "record"), ("size", "fixed")):
        if kind != owner:
            plain.pop(key, None)
        elif key == "fields":
            plain[key] = [_without_unused(field) | {"type": _loosen(field["type"])} for field in plain[key]]
        else:
            plain[key] = _loosen(plain[key])
    if plain.get("logicalType") == "decimal":
        # The scale alone gives the number, whatever the precision claims.
        scale = str(plain.get("scale") or 0)
        is_decimal = kind in ("bytes", "fixed") and re.fullmatch(r"-?[0-9]{1,9}", scale)
        plain |= {"logicalType": LOOSE_DECIMAL, "scale": int(scale)} if is_decimal else {"logicalType": None}
    if kind == "enum" and not all(map(_PLAIN_SYMBOL.fullmatch, plain["symbols"])):
        numbered = [f"s{number}" for number in range(len(plain["symbols"]))]
        plain |= {"logicalType": LOOSE_ENUM, "symbols": numbered, "spellings": plain["symbols"]}
    return plain


def _without_unused(part: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in part.items() if key not in _UNUSED_BY_READERS}
