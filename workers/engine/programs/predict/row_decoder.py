"""Decodes feature events straight into encoded rows, where they hold only what a model knows already.

A decoder typed by the model's columns builds no dict and checks the types itself, which halves the cost.
"""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from thalweg.schemas.events import FeatureEvent
from thalweg.schemas.wire.codec import with_key
from thalweg.workers.engine.learning.key_model import KeyModel, Shape

_MAX_COLUMNS = 256  # A typed decoder searches its fields one by one when they come out of order.
_TOLERATED_MISSES = 16

_Decode = Callable[[bytes], Any]


def decode_rows(values: Sequence[bytes], key_field: str | None, models: Mapping[Any, KeyModel]) -> list[Any]:
    """In most events `features` is then what `FeatureSpace.encode` would return now; in the rest, a dict.

    Among many keys, that goes for those with the same columns as the oldest.
    """
    events: list[Any] = []
    oldest, decode_plain = next(iter(models.values())), _plain_decoder(key_field)
    if decode := _typed_decoder(shape := oldest.shape, key_field):
        # Without categories, a row needs none of its key's own objects, which are slow to reach.
        pack, model, misses = None if any(shape[1]) else struct.Struct(f"{len(shape[0])}d").pack, oldest, 0
        for value in values:
            try:
                event = decode(value)
                if key_field is not None:
                    model = models[event.key if type(event.key) is str else _whole_number(event.key)]
                    if model.shape is not shape and model.shape != shape:
                        raise KeyError(event.key)
                cells = astuple(event.features)
                try:
                    event.features = pack(*cells) if pack else model.features.encode_cells(cells)
                except struct.error:  # a null
                    event.features = model.features.encode_cells(cells)
            except (msgspec.ValidationError, KeyError):
                event = decode_plain(value)
                misses += 1
                if misses > _TOLERATED_MISSES + len(events) // 4:
                    break
            events.append(event)
    return events + list(map(decode_plain, values[len(events) :]))


def _whole_number(key: object) -> str:
    """A key of another type, or one that is not at the top level, is left to the plain way."""
    if type(key) is not int:
        raise KeyError(key)
    return str(key)


@lru_cache(maxsize=64)
def _plain_decoder(key_field: str | None) -> _Decode:
    return msgspec.json.Decoder(with_key(FeatureEvent, key_field)).decode


@lru_cache(maxsize=64)
def _typed_decoder(shape: Shape, key_field: str | None) -> _Decode | None:
    names, nominal = shape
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
    return msgspec.json.Decoder(with_key(event, key_field)).decode
