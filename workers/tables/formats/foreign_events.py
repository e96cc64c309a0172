"""JSON Lines in a shape of their own, such as a dump of Debezium's topic, read as a worker reads them."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from thalweg.schemas.config.pipelines import key_field_for
from thalweg.schemas.wire import connect
from thalweg.schemas.wire.codec import PASSED_OVER, EventError
from thalweg.schemas.wire.fields import IS_UPDATE, WHOLE_EVENT, FieldPaths, Reshaper
from thalweg.workers.tables.formats.guessed_paths import guess_paths
from thalweg.workers.tables.formats.json_events import is_feature_event
from thalweg.workers.tables.formats.json_objects import JsonLine
from thalweg.workers.tables.terms import EventShape, TableOptions


def find_shape(
    head: list[JsonLine], options: TableOptions, are_ours: bool, warnings: list[str]
) -> EventShape | None:
    """None means that the lines are the rows of a table, or our own events as they stand."""
    shape, entries = options.shape, [entry for entry in head if entry.fields]
    is_wrapped = any(connect.is_envelope(it.fields) or connect.is_change(it.fields) for it in entries)
    if shape.paths is not None:
        is_table = shape.paths.features == WHOLE_EVENT and not (is_wrapped or entries[0].topic)
        refused = sum(entry.problem is not None for entry in in_our_shape(entries, shape, are_ours))
        if not is_table and 2 * refused <= len(entries):
            return shape
        if is_wrapped:
            warnings.append(
                "Most of these events do not fit the configuration's fields, so those are not used."
            )
    if not (is_wrapped or shape.is_topic):
        return None
    paths = guess_paths(entries, options, warnings)
    is_nested = any(
        dict in map(type, it.fields["features"].values()) for it in entries if is_feature_event(it.fields)
    )
    if are_ours and paths == FieldPaths() and not is_nested:
        return None
    return shape._replace(paths=paths, key_field=key_field_for(options.key or "") if paths.key else None)


def in_our_shape(entries: Iterable[JsonLine], shape: EventShape, are_ours: bool) -> Iterator[JsonLine]:
    reshaper = Reshaper(shape.paths or FieldPaths(), shape.key_field)
    for entry in entries:
        if entry.problem is not None:
            if not (entry.is_tombstone and entry.kafka_key):
                yield entry
            continue
        try:
            event = _reshaped(entry, reshaper, shape.is_of_labels(entry.topic))
        except EventError as refusal:
            if refusal.reason != PASSED_OVER:
                yield entry._replace(fields={}, problem=str(refusal))
            continue
        if (key := shape.key_field) is not None and event.get(key) is None:
            event[key] = event.get("features", {}).get(key, entry.kafka_key)
        is_update = event.pop(IS_UPDATE, False)
        yield entry._replace(fields=entry.fields | event if are_ours else event, is_update=is_update)


def _reshaped(entry: JsonLine, reshaper: Reshaper, is_label: bool) -> dict[str, Any]:
    """Unless its topic says so, a label is what will do as one, and not as a row."""
    record = entry.key_bytes, msgspec.json.encode(entry.fields), entry.headers
    try:
        ours = reshaper.inward("labels" if is_label else "features", *record)
    except EventError as refusal:
        try:
            ours = reshaper.inward("labels", *record)
        except EventError:
            raise refusal from None
        if refusal.reason != "invalid_event":
            raise
    return dict(msgspec.json.decode(ours))
