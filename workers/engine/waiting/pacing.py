"""Spreads a budget over its period in step with the requests, whose daily shape it learns."""

from itertools import accumulate
from typing import NamedTuple

import msgspec

_DAY = 86_400_000
_SLOTS = 48
_MEMORY = 0.6  # what a new day leaves of the shape so far
_EVEN_SHARE = 0.02  # so that an hour which was silent still gets some money
# The plan runs a little ahead, so that the last costs come in, and free their reservations, in time.
_HEAD_START, _SPEED, _FIRST_SPEED = 0.003, 1.015, 1.08
# From this far behind the plan, as shares of the budget, arms that earn more are preferred to cheaper ones.
_TOLERATED_LAG, _URGENT_LAG = 0.01, 0.04
_FIRST_DAY_TOLERANCE = 6.0
_USAGE_MEMORY = 0.995


class Period(NamedTuple):
    start: int
    length: int


class Pacer(msgspec.Struct, array_like=True):
    """The shape is that of a day, or of the period if that is shorter. Until it is known, time is even."""

    began_at: int
    cycle: int = 0
    cycle_start: int = 0
    counts: list[int] = []  # the requests of this cycle, by slot
    shape: list[float] = []  # those of earlier ones; negative where none has been watched
    passed: list[float] = []  # the share of a cycle's requests before each slot
    reserved: float = 1.0  # These two are recent sums, and say how much of a reservation is usually charged.
    charged: float = 1.0
    spent_before: int = 0  # by `began_at`, in that period

    def note_cost(self, reserved: int, cost: int) -> None:
        self.reserved = _USAGE_MEMORY * self.reserved + reserved
        self.charged = _USAGE_MEMORY * self.charged + min(cost, reserved)

    def plan(self, now: int, period: Period, budget: int, spent: int) -> tuple[float, float]:
        """Count a request. Return the share of the budget that is due by now, and that of the traffic."""
        cycle = min(period.length, _DAY)
        if cycle != self.cycle:
            self.spent_before = spent
        if cycle != self.cycle or not 0 <= now - self.cycle_start < cycle:
            self._start_cycle(now, cycle, period.start)
        self.counts[(now - self.cycle_start) * _SLOTS // cycle] += 1
        first = self._traffic_until(max(period.start, self.began_at))
        share = (self._traffic_until(now) - first) / (self._traffic_until(sum(period)) - first)
        planned = min(_HEAD_START + share * (_SPEED if self.passed else _FIRST_SPEED), 1.0)
        if self.began_at >= period.start:
            planned += (1 - planned) * min(self.spent_before / max(budget, 1), 1.0)
        return planned, share

    def hurry(self, now: int, period: Period, budget: int, spent: int, reserved: int) -> float:
        """Count a request. Return from 0 to 1 how far spending lags, or -1 if it is ahead of the plan."""
        planned, share = self.plan(now, period, budget, spent)
        lag = planned - (spent + reserved * self.charged / self.reserved) / max(budget, 1)
        if lag <= 0:
            return -1.0
        # There is less patience as the period runs out.
        patience = max(min(10 * (1 - share), 1.0), 0.1) * (1 if self.passed else _FIRST_DAY_TOLERANCE)
        return min(max(lag / patience - _TOLERATED_LAG, 0.0) / (_URGENT_LAG - _TOLERATED_LAG), 1.0)

    def _traffic_until(self, moment: int) -> float:
        """In cycles, from the start of the present one."""
        cycles, rest = divmod(moment - self.cycle_start, self.cycle)
        if not self.passed:
            return cycles + rest / self.cycle
        slot, part = divmod(rest * _SLOTS, self.cycle)
        return cycles + self.passed[slot] + (self.passed[slot + 1] - self.passed[slot]) * part / self.cycle

    def _start_cycle(self, now: int, cycle: int, anchor: int) -> None:
        if cycle == self.cycle:
            self._learn_shape()
            self.cycle_start = now - (now - self.cycle_start) % cycle
        else:
            self.began_at, self.shape, self.passed = now, [-1.0] * _SLOTS, []
            self.cycle, self.cycle_start = cycle, now - (now - anchor) % cycle
        self.counts = [0] * _SLOTS

    def _learn_shape(self) -> None:
        # The slot of the very first request was watched only in part.
        first = max((self.began_at - self.cycle_start) * _SLOTS // self.cycle + 1, 0)
        for slot in range(first, _SLOTS):
            old, count = self.shape[slot], self.counts[slot]
            self.shape[slot] = float(count) if old < 0 else _MEMORY * old + (1 - _MEMORY) * count
        watched = [count for count in self.shape if count >= 0]
        if 2 * len(watched) > _SLOTS and sum(watched) >= _SLOTS:
            # What was not watched lies between the end of the cycle and the first slot that was.
            guess, even = (watched[0] + watched[-1]) / 2, _EVEN_SHARE * sum(watched) / len(watched)
            sums = list(accumulate(((guess if n < 0 else n) + even for n in self.shape), initial=0.0))
            self.passed = [value / sums[-1] for value in sums]
