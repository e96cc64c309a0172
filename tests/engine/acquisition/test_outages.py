"""No wait runs out before the provider could have answered, and one that is down is left alone."""

from decimal import Decimal

import pytest

from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from thalweg.workers.engine.engine import Engine

HOUR = 3_600_000


def taught(**settings):
    feed = AcquisitionFeed(acquisition={"confidence": 1, "answer_wait": "1m"}, **settings)
    feed.teach(12)
    return feed


def restart(feed):
    feed.engine = Engine.restore(feed.engine.save(everything=True))


def test_a_case_from_a_backlog_gets_the_whole_wait():
    feed = taught()
    feed.wall = feed.now + HOUR
    feed.start("x")
    restart(feed)
    feed.wait(3659.999)
    assert feed.counts["queries_timed_out"] == 0
    feed.wait(0.001)
    assert feed.counts["queries_timed_out"] == 1


def test_the_query_after_a_timeout_in_an_outage_gets_the_whole_wait():
    feed = taught()
    feed.start("x")
    feed.wall = feed.now + HOUR
    feed.wait(3600)
    assert (feed.counts["queries_timed_out"], feed.engine.program.awaited("x")) == (
        1,
        feed.queries[-1].feature,
    )


@pytest.mark.parametrize("restarts", [False, True])
def test_a_wall_clock_that_steps_back_keeps_the_deadlines_in_order(restarts):
    feed = taught()
    feed.wall = feed.now + HOUR
    first = feed.start("x", {"a": 1, "b": 1})
    feed.wait(60)
    feed.wall = feed.now
    feed.start("y")
    feed.answer("x", first, "x")
    if restarts:
        restart(feed)
    feed.wait(120)
    assert feed.counts["queries_timed_out"] == 0


@pytest.mark.parametrize("label_first", [False, True])
def test_a_label_outlasts_label_wait_while_its_case_is_open(label_first):
    feed = taught(label_wait="10s", default_label="wrong")
    if label_first:
        feed.label("x", "right")
    asked = feed.start("x")
    if not label_first:
        feed.label("x", "right")
    feed.wait(30)
    restart(feed)
    while asked:
        asked = feed.answer("x", asked, None)
    feed.wait(30)
    assert (feed.counts["labels_unmatched"], feed.counts["rows_defaulted"]) == (0, 0)
    assert feed.engine.models[None].catalogue.labels[2:] == ["right"]


def run_without(feed, down, count, reply=lambda feed, *_: feed.wait(60)):
    """Return the predictions, and how many of the cases ordered the feature that is down."""
    first, start = len(feed.queries), len(feed.predictions)
    for number, (row, label) in enumerate(telling_rows(count, seed=start), start):
        feed.start(number, label=label)
        while asked := feed.engine.program.awaited(str(number)):
            if asked == down:
                reply(feed, number, asked)
            else:
                feed.answer(number, asked, row[asked])
        if number % 100 == 0:
            restart(feed)
    return feed.predictions[start:], sum(query.feature == down for query in feed.queries[first:])


@pytest.mark.parametrize("policy", ["plan", "ec2"])
def test_a_provider_that_is_down_gets_only_probes_until_it_answers(policy):
    feed = AcquisitionFeed(policy=policy, acquisition={"answer_wait": "1m"}, drift="off")
    feed.teach(200)
    predictions, orders = run_without(feed, "a", 500)
    assert 5 < orders < 15
    assert sum(event.incomplete == ["a"] for event in predictions) > 300
    assert sum(Decimal(event.cost) for event in feed.predictions) == sum(
        Decimal(q.cost) for q in feed.queries
    )
    assert ["feature 'a' is paused" in warning for warning in feed.warnings] == [True]
    assert ("feature_paused", ("a",), 1) in feed.engine.program.metrics()

    predictions, _ = run_without(feed, None, 300)
    assert sum("a" in event.read and not event.incomplete for event in predictions[-100:]) > 90
    assert ("feature_paused", ("a",), 0) in feed.engine.program.metrics()


def test_a_provider_that_gives_only_nulls_is_paused_too():
    feed = AcquisitionFeed(drift="off")
    feed.teach(200)
    _, orders = run_without(feed, "a", 400, lambda feed, case_id, asked: feed.answer(case_id, asked, None))
    assert orders < 65
    assert "only nulls" in feed.warnings[-1]


@pytest.mark.parametrize("first_value", [10, 55])
def test_a_feature_that_seldom_has_a_value_is_not_taken_for_an_outage(first_value):
    feed = AcquisitionFeed(costs={"a": 1}, acquisition={"confidence": 1}, drift="off")
    for number in range(600):
        has_value = len(feed.queries) >= first_value and (len(feed.queries) - first_value) % 70 == 0
        feed.decide(number, {"a": 1.0 if has_value else None})
        if number % 200 == 0:
            restart(feed)
    assert all(event.read == ["a"] for event in feed.predictions[-200:])
    assert len(feed.warnings) == (first_value > 50)


def test_lost_queries_among_answered_ones_pause_nothing():
    feed = AcquisitionFeed(costs={"a": 1})
    for number in range(30):
        feed.start(number)
    feed.answer(29, "a", 1.0)
    feed.wait(600)
    assert (feed.counts["queries_timed_out"], feed.start("next"), feed.warnings) == (29, "a", [])
