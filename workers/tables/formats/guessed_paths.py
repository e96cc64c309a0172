"""Works out from sampled events where their ids, features, labels and times are, as far as no flag says."""

import re
from contextlib import suppress
from itertools import product
from typing import Any

from thalweg.models.core.values.dates import lone_date
from thalweg.models.core.values.reading import InputError, as_text, spread_arrays
from thalweg.schemas.wire import connect
from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.fields import KAFKA_KEY, WHOLE_EVENT, FieldPaths, Steps, spell_path
from thalweg.schemas.wire.keys import key_as_id, key_fields
from thalweg.workers.tables.formats.json_objects import JsonLine
from thalweg.workers.tables.names import LABEL_NAMES, find_column, list_names
from thalweg.workers.tables.terms import TableError, TableOptions, quote

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid))$|[a-z]I[Dd]$")
_MARKS_OF_A_CHANGE = ("__op", "__deleted")


class _Sample:
    """The values of one topic's events by path, without those of its updates, whose ids repeat."""

    def __init__(self, entries: list[JsonLine]) -> None:
        self.root: Steps = ()
        self.values: dict[Steps, list[Any]] = {}
        self.in_keys: dict[Steps, list[Any]] = {}
        self.rows = 0
        for entry in entries:
            with suppress(EventError):
                self._add(entry)
        inner = self.root or ("features",)
        self.names = {".".join(it[it[:-1][:1] == inner :]): it for it in self.values}
        self.names |= {".".join(it): it for it in self.values if len(it) == 1}

    def named(self, wanted: str | None, flag: str) -> Steps | None:
        if wanted is None or wanted == "none":
            return None
        return list(self.names.values())[find_column(wanted, list(self.names), flag)]

    def texts(self, steps: Steps) -> set[str | None]:
        found = self.values.get(steps) or self.in_keys.get(steps, [])
        return {as_text(value) for value in found if not isinstance(value, list)} - {None}

    def _add(self, entry: JsonLine) -> None:
        body = connect.payload_of(entry.fields) if connect.is_envelope(entry.fields) else entry.fields
        if not isinstance(body, dict) or (operation := connect.operation_of(body)) == connect.DELETE:
            return
        row = connect.with_variable_decimals(body) if operation else body
        if connect.is_change(body):
            self.root, row = ("after",), {"after": row.get("after")}
        is_new = operation != connect.UPDATE
        self.rows += is_new
        _collect(row, (), self.values, is_new)
        if key := entry.key_bytes:
            try:
                fields = key_fields(key)
            except EventError:
                fields = {}
            if len(fields) != 1:
                _collect({KAFKA_KEY: key_as_id(key)}, (), self.in_keys, is_new)
            _collect(fields, (KAFKA_KEY,), self.in_keys, is_new)


def guess_paths(entries: list[JsonLine], options: TableOptions, warnings: list[str]) -> FieldPaths:
    is_of_labels = options.shape.is_of_labels
    rows = _Sample([it for it in entries if not is_of_labels(it.topic)])
    if not rows.values:
        raise TableError("none of these events has a row. Give some with inserts or updates.")
    row_id = rows.named(options.id, "--id") or _guess_id(rows)
    features = ("features",) if any(steps[:-1][:1] == ("features",) for steps in rows.values) else rows.root
    time = rows.named(options.time, "--time")
    if options.time is None:
        dated = (steps for steps, found in rows.values.items() if _holds_dates(found))
        time = next(dated, None) if features == rows.root else None
    paths: dict[str, Steps | None] = {"id": row_id, "time": time, "key": rows.named(options.key, "--key")}
    if feedback := [it for it in entries if is_of_labels(it.topic)]:
        labels = _Sample(feedback)
        paths["feedback_id"] = _matching_id(labels, rows, row_id, warnings)
        paths["label"] = _guess_label(labels, {paths["feedback_id"]}, options, warnings)
    elif features == rows.root or options.target:
        paths["label"] = _guess_label(rows, {row_id, time}, options, warnings)
    if paths.get("feedback_id") == row_id:
        del paths["feedback_id"]
    inside = {steps: found for steps, found in rows.values.items() if steps[: len(features)] == features}
    unusable = [steps for steps, found in inside.items() if not _could_be_feature(steps, found)]
    ignored = [rows.named(name, "--ignore") for name in options.ignore]
    if arrays := [quote(".".join(steps)) for steps in unusable if steps[-1] not in _MARKS_OF_A_CHANGE]:
        warnings.append(
            f"Arrays that are long, or hold more than numbers, are left out: {', '.join(arrays)}."
        )
    placed: Any = {name: spell_path(steps) for name, steps in paths.items() if steps is not None}
    try:
        return FieldPaths(
            **placed,
            decode_key=(KAFKA_KEY,) in paths.values(),
            features=spell_path(features) if features else WHOLE_EVENT,
            ignore=[spell_path(steps) for steps in dict.fromkeys([*unusable, *filter(None, ignored)])],
        )
    except ValueError as error:
        raise TableError(f"these events cannot be placed: {error}. Check --id and --target.") from None


def _collect(nested: dict[str, Any], place: Steps, values: dict[Steps, list[Any]], keeps: bool) -> None:
    for name, value in nested.items():
        if isinstance(value, dict):
            _collect(value, (*place, name), values, keeps)
        else:
            values.setdefault((*place, name), []).extend([value] if keeps and value is not None else [])


def _guess_id(rows: _Sample) -> Steps:
    """A table's primary key, a field that is named as ids are, or else the Kafka key."""
    primary = [(*rows.root, *steps[1:]) for steps in rows.in_keys if len(rows.in_keys) == 1]
    if rows.root and (KAFKA_KEY,) in rows.in_keys and len(rows.in_keys) > 1:
        return (KAFKA_KEY,)  # No part of a composite one will do, however distinct it is in the sample.
    named = [steps for name, steps in rows.names.items() if _ID_NAME.search(name)]
    candidates = [steps for steps in (*primary, (*rows.root, "id"), *named) if steps in rows.values]
    # A producer may repeat a few, and updates that are not marked as such repeat many.
    for least_share, steps in product((0.9, 0.3), (*candidates, *rows.in_keys)):
        if len(rows.texts(steps)) >= least_share * rows.rows:
            return steps
    raise TableError(
        f"no field looks like the events' id; {list_names(list(rows.names))}. Name one with --id."
    )


def _matching_id(labels: _Sample, rows: _Sample, row_id: Steps, warnings: list[str]) -> Steps:
    """The field that shares most values with the rows' ids. A serial number of the labels may share some."""
    ids, candidates = rows.texts(row_id), [*labels.values, *labels.in_keys]
    best = max(candidates, key=lambda it: (len(ids & labels.texts(it)), it[-1] == row_id[-1]), default=None)
    if best is None or ids.isdisjoint(labels.texts(best)):
        best = next((steps for steps in candidates if steps[-1] == row_id[-1]), None) or _guess_id(labels)
        warnings.append(
            f"No sampled label has the id of a sampled row, so {quote('.'.join(best))} is only a guess for "
            "fields.feedback_id."
        )
    return best


def _guess_label(
    sample: _Sample, taken: set[Steps | None], options: TableOptions, warnings: list[str]
) -> Steps | None:
    if options.target is not None:
        return sample.named(options.target, "--target")
    free = {
        name: steps
        for name, steps in sample.names.items()
        if steps not in taken
        and name not in (*_MARKS_OF_A_CHANGE, *options.ignore, options.key)
        and not any(isinstance(value, list) for value in sample.values[steps])
        and not _holds_dates(sample.values[steps])
    }
    if likely := [steps for name, steps in free.items() if name.lower() in LABEL_NAMES]:
        return likely[0]
    if not free:
        return None
    name, steps = free.popitem()
    warnings.append(f"Labels are taken from the last field, {quote(name)}. To change that, pass --target.")
    return steps


def _holds_dates(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) and lone_date(value) for value in values[:20])


def _could_be_feature(steps: Steps, values: list[Any]) -> bool:
    try:
        for value in values:
            spread_arrays({"": value})
    except InputError:
        return False
    return steps[-1] not in _MARKS_OF_A_CHANGE
