"""The kernels against the worked example, the NumPy reference and the laws that they draw from."""

import itertools

import numba
import numpy as np
import pytest
from scipy import stats

from tests.models.acquisition import reference
from thalweg.models.acquisition.kernels import draws, gains, layout
from thalweg.models.acquisition.learner import AcquisitionLearner, case_row
from thalweg.models.acquisition.settings import AcquisitionSettings, Price


@numba.njit
def all_gains(model_block, case_block):
    model, case = layout.view_model(model_block), layout.view_case(case_block)
    gains.edge_cuts(model, case)
    cuts = model.by_column.copy()
    gains.information_gains(model, case, case.belief)
    information = model.by_column.copy()
    gains.uncertainties(model, case)
    return cuts, information, model.by_column.copy()


@numba.njit
def gammas(shape, count):
    state, drawn = np.uint64(7), np.empty(count)
    for index in range(count):
        state, drawn[index] = draws.gamma(state, shape)
    return drawn


def learner_of(shapes, n_classes, counts=None, prices=None, **settings):
    learner = AcquisitionLearner(AcquisitionSettings(**{"exploration": 0, "confidence": 0} | settings))
    learner.reshape(shapes, n_classes)
    learner.set_prices([Price(price, None, price) for price in prices or [1] * len(shapes)])
    if counts is not None:
        learner.set_priors(dict(np.ndenumerate(counts)))
    return learner


def unknown(learner):
    return np.full(len(learner.shapes), np.nan).tobytes()


def answer(learner, block, value):
    """Return the next column and its price, or NONE and the decision."""
    learner.give(block, layout.case_head(block)["asking"], value)
    orders, decision = learner.go_on(block)
    return orders[0] if orders else (layout.NONE, decision)


def survivors(block):
    case = layout.view_case(block)
    alive = slice(case.head["n_alive"])
    return case.hypotheses[alive].astype(int), case.weights[alive], case.decisions[alive]


def test_the_worked_example():
    ones = np.array([[0.2, 0.8], [0.3, 0.8], [0.4, 0.9]])
    # Counts this large leave the draw no room, and this many hypotheses include all eight.
    learner = learner_of([2, 2, 2], 2, 1e14 * np.stack([1 - ones, ones], 1), n_hypotheses=1000)
    block, ([(first, _)], _) = learner.start(unknown(learner), 0)
    rows, weights, decisions = survivors(block)
    order = np.argsort(rows @ [4, 2, 1])
    assert rows[order].tolist() == [list(row) for row in itertools.product((0, 1), repeat=3)]
    assert weights[order] == pytest.approx([0.17, 0.13, 0.08, 0.12, 0.05, 0.10, 0.05, 0.30], abs=1e-6)
    assert decisions[order].tolist() == [0, 0, 0, 1, 0, 1, 1, 1]
    cuts, information, uncertainty = all_gains(learner._block, block)
    assert cuts == pytest.approx([0.21105, 0.20867, 0.19591], abs=1e-5)
    assert information == pytest.approx([0.27807, 0.19116, 0.21409], abs=1e-5)
    assert uncertainty == pytest.approx([1, 0.99277, 0.93407], abs=1e-5)
    assert first == 0


@pytest.mark.parametrize("policy", ["ec2", "ig", "us"])
def test_every_step_agrees_with_the_reference(policy):
    rng, steps = np.random.default_rng(0), 0
    prices = rng.integers(1, 5, 6)
    counts = rng.gamma(1, 10, (6, 3, 4)) + 0.1
    learner = learner_of([3] * 6, 4, counts, prices.tolist(), policy=policy)
    for stream in range(60):
        block, ([(column, result)], _) = learner.start(unknown(learner), stream)
        theta, belief = layout.view_case(block).theta.reshape(6, 3, 4).astype(float), np.full(4, 0.25)
        rows, row, read = survivors(block)[0], rng.integers(3, size=6), []
        assert len(np.unique(rows, axis=0)) == len(rows)
        weights, decisions = reference.weigh(theta, belief, rows)
        while len(set(decisions)) > 1:
            assert survivors(block)[1] == pytest.approx(weights / weights.sum(), rel=1e-4)
            worth = reference.gains(policy, theta, belief, rows, weights / weights.sum(), decisions) / prices
            worth[read] = -1
            assert (worth[column], result) == (pytest.approx(worth.max(), rel=1e-4), prices[column])
            belief = belief * theta[column, row[column]] / (belief @ theta[column, row[column]])
            alive = rows[:, column] == row[column]
            rows, weights, decisions = rows[alive], weights[alive], decisions[alive]
            read.append(column)
            column, result = answer(learner, block, float(row[column]))
        means = (counts / counts.sum(1, keepdims=True))[read, row[read]].prod(0)
        assert (column, result) == (layout.NONE, means.argmax())
        assert learner.probabilities() == pytest.approx(means / means.sum())
        steps += len(read)
    assert steps > 120


@pytest.mark.parametrize("shape", [0.05, 0.5, 0.7, 1.0, 2.5, 40.0, 1e9])
def test_gamma_draws_follow_their_law(shape):
    assert stats.kstest(gammas(shape, 200_000), stats.gamma(shape).cdf).pvalue > 0.001


def test_normal_draws_have_their_tail():
    squares = 2 * gammas(0.5, 2_000_000)
    assert (squares > 3.6**2).sum() == pytest.approx(2e6 * 2 * stats.norm.sf(3.6), rel=0.15)


def test_each_case_draws_its_own_theta_and_hypotheses_from_the_posterior():
    learner = learner_of([3], 2, np.array([[[2, 30], [5, 1], [0.3, 1]]]), n_hypotheses=1)
    cases = [layout.view_case(learner.start(unknown(learner), stream)[0]) for stream in range(4000)]
    assert stats.kstest([case.theta[1, 0] for case in cases], stats.beta(5, 2.3).cdf).pvalue > 0.001
    shares = np.bincount([case.hypotheses[0, 0] for case in cases]) / len(cases)
    assert shares == pytest.approx((np.array([2, 5, 0.3]) / 7.3 + np.array([30, 1, 1]) / 32) / 2, abs=0.025)


@pytest.mark.parametrize("search", ["exhaustive", "exp3"])
def test_cases_come_to_use_the_threshold_that_separates(search):
    learner, rng, cuts = (
        learner_of([(1.0, 2.0, 3.0, 4.0)], 2, threshold_search=search),
        np.random.default_rng(0),
        [],
    )
    for stream, value in enumerate(rng.uniform(0, 5, 3000)):
        block, _ = learner.start(unknown(learner), stream)
        cuts.append(layout.view_case(block).slots["cut"][0])
        answer(learner, block, value)
        learner.learn(case_row(block), int(value > 3))
    assert np.mean(np.array(cuts[-500:]) == 3) > 0.9
    assert len(set(cuts[-500:])) == (4 if search == "exp3" else 1)


def test_discounting_pulls_every_count_towards_its_prior():
    learner = learner_of([2, 2], 2, np.full((2, 2, 2), 3.0), discount=0.25)
    learner.learn(np.array([1.0, 0.0]).tobytes(), 0)
    learner.learn(np.array([0.0, np.nan]).tobytes(), 1)
    assert learner.model.counts.tolist() == [[1.75, 2], [3, 4], [3.75, 3], [3.75, 3], [3, 3]]


def test_moving_the_thresholds_keeps_the_discounted_counts():
    learner, values = learner_of([()], 2, discount=0.01), np.random.default_rng(0).normal(size=400)
    labels = (values > 1).astype(int)
    for value, label in zip(values, labels, strict=True):
        learner.learn(value.tobytes(), int(label))
    cuts, expected = learner.model.cells["cut"][1:10], np.full((10, 2), 0.5)
    np.add.at(expected, (cuts.searchsorted(values), labels), 0.99 ** np.arange(400)[::-1])
    assert learner.model.counts[1:] == pytest.approx(expected)
    assert (cuts > 1).sum() >= 4, "the rarer class gets about half of the thresholds"


def test_an_open_case_keeps_its_draw_while_the_model_changes():
    rng = np.random.default_rng(0)
    still, busy = (learner_of([2] * 8, 2) for _ in range(2))
    blocks = [still.start(unknown(still), stream)[0] for stream in range(20)]
    busy.reshape([5] * 8 + [()], 3)
    for _ in range(200):
        busy.learn(rng.integers(5, size=9).astype(float).tobytes(), int(rng.integers(3)))
    for block in blocks:
        copy, column = bytearray(block), 0
        while column != layout.NONE:
            column = answer(still, block, 1.0)[0]
            assert answer(busy, copy, 1.0)[0] == column
