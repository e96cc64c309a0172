"""Chooses a prediction's label from its probabilities, by a threshold, a flag rate or the costs of errors."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.learner import Answers, Floats
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.saved_models import SavedFlagging

Classes = NDArray[np.intp]

# A shorter window keeps the rate steadier, but has no flags to spare for a day of real trouble.
_FLAGS_IN_WINDOW = 200
_LEAST_WINDOW, _LARGEST_WINDOW = 5000, 100_000


class Flagging:
    """Flags the rows whose scores are among the highest of the latest ones.

    When scores drift, that alone would miss the rate. So flags that were raised in excess are made up for
    over the next window, and a tie at the threshold is flagged for its share.
    """

    def __init__(self, saved: SavedFlagging | None) -> None:
        saved = saved or SavedFlagging()
        self._latest = deque(np.frombuffer(saved.scores, "<f8").tolist())
        self._sorted = sorted(self._latest)
        self._positive, self._excess, self._part_of_tie = saved.positive, saved.excess, saved.part_of_tie

    def flags(self, positive: str, score: float, rate: float) -> bool:
        if positive != self._positive:
            self._positive, self._latest, self._sorted, self._excess = positive, deque(), [], 0.0
        window = round(min(max(_FLAGS_IN_WINDOW / rate, _LEAST_WINDOW), _LARGEST_WINDOW))
        latest, ordered = self._latest, self._sorted
        latest.append(score)
        insort(ordered, score)
        while len(latest) > window:
            del ordered[bisect_left(ordered, latest.popleft())]
        low, high = bisect_left(ordered, score), bisect_right(ordered, score)
        room = rate * len(ordered) - self._excess - (len(ordered) - high)
        self._part_of_tie += min(max(room / (high - low), 0), 1)
        is_flagged = self._part_of_tie >= 1
        self._part_of_tie -= is_flagged
        self._excess = max(self._excess + is_flagged - rate, -rate * len(ordered))
        return is_flagged

    def save(self) -> SavedFlagging:
        scores = np.array(self._latest, "<f8").tobytes()
        return SavedFlagging(self._positive, scores, self._excess, self._part_of_tie)


def flag(
    answers: Answers, classes: Sequence[str], positives: Classes, rule: DecisionConfig, flagging: Flagging
) -> Answers:
    """Each row gets its own of the `positives`, or else the likeliest of the other classes."""
    rows = np.flatnonzero(~np.isnan(answers.targets))
    others, positives = answers.probabilities[rows], positives[rows]
    scores = others[np.arange(len(rows)), positives]
    others[np.arange(len(rows)), positives] = -1
    if rule.flag_rate is None:
        is_flagged = (scores >= (rule.threshold or 0)).tolist()
    else:
        pairs = zip(positives.tolist(), scores.tolist(), strict=True)
        is_flagged = [flagging.flags(classes[place], score, rule.flag_rate) for place, score in pairs]
    targets = answers.targets.copy()
    targets[rows] = np.where(is_flagged, positives, others.argmax(axis=1))
    return answers._replace(targets=targets)


def cheapest(answers: Answers, classes: Sequence[str], rule: DecisionConfig) -> Answers:
    """An error that is not listed costs 1.

    Beside large costs, that would make any class that they omit the cheapest. So such a class is chosen
    only where it is the likeliest.
    """
    probabilities, places = answers.probabilities, {name: place for place, name in enumerate(classes)}
    expected = 1 - probabilities
    for true, costs in (rule.error_costs or {}).items():
        for decided, cost in costs.items():
            if true in places and decided in places:
                expected[:, places[decided]] += probabilities[:, places[true]] * (cost - (true != decided))
    is_choice = np.isin(classes, rule.classes) | (np.arange(len(classes)) == answers.targets[:, None])
    chosen = np.where(is_choice, expected, np.inf).argmin(axis=1)
    return answers._replace(targets=np.where(np.isnan(answers.targets), np.nan, chosen))


def second_commonest(
    classes: Sequence[str], counts: Mapping[str, int], labels: Sequence[str], targets: Floats, rows: list[Row]
) -> Classes:
    """For each row of a batch that is answered, by the labels before it. `counts` are those after all."""
    numbers = {label: number for number, label in enumerate(labels)}
    is_label = targets[:, None] == [numbers.get(name, -1) for name in classes]
    added = is_label * np.array([[row.weight or 1] for row in rows])
    before = [counts.get(name, 0) for name in classes] - added[::-1].cumsum(axis=0)[::-1]
    return np.argsort(-before[np.isnan(targets)], kind="stable")[:, 1]
