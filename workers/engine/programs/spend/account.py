"""One key's money and its bandit. All amounts are in millionths, the bandit's costs too."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import msgspec

from thalweg.models.bandits.campaign.policy import CampaignPolicy, SavedCampaign
from thalweg.models.bandits.policy import Policy, SavedPolicy
from thalweg.models.bandits.settings import CampaignSettings, Ranges
from thalweg.models.core.state import StateError
from thalweg.schemas.money import write_money
from thalweg.workers.engine.waiting.ledger import Ledger
from thalweg.workers.engine.waiting.pacing import Pacer

_TOP_UP_IDS_KEPT = 100
_price_text = lru_cache(maxsize=4096)(write_money)  # so that keys share their strings


class Arm(msgspec.Struct, gc=False):
    price: int  # the most that a pull may cost
    price_text: str
    pulls: int


class SavedAccount(msgspec.Struct, array_like=True):
    """Sums are text, because reported costs can add up to more than 64 bits hold."""

    key: str | None
    topped_up: str
    spent: str
    spent_earlier: str
    reserved: str
    overcharged: str
    reward: float
    top_up_ids: list[str]
    pulls: list[int]
    policy: SavedPolicy | None
    campaign: SavedCampaign | None = None
    paused: list[str] = []
    pacer: Pacer | None = None
    uncharged: str = "0"
    owed: str = "0"


class Pool:
    """What all of a shard's accounts have taken together, and its part of `total_budget`, if there is one."""

    def __init__(self) -> None:
        self.budget: int | None = None
        self.spent = self.reserved = self.owed = 0
        self.pacer: Pacer | None = None


class Account(Ledger):
    """`spent` + `reserved` passes `budget` only through an overcharge, or if the allowance is lowered."""

    def __init__(self, key: str | None, allowance: int, policy: Policy | CampaignPolicy, pool: Pool) -> None:
        super().__init__(allowance)  # The budget also counts the top-ups.
        self.key = key
        self.policy = policy
        self.pool = pool
        self.paused: set[str] = set()
        self.topped_up = 0
        self.overcharged = 0  # ever
        self.uncharged = 0  # of corrections for which no money was left
        self.owed = 0  # this period's part of that, which has the first claim on any money
        self.reward = 0.0
        self.top_up_ids: list[str] = []
        self.changed = True
        self.arms: dict[str, Arm] = {}
        self._list_arms()

    @classmethod
    def restore(
        cls, saved: SavedAccount, allowance: int, settings: CampaignSettings, pool: Pool
    ) -> "Account":
        if saved.campaign is not None:
            account = cls(saved.key, allowance, CampaignPolicy.restore(settings, saved.campaign), pool)
        elif saved.policy is not None:
            account = cls(saved.key, allowance, Policy.restore(settings, saved.policy), pool)
        else:
            raise StateError("the saved ledger is damaged: an account has no bandit")
        account.paused, account.pacer, account.uncharged = (
            set(saved.paused),
            saved.pacer,
            int(saved.uncharged),
        )
        account.top_up(int(saved.topped_up), None)
        account.spent, account.spent_earlier = int(saved.spent), int(saved.spent_earlier)
        account.reserved, account.overcharged = int(saved.reserved), int(saved.overcharged)
        account.owed = int(saved.owed)
        account.reward, account.top_up_ids = saved.reward, saved.top_up_ids
        for arm, pulls in zip(account.arms.values(), saved.pulls, strict=True):
            arm.pulls = pulls
        account.changed = False
        return account

    def save(self) -> SavedAccount:
        return SavedAccount(
            self.key,
            str(self.topped_up),
            str(self.spent),
            str(self.spent_earlier),
            str(self.reserved),
            str(self.overcharged),
            self.reward,
            self.top_up_ids,
            [arm.pulls for arm in self.arms.values()],
            self.policy.save() if isinstance(self.policy, Policy) else None,
            None if isinstance(self.policy, Policy) else self.policy.save(),
            sorted(self.paused),
            self.pacer,
            str(self.uncharged),
            str(self.owed),
        )

    @property
    def available(self) -> int:
        """What is left, and not owed, as far as the cap on all keys allows."""
        left, pool = self.budget - self.spent - self.reserved - self.owed, self.pool
        if pool.budget is None:
            return left
        return min(left, pool.budget - pool.spent - pool.reserved - pool.owed)

    def cheapest(self, barred: Collection[str]) -> int | None:
        return min((arm.price for name, arm in self.arms.items() if name not in barred), default=None)

    def reserve(self, name: str) -> Arm:
        arm = self.arms[name]
        arm.pulls += 1
        self.reserved += arm.price
        self.pool.reserved += arm.price
        self.changed = True
        return arm

    def charge(self, reserved: int, cost: int) -> None:
        """Replace a reservation by the cost."""
        for holder in (self, self.pool):
            holder.reserved -= reserved
            holder.spent += cost
            if holder.pacer is not None:
                holder.pacer.note_cost(reserved, cost)
        self._pay()
        self.changed = True

    def correct(self, in_this_period: int, in_earlier_ones: int) -> None:
        """A rise is owed until there is money for it. A refund first cancels what was never charged."""
        owed = max(in_this_period, -self.owed)
        lapsed = max(in_earlier_ones, self.owed - self.uncharged)
        self._book(in_this_period - owed, owed)
        self.uncharged += lapsed
        self.spent_earlier += in_earlier_ones - lapsed
        self._pay()

    def learn(self, arm: str, reward: float, cost: int) -> bool:
        """Say whether the outcome was outside the arm's ranges."""
        self.reward += reward
        self.changed = True
        return self.policy.learn(arm, reward, float(cost))

    def set_allowance(self, allowance: int) -> None:
        self.budget = allowance + self.topped_up
        self._pay()

    def top_up(self, amount: int, top_up_id: str | None) -> None:
        self.topped_up += amount
        self.budget += amount
        if top_up_id is not None:
            self.top_up_ids = [*self.top_up_ids[1 - _TOP_UP_IDS_KEPT :], top_up_id]
        self._pay()
        self.changed = True

    def renew(self) -> None:
        """Open reservations move to the new period. Top-ups lapse, except as far as those need them."""
        if self.spent or self.topped_up or self.owed:
            self.pool.owed -= self.owed
            self.owed = 0  # It stays uncharged.
            allowance = self.budget - self.topped_up
            self.topped_up = min(self.topped_up, max(self.reserved - allowance, 0))
            self.set_allowance(allowance)
            self.pool.spent -= self.spent
            self.close_period()
            self.changed = True

    def change_arms(self, changes: Mapping[str, Ranges | None]) -> None:
        self.policy.set_arms(with_changes(self.policy.ranges(), changes))
        self._list_arms()
        self.paused &= self.arms.keys()
        self.changed = True

    def pause(self, arm: str, paused: bool) -> None:
        if arm in self.arms:
            self.paused = self.paused | {arm} if paused else self.paused - {arm}
            self.changed = True

    def _pay(self) -> None:
        if self.owed:
            room, pool = self.left, self.pool
            if pool.budget is not None:
                room = min(room, pool.budget - pool.spent - pool.reserved)
            if (paid := min(self.owed, room)) > 0:
                self._book(paid, -paid)

    def _book(self, spent: int, owed: int) -> None:
        for holder in (self, self.pool):
            holder.spent += spent
            holder.owed += owed
        self.uncharged += owed
        self.changed = True

    def _list_arms(self) -> None:
        pulls = {name: arm.pulls for name, arm in self.arms.items()}
        prices = zip(self.policy.arms, map(int, self.policy.max_costs()), strict=True)
        self.arms = {name: Arm(price, _price_text(price), pulls.get(name, 0)) for name, price in prices}


def with_changes(arms: Mapping[str, Ranges], changes: Mapping[str, Ranges | None]) -> dict[str, Ranges]:
    """None retires an arm."""
    return {name: ranges for name, ranges in {**arms, **changes}.items() if ranges is not None}
