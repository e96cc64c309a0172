"""Gross changes of unit, in columns whose long tails hide them from means."""

import numpy as np
import pytest

from tests.models.drift.faults import notices
from tests.models.drift.streams import noise
from tests.models.drift.test_watch import new

pytestmark = pytest.mark.filterwarnings("error")


def amounts(rows, seed):
    X = np.random.default_rng(seed).normal(size=(rows, 4))
    X[:, 0], X[:, 1] = np.exp(3.5 + 1.1 * X[:, 0]), np.exp(4.5 + 0.3 * X[:, 1])
    return X


@pytest.mark.parametrize("seed", [0, 9, 35])
@pytest.mark.parametrize(("column", "factor"), [(0, 100), (0, 0.01), (1, 0.001)])
def test_each_time_makes_one_new_event_with_the_factor(column, factor, seed):
    X = amounts(22_000, seed)
    X[5088:8088, column] *= factor
    X[16_000:, column] *= factor
    found = new(notices(X))
    assert [it.change_point for it in found] == pytest.approx([5088, 16_000], abs=128)
    assert [(it.changes[0].column, it.changes[0].factor) for it in found] == [(column, factor)] * 2


def test_a_large_shift_has_no_factor():
    X = amounts(6000, 0)
    X[5000:, 1] += 9000
    assert [it.changes[0].factor for it in notices(X)] == [None]


def test_a_burst_of_a_known_sentinel_is_no_news():
    X = noise(9000, 3)
    X[4000::20, 0] = X[7000:7040:2, 0] = -999
    assert len(new(notices(X))) == 1
