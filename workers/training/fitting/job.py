"""One training job, from labelled rows to an artifact. The command and the service both run this."""

from dataclasses import replace
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from thalweg.models.core.state import StateError
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.diagnostics import Spectrum
from thalweg.models.embeddings.feature_maps import sample_positions
from thalweg.models.embeddings.layers import Inputs, Layer, run_layers
from thalweg.models.embeddings.preprocessing import fit_sphere
from thalweg.schemas.section import suggest
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.fitting.doubts import find_doubts
from thalweg.workers.training.fitting.for_tree import FedTree, train_embedding
from thalweg.workers.training.fitting.requirements import INSTALL_TORCH, NEED_TORCH, check_recipe, has_torch
from thalweg.workers.training.fitting.result import Outcome, Result, Score
from thalweg.workers.training.rows.examples import Examples, Split
from thalweg.workers.training.terms import Progress, TrainingError

_DIAGNOSED_ROWS = 1000
_SEARCH_SHARE = 0.95  # of the progress bar; the search never reports more


def run_job(examples: Examples, recipe: Recipe, progress: Progress = lambda done, note: None) -> Result:
    """Fit on the first rows, choose on the next, and test on the last. Raises `TrainingError`."""
    check_recipe(recipe)
    for name in recipe.privileged:
        if name not in examples.features.names:
            raise TrainingError(
                f"the privileged column {name!r} is not a feature: {suggest(name, examples.features.names)}"
            )
    with threadpool_limits(1):  # so that the artifact does not depend on the number of cores
        return _train(examples, recipe, progress)


def _train(examples: Examples, recipe: Recipe, progress: Progress) -> Result:
    warnings: list[str] = []
    whole = Split.of(examples, max(recipe.dimension, recipe.student_width or 0))
    if recipe.label_delay > whole.n_rows // 2:
        remedy = "lower the dimension" if whole.n_rows < len(examples) else "give more"
        raise TrainingError(
            f"a label delay of {recipe.label_delay:,} rows needs twice as many rows, and {whole.n_rows:,} "
            f"can be used: {remedy}, or shorten the delay"
        )
    split, methods = whole.without(recipe.privileged), _methods(recipe, warnings)
    if recipe.student_width is None:
        outcome = train_embedding(split, methods, recipe, progress)
    else:
        from thalweg.workers.training.fitting.for_student import train_student

        outcome = train_student(whole, recipe.student_width, methods, recipe, progress)
    progress(_SEARCH_SHARE, "diagnostics")
    plain = FedTree([], True, recipe.label_delay)
    plain.test_then_train(split.training)
    plain.test_then_train(split.validation)
    plain_test = plain.test_then_train(split.test)
    random = np.random.default_rng(recipe.seed)
    diagnosed = split.training[sample_positions(len(split.training), _DIAGNOSED_ROWS, random)]
    spectra = {candidate.method: _spectrum(candidate.layers, diagnosed) for candidate in outcome.candidates}
    artifact = _pack(outcome, split, plain_test, spectra[outcome.chosen.method])
    warnings += find_doubts(split, len(examples), outcome, plain_test)
    return Result(artifact, outcome, split, plain_test, spectra, warnings)


def _methods(recipe: Recipe, warnings: list[str]) -> list[Method]:
    embedding = recipe.embedding or ("auto" if recipe.student_width is None else "raw")
    if embedding != "auto":
        return [embedding]
    if has_torch():
        return list(get_args(Method))
    warnings.append(f"{' and '.join(NEED_TORCH)} were not tried, as they need torch: {INSTALL_TORCH}")
    return [method for method in get_args(Method) if method not in NEED_TORCH]


def _spectrum(layers: list[Layer], examples: Examples) -> Spectrum:
    embedded = run_layers(layers, examples.rows)
    return Spectrum.of(fit_sphere(embedded)(embedded), examples.targets)


def _test_scores(split: Split, outcome: Outcome, plain_test: Score) -> dict[str, float | None]:
    labels = split.test.labels
    shares = np.bincount(split.training.labels, minlength=len(split.test.classes)) / len(split.training)
    scores: dict[str, float | None] = {
        "validation_log_loss": outcome.validation.loss,
        "constant_test_log_loss": Score.of(np.tile(shares, (len(labels), 1)), labels).loss,
        "evidence": outcome.test.evidence_against(plain_test).value,
    }
    for name, score in (("", outcome.test), ("teacher_", outcome.teacher_test), ("plain_tree_", plain_test)):
        scores[f"{name}test_log_loss"] = score.loss if score else None
        if score and split.rarer_class is not None:
            curve = score.curve(labels == split.rarer_class)
            scores |= {f"{name}test_auc": curve.auc, f"{name}test_average_precision": curve.average_precision}
    return scores


def _pack(outcome: Outcome, split: Split, plain_test: Score, spectrum: Spectrum) -> Artifact:
    """Features that no input reads are left out, so that a stream need not have them."""
    training = split.training
    scores = {
        **_test_scores(split, outcome, plain_test),
        "validation_accuracy": outcome.validation.accuracy,
        "test_accuracy": outcome.test.accuracy,
        "plain_tree_test_accuracy": plain_test.accuracy,
        "teacher_test_accuracy": outcome.teacher_test.accuracy if outcome.teacher_test else None,
        "lambda": outcome.student.strength if outcome.student else None,
        "complexity": spectrum.complexity,
    }
    inputs, *rest = outcome.layers
    assert isinstance(inputs, Inputs)
    read, columns = np.unique(inputs.columns, return_inverse=True)
    unread = (name for column, name in enumerate(training.features.names) if column not in read)
    try:
        return Artifact.build(
            "student" if outcome.student else "embedding",
            outcome.chosen.method,
            training[:0].without(unread).features,
            training.classes,
            [replace(inputs, columns=columns.astype(np.float64)), *rest],
            outcome.keeps_raw,
            {name: score for name, score in scores.items() if score is not None},
        )
    except StateError as error:
        raise TrainingError(f"{error}: lower the dimension, or leave some features out") from None
