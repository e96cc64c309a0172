"""Turns a table's columns into the events of `row_events`, but ready-made, so that no JSON is needed."""

from collections.abc import Callable, Iterator
from math import isnan, nan
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.events import FeatureEvent, LabelEvent
from thalweg.workers.engine.engine import Engine
from thalweg.workers.replay.feeding.label_plan import LabelPlan
from thalweg.workers.replay.feeding.row_events import RowEvent
from thalweg.workers.replay.label_delay import delay_labels
from thalweg.workers.tables import BadRow, Table
from thalweg.workers.tables.batches import RowBatch

# The most that JSON spends on a character, on a number, and on the rest of an event with its Kafka key.
_CHARACTER_BYTES, _NUMBER_BYTES, _ENVELOPE_BYTES = 6, 25, 100

_encode = msgspec.json.Encoder().encode


def columns_suffice(table: Table, engine: Engine) -> bool:
    """A batch of columns has no ids, keys or label times, and no features for sale or to derive from."""
    roles, settings = table.roles, engine.settings
    return not (
        roles.id or roles.key or table.is_timed or settings.key_field or settings.costs or settings.derives
    )


def column_events(
    table: Table,
    engine: Engine,
    on_bad_row: Callable[[BadRow], None],
    plan: LabelPlan,
    id_prefix: str,
    first_row: int,
) -> Iterator[RowEvent]:
    """An event has its JSON as well only if that might pass `max_record_bytes`, for the engine to judge."""
    holds_text = {name: kind == "categorical" for name, kind in table.feature_types.items()}
    learns = engine.settings.model != "none"

    def numbered() -> Iterator[tuple[int, RowEvent, RowEvent | None]]:
        for batch in table.batches():
            for bad_row in batch.bad_rows:
                on_bad_row(bad_row)
            model = engine.models.get(None)
            is_large = _most_bytes(batch, holds_text) > engine.settings.max_record_bytes
            known = FeatureSpace() if model is None or is_large else model.features
            numbers, rows = (batch.numbers + first_row).tolist(), _rows(batch, holds_text, known)
            labels = _look_up(batch.labels, batch.texts, plan.default)
            times = _look_up(batch.times, batch.texts, None)
            # A label that is due at once can ride in its row's event, unless one of the two could be refused.
            can_ride = set() if plan.delay else {true for true, _ in engine.scores().confusion}
            for number, features, label, time in zip(numbers, rows, labels, times, strict=True):
                row_id = f"{id_prefix}{number}"
                key = row_id.encode()
                row = FeatureEvent(id=row_id, features=features, time=time)
                label_event = None
                if label in can_ride and type(features) is bytes:
                    row.label = label
                elif learns and label is not None:
                    ready = LabelEvent(id=row_id, label=label)
                    label_event = RowEvent(number, label, key, _encode(ready) if is_large else b"", ready)
                yield number, RowEvent(number, None, key, _encode(row) if is_large else b"", row), label_event

    return delay_labels(numbered(), plan.delay)


def _rows(batch: RowBatch, holds_text: dict[str, bool], known: FeatureSpace) -> list[Any]:
    """Each row as `known` would encode it, or as a dict if it has a feature or a category that is new."""
    columns = {name: column for column, name in enumerate(known.names)}
    categories = known.save().categories
    encoded = np.full((len(batch.numbers), len(known.names)), nan)
    is_new = np.full(len(batch.numbers), not columns)
    for (name, is_text), cells in zip(holds_text.items(), batch.features.T, strict=True):
        present, column = ~np.isnan(cells), columns.get(name)
        if column is None or known.nominal[column] != is_text:
            is_new |= present
            continue
        if is_text:
            codes = {category: code for code, category in enumerate(categories[column] or ())}
            cells = _look_up(cells, [codes.get(text, nan) for text in batch.texts], nan).astype(np.float64)
            is_new |= present & np.isnan(cells)
        np.copyto(encoded[:, column], cells, where=present)
    rows: list[Any] = [row.tobytes() for row in encoded]
    for place in np.flatnonzero(is_new).tolist():
        rows[place] = {
            name: None if isnan(cell) else batch.texts[int(cell)] if is_text else cell
            for (name, is_text), cell in zip(holds_text.items(), batch.features[place].tolist(), strict=True)
        }
    return rows


def _look_up(positions: NDArray[np.float64], values: list[Any], missing: object) -> NDArray[np.object_]:
    return np.array([*values, missing], object)[np.nan_to_num(positions, nan=-1).astype(np.intp)]


def _most_bytes(batch: RowBatch, holds_text: dict[str, bool]) -> int:
    """No event of the batch is larger. Besides its features' texts, one has a time or a label."""
    text_bytes = _CHARACTER_BYTES * max(map(len, batch.texts), default=0)
    values = _NUMBER_BYTES * len(holds_text) + text_bytes * (sum(holds_text.values()) + 1)
    return _ENVELOPE_BYTES + len(_encode(holds_text)) + values
