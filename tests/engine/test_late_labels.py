"""Labels as they really come: silence that means "no", and corrections."""

import random

import numpy as np
import pytest

from tests.engine.test_determinism import eventful_records, outcome, random_sizes
from tests.engine.test_join import learned
from tests.support.feed import FEATURES, LABELS, Feed
from tests.support.rare_stream import rare_rows, teach
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.warm_start import warm_start_frames

DAY = 86_400_000
SILENCE = {"default_label": "ok", "label_wait": "30d", "drift": "off"}


def run_with_only_positives(**settings):
    """Over 60 days after a warm start, each fraud is reported within three days, and nothing else is."""
    history, feed = Feed(drift="off"), Feed(**SILENCE, **settings)
    teach(history, rare_rows(10_000, rate=0.025))
    for _, frame in warm_start_frames(pack_parts(history.engine.save(everything=True)), feed.engine.settings):
        feed.process(frame)
    timeline, generator = [], random.Random(0)
    for n, (row, label) in enumerate(rare_rows(12_000, seed=1, rate=0.025)):
        timeline.append((at := n * DAY // 200, FEATURES, {"id": n, "features": row}))
        if label == "fraud":
            timeline.append((at + generator.randrange(1, 3 * DAY), LABELS, {"id": n, "label": label}))
    records = []
    for feed.now, source, value in sorted(timeline, key=lambda item: item[0]):
        records.append(feed.record(source, value))
    feed.apply(records)
    scores = np.array([event.probabilities["fraud"] for event in feed.predictions])
    return feed, scores.reshape(6, -1).mean(axis=1) / 0.025


def test_positives_that_come_sooner_than_the_silence_bias_neither_the_model_nor_the_scores():
    feed, mean_scores = run_with_only_positives()
    assert (mean_scores > 1 / 1.5).all()
    assert (mean_scores < 1.5).all()
    found = feed.engine.scorecard().summary()
    assert found["scored"] > 6000
    assert found["positive_rate"] == pytest.approx(0.025, rel=0.25)


def test_the_first_rules_had_that_bias():
    assert run_with_only_positives(first_rules=True)[1].max() > 3


def test_too_little_room_shortens_the_wait_and_says_so():
    feed, mean_scores = run_with_only_positives(max_pending=1000)
    assert (mean_scores < 1.5).all()
    assert ["get the default_label before label_wait is over" in text for text in feed.warnings] == [True]


def test_a_label_waits_only_for_the_earlier_rows_of_its_key():
    feed = Feed(key_field="site", default_label="silent", label_wait="1h")
    for row_id in "abc":
        feed.features(row_id, site="north")
        feed.wait(60)
    feed.features("d", site="south")
    feed.features("e", site="north", label="carried")
    for row_id, site in [("a", "north"), ("c", "north"), ("c", "north"), ("d", "south")]:
        feed.label(row_id, row_id, site=site)
    assert (learned(feed), feed.engine.program.join.labels_held) == (["a", "d"], 2)
    feed.restore()
    feed.wait(3600 - 120)
    assert learned(feed) == ["a", "c", "carried", "d", "silent"]
    assert (feed.engine.pending, feed.counters.rows_defaulted, feed.counters.labels_repeated) == (0, 1, 1)


def test_held_labels_are_learned_when_the_default_label_goes():
    feed = Feed(default_label="silent")
    feed.features("a")
    feed.features("b", label="b")
    feed.restart()
    assert (learned(feed), feed.engine.pending) == (["b"], 1)


def test_with_label_settle_the_corrected_label_counts():
    feed = Feed(label_wait="1h", label_settle="1d")
    feed.features("sent")
    feed.features("carried", label="ok")
    feed.label("early", "ok")
    feed.wait(3599)
    feed.label("sent", "ok")
    feed.features("early")
    feed.wait(20 * 3600)
    feed.restore()
    for row_id in ("sent", "early", "sent"):
        feed.label(row_id, "fraud")
    feed.features("carried", label="fraud")
    assert learned(feed) == []
    feed.wait(4 * 3600)
    feed.label("sent", "too late")
    feed.wait(3 * 86_400)
    assert learned(feed) == ["fraud"] * 3
    assert (feed.counters.labels_corrected, feed.counters.labels_repeated) == (3, 2)


def test_label_settle_does_not_let_a_late_label_in():
    feed = Feed(label_wait="1h", label_settle="1d")
    feed.features("r")
    feed.wait(3600)
    feed.label("r", "x")
    feed.wait(10 * 86_400)
    assert (learned(feed), feed.counters.labels_late, feed.counters.rows_expired) == ([], 1, 1)


@pytest.mark.parametrize("default_label", [None, "none"])
def test_batches_and_restarts_change_nothing_while_labels_settle(default_label):
    settings = {"key_field": "site", "label_wait": "5s", "label_settle": "2s", "max_pending": 300}
    whole, pieces = (Feed(default_label=default_label, **settings) for _ in range(2))
    records = eventful_records()
    whole.apply(records)
    pieces.apply_in_pieces(records, random_sizes(0, 200), restarts=True)
    assert outcome(pieces) == outcome(whole)
    assert whole.counters.labels_learned > 3000


@pytest.mark.parametrize("default_label", [None, "ok"])
def test_a_label_that_is_settling_is_not_lost_when_its_row_must_go(default_label):
    feed = Feed(label_wait="1h", label_settle="1d", default_label=default_label, max_pending=5)
    for n in range(10):
        feed.features(n)
        feed.label(n, "fraud")
    feed.wait(5 * 3600)
    assert learned(feed) == ["fraud"] * 5
    feed.restart(label_wait="1h", default_label=default_label)
    feed.wait(1)
    assert (learned(feed), feed.engine.program.join.labels_held) == (["fraud"] * 10, 0)


def test_a_correction_counts_while_a_case_is_open():
    feed = Feed(model="ufodt", costs={"a": 1}, label_settle="1m")
    for n in range(40):
        feed.features(n, {"a": n % 2}, label=n % 2)
        feed.wait(60)
    feed.features("open", {}, label="first")
    assert feed.engine.program.open_cases == 1
    feed.label("open", "corrected")
    feed.wait(3600)
    assert learned(feed)[40:] == ["corrected"]


def send_rows(feed, rows):
    feed.apply([feed.record(FEATURES, {"id": n, "features": {"a": 1.0}}) for n in rows])


def send_labels(feed, rows, label):
    feed.apply([feed.record(LABELS, {"id": n, "label": label}) for n in rows])


def test_labels_that_are_only_late_raise_no_doubt():
    feed = Feed(label_wait="1h", positive_label="fraud", drift="off")
    send_rows(feed, range(4000))
    send_labels(feed, range(1000), "ok")
    send_labels(feed, range(1000, 4000, 2), "fraud")
    assert feed.warnings + feed.engine.program.take_doubts() == []


def test_silence_is_doubted_once_the_waits_have_ended():
    feed = Feed(label_wait="1h", positive_label="Fraud", drift="off")
    send_rows(feed, range(5000))
    send_labels(feed, range(1000), "fraud")
    assert feed.warnings == []
    feed.wait(3601)
    misspelled, silence = feed.warnings
    assert "did you mean 'fraud'?" in misspelled
    assert "set default_label" in silence
    assert feed.engine.program.take_doubts() == []


def test_a_class_that_is_neither_of_two_is_doubted_at_once():
    feed = Feed(label_wait="1h", positive_label="Fraud", drift="off")
    send_rows(feed, range(4000))
    send_labels(feed, range(990), "ok")
    send_labels(feed, range(990, 1000), "fraud")
    assert ["positive_label has 'Fraud'" in warning for warning in feed.warnings] == [True]
