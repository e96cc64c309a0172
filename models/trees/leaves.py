"""What a leaf answers: its majority class, or naive Bayes where that has done better."""

import math

from thalweg.models.trees.categories import find_cell
from thalweg.models.trees.layout import (
    ANSWER,
    BAYES,
    CENTRE,
    CODES,
    FACTORS,
    MAJORITY,
    MEAN,
    NONE,
    NUMBERS,
    PRECISION,
    SQUARES,
    TERMS,
    WEIGHT,
    Floats,
    Model,
    inlined,
    inner,
)
from thalweg.models.trees.nodes import largest, total

_PRIOR_WEIGHT = 0.01
_LEAST_VARIANCE = 1e-4


@inner
def log_density(block: Floats, scales: Floats, by_column: Floats, width: int) -> float:
    """The Gaussian log-likelihood of the current row's numbers, up to a term shared by all classes."""
    for column in range(width):
        value, weight, precision = (
            by_column[NUMBERS, column],
            block[WEIGHT, column],
            scales[PRECISION, column],
        )
        mean, centre = block[MEAN, column], scales[CENTRE, column]
        offset = value - (mean if weight > 0.0 else centre)
        variance = (block[SQUARES, column] * precision + _PRIOR_WEIGHT) / (weight + _PRIOR_WEIGHT)
        variance = min(variance + _LEAST_VARIANCE, 1e50)
        present = value == value
        by_column[TERMS, column] = min(offset * offset * precision / variance, 1e50) if present else 0.0
        by_column[FACTORS, column] = variance if present & (precision > 0.0) else 1.0
    result, product = 0.0, 1.0
    for column in range(width):
        result += by_column[TERMS, column]
        product *= by_column[FACTORS, column]
        if not 1e-200 < product < 1e200:
            result, product = result + math.log(product), 1.0
    return -0.5 * (result + math.log(product))


@inlined
def _naive_bayes(model: Model, node: int, n_codes: int) -> None:
    head, by_class = model.head[0], model.by_class
    for label in range(head.n_classes):
        block = model.block_of[node, label]
        by_class[BAYES, label] = -math.inf
        if block != NONE and by_class[MAJORITY, label] > 0.0:
            density = log_density(model.blocks[block], model.scales, model.by_column, head.width)
            by_class[BAYES, label] = math.log(by_class[MAJORITY, label]) + density
    for column in range(head.width if n_codes else 0):
        code = int(model.by_column[CODES, column])
        totals = NONE if code == NONE else find_cell(model.cells, model.buckets, node, column, NONE)
        if totals != NONE:
            cell = find_cell(model.cells, model.buckets, node, column, code)
            for label in range(head.n_classes):
                count = 0.0 if cell == NONE else model.cell_counts[cell, label]
                seen = model.cell_counts[totals, label] + model.cells[totals].size
                by_class[BAYES, label] += math.log((count + 1.0) / seen)
    best = by_class[BAYES, largest(by_class, BAYES, head.n_classes)]
    for label in range(head.n_classes):
        by_class[BAYES, label] = (
            math.exp(by_class[BAYES, label] - best) if best > -math.inf else by_class[MAJORITY, label]
        )


@inlined
def answer(model: Model, node: int, n_codes: int) -> int:
    """Put the class probabilities in ANSWER and return the likeliest class, or NONE if the tree is empty."""
    head, by_class, informed = model.head[0], model.by_class, node
    while informed != NONE and total(model.counts, informed, head.n_classes) == 0.0:
        informed = model.nodes[informed].parent
    if informed == NONE:
        return int(NONE)
    for label in range(head.n_classes):
        by_class[MAJORITY, label] = model.counts[informed, label]
    chosen = MAJORITY
    if head.adaptive:
        _naive_bayes(model, node, n_codes)
        if model.nodes[node].bayes_score >= model.nodes[node].majority_score:
            chosen = BAYES
    weight = total(by_class, chosen, head.n_classes)
    for label in range(head.n_classes):
        by_class[ANSWER, label] = by_class[chosen, label] / weight
    return largest(by_class, ANSWER, head.n_classes)


@inlined
def learn_from_answer(model: Model, node: int, label: int, weight: float) -> None:
    """Credit the methods that were right in the last `answer`."""
    n_classes, record = model.head[0].n_classes, model.nodes[node]
    record.majority_score += weight * (largest(model.by_class, MAJORITY, n_classes) == label)
    record.bayes_score += weight * (largest(model.by_class, BAYES, n_classes) == label)
