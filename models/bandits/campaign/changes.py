"""Notices when an arm's mean reward or cost has changed, and then forgets for that arm alone."""

import math

from thalweg.models.bandits.campaign.layout import WHOLE, State, mass_of
from thalweg.models.core.compiled import inlined, inner

# Two CUSUM tests on a quasi-Poisson likelihood: for a fall of the mean to this share, and for a rise.
_RATIOS = (0.5, 1.7)
_LOG_RATIOS = (math.log(_RATIOS[0]), math.log(_RATIOS[1]))
_THRESHOLD = 10.0
_LEAST_WEIGHT = 8.0  # so that one outlier of a steady arm is no change
_LEAST_DISPERSION = 0.02


@inlined
def watch(state: State, arm: int, side: int, weight: float, total: float, lift: float) -> None:
    """Compare outcomes that have just been learned with what was expected of them."""
    known = state.sides[arm, side]
    usual = mass_of(known, known["watched_total"], known["watched_weight"]) + 0.5
    usual = min(max(usual / (known["watched_weight"] + 1), 1e-9), 1.0)
    mass, expected = mass_of(known, total, weight), min(lift * usual, 1.0) * weight
    dispersion = max(known["eta"] * (1 - usual), _LEAST_DISPERSION)
    known["watched_total"] += total
    known["watched_weight"] += weight
    for direction in range(2):
        test = state.watches[arm, side, direction]
        test["evidence"] += (mass * _LOG_RATIOS[direction] - (_RATIOS[direction] - 1) * expected) / dispersion
        test["mass"] += mass
        test["weight"] += weight
        if test["evidence"] <= 0:
            test["evidence"] = test["mass"] = test["weight"] = 0.0
        elif test["evidence"] > _THRESHOLD and test["weight"] >= _LEAST_WEIGHT:
            _start_from(state, arm, side, min(max(test["mass"] / test["weight"], 0.0), 1.0), test["weight"])


@inner
def _start_from(state: State, arm: int, side: int, mean: float, weight: float) -> None:
    """Keep as much as has been seen since the change, at its mean. The contexts keep their proportions."""
    known, whole = state.sides[arm, side], state.cells[WHOLE, arm, side]
    lowest, span = known["lowest"], known["highest"] - known["lowest"]
    before = max(whole["weight"], weight)
    old_mean, kept = mass_of(known, whole["total"], whole["weight"]) / before, weight / before
    for row in range(len(state.cells)):
        cell = state.cells[row, arm, side]
        mass = mean * cell["weight"]
        if old_mean > 1e-9:
            mass = max(mass_of(known, cell["total"], cell["weight"]), 0.0) * mean / old_mean
        cell["total"] = kept * (lowest * cell["weight"] + span * min(mass, cell["weight"]))
        cell["weight"] *= kept
    level = lowest + span * mean
    known["squares"] = whole["weight"] * (level * level + known["eta"] * mean * (1 - mean) * span * span)
    known["faded"] += math.log(kept)
    known["overall"], known["watched_weight"], known["watched_total"] = mean, weight, weight * level
    for direction in range(2):
        test = state.watches[arm, side, direction]
        test["evidence"] = test["mass"] = test["weight"] = 0.0


@inlined
def fade(state: State, kept: float) -> None:
    """Apply a discount to all arms."""
    for arm in range(len(state.arms)):
        for side in range(2):
            known = state.sides[arm, side]
            known["squares"] *= kept
            known["watched_weight"] *= kept
            known["watched_total"] *= kept
            known["faded"] += math.log(kept)
            for row in range(len(state.cells)):
                cell = state.cells[row, arm, side]
                cell["weight"] *= kept
                cell["total"] *= kept
