"""Shows a model's rows to an artifact, which has columns and category codes of its own."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.models.embeddings.artifact import Artifact
from thalweg.schemas.config.pipelines import EngineSettings
from thalweg.workers.engine.learning.key_model import KeyModel

_NAMES_SHOWN = 5


class ArtifactView:
    """A feature that the model lacks, or has under another type, is missing."""

    def __init__(self, artifact: Artifact, features: FeatureSpace) -> None:
        self._artifact = artifact
        self._features = features
        self._n_columns = -1
        self._sources: list[int] = []
        self._targets: list[int] = []
        self._codes: dict[int, NDArray[np.float64]] = {}  # the artifact's code for each of the model's

    def rows(self, matrix: NDArray[np.float64]) -> NDArray[np.float64]:
        if matrix.shape[1] != self._n_columns:
            self._match_columns(matrix.shape[1])
        rows = np.full((len(matrix), len(self._artifact.features.names)), np.nan)
        rows[:, self._targets] = matrix[:, self._sources]
        for source, target in zip(self._sources, self._targets, strict=True):
            if self._features.nominal[source]:
                present = ~np.isnan(rows[:, target])
                rows[present, target] = self._recode(source, target)[rows[present, target].astype(np.intp)]
        return rows

    def _match_columns(self, n_columns: int) -> None:
        # The feature space may be a row ahead of the queue, so only the columns given count.
        columns = {name: column for column, name in enumerate(self._features.names[:n_columns])}
        wanted = self._artifact.features
        self._n_columns, self._sources, self._targets = n_columns, [], []
        for target, (name, categories) in enumerate(zip(wanted.names, wanted.categories, strict=True)):
            if name in columns and self._features.nominal[columns[name]] == (categories is not None):
                self._sources.append(columns[name])
                self._targets.append(target)

    def _recode(self, source: int, target: int) -> NDArray[np.float64]:
        categories = self._features.save().categories[source] or []
        codes = self._codes.get(source, np.empty(0))
        if len(codes) < len(categories):
            known = {name: code for code, name in enumerate(self._artifact.features.categories[target] or [])}
            new = [known.get(name, len(known)) for name in categories[len(codes) :]]
            codes = self._codes[source] = np.append(codes, new)
        return codes


def describe_misfit(artifact: Artifact, models: Collection[KeyModel], settings: EngineSettings) -> str | None:
    """Say why the artifact is not for this stream, as far as the stream is known."""
    if artifact.kind == "student" and settings.model == "none":
        return 'it is a student, and model = "none" predicts nothing'
    if artifact.width > settings.max_features or len(artifact.classes) > settings.max_classes:
        return "it has more outputs or classes than max_features or max_classes allow"
    known: set[tuple[str, bool]] = set()
    for model in models:  # Of a feature whose type was changed, only the latest column is filled.
        known.update(dict(zip(model.features.names, model.features.nominal, strict=True)).items())
    declared = {(name, kind == "categorical") for name, kind in settings.feature_types.items()}
    wanted = zip(artifact.features.names, artifact.features.categories, strict=True)
    unmet = [
        f"{name!r} ({'numeric' if categories is None else 'categorical'})"
        for name, categories in wanted
        if (pair := (name, categories is not None)) not in known
        and pair not in declared
        and name != settings.key_field
    ]
    if known and unmet:
        more = f" and {len(unmet) - _NAMES_SHOWN} more" if len(unmet) > _NAMES_SHOWN else ""
        return (
            f"it needs features that the pipeline has not seen: {', '.join(unmet[:_NAMES_SHOWN])}{more}. "
            "Train it on this stream, or declare them in feature_types"
        )
    classes = {label for model in models for label in model.classes}
    if artifact.kind == "student" and classes and classes.isdisjoint(artifact.classes):
        return f"its classes, such as {artifact.classes[0]!r}, are none of the pipeline's"
    return None
