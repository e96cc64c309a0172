"""Error costs, batches of queries, a case's own cap and derived features in a pipeline."""

import random

import msgspec
import pytest

from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from thalweg.schemas.acquisition import SharedCost
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.rules import check_settings
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.engine import Engine

REFERRING = DecisionConfig(
    error_costs={"true": {"false": 90, "refer": 20}, "false": {"true": 90, "refer": 20}}
)
PANEL = dict.fromkeys("pqrs", SharedCost(cost=21, group="blood", cost_if_group_paid=1))


def serve(feed, case_id, row, **fields):
    """Answer the queries, last first, and return their batches."""
    seen, batches = len(feed.queries), []
    feed.start(case_id, **fields)
    while batch := feed.queries[seen:]:
        seen += len(batch)
        batches.append(batch)
        for query in reversed(batch):
            feed.answer(case_id, query.feature, row[query.feature])
    return batches


def taught_panel(**acquisition):
    feed, generator = AcquisitionFeed(costs=PANEL, acquisition=acquisition, drift="off"), random.Random(0)
    trips = []
    for number in range(300):
        row = {name: generator.gauss(number % 2, 1) for name in PANEL}
        trips.append(len(serve(feed, number, row, label=number % 2)))
    return feed, sum(trips[-100:]) / 100


def test_asking_together_saves_round_trips_and_pays_a_group_once():
    (_, trips_alone), (feed, trips) = taught_panel(), taught_panel(ask_together=True)
    assert trips < 0.7 * trips_alone
    assert {int(event.cost) - len(event.read) for event in feed.predictions} == {20}
    assert len({query.event_id for query in feed.queries}) == len(feed.queries)


def test_each_query_of_a_batch_has_its_own_wait():
    waits = {"answer_wait": "1m", "answer_waits": {"p": "1h", "q": "1s"}}
    feed = AcquisitionFeed(costs=PANEL, acquisition={"ask_together": True, **waits})
    for label in (0, 1):
        feed.decide(label, {}, {"free": 1}, label=label, max_cost=0)
    feed.start("x")
    assert {query.feature for query in feed.queries} == set(PANEL)
    feed.answer("x", "r", 1.0)
    timeouts = []
    for seconds in (0.999, 0.001, 59, 3000):
        feed.engine = Engine.restore(feed.engine.save(everything=True))
        feed.wait(seconds)
        timeouts.append(feed.counts["queries_timed_out"])
    feed.answer("x", "p", 1.0)
    assert (timeouts, feed.predictions[-1].id, feed.predictions[-1].incomplete) == (
        [0, 1, 2, 2],
        "x",
        ["q", "s"],
    )


def test_a_doubtful_case_is_referred():
    feed = AcquisitionFeed(costs={"b": 0.1}, decision=REFERRING)
    feed.teach(300)
    assert [feed.decide(value, {"b": value}).label for value in (-3, 0.5, 4)] == ["false", "refer", "true"]
    assert feed.counts["cases_referred"] == sum(event.label == "refer" for event in feed.predictions)
    assert feed.engine.program.take_doubts() == []
    feed.decide("odd", {"b": 1}, label="maybe")
    assert "error_costs lack the class 'maybe'" in feed.warnings[-1]


def test_a_uniform_prior_with_error_costs_is_warned_of():
    feed = AcquisitionFeed(decision=REFERRING, acquisition={"class_prior": "uniform"})
    feed.teach(10)
    assert ["weigh it again" in warning for warning in feed.warnings] == [True]


def test_a_case_carries_its_own_cap():
    feed = AcquisitionFeed(acquisition={"max_cost": 1})
    for number, (row, label) in enumerate(telling_rows(100)):
        feed.decide(number, row, label=label, max_cost=10)
    row = {"a": 0.9, "b": 0.9, "c": "x"}
    reads = ["a" in feed.decide(f"x{cap}", row, max_cost=cap).read for cap in (None, "1.5", 1.49, "much")]
    assert reads == [False, True, False, False]
    assert feed.decide("overdrawn", row, max_cost=-0.01).read == []
    assert "max_cost that is no amount" in feed.warnings[-1]


def test_a_feature_that_follows_from_bought_ones_is_free():
    derived = {"gap": Definition(difference=["p", "level"]), "share": Definition(ratio=["gap", "q"])}
    feed, generator = AcquisitionFeed(costs={"p": 1, "q": 1}, derived=derived), random.Random(0)
    check_settings(feed.engine.settings)
    hits = []
    for number in range(400):
        level, q, share = generator.gauss(0, 1000), generator.lognormvariate(0, 2), generator.random()
        row = {"p": level + share * q, "q": q}
        hits.append(
            feed.decide(number, row, {"level": level}, label=share > 0.3).label == str(share > 0.3).lower()
        )
    assert sum(hits[-100:]) >= 95
    assert {query.feature for query in feed.queries} == {"p", "q"}


def test_a_pipeline_keeps_its_policy_until_a_setting_calls_for_another():
    feed = AcquisitionFeed(policy="ig")
    feed.teach(200)
    asked = feed.start("open")
    feed.configure()
    assert feed.engine.settings.policy == "ig"
    feed.configure(decision=REFERRING, costs={"a": 0.1, "b": 2, "c": 2})
    assert feed.engine.settings.policy == "plan"
    while asked:
        asked = feed.answer("open", asked, {"a": 0.95, "b": 1, "c": "x"}[asked])
    decided = [feed.decide(value, {"a": value}) for value in (0.05, 0.95)]
    assert [(event.label, event.read) for event in decided] == [("false", ["a"]), ("true", ["a"])]
    asked = feed.start("planned")
    feed.configure(policy="ec2")
    feed.answer("planned", asked, 0.95)
    assert (feed.predictions[-1].id, feed.predictions[-1].label) == ("planned", "true")


def test_no_exploration_chooses_the_policy_only_for_a_new_pipeline():
    new, old = AcquisitionFeed(acquisition={"exploration": 0}), AcquisitionFeed()
    old.configure(acquisition={"exploration": 0})
    assert (new.engine.settings.policy, old.engine.settings.policy) == ("ec2", "plan")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"decision": {"error_costs": {"ill": {"well": 9}}}},
            "lack the truth 'well' with the decision 'ill'",
        ),
        ({"decision": {"threshold": 0.2}}, "decision takes only error_costs"),
        ({"policy": "ec2", "acquisition": {"ask_together": True}}, 'ask_together needs the policy "plan"'),
        ({"acquisition": {"answer_waits": {"scam": "1h"}}}, "answer_waits has 'scam'.*scan"),
        (
            {"derived": {"m": {"aggregate": "mean", "window": "1d", "of": "scan"}}},
            "'scan', which has a price",
        ),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        check_settings(msgspec.convert({"model": "ufodt", "costs": {"scan": 1}} | settings, EngineSettings))
