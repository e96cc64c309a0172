"""New features must show that they recur, and what looks like an accident is warned of."""

import random

import pytest

from tests.engine.test_rollout import upload
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.artifacts import ring_artifact
from tests.support.feed import FEATURES, Feed
from tests.support.junk import BURST, events, order_number
from thalweg.schemas.config.derived import Definition
from thalweg.workers.engine.core.stored_settings import load_settings, store_settings

THIRTY = {f"new{number}": 0.5 for number in range(30)}


def send(feed, sent):
    feed.apply([feed.record(FEATURES, event) for event in sent])


def columns(feed, key=None):
    return feed.engine.models[key].column_names


@pytest.mark.parametrize("model", ["blend", "plastic-a"])
def test_a_burst_changes_no_prediction(model):
    feed, spared = Feed(model=model), Feed(model=model)
    send(feed, events("r", 600, lambda number: BURST if number == 300 else {}))
    send(spared, events("r", 600))
    assert feed.predictions == spared.predictions
    assert feed.engine.models[None].learned() == spared.engine.models[None].learned()
    (warning,) = feed.warnings
    assert warning.startswith("holding back 5,000 new features")


def test_a_trickle_gets_few_columns_and_few_warnings():
    feed = Feed()
    for part in range(30):
        send(feed, events(f"r{part}-", 500, lambda number, part=part: {f"junk{part}-{number}": 1}))
    assert len(columns(feed)) == 3 + 1 + 8
    assert len(feed.engine.models[None].newcomers.held) <= 10_000
    assert len(feed.warnings) == 2


def test_a_real_feature_gets_through_a_flood():
    feed = Feed()
    send(feed, events("first", 1))
    send(feed, events("r", 20, lambda number: {"real": 1} | {f"j{number}-{n}": 1 for n in range(3000)}))
    assert columns(feed) == ["a", "b", "colour", "real"]


def test_a_wide_first_row_and_a_few_later_features_are_taken_at_once():
    feed = Feed()
    feed.features(0, BURST | dict.fromkeys(THIRTY))
    feed.features(1, THIRTY | {"late": "x"})
    assert (len(columns(feed)), feed.warnings) == (5031, [])


def test_many_real_features_are_taken_once_they_recur_whatever_the_restarts():
    feed = Feed()
    feed.features("first")
    for number in range(20):
        assert columns(feed) == ["a"]
        feed.features(number, THIRTY)
        feed.restore()
    assert columns(feed) == ["a", *THIRTY]


def test_features_that_somebody_has_asked_for_are_not_held_back():
    feed, artifact = Feed(feature_types={"new3": "numeric"}, segments=["new4"]), ring_artifact("student")
    upload(feed, artifact)
    feed.features(0, {"first": 1})
    feed.features(1, THIRTY | dict.fromkeys(artifact.features.names, 0.5))
    assert columns(feed) == ["first", "new3", "new4", *artifact.features.names]


def test_a_refused_row_is_no_sighting():
    feed = Feed(max_features=40)
    feed.features(0)
    feed.features(1, THIRTY | {"nested": {}})
    feed.features(2, BURST)
    assert [letter.reason for letter in feed.dead_letters] == ["wrong_type", "too_many_features"]
    assert feed.engine.models[None].newcomers.held == {}


@pytest.mark.parametrize("derived", [{}, {"hour": Definition(calendar="hour")}])
def test_a_pipeline_that_buys_features_holds_back_free_ones(derived):
    feed = AcquisitionFeed(derived=derived)
    feed.teach(5)
    before = list(columns(feed))
    feed.decide("burst", {"a": 0.9}, BURST)
    assert (columns(feed), feed.dead_letters) == (before, [])
    assert feed.warnings[-1].startswith("holding back 5,000")


def test_older_settings_hold_nothing_back_and_the_upgrade_keeps_the_version():
    stored = store_settings(Feed().engine.settings) | {"format": 2}
    del stored["min_feature_rows"]
    feed = Feed(min_feature_rows=load_settings(stored).min_feature_rows)
    feed.features(0)
    feed.features(1, THIRTY)
    feed.restart(model="plastic-a")
    feed.features(2, BURST)
    assert (len(columns(feed)), feed.predictions[-1].model_version) == (31, 1)


def test_columns_that_no_row_fills_are_warned_of():
    feed = Feed()
    send(feed, events("r", 1000, lambda number: {} if number else THIRTY))
    assert feed.warnings == []
    send(feed, events("s", 1000))
    (warning,) = feed.warnings
    assert warning.startswith("30 features ('new0'")


def test_ids_as_labels_are_warned_of_although_each_key_has_few():
    feed = Feed(key_field="site")
    for site in range(50):
        send(feed, events(f"r{site}-", 20, site=site))
    assert feed.warnings == []
    for site in range(50):
        send(feed, events(f"j{site}-", 1, label=lambda *_, site=site: order_number(site, None), site=site))
    (warning,) = feed.warnings
    assert "--rare-labels" in warning


@pytest.mark.parametrize("exponent", [0, 1])
def test_hundreds_of_real_classes_are_learned_in_silence(exponent):
    feed, weights = Feed(), [1 / rank**exponent for rank in range(1, 301)]
    labels = random.Random(0).choices(range(300), weights, k=2000)
    for start in range(0, 2000, 50):
        send(feed, events(f"r{start}-", 50, label=lambda number, _, start=start: labels[start + number]))
    assert (len(feed.engine.models[None].task.labels), feed.warnings) == (len(set(labels)), [])
