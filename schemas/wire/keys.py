"""Ids and other fields in a record's Kafka key, as the usual serializers write them."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from thalweg.schemas.wire import connect
from thalweg.schemas.wire.codec import EventDecoder, EventError

_ANY: Any = Any
_decode = EventDecoder(_ANY).decode
_STRUCT = re.compile(r"Struct\{([^{}]*)\}")  # from Kafka Connect's StringConverter


def key_text(kafka_key: bytes) -> str:
    try:
        return kafka_key.decode()
    except UnicodeDecodeError:
        raise EventError("invalid_key", "the Kafka key is not UTF-8 text") from None


def key_as_id(kafka_key: bytes) -> Any:
    """JSON's quotes and Connect's envelope are no part of the id. Several fields make compact JSON."""
    if kafka_key.startswith((b'"', b"{")):
        with suppress(EventError):
            if type(found := _json_in(kafka_key)) in (str, int, float):
                return found
            if isinstance(found, dict):
                return msgspec.json.encode(found, order="sorted").decode()
    return key_text(kafka_key)


def unquoted(json: bytes) -> bytes:
    found: Any = _decode(json)
    return found.encode() if isinstance(found, str) else json


def key_fields(kafka_key: bytes) -> dict[str, Any]:
    if struct := _STRUCT.fullmatch(text := key_text(kafka_key)):
        return dict(field.partition("=")[::2] for field in struct[1].split(","))
    with suppress(EventError):
        if isinstance(found := _json_in(kafka_key), dict):
            return found
    problem = f"the Kafka key {text[:40]!r} is no object with fields"
    if not text.isprintable():
        problem += ", or has a schema that [schema_registry] does not give"
    raise EventError("invalid_key", problem)


def _json_in(kafka_key: bytes) -> Any:
    found: Any = _decode(kafka_key)
    return connect.with_variable_decimals(connect.payload_of(found) if connect.is_envelope(found) else found)
