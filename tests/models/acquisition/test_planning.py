"""The policy "plan": what it buys for what errors cost, and how it decides."""

from decimal import Decimal

import numpy as np
import pytest
from scipy.special import expit

from tests.models.acquisition import streams
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.models.core.values.reading import InputError

COUNT = 3000


def two_classes(*shifts, share=0.5):
    rng = np.random.default_rng(0)
    y = (rng.random(COUNT) < share).astype(int)
    return rng.normal(y[:, None] * np.array(shifts)), y


def errors(missed, false_alarm, refer=None):
    referral = {} if refer is None else {"refer": refer}
    return {1: {0: missed, **referral}, 0: {1: false_alarm, **referral}}


def later(model, X, y):
    """Learn two thirds, and return the run on the rest with its labels."""
    split = 2 * len(y) // 3
    model.decide_then_learn(X[:split], y[:split])
    return model.decide_then_learn(X[split:], y[split:]), y[split:]


@pytest.mark.parametrize(("price", "share"), [(25, 1), (45, 0)])
def test_a_feature_is_bought_if_it_saves_more_than_its_price(price, share):
    # Two deviations apart, it takes the errors from 50% to 16%, and so saves 34.
    run, _ = later(Ufodt({0: price}, error_costs=errors(100, 100)), *two_classes(2))
    assert run.read.mean() == pytest.approx(share, abs=0.05)


def test_a_trial_lasts_until_it_has_met_a_rare_and_costly_class():
    rng = np.random.default_rng(2)
    y = (rng.random(30_000) < 0.003).astype(int)
    X = rng.normal(y[:, None] * np.array([0, 0, 0.5, 0, 4, 0]))
    costs = dict(enumerate([0.2, 0.2, 0.2, 1, 2, 2]))
    run, truth = later(Ufodt(costs, error_costs=errors(2000, 20), seed=2), X, y)
    assert np.mean(run.labels[truth == 1] == 1) > 0.8
    assert run.read[:, 5].mean() < 0.1


def test_it_decides_by_least_expected_cost_and_refers_the_doubtful():
    model = Ufodt(error_costs=errors(900, 100, refer=40))
    later(model, *two_classes(2))
    decisions = set()
    for value in np.linspace(-3, 4, 50):
        chance = model.predict_proba_one({0: value})[1]
        expected = {0: 900 * chance, 1: 100 * (1 - chance), "refer": 40}
        assert model.predict_one({0: value}) == min(expected, key=expected.get)
        decisions.add(model.predict_one({0: value}))
    assert len(decisions) == 3


def test_a_table_is_decided_as_its_rows_are_one_by_one():
    X, y = two_classes(2, 1, 0)
    X, y = X[:600], np.append(y[:300], 1 - y[300:600])
    whole, single = (Ufodt({0: 3, 1: 1, 2: 1}, error_costs=errors(200, 100, refer=25)) for _ in range(2))
    decisions = []
    for number, (row, label) in enumerate(zip(X, y.tolist(), strict=True)):
        case = single.decide(dict(enumerate(row)))
        single.learn_one(case.values, label)
        decisions.append(case.label)
        if number % 97 == 0:
            single = Ufodt.from_bytes(single.to_bytes())
    assert whole.decide_then_learn(X, y).labels.tolist() == decisions
    assert "refer" in decisions


def test_given_shares_take_the_place_of_the_learned_ones():
    model = Ufodt(class_prior={0: 1, 1: 9})
    later(model, *two_classes(2))
    assert model.predict_proba_one({}) == pytest.approx({0: 0.1, 1: 0.9})


def test_under_a_cap_money_is_kept_for_the_dear_and_strong_feature():
    X, y = two_classes(*[0.4] * 8, 4)
    costs = dict.fromkeys(range(8), 1) | {8: 22}
    run, truth = later(Ufodt(costs, max_cost=24), X, y)
    assert np.mean(run.labels == truth) > 0.95
    assert (run.read @ list(costs.values())).max() <= 24


def test_a_case_may_have_a_cap_of_its_own():
    for policy in ("plan", "ec2"):
        model = Ufodt({0: 1, 1: 10}, max_cost=11, policy=policy)
        later(model, *two_classes(0.5, 3))
        bought = {cap: model.decide({0: 0.2, 1: 3.0}, max_cost=cap).read for cap in (0, 5, None)}
        assert (bought[0], bought[5], "1" in bought[None]) == ([], ["0"], True)


def test_a_panel_is_bought_although_none_of_its_tests_would_pay_alone():
    # One test saves 19 of the 50 at stake, and costs 21. All eight save 42, for 28.
    X, y, options = streams.simulated("a panel", COUNT)
    run, truth = later(Ufodt(**options, error_costs=errors(100, 100)), X, y)
    assert run.read.any(axis=1).mean() > 0.95
    assert float(run.cost) / len(truth) + 100 * np.mean(run.labels != truth) < 40


def test_a_derived_feature_is_free_and_its_operands_are_bought_for_it():
    X = np.random.default_rng(0).lognormal(size=(COUNT, 1)) * np.random.default_rng(1).uniform(
        1, 1.2, (COUNT, 2)
    )
    y = (X[:, 0] > X[:, 1]).astype(int)
    run, truth = later(Ufodt({0: 2, 1: 3}, derived={"r": {"ratio": [0, 1]}}), X, y)
    assert np.mean(run.labels == truth) > 0.98
    assert run.cost == Decimal(5 * len(truth))


def test_copies_of_a_feature_count_once():
    X, y, _ = streams.simulated("eight copies of a feature", 1000)
    model = Ufodt()
    for row, label in zip(X.to_dict("records"), y.tolist(), strict=True):
        model.learn_one(row, label)
    chance = model.predict_proba_one(dict.fromkeys(range(8), 1.5))[1]
    assert chance == pytest.approx(expit(1.5 * 0.75), abs=0.1)
    assert later(model, X, y)[0].read[:, :8].sum(axis=1).mean() < 2.5


@pytest.mark.parametrize(("name", "least"), [("a shared disturbance", 0.85), ("a narrow band", 0.99)])
def test_it_decides_better_than_naive_bayes_over_bins(name, least):
    X, y, _ = streams.simulated(name, COUNT, seed=2)
    (planned, truth), (binned, _) = (later(Ufodt(policy=policy), X, y) for policy in ("plan", "ec2"))
    assert np.mean(binned.labels == truth) < least < np.mean(planned.labels == truth)


def test_it_follows_a_change_unasked():
    (X, y), model = two_classes(3, 0, 0), Ufodt()
    model.decide_then_learn(X, y)
    run, truth = later(model, X[:900, ::-1], y[:900])
    assert np.mean(run.labels == truth) > 0.9


def test_while_labels_are_late_few_cases_try_everything():
    model = Ufodt(dict.fromkeys(range(30), 1))
    for label in (0, 1) * 20:
        model.learn_one({0: 5.0 * label}, label)
    reads = [len(model.decide(dict.fromkeys(range(30), 1.0), known={0: 2.5}).read) for _ in range(2000)]
    assert np.mean(reads[:100]) > 2 * np.mean(reads[-500:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error_costs": {1: {0: 5}}}, "lack the truth '0' with the decision '1'"),
        ({"error_costs": errors(-5, 1)}, "truth '1' with the decision '0' must be from 0"),
        ({"error_costs": {1: {0: 5, "refer": 1}, 0: {1: 5}}}, "truth '0' with the decision 'refer'"),
        ({"error_costs": errors(5, 1), "policy": "ig"}, 'error_costs needs the policy "plan"'),
        ({"error_costs": errors(5, 1), "confidence": 0.9}, "confidence does not go with error_costs"),
        ({"class_prior": {0: 1, 1: 0}}, "class_prior of '1' must be a number above 0"),
        ({"derived": {"r": {"sum": [0, 1]}}}, "derived 'r' must be"),
        ({"derived": {"r": {"ratio": ["r", 1]}}}, "derived 'r' must come after"),
    ],
)
def test_terms_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Ufodt(**options)


def test_a_class_without_error_costs_is_refused():
    with pytest.raises(InputError, match="error_costs lacks the class 2"):
        Ufodt(error_costs=errors(5, 1)).learn_one({0: 1.0}, 2)


def test_a_uniform_prior_with_error_costs_is_warned_of():
    with pytest.warns(UserWarning, match="weigh it again"):
        Ufodt(error_costs=errors(900, 10), class_prior="uniform")


def test_a_derived_feature_that_reads_no_column_is_refused():
    with pytest.raises(InputError, match="derived reads 'typo'"):
        Ufodt(derived={"r": {"ratio": [0, "typo"]}}).decide_then_learn(*two_classes(1, 1))
