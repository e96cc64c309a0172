"""JSON Lines. Each object is a row, unless the objects are events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from thalweg.models.core.values.reading import InputError, spread_arrays
from thalweg.schemas.wire.fields import WHOLE_EVENT
from thalweg.workers.tables.formats.foreign_events import find_shape, in_our_shape
from thalweg.workers.tables.formats.json_events import (
    are_events,
    read_events,
    refuse_late_event,
    type_for_a_worker,
)
from thalweg.workers.tables.formats.json_objects import MAX_COLUMNS, JsonLine, json_objects
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import MAX_SAMPLE_CELLS, SAMPLE_ROWS, take_sample
from thalweg.workers.tables.terms import EventShape, Grid, Record, TableError, TableOptions, quote
from thalweg.workers.tables.text.lines import Lines
from thalweg.workers.tables.text.source import Source
from thalweg.workers.tables.values.stored import as_cell

_LATE_FIELDS_SHOWN = 5


def read_json_lines(source: Source, lines: Lines, options: TableOptions, warnings: list[str]) -> Grid:
    entries = json_objects(lines)
    # The sample of a topic is bounded, and has its labels after its rows.
    head = list(entries) if options.shape.is_topic else _take_head(entries)
    objects = [entry.fields for entry in head if entry.fields]
    if not objects:
        problem = head[0].problem or "the object is empty"
        raise TableError(
            f"none of the first rows is usable. On line {head[0].line}, {problem}. Correct that."
        )
    are_ours = are_events(objects)
    if shape := find_shape(head, options, are_ours, warnings):
        ours = in_our_shape(chain(head, entries), shape, are_ours)
        return read_events(source, ours, options, warnings, shape)
    if are_ours:
        return read_events(source, chain(head, entries), options, warnings, EventShape())
    rows = list(map(_flat, objects))
    fields = _column_order(rows)
    records = _records(chain(head, entries), fields, warnings)
    grid = Grid(distinct_names(fields, warnings), take_sample(records, range(len(fields))), records)
    types = [next(filter(None, (type_for_a_worker(row.get(name)) for row in rows)), None) for name in fields]
    if options.shape.paths is None or options.shape.paths.features != WHOLE_EVENT:
        return replace(grid, quoted=frozenset(at for at, kind in enumerate(types) if kind == "categorical"))
    # The pipeline takes flat events, and these may be some.
    return replace(grid, types={index: kind for index, kind in enumerate(types) if kind}, as_events=True)


def _take_head(entries: Iterator[JsonLine]) -> list[JsonLine]:
    head, size = [], 0
    for entry in entries:
        head.append(entry)
        size += len(entry.text) // 32
        if len(head) >= SAMPLE_ROWS or size >= MAX_SAMPLE_CELLS:
            break
    return head


def _column_order(rows: list[dict[str, Any]]) -> list[str]:
    """The field that most rows end with comes last, so that an occasional one is not taken for the label."""
    names = dict.fromkeys(chain.from_iterable(rows))
    null_arrays = {
        name for name in names if f"{name}.0" in names and all(it.get(name) is None for it in rows)
    }
    fields = [name for name in names if name not in null_arrays]
    if len(fields) > MAX_COLUMNS:
        raise TableError(f"the rows have over {MAX_COLUMNS:,} different fields. Leave some out.")
    if not fields:
        raise TableError("the first rows have only empty arrays. Give some that have values.")
    last = Counter(next(reversed(row)) for row in rows if row).most_common(1)[0][0]
    return sorted(fields, key=last.__eq__)


def _records(entries: Iterable[JsonLine], fields: list[str], warnings: list[str]) -> Iterator[Record]:
    known, most = set(fields), len(fields) + _LATE_FIELDS_SHOWN
    for entry in entries:
        row = _flat(entry.fields)
        if not row.keys() <= known:
            refuse_late_event(entry, known)
            late = [name for name, value in row.items() if name not in known and value is not None]
            for name in late[: most - len(known)]:
                known.add(name)
                warnings.append(
                    f"The field {quote(name)} first appears on line {entry.line}, after the columns were "
                    f"settled, so it is left out{', as are any further ones' if len(known) == most else ''}. "
                    "To keep it, give it in one of the first rows."
                )
        yield entry.line, list(map(as_cell, map(row.get, fields))), entry.text, entry.problem


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """Name the fields of an inner object "outer.inner", and the numbers of an array "outer.0"."""
    if {dict, list}.isdisjoint(map(type, fields.values())):
        return fields
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in _flat(value).items()} or {name: None}
        else:
            cells = {name: value}
            with suppress(InputError):  # Any other array is text.
                cells = spread_arrays(cells)
            flat |= cells
    return flat
