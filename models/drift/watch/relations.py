"""Two tests of how numeric columns move together, against a reference that goes on learning.

The Mahalanobis distance, smoothed by an EWMA, finds rows that break a tight relation among many columns.
Each pair's correlation finds a relation that forms, which brings rows no further from the middle.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, Records, entry, inner
from thalweg.models.core.state import SavedArrays
from thalweg.models.drift.matrices import product
from thalweg.models.drift.watch.judging import learn, weigh_gap
from thalweg.models.drift.watch.layout import BLOCK, COUNT, FIGURES, LARGEST, MEAN, STRETCH, STUCK, VARIANCE

MOST_COLUMNS = 64
PAIR_BLOCKS = 4  # A correlation must be off for this many blocks in a row.
QUIET, FAR, PAIR = range(3)

_RIDGE = 1e-6
_LEAST_LEAP = 0.2  # in the logarithm of the distance
_MOST_OF_A_ROW = 3.0  # times the usual distance, so that a few wild rows make no alarm
_WILD_ROWS = 4  # of a block
_LEAST_PAIR_CHANGE = 0.3
_LEAST_STRETCHES = 12
_HORIZON = 2048  # blocks
# After the figures of a pair's reference. The last two bound the correlations that it has surely had.
_STREAK, _STREAK_TOTAL, _LEAST_SEEN, _MOST_SEEN = range(FIGURES, FIGURES + 4)
_MATURE = 32  # blocks
_LAG = 8  # stretches before a distance joins the reference, so that a fault cannot creep into it

HEAD = np.dtype(
    [
        *((name, "f8") for name in ("rows", "blocks", "unfit", "is_fitted")),
        *(
            (name, "f8")
            for name in ("smoothed", "measured", "stretches", "usual", "scatter", "is_far", "peak")
        ),
        *((name, "f8") for name in ("first", "second", "pair_before", "pair_after", "pair_was_seen")),
        ("waiting", "f8", (_LAG,)),
    ]
)


class Relations:
    def __init__(self, chosen: Integers, origin: Floats, scale: Floats) -> None:
        width = len(chosen)
        self.chosen = chosen
        self.head: Records = np.zeros(1, HEAD)
        self._units = np.array([origin, scale])
        self._means = np.zeros((2, width))  # of all rows, and at the latest fit
        self._scatter, self._whitening = np.zeros((width, width)), np.zeros((width, width))
        self._pairs = np.zeros((width * (width - 1) // 2, _MOST_SEEN + 1))
        self._pairs[:, _LEAST_SEEN], self._pairs[:, _MOST_SEEN] = 1, -1

    def judge(self, rows: Floats, columns: Records, bar: float) -> int:
        """Return QUIET, FAR or PAIR. The details are in `head`."""
        width = len(self.chosen)
        inputs, across = np.empty((BLOCK + 4, width)), np.empty((width + 2, BLOCK))
        state = self.head, self._units, self._means, self._scatter, self._whitening, self._pairs
        return _judge(rows, columns, self.chosen, *state, bar, inputs, across, np.empty((width + 1, width)))

    @property
    def is_starved(self) -> bool:
        """Whether most blocks have long had too few whole rows."""
        return bool(self.head["unfit"][0] >= 12)

    def blame(self, rows: Floats) -> list[tuple[int, float]]:
        """The columns that the others predict worst, each with its mean squared standard residual."""
        inputs = (np.clip(rows[:, self.chosen], -LARGEST, LARGEST) - self._units[0]) / self._units[1]
        inputs = np.clip(np.nan_to_num(inputs - self._means[1]), -1e6, 1e6)
        pulls = product(product(inputs, np.ascontiguousarray(self._whitening.T)), self._whitening)
        # One wild value in a long tail would outweigh a fault in many rows.
        squares = np.sort(pulls**2, axis=0)[:-_WILD_ROWS]
        scores = squares.mean(axis=0) / np.maximum((self._whitening**2).sum(axis=0), 1e-300)
        order = np.argsort(-scores, kind="stable")
        return [(int(self.chosen[at]), float(scores[at])) for at in order if scores[at] >= scores.max() / 2]

    def save(self) -> dict[str, NDArray[Any]]:
        return {
            "chosen": self.chosen,
            "head": self.head.view(np.float64),
            "units": self._units,
            "means": self._means,
            "scatter": self._scatter,
            "whitening": self._whitening,
            "pairs": self._pairs,
        }

    @classmethod
    def load(cls, arrays: SavedArrays, width: int) -> "Relations":
        chosen = arrays.take("chosen", np.int64, (None,))
        fits = 2 <= len(chosen) <= MOST_COLUMNS and chosen.min() >= 0 and chosen.max() < width
        arrays.require(fits, "it relates columns that it does not have")
        relations = cls(chosen, np.zeros(len(chosen)), np.ones(len(chosen)))
        for name, array in relations.save().items():
            array[:] = arrays.take(name, array.dtype, array.shape)
        return relations


@entry
def _judge(
    rows: Floats,
    columns: Records,
    chosen: Integers,
    heads: Records,
    units: Floats,
    means: Floats,
    scatter: Floats,
    whitening: Floats,
    pairs: Floats,
    bar: float,
    inputs: Floats,
    across: Floats,
    local: Floats,
) -> int:
    head, width = heads[0], len(chosen)
    for i in range(width):
        local[0, i], local[1, i] = columns[chosen[i]].lower_bound, columns[chosen[i]].upper_bound
        local[1, i] = -math.inf if columns[chosen[i]].is_open[STUCK] else local[1, i]
    # Many columns cost the most, and once they are well known some of the rows tell enough.
    count: Any = np.int64(0)  # A literal would have the kernels that take it compiled twice.
    stride = 1 if width < 8 or head.blocks < _MATURE else 2 if width < 20 else 4
    for row in range(0, BLOCK, stride):
        is_whole = True
        for i in range(width):
            value = rows[row, np.uint32(chosen[i])]
            is_whole &= (local[0, i] <= value) & (value <= local[1, i])
            inputs[count, i] = (value - units[0, i]) / units[1, i]
        count += is_whole  # A row with a gap, a stray or a stuck value is left to the watch on that column.
    head.unfit = head.unfit + 1 if count * stride < BLOCK // 2 else max(0.0, head.unfit - 1)
    if count * stride < BLOCK // 2:
        return QUIET
    verdict = QUIET
    if head.is_fitted and _is_newly_far(head, inputs, count, means[1], whitening, across, bar):
        verdict = FAR
    # Fitted before this block is learned, so that a fault has some rows in which to show.
    elif (
        head.rows >= max(2 * BLOCK, 4 * width) and head.blocks % (2 if head.blocks < 2 * _MATURE else 32) == 0
    ):
        _fit(head, means, scatter, whitening, local)
    _scatter_block(inputs, count, local)
    for i in range(width):
        # A block holds too little of a slow column to show its correlations.
        is_quick = columns[chosen[i]].step ** 2 > columns[chosen[i]].variance / 20 and local[i, i] > 1e-20
        across[0, i] = 1 / math.sqrt(local[i, i]) if is_quick else math.nan
    if _has_odd_pair(head, local, count, pairs, bar, across[0], verdict == QUIET):
        verdict = PAIR
    earlier = min(head.rows, _HORIZON * BLOCK)
    share = count / (earlier + count)
    for i in range(width):
        for j in range(i + 1):
            between = (local[width, i] - means[0, i]) * (local[width, j] - means[0, j])
            scatter[i, j] = (1 - share) * (scatter[i, j] + share * between) + local[i, j] * (share / count)
    for i in range(width):
        means[0, i] += share * (local[width, i] - means[0, i])
    head.rows, head.blocks = earlier + count, head.blocks + 1
    return verdict


@inner
def _is_newly_far(
    head: Any, inputs: Floats, count: int, mean: Floats, whitening: Floats, across: Floats, bar: float
) -> bool:
    width = len(mean)
    white, squares = across[width], across[width + 1]
    for row in range(count):
        squares[row] = 0.0
        for i in range(width):
            across[i, row] = inputs[row, i] - mean[i]
    for i in range(width):
        for row in range(count):
            white[row] = 0.0
        for j in range(i + 1):
            weight, cells = whitening[i, j], across[j]
            for row in range(count):
                white[row] += weight * cells[row]
        for row in range(count):
            squares[row] += white[row] * white[row]
    was_far, has_left, parts = head.is_far, False, BLOCK // STRETCH
    most = _MOST_OF_A_ROW * math.exp(head.usual) if head.stretches else math.inf
    for part in range(parts):
        start, stop = part * count // parts, (part + 1) * count // parts
        total = whole = 0.0
        for row in range(start, stop):
            whole += math.sqrt(squares[row] / width)
            total += min(math.sqrt(squares[row] / width), most)
        distance = math.log(total / (stop - start) + 1e-3)
        head.smoothed += (distance - head.smoothed) * (0.5 if head.measured else 1.0)
        limit = max(_LEAST_LEAP, math.sqrt(2 * bar * head.scatter * (1 + 8 / (head.stretches + 1))))
        limit /= 2 if head.is_far else 1
        is_far = head.stretches >= _LEAST_STRETCHES and head.smoothed - head.usual > limit
        if is_far:
            head.peak, has_left = max(head.peak * head.is_far, whole / (stop - start)), True
        for place in range(_LAG - 1, -1, -1):
            if place == _LAG - 1 and head.measured >= _LAG and head.waiting[place] < math.inf:
                # The first fits are poor, so their distances fade from the reference sooner.
                head.stretches = min(head.stretches + 1, 4 * _HORIZON)
                weight, leap = 3 / (head.stretches + 2), head.waiting[place] - head.usual
                head.usual += weight * leap
                head.scatter = (1 - weight) * (head.scatter + weight * leap * leap)
            head.waiting[place] = math.inf if is_far else head.waiting[place - 1] if place else head.smoothed
        head.is_far, head.measured = is_far, head.measured + 1
    return has_left and not was_far


@inner
def _fit(head: Any, means: Floats, scatter: Floats, whitening: Floats, factor: Floats) -> None:
    """The inverse of the covariance's Cholesky factor. A column that has not varied is left out."""
    for i in range(len(scatter)):
        means[1, i] = means[0, i]
        for j in range(i + 1):
            rest = scatter[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest / factor[j, j]
            else:
                factor[i, i] = math.sqrt(max(rest, 0.0) + _RIDGE * scatter[i, i]) or math.inf
        for j in range(i + 1):
            rest = 1.0 if j == i else 0.0
            for k in range(j, i):
                rest -= factor[i, k] * whitening[k, j]
            whitening[i, j] = rest / factor[i, i]
    head.is_fitted = 1.0


@inner
def _scatter_block(inputs: Floats, count: int, local: Floats) -> None:
    """The lower triangle of the block's sums of products, and in the last row its means."""
    width = inputs.shape[1]
    for i in range(width + 1):
        for j in range(width):
            local[i, j] = 0.0
    for row in range(count):
        for i in range(width):
            local[width, i] += inputs[row, i] * (1 / count)
    for row in range(count + 4):
        for i in range(width):
            inputs[row, i] = inputs[row, i] - local[width, i] if row < count else 0.0
    for row in range(0, count, 4):
        one, two, three, four = inputs[row], inputs[row + 1], inputs[row + 2], inputs[row + 3]
        for i in range(width):
            a, b, c, d, sums = one[i], two[i], three[i], four[i], local[i]
            for j in range(i + 1):
                sums[j] += (a * one[j] + b * two[j]) + (c * three[j] + d * four[j])


@inner
def _has_odd_pair(
    head: Any, local: Floats, count: int, pairs: Floats, bar: float, norms: Floats, may_report: bool
) -> bool:
    """A pair that has changed starts a new reference, and the others keep theirs."""
    width, largest, doubt = local.shape[1], 0.0, 2 / math.sqrt(count)
    is_learning = head.blocks % 5 == 0
    for i in range(width):
        for j in range(i):
            pair, found = pairs[i * (i - 1) // 2 + j], local[i, j] * norms[i] * norms[j]
            if found != found:
                continue
            gap = abs(found - pair[MEAN])
            if gap < _LEAST_PAIR_CHANGE and not (is_learning or pair[_STREAK] or pair[COUNT] < _MATURE):
                continue
            variance = max(pair[VARIANCE], (1 - pair[MEAN] ** 2) ** 2 / count)
            if gap < _LEAST_PAIR_CHANGE or weigh_gap(pair, gap, variance, 1) < 2 + bar / PAIR_BLOCKS:
                # Blocks that were odd for a while without an alarm have been seen as well.
                seen = pair[_STREAK_TOTAL] / pair[_STREAK] if pair[_STREAK] else found
                pair[_LEAST_SEEN] = min(pair[_LEAST_SEEN], seen + doubt)
                pair[_MOST_SEEN] = max(pair[_MOST_SEEN], seen - doubt)
                pair[_STREAK] = pair[_STREAK_TOTAL] = 0.0
                if is_learning or pair[COUNT] < _MATURE:
                    learn(pair, found, _HORIZON)
                continue
            pair[_STREAK] += 1
            pair[_STREAK_TOTAL] += found
            if pair[_STREAK] >= PAIR_BLOCKS and may_report:
                after = pair[_STREAK_TOTAL] / pair[_STREAK]
                if abs(after - pair[MEAN]) > max(largest, _LEAST_PAIR_CHANGE):
                    largest, head.first, head.second = abs(after - pair[MEAN]), j, i
                    head.pair_before, head.pair_after = pair[MEAN], after
                    reach = doubt + math.sqrt(pair[VARIANCE])
                    head.pair_was_seen = pair[_LEAST_SEEN] - reach < after < pair[_MOST_SEEN] + reach
                pair[COUNT] = pair[_STREAK] = pair[_STREAK_TOTAL] = 0.0
    return largest > 0
