"""Sums a block's cells for all columns at once. The inner loop has no branch, so that it vectorises."""

import math

from thalweg.models.core.compiled import Floats, inner
from thalweg.models.drift.watch.layout import BLOCK, LARGEST, STRETCH

# The rows of a table of sums. The caller sets the first seven. Values are cut off at the bounds,
# and a sentinel counts as the value before it.
LOWER, UPPER, SENTINEL, ORIGIN, WRAP, PREVIOUS, RAW_PREVIOUS = range(7)
TOTAL, SQUARES, RISES, FALLS, WRAPS, LEAST, MOST = range(7, 14)
# These four are of the stretch in hand. A copy for each finished stretch follows them.
VALUES, RAW_TOTAL, STEP_TOTAL, LARGEST_STEP = range(14, 18)
OF_STRETCH = 4
SIZE = VALUES + OF_STRETCH * (1 + BLOCK // STRETCH)
LANES = 32  # columns at a time; a fixed width tells the compiler that the table's rows do not overlap


@inner
def add_up(rows: Floats, first: int, width: int, sums: Floats) -> None:
    """For `width` columns from `first` on. `sums` is flat, with LANES entries for each of its rows."""
    for at in range(TOTAL * LANES, SIZE * LANES):
        sums[at] = math.inf if at // LANES == LEAST else -math.inf if at // LANES == MOST else 0.0
    for row in range(BLOCK):
        cells = rows[row, first : first + width]
        for lane in range(min(width, LANES)):
            is_there, previous = abs(cells[lane]) < math.inf, sums[PREVIOUS * LANES + lane]
            lower, upper = sums[LOWER * LANES + lane], sums[UPPER * LANES + lane]
            raw_previous = sums[RAW_PREVIOUS * LANES + lane]
            raw = cells[lane] if is_there else raw_previous
            raw = -LARGEST if raw < -LARGEST else LARGEST if raw > LARGEST else raw
            value = lower if raw < lower else upper if raw > upper else raw
            value = previous if raw == sums[SENTINEL * LANES + lane] else value
            offset = value - sums[ORIGIN * LANES + lane] if is_there else 0.0
            step, leap = value - previous if is_there else 0.0, abs(raw - raw_previous)
            sums[RAW_PREVIOUS * LANES + lane] = raw
            sums[PREVIOUS * LANES + lane] = value
            sums[TOTAL * LANES + lane] += offset
            sums[SQUARES * LANES + lane] += offset * offset
            sums[RISES * LANES + lane] += 1.0 if step > 0 else 0.0
            sums[FALLS * LANES + lane] += 1.0 if step < 0 else 0.0
            sums[WRAPS * LANES + lane] += 1.0 if step < sums[WRAP * LANES + lane] else 0.0
            least, most = sums[LEAST * LANES + lane], sums[MOST * LANES + lane]
            sums[LEAST * LANES + lane] = raw if is_there & (raw < least) else least
            sums[MOST * LANES + lane] = raw if is_there & (raw > most) else most
            largest = sums[LARGEST_STEP * LANES + lane]
            sums[VALUES * LANES + lane] += 1.0 if is_there else 0.0
            sums[RAW_TOTAL * LANES + lane] += raw if is_there else 0.0
            sums[STEP_TOTAL * LANES + lane] += abs(step)
            sums[LARGEST_STEP * LANES + lane] = leap if leap > largest else largest
        if row % STRETCH == STRETCH - 1:
            kept = (VALUES + OF_STRETCH * (1 + row // STRETCH)) * LANES
            for at in range(OF_STRETCH * LANES):
                sums[kept + at], sums[VALUES * LANES + at] = sums[VALUES * LANES + at], 0.0


@inner
def of_stretch(sums: Floats, part: int, figure: int) -> float:
    """`sums` is one column's."""
    return float(sums[figure + OF_STRETCH * (1 + part)])
