"""The detector of a rising error rate."""

import numpy as np
import pytest

from tests.models.drift.streams import noise
from thalweg.models.core.state import StateError, pack_state
from thalweg.models.drift.errors import ErrorDetector


def draw(*rates):
    rates = np.concatenate(rates)
    return (np.random.default_rng(0).random(len(rates)) < rates).astype(np.uint8)


def test_flipped_labels_raise_one_alarm_though_the_model_then_recovers():
    errors = draw([0.01] * 5000, 0.01 + 0.98 * np.exp(-np.arange(4000) / 500))
    (alarm,) = ErrorDetector().update(errors)
    assert abs(alarm.change_point - 5000) <= 2
    assert alarm.detected_at < 5040
    assert alarm.rate_before == pytest.approx(errors[alarm.detected_at - 1999 : alarm.change_point].mean())
    assert alarm.rate_after == pytest.approx(errors[alarm.change_point : alarm.detected_at + 1].mean())
    assert 5 < alarm.severity < 15


def test_a_perfect_model_that_fails_has_a_finite_severity():
    (alarm,) = ErrorDetector().update(draw([0] * 1000, [1] * 1000))
    assert alarm[1:4] == (1000, 0.0, 1.0)
    assert np.isfinite(alarm.severity)


def test_each_rise_alarms_and_a_fall_does_not():
    alarms = ErrorDetector().update(draw(np.repeat([0.05, 0.3, 0.7, 0.1, 0.4], 2000)))
    assert [alarm.change_point for alarm in alarms] == pytest.approx([2000, 4000, 8000], abs=40)


def test_a_gradual_rise_alarms_once():
    (alarm,) = ErrorDetector().update(draw([0.05] * 3000, np.linspace(0.05, 0.9, 1000), [0.9] * 3000))
    assert 3000 < alarm.detected_at < 3400


def test_a_rise_is_found_among_runs_of_errors():
    errors = noise(7000, 1, 0.9)[:, 0] > np.repeat([1, -1], [5000, 2000])
    (alarm,) = ErrorDetector().update(errors)
    assert abs(alarm.change_point - 5000) < 100


QUIET = {
    "rare": lambda: draw([0.01] * 50_000),
    "even": lambda: draw([0.5] * 50_000),
    "all wrong": lambda: draw([1] * 5000),
    "in runs": lambda: noise(50_000, 1, 0.9)[:, 0] > 1,
    "wavering": lambda: draw(1 / (1 + np.exp(1.5 - 1.5 * noise(50_000, 1, 0.9, seed=1)[:, 0]))),
    "improving": lambda: draw(0.02 + 0.6 / (1 + np.arange(50_000) / 300)),
}


@pytest.mark.parametrize("name", QUIET)
def test_errors_that_do_not_rise_are_quiet(name):
    assert ErrorDetector().update(QUIET[name]()) == []


@pytest.mark.parametrize("size", [1, 37, 2500])
def test_batching_and_resuming_change_nothing(size):
    errors = draw(np.repeat([0.05, 0.4, 0.1, 0.8], 1500))
    whole, detector, alarms = ErrorDetector(), ErrorDetector(), []
    for start in range(0, len(errors), size):
        alarms += detector.update(errors[start : start + size])
        detector = ErrorDetector.from_bytes(detector.to_bytes())
    assert alarms == whole.update(errors)
    assert len(alarms) == 2
    assert detector.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ErrorDetector().to_bytes()[:-3], "truncated"),
        (pack_state("error detector", 2, {}), "format 2"),
        (
            pack_state("error detector", 1, {"rows_seen": 5, "regime_start": 9, "rising_until": 0}),
            "contradict",
        ),
        (pack_state("error detector", 1, {"rows_seen": 5, "regime_start": 0, "rising_until": 0}), "lacks"),
    ],
    ids=["truncated", "future", "contradictory", "incomplete"],
)
def test_damaged_state_is_refused(data, cause):
    with pytest.raises(StateError, match=cause):
        ErrorDetector.from_bytes(data)
