"""Decides which job is due, from the sample, drift events and earlier jobs. No Kafka and no clock."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from thalweg.schemas.events import DriftEvent
from thalweg.schemas.section import milliseconds
from thalweg.schemas.training import JobStatus, TrainingConfig, Trigger
from thalweg.workers.training.rows.recent import HeldExample, RecentExamples, since

_REMEMBERED_DRIFTS = 100


class Job(NamedTuple):
    status: JobStatus
    rows: Sequence[HeldExample]


class Planner:
    def __init__(self, settings: TrainingConfig) -> None:
        self.sample = RecentExamples(settings.max_rows)
        self._settings = settings
        self._drifts: dict[str, tuple[int, DriftEvent]] = {}

    def note_drift(self, event: DriftEvent, published_at: int) -> None:
        """A worker that recovers publishes some again, and they keep their first time."""
        if event.recurring:
            return
        self._drifts.setdefault(event.event_id, (published_at, event))
        if len(self._drifts) > _REMEMBERED_DRIFTS:
            del self._drifts[min(self._drifts, key=lambda name: self._drifts[name][0])]

    def due(self, statuses: Mapping[str, JobStatus], requests: Iterable[str], now: int) -> Job | None:
        """An interrupted job comes first, then a requested one, then one for a drift, then the schedule."""
        for status in statuses.values():
            if status.state == "interrupted":
                return self._again(status, now)
        for name in requests:
            return _new(name, "command", self.sample.in_order(), now)
        if len(self.sample) < self._settings.min_rows:
            return None
        return self._for_drift(statuses, now) or self._on_schedule(statuses, now)

    def _again(self, status: JobStatus, now: int) -> Job:
        held = self.sample.in_order()
        rows = since(status.onset, held) if status.onset else held
        cause = {name: getattr(status, name) for name in ("drift", "drift_at", "onset")}
        return _new(status.job, status.trigger, rows, now, attempt=status.attempt + 1, **cause)

    def _for_drift(self, statuses: Mapping[str, JobStatus], now: int) -> Job | None:
        """Answer the latest drift that has enough rows behind it, and so every earlier one."""
        earlier = [status for status in statuses.values() if status.trigger == "drift"]
        wait = milliseconds(self._settings.drift_wait)
        if not self._settings.on_drift or any(now < status.started_at + wait for status in earlier):
            return None
        answered = max((status.drift_at or 0 for status in earlier), default=-1)
        waiting = [(at, event) for at, event in self._drifts.values() if at > answered]
        held = self.sample.in_order() if waiting else []
        for at, event in sorted(waiting, key=lambda drift: drift[0])[::-1]:
            name = "drift-" + hashlib.blake2b(event.event_id.encode(), digest_size=6).hexdigest()
            rows = since(event.onset, held)
            if name not in statuses and len(rows) >= self._settings.min_rows:
                return _new(name, "drift", rows, now, drift=event.event_id, drift_at=at, onset=event.onset)
        return None

    def _on_schedule(self, statuses: Mapping[str, JobStatus], now: int) -> Job | None:
        """The interval counts from the last job of any kind, and without new rows there is nothing to do."""
        if self._settings.job_interval is None:
            return None
        last = max(statuses.values(), key=lambda status: status.started_at, default=None)
        if last is not None and now < last.started_at + milliseconds(self._settings.job_interval):
            return None
        job = _new(f"schedule-{now}", "schedule", self.sample.in_order(), now)
        return None if last is not None and last.last_row == job.status.last_row else job


def _new(name: str, trigger: Trigger, rows: Sequence[HeldExample], now: int, **more: Any) -> Job:
    status = JobStatus(
        job=name,
        state="running",
        trigger=trigger,
        attempt=1,
        started_at=now,
        updated_at=now,
        rows=len(rows),
        last_row=rows[-1].event_id if rows else None,
    )
    return Job(replace(status, **more), rows)
