"""Weighs each column's latest blocks against its own long reference.

Evidence is minus the logarithm of a tail probability, and the `bar` is how much of it an alarm needs.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records, entry, inner
from thalweg.models.drift.watch.layout import (
    ABOVE,
    BELOW,
    BLOCK,
    CHANNELS,
    COUNT,
    GAP,
    HIGHEST,
    LARGEST,
    LATEST,
    LEVEL,
    LOWEST,
    MEAN,
    MISSING,
    NOVEL,
    ORDINARY,
    RESTING,
    RING,
    RUN_ROWS,
    RUN_SQUARES,
    SAMPLE_ROWS,
    SERIES,
    SPREAD,
    STEPS,
    STUCK,
    VANISHED,
    VARIANCE,
    WINDOWS,
)
from thalweg.models.drift.watch.states import note_stretches
from thalweg.models.drift.watch.sums import (
    FALLS,
    LANES,
    LOWER,
    ORIGIN,
    PREVIOUS,
    RAW_PREVIOUS,
    RISES,
    SENTINEL,
    SIZE,
    UPPER,
    WRAP,
    add_up,
)
from thalweg.models.drift.watch.tally import (
    LEAST_VALUES,
    YOUNG,
    find_sentinel,
    follow_runs,
    gather,
    is_disturbed,
    tally_categories,
    tally_numbers,
)

SCRATCH = BLOCK + SIZE * LANES  # doubles that `judge_block` works in
CALM = 0.25  # An open channel closes below this strength.
# Only the level's evidence is exact. The other channels must clear a higher bar, and add few false alarms.
_CAUTION = 4.0
_GROSS = 4.0  # At this strength one block is enough to tell when the fault has ended.
_HORIZON = 2048  # blocks
_NOVELTY_HORIZON = 24  # New values grow rarer with time, so that reference is short.
_LEAST_SPREAD_CHANGE = math.log(1.5)
_SAMPLED = 2  # rows of each block


@inner
def _window(column: Any, channel: int, last: int, blocks: int) -> tuple[float, float]:
    """The mean figure of the blocks up to `last`, or NaN if one has none, and the values behind it."""
    total = count = 0.0
    for block in range(last + RING - blocks + 1, last + RING + 1):
        weight = BLOCK if channel == MISSING else column.present[block % RING]
        total += weight * column.ring[channel, block % RING]
        count += weight
    return total / count, count


@inner
def learn(reference: Floats, figure: float, horizon: int) -> None:
    reference[COUNT] = min(reference[COUNT] + 1, horizon)
    weight, gap = 1 / reference[COUNT], figure - reference[MEAN]
    if reference[COUNT] > 1:
        reference[STEPS] += ((figure - reference[LATEST]) ** 2 - reference[STEPS]) / (reference[COUNT] - 1)
    reference[MEAN] += weight * gap
    reference[VARIANCE] = (1 - weight) * (reference[VARIANCE] + weight * gap * gap)
    reference[LATEST] = figure
    reference[LOWEST] = min(reference[LOWEST], figure) if reference[COUNT] > 1 else figure
    reference[HIGHEST] = max(reference[HIGHEST], figure) if reference[COUNT] > 1 else figure


@inner
def weigh_gap(reference: Floats, gap: float, variance: float, blocks: int) -> float:
    """Student's evidence. The more each figure resembles the one before, the fewer of them count."""
    unlike = reference[STEPS] / (2 * reference[VARIANCE]) if reference[VARIANCE] > 0 else 1.0
    alike = 1 - min(unlike, 1 / blocks)
    freedom = (reference[COUNT] - 1) * (1 - alike * alike) / (1 + alike * alike)
    if freedom < 2 or not variance > 0 or gap <= 0:
        return 0.0
    return float(freedom / 2 * math.log1p(min(gap * gap / variance, 1e12) / (freedom + 2)))


@inner
def _weigh_share(reference: Floats, share: float, count: float, blocks: int) -> float:
    """Chernoff's evidence for a rise, with as many independent values as the reference's scatter allows."""
    known = (reference[COUNT] + blocks - 1) * count / blocks
    usual = (reference[MEAN] * known + 0.5) / (known + 1)
    if share <= usual:
        return 0.0
    independent = min(count, usual * (1 - usual) / (reference[VARIANCE] + 1e-12)) / (1 + count / known)
    rest = (1 - share) * math.log((1 - share) / (1 - usual)) if share < 1 else 0.0
    return float(independent * (share * math.log(share / usual) + rest))


@inner
def _weigh_level(
    column: Any, reference: Floats, level: float, count: float, blocks: int, bar: float
) -> float:
    gap = abs(level - reference[MEAN])
    variance = max(
        reference[VARIANCE], column.variance / count, column.reference[LEVEL, 0, VARIANCE] / blocks
    )
    if gap * gap < 2 * CALM * bar * variance:
        return 0.0
    # Bernstein's allowance, for a tail that reaches further than a normal one would.
    whole = column.variance + column.reference[LEVEL, 0, VARIANCE]
    reach = column.high - reference[MEAN] if level > reference[MEAN] else reference[MEAN] - column.low
    excess = max(0.0, reach - 4.5 * math.sqrt(whole)) + 1e-9 * abs(level)
    return weigh_gap(reference, gap - bar * excess * min(1.0, variance / whole), variance, blocks)


@inner
def _is_large(channel: int, nominal: bool, reference: Floats, now: float, count: float, blocks: int) -> bool:
    """Whether the change would be worth an alarm if it were certain."""
    usual = reference[MEAN]
    if channel >= LEVEL:
        beyond = max(reference[LOWEST] - now, now - reference[HIGHEST])
        if beyond < 0.03 * (reference[HIGHEST] - reference[LOWEST]):
            return False
        return channel == LEVEL or (blocks > 1 and abs(now - usual) > _LEAST_SPREAD_CHANGE)
    if channel == NOVEL and not nominal:
        return blocks > 1 and usual < 0.1 and now > 0.5
    least = 0.008 if MISSING < channel <= ABOVE else 0.02
    return now - usual >= least and now * count >= (8 if MISSING < channel <= ABOVE else 16)


@inner
def _judge(column: Any, channel: int, nominal: bool, block: int, bar: float) -> None:
    is_open, horizon = column.is_open[channel], _NOVELTY_HORIZON if channel == NOVEL else _HORIZON
    column.strength[channel] = 1.0 if is_open else 0.0
    is_frozen = is_open or (column.is_open[GAP] if channel == MISSING else is_disturbed(column))
    column.zeros[channel] = column.zeros[channel] + 1 if column.ring[channel, block % RING] == 0 else 0
    if column.zeros[channel] >= RING and not is_frozen and column.reference[channel, 0, HIGHEST] == 0:
        # The usual case of a share that has always been nothing needs no arithmetic.
        for window in range(len(WINDOWS)):
            column.reference[channel, window, COUNT] = min(
                column.reference[channel, window, COUNT] + 1, horizon
            )
        return
    for window in range(len(WINDOWS)):
        blocks, reference = WINDOWS[window], column.reference[channel, window]
        if not is_frozen:
            earlier = _window(column, channel, block + RING - blocks, blocks)[0]
            if earlier == earlier:
                learn(reference, earlier, horizon)
        now, count = _window(column, channel, block, blocks)
        if now != now or reference[COUNT] == 0:
            if is_open and not column.is_gross[channel] and reference[COUNT] >= blocks:
                column.strength[channel] = max(
                    column.strength[channel], 1.0
                )  # A shorter window is no proof that a faint fault is over.
            continue
        if not (is_open or _is_large(channel, nominal, reference, now, count, blocks)):
            continue
        if channel == LEVEL:
            strength = _weigh_level(column, reference, now, count, blocks, bar) / bar
        elif channel == SPREAD:
            variance = max(reference[VARIANCE], 1 / count)
            strength = weigh_gap(reference, abs(now - reference[MEAN]), variance, blocks) / (
                bar + 2 * _CAUTION
            )
        else:
            strength = _weigh_share(reference, now, count, blocks) / (bar + _CAUTION)
        if window == 0:
            column.is_gross[channel] = strength >= _GROSS or (is_open and column.is_gross[channel])
        if is_open:
            # It lasts while any window shows it. Of a gross fault the shortest tells the end sooner.
            counts = window == 0 or (strength > column.strength[channel] and not column.is_gross[channel])
        else:
            counts = column.strength[channel] < min(strength, 1.0)
        if counts:
            column.strength[channel], column.age[channel] = strength, blocks * BLOCK
            column.usual[channel], column.now[channel] = reference[MEAN], now


@inner
def _prepare(cells: Floats, column: Any, sums: Floats) -> None:
    for row in range(BLOCK if column.valued_blocks == 0 else 0):
        if abs(cells[BLOCK - 1 - row]) < LARGEST:
            column.previous = cells[BLOCK - 1 - row]
    is_young = column.valued_blocks < YOUNG
    sums[LOWER] = -LARGEST if is_young else column.lower_bound
    sums[UPPER] = LARGEST if is_young else column.upper_bound
    sums[SENTINEL] = find_sentinel(column)
    sums[ORIGIN] = sums[PREVIOUS] = column.previous
    sums[RAW_PREVIOUS] = max(-LARGEST, min(column.last, LARGEST)) if column.valued_blocks else column.previous
    sums[WRAP] = (column.low - column.high) / 2


@inner
def _judge_column(column: Any, nominal: bool, block: int, bar: float) -> bool:
    """Return whether a channel should open or close."""
    # Whatever its role, a column can go missing, stick or leave its range.
    is_plain = column.role == ORDINARY and not column.is_open[STUCK]
    is_lively = column.habit[1, RUN_SQUARES] <= RESTING * column.habit[1, RUN_ROWS]
    for channel in range(SERIES):
        if column.ring[channel, block % RING] != column.ring[channel, block % RING]:
            # Without a figure, an open channel stays as it is.
            column.strength[channel], column.zeros[channel] = column.is_open[channel] and is_plain, 0
        elif channel <= ABOVE or (is_plain and (channel != NOVEL or nominal or is_lively)):
            _judge(column, channel, nominal, block, bar)
        else:
            column.strength[channel] = 0.0
    column.strength[VANISHED] *= is_plain
    has_news = False
    for channel in range(CHANNELS):
        strength = column.strength[channel]
        has_news |= strength < (1 if channel >= GAP else CALM) if column.is_open[channel] else strength >= 1
    return has_news


@entry
def judge_block(
    rows: Floats,
    columns: Records,
    nominal: NDArray[np.bool_],
    ignored: NDArray[np.bool_],
    block: int,
    bar: float,
    scratch: Floats,
) -> bool:
    """Take the block of this number, and return whether a channel should open or close."""
    values, table = scratch[:BLOCK], scratch[BLOCK:]
    has_news = False
    for index in range(len(columns)):
        for lane in range(min(LANES, len(columns) - index) if index % LANES == 0 else 0):
            _prepare(rows[:, index + lane], columns[index + lane], table[lane::LANES])
        if index % LANES == 0:
            add_up(rows, index, min(LANES, len(columns) - index), table)
        if ignored[index]:
            continue
        column, cells, sums = columns[index], rows[:, index], table[index % LANES :: LANES]
        is_plain = sums[RISES] + sums[FALLS] == BLOCK and cells[0] != column.last and not nominal[index]
        count = follow_runs(cells, column, nominal[index], is_plain, block * BLOCK, bar + _CAUTION)
        if column.run[1] == 0:
            continue  # It has had no value yet.
        for channel in range(SERIES):
            for place in range(RING if column.blocks == 0 else 1):
                column.ring[channel, (block + place) % RING] = math.nan
        column.present[block % RING] = count
        if column.blocks or column.first_row % BLOCK < LEAST_VALUES:
            column.ring[MISSING, block % RING] = 1 - count / BLOCK
        if not nominal[index]:
            note_stretches(sums, column, block)
        if count >= LEAST_VALUES and nominal[index]:
            gather(cells, True, values)
            tally_categories(values[:count], column, block, bar + _CAUTION)
        elif count >= LEAST_VALUES:
            tally_numbers(cells, sums, column, block, values[:count], values.view(np.int64))
        is_news = _judge_column(column, nominal[index], block, bar)
        has_news |= is_news
        is_open = column.is_open
        is_calm = not (
            is_disturbed(column) or is_open[GAP] | is_open[MISSING] | is_open[BELOW] | is_open[ABOVE]
        )
        for row in range(SAMPLE_ROWS if column.blocks == 0 else _SAMPLED if is_calm and not is_news else 0):
            place = (block * _SAMPLED + row) % SAMPLE_ROWS
            column.sample[place] = cells[place * 37 % BLOCK]
        column.blocks += 1
    return has_news
