"""Sorts definitions into the three steps that compute them: the calendar, the windows, and arithmetic."""

import math
import operator
from collections.abc import Callable, Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from thalweg.models.core.vocabulary import as_text
from thalweg.models.derived import windows
from thalweg.schemas.config.derived import Aggregate, CalendarPart, Definition, in_order
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.deriving.group import Source, Window

_PARTS: dict[CalendarPart, Callable[[datetime], int]] = {
    "minute": operator.attrgetter("minute"),
    "hour": operator.attrgetter("hour"),
    "weekday": datetime.weekday,
    "day": operator.attrgetter("day"),
    "month": operator.attrgetter("month"),
    "day_of_year": lambda moment: moment.timetuple().tm_yday,
}
_AGGREGATES: dict[Aggregate, tuple[Source, int]] = {
    "count": ("events", windows.COUNT),
    "since_last": ("events", windows.SINCE_LAST),
    "sum": ("numbers", windows.SUM),
    "mean": ("numbers", windows.MEAN),
    "std": ("numbers", windows.STD),
    "min": ("numbers", windows.MIN),
    "max": ("numbers", windows.MAX),
    "distinct": ("distinct", windows.DISTINCT),
    "label_rate": ("label_rate", windows.MEAN),
    "label_mean": ("label_mean", windows.MEAN),
    "label_count": ("label_count", windows.COUNT),
}


class Plan:
    def __init__(self, definitions: Mapping[str, Definition], settings: EngineSettings) -> None:
        self.calendars: dict[ZoneInfo, list[tuple[str, Callable[[datetime], int]]]] = {}
        self.windows: dict[tuple[str, ...], dict[str, Window]] = {}  # by the fields that they go by
        self.formulas: list[tuple[str, Callable[[float, float], float], str, str]] = []
        self.rates_of_rarer: list[str] = []  # the label rates that name no class
        for name in in_order(definitions):
            item = definitions[name]
            if item.calendar is not None:
                parts = self.calendars.setdefault(ZoneInfo(item.zone or "UTC"), [])
                parts.append((name, _PARTS[item.calendar]))
            elif item.aggregate is None:
                left, right = item.operands
                self.formulas.append((name, _ratio if item.ratio else operator.sub, left, right))
            else:
                (source, aggregate), of = _AGGREGATES[item.aggregate], as_text(item.of)
                if source == "label_rate" and of is None and (of := as_text(settings.positive_label)) is None:
                    self.rates_of_rarer.append(name)
                by = tuple(sorted(item.by_fields))
                self.windows.setdefault(by, {})[name] = Window(source, of, aggregate, item.length)


def _ratio(dividend: float, divisor: float) -> float:
    quotient = dividend / divisor if divisor else math.nan
    return math.nan if math.isinf(quotient) else quotient
