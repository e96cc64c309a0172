"""What a caller of `Ufodt` sees: prices, caps, free and missing values, priors and tables."""

import doctest
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn import base

from tests.models.acquisition.streams import heart_costs, shuffled, table
from thalweg.models import InputError
from thalweg.models.acquisition import ufodt
from thalweg.models.acquisition.ufodt import Ufodt


def noisy_copies(n_rows, noise, seed=0):
    """A boolean label, and for each name a copy of it that is wrong this often."""
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < 0.5
    return pd.DataFrame({name: y ^ (rng.random(n_rows) < rate) for name, rate in noise.items()}), y


def late_reads(run):
    return dict(zip(run.features, run.read[-500:].mean(0), strict=True))


def test_the_docstring_example():
    assert doctest.testmod(ufodt) == (0, 6)


@pytest.mark.parametrize("policy", ["ec2", "ig", "us"])
def test_of_two_equal_features_it_buys_the_cheaper(policy):
    X, y = noisy_copies(1500, {"dear": 0.01, "cheap": 0.01})
    run = Ufodt({"dear": 10, "cheap": 1}, policy=policy, n_hypotheses=4).decide_then_learn(X, y)
    assert late_reads(run)["cheap"] > 0.95
    assert late_reads(run)["dear"] < 0.2


def test_a_higher_confidence_buys_more_and_errs_less():
    X, y = noisy_copies(3000, dict.fromkeys("abcdefghijklmnop", 0.2))
    runs = [Ufodt(confidence=level, n_hypotheses=10).decide_then_learn(X, y) for level in (0, 0.95, 0.999)]
    assert runs[0].cost < runs[1].cost < runs[2].cost
    assert (runs[0].labels == y).mean() < (runs[1].labels == y).mean() < (runs[2].labels == y).mean()


@pytest.mark.parametrize("policy", ["ec2", "ig", "us", "random"])
@pytest.mark.parametrize("cap", [None, "110.37"])
def test_a_group_is_paid_for_once_and_the_cap_holds(data, policy, cap):
    costs, (X, y) = heart_costs(), shuffled(*table("heart_cleveland"), 0)
    model, discounts, dearest = Ufodt(costs, policy=policy, max_cost=cap), 0, 0
    for row, label in zip(X.to_dict("records"), y > 0, strict=True):
        case = model.decide(row)
        model.learn_one(case.values, label)
        bill, paid = 0, set()
        for name in case.read:
            shared = costs[name]["group"] in paid
            bill += Decimal(costs[name]["cost_if_group_paid" if shared else "cost"])
            paid |= {costs[name]["group"]} & set("ABC")
            discounts += shared
        assert case.cost == bill
        dearest = max(dearest, bill)
    assert discounts > 50
    assert 100 < dearest <= Decimal(cap) if cap else dearest == Decimal("323.97")


def test_money_is_exact():
    model = Ufodt({"a": 0.1, "b": 0.1, "c": "0.100000"}, max_cost=0.3, confidence=1)
    X, y = noisy_copies(1000, dict.fromkeys("abc", 0.3))
    run = model.decide_then_learn(X, y)
    assert run.read[-1].all()
    assert run.cost == Decimal("0.1") * int(run.read.sum())


def test_free_values_that_settle_a_case_leave_nothing_to_buy():
    model = Ufodt({"test": 5}, policy="plan", exploration=0)
    for label, result in [(0, 0), (0, 0), (0, 1), (1, 1), (1, 1), (1, 0)] * 50:
        model.learn_one({"test": result, "free": f"sign {label}"}, label)
    settled = [model.start({"free": "sign 1"}) for _ in range(50)]
    assert {(case.label, case.cost) for case in settled if case.query is None} == {(1, 0)}
    assert sum(case.query is None for case in settled) > 40
    assert model.start({"free": None}).query == "test"
    assert model.start({"test": 1}).read == []


def test_a_null_is_charged_and_changes_no_belief():
    model = Ufodt({"a": 2, "b": 3})
    for label in [0, 0, 0, 1] * 5:
        model.learn_one({"a": label, "b": label}, label)
    case = model.decide(lambda name: None)
    assert (sorted(case.read), case.cost, case.values) == (["a", "b"], 5, {"a": None, "b": None})
    assert case.probabilities == pytest.approx({0: 16 / 22, 1: 6 / 22}, abs=0.002)
    with pytest.raises(InputError, match="decided"):
        case.answer(1)


def test_a_refused_answer_leaves_the_query_open():
    model = Ufodt({"a": 1}, feature_types={"a": "numeric"})
    case = model.start()
    with pytest.raises(InputError, match="feature 'a': expected a number"):
        case.answer("high")
    case.answer(2)
    assert (case.query, case.values, case.cost) == (None, {"a": 2}, 1)


def test_only_what_is_bought_is_looked_at():
    class Watched(dict):
        def __getitem__(self, name):
            seen.append(name)
            return super().__getitem__(name)

    model, (X, y) = Ufodt(), noisy_copies(100, dict.fromkeys("abcdef", 0.05))
    for row, label in zip(X.to_dict("records"), y, strict=True):
        seen = []
        case = model.decide(Watched(row))
        model.learn_one(case.values, label)
        assert seen == case.read == list(case.values)


def test_a_case_draws_by_its_id_and_the_seed():
    def firsts(ids, seed=0):
        model = Ufodt(dict.fromkeys("abcdefgh", 1), seed=seed)
        return {case_id: model.start(id=case_id).query for case_id in ids}

    assert firsts(range(40)) == firsts(range(40)[::-1]) != firsts(range(40), seed=1)
    assert len(set(firsts(range(40)).values())) > 4


def test_expert_priors_decide_before_any_label_and_yield_to_the_data():
    priors = {"fever": {"ill": [1, 99], "well": [99, 1]}, "rash": {"ill": {True: 5}, "well": {False: 5}}}
    model = Ufodt(
        {"fever": 1, "rash": 1}, policy="plan", priors=priors, thresholds={"fever": [38]}, exploration=0
    )
    case = model.decide({"fever": 39.5, "rash": False})
    assert (case.read[0], case.label, model.classes) == ("fever", "ill", ["ill", "well"])
    for _ in range(300):
        model.learn_one({"fever": 39.5}, "well")
        model.learn_one({"fever": 36.5}, "ill")
    assert model.predict_one({"fever": 39.5}) == "well"


def test_a_model_without_exploration_still_learns():
    X, y = noisy_copies(600, {"weak": 0.4, "strong": 0.02})
    assert (Ufodt(exploration=0).decide_then_learn(X, y).labels == y)[300:].mean() > 0.9


def test_a_uniform_prior_ignores_how_common_a_class_is():
    for prior, expected in (("uniform", 0.5), ("learned", 10 / 12)):
        model = Ufodt(class_prior=prior)
        for label in "aaaaaaaaab":
            model.learn_one({}, label)
        assert model.predict_proba_one({})["a"] == pytest.approx(expected, abs=0.002)


def test_exploration_finds_a_dear_feature_that_the_cap_would_hide():
    X, y = noisy_copies(6000, {"cheap": 0.4, "dear": 0.0})
    counts = [
        Ufodt({"cheap": 0.001, "dear": 10}, policy="plan", max_cost=10, exploration=share)
        .decide_then_learn(X, y)
        .read[1000:, 1]
        .sum()
        for share in (0, 0.05)
    ]
    assert counts[1] > counts[0] + 30


@pytest.mark.parametrize("policy", ["plan", "ec2"])
def test_forgetting_makes_room_for_a_new_concept(policy):
    X, y = noisy_copies(3000, {"a": 0.02, "b": 0.5})
    kept, forgetful = Ufodt(policy="ec2"), Ufodt(policy=policy)
    for model in (kept, forgetful):
        model.decide_then_learn(X, y)
    forgetful.forget()
    scores = [
        (model.decide_then_learn(X[:500], ~y[:500]).labels != y[:500]).mean() for model in (kept, forgetful)
    ]
    assert scores[0] < 0.1 < 0.85 < scores[1]


@pytest.mark.parametrize("search", ["exhaustive", "exp3"])
def test_a_table_gives_what_its_rows_give_one_by_one(search):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=700), "kind": rng.geometric(0.3, 700).astype(str), "flag": True})
    X["gaps"] = np.where(rng.random(700) < 0.5, np.nan, X.x)
    y = np.digitize(X.x, [0, 2.2])
    whole, single = (Ufodt(threshold_search=search, discount=0.002) for _ in range(2))
    for model in (whole, single):
        model.learn_one({"gone": 1, "x": 0, "kind": "1", "flag": False, "gaps": 0}, 1)
    run, cases = whole.decide_then_learn(X, y), []
    for row, label in zip(X.to_dict("records"), y.tolist(), strict=True):
        cases.append(single.decide(row))
        single.learn_one(cases[-1].values, label)
    assert run.labels.tolist() == [case.label for case in cases]
    assert run.read.tolist() == [[name in case.read for name in run.features] for case in cases]
    assert run.cost == sum(case.cost for case in cases)
    assert whole.to_bytes() == single.to_bytes()


def test_a_feature_without_a_price_is_an_error():
    model = Ufodt({"a": 1})
    before = model.to_bytes()
    with pytest.raises(InputError, match="'b' is not in costs"):
        model.decide({"a": 1, "b": 2})
    with pytest.raises(InputError, match="'b' is not in costs"):
        model.decide_then_learn([{"a": 1, "b": 2}], [0])
    with pytest.raises(InputError, match="row 1: feature 'a'"):
        model.decide_then_learn([{"a": 1}, {"a": "one"}], [0, 1])
    assert model.to_bytes() == before
    with pytest.raises(InputError, match="name the features in costs"):
        Ufodt().decide(lambda name: 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "best"}, "policy must be one of"),
        ({"confidence": 95}, "confidence must be from 0 to 1"),
        ({"discount": float("nan")}, "discount must be"),
        ({"n_hypotheses": 0}, "n_hypotheses must be"),
        ({"max_cost": "lots"}, "max_cost must be an amount"),
        ({"costs": {"a": -1}}, "cost of 'a' must be an amount"),
        ({"costs": {"a": True}}, "cost of 'a' must be an amount"),
        ({"costs": {"a": "1e-999999999"}}, "six decimal places"),
        ({"costs": {"a": 1.0000001}}, "six decimal places"),
        ({"costs": {"a": {"price": 1}}}, "the keys are"),
        ({"costs": {"a": {"cost": 2, "cost_if_group_paid": 1}}}, "no group"),
        ({"costs": {"a": {"cost": 2, "group": "g", "cost_if_group_paid": 3}}}, "more than its cost"),
        ({"thresholds": {"a": [2, 1]}}, "rising numbers"),
        ({"thresholds": {"a": 2}}, "list of numbers"),
        ({"priors": {"a": {"x": [1, 2]}}}, "need its thresholds"),
        ({"priors": {"a": {"x": [1]}}, "thresholds": {"a": [0]}}, "2 counts a class"),
        ({"priors": {"a": {"x": {"v": 0}}}}, "must be from 0.001"),
        ({"priors": {"a": 3}}, "must have the form"),
        ({"feature_types": {"a": "text"}}, "'numeric' or 'categorical'"),
    ],
)
def test_bad_arguments_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        Ufodt(**options)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"policy": "plan", "exploration": 0},
        {"policy": "ig", "confidence": 0.8, "n_thresholds": 4, "class_prior": "uniform", "seed": 3},
        {"thresholds": {"a": [0.5]}, "priors": {"a": {0: [9, 1], 1: [1, 9]}}, "max_cost": Decimal("2.5")},
        {
            "costs": {"a": {"cost": 3, "group": "blood", "cost_if_group_paid": 1}, "b": Decimal("0.1")},
            "error_costs": {"0": {"1": 5}, "1": {"0": 50}},
            "class_prior": {"0": 0.9, "1": 0.1},
            "derived": {"c": {"ratio": ["a", "b"]}, "d": {"difference": ["c", "a"]}},
            "feature_types": {"b": "numeric"},
        },
    ],
)
def test_a_clone_has_the_parameters_and_none_of_the_learning(parameters):
    model = Ufodt(**parameters)
    for label in (0, 1, 1):
        model.learn_one({"a": label, "b": 2}, label)
    model = Ufodt.from_bytes(model.to_bytes())
    assert model.get_params().items() >= parameters.items()
    assert model.clone().to_bytes() == base.clone(model).to_bytes() == Ufodt(**parameters).to_bytes()
    assert model.clone(include_attributes=True).to_bytes() == model.to_bytes()
    assert model.set_params(**Ufodt().get_params()).to_bytes() == Ufodt().to_bytes()


def test_new_parameters_may_choose_the_policy_and_end_the_open_cases():
    model = Ufodt({"a": 1, "b": 1})
    case = model.start()
    assert model.set_params(confidence=0.8, costs={"c": 1}).get_params()["policy"] == "ec2"
    with pytest.raises(InputError, match="set_params has ended this case"):
        case.answer(1)


def test_a_label_that_the_error_costs_lack_changes_nothing():
    model = Ufodt(error_costs={"ill": {"well": 9}, "well": {"ill": 1}})
    before = model.to_bytes()
    with pytest.raises(InputError, match="lacks the class 'il'"):
        model.learn_one({"colour": "red"}, "il")
    assert model.to_bytes() == before
