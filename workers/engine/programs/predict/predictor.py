"""What answers a key's rows: a tree, a tree behind an embedding, or a student."""

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.trees.export import name_step
from thalweg.models.trees.learner import Predictions, Step, TreeLearner, TreeSettings
from thalweg.schemas.config.pipelines import EngineSettings
from thalweg.schemas.events import PathStep
from thalweg.workers.engine.learning.tally import PREDICT
from thalweg.workers.engine.programs.predict.artifact_view import ArtifactView

Floats = NDArray[np.float64]

_CELLS_AT_ONCE = 1_000_000


class Predictor:
    """The embedding's columns come before the raw ones, since a tree's columns can only be appended to."""

    def __init__(
        self, artifact: Artifact | None, features: FeatureSpace, settings: EngineSettings, tree: bytes | None
    ) -> None:
        self.artifact = artifact
        self.student = artifact if artifact and artifact.kind == "student" else None
        self.embedding_width = artifact.width if artifact and not self.student else 0
        self.tree = (
            None if self.student else _new_tree(settings) if tree is None else TreeLearner.from_bytes(tree)
        )
        self._features = features
        self._view = None if artifact is None else ArtifactView(artifact, features)
        self._sees_raw = artifact is None or artifact.keeps_raw

    def reshape(self, n_classes: int) -> None:
        if self.tree is not None:
            raw = self._features.nominal if self._sees_raw else []
            self.tree.reshape([False] * self.embedding_width + raw, n_classes)

    def save(self) -> bytes | None:
        return None if self.tree is None else self.tree.to_bytes()

    def embed(self, matrix: Floats) -> Floats:
        assert self.artifact is not None
        assert self._view is not None
        return self.artifact.transform(self._view.rows(matrix))

    def run(self, matrix: Floats, classes: NDArray[np.int32], explain: bool = False) -> Predictions:
        """Like `TreeLearner.run`. A student learns nothing, and answers in its own classes."""
        if self.student is not None:
            assert self._view is not None
            probabilities = self.student.probabilities(self._view.rows(matrix[classes == PREDICT]))
            return Predictions(probabilities.argmax(axis=1).astype(np.int32), probabilities, None)
        assert self.tree is not None
        if self.artifact is None:
            return self.tree.run(matrix, classes, explain=explain)
        size = max(1, _CELLS_AT_ONCE // self.embedding_width)
        pieces = [
            self.tree.run(self._tree_rows(matrix[at : at + size]), classes[at : at + size], explain=explain)
            for at in range(0, max(1, len(classes)), size)
        ]
        return Predictions(
            np.concatenate([piece.classes for piece in pieces]),
            np.concatenate([piece.probabilities for piece in pieces]),
            [path for piece in pieces for path in piece.paths or ()] if explain else None,
        )

    def name_step(self, step: Step) -> PathStep:
        if step.column < self.embedding_width:
            name = embedding_name(step.column)
            return PathStep(feature=name, operator=step.operator, value=step.value, missing=step.missing)
        raw = step._replace(column=step.column - self.embedding_width)
        return PathStep(**name_step(raw, self._features)._asdict())

    def tree_features(self) -> FeatureSpace:
        raw = self._features.save()
        names = [*map(embedding_name, range(self.embedding_width)), *raw.names]
        return FeatureSpace().restore(
            SavedFeatures(names, [None] * self.embedding_width + raw.categories, [])
        )

    def _tree_rows(self, matrix: Floats) -> Floats:
        return np.hstack((self.embed(matrix), matrix)) if self._sees_raw else self.embed(matrix)


def embedding_name(column: int) -> str:
    return f"embedding[{column}]"


def _new_tree(settings: EngineSettings) -> TreeLearner | None:
    if settings.model == "none":
        return None
    tree = msgspec.convert({"kind": settings.model, "leaves": settings.leaves}, TreeSettings)
    if settings.max_model_megabytes is not None:
        tree = msgspec.structs.replace(tree, max_bytes=settings.max_model_megabytes * 2**20)
    return TreeLearner(tree)
