"""Tells an artifact that is not for a pipeline's stream."""

from collections.abc import Collection

from thalweg.models.embeddings.artifact import Artifact
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.learning.key_model import KeyModel

_NAMES_SHOWN = 5


def describe_misfit(artifact: Artifact, models: Collection[KeyModel], settings: EngineSettings) -> str | None:
    """Say why the artifact is not for this stream, as far as the stream is known."""
    if settings.task == "regression":
        return "it was trained on classes, and this pipeline is a regression"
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
    classes = {label for model in models for label in model.task.labels}
    if artifact.kind == "student" and classes and classes.isdisjoint(artifact.classes):
        return f"its classes, such as {artifact.classes[0]!r}, are none of the pipeline's"
    return None
