"""What Python calls. Each takes the arrays of a `State` one by one, which is quicker than the tuple."""

import math
from typing import Any

import numpy as np

from thalweg.models.bandits.campaign import delays
from thalweg.models.bandits.campaign.changes import fade, watch
from thalweg.models.bandits.campaign.layout import COST, NO_ARM, REWARD, WHOLE, State, add_to_cells
from thalweg.models.bandits.campaign.pooling import (
    estimate,
    estimate_all,
    fit_spreads,
    stop_borrowing_if_idle,
)
from thalweg.models.bandits.omega import bounds, noise
from thalweg.models.core.compiled import entry, inlined, inner

# What a request is worth, as a share of the cost of the arm that may earn most from it.
_REQUEST_PRICE = 0.03
_PRICE_OF_HOPE = 0.5  # the same for an arm whose reward is only hoped for
_DECLINES_BEFORE_REST = 4
_LONGEST_REST = 6  # An arm that is always declined is offered once in 2 to this power of its turns.
_DECISIONS_PER_FIT = 16
_CELLS_FITTED_PER_DECISION = 16
_EXPLORING, _RANDOM_ARM, _RESTING = 65_535, 65_534, 65_533  # noise that is no arm's


@entry
def choose(now: float, at: float, available: float, hurry: float, *arrays: Any) -> tuple[int, float]:
    """Pull an arm that is not barred and whose highest cost is available. Return it and its propensity."""
    state = State(*arrays)
    head, allowed = state.head[0], 0
    for arm in range(len(state.arms)):
        allowed += _is_allowed(state, arm, available)
    if not allowed:
        return NO_ARM, 0.0
    delays.advance(state, now)
    _fit_if_due(state)
    _fill_indices(state, available, hurry)
    chosen = _draw(state, _leader(state, available), available, allowed)
    place, known = head["end"] & (len(state.waiting) - 1), state.sides[chosen, REWARD]
    pull = state.waiting[place]
    pull["at"], pull["arm"], pull["lift"] = at, chosen, known["mean"] / known["overall"]
    pull["weight"] = pull["least_weight"] = pull["watched"] = pull["unwatched"] = 0.0
    for column in range(len(state.rows)):
        state.waiting_rows[place, column] = state.rows[column]
    for side in range(2):
        add_to_cells(state.cells, state.rows, chosen, side, 0.0, 0.0, 1.0)
    head["end"] += 1
    head["decisions"] += 1
    head["rounds"] = head["rounds"] * head["discount"] + 1
    return chosen, float(state.arms[chosen]["chance"])


@entry
def learn_reward(
    now: float, serial: int, at: float, arm: int, old: float, new: float, faded: float, *arrays: Any
) -> float:
    """Replace the pull's reward, which is NaN if it had none. Return `faded` as of its first reward."""
    state = State(*arrays)
    head, known = state.head[0], state.sides[arm, REWARD]
    delays.advance(state, now)
    is_first, before = old != old, old if old == old else 0.0
    pull = state.waiting[serial & (len(state.waiting) - 1)]
    is_waiting = serial >= head["first"] and pull["arm"] != NO_ARM
    faded = known["faded"] if is_first or is_waiting else faded
    kept = math.exp(known["faded"] - faded)
    known["squares"] += kept * (new * new - before * before)
    if is_waiting:
        estimate(state, arm, REWARD)
        pull["least_weight"] = max(pull["least_weight"], 1.0 if new else delays.trust_in_zeros(state))
        delays.set_weight(state, serial, max(pull["weight"], pull["least_weight"]), new - before)
        if serial == head["first"] or head["told"] > 0.5:  # No silent pull of its age is left out by that.
            delays.show_to_watch(state, pull, pull["weight"])
    else:
        add_to_cells(state.cells, state.rows, arm, REWARD, 0.0, kept * (new - before), 0.0)
    if new:
        _end_streaks(state, arm, REWARD)
    if new and not before:
        delays.note_reward(state, now - at, not is_first)
    elif is_first:
        head["zeros"] += 1
    return faded


@entry
def learn_cost(arm: int, old: float, new: float, faded: float, *arrays: Any) -> float:
    """Like `learn_reward`. A cost also shows that the arm is no longer declined."""
    state = State(*arrays)
    known = state.sides[arm, COST]
    if new:
        _end_streaks(state, arm, REWARD)
    if old == old:
        kept = math.exp(known["faded"] - faded)
        known["squares"] += kept * (new * new - old * old)
        add_to_cells(state.cells, state.rows, arm, COST, 0.0, kept * (new - old), 0.0)
        return faded
    estimate(state, arm, COST)
    faded = known["faded"]
    known["squares"] += new * new
    add_to_cells(state.cells, state.rows, arm, COST, 1.0, new, -1.0)
    watch(state, arm, COST, 1.0, new, known["mean"] / known["overall"])
    _end_streaks(state, arm, COST)
    for row in state.rows:
        if row == WHOLE:
            break
        state.cells[row, arm, REWARD]["streak"] += new == 0
    return float(faded)


@entry
def describe(now: float, *arrays: Any) -> None:
    """Bring the weights up to date, and fill in the intervals and indices for the rows in hand."""
    state = State(*arrays)
    delays.advance(state, now)
    for _ in range(3):  # The weights and the means depend on each other.
        estimate_all(state)
        delays.reweigh_all(state)
    _fill_indices(state, np.inf, 0.0)


@inlined
def _end_streaks(state: State, arm: int, side: int) -> None:
    for row in state.rows:
        state.cells[row, arm, side]["streak"] = 0.0
        if row == WHOLE:
            break


@inlined
def _is_allowed(state: State, arm: int, available: float) -> bool:
    return bool(not state.arms[arm]["barred"] and state.sides[arm, COST]["highest"] <= available)


@inlined
def _fit_if_due(state: State) -> None:
    head = state.head[0]
    since = head["decisions"] - head["fitted_at"]
    if since >= max(_DECISIONS_PER_FIT, len(state.cells) * len(state.arms) // _CELLS_FITTED_PER_DECISION):
        head["fitted_at"] = head["decisions"]
        if head["discount"] < 1:
            fade(state, max(math.exp(since * math.log(head["discount"])), 1e-9))
        delays.fit_delays(state)
        fit_spreads(state)


@inner
def _fill_indices(state: State, available: float, hurry: float) -> None:
    """The reward's upper bound, over the cost's lower bound and the price of the request.

    As `hurry` goes from 0 to 1, requests become scarcer than money, until only the reward counts.
    """
    estimate_all(state)
    head, most, dearest = state.head[0], -np.inf, 1.0
    for arm in range(len(state.arms)):
        reward, cost = state.sides[arm, REWARD], state.sides[arm, COST]
        stop_borrowing_if_idle(state, arm)
        z_squared = 2 * head["rho"] * math.log(2 + head["rounds"] / reward["count"])
        for known in (reward, cost):
            lower, upper = bounds(known["count"], known["mean"], z_squared * known["eta"])
            known["lower"], known["upper"] = _in_units(known, lower), _in_units(known, upper)
        if reward["upper"] > most and _is_allowed(state, arm, available):
            most = reward["upper"]
            dearest = max(_in_units(cost, cost["mean"]), 1e-3 * cost["highest"])
    price = dearest * (_REQUEST_PRICE + hurry / (1.01 - hurry))
    for arm in range(len(state.arms)):
        reward, cost = state.sides[arm, REWARD], state.sides[arm, COST]
        charged, heard = state.cells[WHOLE, arm, COST]["total"], state.cells[WHOLE, arm, REWARD]
        if heard["weight"] + heard["pending"] < 1e-9:
            state.arms[arm]["index"] = np.inf
        elif reward["upper"] <= 0:
            state.arms[arm]["index"] = reward["upper"] / (cost["upper"] + price)
        else:
            # Hope is never free. An arm with a steady low price is not held to more than that, though.
            hope = 1 - max(_in_units(reward, reward["mean"]), 0.0) / reward["upper"]
            when_charged = cost["squares"] / charged if charged > 0 else np.inf
            least = hope * min(_PRICE_OF_HOPE * dearest, when_charged)
            state.arms[arm]["index"] = reward["upper"] / (max(cost["lower"], least) + price)


@inlined
def _in_units(known: Any, share: float) -> float:
    return float(known["lowest"] + (known["highest"] - known["lowest"]) * share)


@inlined
def _leader(state: State, available: float) -> int:
    """An arm that the caller keeps declining in such a context mostly gives way, if another can serve."""
    head, best, best_rests = state.head[0], NO_ARM, True
    luck = noise(head["seed"], head["decisions"], _RESTING)
    for arm in range(len(state.arms)):
        if _is_allowed(state, arm, available):
            declines = 0.0
            for row in state.rows:
                declines = max(declines, state.cells[row, arm, COST]["streak"])
                if row == WHOLE:
                    break
            rest = min(int(declines) - _DECLINES_BEFORE_REST, _LONGEST_REST)
            rests = rest > 0 and luck * (1 << rest) >= 1
            is_ahead = best == NO_ARM or state.arms[arm]["index"] > state.arms[best]["index"]
            if is_ahead if rests == best_rests else best_rests:
                best, best_rests = arm, rests
    return best


@inlined
def _draw(state: State, leader: int, available: float, allowed: int) -> int:
    """With the chance `randomise`, take any allowed arm in place of the leader."""
    head, chosen = state.head[0], leader
    explores = noise(head["seed"], head["decisions"], _EXPLORING) < head["randomise"]
    skip = int(noise(head["seed"], head["decisions"], _RANDOM_ARM) * allowed)
    for arm in range(len(state.arms)):
        state.arms[arm]["chance"] = 0.0
        if _is_allowed(state, arm, available):
            state.arms[arm]["chance"] = head["randomise"] / allowed
            if explores and skip == 0:
                chosen = arm
            skip -= 1
    state.arms[leader]["chance"] = 1 - head["randomise"] * (allowed - 1) / allowed
    return chosen
