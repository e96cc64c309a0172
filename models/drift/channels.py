"""The series that the improved method watches, and the scan over their splits.

A channel is one series. With d inputs, channel i is input i's level, d + i its distance from its
centre, 2d + i the size of its step from the row before, and 3d the logarithm of the loss.
A mark is a baseline kept from an earlier position, so testing a split there needs no old rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel, kernel_with
from thalweg.models.drift.evidence import could_pass, summarise, weigh
from thalweg.models.drift.scaling import KNEE, expand
from thalweg.models.drift.sums import BLOCK, COUNT, LANES, SQUARES, TOTAL, add_block, count_tiles

SHORTEST_SIDE = 24
# Past this many scored rows the threshold starts to rise.
_YOUNG = 400
# Keeps the logarithm of a perfect reconstruction finite, and rounding noise out of it.
_LOSS_FLOOR = 0.01


def count_marks(window: int) -> int:
    """Two marks for each doubling of age and four for the last, which reaches across the window."""
    return 2 * (math.ceil(window / (4 * BLOCK)) - 1).bit_length() + 4


def to_channels(inputs: Singles, losses: Singles) -> Singles:
    """One row of channels for each loss. `inputs` may start one row earlier, for the first step."""
    values = np.empty((len(losses), count_tiles(3 * inputs.shape[1] + 1) * LANES), np.float32)
    _fill(inputs, losses, values)
    return values


@kernel
def _fill(inputs: Singles, losses: Singles, values: Singles) -> None:
    width = inputs.shape[1]
    for row in range(len(losses)):
        now = row + inputs.shape[0] - len(losses)
        before = now - 1 if now else now
        compressed = False
        for i in range(width):
            level, previous = inputs[now, i], inputs[before, i]
            compressed |= (abs(level) > KNEE) | (abs(previous) > KNEE)
            values[row, i] = level
            values[row, np.uint32(width + i)] = abs(level)
            values[row, np.uint32(2 * width + i)] = abs(level - previous) if now else np.float32(np.nan)
        # Compression would make a level that merely wandered off seem to take smaller steps.
        for i in range(width if compressed and now else 0):
            if abs(inputs[now, i]) > KNEE or abs(inputs[before, i]) > KNEE:
                step = abs(expand(inputs[now, i]) - expand(inputs[before, i]))
                values[row, 2 * width + i] = 2 * KNEE if step > 2 * KNEE else step
        values[row, 3 * width] = math.log(losses[row] + _LOSS_FLOOR)
        for spare in range(3 * width + 1, values.shape[1]):
            values[row, spare] = np.nan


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
    values: Singles,
    width: int,
    position: int,
    sums: Floats,
    marks: Floats,
    marked_at: NDArray[np.int64],
    mark_from: int,
    window: int,
    threshold: float,
) -> tuple[int, int]:
    """Take rows from stream `position` on, to the end of a block, and stop at an alarm.

    Returns the position reached, and the mark that alarmed or -1.
    """
    origin, end = position, position + len(values)
    loss_tile, loss_lane = divmod(3 * width, LANES)
    # The loss has as much of the error budget as all other channels together.
    handicap = math.log(3 * width)
    while position < end:
        block = position // BLOCK + 1
        add_block(values, position - origin, block * BLOCK - origin, sums)
        position = block * BLOCK
        # A long regime offers chance more tries, and its baseline has the power to spare.
        tries = sums[loss_tile, COUNT + loss_lane] / _YOUNG
        best, strongest = -1, threshold + math.log(1.0 if tries < 1 else tries if tries < 20 else 20.0)
        for mark in range(len(marked_at) if threshold < math.inf else 0):
            age = position - marked_at[mark]
            if marked_at[mark] < 0 or not SHORTEST_SIDE <= age <= window - SHORTEST_SIDE:
                continue
            # One more block adds little to an old split, so those are tested less often.
            if age > 8 * BLOCK and (block + mark) % (2 if age <= 16 * BLOCK else 4):
                continue
            for tile in range(sums.shape[0]):
                candidates = 0
                for lane in range(LANES):
                    candidates += could_pass(marks, mark, sums, tile, lane, strongest + handicap)
                for lane in range(LANES if candidates or tile == loss_tile else 0):
                    extra = 0.0 if tile == loss_tile and lane == loss_lane else handicap
                    if (extra and not candidates) or not could_pass(
                        marks, mark, sums, tile, lane, strongest + extra
                    ):
                        continue
                    count = sums[tile, COUNT + lane] - marks[mark, tile, COUNT + lane]
                    total = sums[tile, TOTAL + lane] - marks[mark, tile, TOTAL + lane]
                    squares = sums[tile, SQUARES + lane] - marks[mark, tile, SQUARES + lane]
                    found = weigh(marks, mark, tile * LANES + lane, count, total, squares) - extra
                    # A few rows may lack the value, but a few values are not yet a regime.
                    if found > strongest and count >= SHORTEST_SIDE - BLOCK:
                        best, strongest = mark, found
        if best >= 0:
            return position, best
        if position >= mark_from:
            mark = _mark_for(block, len(marked_at))
            marked_at[mark] = position
            summarise(sums, marks, mark, width)
    return position, -1
