import numpy as np
import pytest

from tests.engine.test_determinism import random_sizes
from tests.engine.test_scores import class_rows
from tests.support.feed import Feed
from tests.support.rare_stream import labelled_records, rare_rows, teach
from thalweg.schemas import ChallengerConfig, DecisionConfig
from thalweg.workers.engine.programs.predict.deciding import Flagging

ROWS = rare_rows(8000)
COSTS = {"fraud": {"ok": 950}, "ok": {"fraud": 50}}


def score(event):
    return event.probabilities.get("fraud", 0)


@pytest.mark.parametrize("rule", [{"threshold": 0.05}, {"error_costs": COSTS}])
def test_the_rule_chooses_the_label_and_leaves_the_probabilities(rule):
    feed, plain = Feed(decision=DecisionConfig(**rule)), Feed()
    decided, likeliest = teach(feed, ROWS), teach(plain, ROWS)
    assert [event.probabilities for event in decided] == [event.probabilities for event in likeliest]
    assert [event.label for event in decided[1:]] == [
        "fraud" if score(e) >= 0.05 else "ok" for e in decided[1:]
    ]
    ours, theirs = (each.engine.scorecard().summary() for each in (feed, plain))
    assert ours["classes"]["fraud"]["recall"] > 2 * theirs["classes"]["fraud"]["recall"]
    assert ours["log_loss"] == theirs["log_loss"]


def test_a_flag_rate_is_kept_and_spent_on_the_highest_scores():
    decided = teach(Feed(decision=DecisionConfig(flag_rate=0.05)), ROWS)
    labels = [label for event, (_, label) in zip(decided, ROWS, strict=True) if event.label == "fraud"]
    assert len(labels) / len(ROWS) == pytest.approx(0.05, rel=0.1)
    assert labels.count("fraud") / len(labels) > 0.15


@pytest.mark.parametrize("scores", [[0.5] * 30_000, np.linspace(0, 1, 30_000)])
def test_a_flag_rate_holds_when_scores_tie_or_keep_rising(scores):
    flagging = Flagging(None)
    assert sum(flagging.flags("x", float(score), 0.02) for score in scores) == pytest.approx(600, abs=201)


def test_costs_that_name_some_classes_do_not_make_another_the_cheapest():
    rows, costs = class_rows(2000, 4), {"0": {"1": 500}, "1": {"0": 100}}
    decided = teach(Feed(decision=DecisionConfig(error_costs=costs)), rows)
    for event, plain in zip(decided, teach(Feed(), rows), strict=True):
        assert event.label in ("0", "1", plain.label)
    assert {event.label for event in decided} == {None, "0", "1", "2", "3"}


def test_a_new_rule_applies_at_a_restart_and_is_no_rise_in_the_error_rate():
    feed = Feed()
    teach(feed, ROWS[:4000])
    feed.restart(decision=DecisionConfig(threshold=0.005), positive_label="fraud")
    later = teach(feed, ROWS[4000:])
    assert np.mean([event.label == "fraud" for event in later]) > 0.3
    assert {event.model_version for event in later} == {2}
    assert [event for event in feed.drifts if event.kind == "performance"] == []


@pytest.mark.parametrize("rule", [{"threshold": 0.4}, {"flag_rate": 0.1}, {"error_costs": COSTS}])
def test_batches_and_restarts_change_no_decision(rule):
    other = {"other": ChallengerConfig(model="hoeffding", publish=True)}
    settings = {"decision": DecisionConfig(**rule), "key_field": "site", "challengers": other, "drift": "off"}
    whole, pieces = Feed(**settings), Feed(**settings)
    records = labelled_records(whole, rare_rows(4000, rate=0.9))  # Which class is the rarer keeps changing.
    whole.apply(records)
    pieces.apply_in_pieces(records, random_sizes(0, 150), restarts=True)
    assert (pieces.predictions, pieces.challenger_predictions) == (
        whole.predictions,
        whole.challenger_predictions,
    )
    assert any(
        e.label != max(e.probabilities, key=e.probabilities.get) for e in whole.challenger_predictions[50:]
    )
