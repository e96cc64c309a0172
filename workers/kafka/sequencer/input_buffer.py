"""The records of one input partition that are fetched but not yet in the journal, with plausible times."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from thalweg.workers.kafka.group.stage import Run

Integers = NDArray[np.int64]

# The rows of a buffer's table. TIME is the timestamp once it has been made plausible.
OFFSET, TIMESTAMP, TIME, FETCHED, SIZE, RUN, NUMBER = range(7)

_FULL_RECORDS = 20_000
_FULL_BYTES = 4_000_000
_CLOCK_TOLERANCE_MS = 60_000
_JITTER_MS = 5_000  # Producers that share a partition are always a little out of order.
_UNCHECKED_RECORDS = 256


class InputBuffer:
    def __init__(self, position: int) -> None:
        self.position = position
        self.caught_up_at: int | None = None
        self.table: Integers = np.empty((7, 0), np.int64)
        self.keys: list[bytes | None] = []
        self.values: list[bytes | None] = []
        # How many records have enough after them for their times to be trusted.
        self.checked = 0
        self._released_time = 0

    def add(self, run: Run, wall: int) -> None:
        self.position, self.caught_up_at = run.position, run.caught_up_at
        records = run.records
        if not records.values:
            return
        table = np.empty((7, len(records.values)), np.int64)
        table[OFFSET], table[TIMESTAMP], table[RUN], table[NUMBER] = records[:4]
        table[FETCHED] = wall
        table[SIZE] = sum(map(len, filter(None, records.values))) // len(records.values)
        self.table = np.concatenate((self.table, table), axis=1) if self.values else table
        self.table[TIME] = _plausible_times(self.table[TIMESTAMP], self._released_time, wall)
        self.keys += records.keys
        self.values += records.values
        self.checked = len(self.values) - min(_UNCHECKED_RECORDS, len(self.values) // 4)

    def drop(self, count: int) -> None:
        if count:
            self._released_time = int(self.table[TIME, count - 1])
            self.table = self.table[:, count:]
            self.checked -= count
            del self.keys[:count], self.values[:count]

    @property
    def lags(self) -> bool:
        return self.caught_up_at is None

    @property
    def is_awaited(self) -> bool:
        """Whether nothing can be released until more has been fetched here."""
        return self.lags and self.checked <= 0

    @property
    def is_full(self) -> bool:
        return not self.is_awaited and (
            len(self.values) >= _FULL_RECORDS or self.table[SIZE].sum() >= _FULL_BYTES
        )

    @property
    def oldest_unread_time(self) -> int:
        if self.values and not self.is_awaited:
            return int(self.table[TIME, 0])
        return self.caught_up_at or self._released_time


def _plausible_times(timestamps: Integers, previous: int, wall: int) -> Integers:
    """Return times that never decrease, in which a wrong timestamp gives way to the one before it."""
    times = np.where(timestamps > wall + _CLOCK_TOLERANCE_MS, 0, np.maximum(timestamps, 0))
    if (np.maximum.accumulate(times) - times).max() > _JITTER_MS:
        times = _keep_longest_rise(times)
    if previous == 0:
        previous = int(times[times > 0][0]) if times.any() else wall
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
