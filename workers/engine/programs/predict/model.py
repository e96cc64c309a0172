"""The model of one key in a tree pipeline. It answers its queued rows in one kernel call."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import attrgetter, gt

import msgspec

from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.trees.learner import Predictions, TreeLearner
from thalweg.schemas.events import DriftEvent, Prediction
from thalweg.workers.engine.learning.key_model import Batch, KeyModel, Learned, SavedModel, Shared
from thalweg.workers.engine.programs.predict.predictor import Predictor, embedding_name
from thalweg.workers.engine.programs.predict.trial import Trial

_ID = attrgetter("id")


@dataclass
class TreeShared(Shared):
    """The artifacts are the same for every key. Each key has its own tree behind an embedding."""

    serving: Artifact | None = None
    shadow: Artifact | None = None
    trial: Trial = field(default_factory=lambda: Trial(0, 0))


class TreeModel(KeyModel):
    _shared: TreeShared

    def __init__(self, key: str | None, shared: TreeShared, saved: SavedModel | None) -> None:
        super().__init__(key, shared, saved)
        self._load_learner(saved.learner if saved else None)
        self._start_shadow(saved.shadow if saved else None)
        self.configure()

    @property
    def tree(self) -> TreeLearner | None:
        return self.serving.tree

    def restart_shadow(self) -> None:
        self._start_shadow(None)
        self.changed = True
        self._reshape()

    def promote_shadow(self) -> None:
        assert self._shadow is not None
        self.serving, self.tally.learned = self._shadow, self._shadow_labels
        self.configure()

    def configure(self) -> None:
        super().configure()
        if self.serving.student is not None:
            for label in self.serving.student.classes:
                if label not in self.classes:
                    self.add_class(label)

    def save(self) -> SavedModel:
        if self._shadow is None:
            return super().save()
        shadow = Learned(self.key, self._shadow_labels, self._shadow.save())
        return msgspec.structs.replace(super().save(), shadow=shadow)

    def _run(self, batch: Batch) -> None:
        if self._shared.context.settings.model == "none":
            return
        shared, matrix, classes = self._shared, batch.matrix, batch.classes
        if shared.frozen:
            matrix, classes = matrix[batch.is_observed], classes[batch.is_observed]
        predictions = self._answer(batch, self.serving.run(matrix, classes, shared.context.settings.explain))
        if self.key is None:
            shared.context.outputs.predictions += predictions
        else:
            steps = compress(batch.steps, batch.is_observed.tobytes())
            shared.predictions += zip(steps, predictions, strict=True)
        if self._shadow is not None:
            self._shadow_labels += len(classes) - len(batch.observed)
            self._compare(batch, self._shadow, self._shadow.run(matrix, classes))

    def _answer(self, batch: Batch, answers: Predictions) -> list[Prediction]:
        serving, tags = self.serving, self._shared.context.partitions.tags
        labels = self.tally.labels if serving.student is None else serving.student.classes
        warm = self.tally.labels_to_warm_up if serving.student is None else 0
        indices = answers.classes.tolist()
        predictions = list(
            map(  # by position, which is quicker than a loop with keywords
                Prediction,
                [f"prediction-{tags[origin.source]}-{origin.offset}" for origin in batch.origins],
                map(_ID, batch.origins),
                repeat(self.key),
                map([*labels, None].__getitem__, indices),
                map(dict, map(zip, repeat(labels), answers.probabilities.tolist())),
                repeat(self._shared.version),
                batch.learned_then,
                map(gt, repeat(warm), batch.learned_then),
                repeat(None),
                repeat(serving.artifact and serving.artifact.name),
            )
        )
        if -1 in indices:
            for prediction in predictions:
                if prediction.label is None:
                    prediction.probabilities = {}
        if serving.student is not None:
            indices = [self.classes.get(labels[index], -1) for index in indices]
        for row, index in zip(batch.observed, indices, strict=True):
            row.predicted = index
        for prediction, path in zip(predictions, answers.paths or (), strict=False):
            prediction.path = list(map(serving.name_step, path))
        return predictions

    def _compare(self, batch: Batch, shadow: Predictor, answers: Predictions) -> None:
        """Only rows that both models predicted count."""
        trial, labels = self._shared.trial, self.tally.labels
        shadow_labels = labels if shadow.student is None else shadow.student.classes
        for row, index in zip(batch.observed, answers.classes.tolist(), strict=True):
            row.shadow = (trial.number, shadow_labels[index] if index >= 0 else None)
        for row, index in zip(batch.rows, batch.classes.tolist(), strict=True):
            if index >= 0 and row.shadow is not None and row.shadow[0] == trial.number:
                trial.labels += 1
                trial.serving_hits += row.predicted == index
                trial.shadow_hits += row.shadow[1] == labels[index]

    def _save_learner(self) -> bytes | None:
        return self.serving.save()

    def _load_learner(self, data: bytes | None) -> None:
        self.serving = Predictor(self._shared.serving, self.features, self._shared.context.settings, data)

    def _start_shadow(self, saved: Learned | None) -> None:
        artifact, settings = self._shared.shadow, self._shared.context.settings
        self._shadow_labels, tree = (saved.labels, saved.learner) if saved else (0, None)
        self._shadow = None if artifact is None else Predictor(artifact, self.features, settings, tree)

    def _reshape(self) -> None:
        super()._reshape()
        for predictor in filter(None, (self.serving, self._shadow)):
            predictor.reshape(len(self.classes))

    def _watched_embedding(self) -> str | None:
        if self.serving.artifact and self.serving.embedding_width:
            return (
                self.serving.artifact.name if self._shared.context.settings.drift_on == "embedding" else None
            )
        return None

    def _watched_columns(self) -> list[bool]:
        if self.watch.embedding is None:
            return super()._watched_columns()
        return [False] * self.serving.embedding_width

    def _see_inputs(self, batch: Batch) -> Iterator[tuple[int, DriftEvent]]:
        if self.watch.embedding is None:
            return super()._see_inputs(batch)
        rows = self.serving.embed(batch.matrix[batch.is_observed])
        return self.watch.see_rows(rows, batch.origins, list(map(embedding_name, range(rows.shape[1]))))
