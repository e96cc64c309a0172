"""Turns definitions into the arrays that the kernels follow."""

import math
import operator
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from thalweg.models.core.compiled import Records
from thalweg.models.core.values.reading import as_text
from thalweg.models.derived import layout
from thalweg.schemas.config.derived import Aggregate, CalendarPart, Definition, in_order
from thalweg.schemas.config.settings import EngineSettings

Source = Literal["events", "numbers", "distinct", "label_rate", "label_mean", "label_count"]
Input = tuple[Source, str | None]  # with its field, or its class

NEXT_ROW = math.inf
_PARTS: dict[CalendarPart, Callable[[datetime], int]] = {
    "minute": operator.attrgetter("minute"),
    "hour": operator.attrgetter("hour"),
    "weekday": datetime.weekday,
    "day": operator.attrgetter("day"),
    "month": operator.attrgetter("month"),
    "day_of_year": lambda moment: moment.timetuple().tm_yday,
}
_AGGREGATES: dict[Aggregate, tuple[Source, int]] = {
    "count": ("events", layout.COUNT),
    "since_last": ("events", layout.SINCE_LAST),
    "sum": ("numbers", layout.SUM),
    "mean": ("numbers", layout.MEAN),
    "std": ("numbers", layout.STD),
    "min": ("numbers", layout.MIN),
    "max": ("numbers", layout.MAX),
    "distinct": ("distinct", layout.DISTINCT),
    "label_rate": ("label_rate", layout.MEAN),
    "label_mean": ("label_mean", layout.MEAN),
    "label_count": ("label_count", layout.COUNT),
}


class _Window(NamedTuple):
    group: int
    source: Source
    of: str | None
    length: int
    aggregate: int


class Series(msgspec.Struct):
    group: int
    source: Source
    of: str | None
    since: float  # It has missed the events before this.
    windows: list[tuple[int, int]]  # each length and aggregate that it serves


class Register(msgspec.Struct):
    """Cells and waiting rows refer to these by place, so none is ever removed."""

    groups: list[list[str]] = []  # the fields that each goes by
    series: list[Series] = []

    def group_of(self, by: list[str]) -> int:
        if sorted(by) not in self.groups:
            self.groups.append(sorted(by))
        return self.groups.index(sorted(by))

    def serve(self, wanted: list[_Window], since: float) -> dict[_Window, int]:
        """Return each window's series. A known window keeps its own, and the others get new ones."""
        numbers = {
            _Window(series.group, series.source, series.of, *window): number
            for number, series in enumerate(self.series)
            for window in series.windows
        }
        fresh: dict[tuple[int, Source, str | None], int] = {}
        for window in wanted:
            if window not in numbers:
                numbers[window] = fresh.setdefault(window[:3], len(self.series))
                if numbers[window] == len(self.series):
                    self.series.append(Series(*window[:3], since, []))
        for number, series in enumerate(self.series):
            series.windows = [window[3:] for window in wanted if numbers[window] == number]
        return numbers


class Plan:
    """A row's numbers are its `inputs`, and then one for each of `names`. A label's are `label_inputs`."""

    def __init__(
        self,
        definitions: Mapping[str, Definition],
        settings: EngineSettings,
        register: Register,
        since: float,
    ) -> None:
        for entity in settings.entities:  # Their first rows' labels count, though their windows come later.
            register.group_of([entity])
        items = {name: definitions[name] for name in in_order(definitions)}
        self.calendar = [
            (name, ZoneInfo(it.zone or "UTC"), _PARTS[it.calendar])
            for name, it in items.items()
            if it.calendar
        ]
        windows = {name: _window(it, settings, register) for name, it in items.items() if it.aggregate}
        formulas = {name: it for name, it in items.items() if it.operands}
        self.names = [*(name for name, *_ in self.calendar), *windows, *formulas]
        served = register.serve(list(windows.values()), since)
        self._register = register
        self._live = [(number, it) for number, it in enumerate(register.series) if it.windows]

        read: list[Input] = [(it.source, it.of) for _, it in self._live]
        read += [("numbers", field) for it in formulas.values() for field in it.operands]
        self.label_inputs = [it for it in dict.fromkeys(read) if it[0].startswith("label")]
        self.inputs: list[tuple[Source, str]] = [
            (source, field)
            for source, field in dict.fromkeys(read)
            if field is not None and (source == "distinct" or (source == "numbers" and field not in items))
        ]
        self.first_output = layout.FIRST_INPUT + len(self.inputs)
        places: list[Input] = [*self.inputs, *(("numbers", name) for name in self.names)]
        place_of = {it: place for place, it in enumerate(places, layout.FIRST_INPUT)}

        self._ordered = sorted(windows.items(), key=lambda item: (item[1].group, item[1].length))
        self.has_rarer = ("label_rate", None) in self.label_inputs
        self.windows = np.array(
            [
                (
                    it.length,
                    0,
                    served[it],
                    it.aggregate,
                    it[1:3] == ("label_rate", None),
                    place_of["numbers", name],
                )
                for name, it in self._ordered
            ],
            layout.WINDOW,
        )
        self.formulas = np.array(
            [
                (bool(it.ratio), *(place_of["numbers", field] for field in (*it.operands, name)))
                for name, it in formulas.items()
            ],
            layout.FORMULA,
        )
        self.sums = np.zeros(len(register.series), layout.SERIES)
        self.sums["is_distinct"] = [it.source == "distinct" for it in register.series]
        self.of_rows = self._feeds(place_of | {("events", None): layout.TURNED})  # Any number will do.
        self.of_labels = self._feeds({it: n for n, it in enumerate(self.label_inputs, layout.FIRST_INPUT)})
        self.reaches = self.of_rows[0]["reach"]
        self.start_series(NEXT_ROW)

    def start_series(self, time: float) -> None:
        """Those that were added to a running stream start with this row."""
        series = self._register.series
        for it in series:
            it.since = time if it.since == NEXT_ROW else it.since
        self.windows["since"] = [series[number].since for number in self.windows["series"]]
        self.has_new_series = any(it.since == NEXT_ROW for it in series)

    def _feeds(self, place_of: Mapping[Input, int]) -> tuple[Records, Records]:
        """The groups, and what goes into their series from an event that has these numbers."""
        groups, feeds, first = [], list[tuple[int, int]](), 0
        for group in range(len(self._register.groups)):
            lengths, first_feed = [it.length for _, it in self._ordered if it.group == group], len(feeds)
            feeds += [
                (number, place_of[it.source, it.of])
                for number, it in self._live
                if it.group == group and (it.source, it.of) in place_of
            ]
            reach = layout.REACH * max(lengths, default=0)
            groups.append((first, first + len(lengths), first_feed, len(feeds), 0, reach))
            first += len(lengths)
        return np.array(groups, layout.GROUP), np.array(feeds, layout.FEED)


def _window(definition: Definition, settings: EngineSettings, register: Register) -> _Window:
    assert definition.aggregate is not None
    (source, aggregate), of = _AGGREGATES[definition.aggregate], as_text(definition.of)
    if source == "label_rate" and of is None:
        of = as_text(settings.positive_label)
    return _Window(register.group_of(definition.by_fields), source, of, definition.length, aggregate)
