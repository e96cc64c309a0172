"""Runs a frame's rows and labels for many keys together, with the results that a batch for each would give.

Where keys take turns, each has a row or two in a frame, and merely reaching its Python objects costs more
than its tree does. So such a key takes a seat: it lends what every row needs to pooled arrays, and is visited
again only when one of its detectors could raise an alarm. Anything else makes it leave, and take all back.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress
from operator import lt
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers
from thalweg.models.core.vocabulary import stack_rows
from thalweg.models.trees import pool
from thalweg.models.trees.learners import Tree
from thalweg.models.trees.pool import PooledRows, TreePool
from thalweg.workers.engine.core.rows import NO_ANSWER, Row
from thalweg.workers.engine.learning.classification import SCORED, Classification
from thalweg.workers.engine.learning.drift_watch import Sighting
from thalweg.workers.engine.learning.recent_origins import pack_origin
from thalweg.workers.engine.pooled import pockets, tallies
from thalweg.workers.engine.pooled.pockets import Held, Packed, Pockets
from thalweg.workers.engine.pooled.tallies import Tallies
from thalweg.workers.engine.programs.predict.predictions import make_predictions
from thalweg.workers.engine.programs.predict.slot_learner import SlotLearner
from thalweg.workers.engine.programs.predict.slots import Slot

if TYPE_CHECKING:
    from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared

# With more operations than this in a frame, a key is better served by a batch of its own.
FEW_OPERATIONS = 40
_MOST_COLUMNS = 256  # A frame's rows are all padded to the widest.

# Most keys have the same classes, and one copy of them stays in the processor's cache.
_shared_labels: Callable[[tuple[str, ...]], tuple[str, ...]] = lru_cache(maxsize=1024)(lambda labels: labels)


class _Part(NamedTuple):
    """The queue's rows to be answered, or its labels."""

    indices: NDArray[np.intp]
    seats: Integers
    rows: list[Row]
    steps: list[int]

    @classmethod
    def of(
        cls, chosen: NDArray[np.bool_], seats: Integers, rows: Sequence[Row], steps: Sequence[int]
    ) -> "_Part":
        flags = chosen.tolist()
        return cls(
            chosen.nonzero()[0], seats[chosen], list(compress(rows, flags)), list(compress(steps, flags))
        )


class _Lesson(NamedTuple):
    """What the learners get, which leaves out the labels while they are frozen."""

    seats: Integers
    matrix: Floats
    classes: NDArray[np.int32]
    rows: Sequence[Row]


class Crowd:
    def __init__(self, shared: "PredictShared") -> None:
        self._shared = shared
        self._tallies = Tallies()
        self._rows, self._labels = Pockets(2048, 896), Pockets(16 * SCORED.itemsize, 512)
        self._free_seats: list[int] = []
        self._width = self._n_classes = 0
        # All that follows goes by seat. Trees and learners go by the place of their slot first.
        self._models: list[PredictModel] = []
        self._classes: list[tuple[str, ...]] = []
        self._warm_at: list[float] = []
        self._trees: list[TreePool] = []
        self._learners: list[dict[int, SlotLearner]] = []

    def seat(self, model: "PredictModel") -> int | None:
        """Every learner of the model must be a tree. None means that it is too large."""
        task, width = model.task, model.row_bytes // 8
        assert isinstance(task, Classification)
        if width > _MOST_COLUMNS or not Tallies.can_take(task.places):
            return None
        seat = self._free_seats.pop() if self._free_seats else len(self._models)
        at = slice(seat, seat + 1)
        self._models[at], self._warm_at[at] = [model], [model.labels_to_warm_up]
        self._classes[at] = [_shared_labels(tuple(task.labels))]
        self._width, self._n_classes = max(self._width, width), max(self._n_classes, len(task.labels))
        for place, mine in enumerate(model.by_slot.values()):
            if place == len(self._trees):
                self._trees.append(TreePool())
                self._learners.append({})
            assert isinstance(mine.learner, Tree)
            self._trees[place].seat(seat, mine.learner.inner)
            self._learners[place][seat] = mine
        self._tallies.put(seat, task.lend(model.leave_crowd), task.places)
        self._rows.open(seat, model.watch.quiet_rows)
        self._labels.open(seat, model.watch.quiet_errors)
        return seat

    def release(self, seat: int) -> None:
        """Nothing may be queued. What the pockets hold cannot raise an alarm."""
        model = self._models[seat]
        task: Classification = model.task  # type: ignore[assignment]
        task.take_back(self._tallies.get(seat))
        if (held := self._rows.held(seat)).count:
            _show_rows(model, held)
        if (held := self._labels.held(seat)).count:
            _show_labels(model, held)
        for trees, learners in zip(self._trees, self._learners, strict=True):
            if learners.pop(seat, None):
                trees.release(seat)
        self._free_seats.append(seat)

    def flush(self) -> None:
        if not self._shared.crowded:
            return
        shared = self._shared
        (seat_list, rows, targets, steps), shared.crowded = zip(*shared.crowded, strict=True), []
        seats, classes = np.array(seat_list), np.array(targets, np.int32)
        answered, labelled = (
            _Part.of(classes < 0, seats, rows, steps),
            _Part.of(classes >= 0, seats, rows, steps),
        )
        shared.count_work(len(answered.rows), len(labelled.rows))
        weights = np.array([row.weight for row in labelled.rows], np.int64)
        baselines, constant = self._tallies.follow(seats, classes, weights)
        for row, majority, previous in zip(
            answered.rows, *baselines[:, answered.indices].tolist(), strict=True
        ):
            row.majority, row.previous = majority, previous
        learning = answered.indices if shared.frozen else slice(None)
        matrix = stack_rows([row.values for row in rows], self._width)
        lesson = _Lesson(
            seats[learning], matrix[learning], classes[learning], answered.rows if shared.frozen else rows
        )
        sightings = self._watch_rows(answered)
        for place, slot in enumerate(shared.slots.all if len(lesson.rows) else ()):
            self._answer(place, slot, answered, lesson, [] if place else sightings)
        if labelled.rows:
            self._score(labelled, classes[labelled.indices].astype(np.int64), weights, constant.tolist())
        if shared.context.wants_labels:
            shared.context.outputs.answered += answered.rows
            pairs = zip(labelled.seats.tolist(), classes[labelled.indices].tolist(), strict=True)
            names = [self._classes[seat][target] for seat, target in pairs]
            shared.context.outputs.labelled += zip(labelled.rows, names, strict=True)
        if len(seats) > FEW_OPERATIONS:
            for seat in (np.bincount(seats) > FEW_OPERATIONS).nonzero()[0].tolist():
                self._models[seat].is_busy = True
                self._models[seat].leave_crowd()

    def _watch_rows(self, answered: _Part) -> list[tuple[int, Sighting]]:
        """Return the alarms, each with the index of its row among those answered."""
        values = Packed.of([row.values for row in answered.rows])
        origins = Packed.of([pack_origin(row.origin) for row in answered.rows])
        found = []
        for at, held in self._rows.fill(answered.seats, values, origins):
            model = self._models[seat := answered.seats.item(at)]
            for sighting in _show_rows(model, held):
                found.append((at, sighting))
                self._shared.drifts.append((answered.steps[at], sighting.event))
            self._rows.open(seat, model.watch.quiet_rows)
        return found

    def _answer(
        self,
        place: int,
        slot: Slot,
        answered: _Part,
        lesson: _Lesson,
        sightings: list[tuple[int, Sighting]],
    ) -> None:
        (seats, matrix, classes, rows), trees = lesson, self._trees[place]
        work = PooledRows(
            seats, matrix, classes, np.empty_like(classes), np.zeros((len(seats), self._n_classes))
        )
        wanted, start = (classes < 0).nonzero()[0], 0
        for at, sighting in sightings:  # An impact is found by the tree as it stands at that row.
            trees.run(work, start, start := int(wanted[at]))
            self._models[seats[start]].weigh(sighting)
        trees.run(work, start, len(seats))
        learners, targets = list(map(self._learners[place].__getitem__, seats.tolist())), classes.tolist()
        learned, warm = [], []
        for mine, target in zip(learners, targets, strict=True):
            if target < 0:
                learned.append(mine.labels)
            else:
                mine.labels += 1
        if common := self._shared.common:
            names = map(self._classes.__getitem__, seats.tolist())
            warm = common.correct_crowd(slot, zip(learners, names, rows, targets, strict=True), learned, work)
        if answered.rows:
            self._serve(
                slot, answered, work.predicted[wanted].tolist(), work.probabilities[wanted], learned, warm
            )

    def _serve(
        self,
        slot: Slot,
        answered: _Part,
        answers: list[int],
        probabilities: Floats,
        learned: list[int],
        warm: list[bool],
    ) -> None:
        shared, seats, is_serving = self._shared, answered.seats.tolist(), slot is self._shared.slots.serving
        packed, classes = (
            self._tallies.pack(answered.seats, probabilities),
            [self._classes[it] for it in seats],
        )
        labels = [None if it == NO_ANSWER else names[it] for it, names in zip(answers, classes, strict=True)]
        if is_serving:
            for row, answer, served in zip(answered.rows, answers, packed, strict=True):
                row.answer, row.served = answer, served
        else:
            trial = shared.slots.trials[slot.number].number
            for row, label, served in zip(answered.rows, labels, packed, strict=True):
                row.rivals = (*(row.rivals or ()), trial, label, served)
        if not shared.publishes(slot):
            return
        by_class = list(map(dict, map(zip, classes, probabilities.tolist())))
        for at in (at for at, label in enumerate(labels) if label is None) if None in labels else ():
            by_class[at] = {}
        is_warming = map(lt, learned, map(self._warm_at.__getitem__, seats))
        challenger = None if is_serving else slot.name
        predictions = make_predictions(
            shared, challenger, None, answered.rows, labels, by_class, learned, is_warming
        )
        for prediction in compress(predictions, warm):
            prediction.warming_up = False
        shared.add_predictions(slot, answered.steps, predictions)

    def _score(self, labelled: _Part, targets: Integers, weights: Integers, constant: list[float]) -> None:
        shared, rows, seats, queue = (
            self._shared,
            labelled.rows,
            labelled.seats,
            self._shared.scoreboard.queue,
        )
        scored = np.empty(len(rows), SCORED)
        scored["target"], scored["weight"] = targets, weights
        scored["answer"] = answers = np.array([row.answer for row in rows])
        scored["majority"] = [row.majority for row in rows]
        scored["previous"] = [row.previous for row in rows]
        scored["likeliest"] = [row.answer if row.likeliest is None else row.likeliest for row in rows]
        scored["is_typical"] = [row.is_typical for row in rows]
        served = [row.served or b"" for row in rows]
        if not all(served):
            answers[[not it for it in served]] = NO_ANSWER
        queue.steps += labelled.steps
        queue.weights += weights.tolist()
        queue.served += served
        queue.constant += constant
        queue.true += self._tallies.places(seats, targets).tolist()
        queue.decided += self._tallies.places(seats, answers).tolist()
        if shared.slots.trials or shared.scoreboard.segment_features:
            for seat, row, target, share in zip(
                seats.tolist(), rows, targets.tolist(), constant, strict=True
            ):
                self._score_further(self._models[seat], row, target, share)
        items = Packed(scored.tobytes(), np.arange(len(rows) + 1) * SCORED.itemsize)
        origins = Packed.of([pack_origin(row.origin) if row.is_typical else b"" for row in rows])
        for at, held in self._labels.fill(seats, items, origins):
            model = self._models[seat := seats.item(at)]
            shared.drifts += [(labelled.steps[at], it.event) for it in _show_labels(model, held)]
            self._labels.open(seat, model.watch.quiet_errors)

    def _score_further(self, model: "PredictModel", row: Row, target: Any, constant: float) -> None:
        shared = self._shared
        for trial in shared.slots.trials.values():
            trial.add(model.task.compare([row], [target], [constant], trial.number, shared.context.settings))
        for feature in shared.scoreboard.segment_features:
            values = stack_rows([row.values], model.row_bytes // 8)
            shared.scoreboard.queue.segments[feature] += model.values_of(feature, values)


def compile_kernels() -> None:
    for module in (pool, pockets, tallies):
        module.compile_kernels()


def _show_rows(model: "PredictModel", held: Held) -> list[Sighting]:
    rows = np.ndarray((held.count, model.row_bytes // 8), np.float64, bytearray(held.items))
    model.usage.see(rows)
    return model.watch.see_held_rows(rows, held.origins)


def _show_labels(model: "PredictModel", held: Held) -> list[Sighting]:
    task: Classification = model.task  # type: ignore[assignment]
    return model.watch.see_held_errors(task.score_held(held.items), held.origins)
