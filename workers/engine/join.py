"""The delayed-label join: pairs each row with its label, whichever comes first, once."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from thalweg.models.vocabulary import as_text
from thalweg.schemas.config import EngineSettings, milliseconds
from thalweg.workers.engine.aging_map import AgingMap, Parts, SavedSegment
from thalweg.workers.engine.rows import Counters, Row


class _EarlyLabel(msgspec.Struct, array_like=True, gc=False):
    arrived: int
    label: str


class _Closed(msgspec.Struct, array_like=True, gc=False):
    """An id whose row has left the join, kept to recognise repeats and late labels."""

    arrived: int  # in the map of closed ids
    row_arrived: int


class SavedJoin(msgspec.Struct):
    now: int
    maps: list[list[SavedSegment]]


class Join:
    """Names are ids, made distinct by the model's key. `learn` is called with each row and its label."""

    def __init__(
        self, settings: EngineSettings, counters: Counters, learn: Callable[[Row, str], None]
    ) -> None:
        self.now = 0
        self._counters = counters
        self._learn = learn
        self._waiting = AgingMap("waiting", Row)
        self._early = AgingMap("early", _EarlyLabel)
        self._labelled = AgingMap("labelled", _Closed)
        # Not aged by the clock, so that a label counts as late however late it is.
        self._missed = AgingMap("missed", _Closed)
        self._maps: list[AgingMap[Any]] = [self._waiting, self._early, self._labelled, self._missed]
        self.configure(settings)

    @property
    def pending(self) -> int:
        return len(self._waiting.index)

    def configure(self, settings: EngineSettings) -> None:
        self._wait = milliseconds(settings.label_wait)
        self._default_label = as_text(settings.default_label)
        self._max_pending = settings.max_pending
        self._max_remembered = settings.max_remembered_ids
        self._nothing_due_before = 0

    def advance(self, now: int) -> None:
        """Move the clock forward, and end the waits that are over."""
        self.now = now
        if now >= self._nothing_due_before:
            self._expire()

    def is_repeat(self, name: str) -> bool:
        """Say, and count, whether a row of this name came within the wait."""
        if name not in self._waiting.index:
            if name not in self._labelled.index and name not in self._missed.index:
                return False
            closed = self._labelled.get(name) or self._missed.get(name)
            if closed is not None and self.now >= closed.row_arrived + self._wait:
                return False
        self._counters.rows_repeated += 1
        return True

    def add_row(self, name: str, row: Row, carried_label: str | None) -> None:
        """Take a row that has been predicted and is no repeat."""
        if name in self._labelled.index or name in self._missed.index:
            self._labelled.pop(name)
            self._missed.pop(name)
        label = carried_label
        if name in self._early.index and (early := self._early.pop(name)):
            self._counters.labels_repeated += carried_label is not None
            label = early.label
        if label is not None:
            self._learn(row, label)
            self._close(self._labelled, name, row.arrived)
            return
        self._waiting.add(name, row)
        while len(self._waiting.index) > self._max_pending:
            oldest_name, oldest = _pop_oldest(self._waiting)
            self._counters.rows_overflowed += 1
            self._close(self._missed, oldest_name, oldest.arrived)

    def remember(self, name: str) -> None:
        """Note a row that expects no label, so that a repeat of it is recognised."""
        self._labelled.pop(name)
        self._close(self._labelled, name, self.now)

    def add_label(self, name: str, label: str) -> None:
        row = self._waiting.pop(name)
        if row is not None:
            self._learn(row, label)
            self._close(self._labelled, name, row.arrived)
        elif name in self._labelled.index or name in self._early.index:
            self._counters.labels_repeated += 1
        elif name in self._missed.index:
            self._counters.labels_late += 1
        else:
            self._counters.labels_early += 1
            self._early.add(name, _EarlyLabel(self.now, label))
            while len(self._early.index) > self._max_pending:
                _pop_oldest(self._early)
                self._counters.labels_overflowed += 1

    def save(self, parts: Parts, everything: bool) -> SavedJoin:
        return SavedJoin(self.now, [entries.save(parts, everything) for entries in self._maps])

    def restore(self, saved: SavedJoin, parts: Mapping[str, bytes]) -> None:
        self.now = saved.now
        for entries, segments in zip(self._maps, saved.maps, strict=True):
            entries.restore(segments, parts)

    def _close(self, closed: AgingMap[_Closed], name: str, row_arrived: int) -> None:
        closed.add(name, _Closed(self.now, row_arrived))
        while len(closed.index) > self._max_remembered:
            _, forgotten = _pop_oldest(closed)
            self._counters.ids_forgotten += self.now < forgotten.arrived + self._wait

    def _expire(self) -> None:
        earliest = self.now
        for entries in (self._waiting, self._early, self._labelled):
            while oldest := entries.oldest():
                name, entry = oldest
                if entry.arrived + self._wait > self.now:
                    earliest = min(earliest, entry.arrived)
                    break
                entries.pop(name)
                if isinstance(entry, Row):
                    self._give_up(name, entry)
                elif isinstance(entry, _EarlyLabel):
                    self._counters.labels_unmatched += 1
        self._nothing_due_before = earliest + self._wait

    def _give_up(self, name: str, row: Row) -> None:
        if self._default_label is None:
            self._counters.rows_expired += 1
        else:
            self._counters.rows_defaulted += 1
            self._learn(row, self._default_label)
        self._close(self._missed, name, row.arrived)


def _pop_oldest(entries: AgingMap[Any]) -> tuple[str, Any]:
    oldest = entries.oldest()
    assert oldest is not None
    entries.pop(oldest[0])
    return oldest
