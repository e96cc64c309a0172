"""Keeps an entity's history short: forgets what no window can reach, and merges crowded cells."""

import math
from typing import Any

from thalweg.models.core.compiled import Records, inner
from thalweg.models.derived.layout import EXACT_CELLS, LEVELS, REACH

_SLICES = 64


@inner
def thin(cells: Records, time: float, clock: float, windows: Records, series: Records) -> int:
    """Return how many cells remain. Neither is surely the present: a time can be wild, and the clock lags."""
    earliest, latest = min(time, clock), max(time, clock)
    for number in range(len(windows)):
        sums = series[windows[number].series]
        sums.count, sums.slice = 0.0, 0.0
        for level in range(LEVELS):
            sums.by_level[level] = 0
    for place in range(len(cells)):
        cell = cells[place]
        if _slice_for(cell, time, time, windows) > 0:
            series[cell.series].count += 1
        elif _slice_for(cell, earliest, latest, windows) == 0:
            cell.count = 0
    for place in range(len(cells) - 1, -1, -1):
        cell = cells[place]
        sums = series[cell.series]
        if cell.count == 0 or sums.count <= EXACT_CELLS:
            continue
        if sums.is_distinct:
            _sample(cell, sums, latest)
            continue
        width = _slice_for(cell, earliest, latest, windows)
        if width == sums.slice and cell.time // width == cells[sums.kept].time // width:
            _merge(cell, cells[sums.kept])
        else:
            sums.kept, sums.slice = place, width
    kept = 0
    for place in range(len(cells)):
        if cells[place].count > 0:
            cells[kept] = cells[place]
            kept += 1
    return kept


@inner
def _slice_for(cell: Any, earliest: float, latest: float, windows: Records) -> float:
    """How long a slice may be at this cell's age, or 0 if no window reaches it. Powers of two nest."""
    age = earliest - cell.time if cell.time < earliest else cell.time - latest
    for number in range(len(windows)):
        window = windows[number]
        if window.series == cell.series and age < REACH * window.length:
            return math.ldexp(0.5, math.frexp(window.length / _SLICES)[1])
    return 0.0


@inner
def _merge(older: Any, newer: Any) -> None:
    count = float(older.count) + newer.count
    if count >= 2.0**32:
        return
    gap = older.total / older.count - newer.total / newer.count
    newer.spread += older.spread + gap * gap * older.count * newer.count / count
    newer.count += older.count
    newer.total += older.total
    newer.least = older.least if older.least < newer.least else newer.least
    newer.greatest = older.greatest if older.greatest > newer.greatest else newer.greatest
    older.count = 0


@inner
def _sample(cell: Any, sums: Any, latest: float) -> None:
    """For each number of zero bits, keep the latest values with at least so many (Gibbons and Tirthapura)."""
    level = int(cell.spread) % LEVELS
    if cell.least <= latest or sums.by_level[level] >= EXACT_CELLS:
        cell.count = 0
    elif cell.time <= latest:
        for lower in range(level + 1):
            sums.by_level[lower] += 1
