"""Tries methods and scalings, and keeps what does best on the validation rows."""

from collections.abc import Callable, Sequence
from typing import TypeVar, get_args

from thalweg.models.embeddings.layers import Layer
from thalweg.models.embeddings.preprocessing import Scaling
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.fitting.methods import fit_method, scale
from thalweg.workers.training.fitting.result import Candidate
from thalweg.workers.training.rows.examples import Examples
from thalweg.workers.training.terms import Progress

Judged = TypeVar("Judged", bound=Candidate)

_LEADERS = 3


def search(
    training: Examples,
    methods: Sequence[Method],
    recipe: Recipe,
    judge: Callable[[Method, Scaling, list[Layer]], Judged],
    progress: Progress,
) -> tuple[Judged, list[Judged]]:
    """Return the best of `methods`, and the best of each method with the raw baseline among them.

    Every method gets the first scaling. The baseline and the leaders get the others too.
    """
    tried = list(dict.fromkeys(["raw", *methods]))
    scalings: tuple[Scaling, ...] = get_args(Scaling)
    best: dict[Method, Judged] = {}
    for round_, scaling in enumerate(scalings):
        layers, scaled = scale(training, scaling)
        for index, method in enumerate(tried):
            progress((round_ + index / len(tried)) / len(scalings), f"{method}, scaled by {scaling}")
            judged = judge(method, scaling, layers + fit_method(method, scaled, recipe))
            best[method] = min(best.get(method, judged), judged, key=_loss)
        leaders = sorted((best[method] for method in methods), key=_loss)[:_LEADERS]
        tried = list(dict.fromkeys(["raw", *(leader.method for leader in leaders)]))
    return leaders[0], list(best.values())


def _loss(candidate: Candidate) -> float:
    return candidate.validation.loss
