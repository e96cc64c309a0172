"""Changes that the default method must find, and non-changes that it must not, with every encoder."""

import numpy as np
import pytest

from tests.models.drift.streams import noise
from thalweg.models.drift.abcd import Abcd

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["pca", "kpca", "autoencoder"])
def find(request):
    return lambda X, **options: Abcd(encoder=request.param, **options).update_many(X)


def summary(drifts):
    return [(drift.change_point, sorted(drift.features)) for drift in drifts]


@pytest.fixture
def shifted():
    X = noise(1600, 6)
    X[1000:, [1, 4]] += 5
    return X


@pytest.mark.parametrize("row", [10, 500])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308])
def test_one_bad_cell_leaves_the_alarm_as_it_was(find, shifted, row, value):
    (clean,) = find(shifted)
    shifted[row, 1] = value
    (drift,) = find(shifted)
    assert summary([drift]) == summary([clean]) == [(1000, ["1", "4"])]
    assert abs(drift.detected_at - clean.detected_at) <= 8


@pytest.mark.parametrize("share", [0.7, 0.95, 1.0])
def test_a_mostly_missing_column_does_not_discard_its_rows(find, shifted, share):
    shifted[np.random.default_rng(1).random(1600) < share, 0] = np.nan
    (drift,) = find(shifted)
    assert summary([drift]) == [(1000, ["1", "4"])]
    assert drift.detected_at < 1032


def test_a_change_in_a_mostly_missing_column_is_found(find):
    X = noise(3000, 4)
    X[2000:, 0] += 5
    X[np.random.default_rng(1).random(3000) < 0.9, 0] = np.nan
    (drift,) = find(X)
    assert drift.features == ["0"]
    assert abs(drift.change_point - 2000) < 30


def test_a_feature_that_stops_and_resumes_is_no_drift(find):
    X = noise(4000, 1, seed=1) + 0.2 * noise(4000, 4)
    X[1000:2000, 2] = np.nan
    X[3000:, 2] += 6
    assert summary(find(X)) == [(3000, ["2"])]


def test_a_feature_that_appears_late_is_watched(find):
    X = noise(2500, 3)
    X[2000:, 2] += 5
    rows = [dict(zip("abc", row if i >= 700 else row[:2], strict=False)) for i, row in enumerate(X.tolist())]
    assert summary(find(rows)) == [(2000, ["c"])]


@pytest.mark.parametrize("others_constant", [False, True])
def test_a_constant_column_is_quiet_until_it_jumps(find, others_constant):
    X = np.full((3000, 4), 0.1) if others_constant else noise(3000, 4)
    X[:2000, 2], X[2000:, 2] = 7.0, 7.5
    (drift,) = find(X)
    assert summary([drift]) == [(2000, ["2"])]
    assert 0 < drift.severity < np.inf
    assert (drift.changes[0].mean_before, drift.changes[0].mean_after) == (7.0, 7.5)


@pytest.mark.parametrize("width", [1, 2, 10])
def test_a_shift_and_its_return_are_each_found_once(find, width):
    X = noise(3000, width)
    X[1000:2000] += 5
    everything = sorted(map(str, range(width)))
    assert summary(find(X)) == [(1000, everything), (2000, everything)]


@pytest.mark.parametrize("autocorrelation", [0.0, 0.95])
def test_a_sensor_that_freezes_at_its_mean_is_named(find, autocorrelation):
    X = noise(2500, 8, autocorrelation)
    X[1000:, 5] = 0
    (drift,) = find(X)
    assert drift.features == ["5"]
    assert abs(drift.change_point - 1000) <= 10


def test_a_changed_relation_is_found_though_each_feature_looks_the_same(find):
    X = noise(2000, 4)
    X[:, 1::2] = 0.95 * X[:, ::2] + 0.31 * X[:, 1::2]
    X[1000:, 1] *= -1
    (drift,) = find(X)
    assert drift.localised
    assert set(drift.features) <= {"0", "1"}
    assert abs(drift.change_point - 1000) <= 20


def test_kernel_pca_sees_a_curved_relation_break():
    X = noise(2000, 2)
    X[:, 1] = abs(X[:, 0]) + 0.1 * X[:, 1]
    X[1000:, 1] = np.random.default_rng(0).permutation(X[1000:, 1])
    (drift,) = Abcd(encoder="kpca").update_many(X)
    assert abs(drift.change_point - 1000) <= 20


def test_a_jump_in_a_slow_feature_is_found(find):
    X = noise(2000, 8, 0.99)
    X[1500:, 3] += 8
    assert summary(find(X)) == [(1500, ["3"])]


def test_a_short_incident_does_not_hide_the_next(find):
    X, starts = noise(3500, 8), [650, 1300, 1950, 2600]
    for start in starts:
        X[start : start + 60, 0] += 5
    assert [drift.change_point for drift in find(X)] == pytest.approx(starts, abs=1)


def test_many_categories_giving_way_to_new_ones_is_drift_and_an_id_is_not(find):
    codes = np.random.default_rng(0).integers(0, 100, 2500) + 100 * (np.arange(2500) >= 1500)
    (drift,) = find([{"id": f"r{i}", "shop": f"s{code}"} for i, code in enumerate(codes)])
    assert drift.features == ["shop"]
    assert abs(drift.change_point - 1500) < 50


def test_units_do_not_matter(find, shifted):
    assert summary(find(shifted * [1e6, 1e-9, 1, 1, 1e200, 1] + [5e6, 0, 1.7e9, 0, 0, 0])) == summary(
        find(shifted)
    )
    assert find(noise(10_000, 4) * [1e6, 1, 1, 1]) == []


def test_severity_grows_with_the_shift(find):
    severities = []
    for size in (1, 3, 10, 100):
        X = noise(1500, 4)
        X[1000:, 0] += size
        severities.append(find(X)[0].severity)
        assert size / 2 < severities[-1] < size * 2
    assert severities == sorted(severities)


def test_a_counter_takes_the_blame_for_its_trend_and_hides_no_change(find):
    X = np.column_stack([noise(6000, 4), np.arange(6000)])
    X[4000:, 1] += 5
    assert [found for found in summary(find(X)) if found[1] != ["4"]] == [(4000, ["1"])]


STATIONARY = {
    "cauchy": lambda random: random.standard_cauchy((20_000, 8)),
    "log-normal": lambda random: random.lognormal(0, 2, (20_000, 8)),
    "rare events": lambda random: 1.0 * (random.random((20_000, 8)) < np.geomspace(0.002, 0.5, 8)),
    "skewed and slow": lambda random: np.exp(noise(20_000, 8, 0.9)),
    "held for ten rows": lambda random: np.repeat(random.normal(size=(2000, 8)), 10, axis=0),
}


@pytest.mark.parametrize("name", STATIONARY)
def test_awkward_noise_is_quiet(find, name):
    assert find(STATIONARY[name](np.random.default_rng(0))) == []
