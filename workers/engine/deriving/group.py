"""The windows that go by the same fields, and the histories of the entities that those fields name."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from thalweg.models.core.state import StateError
from thalweg.models.core.vocabulary import as_feature
from thalweg.models.derived.cells import CELL, CELL_BYTES, settle
from thalweg.models.derived.thinning import REACH, thin
from thalweg.models.derived.windows import SERIES, WINDOW, read_windows
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment

Source = Literal["events", "numbers", "distinct", "label_rate", "label_mean", "label_count"]

_ENTITY_BYTES = 400  # what Python spends on one, besides its name and its cells
_FEW_CELLS = 8
_NO_HISTORY = bytearray()
_NEXT_ROW = math.inf


class Window(NamedTuple):
    source: Source
    of: str | None
    aggregate: int
    length: int


class Series(msgspec.Struct):
    source: Source
    of: str | None
    since: float  # It has missed the events before this.
    windows: list[tuple[int, int]]  # each aggregate and length that it serves


class Entity(msgspec.Struct, array_like=True, gc=False):
    latest: float
    thin_at: int  # a number of cells
    history: bytearray


class SavedGroup(msgspec.Struct):
    by: list[str]
    series: list[Series]
    segments: list[SavedSegment]


class Group:
    """Its entities are kept in the order of their last use, so the idle ones come first."""

    def __init__(self, number: int, by: list[str]) -> None:
        self.by = by
        self.series: list[Series] = []  # Cells refer to them by place, so none is removed.
        self._part = f"entities{number}"
        self.forget_all()
        self.define({}, is_running=False)

    def define(self, wanted: Mapping[str, Window], is_running: bool) -> None:
        """A window that it has keeps its series, and the others get new ones."""
        since = _NEXT_ROW if is_running else -math.inf
        numbers = {
            Window(series.source, series.of, *window): number
            for number, series in enumerate(self.series)
            for window in series.windows
        }
        fresh: dict[tuple[Source, str | None], int] = {}
        for window in wanted.values():
            if window not in numbers:
                numbers[window] = fresh.setdefault((window.source, window.of), len(self.series))
                if numbers[window] == len(self.series):
                    self.series.append(Series(window.source, window.of, since, []))
        for number, series in enumerate(self.series):
            series.windows = [(it.aggregate, it.length) for it in wanted.values() if numbers[it] == number]
        self.names = sorted(wanted, key=lambda name: wanted[name].length)
        ordered = [(wanted[name], numbers[wanted[name]]) for name in self.names]
        self._windows = np.array(
            [(it.length, self.series[n].since, n, it.aggregate) for it, n in ordered], WINDOW
        )
        self._sums, self._found = np.zeros(len(self.series), SERIES), np.zeros(len(wanted))
        self._sums["is_distinct"] = [series.source == "distinct" for series in self.series]
        self.has_new_series = any(series.since == _NEXT_ROW for series in self.series)
        self._has_distinct = any(window.source == "distinct" for window in wanted.values())
        self.reach = REACH * max((window.length for window in wanted.values()), default=0)
        live = [(number, it.source, it.of) for number, it in enumerate(self.series) if it.windows]
        self.of_labels = [series for series in live if series[1].startswith("label")]
        self.of_rows = [series for series in live if series not in self.of_labels]

    def start_series(self, time: float) -> None:
        for series in self.series:
            series.since = time if series.since == _NEXT_ROW else series.since
        self._windows["since"] = [self.series[number].since for number in self._windows["series"]]
        self.has_new_series = False

    def entity_of(self, features: Mapping[str, Any]) -> str | None:
        """None if a field is missing."""
        if len(self.by) == 1:
            value = features.get(self.by[0])
            return value if type(value) is str and len(value) <= 256 else _text(self.by[0], value)
        values = [_text(field, features.get(field)) for field in self.by]
        return None if None in values else msgspec.json.encode(values).decode() if values else ""

    def value_in(self, name: str, field: str) -> str:
        """Undo `entity_of`, for one of the fields."""
        return name if len(self.by) == 1 else str(msgspec.json.decode(name)[self.by.index(field)])

    def read(self, name: str | None, time: float) -> list[float]:
        """Return a value for each of `names`."""
        if name is None or not self.names:
            return [math.nan] * len(self.names)
        entries = self.entities.index.get(name)
        history = _NO_HISTORY if entries is None else entries[name].history
        read_windows(history, time, self._windows, self._sums, self._found)
        found: list[float] = self._found.tolist()
        return found

    def add(self, name: str, time: float, cells: bytes, clock: float | None) -> None:
        old = self.entities.pop(name)
        if old is None:
            old = Entity(time, _FEW_CELLS, bytearray())
            self.nbytes += _ENTITY_BYTES + len(name)
        history, thin_at, before = old.history, old.thin_at, len(old.history)
        history += cells
        if time < old.latest or self._has_distinct:
            settle(history, len(cells) // CELL_BYTES, self._sums)
        if len(history) >= thin_at * CELL_BYTES:
            # Either may be wrong: an event can be stamped wildly, and the clock lags.
            earliest, latest = (time, time) if clock is None else (min(time, clock), max(time, clock))
            del history[thin(history, earliest, latest, self._windows, self._sums) :]
            left = len(history) // CELL_BYTES
            thin_at = left + max(_FEW_CELLS, left // 8)
        self.nbytes += len(history) - before
        self.entities.add(name, Entity(time if time > old.latest else old.latest, thin_at, history))

    def expire(self, earliest: float, latest: float) -> None:
        """One that is stamped in the far future goes too, or else those behind it would stay for ever."""
        while oldest := self.entities.oldest():
            if earliest - self.reach < oldest[1].latest < latest + self.reach:
                break
            self.drop(oldest[0])

    def drop(self, name: str) -> None:
        if entity := self.entities.pop(name):
            self.nbytes -= _ENTITY_BYTES + len(name) + len(entity.history)

    def save(self, parts: Parts, everything: bool, only: set[str] | None = None) -> SavedGroup:
        entities = self.entities
        if only is not None:
            entities = AgingMap(self._part, Entity)
            for name, entity in self.entities.items():
                if name in only:
                    entities.add(name, entity)
        return SavedGroup(self.by, self.series, entities.save(parts, everything))

    def restore(self, saved: SavedGroup, parts: Mapping[str, bytes]) -> None:
        self.series = saved.series
        self.entities.restore(saved.segments, parts)
        histories = [entity.history for _, entity in self.entities.items()]
        self.nbytes = sum(map(len, histories)) + sum(
            _ENTITY_BYTES + len(name) for name in self.entities.index
        )
        for start in range(0, len(histories), 4096):  # The kernels check no index.
            some = histories[start : start + 4096]
            if any(len(history) % CELL_BYTES for history in some) or (
                np.frombuffer(b"".join(some), CELL)["series"].max(initial=0) >= len(self.series)
            ):
                raise StateError("the saved windows are damaged: an entity's history does not fit them")

    def forget_all(self) -> None:
        self.entities = AgingMap(self._part, Entity)
        self.nbytes = 0


def _text(field: str, value: object) -> str | None:
    text = as_feature(field, value, nominal=True)
    return None if text is None else str(text)
