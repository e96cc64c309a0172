"""Estimates an arm's means in a context. Each value of a feature borrows from the arm's other values.

How much it borrows is learned for each feature over all arms, so one that is noise changes next to nothing.
"""

import math
from typing import Any

from thalweg.models.bandits.campaign.layout import COST, REWARD, UNUSED, WHOLE, State, mass_of
from thalweg.models.bandits.omega import OBSERVATIONS_FOR_ETA
from thalweg.models.core.compiled import inlined, inner

_PRIOR_EVENTS = 2.0  # An arm starts at the usual mean, with the weight of so many successes.
_HEAVIEST_PRIOR = 50.0  # in pulls, or a much-pulled arm that earns nothing would take hope from all
_PENDING_WEIGHT = 0.5  # in an interval's width
_SPREADS = (0.02, 0.06, 0.2, 0.6, 2.0)  # what a feature's spread may be, if it is not 0
_TELLING_FEATURES = 0.5  # how many of the features are expected to matter
_LEAST_SPREAD = 0.004
_BORROWING = 1.0
_MISSED_EVENTS = 12.0  # Chance misses so many in a row once in 160,000 times.


@inlined
def _clipped_mass(known: Any, cell: Any) -> float:
    return float(min(max(mass_of(known, cell["total"], cell["weight"]), 0.0), cell["weight"]))


@inner
def estimate_all(state: State) -> None:
    """Set `eta` and `overall` for every arm, and `mean` and `count` for the rows in hand."""
    head = state.head[0]
    for side in (COST, REWARD):  # An arm's cost says what reward to expect of it.
        mass, weight, total = 0.5, 1.0, 0.0
        for arm in range(len(state.arms)):
            mass += _clipped_mass(state.sides[arm, side], state.cells[WHOLE, arm, side])
            weight += state.cells[WHOLE, arm, side]["weight"]
            total += state.cells[WHOLE, arm, side]["total"]
        if side == REWARD:
            head["usual_reward"] = mass / weight
        else:
            head["usual_cost"], head["cost_of_a_pull"] = mass / weight, total / max(weight - 1, 1.0)
        for arm in range(len(state.arms)):
            estimate(state, arm, side)


@inlined
def _expected_reward(state: State, arm: int) -> float:
    """A dear arm is expected to earn more in proportion, or a cheap one would keep it from being tried."""
    head, cost = state.head[0], state.sides[arm, COST]
    price = cost["lowest"] + (cost["highest"] - cost["lowest"]) * cost["overall"]
    dearness = price / head["cost_of_a_pull"] if head["cost_of_a_pull"] > 0 else 1.0
    return float(max(head["usual_reward"], min(head["usual_reward"] * dearness, 0.5)))


@inner
def estimate(state: State, arm: int, side: int) -> None:
    head, known, whole = state.head[0], state.sides[arm, side], state.cells[WHOLE, arm, side]
    usual = _expected_reward(state, arm) if side == REWARD else head["usual_cost"]
    mass = _clipped_mass(known, whole)
    eta = known["eta"] = _eta(known, whole, mass, head["least_eta"])
    prior = min(max(_PRIOR_EVENTS * eta * (1 - usual) / usual, 0.01), _HEAVIEST_PRIOR)
    mass, weight = mass + prior * usual, whole["weight"] + prior
    mean = overall = mass / weight
    count = weight + _PENDING_WEIGHT * whole["pending"]
    variance = 1 / count
    signal = _BORROWING * overall / max(eta * (1 - overall), 0.01)
    for place in range(len(state.rows)):
        row = state.rows[place]
        if row == WHOLE:
            break
        spread = state.features[state.feature_of[row], side]["spread"]
        if spread > 0:
            cell = state.cells[row, arm, side]
            own, rest = _clipped_mass(known, cell), max(weight - cell["weight"], prior)
            borrowed = rest / (1 + rest * spread * signal)
            elsewhere = max(mass - own, prior * usual) / rest
            mean *= (own + borrowed * elsewhere) / ((cell["weight"] + borrowed) * overall)
            own_count = cell["weight"] + _PENDING_WEIGHT * cell["pending"]
            rest = max(count - own_count, prior)
            variance += max(1 / (own_count + rest / (1 + rest * spread * signal)) - 1 / count, 0.0)
    known["overall"], known["mean"], known["count"] = overall, min(mean, 1.0), 1 / variance


@inlined
def stop_borrowing_if_idle(state: State, arm: int) -> None:
    """Where an arm has long cost nothing and earned nothing, only those pulls speak for its reward.

    Costs are learned faster than rewards, so it would seem to earn there what it does elsewhere, for free.
    """
    reward, squares = state.sides[arm, REWARD], state.sides[arm, COST]["squares"]
    whole = state.cells[WHOLE, arm, COST]
    for row in state.rows:
        if row == WHOLE:
            break
        earned, paid = state.cells[row, arm, REWARD], state.cells[row, arm, COST]
        idle = earned["streak"]
        if idle >= _MISSED_EVENTS and min(squares, whole["total"], whole["weight"]) > 0:
            charge = squares / whole["total"]  # its usual cost, when it has one
            usual = whole["total"] / charge / whole["weight"]
            events = max(paid["total"] / charge, _clipped_mass(reward, earned))
            if idle * min(usual, (events + usual) / (max(paid["weight"] - idle, 0.0) + 1)) >= _MISSED_EVENTS:
                nothing = max(mass_of(reward, 0.0, 1.0), 0.0)
                reward["mean"], reward["count"] = min(nothing, reward["mean"]), idle


@inlined
def _eta(known: Any, whole: Any, mass: float, least: float) -> float:
    """The variance, as a share of the largest that the range allows at this mean."""
    if whole["weight"] < OBSERVATIONS_FOR_ETA:
        return 1.0
    share, level = mass / whole["weight"], whole["total"] / whole["weight"]
    largest = share * (1 - share) * (known["highest"] - known["lowest"]) ** 2
    variance = known["squares"] / whole["weight"] - level * level
    return float(max(min(variance / largest, 1.0), least, 1e-6)) if largest > 0 else 1.0


@inner
def fit_spreads(state: State) -> None:
    """Compare the scatter between a feature's values with what chance would give, as a scaled χ²."""
    for side in range(2):
        for number in range(len(state.features)):
            feature = state.features[number, side]
            feature["scatter"] = feature["expected"] = feature["variance"] = feature["exposure"] = 0.0
        for row in range(1, len(state.cells)):
            if state.feature_of[row] != UNUSED:
                _add_scatter(state, row, side)
        odds = _TELLING_FEATURES / max(len(state.features) - 1 - _TELLING_FEATURES, _TELLING_FEATURES)
        for number in range(1, len(state.features)):
            feature = state.features[number, side]
            spread = _likely_spread(feature, odds) if feature["expected"] > 0 else 0.0
            feature["spread"] = spread if spread > _LEAST_SPREAD else 0.0


@inlined
def _add_scatter(state: State, row: int, side: int) -> None:
    feature = state.features[state.feature_of[row], side]
    for arm in range(len(state.arms)):
        known, cell = state.sides[arm, side], state.cells[row, arm, side]
        whole = state.cells[WHOLE, arm, side]
        if 1e-6 < cell["weight"] < 0.999 * whole["weight"]:
            mean, elsewhere = (
                _clipped_mass(known, whole) / whole["weight"],
                1 - cell["weight"] / whole["weight"],
            )
            noise = known["eta"] * mean * (1 - mean)
            if noise > 1e-12:
                # A cell that expects few successes is far from normal, and so counts for less.
                events = cell["weight"] * mean * mean / noise
                trust = events / (events + 1)
                error = _clipped_mass(known, cell) - cell["weight"] * mean
                feature["scatter"] += trust * error * error / (cell["weight"] * noise)
                feature["expected"] += trust * elsewhere
                feature["variance"] += trust * trust * elsewhere * (2 + 1 / events)
                feature["exposure"] += trust * events * elsewhere * elsewhere


@inlined
def _likely_spread(feature: Any, odds: float) -> float:
    """The posterior mean. `odds` are those, beforehand, that the spread is not 0."""
    half_freedom = feature["expected"] ** 2 / feature["variance"]
    ratio = feature["scatter"] / feature["expected"]
    best, total, weighted = -half_freedom * ratio, 1.0, 0.0
    for spread in _SPREADS:
        scale = 1 + spread * feature["exposure"] / feature["expected"]
        fit = math.log(odds / len(_SPREADS)) - half_freedom * (math.log(scale) + ratio / scale)
        if fit > best:
            total, weighted, best = total * math.exp(best - fit), weighted * math.exp(best - fit), fit
        total += math.exp(fit - best)
        weighted += math.exp(fit - best) * spread
    return weighted / total
