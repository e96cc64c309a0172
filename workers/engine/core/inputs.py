"""Decodes input records, and reads their ids, model keys and labels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from thalweg.models.core.values.reading import MAX_LABEL_LENGTH, InputError, as_text
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Identified
from thalweg.schemas.wire.codec import EventDecoder, EventError
from thalweg.schemas.wire.fields import ReshapedRow, Reshaper
from thalweg.schemas.wire.headers import KEY_SCHEMA_ID, VALUE_SCHEMA_ID, Headers
from thalweg.schemas.wire.keys import unquoted
from thalweg.schemas.wire.registered import SchemaBook, key_scope
from thalweg.workers.engine.core.journal import Records
from thalweg.workers.engine.core.rows import Origin

MAX_ID_LENGTH = 1024

Refusal = EventError | InputError
Shortcut = Callable[[Sequence[bytes]], list[Any]]

_MAX_TIME_LENGTH = 64
_NOWHERE = Origin("", -1, -1, -1, None)  # Nothing refers back to a label, so it is spared an origin.


class Input(msgspec.Struct, gc=False):
    """A record that could be read."""

    event: Any
    key: str | None
    name: str  # its id, made distinct by the key
    origin: Origin


class InputReader:
    """The sequencer routes by the same key that the engine reads, so both use this class."""

    def __init__(self, settings: EngineSettings, schemas: SchemaBook) -> None:
        key_field = self._key_field = settings.key_field
        self._decoders = {
            role: EventDecoder(ReshapedRow if role == "features" and settings.fields else event, key_field)
            for role, event in settings.kind.inputs.items()
        }
        self._decode_names = EventDecoder(Identified, key_field).decode
        self._schemas = schemas
        strict = settings.strict_values
        self._reshaper = None if settings.fields is None else Reshaper(settings.fields, key_field, strict)

    def decode(self, role: str, records: Records, places: list[int], shortcut: Shortcut | None) -> list[Any]:
        """Return the event at each of these places, or the `EventError` that says why there is none."""
        decoder, values = self._decoders[role], [records.values[place] for place in places]
        events: list[Any] | None = (
            None if self._reshaper or records.headers else decoder.decode_all(values, shortcut)
        )
        if events is None:
            events = []
            for place, value in zip(places, values, strict=True):
                try:
                    ours = self._as_our_json(role, records.keys[place], value, records.headers_at(place))
                    events.append(decoder.decode(ours))
                except EventError as refusal:
                    events.append(refusal)
        return events

    def name_events(
        self, role: str, events: list[Any], records: Records, places: list[int], numbers: list[int]
    ) -> list[Input | Refusal]:
        """Read each event's id and key. `numbers` has the input partition of each of the frame's sources."""
        inputs: list[Input | Refusal] = []
        sources, offsets, timestamps = records.sources, records.offsets, records.timestamps
        is_keyed, has_time, is_label = self._key_field is not None, role == "features", role == "labels"
        for event, place in zip(events, places, strict=True):
            try:
                if type(event) is EventError:
                    raise event
                row_id = event.id
                if type(row_id) is not str or not row_id or len(row_id) > MAX_ID_LENGTH:
                    row_id = id_text(row_id)
                key = event.key if is_keyed else None
                if is_keyed and not (type(key) is str and key.isascii() and len(key) <= MAX_ID_LENGTH):
                    key = self._model_key(role, event, records.keys[place])
            except (EventError, InputError) as refusal:
                inputs.append(refusal)
                continue
            name, origin = row_id if key is None else f"{len(key)}:{key}{row_id}", _NOWHERE
            if not is_label:
                time = _time_text(event.time) if has_time and event.time is not None else None
                origin = Origin(row_id, numbers[sources[place]], offsets[place], timestamps[place], time)
            inputs.append(Input(event, key, name, origin))
        return inputs

    def identify(
        self, role: str, kafka_key: bytes | None, value: bytes | None, headers: Headers | None = None
    ) -> tuple[str | None, str | None]:
        """Return a record's id and model key, as far as they can be read."""
        if role == "control":
            return None, None
        row_id = None
        try:
            event = self._decode_names(self._as_our_json(role, kafka_key, value, headers))
            row_id = id_text(event.id)
            return row_id, self._model_key(role, event, kafka_key)
        except (EventError, InputError):
            return row_id, None

    def _as_our_json(
        self, role: str, kafka_key: bytes | None, value: bytes | None, headers: Headers | None
    ) -> bytes | None:
        plain = self._schemas.plain(value, role, headers.get(VALUE_SCHEMA_ID) if headers else None)
        if (reshaper := self._reshaper) is None:
            return plain
        if kafka_key and role in reshaper.roles_that_decode_keys:
            kafka_key = self._plain_key(role, kafka_key, headers)
        return reshaper.inward(role, kafka_key, plain, headers, had_schema=plain is not value)

    def _plain_key(self, role: str, kafka_key: bytes, headers: Headers | None) -> bytes:
        """Text or JSON. A key may begin as if it had a schema, and yet be some other bytes."""
        with suppress(EventError):
            plain = self._schemas.plain(kafka_key, key_scope(role), (headers or {}).get(KEY_SCHEMA_ID))
            if plain and plain is not kafka_key:
                return unquoted(plain)
        return kafka_key

    def _model_key(self, role: str, event: Any, kafka_key: bytes | None) -> str | None:
        """Look in the top-level field, then among the features, then at the Kafka key."""
        if self._key_field is None:
            return None
        found = event.key
        if found is None and role == "features" and isinstance(event.features, dict):
            found = event.features.get(self._key_field)
        try:
            key = as_text(kafka_key.decode() if found is None and kafka_key else found)
        except (UnicodeDecodeError, InputError):
            raise InputError("invalid_key", "the key must be UTF-8 text, a number or a boolean") from None
        if key is None:
            raise InputError("missing_key", f"the event has no {self._key_field!r}, and no Kafka key")
        if len(key) > MAX_ID_LENGTH:
            raise InputError("too_long", f"the key passes {MAX_ID_LENGTH} characters")
        return key


def unread_input(records: Records, place: int, numbers: list[int]) -> Input:
    """A command has no id or key, and its `event` is left as bytes for the program to read."""
    origin = Origin("", numbers[records.sources[place]], records.offsets[place], -1, None)
    return Input(records.values[place], None, "", origin)


def split_name(name: str) -> tuple[str, str]:
    """Return the key and the id in the name of a keyed pipeline's `Input`."""
    length, _, rest = name.partition(":")
    return rest[: int(length)], rest[int(length) :]


def id_text(given: object) -> str:
    text = given if type(given) is str else as_text(given)
    if not text:
        raise InputError("invalid_event", "the id is empty")
    if len(text) > MAX_ID_LENGTH:
        raise InputError("too_long", f"the id passes {MAX_ID_LENGTH} characters")
    return text


def label_text(given: object) -> str:
    text = given if type(given) is str else as_text(given)
    if text is None:
        raise InputError("missing_label", "the label is null")
    if len(text) > MAX_LABEL_LENGTH:
        raise InputError("too_long", f"the label passes {MAX_LABEL_LENGTH} characters")
    return text


def require_room_for_key(n_keys: int, limit: int) -> None:
    if n_keys >= limit:
        raise InputError("too_many_keys", f"a new key would pass the limit of {limit} a shard (max_keys)")


def _time_text(time: object) -> str | None:
    return None if isinstance(time, dict | list) else str(as_text(time))[:_MAX_TIME_LENGTH]
