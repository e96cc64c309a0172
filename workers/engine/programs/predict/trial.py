"""Compares a challenger with the serving model on the same labels."""

import math

import msgspec

BLOCK_LABELS = 100
EVIDENCE_NEEDED = 100  # so a challenger that is no better passes at most once in 100, however long it runs

_WIN_RATES = (0.6, 0.7, 0.8, 0.9, 1.0)
_LEAST_RECENT_LABELS = 1000
_LEAST_BASELINE_LOSS = 100  # Before that, the labels may hardly have shown a rare class.
_SHARE_OF_LEAD_TO_LOSE = 0.02


class Losses(msgspec.Struct, array_like=True):
    """Sums over the labels of the rows that both models answered."""

    labels: int = 0
    serving: int = 0
    challenger: int = 0
    baseline: int = 0

    def add(self, serving: int, challenger: int, baseline: int) -> None:
        self.labels += 1
        self.serving += serving
        self.challenger += challenger
        self.baseline += baseline

    def since(self, earlier: "Losses") -> "Losses":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(earlier), strict=True)
        return Losses(*(now - then for now, then in pairs))


class Trial(msgspec.Struct):
    """Neighbouring labels of a stream are alike, so the unit of the test is a block of them, won or lost."""

    number: int
    started_at: int
    losses: Losses = msgspec.field(default_factory=Losses)
    blocks_won: int = 0
    blocks_lost: int = 0
    lead_before_block: int = 0
    labels_in_block: int = 0
    # The losses at the last two times that the number of labels had doubled.
    older_mark: Losses = msgspec.field(default_factory=Losses)
    newer_mark: Losses = msgspec.field(default_factory=Losses)
    held_back: bool = False  # whether the log has said that it has passed, but that some keys are not ready

    def end_block(self) -> None:
        lead = self.losses.serving - self.losses.challenger
        self.blocks_won += lead > self.lead_before_block
        self.blocks_lost += lead < self.lead_before_block
        self.lead_before_block, self.labels_in_block = lead, 0
        if self.losses.labels >= 2 * self.newer_mark.labels:
            self.older_mark, self.newer_mark = self.newer_mark, msgspec.structs.replace(self.losses)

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

    @property
    def recent(self) -> Losses:
        """The latest half to three quarters of the trial, so that a challenger can outgrow its start."""
        return self.losses.since(self.older_mark)

    @property
    def is_no_worse(self) -> bool:
        recent = self.recent
        margin = _SHARE_OF_LEAD_TO_LOSE * max(recent.baseline - recent.serving, 0)
        is_enough = recent.labels >= _LEAST_RECENT_LABELS and recent.baseline >= _LEAST_BASELINE_LOSS
        return is_enough and recent.challenger <= recent.serving + margin
