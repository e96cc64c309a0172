"""The standard set of an entity, whose windows follow from the pace of the stream's first rows."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from thalweg.schemas.config.derived import Aggregate, Definition
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import milliseconds

_ROWS_A_STEP, _MOST_ROWS, _ENOUGH_PAIRS = 100, 1000, 30
# By the longest usual gap between two events of one entity.
_WINDOWS = {
    "1s": ("10s", "5m", "1h"),
    "1m": ("5m", "1h", "1d"),
    "1h": ("1h", "3h", "1d"),
    "3h": ("3h", "1d", "7d"),
    "7d": ("1d", "7d", "30d"),
}
_SLOWEST = ("7d", "30d", "180d")
_MOST_AMOUNTS, _MOST_CANDIDATES, _MANY_VALUES, _LONGEST_NAME = 2, 100, 20, 100
_AMOUNT_NAME = re.compile(r"amount|amt|price|total|value|cost|bytes|quantity", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z]I[Dd]$")


class _Numbers(msgspec.Struct, array_like=True):
    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    least: float = 0.0
    some: list[float] = []  # its first few different values

    @property
    def variation(self) -> float:
        """Rises with the deviation over the mean."""
        return self.squares * self.count / max(self.total**2, 1e-300)


class Survey(msgspec.Struct):
    """What the first rows show of one entity."""

    rows: int = 0
    times: list[float] = []  # of the rows that name an entity
    counts: dict[str, int] = {}
    pairs: int = 0  # of rows with the same entity
    numbers: dict[str, _Numbers] = {}

    def add(self, time: float, entity: str | None, features: Mapping[str, Any]) -> bool:
        """Return whether that was enough."""
        self.rows += 1
        if entity is not None:
            self.times.append(time)
            self.pairs += self.counts.get(entity, 0)
            self.counts[entity] = self.counts.get(entity, 0) + 1
        for name, value in features.items():
            is_number = type(value) in (int, float) and abs(value) < 1e100 and len(name) <= _LONGEST_NAME
            if is_number and (name in self.numbers or len(self.numbers) < _MOST_CANDIDATES):
                _count(self.numbers.setdefault(name, _Numbers()), float(value))
        return self.rows % _ROWS_A_STEP == 0 and (self.pairs >= _ENOUGH_PAIRS or self.rows >= _MOST_ROWS)

    def standard_set(
        self, entity: str, settings: EngineSettings, taken: Iterable[str]
    ) -> dict[str, Definition]:
        """`taken` has the names of the events' own features."""
        windows, short = self._windows(), entity[:_LONGEST_NAME]
        of_labels: Aggregate = "label_mean" if settings.task == "regression" else "label_rate"
        found = {"time_hour": Definition(calendar="hour"), "time_weekday": Definition(calendar="weekday")}
        aggregates: tuple[Aggregate, ...] = ("count", of_labels)
        for aggregate in aggregates:
            for window in windows:
                found[f"{short}_{aggregate}_{window}"] = Definition(
                    by=entity, window=window, aggregate=aggregate
                )
        longest = windows[-1]
        found[f"{short}_since_last"] = Definition(by=entity, window=longest, aggregate="since_last")
        for amount in self._amounts(settings):
            habit = f"{short}_{amount}_mean_{longest}"
            found[habit] = Definition(by=entity, window=longest, aggregate="mean", of=amount)
            found[f"{short}_{amount}_ratio"] = Definition(ratio=[amount, habit])
        # With keys, each has a stream of its own, whatever the number of shards.
        for window in (windows[0], longest) if entity != settings.key_field else ():
            found[f"{of_labels}_{window}"] = Definition(
                by=settings.key_field, window=window, aggregate=of_labels
            )
        clashes = found.keys() & {*taken, *self.numbers, *settings.feature_types, *settings.costs}
        return {name: item for name, item in found.items() if clashes.isdisjoint([name, *item.operands])}

    def _windows(self) -> tuple[str, ...]:
        times = sorted(self.times)
        times = times[len(times) // 10 : len(times) - len(times) // 10]  # without the wild ones
        span = (times[-1] - times[0]) / 0.8 if times else 0
        # Times may be as coarse as dates.
        step = min((b - a for a, b in pairwise(times) if b > a), default=milliseconds("1d"))
        gap = max(span * len(self.times) / (2 * max(self.pairs, 1)), step)
        if self.pairs < _ENOUGH_PAIRS:  # Its events are far apart, for all that so few rows can tell.
            gap = max(gap, milliseconds("1d"))
        return next((windows for most, windows in _WINDOWS.items() if gap < milliseconds(most)), _SLOWEST)

    def _amounts(self, settings: EngineSettings) -> list[str]:
        """Of the numbers that vary and are never negative, those with a telling name, or the most varied."""
        others = {*settings.entities, *settings.costs, *settings.derived, settings.key_field}
        numbers = {
            name: seen
            for name, seen in self.numbers.items()
            if not (
                name in others or settings.feature_types.get(name) == "categorical" or ID_NAME.search(name)
            )
        }
        named = [name for name, seen in numbers.items() if _AMOUNT_NAME.search(name) and len(seen.some) > 2]
        varied = [
            name for name, seen in numbers.items() if seen.least >= 0 and len(seen.some) == _MANY_VALUES
        ]
        return sorted(named or varied, key=lambda name: (-numbers[name].variation, name))[:_MOST_AMOUNTS]


def _count(seen: _Numbers, value: float) -> None:
    seen.count += 1
    seen.total += value
    seen.squares += math.pow(value, 2)
    seen.least = min(seen.least, value)
    if len(seen.some) < _MANY_VALUES and value not in seen.some:
        seen.some.append(value)
