"""The delayed-label join: pairs each row with its label, whichever comes first, once."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from thalweg.models.core.vocabulary import as_text
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Counters, Row
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment
from thalweg.workers.engine.waiting.closed_ids import ClosedIds, SavedIds


class _EarlyLabel(msgspec.Struct, array_like=True, gc=False):
    arrived: int
    label: str


class SavedJoin(msgspec.Struct):
    now: int
    waiting: list[SavedSegment]
    early: list[SavedSegment]
    closed: SavedIds


class Join:
    """Names are ids, made distinct by the model's key. `learn` is called with each row and its label."""

    def __init__(
        self, settings: EngineSettings, counters: Counters, learn: Callable[[Row, str], None]
    ) -> None:
        self.now = 0
        self._counters = counters
        self._learn = learn
        # Offered the name and text of each label whose wait for its row is over.
        self.claim_unmatched: Callable[[str, str], bool] = lambda name, label: False
        self._waiting = AgingMap("waiting", Row)
        self._early = AgingMap("early", _EarlyLabel)
        self._waiting_bytes = 0
        self._delays: list[int] = []
        self._closed = ClosedIds(counters)
        self.configure(settings)

    @property
    def pending(self) -> int:
        return len(self._waiting.index)

    def configure(self, settings: EngineSettings) -> None:
        self._wait = milliseconds(settings.label_wait)
        self._default_label = as_text(settings.default_label)
        self._max_pending = settings.max_pending
        self._max_pending_bytes = settings.max_pending_megabytes * 1_000_000
        self._closed.configure(settings.max_remembered_ids, self._wait)
        self._nothing_due_before = 0

    def advance(self, now: int) -> None:
        """Move the clock forward, and end the waits that are over."""
        self.now = now
        if now >= self._nothing_due_before:
            for name, row in self._take_expired(self._waiting):
                self._give_up(name, row)
            for name, early in self._take_expired(self._early):
                self._counters.labels_unmatched += not self.claim_unmatched(name, early.label)
            oldest = (self._waiting.oldest(), self._early.oldest())
            self._nothing_due_before = (
                min((item[1].arrived for item in oldest if item), default=now) + self._wait
            )

    def possible_repeats(self, names: list[str]) -> set[str]:
        """Of the rows about to come, only these need `is_repeat`."""
        return self._closed.possible_repeats(names, self._waiting.index.keys())

    def has_seen(self, name: str) -> bool:
        """Say whether a row of this name came within the wait."""
        if name in self._waiting.index:
            return True
        closed = self._closed.find(name)
        return closed is not None and self.now < closed[1] + self._wait

    def is_repeat(self, name: str) -> bool:
        """Like `has_seen`, for a row that has come, which is counted if so."""
        seen = self.has_seen(name)
        self._counters.rows_repeated += seen
        return seen

    def add_row(self, name: str, row: Row, carried_label: str | None) -> None:
        """Take a row that has been predicted and is no repeat."""
        label = carried_label
        if name in self._early.index and (early := self._early.pop(name)):
            self._counters.labels_repeated += carried_label is not None
            label = early.label
        if label is not None:
            self._delays.append(0)
            self._learn(row, label)
            self.close(name, row.arrived)
            return
        self._waiting.add(name, row)
        self._waiting_bytes += len(row.values)
        while len(self._waiting.index) > self._max_pending or self._waiting_bytes > self._max_pending_bytes:
            oldest_name, oldest = self._waiting.pop_oldest()
            self._waiting_bytes -= len(oldest.values)
            self._counters.rows_overflowed += 1
            self.close(oldest_name, oldest.arrived, missed=True)

    def add_label(self, name: str, label: str) -> None:
        row = self._waiting.pop(name)
        if row is not None:
            self._waiting_bytes -= len(row.values)
            self._delays.append(self.now - row.arrived)
            self._learn(row, label)
            self._closed.add(name, self.now, row.arrived, False)
            return
        closed_at, _, missed = self._closed.find(name) or (None, None, False)
        if missed:
            self._counters.labels_late += 1
        elif name in self._early.index or (closed_at is not None and self.now < closed_at + self._wait):
            self._counters.labels_repeated += 1
        else:
            self._counters.labels_early += 1
            self._early.add(name, _EarlyLabel(self.now, label))
            while len(self._early.index) > self._max_pending:
                self._early.pop_oldest()
                self._counters.labels_overflowed += 1

    def close(self, name: str, arrived: int, missed: bool = False) -> None:
        """Remember a row that waits for no label, or no longer."""
        self._closed.add(name, self.now, arrived, missed)

    def flush(self) -> list[int]:
        """Return how long the rows waited that have been labelled since the last call."""
        self._closed.flush()
        delays, self._delays = self._delays, []
        return delays

    def save(self, parts: Parts, everything: bool) -> SavedJoin:
        waiting, early = self._waiting.save(parts, everything), self._early.save(parts, everything)
        return SavedJoin(self.now, waiting, early, self._closed.save(parts, everything))

    def restore(self, saved: SavedJoin, parts: Mapping[str, bytes]) -> None:
        self.now = saved.now
        self._waiting.restore(saved.waiting, parts)
        self._waiting_bytes = sum(len(entries[name].values) for name, entries in self._waiting.index.items())
        self._early.restore(saved.early, parts)
        self._closed.restore(saved.closed, parts)

    def _take_expired(self, entries: AgingMap[Any]) -> Iterator[tuple[str, Any]]:
        while (oldest := entries.oldest()) and oldest[1].arrived + self._wait <= self.now:
            yield entries.pop_oldest()

    def _give_up(self, name: str, row: Row) -> None:
        self._waiting_bytes -= len(row.values)
        if self._default_label is None:
            self._counters.rows_expired += 1
        else:
            self._counters.rows_defaulted += 1
            self._learn(row, self._default_label)
        self.close(name, row.arrived, missed=True)
