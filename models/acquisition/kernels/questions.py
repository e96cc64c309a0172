"""One case from its start to its decision: which feature to ask for next, and when to stop."""

import math
from typing import cast

import numpy as np

from thalweg.models.acquisition.kernels.bayes import normalise, posterior, remembered
from thalweg.models.acquisition.kernels.draws import scramble, uniform
from thalweg.models.acquisition.kernels.gains import edge_cuts, information_gains, uncertainties
from thalweg.models.acquisition.kernels.hypotheses import draw_hypotheses, keep_hypothesis
from thalweg.models.acquisition.kernels.layout import (
    EC2,
    NONE,
    RANDOM,
    UNAVAILABLE,
    US,
    Case,
    Model,
    entry,
    view_case,
    view_model,
)
from thalweg.models.acquisition.kernels.sampling import draw_theta, value_of
from thalweg.models.core.compiled import inner

# The share of cases that explore falls with the square root of the labels, to half at three times this.
_EXPLORATION_LABELS = 400
# Among features that promise nothing, this makes the cheapest win.
_LEAST_GAIN = 1e-200

_NO = cast(bool, np.bool_(False))  # numba would compile a callee once more for a plain constant

# The column to ask for and its price; or NONE and the class decided, with `model.belief` filled in.
Step = tuple[int, int]


@entry
def step_case(model_block: bytearray, case_block: bytearray, value: float, stream: int) -> Step:
    """Start a case on a random stream or, if `stream` is NONE, give it the value that it asked for.

    At the start, the case's values are the free ones, and UNAVAILABLE for a feature that is not on offer.
    """
    model, case = view_model(model_block), view_case(case_block)
    head = case.head
    if stream == NONE:
        _receive(case, value)
        return _go_on(model, case, _NO)
    head["random"], u = uniform(scramble(scramble(model.head["seed"]) + np.uint64(stream)))
    head["spent"], head["n_known"], head["n_alive"] = 0, 0, 0
    for known in case.values:
        head["n_known"] += math.isfinite(known)
    draw_theta(model, case)
    if len(case.belief) >= 2:
        draw_hypotheses(model, case)
    return _go_on(model, case, len(case.belief) < 2 or u < exploring_share(model))


@inner
def exploring_share(model: Model) -> float:
    return float(model.head["exploration"] / math.sqrt(1 + remembered(model) / _EXPLORATION_LABELS))


@inner
def _receive(case: Case, value: float) -> None:
    """Without a value, the belief and the hypotheses stay as they are."""
    asked = case.head["asking"]
    case.values[asked] = value if math.isfinite(value) else UNAVAILABLE
    seen = value_of(case.slots[asked], value)
    if seen != NONE:
        for label in range(len(case.belief)):
            case.belief[label] *= case.theta[case.slots[asked]["first"] + seen, label]
        normalise(case.belief)
        n_alive = 0
        for alive in range(case.head["n_alive"]):
            if case.hypotheses[alive, asked] == seen:
                keep_hypothesis(case, alive, n_alive)
                n_alive += 1
        normalise(case.weights[:n_alive])
        case.head["n_alive"] = n_alive


@inner
def _go_on(model: Model, case: Case, exploring: bool) -> Step:
    policy, undecided, by_value = model.head["policy"], False, True
    for alive in range(1, case.head["n_alive"]):
        undecided |= case.decisions[alive] != case.decisions[0]
    # A model that could decide on no value at all would stop learning.
    if not (exploring or undecided) and case.head["n_known"] > 0:
        best = posterior(model, case.values)
        if len(case.belief) < 2 or model.belief[best] > model.head["confidence"]:
            return _finish(model, case, best)
        belief = model.belief[: len(case.belief)]
        normalise(belief)
        information_gains(model, case, belief)
    elif exploring or policy == RANDOM:
        by_value = False
        _draw_lots(model, case, exploring)
    elif policy == US:
        uncertainties(model, case)
    elif policy == EC2 and undecided:
        edge_cuts(model, case)
    else:  # with no edge to cut, EC² has no opinion
        information_gains(model, case, case.belief)
    column, price = _buy_best(model, case, by_value)
    return _finish(model, case, posterior(model, case.values)) if column == NONE else (column, price)


@inner
def _draw_lots(model: Model, case: Case, exploring: bool) -> None:
    """When exploring, a feature's chance is in proportion to the labels that have come without it."""
    for index in range(len(case.slots)):
        case.head["random"], u = uniform(case.head["random"])
        neglect = model.head["n_learned"] - model.columns[index]["asked_at"] if exploring else 0
        model.by_column[index] = (1 + neglect) / -math.log(u)


@inner
def _buy_best(model: Model, case: Case, by_value: bool) -> Step:
    """Buy the affordable feature that scores best in `model.by_column`, for its price if `by_value`."""
    chosen, chosen_price, best = NONE, 0, -1.0
    left = model.head["max_cost"] - case.head["spent"]
    for index in range(len(case.slots)):
        column = model.columns[index]
        price = column["group_price"] if case.slots[index]["group_paid"] else column["price"]
        if math.isnan(case.values[index]) and 0 <= price <= left:
            score = max(model.by_column[index], _LEAST_GAIN)
            if by_value:
                score *= column["availability"] / max(price, 1)
            if score > best:
                chosen, chosen_price, best = index, price, score
    if chosen == NONE:
        return NONE, 0
    case.head["asking"] = chosen
    case.head["spent"] += chosen_price
    case.head["n_known"] += 1
    group = model.columns[chosen]["group"]
    if group != NONE:
        for index in range(len(case.slots)):
            case.slots[index]["group_paid"] |= model.columns[index]["group"] == group
    return chosen, chosen_price


@inner
def _finish(model: Model, case: Case, decided: int) -> Step:
    case.head["asking"] = NONE
    if model.head["exp3"] and not model.head["frozen"]:
        for index in range(len(case.slots)):
            slot, column = case.slots[index], model.columns[index]
            if math.isfinite(case.values[index]) and slot["threshold"] < column["size"]:
                model.cells[column["first"] + slot["threshold"]]["score"] += slot["reward"]
    return NONE, decided
