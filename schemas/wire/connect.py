"""What Kafka Connect wraps around a row: its JSON converter's envelope, and Debezium's change events."""

import binascii
import math
from contextlib import suppress
from typing import Any

from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.decimals import scaled

INSERT, UPDATE, DELETE = "c", "u", "d"
OPERATION_MARKS = frozenset(("op", "__op", "__deleted"))
MARKS = OPERATION_MARKS | {"schema"}  # An event without any of these is not Connect's.
_OPERATIONS = (INSERT, UPDATE, DELETE, "r", "t", "m")  # a snapshot's row, a truncation, a message
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def is_envelope(event: Any) -> bool:
    if not isinstance(event, dict) or event.keys() != {"schema", "payload"}:
        return False
    return event["schema"] is None or (isinstance(event["schema"], dict) and "type" in event["schema"])


def payload_of(envelope: dict[str, Any]) -> Any:
    """Decimals become numbers. Times and dates stay the numbers that they are stored as, as in Avro."""
    return _with_numbers(envelope["payload"], envelope["schema"], "the payload")


def is_change(event: dict[str, Any]) -> bool:
    """Whether it is Debezium's, with the row under `after`."""
    if event.get("op") not in _OPERATIONS:
        return False
    source, rows = event.get("source"), ("before" in event) + ("after" in event)
    return rows + isinstance(source, dict) >= 2 or (isinstance(source, dict) and "connector" in source)


def operation_of(event: dict[str, Any]) -> str | None:
    """Of a change event, or of a row that Debezium's ExtractNewRecordState has taken out of one."""
    if is_change(event):
        return {"r": INSERT, "t": DELETE, "m": DELETE}.get(event["op"], event["op"])
    if event.get("__deleted") in ("true", True) or event.get("__op") == DELETE:
        return DELETE
    if event.get("__op") == UPDATE:
        return UPDATE
    return INSERT if "__deleted" in event or "__op" in event else None


def with_variable_decimals(value: Any, name: str = "the event") -> Any:
    """Debezium writes these as a record of a scale and bytes, which Avro and bare JSON show only by shape."""
    if isinstance(value, list):
        return [with_variable_decimals(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"scale", "value"} and type(value["scale"]) is int and type(value["value"]) is str:
        try:
            return _decimal(value["value"], value["scale"], name)
        except EventError:
            return value  # It only looked like one.
    return {inner: with_variable_decimals(item, inner) for inner, item in value.items()}


def _with_numbers(value: Any, schema: Any, name: str) -> Any:
    if not isinstance(schema, dict) or not isinstance(value, str | dict | list):
        return value
    if isinstance(value, str):
        if schema.get("name") != _DECIMAL:
            return value
        parameters = schema.get("parameters")
        return _decimal(value, parameters.get("scale") if isinstance(parameters, dict) else None, name)
    if isinstance(value, list):
        return [_with_numbers(item, schema.get("items"), name) for item in value]
    if schema.get("name") == _VARIABLE_DECIMAL:
        return _decimal(value.get("value"), value.get("scale"), name)
    if schema.get("type") == "map":
        return {key: _with_numbers(item, schema.get("values"), key) for key, item in value.items()}
    for field in fields if isinstance(fields := schema.get("fields"), list) else ():
        if isinstance(field, dict) and isinstance(inner := field.get("field"), str) and inner in value:
            value[inner] = _with_numbers(value[inner], field, inner)
    return value


def _decimal(text: Any, scale: Any, name: str) -> int | float:
    """A whole one stays exact, since it may be an id."""
    with suppress(ValueError, TypeError):
        if text and math.isfinite(number := scaled(binascii.a2b_base64(text, strict_mode=True), int(scale))):
            return int(number) if number == int(number) else float(number)
    raise EventError(
        "invalid_event", f"{name[:100]} is no decimal in base64 with a scale, or is too large for a double"
    )
