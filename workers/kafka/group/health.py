"""Tells a worker that is idle from one that is stuck."""

import time
from collections.abc import Collection, Iterator, Mapping

from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.group.stage import Partition, Run
from thalweg.workers.monitoring.board import Sample
from thalweg.workers.monitoring.logs import log

_UNREADY_SECONDS = 10
# Workers disagree during every rolling change, which an unready worker would hold up.
_STALLS_FOR_A_ROLLOUT = 10


class Health:
    """Of the work in one group. The worker's loop reports to it, and any thread may ask it."""

    def __init__(self, stall_seconds: float) -> None:
        self.ready = False  # the shards are restored, and the partitions are being read
        self.progress = 0  # rises while the worker's loop runs
        self.disagreement: tuple[str, float] | None = None  # with another worker, and since when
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

    def note_disagreement(self, text: str | None) -> None:
        if text is None:
            self.disagreement = None
        elif self.disagreement is None or self.disagreement[0] != text:
            log.warning("%s", text)
            self.disagreement = (text, time.monotonic())

    def note_fetch(self, runs: Mapping[Partition, Run], paused: Collection[Partition]) -> None:
        """A partition is well if it moves, has nothing more, or is held back on purpose."""
        now = time.monotonic()
        for partition, run in runs.items():
            position, _ = self._moving[partition]
            if run.end is not None:
                self._ends[partition] = run.end
            if run.position != position or run.position == run.end or partition in paused:
                self._moving[partition] = (run.position, now)

    def problems(self) -> list[str]:
        long_ago = time.monotonic() - self._stall_seconds
        if self._progress_at is not None and self._progress_at < long_ago:
            return ["the worker has made no progress"]
        problems = [
            f"partition {number} of {topic} is stalled"
            for (topic, number), (_, is_stalled) in self.partitions().items()
            if is_stalled
        ]
        disagreement, patience = self.disagreement, _STALLS_FOR_A_ROLLOUT * self._stall_seconds
        if disagreement is not None and disagreement[1] < time.monotonic() - patience:
            problems.append(disagreement[0])
        return problems

    def partitions(self) -> dict[Partition, tuple[int, bool]]:
        """Return each partition's lag, and whether it is stalled."""
        long_ago = time.monotonic() - self._stall_seconds
        return {
            partition: (max(0, self._ends.get(partition, 0) - position), well_at < long_ago)
            for partition, (position, well_at) in list(self._moving.items())
        }


class WorkerHealth:
    """Of the whole process: its groups, its topics and its way to the brokers."""

    def __init__(self, groups: int, stall_seconds: float) -> None:
        self.groups = [Health(stall_seconds) for _ in range(groups)]
        self.watch: TopicWatch | None = None  # once the worker has connected
        self._stall_seconds = stall_seconds

    def problems(self) -> list[str]:
        return self._find_problems(self._stall_seconds)

    def obstacles(self) -> list[str]:
        """Say why the worker is not ready."""
        problems = self._find_problems(min(self._stall_seconds, _UNREADY_SECONDS))
        return problems + ([] if self._is_serving else ["starting or rebalancing"])

    def samples(self) -> Iterator[Sample]:
        yield Sample("ready", self._is_serving and not self._silence(_UNREADY_SECONDS))
        yield Sample("healthy", not self.problems())
        yield Sample("configuration_conflict", any(group.disagreement for group in self.groups))
        yield Sample("topics_recreated_total", 0 if self.watch is None else self.watch.replacements)
        found = (item for group in self.groups for item in group.partitions().items())
        # Of two groups that read one partition, the one that is worse off is shown.
        for (topic, number), (lag, is_stalled) in dict(sorted(found, key=lambda item: item[1][::-1])).items():
            yield Sample("partition_lag_records", lag, (topic, str(number)))
            yield Sample("partition_stalled", is_stalled, (topic, str(number)))

    @property
    def _is_serving(self) -> bool:
        return all(group.ready for group in self.groups)

    def _find_problems(self, patience: float) -> list[str]:
        causes = self._silence(patience) or ([] if self.watch is None else self.watch.problems)
        return list(dict.fromkeys([*causes, *(text for group in self.groups for text in group.problems())]))

    def _silence(self, patience: float) -> list[str]:
        if self.watch is None or self.watch.answered_at > time.monotonic() - patience:
            return []
        return ["the brokers do not answer: check them, the network and the account with `thalweg check`"]
