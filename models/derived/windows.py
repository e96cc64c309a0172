"""Reads all of an entity's windows in one pass over its history, from the newest cell back."""

import math
from typing import Any

from thalweg.models.core.compiled import Floats, Records, inner, spliced
from thalweg.models.derived.layout import (
    COUNT,
    DISTINCT,
    EXACT_CELLS,
    LEVELS,
    MEAN,
    MIN,
    SINCE_LAST,
    STD,
    SUM,
)


@inner
def read_windows(cells: Records, now: float, windows: Records, series: Records, found: Floats) -> None:
    """Put each window's value in `found`. The windows go from the shortest to the longest."""
    for number in range(len(windows)):
        sums = series[windows[number].series]
        sums.count = sums.total = 0.0
    place = len(cells) - 1
    while place >= 0 and cells[place].time > now:
        place -= 1
    for number in range(len(windows)):
        window = windows[number]
        start = now - window.length
        while place >= 0 and cells[place].time > start:
            cell = cells[place]
            place -= 1
            sums = series[cell.series]
            if sums.count == 0:
                sums.shift, sums.offset, sums.squares = cell.total / cell.count, 0.0, 0.0
                sums.least, sums.greatest, sums.latest = cell.least, cell.greatest, cell.time
                for level in range(LEVELS if sums.is_distinct else 0):
                    sums.by_level[level] = 0
            sums.count += cell.count
            if sums.is_distinct:
                sums.by_level[int(cell.spread) % LEVELS] += cell.least > now
                continue
            offset = cell.total - cell.count * sums.shift
            sums.total += cell.total
            sums.offset += offset
            sums.squares += cell.spread + offset * offset / cell.count
            sums.least = cell.least if cell.least < sums.least else sums.least
            sums.greatest = cell.greatest if cell.greatest > sums.greatest else sums.greatest
        sums = series[window.series]
        if sums.count > 0:
            found[window.output] = _value(sums, window.aggregate, now)
        else:
            is_zero = window.aggregate <= SUM or window.aggregate == DISTINCT
            found[window.output] = 0.0 if is_zero and start >= window.since else math.nan


@spliced
def _value(sums: Any, aggregate: int, now: float) -> Any:
    if aggregate == COUNT:
        return sums.count
    if aggregate == SUM:
        return sums.total
    if aggregate == MEAN:
        return sums.total / sums.count
    if aggregate == STD:
        squares = sums.squares - sums.offset * sums.offset / sums.count
        return math.sqrt((squares if squares > 0 else 0.0) / (sums.count - 1)) if sums.count > 1 else math.nan
    if aggregate == SINCE_LAST:
        return (now - sums.latest) / 1000
    if aggregate != DISTINCT:
        return sums.least if aggregate == MIN else sums.greatest
    # A hash ends in n zero bits once in 2^n values. Scale up the largest such sample that is still whole.
    sample = 0
    for level in range(LEVELS - 1, -1, -1):
        if sample + sums.by_level[level] >= EXACT_CELLS:
            estimate = sample << (level + 1)
            return float(estimate if estimate > EXACT_CELLS else EXACT_CELLS)
        sample += sums.by_level[level]
    return float(sample)
