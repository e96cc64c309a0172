"""The public class: what it takes, what it returns, and what it refuses."""

import doctest
import pickle

import numpy as np
import pandas as pd
import pytest

from tests.models.drift.streams import noise
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import InputError
from thalweg.models.drift import abcd
from thalweg.models.drift.abcd import Abcd


@pytest.fixture
def frame():
    """At row 600 the temperature rises by 15 and a new carrier takes over."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(noise(1000, 3) * [3, 1e6, 1e-6] + [20, 0, 0], columns=["temp", "bytes", "lag"])
    frame["carrier"] = random.choice(["UA", "AA"], 1000)
    frame["wet"] = random.random(1000) < 0.3
    frame.loc[600:, "temp"] += 15
    frame.loc[600:, "carrier"] = "DL"
    frame.loc[::7, "lag"] = None
    return frame


def test_the_example_holds():
    assert doctest.testmod(abcd) == (0, 3)


def test_a_drift_says_when_which_features_and_by_how_much(frame):
    (drift,) = Abcd().update_many(frame)
    assert drift.change_point == 600 < drift.detected_at < 640
    assert drift.localised
    assert sorted(drift.features) == ["carrier", "temp"]
    assert [change.name for change in drift.changes] == drift.features
    assert drift.changes[0].score >= drift.changes[1].score > 0
    means = {change.name: (change.mean_before, change.mean_after) for change in drift.changes}
    after = frame.temp[600 : drift.detected_at + 1]
    assert means == {"carrier": (None, None), "temp": pytest.approx((frame.temp[:600].mean(), after.mean()))}


def test_frames_lists_and_single_rows_agree(frame):
    expected, records, single = Abcd().update_many(frame), frame.to_dict("records"), Abcd()
    assert Abcd().update_many(records) == expected
    assert [drift for record in records if (drift := single.update_one(record))] == expected
    assert single.rows_seen == 1000


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.int64, np.ndarray.tolist])
def test_arrays_of_any_type_name_features_by_position_and_stay_untouched(convert):
    X = np.round(noise(600, 4) * 100)
    X[400:, 2] += 500
    given = convert(X)
    (drift,) = drifts = Abcd().update_many(given)
    assert (drift.change_point, drift.features) == (400, ["2"])
    assert drifts == Abcd().update_many(X)
    assert np.array_equal(given, X)


def test_numbers_can_be_declared_categories():
    codes = np.random.default_rng(0).choice([-1, 3, 51], (1000, 1))
    codes[600:][codes[600:] == 3] = 1243
    (drift,) = Abcd(feature_types={0: "categorical"}).update_many(codes)
    assert abs(drift.change_point - 600) < 20
    assert drift.changes[0].mean_before is None


def test_empty_input_is_fine():
    detector = Abcd()
    assert detector.update_many([]) == detector.update_many(np.empty((0, 3))) == []
    assert detector.update_many([{}] * 300) == []
    assert detector.update_one({}) is None
    assert Abcd.from_bytes(detector.to_bytes()).rows_seen == 301


def test_names_settings_and_types_survive_saving_and_pickling(frame):
    options = {"encoder": "kpca", "window": np.int64(500), "feature_types": {"wet": "categorical"}}
    detector = Abcd(**options)
    detector.update_many(frame[:605])
    for copy in (Abcd.from_bytes(detector.to_bytes()), pickle.loads(pickle.dumps(detector))):
        assert repr(copy) == "Abcd(encoder='kpca', window=500, feature_types={'wet': 'categorical'})"
        assert copy.update_many(frame[605:]) == Abcd(**options).update_many(frame) != []


def test_a_refused_batch_takes_no_row():
    detector = Abcd()
    with pytest.raises(InputError, match="row 1: feature 'a': expected a number"):
        detector.update_many([{"a": 1.0}, {"a": "high"}])
    assert Abcd.from_bytes(detector.to_bytes()).rows_seen == 0


def test_other_state_is_refused_by_name():
    with pytest.raises(StateError, match="not a saved ABCD detector"):
        Abcd.from_bytes(Abcd()._detector.to_bytes())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("encoder", "ae"),
        ("method", "paper"),
        ("delta", 0),
        ("delta", float("nan")),
        ("bottleneck", 1.0),
        ("training_rows", 5),
        ("training_rows", 100.5),
        ("window", 150),
        ("seed", None),
        ("feature_types", {"a": "text"}),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        Abcd(**{name: value})
