"""Says from the rows on both sides of a change what kind it is, and whether its result was seen before."""

import math
from typing import Any, NamedTuple

import numpy as np

from thalweg.models.core.compiled import Floats, Records, entry
from thalweg.models.drift.watch.changes import Change, Share
from thalweg.models.drift.watch.layout import (
    BLOCK,
    CODE_RING,
    CODES,
    KNOWN,
    LARGEST,
    OF_LEVEL,
    OF_SPREAD,
    RUN_ROWS,
    RUN_SQUARES,
)
from thalweg.models.drift.watch.states import recall
from thalweg.models.drift.watch.tally import YOUNG

# A change is a return if it ends nearer to a known state than this share of its own size.
NEAR = 0.4
_SHARES_NAMED = 4
_LEAST_STUCK = 16
_LEAST_PAIRS = 6
_SURE = 3.5  # standard errors


class Profile(NamedTuple):
    """Of one column on one side. A far value lies beyond the known range by more than its width."""

    rows: float
    values: float
    mean: float
    deviation: float
    step: float
    last: float
    last_run: float
    longest_run: float
    far: float
    far_value: float  # NaN unless they are all the same


def profile(rows: Floats, columns: Records, index: int) -> Profile:
    return Profile(len(rows), *_profile(rows, columns, index))


@entry
def _profile(rows: Floats, columns: Records, index: int) -> tuple[float, ...]:
    column = columns[index]
    width = column.high - column.low
    lower, upper = min(column.lower_bound, column.low - width), max(column.upper_bound, column.high + width)
    has_range = column.valued_blocks >= YOUNG // 2 and width > 0
    count = first = total = squares = steps = last = run = longest = far = far_value = 0.0
    for row in range(rows.shape[0]):
        if not abs(rows[row, index]) < math.inf:
            continue
        value = max(-LARGEST, min(rows[row, index], LARGEST))
        if not count:
            first = last = value
        if has_range and not lower <= value <= upper:
            far, far_value = far + 1, value if not far or value == far_value else math.nan
        run = run + 1 if value == last else 1.0
        count, total, squares = count + 1, total + value - first, squares + (value - first) ** 2
        steps, last, longest = steps + abs(value - last), value, max(longest, run)
    offset = total / max(count, 1.0)
    deviation = math.sqrt(abs(squares / max(count, 1.0) - offset * offset))
    return count, first + offset, deviation, steps / max(count - 1, 1.0), last, run, longest, far, far_value


def share_severity(before: float, after: float) -> float:
    """The move of a share, in standard deviations of one row at the share halfway between the two."""
    middle = (before + after) / 2
    return abs(after - before) / math.sqrt(middle * (1 - middle)) if 0 < middle < 1 else 0.0


def level_severity(before: Profile, after: Profile) -> float:
    """A column that was constant has no deviation to measure by, so its own size stands in."""
    gap = abs(after.mean - before.mean)
    return min(gap / (before.deviation or after.deviation or abs(before.mean) or 1.0), LARGEST)


def diagnose_numbers(index: int, before: Profile, after: Profile) -> Change:
    """Its kind is `relation` if the column by itself looks as it did."""
    means: dict[str, Any] = {"mean_before": before.mean, "mean_after": after.mean}
    moved = level_severity(before, after)
    rescaled = abs(after.step - before.step) / (
        min(after.step, before.step) or max(after.step, before.step) or 1
    )
    if after.last_run >= max(_LEAST_STUCK, 4 * before.longest_run):
        return Change(index, "stuck", before.step, 0.0, max(moved, 1.0), value=after.last, **means)
    far_before, far_after = before.far / before.values, after.far / after.values
    is_shifted_whole = far_after > 0.5 and after.deviation < 3 * before.deviation
    if after.far >= 2 and far_after > 3 * far_before and not is_shifted_whole:
        value = None if math.isnan(after.far_value) else after.far_value
        factor = None if value is not None else _factor(before, after)
        return Change(index, "range", far_before, far_after, moved, value=value, factor=factor, **means)
    scatter = math.sqrt((before.deviation**2 + after.deviation**2) / 2)
    level = abs(after.mean - before.mean) / scatter if scatter else math.inf
    spread = math.log1p(rescaled) if before.step and after.step else 0.7 * (before.step != after.step)
    chance = math.sqrt(1 / before.values + 1 / after.values)
    if max(level, spread) < _SURE * chance:
        return Change(index, "relation", before.mean, after.mean, moved, **means)
    # A change of unit moves the spread as much as the level, but the level is what people know.
    growth = after.mean / before.mean if abs(before.mean) > before.deviation / 2 else 1.0
    if level >= spread or (level > 1.5 * chance and not 0.8 < growth < 1.25):
        return Change(index, "level", before.mean, after.mean, moved, factor=_factor(before, after), **means)
    return Change(index, "spread", before.step, after.step, min(rescaled, LARGEST), **means)


def _factor(before: Profile, after: Profile) -> float | None:
    """A change of unit multiplies the mean and the deviation alike."""
    if not (before.mean and before.deviation and after.deviation) or after.values < BLOCK / 2:
        return None
    factor, stretch = after.mean / before.mean, after.deviation / before.deviation
    is_clear = abs(before.mean) > before.deviation / 2 and not 0.75 < factor < 1.33
    return factor if is_clear and 0.85 < factor / stretch < 1.18 else None


def is_new_state(
    columns: Records, change: Change, before: Profile, after: Profile, onset: int, judged: int, times: int
) -> bool:
    """The more `times` a column has moved before, the further it must go for that to be news."""
    is_of_spread = change.kind in ("spread", "stuck")
    old, new = (before.step, after.step) if is_of_spread else (before.mean, after.mean)
    distance = recall(
        columns, change.column, OF_SPREAD if is_of_spread else OF_LEVEL, old, new, onset, judged
    )
    return distance > min(NEAR + times / 30, 0.8) * abs(new - old) + after.step / math.sqrt(after.values)


def shares_of(cells: Floats) -> tuple[dict[int, float], int]:
    codes, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    total = int(counts.sum())
    return dict(zip(codes.astype(int).tolist(), (counts / max(total, 1)).tolist(), strict=True)), total


def diagnose_categories(
    index: int, before: dict[int, float], after: dict[int, float], known: float
) -> Change:
    """Its figures are those of the category that moved most, or of the new ones together if they moved more.

    Codes from `known` on are new.
    """
    moves = [Share(code, before.get(code, 0.0), after.get(code, 0.0)) for code in sorted(before | after)]
    moves.sort(key=_weight, reverse=True)
    old, new = (sum(share for code, share in side.items() if code >= known) for side in (before, after))
    least = _weight(moves[0]) / 4 if moves else 0.0
    shares = tuple(share for share in moves[:_SHARES_NAMED] if _weight(share) > least)
    if shares and new - old < 2 * abs(shares[0].after - shares[0].before):
        old, new = shares[0].before, shares[0].after
    return Change(index, "category", old, new, share_severity(old, new), shares=shares)


def _weight(share: Share) -> float:
    return share_severity(share.before, share.after) ** 2


def is_new_mix(columns: Records, change: Change, count: int, onset: int, judged: int) -> bool | None:
    """Whether a category is commoner than it has ever been. None if no single one has clearly gained."""
    column = columns[change.column]
    blocks = np.arange(max(0, judged // BLOCK - CODE_RING), min(onset, judged) // BLOCK) % CODE_RING
    # Categories that come in runs show their shares no better than one row of each run would.
    habit = column["habit"][1]
    run = max(1.0, float(habit[RUN_SQUARES] / (habit[RUN_ROWS] + 1)))
    count, verdict = max(1, round(count / run)), None
    for code, before, after in change.shares:
        if after - before < _SURE * math.sqrt(max(before * (1 - before), 1 / count) / count):
            continue
        peak = before
        if code < CODES:
            lately = float(column["code_ring"][blocks, code].max(initial=0)) / BLOCK
            lately -= 2 * math.sqrt(lately * (1 - lately) / BLOCK)
            peak = max(before, lately, float(column["code_peak"][code]))
            column["code_peak"][code] = max(peak, after)
        doubt = math.sqrt(after * (1 - after) / count)
        verdict = verdict or after - peak > NEAR * (after - before) + doubt
    return verdict


def known_codes(columns: Records, index: int) -> float:
    return float(columns["codes_seen"][index, KNOWN]) or math.inf


@entry
def correlate(rows: Floats, first: int, second: int) -> float:
    count = mean1 = mean2 = squares1 = squares2 = products = 0.0
    for row in range(rows.shape[0]):
        one, two = rows[row, first], rows[row, second]
        if abs(one) < LARGEST and abs(two) < LARGEST:
            count += 1
            gap1, gap2 = one - mean1, two - mean2
            mean1, mean2 = mean1 + gap1 / count, mean2 + gap2 / count
            squares1, squares2 = squares1 + gap1 * (one - mean1), squares2 + gap2 * (two - mean2)
            products += gap1 * (two - mean2)
    if count < _LEAST_PAIRS:
        return math.nan  # Any two rows lie on a line.
    scale = math.sqrt(squares1) * math.sqrt(squares2)
    return products / scale if scale > 0 else 0.0
