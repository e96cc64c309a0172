"""The scores of the served probabilities, against scikit-learn's on the published predictions."""

import random

import numpy as np
import pytest
from sklearn import metrics

from tests.engine.test_determinism import random_sizes
from tests.support.feed import Feed
from tests.support.rare_stream import labelled_records, rare_rows, teach
from thalweg.workers.engine.scoring import scoreboard
from thalweg.workers.engine.scoring.curves import Curve


def summary(feed):
    return feed.engine.scorecard().summary()


def answered(predictions, rows):
    return [(event, *row) for event, row in zip(predictions, rows, strict=True) if event.label is not None]


def assert_agrees(found, scored, positive):
    truth = np.array([label == positive for _, _, label in scored])
    scores = np.array([event.probabilities.get(positive, 0) for event, _, _ in scored])
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, scores), abs=0.002)
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(truth, scores), abs=0.003
    )
    return truth, scores


def class_rows(count, classes):
    generator = random.Random(0)
    numbers = [generator.randrange(classes) for _ in range(count)]
    return [({"a": generator.gauss(number, 0.7)}, str(number)) for number in numbers]


@pytest.mark.parametrize("key_field", [None, "site"])
def test_a_rare_class_overall_recent_and_by_segment(key_field):
    feed, rows = Feed(segments=["site"], key_field=key_field), rare_rows(12_000)
    rows[1] = ({"site": "west"}, "fraud")  # This key numbers the classes the other way round.
    rows[5000::50] = [(row | {"site": "west"}, label) for row, label in rows[5000::50]]
    scored, found = answered(teach(feed, rows), rows), summary(feed)
    truth, scores = assert_agrees(found, scored, "fraud")
    assert (found["positive_label"], found["scored"]) == ("fraud", len(scored))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, scores), abs=1e-5)
    assert found["brier"] == pytest.approx(metrics.brier_score_loss(truth, scores), abs=1e-5)
    assert found["constant_log_loss"] == pytest.approx(
        metrics.log_loss(truth, [truth.mean()] * len(truth)), abs=0.003
    )
    tenths = np.minimum(scores * 10, 9).astype(int)
    gaps = np.abs(np.bincount(tenths, scores - truth))
    assert found["calibration_error"] == pytest.approx(gaps.sum() / len(truth), abs=0.001)
    flagged = [event.label == "fraud" for event, _, _ in scored]
    fraud = found["classes"]["fraud"]
    assert (fraud["precision"], fraud["recall"], fraud["count"]) == pytest.approx(
        (metrics.precision_score(truth, flagged), metrics.recall_score(truth, flagged), truth.sum())
    )
    assert found["recent"]["count"] == len(scored) - 5000
    assert_agrees(found["recent"], scored[5000:], "fraud")
    for site in ("north", "south", "east"):
        part = [item for item in scored if item[1]["site"] == site]
        assert found["segments"]["site"][site]["count"] == len(part)
        assert_agrees(found["segments"]["site"][site], part, "fraud")


@pytest.mark.parametrize(("classes", "tolerance"), [(10, 1e-5), (100, 0.15)])
def test_many_classes(classes, tolerance):
    """Past 64 classes a row keeps only its likeliest, which spares it some of the largest losses."""
    feed, rows = Feed(positive_label=classes - 1), class_rows(6000, classes)
    scored, found = answered(teach(feed, rows), rows), summary(feed)
    given = [event.probabilities.get(label, 0) for event, _, label in scored]
    assert found["log_loss"] == pytest.approx(-np.log(np.maximum(given, 2.220446e-16)).mean(), abs=tolerance)
    assert_agrees(found, scored, str(classes - 1))
    assert_agrees(found["classes"][rows[3][1]], scored, rows[3][1])
    assert sum(part["count"] for part in found["classes"].values()) == len(scored)


def test_without_a_positive_class_there_is_no_single_auc():
    feed = Feed()
    teach(feed, class_rows(500, 3))
    found = summary(feed)
    assert (found["auc"], found["positive_label"], found["flag_rate"]) == (None, None, None)
    assert all(part["auc"] > 0.7 for part in found["classes"].values())
    assert 0 < found["calibration_error"] < 0.2


@pytest.mark.parametrize("spread", [0.2, 3, 200])
def test_the_bins_rank_scores_that_are_close_together_or_far_out(spread):
    generator = np.random.default_rng(0)
    truth = generator.random(50_000) < 0.02
    scores = 1 / (
        1 + np.exp(np.clip(6 - spread * (generator.normal(size=len(truth)) + truth - 2), -700, 700))
    )
    curve = Curve.of(scores, truth)
    assert curve.auc == pytest.approx(metrics.roc_auc_score(truth, scores), abs=0.004)
    assert curve.average_precision == pytest.approx(metrics.average_precision_score(truth, scores), abs=0.004)


def test_segments_are_capped_and_the_rest_counted_together():
    feed = Feed(segments=["shop"])
    teach(feed, [({"a": 1, "shop": n % 80 or None}, str(n % 2)) for n in range(801)])
    counts = {value: part["count"] for value, part in summary(feed)["segments"]["shop"].items()}
    assert counts == {str(n): 10 for n in range(1, 51)} | {"(other)": 290, "(missing)": 10}


def test_batches_and_restarts_change_no_score(monkeypatch):
    monkeypatch.setattr(scoreboard, "_BLOCK_LABELS", 300)
    settings = {"key_field": "site", "segments": ["noise", "site"], "drift": "off"}
    whole, pieces = Feed(**settings), Feed(**settings)
    records = labelled_records(whole, rare_rows(2000, rate=0.2))
    whole.apply(records)
    pieces.apply_in_pieces(records, random_sizes(0, 200), restarts=True)
    assert summary(pieces) == summary(whole)
    assert 300 <= summary(whole)["recent"]["count"] < 600


def test_names_that_the_stream_lacks_are_warned_of_once():
    feed = Feed(positive_label="Fraud", segments=["Site"], drift="off")
    for seed in range(3):
        teach(feed, rare_rows(600, seed))
    assert [warning.split(",")[0] for warning in feed.warnings] == [
        "positive_label has 'Fraud'",
        "segments has 'Site'",
    ]
    assert "did you mean 'fraud'" in feed.warnings[0]
