"""The money of one budget, in millionths. Campaigns and label requests are both paid from one."""

from datetime import datetime

from thalweg.workers.engine.waiting.pacing import Pacer


def period_start(now: int, length: int, anchor: datetime | None) -> int:
    return now - (now - (0 if anchor is None else round(anchor.timestamp() * 1000))) % length


class Ledger:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.spent = self.reserved = 0
        self.spent_earlier = 0  # before the last renewal
        self.pacer: Pacer | None = None

    @property
    def left(self) -> int:
        """Negative if the budget has been passed."""
        return self.budget - self.spent - self.reserved

    def close_period(self) -> None:
        self.spent_earlier += self.spent
        self.spent = 0
