"""Turns the bytes of an input record into an event, or says why it cannot."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

Event = TypeVar("Event")

MAX_DEPTH = 64
PASSED_OVER = "passed_over"  # the reason for a record that is in order, but says nothing to a pipeline

# The closing quote is optional so that an unclosed string is scanned once, not once per quote in it.
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_STRINGS = re.compile(_STRING, re.DOTALL)
_STRINGS_AND_NON_FINITE = re.compile(_STRING + rb"|(-?Infinity|NaN)", re.DOTALL)
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class EventError(ValueError):
    """A record is no valid event. `reason` is a short, stable name for the cause."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def with_key(event_type: Any, key_field: str | None) -> Any:
    """Return a type of event in which the top-level field `key_field` becomes the attribute `key`."""
    if key_field is None:
        return event_type
    key = ("key", Any, msgspec.field(default=None, name=key_field))
    # A key may be named as one of the event's optional fields is, and then takes its place.
    displaced = [
        (field.name, field.type, msgspec.field(default=field.default, name=f"{key_field} (not the key)"))
        for field in msgspec.structs.fields(event_type)
        if field.name == key_field and not field.required
    ]
    return msgspec.defstruct("KeyedEvent", [key, *displaced], bases=(event_type,), kw_only=True)


class EventDecoder(Generic[Event]):
    """Decodes one kind of event."""

    def __init__(self, event_type: type[Event], key_field: str | None = None) -> None:
        self._decode = msgspec.json.Decoder(with_key(event_type, key_field)).decode

    def decode(self, value: bytes | None) -> Event:
        if not value:
            raise EventError("empty", "the record is a tombstone" if value is None else "the value is empty")
        # The parser's own limit depends on the depth of the caller's stack, so replay could disagree.
        if len(value) > 2 * MAX_DEPTH and value.count(b"[") + value.count(b"{") > MAX_DEPTH:
            _check_depth(value)
        try:
            event: Event = self._decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError):
            event = self._decode_leniently(value)
        return event

    def decode_all(
        self, values: Sequence[Any], shortcut: Callable[[Sequence[bytes]], list[Any]] | None = None
    ) -> list[Event] | None:
        """A quick way through many values. None means that some need the care of `decode`.

        A `shortcut` stands in for msgspec's plain decoder, and fails as that does.
        """
        if all(values) and not _any_may_be_too_deep(values):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return shortcut(values) if shortcut else list(map(self._decode, values))
        return None

    def _decode_leniently(self, value: bytes) -> Any:
        """Accept a byte order mark, and the bare NaN and Infinity that Python's `json` writes."""
        value = value.removeprefix(_BYTE_ORDER_MARK)
        if b"NaN" in value or b"Infinity" in value:
            value = _STRINGS_AND_NON_FINITE.sub(lambda match: b"null" if match[1] else match[0], value)
        try:
            return self._decode(value.decode())
        except UnicodeDecodeError as error:
            raise EventError("invalid_utf8", f"byte {error.start} is not valid UTF-8") from None
        except msgspec.ValidationError as error:
            raise EventError("invalid_event", str(error)[:300]) from None
        except msgspec.DecodeError as error:
            raise EventError("invalid_json", str(error)[:300]) from None


def _any_may_be_too_deep(values: Sequence[bytes]) -> bool:
    if max(map(len, values), default=0) <= MAX_DEPTH:
        return False
    # "[" and "{" differ in one bit.
    openings = np.flatnonzero(np.frombuffer(b"".join(values), np.uint8) | 0x20 == ord("{"))
    ends = np.fromiter(accumulate(map(len, values), initial=0), np.int64)
    return bool(np.diff(np.searchsorted(openings, ends)).max() > MAX_DEPTH)


def _check_depth(value: bytes) -> None:
    brackets = _STRINGS.sub(b"", value).translate(None, _NOT_BRACKETS)
    if any(depth > MAX_DEPTH for depth in accumulate(1 if byte in b"[{" else -1 for byte in brackets)):
        raise EventError("too_deep", f"arrays and objects are nested more than {MAX_DEPTH} deep")
