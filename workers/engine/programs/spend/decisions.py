"""Follows each decision from its grant to its settlement, and to its corrections."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy

import msgspec

from thalweg.models.bandits.campaign.policy import CampaignPolicy, Pull
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import InputError
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import write_money
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Counters
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.programs.spend.account import Account
from thalweg.workers.engine.programs.spend.bookings import Booking, Excess
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment
from thalweg.workers.engine.waiting.closed_ids import ClosedIds, SavedIds

_PAST_CORRECTING = -1
_ABANDONED = "a decision was dropped before its reward_wait was over: raise max_pending, or wait less"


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
    paced: int = 0
    none_eligible: int = 0
    fields_ignored: int = 0
    declined: int = 0
    corrections: int = 0
    corrections_uncharged: int = 0
    rewards_late: int = 0
    rewards_abandoned: int = 0


class Grant(msgspec.Struct, array_like=True, gc=False):
    key: str | None
    arm: str
    reserved: int
    at: int
    pull: Pull | None = None  # None under the published policy


class _Half(msgspec.Struct, array_like=True, gc=False):
    """The part of an outcome that came first. It is kept apart, since a saved grant cannot change."""

    reward: float | None
    cost: int | None


class SavedDecisions(msgspec.Struct):
    open: list[SavedSegment]
    halves: list[SavedSegment]
    closed: SavedIds
    begun: list[SavedSegment] = []
    settled: list[SavedSegment] = []
    period: int = 0


class Decisions:
    """Names are ids, made distinct by the key.

    A closed name keeps an amount, in the place of a time of arrival, and whether it missed its deadline:

        not granted                    0            False
        settled by its outcome         reservation  False
        expired, its cost charged      0            True
        expired, its cost assumed      reservation  True
        of the campaign policy         -1           True

    A decision keeps the rules of the policy that granted it.
    """

    def __init__(
        self, accounts: Mapping[str | None, Account], counters: Counters, warn: Callable[[int, str], None]
    ) -> None:
        self.now = 0
        self._warn = warn
        self.counters = SpendingCounters()
        self.open = AgingMap("open", Grant)
        self._halves = AgingMap("halves", _Half)
        self._begun = AgingMap("begun", Booking)  # open, with half of an outcome
        self._settled = AgingMap("settled", Booking)  # and still to be corrected
        self.period = 0  # changes at each renewal
        self._closed = ClosedIds(counters)
        self._accounts = accounts
        self._slack = 0

    def configure(self, settings: EngineSettings) -> None:
        spending = settings.spending
        self._wait = milliseconds(spending.outcome_wait)
        reward_wait = self._reward_wait = milliseconds(spending.reward_wait or spending.outcome_wait)
        self._memory = max(self._wait, reward_wait) + milliseconds(spending.correction_wait)
        self._last_reward_age = reward_wait if spending.reward_wait else self._memory
        self._max_settled = settings.max_pending
        self._closed.configure(settings.max_remembered_ids, self._wait)
        self._nothing_due_before = 0

    def keep_only(self, share: Share) -> None:
        for entries in (self.open, self._halves, self._begun, self._settled):
            entries.keep_only(share.has_name)
        if not share.keeps_history:
            self.counters = SpendingCounters()

    def extend_wait(self, slack: int) -> None:
        self._slack, self._nothing_due_before = slack, 0

    @property
    def aging_now(self) -> float:
        """The time by which a pull ages. Its reward may not be to blame for an outage."""
        return float(self.now - self._slack)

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
        self._settled.pop(name)
        self._closed.add(name, self.now, 0, False)

    def add_grant(self, name: str, grant: Grant) -> None:
        self._settled.pop(name)  # of a request whose id has been forgotten
        self.open.add(name, grant)

    def add_outcome(
        self, name: str, key: str | None, reward: float | None, cost: int | None, declined: bool = False
    ) -> Excess | None:
        """A cost is charged at once. A decline comes with a reward and a cost of 0."""
        grant = self.open.get(name)
        if grant is None:
            booking = self._settled.get(name)
            if booking is None or booking.at + self._memory <= self.aging_now:
                return self._add_stray(name, key, cost)
        elif grant.pull is None:
            return self._add_first_values(name, grant, reward, cost)
        else:
            booking = self._begun.get(name) or _booking_of(grant, grant.pull)
        excess = None
        if declined:
            if booking.declined:
                self.counters.outcomes_repeated += 1
                return None
            self._decline(booking)
        else:
            reward, cost = self._news(booking, reward, cost)
            if reward is None and cost is None:
                return None
            excess = self._revise(booking, reward, cost)
        # What has been saved cannot change, so it is added anew. The map tells that by its identity.
        booking = copy(booking)
        (self._settled if grant is None else self._begun).pop(name)
        if grant is None:
            self._settled.add(name, booking)
        elif booking.reward is None or booking.cost is None:
            self._begun.add(name, booking)
        else:
            self.open.pop(name)
            self.counters.settled += 1
            self._keep_for_corrections(name, booking, self.now)
        return excess

    def _news(
        self, booking: Booking, reward: float | None, cost: int | None
    ) -> tuple[float | None, int | None]:
        """Leave out what is known already, and a reward that is too late."""
        reward, cost = None if reward == booking.reward else reward, None if cost == booking.cost else cost
        if reward is not None and booking.at + self._last_reward_age <= self.aging_now:
            if cost is None:
                raise InputError("late_outcome", "the reward came after reward_wait, and was not counted")
            self.counters.rewards_late += 1
            return None, cost
        self.counters.outcomes_repeated += reward is None and cost is None
        return reward, cost

    def _revise(self, booking: Booking, reward: float | None, cost: int | None) -> Excess | None:
        account, excess = self._accounts[booking.key], None
        self.counters.corrections += (reward is not None and booking.reward is not None) or (
            cost is not None and booking.charged is not None
        )
        if cost is not None:
            excess, booking.cost = booking.charge(account, cost, self.period), cost
        if reward is not None:
            account.reward += reward - (booking.reward or 0.0)
            booking.reward = reward
        if booking.declined:  # The pull was made after all.
            booking.declined, reward, cost = False, booking.reward, booking.cost
        account.changed = True
        if isinstance(account.policy, CampaignPolicy):
            self.counters.outcomes_clipped += account.policy.report(
                booking.pull, self.aging_now, reward, cost
            )
        return excess

    def _decline(self, booking: Booking) -> None:
        account = self._accounts[booking.key]
        booking.charge(account, 0, self.period)
        account.reward -= booking.reward or 0.0
        booking.reward, booking.cost, booking.declined = 0.0, 0, True
        self.counters.declined += 1
        if isinstance(account.policy, CampaignPolicy):
            account.policy.decline(booking.pull)

    def _keep_for_corrections(self, name: str, booking: Booking, now: int) -> None:
        """The oldest are dropped only here, so that which they are cannot depend on the clock's steps."""
        self._closed.add(name, now, _PAST_CORRECTING, True)
        self._settled.add(name, booking)
        aging_now = now - self._slack
        while oldest := self._settled.oldest():
            dropped = oldest[1]
            if len(self._settled.index) <= self._max_settled and dropped.at + self._memory > aging_now:
                break
            self._settled.pop(oldest[0])
            if dropped.at + self._reward_wait > aging_now and not dropped.reward:
                account = self._accounts[dropped.key]
                if dropped.reward is None:
                    self.counters.rewards_abandoned += 1
                    self._warn(self.counters.rewards_abandoned, _ABANDONED)
                if isinstance(account.policy, CampaignPolicy) and account.policy.close(dropped.pull):
                    account.changed = True

    def _add_first_values(
        self, name: str, grant: Grant, reward: float | None, cost: int | None
    ) -> Excess | None:
        """Under the published policy, the first reward and the first cost count."""
        account, new_cost, overcharge = self._accounts[grant.key], cost, None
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
                overcharge = Excess(
                    "overcharge", grant.arm, grant.reserved, new_cost, new_cost - grant.reserved
                )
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
        begun, settled = self._begun.save(parts, everything), self._settled.save(parts, everything)
        return SavedDecisions(
            grants, halves, self._closed.save(parts, everything), begun, settled, self.period
        )

    def restore(self, saved: SavedDecisions, parts: Mapping[str, bytes]) -> None:
        self.open.restore(saved.open, parts)
        self._halves.restore(saved.halves, parts)
        self._closed.restore(saved.closed, parts)
        self._begun.restore(saved.begun, parts)
        self._settled.restore(saved.settled, parts)
        self.period = saved.period
        reserved: Counter[str | None] = Counter()
        for name, grants in self.open.index.items():
            half = self._halves.get(name) or self._begun.get(name)
            if half is None or half.cost is None:
                reserved[grants[name].key] += grants[name].reserved
        if reserved != Counter({key: account.reserved for key, account in self._accounts.items()}):
            raise StateError(
                "the saved ledger is damaged: its open decisions do not add up to what is reserved"
            )

    def _expire(self, name: str, grant: Grant) -> None:
        self.open.pop(name)
        self.counters.settled_at_deadline += 1
        if grant.pull is not None:
            booking = self._begun.pop(name) or _booking_of(grant, grant.pull)
            if booking.cost is None:
                self._revise(booking, None, grant.reserved)
                self.counters.costs_assumed += 1
            self._keep_for_corrections(name, booking, grant.at + self._wait)
            return
        half, account = self._halves.pop(name) or _Half(None, None), self._accounts[grant.key]
        cost, assumed = half.cost, 0
        if cost is None:
            cost = assumed = grant.reserved
            account.charge(grant.reserved, cost)
            self.counters.costs_assumed += 1
        self.counters.outcomes_clipped += account.learn(grant.arm, half.reward or 0.0, cost)
        # The deadline, not the clock, whose steps depend on where frames are cut.
        self._closed.add(name, grant.at + self._wait, assumed, True)

    def _add_stray(self, name: str, key: str | None, cost: int | None) -> Excess | None:
        closed = self._closed.find(name)
        if closed is None:
            sought = "this id" if key is None else f"this id and the key {key!r}"
            raise InputError(
                "unknown_id", f"no decision with {sought} is open or remembered: nothing was charged"
            )
        _, reserved, missed = closed
        if reserved == _PAST_CORRECTING:
            raise InputError(
                "late_outcome", "the decision is past correction_wait, or max_pending later ones have settled"
            )
        if not missed:
            if not reserved:
                raise InputError("not_granted", "this request was not granted: nothing was charged")
            self.counters.outcomes_repeated += 1
            return None
        if cost is not None and cost > reserved > 0:
            self._accounts[key].charge(0, cost - reserved)
            self._closed.add(name, self.now, 0, True)
            return Excess("overcharge", None, reserved, cost, cost - reserved)
        charge = f"its reservation of {write_money(reserved)}" if reserved else "the cost reported before"
        raise InputError("late_outcome", f"the decision was settled at its deadline, and charged {charge}")


def _booking_of(grant: Grant, pull: Pull) -> Booking:
    return Booking(grant.key, grant.reserved, grant.at, copy(pull))
