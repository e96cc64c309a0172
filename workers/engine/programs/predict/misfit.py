"""Tells an artifact or a user's own model that is not for a pipeline's stream."""

import math
from collections.abc import Collection

from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.external.learners import read_number
from thalweg.models.external.own_model import NAME_CLASSES, NAME_FEATURES, OwnModel
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.learning.key_model import KeyModel

_NAMES_SHOWN = 5


def describe_misfit(
    artifact: Artifact | OwnModel, models: Collection[KeyModel], settings: EngineSettings
) -> str | None:
    """Say why the artifact is not for this stream, as far as the stream is known."""
    if isinstance(artifact, OwnModel):
        return "; ".join(own_misfits(artifact, models, settings).values()) or None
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
        return (
            f"it needs features that the pipeline has not seen: {_some(unmet)}. "
            "Train it on this stream, or declare them in feature_types"
        )
    classes = {label for model in models for label in model.task.labels}
    if artifact.kind == "student" and classes and classes.isdisjoint(artifact.classes):
        return f"its classes, such as {artifact.classes[0]!r}, are none of the pipeline's"
    return None


def own_misfits(
    own: OwnModel, models: Collection[KeyModel], settings: EngineSettings, columns: Collection[str] = ()
) -> dict[str, str]:
    """By cause. `columns` are the features of a table, which are known before its rows."""
    if settings.model == "none":
        return {"task": 'model = "none" predicts nothing'}
    if own.task != settings.task:
        remedy = f". If its output is a probability, name two classes {NAME_CLASSES}"
        remedy *= own.method == "onnx" and not own.classes
        return {"task": f'it is a {own.task} model, and the pipeline has task = "{settings.task}"{remedy}'}
    if len(own.classes) > settings.max_classes:
        return {"classes": f"its {len(own.classes):,} classes pass max_classes"}
    has_numbers = dict.fromkeys(columns, True)
    for model in models:
        features = model.features
        for name, column in {name: column for column, name in enumerate(features.names)}.items():
            first = features.category(column, 0)
            has_numbers[name] = has_numbers.get(name) or first is None or not math.isnan(read_number(first))
    sources = own.sources([*has_numbers, *settings.feature_types, *filter(None, [settings.key_field])])
    wanted, misfits = list(zip(own.features, sources, own.takes_text, strict=True)), {}
    if has_numbers and (unmet := [repr(name) for name, source, _ in wanted if source is None]):
        misfits["features"] = (
            f"it needs features that the stream lacks: {_some(unmet)}. Give the stream's names for its "
            f"features {NAME_FEATURES}, or declare a rare one in feature_types"
        )
    if texts := [
        repr(name) for _, name, text in wanted if name and not (text or has_numbers.get(name, True))
    ]:
        misfits["types"] = f"it takes numbers where the stream has text: {_some(texts)}"
    labels = {label for model in models for label, count in model.task.label_counts().items() if count}
    foreign = sorted(labels.difference(own.classes))
    if own.classes and foreign and (own.numbers_its_classes or len(foreign) == len(labels)):
        misfits["classes"] = (
            f"its classes are {_some(list(map(repr, own.classes)))}, but the stream has the labels "
            f"{_some(list(map(repr, foreign)))}. Name its classes in order, {NAME_CLASSES}"
        )
    return misfits


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
