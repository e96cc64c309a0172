"""The task of telling classes apart. Its baselines answer with the commonest class, and with the latest."""

import math
import struct
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from operator import eq, ne
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut, renumbered
from thalweg.models.core.learner import Answers, Learner
from thalweg.models.core.values.reading import InputError
from thalweg.models.drift.errors import ErrorDetector
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.inputs import label_text
from thalweg.workers.engine.core.rows import NO_ANSWER, Row
from thalweg.workers.engine.learning.scores import FORGOTTEN, Scores, renamed
from thalweg.workers.engine.learning.task import ANSWER, Comparison, Task
from thalweg.workers.engine.pooled.tallies import Tally
from thalweg.workers.engine.scoring import served
from thalweg.workers.engine.scoring.evidence import bounded_loss
from thalweg.workers.engine.scoring.scoreboard import Scoreboard

_GONE = -2  # in the confusion matrix, any class that has been forgotten

# A labelled row, as far as the scores of its key need it. A key that lends its tally has few classes.
_SMALL_FIELDS = ("target", "answer", "majority", "previous", "likeliest", "is_typical")
SCORED = np.dtype([*((name, "i1") for name in _SMALL_FIELDS), ("weight", "i8")])
_read_scored = struct.Struct("=6bq").iter_unpack


class _Tally(msgspec.Struct):
    labels: list[str] = []
    counts: list[int] = []
    majority: int = NO_ANSWER
    previous: int = NO_ANSWER
    majority_hits: int = 0
    no_change_hits: int = 0
    confusion: list[tuple[int, int, int]] = []  # filled only for saving


class Classification(Task):
    __slots__ = ("targets",)  # like those of `KeyModel`
    error_detector = ErrorDetector
    _recall: Callable[[], None] | None = None

    def __init__(self, saved: Any, scoreboard: Scoreboard) -> None:
        self._tally = msgspec.convert(saved or {}, _Tally)
        self.labels = self._tally.labels
        self.targets = _numbered(tuple(self.labels))
        self._scoreboard = scoreboard
        self.places = list(map(scoreboard.place, self.labels))
        cells, self._tally.confusion = self._tally.confusion, []
        self._confusion = Counter({(true, answer): count for true, answer, count in cells})

    def read(self, given: object, settings: EngineSettings) -> str:
        label, limit = label_text(given), settings.max_classes
        if label not in self.targets and len(self.labels) >= limit:
            raise InputError(
                "too_many_classes", f"label {label!r} would pass the limit of {limit} (max_classes)"
            )
        return label

    def is_novel(self, label: str) -> bool:
        return label not in self.targets

    def admit(self, label: str, settings: EngineSettings) -> int | None:
        return None if len(self.labels) >= settings.max_classes else self.add_class(label)

    def add_class(self, label: str) -> int:
        self.labels.append(label)
        self.targets = _numbered(tuple(self.labels))
        self.places.append(self._scoreboard.place(label))
        self._tally.counts.append(0)
        return len(self.labels) - 1

    @property
    def has_varied(self) -> bool:
        return len(self.labels) > 1

    def follow(self, rows: list[Row], targets: list[Any]) -> list[float]:
        """The constant gives each class its share so far, with half a label added to each."""
        tally, shares = self._tally, []
        counts, majority, previous = tally.counts, tally.majority, tally.previous
        total = sum(counts) + max(len(counts), 2) / 2
        for row, target in zip(rows, targets, strict=True):
            if target is ANSWER:
                row.majority, row.previous = majority, previous
                continue
            previous = target
            shares.append((counts[target] + 0.5) / total)
            counts[target] += row.weight or 1
            total += row.weight or 1
            if target != majority and (majority == NO_ANSWER or counts[target] > counts[majority]):
                majority = target
        tally.majority, tally.previous = majority, previous
        return shares

    def label_counts(self) -> dict[str, int]:
        self._bring_home()
        return dict(zip(self.labels, self._tally.counts, strict=True))

    def labels_of(self, targets: list[Any]) -> list[Any]:
        return [self.labels[target] for target in targets]

    def pack(self, answers: Answers, learner: Learner) -> list[bytes]:
        fixed = learner.fixed_classes
        places = self.places if fixed is None else list(map(self._scoreboard.place, fixed))
        return served.pack(answers.probabilities, places)

    def pack_one(self, probabilities: list[float]) -> bytes:
        return served.pack_one(probabilities, self.places[: len(probabilities)])

    def lend(self, recall: Callable[[], None]) -> Tally:
        """Leave the counts and the scores to another, whom `recall` will make give them back."""
        self._recall = recall
        return Tally(self._tally.majority, self._tally.previous, self._tally.counts)

    def take_back(self, tally: Tally) -> None:
        self._recall = None
        self._tally.majority, self._tally.previous, self._tally.counts = tally

    def score_held(self, records: bytes) -> NDArray[np.uint8]:
        """Do for `SCORED` records what `score` does to this key's scores. Return the typical ones' errors."""
        tally, confusion, errors = self._tally, self._confusion, bytearray()
        for target, answer, majority, previous, likeliest, is_typical, weight in _read_scored(records):
            if weight:
                confusion[target, answer] += weight
                tally.majority_hits += weight * (target == majority)
                tally.no_change_hits += weight * (target == previous)
            if is_typical:
                errors.append(target != likeliest)
        return np.frombuffer(errors, np.uint8)

    def note(self, rows: list[Row], decided: Answers, own: Answers, learner: Learner) -> None:
        classes, packed = self._classes(decided, learner), self.pack(own, learner)
        for row, index, probabilities in zip(rows, classes, packed, strict=True):
            row.answer, row.served = index, probabilities
        if decided is not own:
            for row, index in zip(rows, self._classes(own, learner), strict=True):
                row.likeliest = index

    def spell(self, answers: Answers, learner: Learner) -> list[str | None]:
        labels = learner.fixed_classes or self.labels
        return [None if index == NO_ANSWER else labels[index] for index in _class_numbers(answers)]

    def fill(self, predictions: list[Prediction], answers: Answers, learner: Learner) -> None:
        labels = learner.fixed_classes or self.labels
        for label, column in zip(labels, answers.probabilities.T.tolist(), strict=True):
            for prediction, probability in zip(predictions, column, strict=True):
                prediction.probabilities[label] = probability
        for prediction, index in zip(predictions, _class_numbers(answers), strict=True):
            if index == NO_ANSWER:
                prediction.probabilities = {}
            else:
                prediction.label = labels[index]

    def error(self, row: Row, label: str) -> float:
        own = row.answer if row.likeliest is None else row.likeliest
        return math.nan if own == NO_ANSWER else float(own != self.targets.get(label))

    def doubt(self, row: Row) -> tuple[float, served.Likeliest]:
        """How near the second likeliest class was to the first."""
        two = served.two_likeliest(row.served or b"")
        return (1 - two[1][0] + two[0][0], two) if len(two) == 2 else (math.inf, [])

    def note_asked(self) -> None:
        """The probabilities say enough."""

    def score(self, rows: list[Row], targets: list[Any], constant: list[float]) -> NDArray[np.uint8]:
        weights, confusion = [row.weight for row in rows], self._confusion
        for row, target in compress(zip(rows, targets, strict=True), weights):
            confusion[target, row.answer] += row.weight
        self._tally.majority_hits += sum(compress(weights, map(eq, targets, [row.majority for row in rows])))
        self._tally.no_change_hits += sum(compress(weights, map(eq, targets, [row.previous for row in rows])))
        queue, places = self._scoreboard.queue, self.places
        queue.weights += weights
        queue.served += [row.served or b"" for row in rows]
        queue.true += [places[target] for target in targets]
        queue.decided += [places[row.answer] if row.served and row.answer >= 0 else NO_ANSWER for row in rows]
        queue.constant += constant
        own = [row.answer if row.likeliest is None else row.likeliest for row in rows]
        return np.frombuffer(bytearray(map(ne, targets, own)), np.uint8)

    def compare(
        self, rows: list[Row], targets: list[Any], constant: list[float], trial: int, settings: EngineSettings
    ) -> Comparison:
        errors, losses = [], []
        for row, target, share in zip(rows, targets, constant, strict=True):
            if (rival := row.rival(trial)) is None:
                continue
            errors.append((row.answer != target, rival[0] != self.labels[target], row.majority != target))
            if row.served is not None:  # A row of format 1 has kept no probabilities.
                place = self.places[target]
                serving = share if row.answer == NO_ANSWER else served.probability_of(row.served, place)
                challenger = share if rival[0] is None else served.probability_of(rival[1], place)
                losses.append((bounded_loss(serving), bounded_loss(challenger), bounded_loss(share)))
        return Comparison(errors, losses)

    def forget(self, cut: Cut) -> None:
        self._bring_home()
        tally, numbers = self._tally, renumbered(cut.kept_classes(len(self.labels))).tolist()
        self.labels = tally.labels = cut.of_classes(self.labels)
        self.targets = _numbered(tuple(self.labels))
        self.places = list(map(self._scoreboard.place, self.labels))
        tally.counts = cut.of_classes(tally.counts)
        tally.majority, tally.previous = numbers[tally.majority], numbers[tally.previous]
        if tally.majority == NO_ANSWER and any(tally.counts):
            tally.majority = tally.counts.index(max(tally.counts))
        in_scores = [_GONE if number < 0 else number for number in numbers[:-1]] + [_GONE, NO_ANSWER]
        self._confusion = renamed(self._confusion, in_scores.__getitem__, NO_ANSWER)

    def scores(self) -> Scores:
        self._bring_home()
        labels: list[Any] = [*self.labels, FORGOTTEN, None]  # _GONE is -2, and NO_ANSWER is -1
        confusion = {(labels[true], labels[answer]): n for (true, answer), n in self._confusion.items()}
        return Scores(Counter(confusion), self._tally.majority_hits, self._tally.no_change_hits)

    def save(self, with_scores: bool) -> _Tally:
        self._bring_home()
        if not with_scores:
            return msgspec.structs.replace(self._tally, majority_hits=0, no_change_hits=0)
        cells = [(true, answer, count) for (true, answer), count in self._confusion.items()]
        return msgspec.structs.replace(self._tally, confusion=cells)

    def _bring_home(self) -> None:
        if self._recall is not None:
            self._recall()

    def _classes(self, answers: Answers, learner: Learner) -> list[int]:
        if learner.fixed_classes is None:
            return _class_numbers(answers)
        return [self.targets.get(label or "", NO_ANSWER) for label in self.spell(answers, learner)]


@lru_cache(maxsize=64)
def _numbered(labels: tuple[str, ...]) -> dict[str, int]:
    """Keys with the same classes share it, so it must not be changed."""
    return {label: index for index, label in enumerate(labels)}


def _class_numbers(answers: Answers) -> list[int]:
    numbers: list[int] = np.fmax(answers.targets, NO_ANSWER).astype(np.intp).tolist()
    return numbers
