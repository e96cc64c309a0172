"""Reads from a partition's timestamps, which producers set as they please, when its records came."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

TOLERANCE_MS = 60_000
JITTER_MS = 5_000  # Producers that share a partition are always a little out of order.
_LARGEST_LEAD_MS = 15 * 3_600_000  # No time zone is further ahead.
_SECONDS = range(10**9, 4 * 10**9)  # the years 2001 to 2096


def in_milliseconds(timestamps: Integers) -> Integers:
    """Convert those that make sense only as seconds, microseconds or nanoseconds."""
    if timestamps.min() >= _SECONDS.stop and timestamps.max() < _SECONDS.start * 10**6:
        return timestamps
    times = timestamps
    for per_second in (1, 10**6, 10**9):
        seconds, rest = np.divmod(timestamps, per_second)
        fits = (seconds >= _SECONDS.start) & (seconds < _SECONDS.stop)
        times = np.where(fits, seconds * 1000 + rest * 1000 // per_second, times)
    return times


def lead_of(last: list[int], wall: int) -> int:
    """How fast a producer's clock is at least. Most of its `last` timestamps must show it, not one slip."""
    leads = [time - wall for time in last if JITTER_MS < time - wall < _LARGEST_LEAD_MS]
    return max(leads) if 2 * len(leads) > len(last) else 0


def plausible_times(timestamps: Integers, previous: int, wall: int) -> Integers:
    """Return times that never decrease, in which a wrong timestamp gives way to the one before it.

    They are all 0 if nothing says when the records came.
    """
    times = np.where(timestamps > wall + TOLERANCE_MS, 0, np.maximum(timestamps, 0))
    if (np.maximum.accumulate(times) - times).max() > JITTER_MS:
        kept = _keep_longest_rise(times)
        later = np.where(times > np.maximum.accumulate(kept) + TOLERANCE_MS, times, 0) * (kept == 0)
        # Of two producers that disagree, believe the later: a record is often sent long after its stamp.
        times = _keep_longest_rise(later) if np.count_nonzero(later) >= max(10, len(times) // 5) else kept
    if previous == 0 and times.any():
        previous = int(times[times > 0][0])
    return np.maximum.accumulate(np.maximum(times, previous))


def _keep_longest_rise(times: Integers) -> Integers:
    """Zero all but a longest subsequence that never falls: the reading that blames the fewest timestamps."""
    lowest_ends: list[int] = []
    lengths = []
    for time in times.tolist():
        length = bisect_right(lowest_ends, time) if time else -1
        if time:
            lowest_ends[length : length + 1] = [time]
        lengths.append(length)
    kept, wanted = np.zeros_like(times), len(lowest_ends) - 1
    for index in reversed(range(len(times))):
        if lengths[index] == wanted >= 0:
            kept[index], wanted = times[index], wanted - 1
    return kept
