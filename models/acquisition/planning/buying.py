"""One case from its start to its decision: it fills a basket, orders from it, and thinks again."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.kernels import bayes
from thalweg.models.acquisition.kernels.draws import scramble, uniform
from thalweg.models.acquisition.kernels.entries import NOVEL
from thalweg.models.acquisition.kernels.layout import (
    LABELS,
    NONE,
    UNAVAILABLE,
    Case,
    Model,
    entry,
    view_case,
    view_model,
)
from thalweg.models.acquisition.kernels.questions import exploring_share
from thalweg.models.acquisition.planning.belief import RIVALS, absorb, clear, decide, derive
from thalweg.models.acquisition.planning.layout import Plan, view_plan
from thalweg.models.acquisition.planning.valuing import (
    Stakes,
    appraise,
    price_of,
    saving_of,
    waste_of,
    weigh_stakes,
)
from thalweg.models.acquisition.planning.watching import watch
from thalweg.models.core.compiled import Floats, Records, inlined, inner

# In place of a random stream, which starts a case: go on with a case, with the one whose working space is
# still in place, or decide on what it has.
GO_ON, STRAIGHT_ON, DECIDE = (cast(int, np.int64(mode)) for mode in (-1, -2, -3))
# A feature's trial ends at this many values of each class, or else at this many in all.
_TRIAL_VALUES, _LONGEST_TRIAL = 12, 150
# With error costs it goes on until it has this many of each class whose own risk passes the price. However
# rare the class, each of those values then costs less than one of its errors.
_RARE_VALUES = 3
# When labels are late, only about this many of the cases that await theirs take part in trials.
_TRIALS_IN_FLIGHT = 100
# A price below this share of the risk is paid in any case: the value may surprise, and it teaches.
_TRIFLE = 0.002
_CHECKED_SHARE = 0.85
_MAX_BASKET = 16
# Only the first purchase of a basket is certain. The rest count at this share of their price.
_LATER_SHARE = 0.7
# A feature is ordered along with others if at most this share of its price is expected to be wasted.
_TOLERATED_WASTE = 0.15


@entry
def step_plan(
    model_block: bytearray,
    plan_block: bytearray,
    pulse: Floats,
    case_block: bytearray,
    cap: int,
    stream: int,
    n_unlabelled: int,
) -> tuple[int, int]:
    """Return the number of `plan.orders`, and the decision so far. An awaited value is UNAVAILABLE."""
    model, plan, case = view_model(model_block), view_plan(plan_block), view_case(case_block)
    head, values, slots = case.head, case.values, case.slots
    if stream >= 0:
        head["spent"] = head["n_known"] = 0
        for slot in slots:
            slot["size"], slot["group_paid"] = 0, False
    if stream != STRAIGHT_ON:
        clear(plan)
    derive(plan, values)
    # The slots list the columns as they became known, since rounding depends on the order.
    for column in range(len(values)):
        if math.isfinite(values[column]) and not slots[column]["size"]:
            slots[column]["size"], slots[head["n_known"]]["first"] = 1, column
            head["n_known"] += 1
    for place in range(plan.head["n_absorbed"], head["n_known"]):
        absorb(plan, slots[place]["first"], values[slots[place]["first"]])
    plan.head["n_absorbed"], plan.head["n_orders"] = head["n_known"], 0
    decision = decide(model, plan, pulse)
    if stream == DECIDE:
        return 0, decision
    offers = plan.offers[: _list_offers(model, plan, case, cap)]
    if stream >= 0:
        head["random"], u = uniform(scramble(scramble(model.head["seed"]) + np.uint64(stream)))
        if len(model.belief) < 2 or u < exploring_share(model):
            _explore(model, plan, case, offers, cap)
        head["random"], u = uniform(head["random"])
        head["n_alive"] = u * n_unlabelled < _TRIALS_IN_FLIGHT and model.head["exploration"] > 0
    if len(offers) and len(model.belief) >= 2 and not plan.head["n_orders"]:
        _buy(model, plan, case, offers, cap)
        # Some cases go unchecked, or else a feature that does well alone could never show it.
        if not plan.head["n_orders"] and uniform(head["random"])[1] < _CHECKED_SHARE:
            _check_followers(model, plan, case, cap)
    return plan.head["n_orders"], decision


@inlined
def _list_offers(model: Model, plan: Plan, case: Case, cap: int) -> int:
    _empty_basket(plan)
    n_offers = 0
    for column in range(len(case.values)):
        if math.isnan(case.values[column]):
            price = price_of(model, plan, case, column)
            if (plan.features[column]["n_needs"] > 0) <= price <= cap - case.head["spent"]:
                plan.offers[n_offers]["column"], plan.offers[n_offers]["price"] = column, price
                n_offers += 1
    return n_offers


@inner
def _explore(model: Model, plan: Plan, case: Case, offers: Records, cap: int) -> None:
    """A feature's chance is in proportion to the labels that have come without it."""
    chosen, best = NONE, 0.0
    for offer in offers:
        case.head["random"], u = uniform(case.head["random"])
        lot = (1 + model.head["n_learned"] - model.columns[offer["column"]]["asked_at"]) / -math.log(u)
        if lot > best and offer["price"] <= plan.head["dearest_error"]:
            chosen, best = offer["column"], lot
    if chosen != NONE:
        _order(model, plan, case, chosen, cap)


@inlined
def _buy(model: Model, plan: Plan, case: Case, offers: Records, cap: int) -> None:
    least, mean_price = offers[0]["price"], 1e-9
    for offer in offers:
        least, mean_price = min(least, offer["price"]), mean_price + offer["price"] / len(offers)
    if least == 0:
        for offer in offers:
            if offer["price"] == 0 and (plan.head["together"] or not plan.head["n_orders"]):
                _order(model, plan, case, offer["column"], cap)
        return
    stakes = weigh_stakes(model, plan)
    if stakes.risk <= least:
        return
    if case.head["n_alive"] and not model.head["frozen"]:
        _try_untried(model, plan, case, offers, stakes, cap)
        if plan.head["n_orders"]:
            return
    single = strongest = 0
    for index in range(len(offers)):
        offer = offers[index]
        appraise(model, plan, stakes, offer, mean_price)
        if offer["saving"] - offer["price"] > offers[single]["saving"] - offers[single]["price"]:
            single = index
        if offer["strength"] > offers[strongest]["strength"]:
            strongest = index
    thriftiest = _rate(model, case, offers)
    n_chosen, profit = 0, max(offers[single]["saving"] - offers[single]["price"], 0.0)
    if profit > 0:
        offers[0]["chosen"], n_chosen = single, 1
    # Filled by merit alone, a basket would leave no room for a dear and strong feature.
    for turn in range(1 + (strongest != thriftiest)):
        start = strongest if turn else thriftiest
        n_tried, gain = _fill_basket(model, plan, case, offers, stakes, start, cap - case.head["spent"])
        if gain > profit:
            n_chosen, profit = n_tried, gain
            for place in range(n_tried):
                offers[place]["chosen"] = offers[place]["tried"]
    if n_chosen:
        _order_basket(model, plan, case, offers, stakes, n_chosen, cap)
    elif least < _TRIFLE * stakes.risk:
        _empty_basket(plan)
        for offer in offers:
            if offer["price"] < _TRIFLE * stakes.risk:
                _order(model, plan, case, offer["column"], cap)


@inlined
def _check_followers(model: Model, plan: Plan, case: Case, cap: int) -> None:
    """Do not rest on a bought value without the feature that it has always followed."""
    _empty_basket(plan)
    for column in range(len(case.values)):
        leader = plan.features[column]["follows"]
        is_bought = math.isfinite(case.values[column]) and model.columns[column]["price"] > 0
        if is_bought and 0 <= leader < len(case.values):
            _order(model, plan, case, leader, cap)


@inlined
def _try_untried(model: Model, plan: Plan, case: Case, offers: Records, stakes: Stakes, cap: int) -> None:
    """Order the least known feature that could pay, if it has not had its trial. It serves later cases."""
    chosen, fewest = NONE, math.inf
    for offer in offers:
        column = offer["column"]
        terms, total, is_short = model.columns[column], 0.0, False
        is_blind = False
        if offer["price"] < stakes.risk and terms["availability"] > 0.5:
            for label in range(len(model.belief)):
                seen = 0.0
                for cell in range(terms["first"], terms["first"] + terms["size"]):
                    seen += model.counts[cell, label] - model.priors[cell, label]
                labels = model.counts[LABELS, label] - model.priors[LABELS, label]
                total, is_short = total + seen, is_short or seen < min(_TRIAL_VALUES, labels * 0.75)
                if plan.head["has_costs"]:
                    could_pay = offer["price"] < plan.by_class[RIVALS, label] * stakes.staying
                    is_blind = is_blind or (could_pay and seen < min(_RARE_VALUES - 0.5, labels * 0.75))
                elif total >= _LONGEST_TRIAL:
                    break
            if is_blind or (is_short and total < _LONGEST_TRIAL):
                if plan.head["together"]:
                    _order(model, plan, case, column, cap)
                elif total - offer["price"] / stakes.risk < fewest:  # The dearer first, while the cap allows.
                    chosen, fewest = column, total - offer["price"] / stakes.risk
    if chosen != NONE:
        _order(model, plan, case, chosen, cap)


@inlined
def _rate(model: Model, case: Case, offers: Records) -> int:
    """An offer's merit is its strength for its price. A group's features share the cost of its procedure."""
    by_group, best = model.by_column, 0
    by_group[:] = 1e-300
    for offer in offers:
        group = model.columns[offer["column"]]["group"]
        if group != NONE:
            by_group[group] += offer["strength"]
    for index in range(len(offers)):
        offer = offers[index]
        terms, price = model.columns[offer["column"]], float(offer["price"])
        if terms["group"] != NONE:
            price -= (price - terms["group_price"]) * (1 - offer["strength"] / by_group[terms["group"]])
        offer["merit"] = offer["strength"] / max(price, 1.0)
        if offer["merit"] > offers[best]["merit"]:
            best = index
    return best


@inlined
def _fill_basket(
    model: Model, plan: Plan, case: Case, offers: Records, stakes: Stakes, index: int, left: int
) -> tuple[int, float]:
    """Add offers to this one by merit. Return how many of the first pay best, and their expected profit."""
    _empty_basket(plan)
    n_tried, n_best, best, strength, outlay = 0, 0, 0.0, 0.0, 0.0
    price = offers[index]["price"]
    while index != NONE and n_tried < _MAX_BASKET and stakes.risk - outlay > best:
        offers[n_tried]["tried"] = index
        outlay += price * (_LATER_SHARE if n_tried else 1.0)
        n_tried, left, strength = n_tried + 1, left - price, strength + offers[index]["strength"]
        profit = saving_of(stakes, 1.0, 1.0, strength) - outlay
        if profit > best:
            n_best, best = n_tried, profit
        _put_in_basket(model, plan, offers[index]["column"])
        index, most = NONE, 0.0
        for other in range(len(offers)):
            column = offers[other]["column"]
            if offers[other]["merit"] > most and not plan.features[column]["planned"]:
                asked = price_of(model, plan, case, column)
                if asked <= left:
                    index, most, price = other, offers[other]["merit"], asked
    return n_best, best


@inlined
def _order_basket(
    model: Model, plan: Plan, case: Case, offers: Records, stakes: Stakes, n_chosen: int, cap: int
) -> None:
    """Of its strongest and its thriftiest offer, the one that is likelier to spare the other goes first."""
    strongest = thriftiest = offers[0]["chosen"]
    for place in range(n_chosen):
        index = offers[place]["chosen"]
        strongest = index if offers[index]["strength"] > offers[strongest]["strength"] else strongest
        thriftiest = index if offers[index]["merit"] > offers[thriftiest]["merit"] else thriftiest
    lead, other = offers[strongest], offers[thriftiest]
    if strongest != thriftiest and (
        waste_of(stakes, other["strength"], lead) > waste_of(stakes, lead["strength"], other)
    ):
        lead = other
    _empty_basket(plan)
    _order(model, plan, case, lead["column"], cap)
    strength = lead["strength"]
    for place in range(n_chosen if plan.head["together"] else 0):
        offer = offers[offers[place]["chosen"]]
        offer["price"] = price_of(model, plan, case, offer["column"])
        if offer["column"] != lead["column"] and (
            waste_of(stakes, strength, offer) <= _TOLERATED_WASTE * offer["price"]
        ):
            _order(model, plan, case, offer["column"], cap)
            strength += offer["strength"]


@inner
def _order(model: Model, plan: Plan, case: Case, wanted: int, cap: int) -> None:
    """A derived feature is ordered as those that it needs."""
    feature = plan.features[wanted]
    for place in range(max(feature["n_needs"], 1)):
        column = feature["needs"][place] if feature["n_needs"] else wanted
        price = price_of(model, plan, case, column)
        has_room = (plan.head["together"] or not plan.head["n_orders"]) and price <= cap - case.head["spent"]
        if has_room and math.isnan(case.values[column]):
            order, group = plan.orders[plan.head["n_orders"]], model.columns[column]["group"]
            order["column"], order["price"], case.values[column] = column, price, UNAVAILABLE
            plan.head["n_orders"] += 1
            case.head["spent"] += price
            for other in range(len(case.slots) if group != NONE else 0):
                case.slots[other]["group_paid"] |= model.columns[other]["group"] == group


@inlined
def _empty_basket(plan: Plan) -> None:
    for feature in plan.features:
        feature["planned"] = feature["group_planned"] = False


@inlined
def _put_in_basket(model: Model, plan: Plan, wanted: int) -> None:
    feature: Any = plan.features[wanted]
    for place in range(feature["n_needs"] + 1):
        column = feature["needs"][place] if place < feature["n_needs"] else wanted
        plan.features[column]["planned"], group = True, model.columns[column]["group"]
        for other in range(len(plan.features) if group != NONE else 0):
            plan.features[other]["group_planned"] |= model.columns[other]["group"] == group


@entry
def play_plans(
    model_block: bytearray,
    plan_block: bytearray,
    pulse: Floats,
    case_block: bytearray,
    rows: Floats,
    offered: NDArray[np.bool_],
    labels: NDArray[np.int64],
    first_stream: int,
    decided: NDArray[np.int32],
    costs: NDArray[np.int64],
    asked: NDArray[np.bool_],
    memory: Floats,
    n_unlabelled: int,
) -> tuple[int, bool]:
    """Like `play_rows`, and it leaves in `memory` what each case knew. It also stops after an alarm."""
    model, plan, case = view_model(model_block), view_plan(plan_block), view_case(case_block)
    values, cap = case.values, model.head["max_cost"]
    for row in range(len(rows)):
        if not 0 <= labels[row] < len(model.belief):
            return row, False
        for index in range(len(values)):
            is_open = offered[index] or plan.features[index]["n_needs"] > 0
            values[index], asked[row, index] = np.nan if is_open else UNAVAILABLE, False
        n_orders, decided[row] = step_plan(
            model_block, plan_block, pulse, case_block, cap, first_stream + row, n_unlabelled
        )
        while n_orders:
            for place in range(n_orders):
                column = plan.orders[place]["column"]
                if rows[row, column] == NOVEL:
                    return row, False
                asked[row, column] = True
                values[column] = UNAVAILABLE if math.isnan(rows[row, column]) else rows[row, column]
            n_orders, decided[row] = step_plan(
                model_block, plan_block, pulse, case_block, cap, STRAIGHT_ON, n_unlabelled
            )
        costs[row] = case.head["spent"]
        for index in range(len(values)):
            values[index] = np.nan if math.isinf(values[index]) and not offered[index] else values[index]
            memory[row, index] = values[index]
        is_alarm = watch(model, plan, pulse, values, labels[row])
        bayes.learn(model, values, labels[row])
        if is_alarm:
            return row + 1, True
    return len(rows), False
