"""Reduces a block of one column to the figures of its channels, and learns what is ordinary for it."""

import math
from typing import Any

import numpy as np

from thalweg.models.core.compiled import Floats, Integers, inner
from thalweg.models.drift.watch.layout import (
    ABOVE,
    BELOW,
    BLOCK,
    CODE_RING,
    CODES,
    COUNT,
    FORWARD,
    FRESH,
    GAP,
    IDENTIFIER,
    KNOWN,
    LARGEST,
    LEVEL,
    LONGEST,
    LONGEST_RUN,
    NOVEL,
    ORDINARY,
    RESTING,
    RING,
    RUN_ROWS,
    RUN_SQUARES,
    RUNS,
    SENTINEL_REPEATS,
    SPREAD,
    STEADY,
    STRETCH,
    STUCK,
    UNSEEN,
    VALUE_SLOTS,
    VANISHED,
    VARIANCE,
    WAITING,
)
from thalweg.models.drift.watch.sums import (
    FALLS,
    LEAST,
    MOST,
    ORIGIN,
    PREVIOUS,
    RISES,
    SENTINEL,
    SQUARES,
    STEP_TOTAL,
    TOTAL,
    WRAPS,
    of_stretch,
)

YOUNG = 4  # For this many blocks a column's values are all taken as ordinary.
LEAST_VALUES = 8
_SHORTEST_FAULT = 32
_LEAST_RUNS = 16
_LEAST_SHARE = 0.01  # of a category that is missed when it goes
_HORIZON = 256  # blocks
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_SLOT_SHIFT = np.uint64(64 - (VALUE_SLOTS - 1).bit_length())


@inner
def _run_limit(column: Any, kind: int, bar: float) -> float:
    """The length at which a run is a fault. Were runs geometric, its chance would be exp(−bar)."""
    if column.seen < BLOCK // 2 or (kind == 1 and column.habit[kind, RUNS] < _LEAST_RUNS):
        return math.inf
    typical = column.habit[kind, RUN_SQUARES] / (column.habit[kind, RUN_ROWS] + 1)
    # A column that often rests has not yet shown its longest rest while it is young.
    doubt = 1 + 16 / column.blocks if kind == 1 and typical > RESTING else 1.0
    return doubt * max(_SHORTEST_FAULT, 2 * column.habit[kind, LONGEST_RUN], bar / 2 * typical)


@inner
def _end_run(column: Any, kind: int, length: float, limit: float, end: int) -> None:
    if length >= limit:
        column.overlong[kind], column.overlong_end[kind] = length, end
        return
    # The first run may be the time before the column came alive.
    length = 1.0 if kind == 1 and column.habit[kind, RUNS] == 0 else length
    column.habit[kind, RUNS] += 1
    column.habit[kind, RUN_ROWS] += length
    column.habit[kind, RUN_SQUARES] += length * length
    column.habit[kind, LONGEST_RUN] = max(column.habit[kind, LONGEST_RUN], length)


@inner
def follow_runs(cells: Floats, column: Any, nominal: bool, is_plain: bool, first: int, bar: float) -> int:
    """Return how many values there are. A plain block is known to have no gap and no repeat."""
    gap_limit, run_limit = _run_limit(column, 0, bar), _run_limit(column, 1, bar)
    gap, run, last = column.run[0], column.run[1], column.last
    count = singles = 0
    if is_plain and run == 1 and not gap:
        count, singles, last = BLOCK, BLOCK, cells[BLOCK - 1]
    for row in range(count, BLOCK):
        cell = cells[row]
        if not abs(cell) < math.inf:
            if not (nominal and math.copysign(1.0, cell) < 0):
                gap += 1 if run else 0
                continue
            # A category past the limit is told by its checksum. Rows stored without one never repeat.
            checksum = np.float64(cell).view(np.int64) & 0xFFFFFFFF
            cell = -float(checksum) if checksum else LARGEST
        if gap:
            _end_run(column, 0, gap, gap_limit, first + row)
            gap = 0.0
        if cell == last and run and cell != LARGEST:
            run += 1
        else:
            if run == 1:
                singles += 1
            elif run:
                column.stuck_at = last if run >= run_limit else column.stuck_at
                _end_run(column, 1, run, run_limit, first + row)
            else:
                column.first_row = first + row
            run, last = 1.0, cell
        count += 1
    column.run[0], column.run[1], column.last, column.seen = gap, run, last, column.seen + count
    column.stuck_at = last if run >= run_limit else column.stuck_at
    for figure in range(LONGEST_RUN):
        column.habit[1, figure] += singles
    for kind in range(2):
        length, since = column.run[kind], 0.0
        limit = run_limit if kind else gap_limit
        if length < limit and column.overlong_end[kind] > first and not column.is_open[GAP + kind]:
            length, since = column.overlong[kind], first + BLOCK - column.overlong_end[kind]
        column.strength[GAP + kind] = length / limit
        column.now[GAP + kind], column.age[GAP + kind] = length, length + since
        column.usual[GAP + kind] = max(1.0 * kind, column.habit[kind, LONGEST_RUN])
    return count


@inner
def gather(cells: Floats, nominal: bool, values: Floats) -> None:
    """The values that are there. A category past the limit is a NaN with a sign, and gets a vast code."""
    count = 0
    for cell in cells:
        if abs(cell) < math.inf or (nominal and math.copysign(1.0, cell) < 0):
            values[count] = max(-LARGEST, min(cell, LARGEST)) if cell == cell else LARGEST
            count += 1


@inner
def find_sentinel(column: Any) -> float:
    """The one value that is out of range in an open fault, or NaN."""
    for side in range(2):
        if column.is_open[BELOW + side] and column.stray_repeats[side] >= SENTINEL_REPEATS:
            return float(column.stray[side])
    return math.nan


@inner
def is_disturbed(column: Any) -> bool:
    """Whether its values are unfit to learn from. Those beside a sentinel are fit, as it may stay."""
    is_open = column.is_open
    has_strays = is_open[BELOW] + is_open[ABOVE] > math.isfinite(find_sentinel(column))
    return bool(has_strays or is_open[STUCK] | is_open[NOVEL] | is_open[LEVEL] | is_open[SPREAD])


@inner
def _widen(column: Any, values: Floats, lower: float, upper: float, sentinel: float) -> None:
    """The range takes in all but the two lowest and two highest, so that a stray does not stretch it."""
    lowest = second_lowest = low = math.inf
    highest = second_highest = high = -math.inf
    for value in values:
        if value == sentinel:
            continue
        if lower <= value < low:
            low = max(value, second_lowest)
            lowest, second_lowest = min(value, lowest), min(second_lowest, max(value, lowest))
        if high < value <= upper:
            high = min(value, second_highest)
            highest, second_highest = max(value, highest), max(second_highest, min(value, highest))
    is_first = column.valued_blocks == 0
    column.low = low if is_first else min(low, column.low)
    column.high = high if is_first else max(high, column.high)


@inner
def tally_numbers(
    cells: Floats, sums: Floats, column: Any, block: int, values: Floats, bits: Integers
) -> None:
    """`values` has room for just the cells that are there, and `bits` is the same memory as integers."""
    count, is_young, place = len(values), column.valued_blocks < YOUNG, block % RING
    lower, upper = (-math.inf, math.inf) if is_young else (column.lower_bound, column.upper_bound)
    is_wider = column.valued_blocks == 0 or sums[LEAST] < column.low or sums[MOST] > column.high
    if is_wider or not column.is_dense:
        gather(cells, False, values)
    if not column.is_dense:
        _count_novel(bits[:count], column, place)
    strays = 0
    if not is_young:
        column.ring[BELOW, place] = column.ring[ABOVE, place] = 0.0
    for i in range(count if sums[LEAST] < lower or sums[MOST] > upper else 0):
        if not lower <= values[i] <= upper:
            side, strays = int(values[i] > upper), strays + 1
            column.ring[BELOW + side, place] += 1 / count
            column.stray_repeats[side] = (
                column.stray_repeats[side] + 1 if values[i] == column.stray[side] else 0
            )
            column.stray[side] = values[i]
    if 2 * strays < count:
        mean, step = sums[TOTAL] / count, 0.0
        for part in range(BLOCK // STRETCH):
            step += of_stretch(sums, part, STEP_TOTAL) / count
        column.ring[LEVEL, place] = sums[ORIGIN] + mean
        column.ring[SPREAD, place] = math.log(step) if step > 0 else math.nan
        is_ahead = column.previous_mean < sums[LEAST] < sums[MOST]
        _find_direction(column, sums[RISES], sums[FALLS], sums[WRAPS], is_ahead)
        column.previous_mean = sums[ORIGIN] + mean
        if not is_disturbed(column):
            weight = 1 / min(column.valued_blocks + 1, _HORIZON)
            column.variance += weight * (abs(sums[SQUARES] / count - mean * mean) - column.variance)
            column.step += weight * (step - column.step)
            # What lies just inside the bounds beside many strays belongs to the same fault.
            if is_wider and strays < 4:
                _widen(column, values, lower, upper, sums[SENTINEL])
    column.previous = sums[PREVIOUS]
    column.valued_blocks += 1
    # A slow column has shown little of its range, above all while it is young.
    slowness = max(0.0, 1 - column.step / math.sqrt(column.variance)) if column.variance > 0 else 1.0
    margin = (column.high - column.low) * (0.5 + slowness * (0.5 + 24 / column.valued_blocks))
    column.lower_bound, column.upper_bound = column.low - margin, column.high + margin
    # A steady column that has never been negative is an amount, and -1 is no more one than -999.
    levels = column.reference[LEVEL, 0]
    if column.low >= 0 and levels[COUNT] >= YOUNG and levels[VARIANCE] < STEADY * column.variance:
        column.lower_bound = max(column.lower_bound, 0.0)


@inner
def _count_novel(bits: Integers, column: Any, place: int) -> None:
    """A column with few distinct values shows a change of unit at once, by values that it never had."""
    table, novel = column.values, 0
    for value in bits:
        hashed = (np.uint64(value ^ (value >> 32)) * _SCATTER) >> _SLOT_SHIFT
        age = table[hashed]
        novel += age != KNOWN
        table[hashed] = max(age, FRESH)
    if column.valued_blocks >= YOUNG // 2:
        column.ring[NOVEL, place] = novel / len(bits)
    is_young = column.valued_blocks < YOUNG
    if is_young or (column.valued_blocks % LONGEST == 0 and not is_disturbed(column)):
        gain, used = KNOWN if is_young else 1, 0
        for slot in range(VALUE_SLOTS):
            used += table[slot] == KNOWN
            table[slot] = min(table[slot] + gain * (table[slot] != UNSEEN), KNOWN)
        column.is_dense = used > VALUE_SLOTS // 2


@inner
def _find_direction(column: Any, rises: float, falls: float, wraps: float, is_ahead: bool) -> None:
    """A counter only rises, and a clock falls only to start again. Times out of order still advance."""
    fading = 0.75 if column.rises + column.falls > 4 * BLOCK else 1.0
    column.rises = fading * column.rises + rises
    column.falls = fading * column.falls + falls - wraps
    column.wraps = fading * column.wraps + wraps
    if rises + falls:
        column.advances = min(column.advances + 1, 24) if is_ahead else max(column.advances - 4, 0)
    only_rises = column.rises >= max(12.0, 50 * column.falls, 2.5 * column.wraps)
    is_forward = column.valued_blocks >= 7 and (only_rises or column.advances >= 12)
    column.role = FORWARD if is_forward else ORDINARY


@inner
def tally_categories(codes: Floats, column: Any, block: int, bar: float) -> None:
    count, is_young, slot = len(codes), column.valued_blocks < YOUNG, block % CODE_RING
    for code in range(CODES):
        # The block that leaves the ring is remembered, less what chance may have added to it.
        share = column.code_ring[slot, code] / BLOCK
        if share > column.code_peak[code]:
            sure = share - 2 * math.sqrt(share * (1 - share) / BLOCK)
            column.code_peak[code] = max(column.code_peak[code], sure)
        column.code_ring[slot, code] = 0
    novel = firsts = 0
    for value in codes:
        novel += value >= column.codes_seen[KNOWN]
        if value >= column.codes_seen[FRESH]:
            firsts += 1
            column.codes_seen[FRESH] = value + 1 if value < LARGEST else column.codes_seen[FRESH]
        if 0 <= value < CODES:
            column.code_ring[slot, int(value)] += 1
    if column.valued_blocks >= YOUNG // 2:
        column.ring[NOVEL, block % RING] = novel / count
    column.valued_blocks += 1
    column.advances = column.advances + 1 if firsts > 0.9 * count else 0
    if column.advances >= 2 and column.valued_blocks == column.advances:
        column.role = IDENTIFIER
    elif 0 < firsts < count / 2:
        column.role = ORDINARY
    if is_young or (column.valued_blocks % LONGEST == 0 and not is_disturbed(column)):
        column.codes_seen[KNOWN] = column.codes_seen[FRESH if is_young else WAITING]
        column.codes_seen[WAITING] = column.codes_seen[FRESH]
    _miss_categories(column, slot, count, bar)


@inner
def _miss_categories(column: Any, slot: int, count: int, bar: float) -> None:
    """Learn the categories' shares, and find the one whose absence is hardest to put down to chance."""
    # Categories that come in runs have fewer chances to turn up than there are rows.
    run = max(1.0, column.habit[1, RUN_SQUARES] / (column.habit[1, RUN_ROWS] + 1))
    may_miss = column.habit[1, RUNS] >= _LEAST_RUNS and column.valued_blocks > YOUNG
    weight, strongest = 1 / min(column.valued_blocks, _HORIZON), 0.0
    for code in range(int(min(column.codes_seen[FRESH], CODES))):
        found, absent, share = column.code_ring[slot, code], column.code_absent[code], column.code_share[code]
        absent += 0 if found else count
        known = max(BLOCK, BLOCK / weight - absent)  # the rows that its share rests on
        evidence = share * known * math.log1p(absent / known) / run if absent else 0.0
        strength = min(evidence / bar, absent / (2 * column.code_longest[code] + BLOCK))
        if found:
            if strength < 1:
                column.code_longest[code] = max(column.code_longest[code], absent)
                share *= max(0.0, 1 - weight * absent / BLOCK)
            column.code_share[code] = share + weight * (found / count - share)
            absent = 0.0
        elif may_miss and share >= _LEAST_SHARE and strength > strongest:
            strongest, column.vanished = strength, code
            column.age[VANISHED], column.usual[VANISHED] = absent, share
        column.code_absent[code] = absent
    column.strength[VANISHED] = strongest
