"""Sums over accounts, for commands and metrics."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from thalweg.workers.engine.programs.spend.account import Account


@dataclass
class Totals:
    """Money is in millionths. `spent` is since the last renewal, and `spent_ever` since the beginning."""

    keys: int = 0
    budget: int = 0
    spent: int = 0
    reserved: int = 0
    left: int = 0
    over_budget: int = 0  # One key's excess is not set against what another has left.
    spent_ever: int = 0
    overcharged: int = 0
    uncharged: int = 0
    reward: float = 0.0
    pulls: Counter[str] = field(default_factory=Counter)  # of the current arms

    def add(self, accounts: Iterable[Account]) -> "Totals":
        for account in accounts:
            self.keys += 1
            self.budget += account.budget
            self.spent += account.spent
            self.reserved += account.reserved
            self.left += max(account.left, 0)
            self.over_budget += max(-account.left, 0)
            self.spent_ever += account.spent + account.spent_earlier
            self.overcharged += account.overcharged
            self.uncharged += account.uncharged
            self.reward += account.reward
            for name, arm in account.arms.items():
                self.pulls[name] += arm.pulls
        return self
