"""From lines to JSON objects, taken out of the envelopes that `kcat -J` puts around them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from thalweg.schemas.wire.codec import EventDecoder, EventError
from thalweg.schemas.wire.headers import Headers
from thalweg.workers.tables.text.lines import Lines

MAX_COLUMNS = 10_000

_ANY_OBJECT: Any = dict[str, Any]
_decode: Callable[[bytes | None], Any] = EventDecoder(_ANY_OBJECT).decode
_KCAT_FIELDS = frozenset(("topic", "partition", "offset", "payload"))


class JsonLine(NamedTuple):
    line: int
    text: str
    fields: dict[str, Any]
    problem: str | None = None
    kafka_key: Any = None
    timestamp: int | None = None  # Kafka's, in milliseconds
    topic: str | None = None
    headers: Headers | None = None
    is_tombstone: bool = False
    is_update: bool = False

    @property
    def key_bytes(self) -> bytes | None:
        key = self.kafka_key
        return None if key is None else key.encode() if isinstance(key, str) else msgspec.json.encode(key)


def json_objects(lines: Lines) -> Iterator[JsonLine]:
    for number, line in lines:
        if text := line.strip():
            try:
                yield _unwrapped(JsonLine(number, text, _decode(text.encode())))
            except EventError as error:
                yield JsonLine(number, text, {}, f"this is not one JSON object ({error})")


def _unwrapped(entry: JsonLine) -> JsonLine:
    envelope = entry.fields
    if not envelope.keys() >= _KCAT_FIELDS:
        return entry
    payload, timestamp = envelope["payload"], envelope.get("ts")
    entry = entry._replace(kafka_key=envelope.get("key"), topic=str(envelope["topic"]))
    if payload is None:
        return entry._replace(fields={}, problem="the record is a tombstone", is_tombstone=True)
    # kcat gives an object where it has decoded Avro.
    if not isinstance(payload, dict):
        payload = _decode(str(payload).encode())
    listed = envelope["headers"] if isinstance(envelope.get("headers"), list) else []
    pairs = zip(listed[::2], listed[1::2], strict=False)
    headers = {str(name): str(value).encode() for name, value in pairs if value is not None}
    # The year 10,000 has no date.
    known = type(timestamp) is int and 0 <= timestamp < 2.5e14
    return entry._replace(fields=payload, headers=headers, timestamp=timestamp if known else None)
