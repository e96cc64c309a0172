"""Faults that stay or come again: none hides another, and none is reported twice."""

import numpy as np
import pytest

from tests.models.drift.faults import Stream, notices
from tests.models.drift.streams import noise
from tests.models.drift.test_watch import new, told

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("shift", [0.5, 3])
def test_a_sentinel_that_stays_hides_no_shift(shift):
    X = noise(14_000, 3)
    X[12_000:, 0] += shift
    X[4000::20, 0] = -999
    found = notices(X)
    assert told(found) == [("new", 0, "range"), ("new", 0, "level")]
    assert found[1].changes[0].after == pytest.approx(shift, abs=0.3)


def test_a_sentinel_that_stayed_long_ends_when_it_goes_and_is_new_when_it_returns():
    X = noise(18_000, 3)
    X[5000:11_000:10, 0] = X[16_000::10, 0] = -999
    found = [it for it in notices(X) if it.ended or not it.recurring]
    assert told(found) == [(verdict, 0, "range") for verdict in ("new", "ended", "new")]
    assert [it.change_point for it in found] == pytest.approx([5000, 11_000, 16_000], abs=260)


def test_two_sentinels_that_stay_do_not_end():
    X, chances = noise(18_000, 3), np.random.default_rng(0).random(18_000)
    X[4000:, 0][chances[4000:] < 0.05] = -999
    X[9000:, 0][chances[9000:] > 0.95] = -9999
    found = notices(X)
    assert told(found)[0] == ("new", 0, "range")
    assert not any(it.ended for it in found)


@pytest.mark.parametrize("factor", [1.6, 1000, 0.001])
@pytest.mark.parametrize("length", [1500, 5000])
def test_a_change_of_unit_is_new_the_second_time_and_its_end_is_not(factor, length):
    X = noise(17_000, 3) + 10
    X[5000 : 5000 + length, 1] *= factor
    X[16_000:, 1] *= factor
    found = new(notices(X))
    assert [it.change_point for it in found] == pytest.approx([5000, 16_000], abs=20)


def test_a_unit_that_changes_on_schedule_becomes_a_habit():
    X = noise(20_000, 3) + 10
    X[np.arange(20_000) % 4000 >= 3000, 1] *= 1.6
    assert [it.change_point for it in new(notices(X))] == pytest.approx([3000, 7000], abs=20)


@pytest.mark.parametrize("sentinel", [-1, -999])
def test_a_negative_sentinel_is_found_in_amounts_with_a_long_tail(sentinel):
    X = noise(9000, 3)
    X[:, 0] = np.exp(4 + 1.2 * X[:, 0])
    X[8000::40, 0] = sentinel
    (notice,) = notices(X)
    assert (told([notice]), notice.changes[0].value) == ([("new", 0, "range")], sentinel)


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_an_optional_column_that_thins_out_makes_one_event(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40_000, 4))
    X[random.random(40_000) > np.repeat([0.5, 0.1], [30_000, 10_000]), 0] = np.nan
    assert told(notices(X)) == [("new", 0, "missing")]


def test_categories_that_go_on_coming_make_one_event():
    X = noise(14_000, 3)
    X[:, 0] = np.concatenate((np.random.default_rng(0).integers(0, 20, 4000), np.arange(20, 10_020)))
    assert told(new(notices(Stream.of(X, nominal=[0])))) == [("new", 0, "category")]


def test_a_change_that_settles_is_not_reported_again_as_a_relation():
    X = noise(34_000, 4)
    X[30_000:, 0] += np.arange(4000)
    assert [column for _, column, _ in told(notices(X))] == [0]


def test_a_recoded_category_has_the_shares_of_the_rows_since():
    X = noise(4000, 3)
    X[:, 0] = np.random.default_rng(0).integers(0, 8, 4000)
    X[3000:, 0][X[3000:, 0] == 2] = 8
    (notice,) = notices(Stream.of(X, nominal=[0]))
    assert notice.change_point == pytest.approx(3000, abs=20)
    assert {code: after for code, _, after in notice.changes[0].shares}[8] > 0.08


def test_categories_that_come_in_runs_are_no_news():
    X, random = noise(40_000, 4), np.random.default_rng(0)
    X[:, 0] = np.repeat(random.integers(0, 20, 8000), random.geometric(0.1, 8000))[:40_000]
    assert len(new(notices(Stream.of(X, nominal=[0]).recoded()))) <= 2
