"""Tells a worker that is idle from one that is stuck."""

import time
from collections.abc import Collection, Iterator, Mapping

from thalweg.workers.kafka.group.stage import Partition, Run
from thalweg.workers.monitoring.board import Sample


class Health:
    """The worker's loop reports to it, and any thread may ask it."""

    def __init__(self, stall_seconds: float) -> None:
        self.ready = False  # the shards are restored, and the partitions are being read
        self.progress = 0  # rises while the worker's loop runs
        self._stall_seconds = stall_seconds
        self._progress_at: float | None = None
        self._moving: dict[Partition, tuple[int, float]] = {}  # the position, and when all was last well
        self._ends: dict[Partition, int] = {}

    def note_progress(self) -> None:
        self.progress += 1
        self._progress_at = time.monotonic()

    def note_start(self, offsets: Mapping[Partition, int]) -> None:
        self._moving = {partition: (offset, time.monotonic()) for partition, offset in offsets.items()}
        self.ready = True

    def note_stop(self) -> None:
        self.ready, self._moving = False, {}

    def note_fetch(self, runs: Mapping[Partition, Run], paused: Collection[Partition]) -> None:
        """A partition is well if it moves, has nothing more, or is held back on purpose."""
        now = time.monotonic()
        for partition, (position, _) in self._moving.items():
            run = runs[partition]
            if run.end is not None:
                self._ends[partition] = run.end
            if run.position != position or run.position == run.end or partition in paused:
                self._moving[partition] = (run.position, now)

    def problems(self) -> list[str]:
        long_ago = time.monotonic() - self._stall_seconds
        if self._progress_at is not None and self._progress_at < long_ago:
            return ["the worker has made no progress"]
        return [
            f"partition {number} of {topic} is stalled"
            for (topic, number), (_, well_at) in list(self._moving.items())
            if well_at < long_ago
        ]

    def obstacles(self) -> list[str]:
        """Say why the worker is not ready."""
        return self.problems() + ([] if self.ready else ["starting or rebalancing"])

    def samples(self) -> Iterator[Sample]:
        yield Sample("ready", self.ready)
        yield Sample("healthy", not self.problems())
        long_ago = time.monotonic() - self._stall_seconds
        for (topic, number), (position, well_at) in list(self._moving.items()):
            lag = max(0, self._ends.get((topic, number), 0) - position)
            yield Sample("partition_lag_records", lag, (topic, str(number)))
            yield Sample("partition_stalled", well_at < long_ago, (topic, str(number)))
