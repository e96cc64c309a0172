"""What each feature that a case could get is expected to save."""

import math
from typing import Any, NamedTuple

from thalweg.models.acquisition.kernels.layout import NONE, Case, Model
from thalweg.models.acquisition.planning.belief import RIVALS, cheapest
from thalweg.models.acquisition.planning.layout import Plan
from thalweg.models.core.compiled import inlined, inner

# The strength that a feature of average price is credited with, times the variance of its estimate, at the
# default `exploration`. A dearer one gets more, or else it would never be tried.
_OPTIMISM = 0.25 / 0.05
# A feature's record of giving no value is half forgiven after this many labels without it.
_FORGIVEN_AFTER = 400
_LEAST_RIVAL = 0.02
# Five equally likely values of a standard normal.
_OUTCOMES = (-1.4, -0.53, 0.0, 0.53, 1.4)


class Stakes(NamedTuple):
    """A case as a contest of the leading class with all its rivals."""

    leader: int
    chance: float  # of the leader
    leaving: float  # the expected loss of deciding for a rival
    staying: float  # the expected loss of deciding for the leader
    referring_leader: float  # the expected loss of a referral, as far as the case is of the leader
    referring_rivals: float
    risk: float  # of the best decision


@inlined
def weigh_stakes(model: Model, plan: Plan) -> Stakes:
    """Also fill in the rivals' shares."""
    belief, losses, rivals = model.belief, plan.losses, plan.by_class[RIVALS]
    leader = cheapest(plan, belief, len(belief))[0]
    risk = cheapest(plan, belief, plan.head["n_decisions"])[1]
    leaving = staying = 0.0
    for label in range(len(belief)):
        rivals[label] = belief[label] * max(losses[label, leader] - losses[label, label], 0.0)
        staying += rivals[label]
    for label in range(len(belief)):
        rivals[label] /= max(staying, 1e-300)
        leaving += rivals[label] * belief[leader] * (losses[leader, label] - losses[leader, leader])
    own = others = math.inf
    if plan.head["n_decisions"] > len(belief):
        others = 0.0
        for label in range(len(belief)):
            loss = belief[label] * max(losses[label, len(belief)] - losses[label, label], 1e-9)
            own, others = (loss, others) if label == leader else (own, others + loss)
    return Stakes(leader, belief[leader], max(leaving, staying), staying, own, others, risk)


@inner
def saving_of(stakes: Stakes, for_leader: float, for_rivals: float, strength: float) -> float:
    """What evidence of this strength would save, were the two sides' chances multiplied by these factors."""
    leaving, staying = stakes.leaving * for_leader, stakes.staying * for_rivals
    own, others = stakes.referring_leader * for_leader, stakes.referring_rivals * for_rivals
    if own / leaving + others / staying < 1:  # A referral lies between the two, which makes two choices.
        return _choice_saving(own, staying - others, strength) + _choice_saving(
            leaving - own, others, strength
        )
    return _choice_saving(leaving, staying, strength)


@inner
def _choice_saving(leaving: float, staying: float, strength: float) -> float:
    """The fall in expected loss from normal evidence whose means lie √strength deviations apart."""
    if strength < 1e-9 or min(leaving, staying) <= 0:
        return 0.0
    distance = math.sqrt(2 * strength)
    middle, lean = distance / 4, math.log(leaving / staying) / distance
    return (
        min(leaving, staying) - (leaving * math.erfc(middle + lean) + staying * math.erfc(middle - lean)) / 2
    )


@inner
def waste_of(stakes: Stakes, before: float, offer: Any) -> float:
    """What is expected to be paid in vain, by buying without awaiting evidence of strength `before`."""
    waste, chance, before = 0.0, min(stakes.chance, 1 - 1e-12), min(before, 100.0)
    for share, sign in ((chance, -1.0), (1 - chance, 1.0)):
        for outcome in _OUTCOMES:
            ratio = math.exp(sign * before / 2 + outcome * math.sqrt(before))
            total = chance + (1 - chance) * ratio
            saving = saving_of(stakes, 1 / total, ratio / total, offer["strength"])
            waste += share * max(offer["price"] - saving, 0.0) / len(_OUTCOMES)
    return waste


@inlined
def price_of(model: Model, plan: Plan, case: Case, column: int) -> int:
    """On top of the basket being filled. NONE if it cannot be had."""
    feature, terms = plan.features[column], model.columns[column]
    if feature["n_needs"] == 0:
        shared = case.slots[column]["group_paid"] or feature["group_planned"]
        return int(terms["group_price"] if shared else terms["price"])
    total, group = 0, NONE
    for place in range(feature["n_needs"]):
        need = feature["needs"][place]
        if need >= len(case.values) or math.isinf(case.values[need]):
            return NONE
        if math.isnan(case.values[need]) and not plan.features[need]["planned"]:
            terms = model.columns[need]
            if terms["price"] == NONE:
                return NONE
            shared = case.slots[need]["group_paid"] or plan.features[need]["group_planned"]
            total += terms["group_price"] if shared or terms["group"] == group else terms["price"]
            group = terms["group"]
    return total


@inlined
def appraise(model: Model, plan: Plan, stakes: Stakes, offer: Any, mean_price: float) -> None:
    """Fill in an offer's strength, and what the cells of its feature alone would save."""
    column, leader, rivals = offer["column"], stakes.leader, plan.by_class[RIVALS]
    feature, terms, chances = plan.features[column], model.columns[column], plan.chances
    first, stop = feature["first"], feature["first"] + feature["size"]
    novelty = feature["unexplained"] / feature["variance"]
    optimism = _OPTIMISM * model.head["exploration"] * max(offer["price"] / mean_price, 0.25)
    strength = overlap = counted = 0.0
    for label in range(len(rivals)):
        if rivals[label] * len(rivals) >= _LEAST_RIVAL:
            gap = plan.expected[column, leader] - plan.expected[column, label]
            strength = gap * gap / feature["unexplained"]
            if feature["size"] > 1:
                shared = 1e-9
                for cell in range(first, stop):
                    shared += math.sqrt(chances[cell, leader] * chances[cell, label])
                if 8 * novelty * (1 - shared) > strength * shared and shared > 1e-9:  # else the log is less
                    strength = max(strength, -8 * novelty * math.log(shared))
            bonus = optimism * (plan.doubts[column, leader] + plan.doubts[column, label])
            strength += bonus + 2 * math.sqrt(bonus * strength)
            if len(rivals) > 2:
                overlap, counted = overlap + rivals[label] * math.exp(-strength / 8), counted + rivals[label]
    if counted:
        strength = -8 * math.log(overlap / counted + 1e-30)
    left, masses = 0.0, model.by_class
    worth_a_look = feature["size"] > 1 and feature["n_values"] and novelty * stakes.risk > offer["price"]
    for cell in range(first, stop if worth_a_look else first):
        for label in range(len(masses)):
            masses[label] = model.belief[label] * chances[cell, label]
        left += cheapest(plan, masses, plan.head["n_decisions"])[1]
    available = 1.0
    if terms["availability"] < 1:
        neglect = (model.head["n_learned"] - terms["asked_at"]) / _FORGIVEN_AFTER
        available -= (1 - terms["availability"]) / (1 + neglect)
        strength = -8 * math.log(1 - available + available * math.exp(-strength / 8) + 1e-30) * available
    offer["strength"] = max(strength, 0.0)
    offer["saving"] = available * novelty * (stakes.risk - left) if worth_a_look else 0.0
