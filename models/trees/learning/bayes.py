"""Naive Bayes over a node's statistics."""

import math

from thalweg.models.core.compiled import Floats, inlined, inner
from thalweg.models.trees.structure.categories import find_cell
from thalweg.models.trees.structure.layout import BAYES, CODES, FACTORS, MAJORITY, NONE, NUMBERS, TERMS, Model
from thalweg.models.trees.structure.nodes import largest
from thalweg.models.trees.structure.statistics import CENTRE, MEAN, PRECISION, SQUARES, WEIGHT

# Variances are in units of the column's recent variance, and lean towards it. A class that has seen one
# value, or none, thus still has a finite density.
_PRIOR_WEIGHT = 1e-3
_LEAST_VARIANCE = 1e-3
_NEGLIGIBLE_LAG = 42.0  # in nats: below rounding error, and not worth an exponential


@inner
def log_density(block: Floats, scales: Floats, by_column: Floats, width: int, prior: float) -> float:
    """Log of `prior` times the density of the row's numbers, less a term that all classes share."""
    for column in range(width):
        value, weight = by_column[NUMBERS, column], block[WEIGHT, column]
        mean, centre, precision = block[MEAN, column], scales[CENTRE, column], scales[PRECISION, column]
        offset = value - (mean if weight > 0.0 else centre)
        variance = (block[SQUARES, column] * precision + _PRIOR_WEIGHT) / (weight + _PRIOR_WEIGHT)
        variance = min(variance + _LEAST_VARIANCE, 1e50)
        present = value == value
        by_column[TERMS, column] = min(offset * offset * precision / variance, 1e50) if present else 0.0
        by_column[FACTORS, column] = variance if present & (precision > 0.0) else 1.0
    # One logarithm of a product costs less than one per column, and pairs shorten the chain of dependencies.
    terms, factors = by_column[TERMS], by_column[FACTORS]
    result, product = 0.0, 1.0
    for pair in range(width >> 1):
        result += terms[2 * pair] + terms[2 * pair + 1]
        product *= factors[2 * pair] * factors[2 * pair + 1]
        if not 1e-200 < product < 1e200:
            result, product = result + math.log(product), 1.0
    if width % 2:
        result, product = result + terms[width - 1], product * factors[width - 1]
    return math.log(prior / math.sqrt(product)) - 0.5 * result


@inlined
def naive_bayes(model: Model, node: int, n_codes: int) -> None:
    """Turn the class weights in MAJORITY into unnormalised probabilities in BAYES."""
    head, by_class = model.head[0], model.by_class
    for label in range(head.n_classes):
        block = model.block_of[node, label]
        by_class[BAYES, label] = -math.inf
        prior = by_class[MAJORITY, label]
        if block != NONE and prior > 0.0:
            by_class[BAYES, label] = log_density(
                model.blocks[block], model.scales, model.by_column, head.width, prior
            )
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
        if best == -math.inf:
            by_class[BAYES, label] = by_class[MAJORITY, label]
        else:
            lag = best - by_class[BAYES, label]
            by_class[BAYES, label] = 1.0 if lag == 0.0 else math.exp(-lag) if lag < _NEGLIGIBLE_LAG else 0.0
