"""ADWIN (Bifet and Gavaldà, 2007) over a tree's errors.

Row `level` of a window holds how many buckets of 2**level inputs there are, then their sums, oldest
first. The inputs are 0 or 1, so the mean gives the variance.
"""

import math

from thalweg.models.core.compiled import Integers, inner
from thalweg.models.trees.structure.layout import BUCKETS_PER_LEVEL

_CHECK_PERIOD = 32
_DELTA = 0.002
_LEAST_SIDE = 7


@inner
def measure(window: Integers) -> tuple[int, int]:
    """The window's width and its number of errors."""
    width = errors = 0
    for level in range(len(window)):
        if window[level, 0] == 0:
            break
        width += window[level, 0] << level
        for bucket in range(1, window[level, 0] + 1):
            errors += window[level, bucket]
    return width, errors


@inner
def _drop_oldest(window: Integers, level: int, n_buckets: int) -> None:
    window[level, 0] -= n_buckets
    for bucket in range(1, BUCKETS_PER_LEVEL + 2):
        window[level, bucket] = window[level, bucket + n_buckets] if bucket <= window[level, 0] else 0


@inner
def _cut(window: Integers) -> bool:
    """Drop the oldest bucket if the means on the two sides of some boundary differ."""
    width, errors = measure(window)
    if width < 2 * _LEAST_SIDE:
        return False
    variance = errors / width * (1.0 - errors / width)
    confidence = math.log(2.0 * math.log(width) / _DELTA)
    old_width = old_errors = 0
    top = -1
    for level in range(len(window) - 1, -1, -1):
        for bucket in range(1, window[level, 0] + 1):
            top = max(top, level)
            old_width += 1 << level
            old_errors += window[level, bucket]
            new_width = width - old_width
            if min(old_width, new_width) >= _LEAST_SIDE:
                spread = confidence * (1.0 / (old_width - 4) + 1.0 / (new_width - 4))
                difference = abs(old_errors / old_width - (errors - old_errors) / new_width)
                if difference > math.sqrt(2.0 * spread * variance) + 2.0 * spread / 3.0:
                    _drop_oldest(window, top, 1)
                    return True
    return False


@inner
def error_rose(window: Integers, error: bool, clock: int) -> bool:
    """Add an input, and say whether the window was cut to one with a higher mean."""
    carried = int(error)
    for level in range(len(window)):
        window[level, 0] += 1
        window[level, window[level, 0]] = carried
        if window[level, 0] <= BUCKETS_PER_LEVEL:
            break
        carried = window[level, 1] + window[level, 2]
        _drop_oldest(window, level, 2)
    if clock % _CHECK_PERIOD:
        return False
    width, errors = measure(window)
    was_cut = False
    while _cut(window):
        was_cut = True
    new_width, new_errors = measure(window)
    return was_cut and new_errors / new_width > (errors - error) / (width - 1)
