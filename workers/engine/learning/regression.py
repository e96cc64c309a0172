"""The task of predicting a number. Its baselines answer with the mean of the labels, and with the latest."""

import math
import struct
from typing import Any

import msgspec
import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Floats, Learner
from thalweg.models.core.values.reading import InputError
from thalweg.models.drift.errors import ErrorSizeDetector
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import MAX_LABEL_SIZE, Prediction, label_number
from thalweg.workers.engine.core.rows import NO_ANSWER, Row
from thalweg.workers.engine.labelling.novelty import Novelty, SavedNovelty
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.learning.task import ANSWER, Comparison, Task
from thalweg.workers.engine.scoring.evidence import bounded_error
from thalweg.workers.engine.scoring.scoreboard import Scoreboard
from thalweg.workers.engine.scoring.served import Likeliest
from thalweg.workers.engine.scoring.values import Terms, ValueSums

_SERVED = struct.Struct("=3d")  # a value and the ends of its interval
_USUAL_ERROR_LABELS = 500
_OUTLIER = 100  # No label counts for more than this many usual errors, or one typo would blind a comparison.
# No number is the commonest, so each counts as rare. A trial's guards for rare classes then always pass.
_NEITHER_WRONG = (False, False, True)


class _Tally(msgspec.Struct):
    first: float | None = None
    has_varied: bool = False
    count: int = 0
    mean: float | None = None
    latest: float | None = None
    usual_error: float = 0.0  # the root mean square of the latest errors that were served
    errors_seen: int = 0
    sums: list[str] = []  # These two are filled only for saving.
    novelty: SavedNovelty | None = None


class Regression(Task):
    error_detector = ErrorSizeDetector

    def __init__(self, saved: Any, scoreboard: Scoreboard) -> None:
        self._tally = msgspec.convert(saved or {}, _Tally)
        self.labels, self.targets = [], {}
        self._scoreboard = scoreboard
        self._sums, self._tally.sums = ValueSums.load(self._tally.sums), []
        self._novelty, self._tally.novelty = Novelty(self._tally.novelty), None

    def read(self, given: object, settings: EngineSettings) -> str:
        if given is None:
            raise InputError("missing_label", "the label is null, or is no finite number")
        try:
            return repr(label_number(given))
        except ValueError as error:
            raise InputError("wrong_type", f"the label {error}") from None

    def is_novel(self, label: str) -> bool:
        return not self._tally.has_varied and float(label) != self._tally.first

    def admit(self, label: str, settings: EngineSettings) -> float:
        tally, number = self._tally, float(label)
        if tally.first is None:
            tally.first = number
        tally.has_varied |= number != tally.first
        return number

    @property
    def has_varied(self) -> bool:
        return self._tally.has_varied

    def follow(self, rows: list[Row], targets: list[Any]) -> list[float]:
        """The constant is the mean of the labels so far."""
        tally, means = self._tally, []
        for row, target in zip(rows, targets, strict=True):
            if target is ANSWER:
                row.majority, row.previous = tally.mean, tally.latest
                continue
            mean = target if tally.mean is None else tally.mean
            means.append(mean)
            weight = row.weight or 1
            tally.count += weight
            tally.mean, tally.latest = mean + (target - mean) * weight / tally.count, target
        return means

    def label_counts(self) -> dict[str, int]:
        return {}

    def labels_of(self, targets: list[Any]) -> list[Any]:
        return targets

    def pack(self, answers: Answers, learner: Learner) -> list[bytes]:
        packed: list[bytes] = _columns(answers).view(f"V{_SERVED.size}").ravel().tolist()
        return packed

    def note(self, rows: list[Row], decided: Answers, own: Answers, learner: Learner) -> None:
        for row, served in zip(rows, self.pack(own, learner), strict=True):
            row.served = served

    def spell(self, answers: Answers, learner: Learner) -> list[str | None]:
        return [None] * len(answers.targets)

    def fill(self, predictions: list[Prediction], answers: Answers, learner: Learner) -> None:
        columns = _columns(answers)
        numbers = np.where(np.isnan(columns), None, columns).tolist()  # type: ignore[call-overload]
        for prediction, answer in zip(predictions, numbers, strict=True):
            prediction.value, prediction.lower, prediction.upper = answer

    def error(self, row: Row, label: str) -> float:
        return abs(_unpack(row.served)[0] - float(label))

    def doubt(self, row: Row) -> tuple[float, Likeliest]:
        """Its novelty, and to a lesser degree the width of its interval, if it has one."""
        _, lower, upper = _unpack(row.served)
        return self._novelty.distance(row.values) * math.sqrt(upper - lower if lower < upper else 1), []

    def note_asked(self) -> None:
        self._novelty.keep_latest()

    def score(self, rows: list[Row], targets: list[Any], constant: list[float]) -> Floats:
        answers, tally, queue = [_unpack(row.served) for row in rows], self._tally, self._scoreboard.queue
        terms = list(map(_weighted, map(_terms, rows, answers, targets), rows))
        self._sums.add_rows(terms)
        queue.terms += terms
        queue.weights += [row.weight for row in rows]
        queue.decided += [0 if item.scored else NO_ANSWER for item in terms]
        errors = [abs(answer[0] - target) for answer, target in zip(answers, targets, strict=True)]
        usual_errors, tally.errors_seen = self._usual_errors(errors)
        tally.usual_error = usual_errors[-1]
        return np.array(errors)

    def compare(
        self, rows: list[Row], targets: list[Any], constant: list[float], trial: int, settings: EngineSettings
    ) -> Comparison:
        """Errors are measured against the usual one before each label, which gives them a bound and no unit.

        Squared errors would hold it against a median that it is no mean, so that one goes by absolute errors.
        """
        is_squared = settings.params.get("statistic") != "median"
        answers = [_unpack(row.served) for row in rows]
        usual_errors, _ = self._usual_errors([abs(a[0] - y) for a, y in zip(answers, targets, strict=True)])
        losses, serving, challenger = [], [], []
        for row, answer, true, mean, usual in zip(
            rows, answers, targets, constant, usual_errors, strict=False
        ):
            if (rival := row.rival(trial)) is None:
                continue
            other, mean = _unpack(rival[1]), mean if row.majority is None else row.majority
            ours, theirs, of_constant = (
                bounded_error((mean if math.isnan(value) else value) - true, usual, is_squared)
                for value in (answer[0], other[0], mean)
            )
            losses.append((ours, theirs, of_constant))
            if not math.isnan(answer[0] + other[0]):
                serving.append(_terms(row, answer, true))
                challenger.append(_terms(row, other, true))
        judged_by = "rmse" if is_squared else "mae"
        return Comparison([_NEITHER_WRONG] * len(losses), losses, judged_by, (serving, challenger))

    def forget(self, cut: Cut) -> None:
        """It has no classes."""
        if cut.columns:
            self._novelty = Novelty()

    def scores(self) -> Scores:
        return Scores(values=ValueSums(self._sums.totals))

    def save(self, with_scores: bool) -> _Tally:
        if not with_scores:
            return msgspec.structs.replace(self._tally)
        return msgspec.structs.replace(self._tally, sums=self._sums.save(), novelty=self._novelty.save())

    def _usual_errors(self, errors: list[float]) -> tuple[list[float], int]:
        """Return the usual error before each of these and after the last, and how many it then rests on."""
        usual, seen = self._tally.usual_error, self._tally.errors_seen
        found = [usual]
        for error in errors:
            if not math.isnan(error):
                seen = min(seen + 1, _USUAL_ERROR_LABELS)
                size = min(error, _OUTLIER * usual) if usual else error
                usual = math.sqrt(usual * usual + (size * size - usual * usual) / seen)
            found.append(usual)
        return found, seen


def _columns(answers: Answers) -> Floats:
    """The values and their intervals, within the labels' limits. NaN stands for no answer, or no interval."""
    columns = np.full((len(answers.targets), 3), np.nan)
    columns[:, 0] = answers.targets
    if answers.intervals is not None:
        columns[:, 1:] = answers.intervals
    columns[~np.isfinite(columns).all(axis=1), 1:] = np.nan
    return columns.clip(-MAX_LABEL_SIZE, MAX_LABEL_SIZE)


def _unpack(served: bytes | None) -> tuple[float, ...]:
    assert served is not None
    return _SERVED.unpack(served)


def _terms(row: Row, answer: tuple[float, ...], true: float) -> Terms:
    return Terms.of(true, answer, row.majority, row.previous)


def _weighted(terms: Terms, row: Row) -> Terms:
    return terms if row.weight == 1 else Terms(*(row.weight * term for term in terms))
