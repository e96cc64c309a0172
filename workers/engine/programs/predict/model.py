"""The model of one key in a pipeline that predicts: a learner for each slot, run on whole batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from thalweg.models.core.learner import Answers, Columns, Learner, Operations
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.learners import Embedded
from thalweg.schemas.config.kinds import WATCH
from thalweg.schemas.events import PathStep, Prediction
from thalweg.workers.engine.learning.key_model import WARM_UP_LABELS, Batch, KeyModel, Shared
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel
from thalweg.workers.engine.programs.predict.learners import make_learner
from thalweg.workers.engine.programs.predict.served import NO_PLACES, NO_RECORDS, keep_records, with_records
from thalweg.workers.engine.programs.predict.slots import Slot, Slots


@dataclass
class PredictShared(Shared):
    """The slots and their artifacts are the same for every key. They change only between flushes."""

    slots: Slots = field(init=False)
    artifacts: dict[str, Artifact] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.slots = Slots.start(self.context.settings)


class PredictModel(KeyModel):
    _shared: PredictShared

    def __init__(self, key: str | None, shared: PredictShared, saved: SavedModel | None) -> None:
        super().__init__(key, shared, saved)
        # Both go by the slots' numbers.
        self.learners: dict[int, Learner] = {}
        self.labels_by_slot: dict[int, int] = {}
        self._load(saved.learned if saved else None)
        self.configure()

    @property
    def serving(self) -> Learner:
        return self.learners[self._shared.slots.serving.number]

    @property
    def labels_learned(self) -> int:
        return self.labels_by_slot[self._shared.slots.serving.number]

    def is_ready(self, slot: Slot) -> bool:
        """Whether that challenger has learned enough of this key to answer for it."""
        if self.learners[slot.number].fixed_classes:
            return True
        return self.labels_by_slot[slot.number] >= min(WARM_UP_LABELS, self.labels_learned / 2)

    def configure(self) -> None:
        """Also follow the slots: start the learners of new ones, and drop those of others."""
        slots, settings = self._shared.slots.all, self._shared.context.settings
        self.learners = {
            slot.number: self.learners.get(slot.number) or self._make(slot, None) for slot in slots
        }
        self.labels_by_slot = {slot.number: self.labels_by_slot.get(slot.number, 0) for slot in slots}
        watches_embedding = isinstance(self.serving, Embedded) and settings.drift_on == "embedding"
        self.watch.configure(settings, slots[0].artifact if watches_embedding else None)
        super().configure()
        for label in self.serving.fixed_classes or ():
            if label not in self.task.targets:
                self._admit(label)

    def learned(self) -> Learned:
        serving, *challengers = (
            Learned(self.key, self.labels_by_slot[number], learner.to_bytes())
            for number, learner in self.learners.items()
        )
        serving.challengers = dict(zip(list(self.learners)[1:], challengers, strict=True))
        return serving

    def tree_nodes(self) -> Sequence[Any] | None:
        return self.serving.describe(self.task.labels)

    def _load(self, learned: Learned | None) -> None:
        self.learners, self.labels_by_slot = {}, {}
        slots, others = self._shared.slots, learned.challengers if learned else {}
        for slot in slots.all:
            saved = learned if slot is slots.serving else others.get(slot.number) or others.get(slot.name)
            if saved is not None:
                self.learners[slot.number] = self._make(slot, saved.learner)
                self.labels_by_slot[slot.number] = saved.labels

    def _make(self, slot: Slot, data: bytes | None) -> Learner:
        artifact = self._shared.artifacts[slot.artifact] if slot.artifact else None
        return make_learner(slot.design, artifact, self._shared.context.settings, data)

    def _reshape(self) -> None:
        super()._reshape()
        columns = Columns.of(self.features)
        for learner in self.learners.values():
            learner.reshape(columns, len(self.task.labels))
        if self.watch.inputs is not None:
            embedding = self._watched_embedding()
            self.watch.inputs.reshape(
                columns.nominal if embedding is None else [False] * len(embedding.names)
            )

    def _watched_embedding(self) -> Embedded | None:
        serving = self.serving
        return serving if self.watch.embedding is not None and isinstance(serving, Embedded) else None

    def _run(self, batch: Batch) -> None:
        if self._shared.context.settings.kind is not WATCH:
            self._serve(batch)
            if self._shared.slots.challengers:
                self._challenge(batch)
        if batch.observed and self.watch.inputs is not None:
            rows, names = batch.matrix[batch.is_observed], self.features.names
            if embedding := self._watched_embedding():
                rows, names = embedding.embed(rows), embedding.names
            self._add_drifts(self.watch.see_rows(rows, batch.origins, names), batch.steps, batch.is_observed)

    def _serve(self, batch: Batch) -> None:
        shared, context = self._shared, self._shared.context
        answers, predictions = self._answer(
            shared.slots.serving, batch, "prediction", context.wants_predictions
        )
        self.task.note(batch.observed, answers, self.serving)
        if self.key is None:
            context.outputs.predictions += predictions
        else:
            shared.predictions += zip(
                compress(batch.steps, batch.is_observed.tolist()), predictions, strict=False
            )

    def _challenge(self, batch: Batch) -> None:
        """A trial counts only the rows that were answered while it ran."""
        shared, context = self._shared, self._shared.context
        steps = list(compress(batch.steps, batch.is_observed.tolist()))
        for slot in shared.slots.challengers:
            trial, configured = shared.slots.trials[slot.number], context.settings.challengers.get(slot.name)
            publishes = context.wants_predictions and configured is not None and configured.publish
            answers, predictions = self._answer(slot, batch, f"challenger.{slot.name}", publishes)
            for prediction in predictions:
                prediction.challenger = slot.name
            shared.challenger_predictions += zip(steps, predictions, strict=False)
            for row, label in zip(
                batch.observed, self.task.spell(answers, self.learners[slot.number]), strict=True
            ):
                row.rivals = (*(row.rivals or ()), trial.number, label)
            for row, target in zip(batch.labelled, batch.labelled_targets, strict=True):
                if row.rivals is not None and trial.number in row.rivals:
                    label = row.rivals[row.rivals.index(trial.number) + 1]
                    trial.losses.add(*self.task.losses(row, label, target))

    def _answer(
        self, slot: Slot, batch: Batch, series: str, publishes: bool
    ) -> tuple[Answers, list[Prediction]]:
        """Run one slot's learner. The events' ids start with `series`."""
        learner, frozen = self.learners[slot.number], self._shared.frozen
        rows, operations = batch.rows, Operations(batch.matrix, batch.targets, NO_RECORDS, NO_PLACES)
        if frozen:
            matrix, targets = batch.matrix[batch.is_observed], batch.targets[batch.is_observed]
            rows, operations = batch.observed, Operations(matrix, targets, NO_RECORDS, NO_PLACES)
        if learner.record_width:
            operations = with_records(operations, rows, slot.number, learner.record_width)
        answers = learner.run(operations, explain=publishes and self._shared.context.settings.explain)
        if learner.record_width:
            keep_records(operations, batch.observed, slot.number)
        learned_before = self.labels_by_slot[slot.number]
        self.labels_by_slot[slot.number] += len(rows) - len(batch.observed)
        if not publishes:
            return answers, []
        # What stands before the nth answer, besides n other answers, is the labels that were learned.
        positions = operations.wants_answer.nonzero()[0]
        learned = (positions - np.arange(len(positions)) + learned_before).tolist()
        return answers, self._predictions(slot, batch, series, learned, answers)

    def _predictions(
        self, slot: Slot, batch: Batch, series: str, learned: list[int], answers: Answers
    ) -> list[Prediction]:
        learner, key, version = self.learners[slot.number], self.key, self._shared.version
        tags = self._shared.context.partitions.tags
        enough = 0 if learner.fixed_classes else self.labels_to_warm_up
        predictions = [
            Prediction(
                event_id=f"{series}-{tags[origin.source]}-{origin.offset}",
                id=origin.id,
                key=key,
                label=None,
                probabilities={},
                model_version=version,
                labels_learned=labels,
                warming_up=labels < enough,
                artifact=slot.artifact,
            )
            for origin, labels in zip(batch.origins, learned, strict=True)
        ]
        self.task.fill(predictions, answers, learner)
        for prediction, path in zip(predictions, answers.paths or (), strict=False):
            prediction.path = [
                PathStep(feature=feature, operator=operator, value=value, missing=missing)
                for feature, operator, value, missing in path
            ]
        return predictions
