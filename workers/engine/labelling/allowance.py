"""How many labels a shard may ask for, and how fast. Neither its rate nor its budget is ever passed."""

import math

import msgspec

from thalweg.schemas.config.labelling import LEAST_RATE, LabellingConfig
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.waiting.ledger import Ledger, period_start
from thalweg.workers.engine.waiting.pacing import Pacer, Period

_RATE_OF_A_PLAIN_BUDGET = 0.1  # It has neither a rate nor a period to say how long it should last.
_SHARE_SAVED, _MOST_SAVED = 0.1, 100  # for a drift, in labels
# Requests are drawn, so a few are kept in hand. Otherwise a run of luck would leave the next rows no chance.
_LEAST_CUSHION, _CUSHION, _CUSHION_GROWTH = 2, 8, 0.05
_SHARE_TO_DOUBLE = 0.05  # Lagging by so much of a period's budget doubles the pace.
_PACE_ROWS = 5000
# A plan by the clock cannot follow one short batch a period. If less than this share of the budget fell due
# between a period's first and last row, the next one also goes by the count of rows.
_SPAN_OF_A_BATCH = 0.6
_ROUNDING = 1e-9


class SavedAllowance(msgspec.Struct):
    credit: float = 0.0  # the requests that the rate has allowed so far, and that were not made
    savings: float = 0.0  # the part of what may be asked that is kept for a drift
    cushion: float = _LEAST_CUSHION
    period_start: int = 0
    planned: float | None = None  # the labels of this period that were due at the latest row
    pace: float = 0.0  # by how much that has lately grown with each row
    pace_rows: int = 0
    rows: int = 0  # of this period
    span: tuple[float, float] = (0.0, 1.0)  # the shares due by the clock at the first and the latest of them
    batch_rows: float = 0.0  # those of the period before, if they came as a batch
    # These three are filled only for saving. Sums are text, as in a campaign's account.
    spent: str = "0"
    spent_earlier: str = "0"
    pacer: Pacer | None = None


class Allowance:
    """`earn` comes once for each row, and sets what `rate` and `allows_one` say for it."""

    def __init__(self, saved: SavedAllowance) -> None:
        self._state = saved
        self.ledger = Ledger(0)
        self.ledger.spent, self.ledger.spent_earlier = int(saved.spent), int(saved.spent_earlier)
        self.ledger.pacer = saved.pacer
        self.rate = 0.0

    def configure(self, config: LabellingConfig, shards: int) -> None:
        self._config = config
        self.ledger.budget, self.cost = config.money(shards)
        self._period = None if config.renew_interval is None else milliseconds(config.renew_interval)
        self._most_rate = config.rate or (1.0 if self._period else _RATE_OF_A_PLAIN_BUDGET)

    @property
    def is_spent(self) -> bool:
        return self.ledger.left < self.cost if self.cost else False

    @property
    def allows_one(self) -> bool:
        return self._state.credit >= 1 - _ROUNDING and not self.is_spent

    def renew(self, now: int) -> None:
        if self._period is not None:
            state, start = self._state, period_start(now, self._period, self._config.renew_from)
            # A new interval may move the period's start, and must bring no second budget for the same time.
            if start >= state.period_start + self._period and state.planned is not None:
                self.ledger.close_period()
                is_batch = state.span[1] - state.span[0] < _SPAN_OF_A_BATCH
                state.batch_rows = float(state.rows * is_batch)
                state.planned, state.rows = None, 0
            state.period_start = max(start, state.period_start)

    def earn(self, now: int) -> None:
        state, self.rate = self._state, self._most_rate
        # What a spent budget leaves unused must not come in one burst when there is money again.
        most = state.savings + state.cushion if self.is_spent else _MOST_SAVED + 4 * _CUSHION
        state.credit = min(state.credit + self.rate, most)
        self._due = self._most_saved = math.inf
        if self._period is not None:
            self._follow_plan(now, self._period)

    def mean_chance(self) -> float:
        """What keeps to the pace, once the savings have had their part."""
        state = self._state
        if self.rate >= 1:
            return 1.0
        state.savings = min(state.savings + _SHARE_SAVED * self.rate, _MOST_SAVED, self._most_saved)
        state.cushion = min(state.cushion + _CUSHION_GROWTH * self.rate, _CUSHION)
        surplus, to_double = min(state.credit - state.cushion, self._due) - state.savings, state.cushion
        if surplus > 0 and self._period is not None:
            to_double = max(to_double, _SHARE_TO_DOUBLE * self.ledger.budget / self.cost)
        return self.rate * (1 + surplus / to_double)

    def even_chance(self) -> float:
        """Like `mean_chance`, but just the rate wherever that can be kept up."""
        if self._period is not None or self.rate >= 1:
            return self.mean_chance()
        return self.rate * min(self._state.credit / (_CUSHION / 2), 1)

    def take_savings(self, labels: float) -> bool:
        if has_enough := self._state.savings >= labels:
            self._state.savings -= labels
        return has_enough

    def charge(self) -> None:
        self._state.credit -= 1
        self.ledger.spent += self.cost

    def keep_only(self, share: Share) -> None:
        state, ledger, part = self._state, self.ledger, share.before / share.after
        ledger.spent, ledger.spent_earlier = share.part_of(ledger.spent), share.part_of(ledger.spent_earlier)
        state.credit, state.savings = part * state.credit, part * state.savings
        state.planned = state.planned and part * state.planned
        state.rows, state.batch_rows = share.part_of(state.rows), part * state.batch_rows
        if ledger.pacer is not None:
            ledger.pacer.spent_before = share.part_of(ledger.pacer.spent_before)

    def save(self) -> SavedAllowance:
        ledger = self.ledger
        return msgspec.structs.replace(
            self._state, spent=str(ledger.spent), spent_earlier=str(ledger.spent_earlier), pacer=ledger.pacer
        )

    def _follow_plan(self, now: int, length: int) -> None:
        self.renew(now)
        state, ledger = self._state, self.ledger
        ledger.pacer = ledger.pacer or Pacer(now)
        period = Period(period_start(now, length, self._config.renew_from), length)
        share, _ = ledger.pacer.plan(now, period, ledger.budget, ledger.spent)
        state.rows, state.span = state.rows + 1, (state.span[0] if state.rows else share, share)
        labels = ledger.budget // self.cost
        planned = share * labels
        if state.batch_rows > labels:  # A few stray rows are no guide.
            planned = max(planned, min(state.rows / state.batch_rows, 1) * labels)
            state.pace = labels / state.batch_rows if state.rows == 1 else state.pace
        # Once all is due, the last labels go at the pace so far.
        if state.planned is not None and planned < labels:
            state.pace_rows = min(state.pace_rows + 1, _PACE_ROWS)
            state.pace += (max(planned - state.planned, 0) - state.pace) / state.pace_rows
        state.planned = planned
        self.rate = min(self.rate, max(state.pace, LEAST_RATE))
        self._due = planned - ledger.spent / self.cost
        self._most_saved = _SHARE_SAVED * min(planned, labels - planned)  # They would lapse with the period.
