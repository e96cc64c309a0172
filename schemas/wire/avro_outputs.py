"""Output events as Avro. Their types give their schemas, and they turn back into the same JSON."""

import io
import json
from typing import Any

import fastavro
import msgspec
from msgspec import inspect

_NAMESPACE = "thalweg"
_PLAIN_TYPES = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.StrType: "string",
    inspect.BytesType: "bytes",
}
# Avro has no absent field, so this one tells a null that JSON shows from one that it leaves out.
_NULLS = {
    "name": "explicit_nulls",
    "doc": "The fields that apply to this event, and yet are null.",
    "type": {"type": "array", "items": "string"},
    "default": [],
}
_NULLS_NAME = str(_NULLS["name"])


class AvroEvents:
    """Writes and reads one type of event, without the registry's prefix."""

    def __init__(self, event_type: type) -> None:
        self._type = event_type
        self._info = info = inspect.type_info(event_type)
        assert isinstance(info, inspect.StructType)
        schema = _schema(info, set())
        self._may_be_null = [it.name for it in info.fields if _is_unset(it) and _is_nullable(it.type)]
        self._free_maps = [it.name for it in info.fields if _is_free_map(it.type)]
        schema["fields"] += [_NULLS] if self._may_be_null else []
        self.schema_text = json.dumps(schema)
        self._parsed = fastavro.parse_schema(schema)

    def write(self, event: Any) -> bytes:
        plain = msgspec.to_builtins(event, builtin_types=[bytes])
        plain[_NULLS_NAME] = [name for name in self._may_be_null if plain.get(name, 0) is None]
        for name in self._free_maps:
            plain[name] = {key: _free_value(value) for key, value in plain[name].items()}
        data = io.BytesIO()
        fastavro.schemaless_writer(data, self._parsed, plain)
        return data.getvalue()

    def as_json(self, read: dict[str, Any]) -> bytes:
        """`read` may have had the schema of another version. Raise a `ValueError` if it is no such event."""
        try:
            plain = _as_given(read, self._info) | dict.fromkeys(read.get(_NULLS_NAME, ()))
        except (TypeError, AttributeError, KeyError):
            raise ValueError(f"it is no {self._type.__name__}") from None
        return msgspec.json.encode(msgspec.convert(plain, self._type, builtin_types=[bytes]))


def _schema(info: inspect.Type, defined: set[str]) -> Any:
    if isinstance(info, inspect.StructType):
        return _record(info, defined)
    if isinstance(info, inspect.UnionType):
        return [_schema(branch, defined) for branch in info.types]
    if isinstance(info, inspect.ListType):
        return {"type": "array", "items": _schema(info.item_type, defined)}
    if isinstance(info, inspect.DictType):
        return {"type": "map", "values": _schema(info.value_type, defined)}
    if isinstance(info, inspect.LiteralType):
        return "string"  # A new symbol of an enum would break older readers.
    if isinstance(info, inspect.AnyType):
        return ["null", "boolean", "long", "double", "string", _schema(inspect.type_info(Json), defined)]
    return _PLAIN_TYPES[type(info)]


def _record(info: inspect.StructType, defined: set[str]) -> Any:
    name = f"{_NAMESPACE}.{info.cls.__name__}"
    if name in defined:
        return name
    defined.add(name)
    fields = []
    for field in info.fields:
        entry = {"name": field.encode_name, "type": _schema(field.type, defined)}
        if _is_unset(field) or _is_nullable(field.type):
            branches = entry["type"] if isinstance(entry["type"], list) else [entry["type"]]
            entry["type"] = ["null", *(branch for branch in branches if branch != "null")]
        if not field.required:
            default = None if _is_unset(field) else field.default
            entry["default"] = field.default_factory() if callable(field.default_factory) else default
        fields.append(entry)
    return {"type": "record", "name": name, "fields": fields}


class Json(msgspec.Struct):
    """A value that none of Avro's plain types holds."""

    json: str


def _free_value(value: Any) -> Any:
    is_plain = (
        value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63)
    )
    return value if is_plain else {"json": msgspec.json.encode(value).decode()}


def _as_given(value: Any, info: inspect.Type) -> Any:
    """Leave out the nulls that stand for absent fields, and unwrap each `Json`."""
    if not isinstance(value, dict | list):
        return value
    if isinstance(info, inspect.UnionType):
        kinds = inspect.ListType if isinstance(value, list) else inspect.StructType | inspect.DictType
        info = next((branch for branch in info.types if isinstance(branch, kinds)), info)
    if isinstance(value, list):
        return (
            [_as_given(it, info.item_type) for it in value] if isinstance(info, inspect.ListType) else value
        )
    if isinstance(info, inspect.StructType):
        given = ((it, value.get(it.encode_name)) for it in info.fields)
        return {
            it.encode_name: _as_given(item, it.type) for it, item in given if item is not None or it.required
        }
    if isinstance(info, inspect.DictType):
        return {key: _as_given(item, info.value_type) for key, item in value.items()}
    return msgspec.json.decode(value["json"])


def _is_unset(field: inspect.Field) -> bool:
    return not field.required and field.default is field.default_factory is msgspec.NODEFAULT


def _is_nullable(info: inspect.Type) -> bool:
    return isinstance(info, inspect.UnionType) and info.includes_none


def _is_free_map(info: inspect.Type) -> bool:
    return isinstance(info, inspect.DictType) and isinstance(info.value_type, inspect.AnyType)
