"""The model that learns from the rows of all keys of a shard."""

import math
from collections.abc import Collection, Iterable
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from thalweg.models.core.learner import Answers
from thalweg.models.core.values.reading import InputError
from thalweg.models.core.vocabulary import stack_rows
from thalweg.models.external.learners import ExpertAlone
from thalweg.models.trees.learners import Tree
from thalweg.models.trees.pool import PooledRows
from thalweg.workers.engine.core.rows import NO_ANSWER, Row
from thalweg.workers.engine.learning.key_model import WARM_UP_LABELS, Batch
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel
from thalweg.workers.engine.learning.task import ANSWER
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.sharing.mixing import (
    Opinion,
    learn_weight,
    mix,
    mix_effects,
    mix_row,
    outputs_of,
)
from thalweg.workers.engine.programs.predict.sharing.weight import applied
from thalweg.workers.engine.programs.predict.slot_learner import SlotLearner
from thalweg.workers.engine.programs.predict.slots import Slot


class CommonModel(PredictModel):
    """It has a learner for each slot, like any key, and its own columns and classes. Its key is None.

    It publishes, scores and watches nothing. Its queue is in the order of the records, and is worked off
    before any key's, so each row meets it in the same state whatever the batches.
    """

    def __init__(self, shared: PredictShared, saved: SavedModel | None) -> None:
        self._queue: list[tuple[Row, bytes, float]] = []
        self._opinions: dict[tuple[int, int], Opinion] = {}  # by slot and by the identity of a queued row
        self._has_warned = False
        self._is_value = shared.context.settings.task == "regression"
        super().__init__(None, shared, saved)
        self.features.on_overflow = None  # The keys say that themselves.

    def configure(self) -> None:
        """Turned off, it keeps only its columns and classes, since a checkpoint may refer to them."""
        is_on = self._shared.context.settings.shared_model
        self._shared.common = self if is_on else None
        if not is_on:
            self._load(None)
        super().configure()

    def observe_for(self, model: PredictModel, row: Row) -> None:
        """Call it before the key's model observes the row. That one must be able to name every class."""
        if not self.task.targets.keys() <= model.task.targets.keys():
            model.expect_classes(self.task.labels)
        self._enqueue(model, row, ANSWER)

    def learn_for(self, model: PredictModel, row: Row, label: str) -> None:
        target = self.task.targets.get(label)
        if target is not None or (target := self._admit(label)) is not None:
            self._enqueue(model, row, target)

    def flush(self) -> None:
        if not self._queue:
            return
        batch, context, slots = self._take_batch(), self._shared.context, self._shared.slots
        if batch.observed:
            self.usage.see(batch.matrix[batch.is_observed])
        labels_before = (batch.is_observed.nonzero()[0] - np.arange(len(batch.observed))).tolist()
        explains = context.settings.explain and context.wants_predictions
        for slot in filter(self._learns, slots.all):
            mine = self.by_slot[slot.number]
            learned = [mine.labels + count for count in labels_before]
            lesson = self._without_key(batch) if isinstance(mine.learner, Tree) else batch
            answers = mine.run(lesson, explains and self._shared.publishes(slot))
            found = zip(batch.observed, outputs_of(answers, self._is_value), learned, strict=True)
            for place, (row, outputs, labels) in enumerate(found):
                is_warm = labels >= WARM_UP_LABELS and self.task.has_varied
                self._opinions[slot.number, id(row)] = Opinion(outputs, labels, is_warm, answers, place)

    def correct(
        self, model: PredictModel, slot: Slot, lesson: Batch, own: Answers
    ) -> tuple[Answers, list[bool]]:
        """Return what a key serves in place of its own answers, and for which rows this model was warm."""
        if not self._learns(slot):
            return own, []
        self.flush()
        opinions = [self._opinions.pop((slot.number, id(row))) for row in lesson.observed]
        classes = [model.task.targets.get(label, -1) for label in self.task.labels]
        answers, weights = mix(
            model.by_slot[slot.number], lesson, own, opinions, None if self._is_value else classes
        )
        if own.paths:
            paths = [
                path if share > 0.5 else (opinion.answers.paths or ())[opinion.place]
                for path, opinion, share in zip(own.paths, opinions, weights, strict=True)
            ]
            answers = answers._replace(paths=paths)
        if own.effects:
            effects, rows = [], lesson.matrix[lesson.is_observed].tolist()
            for ours, opinion, share, row in zip(own.effects, opinions, weights, rows, strict=True):
                filled = {model.features.names[at]: at for at, cell in enumerate(row) if math.isfinite(cell)}
                columns = [filled.get(name, -1) for name in self.features.names]
                theirs = (opinion.answers.effects or ())[opinion.place]
                effects.append(mix_effects(ours, theirs, share, columns, classes))
            answers = answers._replace(effects=effects)
        return answers, [opinion.is_warm for opinion in opinions]

    def correct_crowd(
        self,
        slot: Slot,
        turns: Iterable[tuple[SlotLearner, tuple[str, ...], Row, int]],
        learned: list[int],
        work: PooledRows,
    ) -> list[bool]:
        """The same for the rows of many keys, each with its learner, classes and target.

        `learned` has the labels of the own learner before each answer. The answers are changed in place.
        """
        self.flush()
        numbers = cache(lambda names: [names.index(it) if it in names else -1 for it in self.task.labels])
        answers, probabilities, warm = work.predicted.tolist(), work.probabilities.tolist(), []
        labels_before = iter(learned)
        for at, (mine, names, row, target) in enumerate(turns):
            if target != NO_ANSWER:
                learn_weight(mine, row, target, is_value=False)
                continue
            opinion, labels = self._opinions.pop((slot.number, id(row))), next(labels_before)
            ours = None if answers[at] == NO_ANSWER else probabilities[at][: len(names)]
            if mixed := mix_row(mine, labels, row, ours, opinion, numbers(names), len(names))[0]:
                answers[at], probabilities[at][: len(names)] = mixed.index(max(mixed)), mixed
            warm.append(opinion.is_warm)
        work.predicted[:], work.probabilities[:] = answers, probabilities
        return warm

    def describe(self, slot: Slot, models: Collection[PredictModel]) -> dict[str, Any]:
        """For `thalweg model show`, with the mean weight of these keys' own learners."""
        if not self._learns(slot):
            return {}
        mine, theirs = self.by_slot[slot.number], [model.by_slot[slot.number] for model in models]
        weights = [applied(1.0 if it.weight is None else it.weight, it.labels) for it in theirs]
        about = {"labels_learned": mine.labels, "figures": mine.learner.figures()}
        return {"shared_model": about | {"own_weight": sum(weights) / max(len(weights), 1)}}

    def _learns(self, slot: Slot) -> bool:
        """A trained model is the same for every key already."""
        learner = self.by_slot[slot.number].learner
        return learner.fixed_classes is None and not isinstance(learner, ExpertAlone)

    def _make(self, slot: Slot, saved: Learned | None) -> SlotLearner:
        mine = super()._make(slot, saved)
        mine.number = -1 - 2 * slot.number  # among a row's records; the even negative ones are the mixture's
        return mine

    def _enqueue(self, model: PredictModel, row: Row, target: float) -> None:
        values = self._translate(model, row)
        if len(values) > self.row_bytes:
            self.flush()
            self._reshape()
        self._queue.append((row, values, target))
        self._shared.busy[self] = None

    def _translate(self, model: PredictModel, row: Row) -> bytes:
        """Keys number their columns and categories differently, so a row goes by their names."""
        context, features = self._shared.context, self.features
        values = {context.settings.key_field or "": row.key} | model.features.decode(row.values)
        try:
            encoded = features.encode(values)
        except InputError as error:
            if not self._has_warned:
                self._has_warned = True
                context.outputs.warnings.append(
                    f"the shared model takes only the features that it knows from key {row.key!r}, and from "
                    f"others like it: {error}"
                )
            is_text = dict(zip(features.names, features.nominal, strict=True))
            encoded = features.encode(
                {name: value for name, value in values.items() if is_text.get(name) is isinstance(value, str)}
            )
        self.has_begun = True
        return encoded

    def _without_key(self, batch: Batch) -> Batch:
        """A tree would give each key a branch, and then share nothing."""
        key_field, names = self._shared.context.settings.key_field, self.features.names
        is_key = [name == key_field for name in names[: batch.matrix.shape[1]]]
        return batch._replace(matrix=np.where(is_key, np.nan, batch.matrix))

    def _take_batch(self) -> Batch:
        rows, values, targets = map(list, zip(*self._queue, strict=True))
        self._queue, self.changed = [], True
        matrix, target_array = stack_rows(values, self.row_bytes // 8), np.array(targets, np.float64)
        is_observed = np.isnan(target_array)
        observed, labelled = (list(compress(rows, mask.tolist())) for mask in (is_observed, ~is_observed))
        return Batch(rows, matrix, target_array, [], is_observed, observed, [], labelled, [], [])


def make_model(key: str | None, shared: PredictShared, saved: SavedModel | None) -> PredictModel:
    """Where there is a `key_field`, no row's key is None."""
    if key is None and shared.context.settings.key_field:
        return CommonModel(shared, saved)
    return PredictModel(key, shared, saved)
