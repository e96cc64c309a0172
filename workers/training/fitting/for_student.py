"""Trains a teacher on each candidate embedding, and a student from the best teacher. Needs torch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from thalweg.models.embeddings.elementwise import softmax
from thalweg.models.embeddings.layers import Affine, Layer, Sphere, run_layers
from thalweg.models.embeddings.preprocessing import Scaling, fit_scaling, fit_sphere
from thalweg.models.embeddings.products import Floats
from thalweg.models.embeddings.readout import by_class
from thalweg.models.transfer.network import Labelled, Network, as_array, train
from thalweg.models.transfer.student import Lesson
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.fitting.result import Candidate, Outcome, Score, Student
from thalweg.workers.training.fitting.search import search
from thalweg.workers.training.rows.examples import Split
from thalweg.workers.training.terms import Progress, TrainingError

_STRENGTHS = (0.01, 0.1, 1.0)  # λ / A, besides 0
_NOISES = (0.0, 0.25, 0.5)
_SHARPNESS = (0.01, 20.0)
_TEACHERS_SHARE = 0.6  # of the progress bar


class _View:
    """The three parts of a split, as one network sees them."""

    def __init__(self, split: Split, parts: Sequence[Floats], device: str) -> None:
        self.sphere: Sphere = fit_sphere(parts[0])
        self.training, self.validation, self._test = (
            Labelled.of(self.sphere(rows), part.targets, device)
            for rows, part in zip(parts, split, strict=True)
        )
        self._split = split

    def sharpness(self, network: Network) -> float:
        """The factor that turns outputs near ±1 into the logits that fit the validation rows best."""
        outputs, labels = _outputs(network, self.validation), self._split.validation.labels

        def log_loss(factor: float) -> float:
            return -float(log_softmax(factor * outputs, axis=1)[np.arange(len(labels)), labels].mean())

        return float(scipy.optimize.minimize_scalar(log_loss, bounds=_SHARPNESS, method="bounded").x)

    def scores(self, network: Network) -> tuple[Score, Score]:
        """On the validation rows and on the test rows."""
        factor = self.sharpness(network)
        return (
            Score.of(softmax(factor * _outputs(network, self.validation)), self._split.validation.labels),
            Score.of(softmax(factor * _outputs(network, self._test)), self._split.test.labels),
        )


@dataclass
class _Taught(Candidate):
    teacher: Network
    test: Score


def train_student(
    whole: Split, width: int, methods: Sequence[Method], recipe: Recipe, progress: Progress
) -> Outcome:
    """`whole` still has the privileged columns."""
    split = whole.without(recipe.privileged)
    hidden = whole.without(split.training.features.names)

    def view(layers: list[Layer], scaling: Scaling | None) -> _View:
        """With a scaling, the teacher's: the privileged columns follow the embedding."""
        parts = [run_layers(layers, part.rows) for part in split]
        if scaling and recipe.privileged:
            parts = _with_privileged(parts, hidden, scaling)
        return _View(split, parts, recipe.device)

    def judge(method: Method, scaling: Scaling, layers: list[Layer], noise: float = 0.0) -> _Taught:
        seen, random = view(layers, scaling), np.random.default_rng(recipe.seed)
        start = Network.random(seen.training, recipe.teacher_width, random)
        teacher, _ = train(start, seen.training, random, noise, validation=seen.validation)
        validation, test = seen.scores(teacher)
        return _Taught(method, scaling, layers, validation, teacher, test)

    best, candidates = search(
        split.training, methods, recipe, judge, lambda done, note: progress(_TEACHERS_SHARE * done, note)
    )
    noisy = [judge(best.method, best.scaling, best.layers, noise) for noise in _NOISES[1:]]
    best = min(best, *noisy, key=lambda taught: taught.validation.loss)
    candidates = [best if other.method == best.method else other for other in candidates]
    random = np.random.default_rng(recipe.seed)
    taught = view(best.layers, best.scaling).training.rows
    lesson = Lesson.of(best.teacher, taught, width, random, recipe.selection == "greedy")
    seen = view(best.layers, None)
    start = lesson.fresh_student(seen.training.rows, random) if recipe.privileged else lesson.neurons
    student, validation, tried = _choose_student(start, lesson, seen, recipe.seed, progress)
    logits = seen.sharpness(student) * by_class(as_array(student.output))
    layers = [*best.layers, seen.sphere, *student.hidden_layers(), Affine(logits, np.zeros(logits.shape[1]))]
    test = Score.of(softmax(run_layers(layers, split.test.rows)), split.test.labels)
    return Outcome(best, candidates, layers, validation, test, teacher_test=best.test, students=tried)


def _choose_student(
    start: Network, lesson: Lesson, seen: _View, seed: int, progress: Progress
) -> tuple[Network, Score, list[Student]]:
    """Choose the noise with λ = 0, then λ. Every student meets the same batches."""
    tried: list[tuple[Network, Student]] = []

    def best_after(settings: list[tuple[float, float]]) -> tuple[Network, Student]:
        for strength, noise in settings:
            done = len(tried) / (len(_NOISES) + len(_STRENGTHS))
            progress(_TEACHERS_SHARE + (1 - _TEACHERS_SHARE) * done, f"student, λ = {strength:g} A")
            random, hints = np.random.default_rng(seed), lesson.hints(strength)
            network, checks = train(start, seen.training, random, noise, hints, seen.validation)
            tried.append((network, Student(strength, noise, seen.scores(network)[0], list(checks))))
        return min(tried, key=lambda pair: pair[1].validation.loss)

    noise = best_after([(0.0, noise) for noise in _NOISES])[1].noise
    network, chosen = best_after([(strength, noise) for strength in _STRENGTHS])
    return network, chosen.validation, [trial for _, trial in tried]


def _with_privileged(parts: list[Floats], hidden: Split, scaling: Scaling) -> list[Floats]:
    """Both groups get the same total variance, or a wide embedding would drown the privileged columns."""
    layers = fit_scaling(hidden.training.rows, hidden.training.nominal, scaling)
    extras = [run_layers(layers, part.rows) for part in hidden]
    if not extras[0].size:
        raise TrainingError("no privileged feature varies over the training rows: leave them out")
    gain = np.sqrt(parts[0].var(0).sum() / extras[0].var(0).sum())
    return [np.hstack([rows, gain * extra]) for rows, extra in zip(parts, extras, strict=True)]


def _outputs(network: Network, data: Labelled) -> Floats:
    return by_class(as_array(network(data.rows)))
