"""JSON Lines. Each object is a row, unless the objects are Thalweg's own events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from thalweg.workers.tables.formats.json_events import are_events, read_events, refuse_late_event
from thalweg.workers.tables.formats.json_objects import MAX_COLUMNS, JsonLine, json_objects
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import MAX_SAMPLE_CELLS, SAMPLE_ROWS, take_sample
from thalweg.workers.tables.terms import Grid, Record, TableError, TableOptions, quote
from thalweg.workers.tables.text.lines import Lines
from thalweg.workers.tables.text.source import Source
from thalweg.workers.tables.values.stored import as_cell

_LATE_FIELDS_SHOWN = 5


def read_json_lines(source: Source, lines: Lines, options: TableOptions, warnings: list[str]) -> Grid:
    entries = json_objects(lines)
    head = _take_head(entries)
    objects = [entry.fields for entry in head if entry.fields]
    if not objects:
        problem = head[0].problem or "the object is empty"
        raise TableError(
            f"none of the first rows is usable. On line {head[0].line}, {problem}. Correct that."
        )
    if are_events(objects):
        return read_events(source, chain(head, entries), options, warnings)
    fields = _column_order(list(map(_flat, objects)))
    records = _records(chain(head, entries), fields, warnings)
    return Grid(distinct_names(fields, warnings), take_sample(records, range(len(fields))), records)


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
    fields = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(fields) > MAX_COLUMNS:
        raise TableError(f"the rows have over {MAX_COLUMNS:,} different fields. Leave some out.")
    last = Counter(next(reversed(row)) for row in rows).most_common(1)[0][0]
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
    """Name the fields of an inner object "outer.inner"."""
    if dict not in map(type, fields.values()):
        return fields
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in _flat(value).items()} or {name: None}
        else:
            flat[name] = value
    return flat
