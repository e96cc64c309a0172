"""Thompson sampling: the probabilities and thresholds that one case keeps to its end."""

import math
from typing import Any

import numpy as np

from thalweg.models.acquisition.kernels.bayes import class_prior, from_logarithms
from thalweg.models.acquisition.kernels.draws import State, gamma, pick
from thalweg.models.acquisition.kernels.layout import NONE, Case, Model
from thalweg.models.core.compiled import Floats, Records, inlined, inner

_LEAST_CHANCE = 1e-12
_EXP3_RATE = 0.01
_EXP3_UNIFORM_SHARE = 0.05

# Choosing thresholds would spend most of a case's time in logarithms. So the entropy of a bit is
# interpolated, to within 0.00001, over the square root of its chance, where the curve is nowhere steep.
_STEPS = 1024
_CHANCES = [(step / _STEPS) ** 2 for step in range(_STEPS)]
_BIT_ENTROPY = np.array([-sum(p * math.log2(p) for p in (chance, 1 - chance) if p) for chance in _CHANCES])


@inlined
def value_of(slot: Any, value: float) -> int:
    """A value as the case sees it, or NONE if it is missing or a category that is newer than the case."""
    if not math.isfinite(value):
        return NONE
    if math.isnan(slot["cut"]):
        return int(value) if 0 <= value < slot["size"] else NONE
    return int(value > slot["cut"])


@inner
def draw_theta(model: Model, case: Case) -> None:
    """Also set `case.belief` to the class prior."""
    class_prior(model, case.belief)
    state, first = case.head["random"], 0
    for index in range(len(case.slots)):
        column, slot = model.columns[index], case.slots[index]
        cells = slice(column["first"], column["first"] + column["size"])
        counts, below = model.counts[cells], model.by_cell[cells]
        chosen, reward = 0, 0.0
        if not column["numeric"]:
            state = _draw_cumulative(state, counts, below)
        elif model.head["exp3"]:
            chances = model.by_bin[: len(counts) - 1]
            _exp3_chances(model.cells[cells], chances)
            state, chosen = pick(state, chances)
            below = below[:2]
            _merge_bins(counts, chosen, below)
            state = _draw_cumulative(state, below, below)
            reward = _bit_gain(below[0], case.belief) / chances[chosen]
        else:
            state = _draw_cumulative(state, counts, below)
            chosen = _best_cut(below, case.belief)
            below = below[chosen : chosen + 2]
        _store(below, case.theta[first:])
        slot["first"], slot["size"], slot["group_paid"] = first, len(below), False
        slot["threshold"], slot["reward"] = chosen, reward
        slot["cut"] = model.cells[column["first"] + chosen]["cut"] if column["numeric"] else np.nan
        first += len(below)
    case.head["random"] = state


@inner
def _draw_cumulative(state: State, counts: Floats, below: Floats) -> State:
    """The running sums of a Dirichlet draw for each class. Over bins, they are Beta draws for every cut."""
    for label in range(counts.shape[1]):
        total = 0.0
        for value in range(len(counts)):
            state, share = gamma(state, counts[value, label])
            total += share
            below[value, label] = total
        scale = 1 / total
        for value in range(len(counts)):
            below[value, label] *= scale
    return state


@inner
def _store(below: Floats, theta: Records) -> None:
    """The last value takes all that the others leave."""
    for label in range(below.shape[1]):
        passed = 0.0
        for value in range(len(below)):
            reached = below[value, label] if value < len(below) - 1 else 1.0
            theta[value, label], passed = max(reached - passed, _LEAST_CHANCE), reached


@inner
def _best_cut(below: Floats, prior: Floats) -> int:
    best, most = 0, -1.0
    for cut in range(len(below) - 1):
        gain = _bit_gain(below[cut], prior)
        best += (cut - best) * (gain > most)  # a branch here would be mispredicted
        most = max(most, gain)
    return best


@inner
def _merge_bins(counts: Floats, cut: int, sides: Floats) -> None:
    for label in range(counts.shape[1]):
        sides[0, label] = sides[1, label] = 0.0
        for index in range(len(counts)):
            sides[int(index > cut), label] += counts[index, label]


@inner
def _exp3_chances(cells: Records, chances: Floats) -> None:
    for index in range(len(chances)):
        chances[index] = _EXP3_RATE * cells[index]["score"]
    from_logarithms(chances)
    for index in range(len(chances)):
        chances[index] = (1 - _EXP3_UNIFORM_SHARE) * chances[index] + _EXP3_UNIFORM_SHARE / len(chances)


@inlined
def _bit_gain(chances: Floats, prior: Floats) -> float:
    """The information in a bit that is 0 with these chances, by class."""
    overall, within = 0.0, 0.0
    for label in range(len(prior)):
        overall += prior[label] * chances[label]
        within += prior[label] * _bit_entropy(chances[label])
    return max(_bit_entropy(overall) - within, 0.0)


@inlined
def _bit_entropy(chance: float) -> float:
    place = math.sqrt(abs(min(chance, 1 - chance))) * _STEPS
    step = np.uint32(place)
    low, high = _BIT_ENTROPY[step], _BIT_ENTROPY[step + np.uint32(1)]
    return float(low + (place - step) * (high - low))
