"""Decodes feature events straight into encoded rows, where they hold only what a model knows already.

A decoder typed by the model's columns builds no dict and checks the types itself, which halves the cost.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.events import FeatureEvent

_MAX_COLUMNS = 256  # A typed decoder searches its fields one by one when they come out of order.
_TOLERATED_MISSES = 16

_decode_plain = msgspec.json.Decoder(FeatureEvent).decode


def decode_rows(values: Sequence[bytes], features: FeatureSpace) -> list[FeatureEvent]:
    """In most events `features` is then what `FeatureSpace.encode` would return now; in the rest, a dict."""
    events: list[Any] = []
    if decode := _typed_decoder(tuple(features.names), tuple(features.nominal)):
        encode_cells, misses = features.encode_cells, 0
        for value in values:
            try:
                event = decode(value)
                event.features = encode_cells(astuple(event.features))
            except (msgspec.ValidationError, KeyError):
                event = _decode_plain(value)
                misses += 1
                if misses > _TOLERATED_MISSES + len(events) // 4:
                    break
            events.append(event)
    return events + list(map(_decode_plain, values[len(events) :]))


@lru_cache(maxsize=64)
def _typed_decoder(names: tuple[str, ...], nominal: tuple[bool, ...]) -> Callable[[bytes], Any] | None:
    if not 0 < len(set(names)) == len(names) <= _MAX_COLUMNS:
        return None
    fields = [
        (f"column_{column}", str | None, None) if is_nominal else (f"column_{column}", float | None, math.nan)
        for column, is_nominal in enumerate(nominal)
    ]
    spelling = {field[0]: name for field, name in zip(fields, names, strict=True)}
    try:
        cells = msgspec.defstruct("Cells", fields, rename=spelling, forbid_unknown_fields=True, gc=False)
    except ValueError:
        return None  # msgspec takes no field name that JSON would have to escape.
    event = msgspec.defstruct("RowEvent", [("features", cells)], bases=(FeatureEvent,), kw_only=True)
    return msgspec.json.Decoder(event).decode
