"""How well the defaults do on public and generated streams."""

import numpy as np
import pytest

from tests.models.drift.streams import (
    DIGIT_CHANGES,
    FAULT_DEADLINES,
    FAULT_ROW,
    digits,
    match,
    naming_quality,
    noise,
    table,
)
from thalweg.models.drift.abcd import Abcd


@pytest.mark.parametrize(
    ("encoder", "width", "factor"),
    [("pca", 784, 1), ("pca", 784, 0.001), ("pca", 24, 1), ("kpca", 100, 1), ("autoencoder", 100, 1)],
)
def test_every_new_digit_is_found_soon(data, encoder, width, factor):
    delays, false_alarms = match(Abcd(encoder=encoder).update_many(digits(width) * factor), DIGIT_CHANGES)
    assert (len(delays), false_alarms) == (9, 0)
    assert np.mean(delays) <= 60


def test_shuffled_digits_are_quiet(data):
    assert Abcd().update_many(np.random.default_rng(0).permutation(digits())) == []


@pytest.mark.parametrize(("encoder", "least"), [("pca", 9), ("kpca", 8), ("autoencoder", 7)])
def test_the_published_method_finds_digits(data, encoder, least):
    drifts = Abcd(method="published", encoder=encoder).update_many(digits(24) / 255)
    delays, false_alarms = match(drifts, DIGIT_CHANGES)
    assert len(delays) >= least
    assert false_alarms == 0


@pytest.mark.parametrize("autocorrelation", [0, 0.9, 0.99])
def test_stationary_rows_are_quiet(autocorrelation):
    assert len(Abcd().update_many(noise(60_000, 24, autocorrelation))) <= 1


def test_the_shifted_features_are_named():
    assert min(naming_quality(Abcd)) >= 0.9


@pytest.mark.parametrize("fault", FAULT_DEADLINES)
def test_plant_faults_are_found_in_time(data, fault):
    first, *_ = Abcd().update_many(table(f"tep/fault{fault:02}"))
    assert FAULT_ROW <= first.detected_at <= FAULT_DEADLINES[fault]


def test_the_cooling_valve_ranks_first_and_a_sound_plant_is_quiet(data):
    assert Abcd().update_many(table("tep/fault04"))[0].features[0] == "xmv10"
    assert len(Abcd().update_many(table("tep/fault00"))) <= 1


def test_electricity_reports_where_three_constant_columns_come_alive(data):
    drifts = Abcd().update_many(table("electricity"))
    (drift,) = [drift for drift in drifts if drift.change_point == 17_424]
    assert {"vicprice", "vicdemand", "transfer"} <= set(drift.features)
