"""Merges a pipeline's input partitions into one order, and derives the clock from it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from thalweg.workers.engine.journal import Records
from thalweg.workers.kafka.send_order import NO_RUN, read_headers
from thalweg.workers.kafka.stage import Run

Integers = NDArray[np.int64]

GAP_WAIT_MS = 5_000
# A producer has given up or delivered by then, so a gap before an older record will not fill.
_GAP_HORIZON_MS = 60_000
_CLOCK_TOLERANCE_MS = 60_000
_FULL_RECORDS = 20_000
_FULL_BYTES = 4_000_000
_RUNS_REMEMBERED = 1000

# The rows of a buffer's table. _TIME is the timestamp once it has been made plausible.
_OFFSET, _TIMESTAMP, _TIME, _FETCHED, _SIZE, _RUN, _NUMBER = range(7)


class _Buffer:
    """The records of one partition that are fetched but not released."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.caught_up_at: int | None = None
        self.last_time = 0
        self.table: Integers = np.empty((7, 0), np.int64)
        self.keys: list[bytes | None] = []
        self.values: list[bytes | None] = []

    def add(self, run: Run, wall: int) -> None:
        self.position, self.caught_up_at = run.position, run.caught_up_at
        if not (records := run.records):
            return
        values = [record.value for record in records]
        table = np.empty((7, len(records)), np.int64)
        table[_OFFSET] = [record.offset for record in records]
        table[_TIMESTAMP] = [record.timestamp for record in records]
        table[_TIME] = _plausible_times(table[_TIMESTAMP], self.last_time, wall)
        table[_FETCHED] = wall
        table[_SIZE] = sum(map(len, filter(None, values))) // len(values)
        table[_RUN:] = read_headers([record.headers for record in records])
        self.last_time = int(table[_TIME, -1])
        self.table = np.concatenate((self.table, table), axis=1) if self.values else table
        self.keys += [record.key for record in records]
        self.values += values

    def drop(self, count: int) -> None:
        self.table = self.table[:, count:]
        del self.keys[:count], self.values[:count]

    @property
    def oldest_unread_time(self) -> int:
        if self.values:
            return int(self.table[_TIME, 0])
        return self.last_time if self.caught_up_at is None else self.caught_up_at


class Merger:
    """Orders by timestamp, and on a tie by the order of the sources; send numbers override both.

    A partition's own order is always kept. A record is held only while a partition that lags could
    have an earlier one, or for a short while if an earlier send number is missing.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        self.now = 0
        self.gaps_skipped = 0
        self._buffers = [_Buffer(position) for position in positions]
        self._next_numbers: dict[int, int] = {}

    def add(self, source: int, run: Run, wall: int) -> None:
        self._buffers[source].add(run, wall)

    def released_up_to(self) -> list[int]:
        """Return, for each source, the offset below which everything has been released."""
        return [
            int(buffer.table[_OFFSET, 0]) if buffer.values else buffer.position for buffer in self._buffers
        ]

    def full_sources(self) -> list[int]:
        return [
            source
            for source, buffer in enumerate(self._buffers)
            if len(buffer.values) >= _FULL_RECORDS or buffer.table[_SIZE].sum() >= _FULL_BYTES
        ]

    def release(self, wall: int) -> Records:
        """Take out the records whose place is settled, and move `now` to the time after them."""
        records = Records()
        held_up = any(buffer.caught_up_at is None and not buffer.values for buffer in self._buffers)
        if not held_up and any(buffer.values for buffer in self._buffers):
            records = self._take(wall)
        self.now = max(self.now, min(wall, *(buffer.oldest_unread_time for buffer in self._buffers)))
        return records

    def _take(self, wall: int) -> Records:
        buffers = self._buffers
        table = np.concatenate([buffer.table for buffer in buffers], axis=1)
        counts = [len(buffer.values) for buffer in buffers]
        sources = np.repeat(np.arange(len(buffers)), counts)
        order = _order(table, sources)
        last_records = np.cumsum(counts) - 1
        last_of_lagging = last_records[[buffer.caught_up_at is None for buffer in buffers]]
        if len(last_of_lagging):
            order = order[: np.argmax(np.isin(order, last_of_lagging)) + 1]
        order = order[: self._count_before_gap(table[:, order], wall)]
        if not len(order):
            return Records()
        clocks = np.maximum.accumulate(np.maximum(np.minimum(table[_TIME, order], wall), self.now))
        self.now = int(clocks[-1])
        indices = order.tolist()
        keys = list(chain.from_iterable(buffer.keys for buffer in buffers))
        values = list(chain.from_iterable(buffer.values for buffer in buffers))
        for buffer, count in zip(buffers, np.bincount(sources[order], minlength=len(buffers)), strict=True):
            buffer.drop(count)
        return Records(
            sources[order].tolist(),
            table[_OFFSET, order].tolist(),
            table[_TIMESTAMP, order].tolist(),
            clocks.tolist(),
            [keys[i] for i in indices],
            [values[i] for i in indices],
        )

    def _count_before_gap(self, ordered: Integers, wall: int) -> int:
        """Count the records before the first whose forerunner may still come, and note their numbers."""
        count: int = ordered.shape[1]
        runs = _places_by_run(ordered[_RUN])
        worth_waiting = (wall < ordered[_FETCHED] + GAP_WAIT_MS) & (wall < ordered[_TIME] + _GAP_HORIZON_MS)
        gaps = []
        for run, places in runs.items():
            numbers = ordered[_NUMBER, places]
            expected = np.maximum.accumulate(
                np.concatenate(([self._next_numbers.get(run, 0)], numbers[:-1] + 1))
            )
            gaps.append(places[numbers > expected])
            count = int(gaps[-1][worth_waiting[gaps[-1]]].min(initial=count))
        self.gaps_skipped += sum(int(np.count_nonzero(places < count)) for places in gaps)
        for run, places in runs.items():
            highest = int(ordered[_NUMBER, places[places < count]].max(initial=-1))
            self._next_numbers[run] = max(self._next_numbers.pop(run, 0), min(highest, 2**62) + 1)
        while len(self._next_numbers) > _RUNS_REMEMBERED:
            del self._next_numbers[next(iter(self._next_numbers))]
        return count


def _order(table: Integers, sources: Integers) -> NDArray[np.intp]:
    order = np.argsort(table[_TIME], kind="stable")
    runs = _places_by_run(table[_RUN, order])
    if not runs:
        return order
    for places in runs.values():
        order[places] = order[places][np.argsort(table[_NUMBER, order[places]], kind="stable")]
    # Whatever the headers claim, each partition fills its places in the order of its offsets.
    order[np.argsort(sources[order], kind="stable")] = np.arange(len(order))
    return order


def _places_by_run(runs: Integers) -> dict[int, NDArray[np.intp]]:
    if not runs.any():
        return {}
    by_run = np.argsort(runs, kind="stable")
    groups = np.split(by_run, np.flatnonzero(np.diff(runs[by_run])) + 1)
    return {int(runs[places[0]]): places for places in groups if runs[places[0]] != NO_RUN}


def _plausible_times(timestamps: Integers, previous: int, wall: int) -> Integers:
    """Return times that never decrease, in which a wrong timestamp gives way to its neighbours'."""
    times = np.where(timestamps > wall + _CLOCK_TOLERANCE_MS, 0, timestamps)
    if previous == 0:
        credible = times[times > 0]
        previous = int(credible[:3].min()) if len(credible) else wall
    # A record that is later than both of the next two would hold up its partition until that time.
    following = np.maximum(times[1:-1], times[2:])
    times[:-2] = np.where(following > 0, np.minimum(times[:-2], following), times[:-2])
    return np.maximum.accumulate(np.maximum(times, previous))
