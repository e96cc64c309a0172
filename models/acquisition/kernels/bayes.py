"""The naive Bayes model behind the questions: learning a label, forgetting, and the posterior."""

import math

from thalweg.models.acquisition.kernels.layout import LABELS, NONE, Model
from thalweg.models.acquisition.kernels.thresholds import cell_of, keep_value
from thalweg.models.core.compiled import Floats, inner

# How far one answer, or its absence, moves a feature's availability.
_AVAILABILITY_STEP = 0.05
_LEAST_AVAILABILITY = 1e-6


@inner
def learn(model: Model, values: Floats, label: int) -> None:
    head = model.head
    if head["discount"] > 0:
        fade(model, 1 - head["discount"])
    head["n_learned"] += 1
    model.counts[LABELS, label] += 1
    for index in range(len(values)):
        if math.isnan(values[index]):
            continue
        column = model.columns[index]
        cell = cell_of(model.cells, column, values[index])
        column["asked_at"] = head["n_learned"]
        change = _AVAILABILITY_STEP * ((cell != NONE) - column["availability"])
        column["availability"] = max(column["availability"] + change, _LEAST_AVAILABILITY)
        if cell != NONE:
            model.counts[cell, label] += 1
            if column["recent"] != NONE:
                keep_value(model, column, values[index], label)


@inner
def fade(model: Model, kept: float) -> None:
    """Pull every count towards its prior."""
    model.head["fading"] += math.log(kept)
    counts, priors = model.counts, model.priors
    for row in range(len(counts)):
        for label in range(len(model.belief)):
            counts[row, label] = priors[row, label] + kept * (counts[row, label] - priors[row, label])
    if model.head["exp3"]:
        for cell in model.cells:
            cell["score"] = kept * cell["score"] if cell["score"] > 1e-12 else 0.0


@inner
def remembered(model: Model) -> float:
    """How many labels the counts are worth after discounting."""
    total = 0.0
    for label in range(len(model.belief)):
        total += model.counts[LABELS, label] - model.priors[LABELS, label]
    return total


@inner
def class_prior(model: Model, chances: Floats) -> None:
    for label in range(len(chances)):
        chances[label] = 1.0 if model.head["uniform_prior"] else model.counts[LABELS, label]
    normalise(chances)


@inner
def posterior(model: Model, values: Floats) -> int:
    """Fill `model.belief` from the posterior means, and return the likeliest class, or NONE if there is none.

    A numeric value has been paid for in full, so it counts by its bin and not by one threshold.
    """
    belief, counts = model.belief, model.counts
    class_prior(model, belief)
    for label in range(len(belief)):
        belief[label] = math.log(belief[label])
    for index in range(len(values)):
        column = model.columns[index]
        cell = cell_of(model.cells, column, values[index])
        if cell != NONE:
            for label in range(len(belief)):
                total = 0.0
                for other in range(column["first"], column["first"] + column["size"]):
                    total += counts[other, label]
                belief[label] += math.log(counts[cell, label] / total)
    return from_logarithms(belief)


@inner
def from_logarithms(chances: Floats) -> int:
    """Turn logarithms into shares, and return the first of the largest."""
    best = largest(chances)
    if best != NONE:
        top = chances[best]
        for index in range(len(chances)):
            chances[index] = math.exp(chances[index] - top)
        normalise(chances)
    return best


@inner
def largest(numbers: Floats) -> int:
    best = 0 if len(numbers) else NONE
    for index in range(1, len(numbers)):
        if numbers[index] > numbers[best]:
            best = index
    return best


@inner
def normalise(weights: Floats) -> None:
    total = 0.0
    for weight in weights:
        total += weight
    if total > 0:
        for index in range(len(weights)):
            weights[index] /= total
