"""The delayed-label join: pairs each row with its label, whichever comes first, once."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, Protocol

import msgspec

from thalweg.models.core.values.reading import as_text
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import UNDRAWN, Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment
from thalweg.workers.engine.waiting.closed_ids import ClosedIds, SavedIds
from thalweg.workers.engine.waiting.settling import SavedSettling, Settling, WaitingLabel


class SavedJoin(msgspec.Struct):
    now: int
    waiting: list[SavedSegment]
    early: list[SavedSegment]
    closed: SavedIds
    held: list[SavedSegment] = []
    settling: SavedSettling = msgspec.field(default_factory=SavedSettling)


class Asking(Protocol):
    """Whoever asks for some of the labels."""

    def offer(self, row: Row) -> None:
        """The row has come without its label."""

    def draw(self) -> None:
        """Decide now on all rows that were offered."""

    def note_end(self, row: Row, label: str | None) -> None: ...

    def note_dropped(self) -> None: ...


class Join:
    """Names are ids, made distinct by the model's key. `learn` is called with each row and its label.

    Where silence is a label, the labels that are sent come sooner than the others. Learning them at once
    would inflate their class, so each is held until the earlier rows of its key have been learned.
    """

    def __init__(self, context: Context, learn: Callable[[Row, str], None], asking: Asking) -> None:
        self.now = 0
        self._context = context
        self._counters = context.counters
        self._learn = learn
        self._asking = asking
        # Offered the name and text of each label whose wait for its row is over.
        self.claim_unmatched: Callable[[str, str], bool] = lambda name, label: False
        # Told of each label, and of when it found its row, which may be before its turn to be learned.
        self.on_joined: Callable[[Row, str, int], None] | None = None
        self._waiting = AgingMap("waiting", Row)
        self._early = AgingMap("early", WaitingLabel)
        self._settling = Settling()
        self._held = AgingMap("held", str)  # Their rows stay among the waiting.
        # If rows are learned in turn, the names of each key's waiting ones.
        self._turns: dict[str | None, deque[str]] = {}
        self._retired: Counter[str] = Counter()  # names in those lines whose rows left out of turn
        self._waiting_bytes = 0
        self._delays: list[int] = []
        self._closed = ClosedIds(context.counters)
        self._in_turn = False
        self._slack = 0
        self.configure()

    @property
    def pending(self) -> int:
        return len(self._waiting.index)

    @property
    def labels_held(self) -> int:
        """Those that have come, and wait for their turn or for a correction."""
        return len(self._held.index) + len(self._settling.first.index)

    def configure(self) -> None:
        settings = self._context.settings
        self._settle = 0 if settings.label_settle is None else milliseconds(settings.label_settle)
        # A label that comes at the last moment still needs its row when it has settled.
        self.wait = milliseconds(settings.label_wait) + self._settle
        self._default_label = as_text(settings.default_label)
        self._asks = settings.labelling is not None
        self._max_pending = settings.max_pending
        self._max_pending_bytes = settings.max_pending_megabytes * 1_000_000
        self._closed.configure(settings.max_remembered_ids, self.wait)
        self._nothing_due_before = 0
        self._has_warned = False
        if self._in_turn != (self._default_label is not None and not settings.first_rules):
            self._in_turn = not self._in_turn
            self._line_up()

    def extend_wait(self, slack: int) -> None:
        self._slack, self._nothing_due_before = slack, 0

    def advance(self, now: int) -> None:
        """Move the clock forward, and end the waits that are over, in the order of their ends."""
        if now >= self._nothing_due_before:
            settling, settle = self._settling, self._settle + self._slack
            while (first := settling.first.oldest()) and (due := first[1].arrived + settle) <= now:
                self._expire(max(due, self.now))
                self._join_settled(first[0])
            self._expire(now)
            oldest = (self._waiting.oldest(), self._early.oldest())
            due = min([now, *(item[1].arrived for item in oldest if item)]) + self.wait + self._slack
            self._nothing_due_before = min(due, first[1].arrived + settle) if first else due
        self.now = now

    def possible_repeats(self, names: list[str]) -> set[str]:
        """Of the rows about to come, only these need `is_repeat`."""
        return self._closed.possible_repeats(names, self._waiting.index.keys())

    def has_seen(self, name: str) -> bool:
        """Say whether a row of this name came within the wait."""
        if row := self._waiting.get(name):
            return not self._slack or self.now < row.arrived + self.wait
        closed = self._closed.find(name)
        return closed is not None and self.now < closed[1] + self.wait

    def is_repeat(self, name: str, carried_label: str | None) -> bool:
        """Like `has_seen`, for a row that has come. If so it is counted, and may still correct a label."""
        seen = self.has_seen(name)
        self._counters.rows_repeated += seen
        if seen:
            self.correct(name, carried_label)
        return seen

    def remembers(self, name: str) -> bool:
        return name in self._waiting.index or self._closed.find(name) is not None

    def correct(self, name: str, label: str | None, is_open: bool = False) -> None:
        """Take the label of a row that has come again. An open one is yet to be given to `add_row`."""
        lacks_label = is_open or (name in self._waiting.index and name not in self._held.index)
        is_wanted = lacks_label and not self._context.settings.strict_values
        if label is not None and (is_wanted or name in self._settling.first.index):
            self.add_label(name, label)

    def strays(self) -> tuple[int, str | None, str | None]:
        """How many labels wait for a row, with the names of the oldest of them and of the oldest row."""
        label, row = self._early.oldest(), self._waiting.oldest()
        return len(self._early.index), label and label[0], row and row[0]

    def add_row(self, name: str, row: Row, carried_label: str | None) -> None:
        """Take a row that has been predicted and is no repeat."""
        label = carried_label
        if self._slack and name in self._waiting.index:
            self._retire(name)
        if name in self._early.index and (early := self._early.pop(name)):
            self._counters.labels_repeated += carried_label is not None
            label, carried_label = early.label, None
        must_settle = self._settle and carried_label is not None
        if label is not None and not must_settle and row.key not in self._turns:
            self._delays.append(0)
            if self.on_joined is not None:
                self.on_joined(row, label, self.now)
            self._learn(row, label)
            self.close(name, row.arrived)
            return
        if self._asks and label is None and name not in self._settling.first.index:
            self._asking.offer(row)
        self._waiting.add(name, row)
        self._waiting_bytes += len(row.values)
        if self._in_turn:
            self._turns.setdefault(row.key, deque()).append(name)
        if label is not None and must_settle:
            self.add_label(name, label)
        elif label is not None:
            self._join(name, label, self.now)
        while len(self._waiting.index) > self._max_pending or self._waiting_bytes > self._max_pending_bytes:
            self._make_room()

    def add_label(self, name: str, label: str) -> None:
        settling = self._settling.first
        if name in settling.index:
            is_changed = self._settling.correct(name, label)
            self._counters.labels_corrected += is_changed
            self._counters.labels_repeated += not is_changed
        elif not self._settle:
            self._join(name, label, self.now)
        else:
            settling.add(name, WaitingLabel(self.now, label, self._slack))
            self._nothing_due_before = min(self._nothing_due_before, self.now + self._settle)
            while len(settling.index) > self._max_pending and (oldest := settling.oldest()):
                self._counters.labels_overflowed += 1
                self._join_settled(oldest[0])

    def close(self, name: str, arrived: int, missed: bool = False) -> None:
        """Remember a row that waits for no label, or no longer."""
        self._closed.add(name, self.now, arrived, missed)

    def drop_all_unasked(self) -> None:
        """For a replay, which knows that it will send none of their labels."""
        while self._drop_unasked():
            pass

    def waiting_labels(self) -> Iterator[str]:
        yield from (early.label for _, early in self._early.items())
        yield from (label for _, label in chain(self._settling.labels(), self._held.items()))

    def revise_rows(self, revise: Callable[[list[Row]], None]) -> None:
        self._waiting_bytes = 0
        for rows in self._waiting.revise():
            revise(rows)
            self._waiting_bytes += sum(len(row.values) for row in rows)

    def drop_labels(self, labels: set[str]) -> None:
        """A row that has joined its label goes with it, since it must not be taken for a silent one."""
        for name in [name for name, early in self._early.items() if early.label in labels]:
            self._early.pop(name)
        for name in [name for name, label in self._settling.labels() if label in labels]:
            self._settling.pop(name)
        for name in [name for name, label in self._held.items() if label in labels]:
            self._held.pop(name)
            if row := self._waiting.pop(name):
                self._waiting_bytes -= len(row.values)
        if self._in_turn:
            self._line_up()  # No label has become due: each key's oldest row had none, and is still there.

    def keep_only(self, share: Share) -> None:
        """Closed ids are hashes, which tell no key. The others' do no harm."""
        for entries in (self._waiting, self._early, self._held):
            entries.keep_only(share.has_name)
        self._settling.keep_only(share)

    def flush(self) -> list[int]:
        """Return how long the rows waited that have been labelled since the last call."""
        self._closed.flush()
        delays, self._delays = self._delays, []
        return delays

    def save(self, parts: Parts, everything: bool) -> SavedJoin:
        waiting, early, held = (x.save(parts, everything) for x in (self._waiting, self._early, self._held))
        closed, settling = self._closed.save(parts, everything), self._settling.save(parts, everything)
        return SavedJoin(self.now, waiting, early, closed, held, settling)

    def restore(self, saved: SavedJoin, parts: Mapping[str, bytes]) -> None:
        self.now = saved.now
        self._waiting.restore(saved.waiting, parts)
        self._waiting_bytes = sum(len(row.values) for _, row in self._waiting.items())
        self._early.restore(saved.early, parts)
        self._closed.restore(saved.closed, parts)
        self._held.restore(saved.held, parts)
        self._settling.restore(saved.settling, parts)
        if self._in_turn:
            self._line_up()

    def _join(self, name: str, label: str, arrived: int) -> None:
        row = self._waiting.get(name) if self._in_turn else self._waiting.pop(name)
        if row is None or name in self._held.index:
            self._keep_if_early(name, label, arrived)
            return
        self._delays.append(arrived - row.arrived)
        if row.weight == UNDRAWN or row.is_asked is not None:
            self._asking.note_end(row, label)
        if self.on_joined is not None:
            self.on_joined(row, label, self.now)
        if self._in_turn:
            self._held.add(name, label)
            self._learn_in_turn(row.key)
        else:
            self._waiting_bytes -= len(row.values)
            self._learn(row, label)
        self._closed.add(name, self.now, row.arrived, False)

    def _join_settled(self, name: str) -> None:
        if settled := self._settling.pop(name):
            self._join(name, settled.label, settled.arrived)

    def _keep_if_early(self, name: str, label: str, arrived: int) -> None:
        closed_at, _, missed = self._closed.find(name) or (None, None, False)
        is_known = name in self._early.index or name in self._held.index
        if missed:
            self._counters.labels_late += 1
        elif is_known or (closed_at is not None and self.now < closed_at + self.wait):
            self._counters.labels_repeated += 1
        else:
            self._counters.labels_early += 1
            # Its timestamp may be wrong, and then its row can be anywhere in the rest of a backlog.
            self._early.add(name, WaitingLabel(max(arrived, self._context.heard_at), label))
            while len(self._early.index) > self._max_pending:
                self._early.pop_oldest()
                self._counters.labels_overflowed += 1

    def _learn_in_turn(self, key: str | None) -> None:
        """Afterwards no key's oldest row has a label, and so the oldest of all has none either."""
        turns = self._turns[key]
        while turns and (turns[0] in self._held.index or turns[0] in self._retired):
            name = turns.popleft()
            if name not in self._retired:
                self._learn_held(name)
            elif others := self._retired.pop(name) - 1:
                self._retired[name] = others
        if not turns:
            del self._turns[key]

    def _learn_held(self, name: str) -> None:
        row, label = self._waiting.pop(name), self._held.pop(name)
        assert row is not None
        assert label is not None
        self._waiting_bytes -= len(row.values)
        self._learn(row, label)

    def _line_up(self) -> None:
        self._turns, self._retired = {}, Counter()
        for name, row in list(self._waiting.items()):
            if self._in_turn:
                self._turns.setdefault(row.key, deque()).append(name)
            elif name in self._held.index:
                self._learn_held(name)

    def _expire(self, now: int) -> None:
        self.now = now
        for name, row in self._expired(self._waiting):
            settling = self._settling.first.get(name)
            if settling and settling.arrived - settling.slack < row.arrived + self.wait - self._settle:
                self._join_settled(name)  # The time to settle was longer than the row can stay.
            else:
                self._end_wait(*self._waiting.pop_oldest())
        for name, early in self._expired(self._early):
            self._early.pop(name)
            self._counters.labels_unmatched += not self.claim_unmatched(name, early.label)

    def _retire(self, name: str) -> None:
        """Only the slack has kept this row, and now its id is used again."""
        self._join_settled(name)
        if (row := self._waiting.get(name)) is None:
            return  # Its label was settling, and has been learned.
        if name in self._held.index:
            self._learn_held(name)
            self._leave_line(name, row.key)
        else:
            self._waiting.pop(name)
            self._end_wait(name, row)

    def _end_wait(self, name: str, row: Row) -> None:
        self._counters.rows_expired += self._default_label is None
        self._counters.rows_defaulted += self._default_label is not None
        self._give_up(name, row, self._default_label)

    def _expired(self, entries: AgingMap[Any]) -> Iterator[tuple[str, Any]]:
        """The caller must remove each."""
        while (oldest := entries.oldest()) and oldest[1].arrived + self.wait + self._slack <= self.now:
            yield oldest

    def _make_room(self) -> None:
        """Dropping the silent rows alone would leave the model only the labels that were sent."""
        if (oldest := self._waiting.oldest()) and oldest[0] in self._settling.first.index:
            self._counters.labels_overflowed += 1
            self._join_settled(oldest[0])
            return
        if self._slack and oldest and oldest[1].arrived + self.wait <= self.now:
            self._end_wait(*self._waiting.pop_oldest())  # It has had the wait that the limits allow for.
            return
        if self._asks and self._default_label is None and self._drop_unasked():
            return
        self._counters.rows_overflowed += 1
        self._give_up(*self._waiting.pop_oldest(), self._default_label if self._in_turn else None)
        if self._in_turn and not self._has_warned:
            self._has_warned = True
            self._context.outputs.warnings.append(
                "more rows wait than max_pending or max_pending_megabytes allows, so the oldest get the "
                "default_label before label_wait is over: raise those limits"
            )

    def _drop_unasked(self) -> bool:
        """Most likely nobody will label such a row, so it must not push out one that has been paid for."""
        while found := self._waiting.oldest_that(_may_be_unasked):
            name, row = found
            if row.weight == UNDRAWN:
                self._asking.draw()
            elif name in self._settling.first.index:
                self._counters.labels_overflowed += 1
                self._join_settled(name)
                return True
            else:
                self._waiting.pop(name)
                self._asking.note_dropped()
                self._give_up(name, row, None)
                return True
        return False

    def _give_up(self, name: str, row: Row, label: str | None) -> None:
        """End the wait of a row that has been taken from the waiting."""
        if row.weight == UNDRAWN or row.is_asked:
            self._asking.note_end(row, None)
        self._waiting_bytes -= len(row.values)
        if label is not None:
            if self.on_joined is not None:
                self.on_joined(row, label, min(self.now, row.arrived + self.wait))
            self._learn(row, label)
        self.close(name, row.arrived, missed=True)
        if self._in_turn:
            self._leave_line(name, row.key)

    def _leave_line(self, name: str, key: str | None) -> None:
        if (turns := self._turns[key])[0] == name:
            turns.popleft()
        else:
            self._retired[name] += 1  # Finding it in a long line would be slow.
        self._learn_in_turn(key)


def _may_be_unasked(row: Row) -> bool:
    return row.weight <= 0
