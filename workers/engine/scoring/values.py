"""The scores of a regression, as sums of Python's unbounded integers.

Those add up alike in any order and at any scale. Floats would not, and R² would be lost to rounding for
labels that are large beside their spread.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

_ONE = 2**128  # Numbers from 1e-22 upwards are whole multiples of its inverse.
_SCALE = float(_ONE)


class Terms(NamedTuple):
    """What one label adds to the sums, or those sums. All but `labels` need a value to have been served."""

    labels: int = 0
    scored: int = 0
    error: int = 0
    squared_error: int = 0
    constant_error: int = 0
    constant_squared_error: int = 0
    no_change_error: int = 0
    true: int = 0
    squared_true: int = 0
    intervals: int = 0
    covered: int = 0
    width: int = 0

    @classmethod
    def of(cls, true: float, answer: Sequence[float], mean: float | None, latest: float | None) -> Self:
        """`answer` is a value and its interval. A baseline that had no label yet ties with the value."""
        value, lower, upper = answer
        if math.isnan(value):
            return cls(labels=1)
        exact = int(true * _SCALE)
        error = abs(exact - int(value * _SCALE))
        of_mean = error if mean is None else abs(exact - int(mean * _SCALE))
        of_latest = error if latest is None else abs(exact - int(latest * _SCALE))
        interval = (1, lower <= true <= upper, int((upper - lower) * _SCALE)) if lower <= upper else (0, 0, 0)
        return cls(1, 1, error, error**2, of_mean, of_mean**2, of_latest, exact, exact**2, *interval)


@dataclass
class ValueSums:
    totals: Terms = field(default_factory=Terms)

    @classmethod
    def load(cls, saved: Iterable[str]) -> Self:
        return cls(Terms(*(int(total, 16) for total in saved)))

    def save(self) -> list[str]:
        """As text, since MessagePack's integers have 64 bits."""
        return list(map(hex, self.totals)) if self.totals.labels else []

    def add_rows(self, rows: Iterable[Terms]) -> Self:
        self.totals = Terms(*map(sum, zip(self.totals, *rows, strict=True)))
        return self

    def add(self, other: "ValueSums", times: int = 1) -> Self:
        return self.add_rows([Terms(*(times * total for total in other.totals))])

    def summary(self) -> dict[str, float | None]:
        totals = self.totals
        units, variation = totals.scored * _ONE, totals.scored * totals.squared_true - totals.true**2
        return {
            "mae": _ratio(totals.error, units),
            "rmse": _root(totals.squared_error, units * _ONE),
            "r2": _ratio(variation - totals.scored * totals.squared_error, variation),
            "coverage": _ratio(totals.covered, totals.intervals),
            "interval_width": _ratio(totals.width, totals.intervals * _ONE),
            "constant_mae": _ratio(totals.constant_error, units),
            "constant_rmse": _root(totals.constant_squared_error, units * _ONE),
            "constant_r2": _ratio(variation - totals.scored * totals.constant_squared_error, variation),
            "no_change_mae": _ratio(totals.no_change_error, units),
        }

    def absolute_errors(self) -> tuple[float, float, float]:
        """The sums of the model's, the constant's and the latest label's, in the labels' own unit."""
        totals = self.totals
        return totals.error / _ONE, totals.constant_error / _ONE, totals.no_change_error / _ONE


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _root(part: int, whole: int) -> float | None:
    return math.sqrt(part / whole) if whole else None
