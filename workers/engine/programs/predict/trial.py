"""Compares a challenger with the serving model on the same labels."""

import math

import msgspec
from msgspec.structs import astuple, replace

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.learning.task import Comparison
from thalweg.workers.engine.scoring.evidence import EVIDENCE_NEEDED, Evidence
from thalweg.workers.engine.scoring.values import ValueSums

LEAST_RECENT_LABELS = 1000
LEAST_RARE_LABELS = 100  # Before that, a rare class has hardly shown.

_SHARE_OF_LEAD_TO_LOSE = 0.02
# Of the rare labels that the serving model finds. Only at one flag rate can the two be expected to be level.
_SHARE_TO_FIND, _SHARE_TO_FIND_AT_A_FLAG_RATE = 0.1, 0.8
_LEAST_FLAGS = 10
_WIN_RATES = (0.6, 0.7, 0.8, 0.9, 1.0)


class Totals(msgspec.Struct, array_like=True):
    """Sums over the labels of the rows that both models were asked. Any but the commonest class is rare."""

    labels: int = 0
    serving_errors: int = 0
    challenger_errors: int = 0
    rare: int = 0
    serving_found: int = 0  # of the rare labels
    challenger_found: int = 0
    scored: int = 0  # the labels behind the three losses
    serving_loss: int = 0
    challenger_loss: int = 0
    constant_loss: int = 0

    def add_errors(self, serving: bool, challenger: bool, majority: bool) -> None:
        self.labels += 1
        self.serving_errors += serving
        self.challenger_errors += challenger
        if majority:
            self.rare += 1
            self.serving_found += not serving
            self.challenger_found += not challenger

    def since(self, earlier: "Totals") -> "Totals":
        return Totals(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))

    @property
    def is_no_worse(self) -> bool:
        margin = _SHARE_OF_LEAD_TO_LOSE * max(self.constant_loss - self.serving_loss, 0)
        is_enough = self.scored >= LEAST_RECENT_LABELS and self.rare >= LEAST_RARE_LABELS
        return is_enough and self.challenger_loss <= self.serving_loss + margin

    def finds_too_few(self, settings: EngineSettings) -> bool:
        """A lower loss is no help to those who act on the labels, if the rare ones stop coming."""
        has_flag_rate = settings.decision is not None and settings.decision.flag_rate is not None
        share = _SHARE_TO_FIND_AT_A_FLAG_RATE if has_flag_rate else _SHARE_TO_FIND
        serving_flags, challenger_flags = self.flags
        falls_silent = not challenger_flags and serving_flags >= _LEAST_FLAGS
        fails_decision = settings.decision is not None and self.rare > 0 and not self.challenger_found
        return falls_silent or fails_decision or self.challenger_found < share * self.serving_found

    @property
    def flags(self) -> tuple[int, int]:
        """How often each gave a rare answer that was right, or missed the commonest class."""
        serving = self.serving_errors - self.rare + 2 * self.serving_found
        return serving, self.challenger_errors - self.rare + 2 * self.challenger_found


class BlockWins(msgspec.Struct):
    """The test of `first_rules`, by which an older journal's promotions come where they did."""

    won: int = 0
    lost: int = 0
    lead: int = 0  # in right answers, at the last block's end

    def end_block(self, lead: int) -> None:
        self.won, self.lost, self.lead = self.won + (lead > self.lead), self.lost + (lead < self.lead), lead

    @property
    def evidence(self) -> float:
        """An e-value: the likelihood of the wins and losses at these win rates, over that of a fair coin."""
        logs = [
            self.won * math.log(2 * rate) + (self.lost and self.lost * math.log(2 - 2 * rate))
            for rate in _WIN_RATES
            if rate < 1 or not self.lost
        ]
        return sum(math.exp(min(log, 100)) for log in logs) / len(_WIN_RATES)

    @property
    def is_significant(self) -> bool:
        return self.lead > 0 and self.evidence >= EVIDENCE_NEEDED


class Trial(msgspec.Struct):
    number: int
    started_at: int
    totals: Totals = msgspec.field(default_factory=Totals)
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    wins: BlockWins = msgspec.field(default_factory=BlockWins)
    labels_in_block: int = 0
    # The totals at the last two times that the number of labels had doubled.
    older_mark: Totals = msgspec.field(default_factory=Totals)
    newer_mark: Totals = msgspec.field(default_factory=Totals)
    held_back: bool = False  # whether the log has said that it has passed, but may not serve yet
    # Of a regression: the score that counts, and the `ValueSums` of the serving model and the challenger.
    judged_by: str | None = None
    values: list[list[str]] = msgspec.field(default_factory=lambda: [[], []])

    def add(self, comparison: Comparison) -> None:
        for errors in comparison.errors:
            self.totals.add_errors(*errors)
        for losses in comparison.losses:
            self.add_losses(*losses)
        if comparison.judged_by and comparison.losses:
            pairs = zip(self.values, comparison.terms, strict=True)
            self.values = [ValueSums.load(saved).add_rows(terms).save() for saved, terms in pairs]
            self.judged_by = comparison.judged_by

    def add_losses(self, serving: int, challenger: int, constant: int) -> None:
        totals = self.totals
        totals.scored += 1
        totals.serving_loss += serving
        totals.challenger_loss += challenger
        totals.constant_loss += constant
        self.evidence.add(serving - challenger)

    def end_block(self) -> None:
        self.labels_in_block = 0
        self.evidence.end_block_if_due()
        self.wins.end_block(self.totals.serving_errors - self.totals.challenger_errors)
        if self.totals.labels >= 2 * self.newer_mark.labels:
            self.older_mark, self.newer_mark = self.newer_mark, replace(self.totals)

    @property
    def has_lower_loss(self) -> bool:
        is_shown = self.evidence.value >= EVIDENCE_NEEDED and self.totals.rare >= LEAST_RARE_LABELS
        if not is_shown or self.judged_by is None:
            return is_shown
        # The bound on a loss hides large misses, so a challenger could gain its lead by ignoring them.
        serving, challenger = (ValueSums.load(saved).summary()[self.judged_by] or 0 for saved in self.values)
        return challenger < serving

    @property
    def recent(self) -> Totals:
        """The latest half to three quarters of the trial, so that a challenger can outgrow its start."""
        return self.totals.since(self.older_mark)


def too_few_found(totals: Totals) -> str:
    serving_flags, challenger_flags = totals.flags
    return (
        f"it flagged {challenger_flags:,} rows and found {totals.challenger_found:,} of {totals.rare:,} rare "
        f"labels, against {serving_flags:,} and {totals.serving_found:,}; see the pipeline's [decision]"
    )


def doubt_promotion(name: str, trial: Trial, settings: EngineSettings) -> str | None:
    """What speaks against a promotion by hand."""
    recent = trial.recent
    if recent.finds_too_few(settings):
        return f"{name} now serves, but lately {too_few_found(recent)}; a rollback undoes this"
    if trial.evidence.against >= EVIDENCE_NEEDED and recent.challenger_loss > recent.serving_loss:
        loss = "error" if trial.judged_by else "log loss"
        return f"{name} now serves, but its {loss} was significantly higher; a rollback undoes this"
    return None
