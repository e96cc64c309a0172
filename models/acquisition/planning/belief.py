"""What a case's known values say of its class and of its other values, and the cheapest decision on that."""

import math
from typing import Any

from thalweg.models.acquisition.kernels.bayes import class_prior, from_logarithms, largest
from thalweg.models.acquisition.kernels.layout import NONE, Model
from thalweg.models.acquisition.planning.layout import LEANS, Plan
from thalweg.models.core.compiled import Floats, inlined

EVIDENCE, RIVALS = 0, 1  # the rows of `Plan.by_class`
# A value that is further than this many deviations from what every class expects counts as this far.
_FURTHEST = 4.0


@inlined
def cell_in(cuts: Floats, feature: Any, value: float) -> int:
    """NONE for a category that the feature lacks."""
    cell: int = feature["first"]
    if not feature["numeric"]:
        return cell + int(value) if 0 <= value < feature["size"] else NONE
    for below in range(feature["first"], feature["first"] + feature["size"] - 1):
        cell += value > cuts[below]
    return cell


@inlined
def score_of(cuts: Floats, scores: Floats, feature: Any, value: float) -> float:
    """A number is clipped, and its logarithm is taken if the feature has a `shift`."""
    if not feature["is_discrete"]:
        value = min(max(value, feature["low"]), feature["high"])
        if feature["shift"] > 0:
            value = math.log(value + feature["shift"])
    else:
        value = scores[cell_in(cuts, feature, value)]
    return float((value - feature["centre"]) * feature["scale"])


@inlined
def clear(plan: Plan) -> None:
    """Begin a case, of which nothing is known."""
    plan.head["n_absorbed"] = plan.head["n_factors"] = 0
    for label in range(plan.head["n_classes"]):
        plan.by_class[EVIDENCE, label] = 0.0
    for column in range(len(plan.features)):
        plan.features[column]["unexplained"] = plan.features[column]["variance"]
        for label in range(plan.head["n_classes"]):
            plan.expected[column, label] = plan.means[column, label]


@inlined
def absorb(plan: Plan, column: int, value: float) -> None:
    """Count what is new in a value, and take that out of the features that are correlated with it."""
    feature, n_classes, expected = plan.features[column], plan.head["n_classes"], plan.expected
    cell = cell_in(plan.cuts, feature, value)
    if cell == NONE:
        return
    score, deviation = score_of(plan.cuts, plan.scores, feature, value), math.sqrt(feature["unexplained"])
    lowest, highest = math.inf, -math.inf
    for label in range(n_classes):
        lowest, highest = min(lowest, expected[column, label]), max(highest, expected[column, label])
    score = min(max(score, lowest - _FURTHEST * deviation), highest + _FURTHEST * deviation)
    for label in range(n_classes):
        surprise = (score - expected[column, label]) / deviation
        plan.by_class[EVIDENCE, label] += plan.offsets[cell, label] - surprise * surprise / 2
    link, step, factors = feature["link"], plan.head["n_factors"], plan.factors
    if link == NONE:
        return
    plan.head["n_factors"] += 1
    for other in range(len(factors)):
        factors[step, other] = plan.covariance[link, other]
    for earlier in range(step):
        shared = factors[earlier, link]
        if shared != 0:
            for other in range(len(factors)):
                factors[step, other] -= shared * factors[earlier, other]
    for other in range(len(factors)):
        factors[step, other] /= deviation
        factor = factors[step, other]
        if other != link and factor != 0:
            follower = plan.linked[other]
            left = plan.features[follower]["unexplained"] - factor * factor
            plan.features[follower]["unexplained"] = max(left, 1e-9)
            for label in range(n_classes):
                expected[follower, label] += factor * (score - expected[column, label]) / deviation


@inlined
def decide(model: Model, plan: Plan, pulse: Floats) -> int:
    """Fill `model.belief`, and return the decision of least expected loss, or NONE if there is none."""
    belief = model.belief
    class_prior(model, belief)
    is_learned = not (plan.head["has_shares"] or model.head["uniform_prior"])
    for label in range(len(belief)):
        share = plan.shares[label] if plan.head["has_shares"] else belief[label]
        belief[label] = math.log(share) + plan.by_class[EVIDENCE, label] + is_learned * pulse[LEANS + label]
    likeliest = from_logarithms(belief)
    if len(belief) < 2 and plan.head["n_decisions"] > len(belief):
        return len(belief)  # Knowing one class is no ground for being sure.
    return cheapest(plan, belief, plan.head["n_decisions"])[0] if len(belief) else likeliest


@inlined
def cheapest(plan: Plan, masses: Floats, n_decisions: int) -> tuple[int, float]:
    """Of the first decisions, the best and its expected loss. The classes' `masses` need not sum to 1."""
    best, least = largest(masses), 0.0
    for label in range(len(masses)):
        least += masses[label] * plan.losses[label, best]
    for decision in range(n_decisions if plan.head["has_costs"] else 0):
        loss = 0.0
        for label in range(len(masses)):
            loss += masses[label] * plan.losses[label, decision]
        if loss < least:
            best, least = decision, loss
    return best, least


@inlined
def derive(plan: Plan, values: Floats) -> None:
    """Fill in the values that follow from the known ones."""
    for formula in plan.formulas:
        if max(formula["column"], formula["left"], formula["right"]) < len(values):
            left, right = values[formula["left"]], values[formula["right"]]
            result = left / right if formula["divides"] else left - right
            is_new = math.isfinite(result) and not math.isfinite(values[formula["column"]])
            if is_new and math.isfinite(left) and math.isfinite(right):
                values[formula["column"]] = result
