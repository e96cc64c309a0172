"""What has been told of a campaign's decision, and how a later word replaces it."""

from typing import Literal, NamedTuple

import msgspec

from thalweg.models.bandits.campaign.policy import Pull
from thalweg.workers.engine.programs.spend.account import Account


class Excess(NamedTuple):
    """A cost that the reservation, or the budget, did not cover."""

    kind: Literal["overcharge", "uncharged"]
    arm: str | None  # Under the published policy it is no longer known after the deadline.
    reserved: int
    cost: int
    overcharged: int  # what this has added above the reservation


class Booking(msgspec.Struct, array_like=True, gc=False):
    key: str | None
    reserved: int
    at: int
    pull: Pull
    reward: float | None = None
    cost: int | None = None  # as it was last reported
    charged: int | None = None  # None while the reservation stands
    period: int = 0  # the latest in which it was charged
    charged_then: int = 0
    declined: bool = False

    def charge(self, account: Account, cost: int, period: int) -> Excess | None:
        """A first cost is charged in full. What the budget lacks for a correction is owed."""
        if self.charged is None:
            account.charge(self.reserved, cost)
            self.charged, self.period, self.charged_then = cost, period, cost
            if cost > self.reserved:
                return Excess("overcharge", self.pull.arm, self.reserved, cost, cost - self.reserved)
            return None
        if self.period != period:
            self.period, self.charged_then = period, 0
        before = self.cost or 0
        step, over = cost - before, max(cost - max(before, self.reserved), 0)
        # What an earlier period paid is refunded to that period, and so is no new money in this one.
        step_now = max(step, -self.charged_then)
        account.correct(step_now, step - step_now)
        self.charged, self.charged_then = cost, self.charged_then + step_now
        if step > 0 and account.owed:
            return Excess("uncharged", self.pull.arm, self.reserved, cost, over)
        return Excess("overcharge", self.pull.arm, self.reserved, cost, over) if over else None
