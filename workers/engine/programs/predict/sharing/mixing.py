"""Mixes the answers of one key's learner with those that the shared learner gave for the same rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thalweg.models.core.learner import Answers, Effects
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.key_model import Batch
from thalweg.workers.engine.programs.predict.sharing import weight
from thalweg.workers.engine.programs.predict.slot_learner import SlotLearner
from thalweg.workers.engine.scoring import served


class Opinion(NamedTuple):
    """What the shared learner of one slot made of one row."""

    outputs: list[float] | None  # see `outputs_of`
    labels: int  # that it had learned
    is_warm: bool
    answers: Answers  # of its whole batch, for the explanations
    place: int


def outputs_of(answers: Answers, is_value: bool) -> list[list[float] | None]:
    """For each row, the probabilities, or the value and the ends of its interval. None is no answer."""
    targets = answers.targets.tolist()
    if is_value:
        ends = [[math.nan] * 2] * len(targets) if answers.intervals is None else answers.intervals.tolist()
        rows = [[value, *interval] for value, interval in zip(targets, ends, strict=True)]
    else:
        rows = answers.probabilities.tolist()
    return [row if math.isfinite(target) else None for target, row in zip(targets, rows, strict=True)]


def mix(
    mine: SlotLearner, lesson: Batch, own: Answers, opinions: Sequence[Opinion], classes: Sequence[int] | None
) -> tuple[Answers, list[float]]:
    """Return the answers, and the own learner's weight in each. That learner has run the lesson already.

    `classes` has the key's number for each shared class, or -1 if the key had no room for it. A regression
    has None.
    """
    is_value, n_classes = classes is None, own.probabilities.shape[1]
    labels = mine.labels - len(lesson.labelled)
    pairs, mixed, weights = zip(outputs_of(own, is_value), opinions, strict=True), [], []
    for row, target in zip(lesson.rows, lesson.targets.tolist(), strict=True):
        if math.isnan(target):
            outputs, share = mix_row(mine, labels, row, *next(pairs), classes, n_classes)
            mixed.append(outputs)
            weights.append(share)
        else:
            labels += 1
            learn_weight(mine, row, target, is_value)
    return _as_answers(mixed, own, is_value), weights


def mix_row(
    mine: SlotLearner,
    labels: int,
    row: Row,
    ours: list[float] | None,
    opinion: Opinion,
    classes: Sequence[int] | None,
    n_classes: int,
) -> tuple[list[float] | None, float]:
    """Like `mix`, for a row that the own learner has answered after so many labels."""
    theirs = opinion.outputs
    if theirs is not None and classes is not None:
        theirs = _renumbered(theirs, classes, n_classes)
    if ours is None or theirs is None or not (labels and opinion.labels):
        is_own = theirs is None or (ours is not None and labels > 0)
        return ours if is_own else theirs, float(is_own)
    if mine.weight is None:
        mine.weight = weight.first_weight(labels, opinion.labels)
    share, places = weight.applied(mine.weight, labels), list(range(1 if classes is None else n_classes))
    record = served.pack_one(ours, places) + served.pack_one(theirs, places)
    row.records = (row.records or {}) | {_record_number(mine): record}
    return [share * a + (1 - share) * b for a, b in zip(ours, theirs, strict=True)], share


def learn_weight(mine: SlotLearner, row: Row, target: float, is_value: bool) -> None:
    if not row.records or mine.weight is None or not (record := row.records.get(_record_number(mine))):
        return
    halves = record[: len(record) // 2], record[len(record) // 2 :]
    own, shared = (served.probability_of(half, 0 if is_value else int(target)) for half in halves)
    if is_value:
        mine.weight = weight.after_value(mine.weight, own - target, shared - target)
    else:
        mine.weight = weight.after_class(mine.weight, own, shared)


def mix_effects(
    own: Effects, shared: Effects, share: float, columns: Sequence[int], classes: Sequence[int]
) -> Effects:
    """A mixture's change is the mixture of the changes. `columns` and `classes` give the key's numbers."""
    changes = {}
    if share > 0:
        changes = dict(zip(own.columns.tolist(), share * own.changes, strict=True))
    width = own.changes.shape[1]
    for column, theirs in zip(shared.columns.tolist(), shared.changes.tolist(), strict=True):
        if share < 1 and (at := columns[column]) >= 0:
            placed = _placed(theirs, classes, width) if classes else theirs
            changes[at] = changes.get(at, 0) + (1 - share) * np.array(placed)
    return Effects(
        np.array(list(changes), np.intp), np.reshape(list(changes.values()), (len(changes), width))
    )


def _record_number(mine: SlotLearner) -> int:
    return -2 - 2 * mine.number


def _placed(outputs: Sequence[float], classes: Sequence[int], n_classes: int) -> list[float]:
    placed = [0.0] * (n_classes + 1)
    for number, output in zip(classes, outputs, strict=False):
        placed[number] = output
    return placed[:-1]


def _renumbered(probabilities: list[float], classes: Sequence[int], n_classes: int) -> list[float] | None:
    placed = _placed(probabilities, classes, n_classes)
    total = math.fsum(placed)
    return [probability / total for probability in placed] if total > 0 else None


def _as_answers(mixed: list[list[float] | None], own: Answers, is_value: bool) -> Answers:
    if is_value:
        values = np.array([row or [math.nan] * 3 for row in mixed]).reshape(-1, 3)
        return own._replace(targets=values[:, 0], intervals=values[:, 1:])
    shape = own.probabilities.shape
    probabilities = np.array([row or [0.0] * shape[1] for row in mixed]).reshape(shape)
    targets = np.array([row.index(max(row)) if row else math.nan for row in mixed], np.float64)
    return own._replace(targets=targets, probabilities=probabilities)
