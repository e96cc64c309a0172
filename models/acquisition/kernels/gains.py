"""What each unread feature is expected to tell. Every function fills `model.by_column`."""

import math

from thalweg.models.acquisition.kernels.layout import Case, Model
from thalweg.models.core.compiled import Floats, inner


@inner
def edge_cuts(model: Model, case: Case) -> None:
    """EC²: the expected weight of the edges cut, where an edge joins survivors that decide differently."""
    masses, whole = model.by_cell, model.by_class[: len(case.belief)]
    _sum_masses(case, masses)
    whole[:] = 0.0
    for alive in range(case.head["n_alive"]):
        whole[case.decisions[alive]] += case.weights[alive]
    before = _edge_weight(whole)
    for index in range(len(case.slots)):
        slot, gain = case.slots[index], 0.0
        for cell in range(slot["first"], slot["first"] + slot["size"]):
            chance = 0.0
            for label in range(len(whole)):
                chance += case.belief[label] * case.theta[cell, label]
            gain += chance * (before - _edge_weight(masses[cell, : len(whole)]))
        model.by_column[index] = gain


@inner
def information_gains(model: Model, case: Case, belief: Floats) -> None:
    """IG: the expected fall in the entropy of the class, in bits."""
    for index in range(len(case.slots)):
        slot, gain = case.slots[index], 0.0
        if math.isnan(case.values[index]):
            for cell in range(slot["first"], slot["first"] + slot["size"]):
                chance = 0.0
                for label in range(len(belief)):
                    theta = float(case.theta[cell, label])
                    chance += belief[label] * theta
                    gain -= belief[label] * _surprise(theta)
                gain += _surprise(chance)
        model.by_column[index] = gain


@inner
def uncertainties(model: Model, case: Case) -> None:
    """US: the entropy of the survivors' weight over a feature's values, in bits."""
    masses, total = model.by_cell, 0.0
    _sum_masses(case, masses)
    for alive in range(case.head["n_alive"]):
        total += case.weights[alive]
    for index in range(len(case.slots)):
        slot, gain = case.slots[index], 0.0
        for cell in range(slot["first"], slot["first"] + slot["size"]):
            mass = 0.0
            for label in range(len(case.belief)):
                mass += masses[cell, label]
            gain += _surprise(mass / total)
        model.by_column[index] = gain


@inner
def _sum_masses(case: Case, masses: Floats) -> None:
    """The survivors' weight by cell and by decision, so that no edge is ever built."""
    slots = case.slots
    masses[: len(case.theta)] = 0.0
    for alive in range(case.head["n_alive"]):
        row, decision, weight = case.hypotheses[alive], case.decisions[alive], case.weights[alive]
        for index in range(len(slots)):
            masses[slots[index]["first"] + row[index], decision] += weight


@inner
def _edge_weight(masses: Floats) -> float:
    """The sum of the products of all pairs, without the subtraction that would lose a small one."""
    total, earlier = 0.0, 0.0
    for mass in masses:
        total += mass * earlier
        earlier += mass
    return total


@inner
def _surprise(chance: float) -> float:
    return -chance * math.log(chance) / math.log(2) if chance > 0 else 0.0
