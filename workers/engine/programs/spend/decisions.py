"""Follows each decision from its grant to its settlement, which happens once."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from thalweg.models.core.state import StateError
from thalweg.models.core.vocabulary import InputError
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import write_money
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Counters
from thalweg.workers.engine.programs.spend.account import Account
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment
from thalweg.workers.engine.waiting.closed_ids import ClosedIds, SavedIds


class SpendingCounters(msgspec.Struct):
    """What became of a shard's requests and outcomes, since the pipeline was created."""

    granted: int = 0
    told_to_wait: int = 0
    exhausted: int = 0
    requests_overflowed: int = 0
    requests_repeated: int = 0
    settled: int = 0
    settled_at_deadline: int = 0
    costs_assumed: int = 0
    outcomes_repeated: int = 0
    outcomes_clipped: int = 0
    overcharges: int = 0


class Grant(msgspec.Struct, array_like=True, gc=False):
    key: str | None
    arm: str
    reserved: int
    at: int


class _Half(msgspec.Struct, array_like=True, gc=False):
    """The part of an outcome that came first. It is kept apart, since a saved grant cannot change."""

    reward: float | None
    cost: int | None


class SavedDecisions(msgspec.Struct):
    open: list[SavedSegment]
    halves: list[SavedSegment]
    closed: SavedIds


class Overcharge(NamedTuple):
    arm: str | None  # no longer known after the deadline
    reserved: int
    cost: int


class Decisions:
    """Names are ids, made distinct by the key.

    A closed name keeps an amount, in the place of a time of arrival, and whether it missed its deadline:

        not granted                    0            False
        settled by its outcome         reservation  False
        expired, its cost charged      0            True
        expired, its cost assumed      reservation  True
    """

    def __init__(self, accounts: Mapping[str | None, Account], counters: Counters) -> None:
        self.now = 0
        self.counters = SpendingCounters()
        self.open = AgingMap("open", Grant)
        self._halves = AgingMap("halves", _Half)
        self._closed = ClosedIds(counters)
        self._accounts = accounts
        self._slack = 0

    def configure(self, settings: EngineSettings) -> None:
        self._wait = milliseconds(settings.spending.outcome_wait)
        self._closed.configure(settings.max_remembered_ids, self._wait)
        self._nothing_due_before = 0

    def extend_wait(self, slack: int) -> None:
        self._slack, self._nothing_due_before = slack, 0

    def advance(self, now: int) -> None:
        self.now = now
        if now < self._nothing_due_before:
            return
        wait = self._wait + self._slack
        while (oldest := self.open.oldest()) and oldest[1].at + wait <= now:
            self._expire(*oldest)
        self._nothing_due_before = (oldest[1].at if oldest else now) + wait

    def possible_repeats(self, names: list[str]) -> set[str]:
        """Return the few names of a frame for which `is_known` can come true."""
        return self._closed.possible_repeats(names, self.open.index.keys())

    def is_known(self, name: str) -> bool:
        return name in self.open.index or self._closed.find(name) is not None

    def add_refusal(self, name: str) -> None:
        self._closed.add(name, self.now, 0, False)

    def add_outcome(
        self, name: str, key: str | None, reward: float | None, cost: int | None
    ) -> Overcharge | None:
        """The first reward and the first cost count. A cost is charged at once."""
        grant = self.open.get(name)
        if grant is None:
            return self._add_stray(name, key, cost)
        account, new_cost, overcharge = self._accounts[key], cost, None
        if name in self._halves.index and (half := self._halves.get(name)):
            if half.cost is None:
                reward = half.reward
            else:
                cost, new_cost = half.cost, None
            if reward is None or cost is None:
                self.counters.outcomes_repeated += 1
                return None
            self._halves.pop(name)
        if new_cost is not None:
            account.charge(grant.reserved, new_cost)
            if new_cost > grant.reserved:
                overcharge = Overcharge(grant.arm, grant.reserved, new_cost)
        if reward is None or cost is None:
            self._halves.add(name, _Half(reward, cost))
        else:
            self.open.pop(name)
            self.counters.settled += 1
            if account.learn(grant.arm, reward, cost):
                self.counters.outcomes_clipped += 1
            self._closed.add(name, self.now, grant.reserved, False)
        return overcharge

    def flush(self) -> None:
        self._closed.flush()

    def save(self, parts: Parts, everything: bool) -> SavedDecisions:
        grants, halves = self.open.save(parts, everything), self._halves.save(parts, everything)
        return SavedDecisions(grants, halves, self._closed.save(parts, everything))

    def restore(self, saved: SavedDecisions, parts: Mapping[str, bytes]) -> None:
        self.open.restore(saved.open, parts)
        self._halves.restore(saved.halves, parts)
        self._closed.restore(saved.closed, parts)
        reserved: Counter[str | None] = Counter()
        for name, grants in self.open.index.items():
            half = self._halves.get(name)
            if half is None or half.cost is None:
                reserved[grants[name].key] += grants[name].reserved
        if reserved != Counter({key: account.reserved for key, account in self._accounts.items()}):
            raise StateError(
                "the saved ledger is damaged: its open decisions do not add up to what is reserved"
            )

    def _expire(self, name: str, grant: Grant) -> None:
        self.open.pop(name)
        half, account = self._halves.pop(name) or _Half(None, None), self._accounts[grant.key]
        cost, assumed = half.cost, 0
        if cost is None:
            cost = assumed = grant.reserved
            account.charge(grant.reserved, cost)
            self.counters.costs_assumed += 1
        self.counters.settled_at_deadline += 1
        self.counters.outcomes_clipped += account.learn(grant.arm, half.reward or 0.0, cost)
        # The deadline, not the clock, whose steps depend on where frames are cut.
        self._closed.add(name, grant.at + self._wait, assumed, True)

    def _add_stray(self, name: str, key: str | None, cost: int | None) -> Overcharge | None:
        closed = self._closed.find(name)
        if closed is None:
            sought = "this id" if key is None else f"this id and the key {key!r}"
            raise InputError(
                "unknown_id", f"no decision with {sought} is open or remembered: nothing was charged"
            )
        _, reserved, missed = closed
        if not missed:
            if not reserved:
                raise InputError("not_granted", "this request was not granted: nothing was charged")
            self.counters.outcomes_repeated += 1
            return None
        if cost is not None and cost > reserved > 0:
            self._accounts[key].charge(0, cost - reserved)
            self._closed.add(name, self.now, 0, True)
            return Overcharge(None, reserved, cost)
        charge = f"its reservation of {write_money(reserved)}" if reserved else "the cost reported before"
        raise InputError("late_outcome", f"the decision was settled at its deadline, and charged {charge}")
