"""A test that one model's loss is lower than another's, which stays valid however often it is consulted.

Its figure is an e-value. For a model that is no better, the chance that it ever reaches E is at most 1 / E.
It is the smaller of two, so it is valid if either of their assumptions holds. Rare bursts can break both.

- By label. Given the past, a label's expected lead is at most 0. This is the empirical Bernstein process of
  Choe and Ramdas, "Comparing Sequential Forecasters", and it holds however rare a class is.
- By block. Neighbouring labels may be alike, but a block's lead is as likely negative as positive. This is
  the wealth from betting a share of it on each block, whose payoff is capped so that no one block decides.
"""

import math
from collections.abc import Iterable
from typing import Self

import msgspec

from thalweg.workers.engine.scoring.sheet import LOSS_UNIT

EVIDENCE_NEEDED = 100
BLOCK_LABELS = 100
LEAST_PROBABILITY = 1e-4  # The test needs a bounded loss, and no single label should decide it.

_LARGEST_LOSS = -math.log(LEAST_PROBABILITY)
_LARGEST_ERROR = 6  # in usual errors. A higher bound would slow the test.
_LABEL_STAKES = (0.05, 0.1, 0.2, 0.4, 0.8)
_BLOCK_STAKES = (0.2, 0.4, 0.6, 0.8, 0.95)
_FULL_PAYOFF = 1.5  # times the mean size of the blocks' leads
_BLOCKS_IN_THE_PAST = 25  # Blocks grow with the trial, and so come to span the stream's slow swings.
_LARGEST_EXPONENT = 100


def bounded_loss(probability: float) -> int:
    """The log loss in `LOSS_UNIT`. Sums of whole numbers are the same in any order."""
    return round(-math.log(min(1.0, max(LEAST_PROBABILITY, probability))) * LOSS_UNIT)


def bounded_error(error: float, usual: float, is_squared: bool) -> int:
    """A regression's loss, within the same bounds. For the test to hold, `usual` must precede the label."""
    share = min(abs(error) / (_LARGEST_ERROR * usual), 1.0) if usual else float(error != 0)
    return round((share * share if is_squared else share) * _LARGEST_LOSS * LOSS_UNIT)


class Evidence(msgspec.Struct):
    """A lead is how much lower the challenger's `bounded_loss` was."""

    value: float = 1.0  # as of the last block's end
    against: float = 1.0  # likewise, for the challenger being worse
    labels: int = 0
    lead: int = 0
    squares: int = 0
    labels_before_block: int = 0
    lead_before_block: int = 0
    blocks: int = 0
    sizes_of_leads: int = 0  # summed over the blocks
    log_wealth: dict[float, float] = {}  # by stake; a negative one bets against the challenger

    @classmethod
    def of(cls, leads: Iterable[int]) -> Self:
        evidence = cls()
        for lead in leads:
            evidence.add(lead)
            evidence.end_block_if_due()
        return evidence

    def add(self, lead: int) -> None:
        self.labels += 1
        self.lead += lead
        self.squares += math.ceil(lead * lead / LOSS_UNIT)

    def end_block_if_due(self) -> None:
        before = self.labels_before_block
        if self.labels - before >= max(BLOCK_LABELS, before // _BLOCKS_IN_THE_PAST):
            self._bet_on_block(self.lead - self.lead_before_block)
            self.labels_before_block, self.lead_before_block = self.labels, self.lead
            self.value, self.against = (min(self._by_label(side), self._by_block(side)) for side in (1, -1))

    def _bet_on_block(self, lead: int) -> None:
        self.blocks += 1
        self.sizes_of_leads += abs(lead)
        payoff = lead and max(-1, min(1, lead * self.blocks / (_FULL_PAYOFF * self.sizes_of_leads)))
        stakes = (side * stake for side in (1, -1) for stake in _BLOCK_STAKES)
        self.log_wealth = {
            stake: self.log_wealth.get(stake, 0) + math.log1p(stake * payoff) for stake in stakes
        }

    def _by_label(self, side: int) -> float:
        lead = side * self.lead / LOSS_UNIT / _LARGEST_LOSS
        squares = self.squares / LOSS_UNIT / _LARGEST_LOSS**2
        return _mean_of_exp(
            [stake * lead + (stake + math.log1p(-stake)) * squares for stake in _LABEL_STAKES]
        )

    def _by_block(self, side: int) -> float:
        return _mean_of_exp([self.log_wealth[side * stake] for stake in _BLOCK_STAKES])


def _mean_of_exp(logs: list[float]) -> float:
    return sum(math.exp(min(log, _LARGEST_EXPONENT)) for log in logs) / len(logs)
