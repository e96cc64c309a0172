"""A case's hypotheses: complete rows that it might turn out to be, each with a weight and a decision."""

import math

import numpy as np

from thalweg.models.acquisition.kernels.bayes import from_logarithms, normalise
from thalweg.models.acquisition.kernels.draws import State, pick, uniform
from thalweg.models.acquisition.kernels.layout import NONE, Case, Model
from thalweg.models.acquisition.kernels.sampling import value_of
from thalweg.models.core.compiled import Floats, Records, inlined, inner


@inner
def draw_hypotheses(model: Model, case: Case) -> None:
    """Apply the free values to `case.belief`, draw rows from that, and drop the repeats."""
    belief, logs = case.belief, model.by_class
    for label in range(len(belief)):
        logs[label] = math.log(belief[label])
    for index in range(len(case.slots)):
        known = value_of(case.slots[index], case.values[index])
        if known != NONE:
            for label in range(len(belief)):
                logs[label] += math.log(case.theta[case.slots[index]["first"] + known, label])
    for label in range(len(belief)):
        belief[label] = logs[label]
        model.terms[label] = logs[label]
    from_logarithms(belief)
    state, classes = case.head["random"], model.drawn_classes
    for drawn in range(len(classes)):
        state, classes[drawn] = pick(state, belief)
    # The hypotheses all agree on a feature that is known, or that cannot be had. They leave it at 0.
    for index in range(len(case.slots)):
        slot, values = case.slots[index], case.hypotheses[:, index]
        if math.isnan(case.values[index]) and model.columns[index]["price"] != NONE:
            theta = case.theta[slot["first"] : slot["first"] + slot["size"]]
            state = _draw_values(state, theta, classes, values)
            _add_terms(model.terms, theta, values, model.by_bin)
        else:
            values[:] = 0
    case.head["random"] = state
    _weigh(case, model.terms)


@inner
def _draw_values(state: State, theta: Records, classes: Records, values: Records) -> State:
    if len(theta) == 2:
        for drawn in range(len(values)):
            state, u = uniform(state)
            values[drawn] = u > theta[0, classes[drawn]]
        return state
    for drawn in range(len(values)):
        state, values[drawn] = pick(state, theta[:, classes[drawn]])
    return state


@inner
def _add_terms(terms: Floats, theta: Records, values: Records, logs: Floats) -> None:
    for label in range(len(terms)):
        for value in range(len(theta)):
            logs[value] = math.log(theta[value, label])
        for drawn in range(len(values)):
            terms[label, drawn] += logs[values[drawn]]


@inner
def _weigh(case: Case, terms: Floats) -> None:
    """A row's weight is its probability, summed over the classes, and it decides for the largest term."""
    top, n_alive = -np.inf, 0
    for label in range(len(terms)):
        for drawn in range(len(case.weights)):
            top = max(top, terms[label, drawn])
    for drawn in range(len(case.weights)):
        if not _is_repeat(case.hypotheses, terms[0], drawn, n_alive):
            best, weight = 0, 0.0
            for label in range(len(terms)):
                weight += math.exp(terms[label, drawn] - top)
                best = label if terms[label, drawn] > terms[best, drawn] else best
            case.weights[drawn], case.decisions[drawn], terms[0, n_alive] = weight, best, terms[0, drawn]
            keep_hypothesis(case, drawn, n_alive)
            n_alive += 1
    normalise(case.weights[:n_alive])
    case.head["n_alive"] = n_alive


@inlined
def _is_repeat(rows: Records, terms: Floats, drawn: int, n_alive: int) -> bool:
    """Equal rows have equal terms, so few rows need comparing."""
    for earlier in range(n_alive):
        if terms[earlier] == terms[drawn]:
            differences = 0
            for index in range(len(rows[drawn])):
                differences += rows[earlier, index] != rows[drawn, index]
            if differences == 0:
                return True
    return False


@inlined
def keep_hypothesis(case: Case, place: int, new_place: int) -> None:
    if new_place != place:
        row, kept = case.hypotheses[place], case.hypotheses[new_place]
        for index in range(len(row)):
            kept[index] = row[index]
        case.weights[new_place], case.decisions[new_place] = case.weights[place], case.decisions[place]
