"""Tells a gross change of unit, such as dollars to cents, from few rows and despite a long tail."""

import math
from typing import Any

import numpy as np

from thalweg.models.core.compiled import Floats
from thalweg.models.drift.watch import layout
from thalweg.models.drift.watch.changes import Change

GROSS = math.log(7)
_BEYOND_WANDERING = math.log(40)
_LEAST_VALUES = 8
_LATEST = 16  # values that give a first idea of the new scale
_ERROR_OF_MEDIAN = 1.86  # times the median deviation over the root of the count, for normal values


def is_steady(column: Any) -> bool:
    return bool(column["reference"][layout.LEVEL, 0, layout.VARIANCE] < layout.STEADY * column["variance"])


def rests(column: Any) -> bool:
    habit = column["habit"][1]
    return bool(habit[layout.RUN_SQUARES] > layout.RESTING * habit[layout.RUN_ROWS])


def with_unit(change: Change, before: Floats, after: Floats) -> Change:
    """The change with its factor, if the median and the scatter around it have both grown by that.

    `after` may begin with cells from before the change.
    """
    before, after = (side[np.abs(side) < layout.LARGEST] for side in (before, after))
    if change.value is not None or min(len(before), len(after)) < _LEAST_VALUES:
        return change
    old, latest = _median(before), _median(after[-_LATEST:])
    if not old * latest > 0 or abs(_growth(old, latest)) < GROSS / 2:
        return change
    is_scaled = (np.abs(after) > math.sqrt(abs(old)) * math.sqrt(abs(latest))) == (abs(latest) > abs(old))
    after = after[-1 - int(np.cumsum(2 * is_scaled[::-1] - 1).argmax()) :]
    new = _median(after)
    old_scatter, scatter = _median(np.abs(before - old)), _median(np.abs(after - new))
    if len(after) < _LEAST_VALUES or not (old * new > 0 and scatter and 0 < old_scatter < abs(old)):
        return change
    growth = _growth(old, new)
    if not GROSS < abs(growth) < 100 or abs(_growth(old_scatter, scatter) - growth) > abs(growth) / 3:
        return change
    doubt = _ERROR_OF_MEDIAN * old_scatter / abs(old) * math.sqrt(1 / len(before) + 1 / len(after))
    power = round(growth / math.log(10))
    factor = float(f"1e{power}") if abs(growth - power * math.log(10)) < 3 * doubt else new / old
    mean = math.fsum(after.tolist()) / len(after)
    usual = math.fsum(before.tolist()) / len(before) if change.mean_before is None else change.mean_before
    if not usual * mean > 0 or abs(_growth(usual, mean) - growth) > abs(growth) / 2:
        return change
    change = change._replace(factor=factor, mean_after=mean)
    if change.kind == "range":
        return change
    return change._replace(kind="level", before=usual, after=mean, mean_before=usual, partner=None)


def gross_growth(change: Change, column: Any) -> float | None:
    """The logarithm of the change's factor, if the column's own ways cannot explain it."""
    if change.factor is None or change.factor <= 0:
        return None
    growth = math.log(change.factor)
    levels = column["reference"][layout.LEVEL, 0]
    lowest, highest = float(levels[layout.LOWEST]), float(levels[layout.HIGHEST])
    wandering = abs(_growth(lowest, highest)) if lowest * highest > 0 else math.inf
    is_gross = abs(growth) > (GROSS if is_steady(column) else max(_BEYOND_WANDERING, 3 * wandering))
    return growth if is_gross and not rests(column) else None


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


def _growth(before: float, after: float) -> float:
    return math.log(abs(after)) - math.log(abs(before))
