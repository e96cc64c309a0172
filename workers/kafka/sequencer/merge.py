"""Merges a pipeline's input partitions into one order, and derives the clock from it."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from thalweg.workers.engine.core.journal import Records
from thalweg.workers.kafka.clients.send_order import NO_RUN
from thalweg.workers.kafka.group.stage import Run
from thalweg.workers.kafka.sequencer.input_buffer import (
    FETCHED,
    NUMBER,
    OFFSET,
    RUN,
    TIME,
    TIMESTAMP,
    InputBuffer,
)
from thalweg.workers.kafka.sequencer.timestamps import Integers

GAP_WAIT_MS = 5_000
# A producer has given up or delivered by then, so a gap before an older record will not fill.
_GAP_HORIZON_MS = 60_000
_RUNS_REMEMBERED = 1000


class Merger:
    """Orders by timestamp, and on a tie by the order of the sources; send numbers override both.

    A partition's own order is always kept. A record is held only while a partition that lags could
    have an earlier one, or for a short while if an earlier send number is missing.
    """

    def __init__(self, positions: Sequence[int], leads: Mapping[int, int]) -> None:
        """`leads` has the sources of feedback, each with how fast its producer's clock is."""
        self.now = 0
        self.gaps_skipped = 0
        self._buffers = [
            InputBuffer(position, leads.get(source)) for source, position in enumerate(positions)
        ]
        self._next_numbers: dict[int, int] = {}

    def add(self, source: int, run: Run, wall: int) -> None:
        self._buffers[source].add(run, wall)

    def released_up_to(self) -> list[int]:
        """Return, for each source, the offset below which everything has been released."""
        return [
            int(buffer.table[OFFSET, 0]) if buffer.values else buffer.position for buffer in self._buffers
        ]

    def doubted(self) -> list[int]:
        """Return, for each source, how many of its timestamps were not believed."""
        return [buffer.doubted for buffer in self._buffers]

    @property
    def holds_records(self) -> bool:
        return any(buffer.values for buffer in self._buffers)

    def full_sources(self) -> list[int]:
        return [source for source, buffer in enumerate(self._buffers) if buffer.is_full]

    def release(self, wall: int) -> Records:
        """Take out the records whose place is settled, and move `now` to the time after them."""
        records = Records()
        held_up = any(buffer.is_awaited for buffer in self._buffers)
        if not held_up and self.holds_records:
            records = self._take(wall)
        self.now = max(self.now, min(wall, *(buffer.oldest_unread_time for buffer in self._buffers)))
        return records

    def _take(self, wall: int) -> Records:
        buffers = self._buffers
        table = np.concatenate([buffer.table for buffer in buffers], axis=1)
        counts = [len(buffer.values) for buffer in buffers]
        sources = np.repeat(np.arange(len(buffers)), counts)
        order = _order(table, sources)
        starts = np.cumsum(counts) - counts
        last_checked = [
            start + buffer.checked - 1 for start, buffer in zip(starts, buffers, strict=True) if buffer.lags
        ]
        settled = int(np.argmax(np.isin(order, last_checked))) + 1 if last_checked else len(order)
        if table[RUN].any():
            settled = self._count_before_gap(table[:, order], settled, wall)
        order = order[:settled]
        if not len(order):
            return Records()
        clocks = np.maximum.accumulate(np.maximum(np.minimum(table[TIME, order], wall), self.now))
        self.now = int(clocks[-1])
        indices = order.tolist()
        keys: list[bytes | None] = []
        values: list[bytes | None] = []
        for buffer in buffers:
            keys += buffer.keys
            values += buffer.values
        headers = []
        if any(buffer.headers for buffer in buffers):
            unordered = [item for buffer in buffers for item in buffer.all_headers()]
            headers = list(map(unordered.__getitem__, indices))
        for buffer, count in zip(buffers, np.bincount(sources[order], minlength=len(buffers)), strict=True):
            buffer.drop(count)
        return Records(
            sources[order].tolist(),
            table[OFFSET, order].tolist(),
            table[TIMESTAMP, order].tolist(),
            clocks.tolist(),
            list(map(keys.__getitem__, indices)),
            list(map(values.__getitem__, indices)),
            headers,
        )

    def _count_before_gap(self, ordered: Integers, count: int, wall: int) -> int:
        """Lower `count` to before the first record whose forerunner may still come, and note the numbers."""
        runs = _places_by_run(ordered[RUN])
        worth_waiting = (wall < ordered[FETCHED] + GAP_WAIT_MS) & (wall < ordered[TIME] + _GAP_HORIZON_MS)
        gaps = []
        for run, places in runs.items():
            # Two runs in one partition can push each other's records out of order, which is no gap.
            by_number = places[np.argsort(ordered[NUMBER, places], kind="stable")]
            numbers, first = ordered[NUMBER, by_number], self._next_numbers.get(run, 0)
            follows_gap = numbers > np.maximum(np.concatenate(([first], numbers[:-1] + 1)), first)
            held = np.maximum.accumulate(follows_gap & worth_waiting[by_number])
            count = int(by_number[held].min(initial=count))
            gaps.append(by_number[follows_gap])
        self.gaps_skipped += sum(int(np.count_nonzero(places < count)) for places in gaps)
        for run, places in runs.items():
            highest = int(ordered[NUMBER, places[places < count]].max(initial=-1))
            self._next_numbers[run] = max(self._next_numbers.pop(run, 0), min(highest, 2**62) + 1)
        while len(self._next_numbers) > _RUNS_REMEMBERED:
            del self._next_numbers[next(iter(self._next_numbers))]
        return count


def _order(table: Integers, sources: Integers) -> NDArray[np.intp]:
    order = np.argsort(table[TIME], kind="stable")
    runs = _places_by_run(table[RUN, order])
    if not runs:
        return order
    for places in runs.values():
        order[places] = order[places][np.argsort(table[NUMBER, order[places]], kind="stable")]
    # Whatever the headers claim, each partition fills its places in the order of its offsets.
    order[np.argsort(sources[order], kind="stable")] = np.arange(len(order))
    return order


def _places_by_run(runs: Integers) -> dict[int, NDArray[np.intp]]:
    if not runs.any():
        return {}
    by_run = np.argsort(runs, kind="stable")
    groups = np.split(by_run, np.flatnonzero(np.diff(runs[by_run])) + 1)
    return {int(runs[places[0]]): places for places in groups if runs[places[0]] != NO_RUN}
