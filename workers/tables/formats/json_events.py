"""Feature and label events as a table. They are joined on disk, since a label may be anywhere in the file."""

import sqlite3
from collections.abc import Iterable, Iterator, Set
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from thalweg.models.core.values.reading import InputError, spread_arrays
from thalweg.models.core.values.written import says_no_type
from thalweg.schemas.wire.fields import Reshaper
from thalweg.workers.tables.formats.json_objects import MAX_COLUMNS, JsonLine
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import take_sample
from thalweg.workers.tables.names import fold
from thalweg.workers.tables.terms import (
    EventShape,
    FeatureType,
    Grid,
    Record,
    TableError,
    TableOptions,
    explaining,
    quote,
)
from thalweg.workers.tables.text.source import Source
from thalweg.workers.tables.values.stored import as_cell

_LABEL_FIELDS = frozenset(("id", "label"))
_KAFKA_KEY = "kafka_key"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NO_ROOM = ("joining the events on disk failed ({}). Make room, or set TMPDIR.", sqlite3.OperationalError)
_SCHEMA = """
    CREATE TABLE rows (timestamp, line, name UNIQUE, cells, text, problem);
    CREATE TABLE labels (name PRIMARY KEY, label, line) WITHOUT ROWID;
"""


def are_events(objects: list[dict[str, Any]]) -> bool:
    """A dump of the labels may come before that of the features."""
    return any(map(is_feature_event, objects)) or all(fields.keys() == _LABEL_FIELDS for fields in objects)


def refuse_late_event(entry: JsonLine, columns: Set[str]) -> None:
    """Label events with further fields, such as a key, look like the rows of a table."""
    if columns >= _LABEL_FIELDS and is_feature_event(entry.fields):
        raise TableError(
            f"line {entry.line} is a feature event, but the first lines were taken for the rows of a table. "
            "If they are label events, put the feature events before them."
        )


def is_feature_event(fields: dict[str, Any]) -> bool:
    return "id" in fields and isinstance(fields.get("features"), dict)


def type_for_a_worker(value: Any) -> FeatureType | None:
    """The type that this value settles. An array that is left is refused, as it is among numbers."""
    if value is None or (isinstance(value, str) and says_no_type(value)):
        return None
    return "categorical" if isinstance(value, str | bool) else "numeric"


def read_events(
    source: Source, entries: Iterable[JsonLine], options: TableOptions, warnings: list[str], shape: EventShape
) -> Grid:
    """`shape` is the one from which the events were brought into ours."""
    with explaining(*_NO_ROOM):
        # With no name, SQLite makes a temporary file.
        events = _Events(source.keep_open(closing(sqlite3.connect(""))), shape.key_field or options.key)
        if shape.paths is not None and options.target not in (None, "none"):
            events.envelope["label"] = None  # The labels may be yet to come.
        for entry in entries:
            events.add(entry)
        warnings.extend(events.remarks())
    if not events.features and events.first_problem:
        raise TableError(f"none of these events is usable. {events.first_problem}. Correct that.")
    if not events.features:
        raise TableError("these events have no features. Put the feature events in the same file.")
    features = list(events.features)
    envelope = {name: name for name in events.envelope}
    if shape.paths is not None:  # So flags can name them as the events do.
        reshaper = Reshaper(shape.paths, None)
        envelope |= {name: reshaper.name_of(name) for name in ("id", "time", "label") if name in envelope}
    envelope = {field: f"event.{it}" if it in events.features else it for field, it in envelope.items()}
    names = distinct_names([*features, *envelope.values()], warnings)
    column = dict(zip(envelope, names[len(features) :], strict=True))
    types: list[FeatureType] = [kind or "categorical" for kind in events.features.values()]
    types += ["categorical"] * len(envelope)
    records = events.records()
    return Grid(
        names,
        take_sample(records),
        records,
        types=dict(enumerate(types)),
        envelope=frozenset(range(len(features), len(names))),
        roles=TableOptions(
            target=column.get("label", "none"),
            id=column["id"],
            time=column.get("time"),
            key=column.get(shape.key_field or ""),
        ),
        as_events=True,
        paths=shape.paths,
        fraction_read=events.fraction_read,
    )


class _Events:
    def __init__(self, store: sqlite3.Connection, key: str | None) -> None:
        self.features: dict[str, FeatureType | None] = {}  # a feature's first value settles its type
        self.envelope: dict[str, None] = {"id": None}
        self.first_problem: str | None = None
        self._store = store
        self._key = key and fold(key)
        self._timestamp = self._rows = self._rows_given = self._labels = 0
        store.executescript(_SCHEMA)

    def add(self, entry: JsonLine) -> None:
        fields = entry.fields
        self._timestamp = entry.timestamp or self._timestamp
        if entry.problem:
            self._add_row(entry, problem=entry.problem)
        elif not isinstance(fields.get("id"), str | int | float) or fields["id"] == "":
            self._add_row(entry, problem="the event has no id")
        elif isinstance(fields.get("features"), dict):
            self._add_features(entry)
        elif "features" in fields or "event_id" in fields or fields.get("label") is None:
            self._add_row(entry, problem="this is neither a feature event nor a label event")
        else:
            self._add_label(entry)

    def remarks(self) -> Iterator[str]:
        if not self._labels:
            return
        yield (
            "Label events are joined to their rows by id, wherever they stand in the file. "
            "To have them come late, pass --label-delay."
        )
        (distinct,) = self._store.execute("SELECT count(*) FROM labels").fetchone()
        if repeated := self._labels - distinct:
            yield f"Labels that repeat an id are skipped: {repeated:,}."
        unmatched, first = self._store.execute(
            "SELECT count(*), min(labels.line) FROM labels LEFT JOIN rows USING (name) WHERE cells IS NULL"
        ).fetchone()
        if unmatched:
            yield f"Labels without a feature event are skipped: {unmatched:,}, the first on line {first}."

    def records(self) -> Iterator[Record]:
        """kcat interleaves partitions as it fetches them, so its timestamps give the order."""
        query = (
            "SELECT rows.line, cells, text, problem, label FROM rows LEFT JOIN labels USING (name) "
            "ORDER BY timestamp, rows.line"
        )
        with explaining(*_NO_ROOM):
            for line, packed, text, problem, label in self._store.execute(query):
                features, envelope = msgspec.msgpack.decode(packed)
                envelope.setdefault("label", label or "")
                cells = [features.get(name, "") for name in self.features]
                self._rows_given += 1
                yield line, cells + [envelope.get(name, "") for name in self.envelope], text, problem

    def fraction_read(self) -> float:
        return self._rows_given / self._rows

    def _add_label(self, entry: JsonLine) -> None:
        self.envelope["label"] = None
        self._labels += 1
        label = (self._name(entry), as_cell(entry.fields["label"]), entry.line)
        self._store.execute("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)", label)

    def _add_features(self, entry: JsonLine) -> None:
        try:
            given = spread_arrays(entry.fields["features"])
        except InputError as refusal:
            return self._add_row(entry, problem=str(refusal))
        features = {name: value for name, value in given.items() if value is not None}
        for name, value in features.items():
            if isinstance(value, dict):
                return self._add_row(entry, problem=f"the feature {quote(name)} is an object")
        envelope = {_KAFKA_KEY: entry.kafka_key} | entry.fields
        del envelope["features"]
        if envelope.get("time") is None and entry.timestamp is not None:
            envelope["time"] = _EPOCH + timedelta(milliseconds=entry.timestamp)
        envelope = {name: value for name, value in envelope.items() if value is not None}
        for name, value in features.items():
            self.features[name] = self.features.get(name) or type_for_a_worker(value)
        self.envelope |= dict.fromkeys(envelope)
        if len(self.features) + len(self.envelope) > MAX_COLUMNS:
            raise TableError(f"by line {entry.line} there are over {MAX_COLUMNS:,} fields. Leave some out.")
        cells = [dict(zip(part, map(as_cell, part.values()), strict=True)) for part in (features, envelope)]
        try:
            return self._add_row(entry, self._name(entry), cells)
        except sqlite3.IntegrityError:
            if "label" in envelope:
                return self._add_label(entry)
            if entry.is_update:
                return None
            problem = "an earlier event has the same id (if ids repeat across keys, pass --key)"
            return self._add_row(entry, problem=problem)

    def _add_row(
        self, entry: JsonLine, name: str | None = None, cells: object = ({}, {}), problem: str | None = None
    ) -> None:
        row = (self._timestamp, entry.line, name, msgspec.msgpack.encode(cells), entry.text, problem)
        self._store.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", row)
        self._rows += 1
        self.first_problem = self.first_problem or (problem and f"On line {entry.line}, {problem}")

    def _name(self, entry: JsonLine) -> str:
        """The id, made distinct by the key. That is sought where a worker seeks it."""
        key = None
        if self._key:
            fields = [*entry.fields.items(), *entry.fields.get("features", {}).items()]
            key = next((value for name, value in fields if fold(name) == self._key), entry.kafka_key)
        return repr((as_cell(key), as_cell(entry.fields["id"])))
