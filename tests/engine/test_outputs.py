"""What predictions, drift events and scores say."""

import operator
from collections import Counter

import pytest
from sklearn import metrics

from tests.support.feed import FEATURES, Feed, threshold_rows
from thalweg.workers.engine.learning.scores import Scores

OPERATORS = {"<=": operator.le, ">": operator.gt, "==": operator.eq, "!=": operator.ne}


def stream(feed, rows, **fields):
    events = (
        {"id": f"r{n}", "features": row, "label": label, **fields} for n, (row, label) in enumerate(rows)
    )
    feed.apply([feed.record(FEATURES, event) for event in events])
    return feed


def test_warming_up_lasts_until_there_is_something_to_learn():
    varied = stream(Feed(), threshold_rows(300)).predictions
    assert [prediction.warming_up for prediction in varied] == [True] * 200 + [False] * 100
    assert (varied[0].label, varied[0].probabilities) == (None, {})
    constant = stream(Feed(), [({"a": 1}, n % 2) for n in range(500)]).predictions
    one_class = stream(Feed(), [({"a": n}, "x") for n in range(500)]).predictions
    assert all(prediction.warming_up for prediction in constant + one_class)


def test_probabilities_cover_a_class_from_its_first_label_on():
    rows = [(row, "new" if n == 2000 else label) for n, (row, label) in enumerate(threshold_rows(2100))]
    predictions = stream(Feed(), rows).predictions
    assert set(predictions[2000].probabilities) == {"true", "false"}
    assert set(predictions[2001].probabilities) == {"true", "false", "new"}
    for prediction in predictions[1:]:
        assert sum(prediction.probabilities.values()) == pytest.approx(1)
        assert prediction.probabilities[prediction.label] == max(prediction.probabilities.values())


def test_the_path_holds_for_the_row_and_names_its_features():
    rows = [
        (row | {"shape": "ab"[n % 2]}, label and n % 2 == 0)
        for n, (row, label) in enumerate(threshold_rows(4000))
    ]
    predictions = stream(Feed(explain=True), rows).predictions
    steps = [
        (row, step)
        for (row, _), prediction in zip(rows, predictions, strict=True)
        for step in prediction.path
    ]
    assert {"a", "shape"} <= {step.feature for _, step in steps}
    assert all(OPERATORS[step.operator](row[step.feature], step.value) for row, step in steps)


def test_an_input_drift_says_when_where_and_how_far():
    rows = [
        (row | {"b": row["b"] + 5 * (n >= 3000)}, label)
        for n, (row, label) in enumerate(threshold_rows(3500))
    ]
    (drift,) = stream(Feed(), rows).drifts
    assert (drift.kind, drift.localised, drift.onset.id, drift.onset.offset) == ("input", True, "r3000", 3000)
    assert (drift.onset.topic, drift.onset.time) == ("p.features", "1970-01-01T00:16:40.000Z")
    assert 3000 <= drift.detection.offset < 3100
    (feature,) = drift.features
    assert (feature.name, feature.mean_before, feature.mean_after) == (
        "b",
        pytest.approx(0.5, abs=0.1),
        pytest.approx(5.5, abs=0.3),
    )


def test_flipped_labels_are_a_performance_drift_and_no_input_drift():
    rows = [(row, label != (n >= 5000)) for n, (row, label) in enumerate(threshold_rows(8000))]
    (drift,) = stream(Feed(), rows, time="noon").drifts
    assert (drift.kind, drift.features, drift.onset.time) == ("performance", [], "noon")
    assert drift.onset.offset == pytest.approx(5000, abs=30)
    assert drift.error_rate_after > drift.error_rate_before + 0.3
    assert stream(Feed(performance_drift=False), rows).drifts == []


def test_settings_that_are_fixed_cannot_be_changed_by_a_frame():
    feed = Feed()
    feed.configure(model="none", label_wait="1s")
    assert (feed.engine.settings.label_wait, feed.counters.settings_refused) == ("6h", 1)


def test_scores_agree_with_scikit_learn():
    true, predicted = list("aaabbbbccc"), [None, *"aabbcaccb"]
    scores = Scores(Counter(zip(true, predicted, strict=True)))
    filled = [label or "no answer" for label in predicted]
    assert scores.accuracy == metrics.accuracy_score(true, filled)
    assert scores.kappa == pytest.approx(metrics.cohen_kappa_score(true, filled))
    assert scores.balanced_accuracy == pytest.approx(
        metrics.recall_score(true, filled, labels=list("abc"), average="macro")
    )
    assert set(Scores().rates().values()) == {None}
