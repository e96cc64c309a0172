"""Running sums of many series at once, by row and by block of rows.

Statistics are stored in tiles of `LANES` channels, as `array[tile, STATISTIC + lane]`. With those
offsets fixed at compile time the loops over lanes vectorise, however many statistics they write.
"""

import math

import numpy as np

from thalweg.models.core.compiled import Floats, Singles, kernel

BLOCK = 8
LANES = 16

# STEPS sums squared successive differences, and LAST is the latest value.
COUNT, TOTAL, SQUARES, CUBES, STEPS, LAST = range(0, 6 * LANES, LANES)
# The same over the closed blocks and their means, with the last two of those means.
BLOCKS, BLOCK_COUNT, BLOCK_TOTAL, BLOCK_SQUARES, BLOCK_STEPS = range(6 * LANES, 11 * LANES, LANES)
BLOCK_LAST, BLOCK_BEFORE, _SIZE = range(11 * LANES, 14 * LANES, LANES)


def count_tiles(channels: int) -> int:
    return -(-channels // LANES)


def aligned_empty(*shape: int) -> Floats:
    """An array that starts on a cache line, so that no vector of lanes straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + 7)
    start = -buffer.ctypes.data // 8 % 8
    return buffer[start : start + size].reshape(shape)


def new_sums(channels: int) -> Floats:
    sums = aligned_empty(count_tiles(channels), _SIZE)
    sums[:] = 0
    sums[:, LAST : LAST + LANES] = np.nan
    return sums


def untile(tiles: Floats, channels: int) -> Floats:
    """Rearrange the last two axes as statistics x channels."""
    *outer, count, size = tiles.shape
    spread = tiles.reshape(*outer, count, size // LANES, LANES).swapaxes(-3, -2)
    return spread.reshape(*outer, size // LANES, count * LANES)[..., :channels]


def retile(plain: Floats) -> Floats:
    """Undo `untile`. The spare lanes are zero, as those of a channel that never had a value."""
    *outer, statistics, channels = plain.shape
    count = count_tiles(channels)
    padded = np.zeros((*outer, statistics, count * LANES))
    padded[..., :channels] = plain
    spread = padded.reshape(*outer, statistics, count, LANES).swapaxes(-3, -2)
    return np.ascontiguousarray(spread).reshape(*outer, count, statistics * LANES)


@kernel
def add_block(values: Singles, start: int, stop: int, sums: Floats) -> None:
    """Add one block's rows of `values`, which has a column for every lane and NaN for no value."""
    for tile in range(sums.shape[0]):
        for row in range(start, stop):
            for lane in range(LANES):
                value, previous = np.float64(values[row, tile * LANES + lane]), sums[tile, LAST + lane]
                present = value == value
                step = value - previous
                sums[tile, LAST + lane] = value if present else previous
                value = value if present else np.float64(0)
                sums[tile, COUNT + lane] += 1.0 if present else 0.0
                sums[tile, TOTAL + lane] += value
                sums[tile, SQUARES + lane] += value * value
                sums[tile, CUBES + lane] += value * value * value
                sums[tile, STEPS + lane] += step * step if step == step else 0.0
        for lane in range(LANES):
            # A channel with gaps leaves its block open until that is more than half full.
            size = sums[tile, COUNT + lane] - sums[tile, BLOCK_COUNT + lane]
            if size > BLOCK / 2:
                mean = (sums[tile, TOTAL + lane] - sums[tile, BLOCK_TOTAL + lane]) / size
                previous = sums[tile, BLOCK_LAST + lane] if sums[tile, BLOCKS + lane] else mean
                sums[tile, BLOCKS + lane] += 1
                sums[tile, BLOCK_COUNT + lane] = sums[tile, COUNT + lane]
                sums[tile, BLOCK_TOTAL + lane] = sums[tile, TOTAL + lane]
                sums[tile, BLOCK_SQUARES + lane] += size * mean * mean
                sums[tile, BLOCK_STEPS + lane] += (mean - previous) ** 2
                sums[tile, BLOCK_BEFORE + lane] = previous
                sums[tile, BLOCK_LAST + lane] = mean
