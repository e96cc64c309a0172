"""The improved test: Bernstein's bound on many series at once, over geometrically spaced splits.

A channel is one series. With d inputs, channel i is input i's level, channel d + i its distance from
its centre, and channel 2d the logarithm of the loss. The sums of a span of rows are a 4 x channels
array. A mark is a copy of the running sums, so that both sides of a split there cost a subtraction.
"""

import math

import numpy as np
from numpy.typing import NDArray

from thalweg.models.compiled import kernel, kernel_with

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

COUNT, TOTAL, SQUARES, STEPS = range(4)
# Splits are marked, and tested, at stream positions that are multiples of this.
STRIDE = 8
SHORTEST_SIDE = 24
SHORTEST_BASELINE = 56
LEAST_VARIANCE = 1e-3
# Keeps the logarithm of a perfect reconstruction finite, and rounding noise out of it.
LOSS_FLOOR = 0.01


def count_marks(window: int) -> int:
    """Two marks for each doubling of age and four for the last, which reaches across the window."""
    return 2 * max(0, (math.ceil(window / (4 * STRIDE)) - 1).bit_length()) + 4


@kernel
def add_rows(inputs: Floats, losses: Floats, start: int, stop: int, sums: Doubles, last: Doubles) -> None:
    """Add rows to `sums`. `last[0]` is each channel's latest value, and `last[1]` is scratch space."""
    width = inputs.shape[1]
    for row in range(start, stop):
        for i in range(width):
            last[1, i] = inputs[row, i]
        for i in range(width):
            last[1, width + i] = abs(inputs[row, i])
        last[1, 2 * width] = math.log(losses[row] + LOSS_FLOOR)
        for channel in range(sums.shape[1]):
            value, previous = last[1, channel], last[0, channel]
            present = value == value
            step = value - previous
            last[0, channel] = value if present else previous
            value = value if present else 0.0
            sums[COUNT, channel] += 1.0 if present else 0.0
            sums[TOTAL, channel] += value
            sums[SQUARES, channel] += value * value
            sums[STEPS, channel] += step * step if step == step else 0.0


@kernel
def weigh_split(left: Doubles, sums: Doubles, least: float, floor: float, evidence: Doubles) -> None:
    """Write each channel's evidence, minus the log of a tail bound, that its mean differs at a split.

    `left` sums the rows before the split and `sums` all rows. A side needs `least` values. Evidence
    below `floor` may be overstated, which spares a logarithm for nearly every channel.
    """
    for channel in range(sums.shape[1]):
        n1 = left[COUNT, channel]
        n2 = sums[COUNT, channel] - n1
        mean1 = left[TOTAL, channel] / n1
        mean2 = (sums[TOTAL, channel] - left[TOTAL, channel]) / n2
        v1 = left[SQUARES, channel] / n1 - mean1 * mean1 + LEAST_VARIANCE
        v2 = (sums[SQUARES, channel] - left[SQUARES, channel]) / n2 - mean2 * mean2
        v2 = v2 if v2 > v1 else v1
        worth = (left[STEPS, channel] / n1 + 2 * LEAST_VARIANCE) / (4 * v1)
        worth = worth / (1 - worth) if worth < 0.5 else 1.0
        effective1, effective2 = 1 + (n1 - 1) * worth, 1 + (n2 - 1) * worth
        gap = abs(mean1 - mean2)
        noise = v1 / effective1 + (v2 + math.sqrt(v1) * gap / 3) / effective2
        evidence[0, channel] = gap * gap / (2 * noise) if (n1 >= SHORTEST_BASELINE) & (n2 >= least) else 0.0
        evidence[1, channel] = effective1 / 3
    for channel in range(sums.shape[1]):
        if evidence[0, channel] > floor:
            half = evidence[1, channel]
            evidence[0, channel] = half * math.log1p(evidence[0, channel] / half)


@kernel_with(inline="always")
def _mark_for(block: int, marks: int) -> int:
    """A block number that ends in k zero bits keeps its mark for about 2^k times as long."""
    level, top = 0, (marks - 4) // 2
    while level < top and block & 1 == 0:
        block >>= 1
        level += 1
    return 2 * level + (block & 3 if level == top else (block >> 1) & 1)


@kernel
def scan(
    inputs: Floats,
    losses: Floats,
    position: int,
    sums: Doubles,
    last: Doubles,
    marks: Doubles,
    marked_at: NDArray[np.int64],
    window: int,
    threshold: float,
    evidence: Doubles,
) -> tuple[int, int]:
    """Take rows from stream `position` to the end of a stride, or up to an alarm.

    Returns the position reached, and the mark that alarmed or -1. `evidence[0]` then belongs to it.
    """
    origin, end, loss = position, position + len(losses), sums.shape[1] - 1
    # The loss has half of the error budget, and the other channels share the rest.
    handicap = math.log(loss)
    while position < end:
        reached = (position // STRIDE + 1) * STRIDE
        add_rows(inputs, losses, position - origin, reached - origin, sums, last)
        position = reached
        best, strongest = -1, threshold
        for mark in range(len(marked_at) if threshold < math.inf else 0):
            if marked_at[mark] >= 0 and SHORTEST_SIDE <= position - marked_at[mark] <= window - SHORTEST_SIDE:
                weigh_split(marks[mark], sums, float(SHORTEST_SIDE), threshold, evidence)
                for channel in range(loss + 1):
                    found = evidence[0, channel] - (handicap if channel < loss else 0.0)
                    if found > strongest:
                        best, strongest = mark, found
        if best >= 0:
            weigh_split(marks[best], sums, float(SHORTEST_SIDE), 0.0, evidence)
            return position, best
        mark = _mark_for(position // STRIDE, len(marked_at))
        marked_at[mark] = position
        for kind in range(4):
            for channel in range(loss + 1):
                marks[mark, kind, channel] = sums[kind, channel]
    return position, -1
