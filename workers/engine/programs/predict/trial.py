"""Compares a shadow model with the serving one on the same labels."""

import math

import msgspec

BLOCK_LABELS = 100
EVIDENCE_NEEDED = 100  # so a shadow that is no better passes at most once in 100, however long it runs

_WIN_RATES = (0.6, 0.7, 0.8, 0.9, 1.0)


class Trial(msgspec.Struct):
    """Neighbouring labels of a stream are alike, so the unit of the test is a block of them, won or lost."""

    number: int
    started_at: int
    labels: int = 0
    serving_hits: int = 0
    shadow_hits: int = 0
    blocks_won: int = 0
    blocks_lost: int = 0
    lead_before_block: int = 0
    labels_in_block: int = 0

    def end_block(self) -> None:
        lead = self.shadow_hits - self.serving_hits
        self.blocks_won += lead > self.lead_before_block
        self.blocks_lost += lead < self.lead_before_block
        self.lead_before_block, self.labels_in_block = lead, 0

    @property
    def evidence(self) -> float:
        """An e-value: the likelihood of the wins and losses at these win rates, over that of a fair coin."""
        won, lost = self.blocks_won, self.blocks_lost
        logs = [
            won * math.log(2 * rate) + (lost and lost * math.log(2 - 2 * rate))
            for rate in _WIN_RATES
            if rate < 1 or not lost
        ]
        return sum(math.exp(min(log, 100)) for log in logs) / len(_WIN_RATES)

    @property
    def is_significant(self) -> bool:
        return self.lead_before_block > 0 and self.evidence >= EVIDENCE_NEEDED
