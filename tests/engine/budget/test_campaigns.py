"""The campaign policy in the engine: context, eligibility, scarce requests, pauses, the cap and pacing."""

import random
from collections import Counter
from dataclasses import astuple

import numpy as np
import pytest

from tests.support.budget_feed import REQUESTS, BudgetFeed
from tests.support.campaigns import QuickFeed, paced_days, play
from thalweg.schemas import ConfigError, load_config

THREE = {"budget": 10**6, "arms": {arm: {"max_cost": 1} for arm in "abc"}}


def run(feed, count, outcome, fields=lambda number: {}, delay=0):
    """Return the decisions of a request a second."""
    before, times = len(feed.decisions), range(feed.now + 1000, feed.now + 1000 * (count + 1), 1000)
    play(feed, times, fields, lambda fields, decision: [(delay, outcome(decision.arm, fields))])
    return feed.decisions[before:]


def share(arm, decisions):
    return sum(decision.arm == arm for decision in decisions) / len(decisions)


def clicks(rates, per_click, seed=0):
    """An arm without a rate gives and costs nothing."""
    uniform = random.Random(seed).random

    def outcome(arm, fields):
        rate = rates.get((arm, fields.get("context", {}).get("segment")), rates.get(arm, 0))
        clicked = uniform() < rate
        return {"reward": int(clicked), "cost": 0.8 * clicked if per_click else 0.5 * bool(rate)}

    return outcome


@pytest.mark.parametrize("per_click", [False, True])
def test_an_arm_that_costs_nothing_and_earns_nothing_loses(per_click):
    decisions = run(QuickFeed(**THREE), 2000, clicks({"b": 0.05, "c": 0.1}, per_click))
    assert share("a", decisions[1000:]) < 0.05


@pytest.mark.parametrize("per_click", [False, True])
def test_so_does_one_that_is_dead_in_one_segment_only(per_click):
    outcome = clicks({("a", "x"): 0.3, "b": 0.1, "c": 0.1}, per_click)
    decisions = run(QuickFeed(**THREE), 3000, outcome, lambda n: {"context": {"segment": "xy"[n % 2]}})
    assert share("a", decisions[1501::2]) < 0.05
    assert per_click or share("a", decisions[1500::2]) > 0.8


@pytest.mark.parametrize("dies_at", [0, 1500])
def test_so_does_the_best_arm_in_one_segment_of_many(dies_at):
    def segment(number):
        return {"context": {"segment": number % 8}, "late": number >= 2 * dies_at}

    def outcome(arm, fields):
        is_dead = (arm, fields["context"]["segment"]) == ("a", 0) and fields["late"]
        return {"reward": 0, "cost": 0} if is_dead else usual(arm, fields)

    usual = clicks({"a": 0.15, "b": 0.05, "c": 0.1}, False)
    decisions = run(QuickFeed(**THREE), 4000 + 2 * dies_at, outcome, segment)
    assert (share("a", decisions[-2000::8]) < 0.05, share("a", decisions[-1999::8]) > 0.5) == (True, True)


@pytest.mark.parametrize("delay", [0, 50_000])
@pytest.mark.parametrize("refusal", [{"declined": True}, {"reward": 0, "cost": 0}])
def test_so_does_a_leader_that_the_caller_begins_to_decline(refusal, delay):
    feed, outcome = QuickFeed(**THREE), clicks({"a": 0.5, "b": 0.1, "c": 0.2}, False)
    assert share("a", run(feed, 600, outcome)[300:]) > 0.8
    decisions = run(
        feed, 1200, lambda arm, fields: refusal if arm == "a" else outcome(arm, fields), delay=delay
    )
    assert share("a", decisions[400:]) < 0.05
    if "declined" in refusal:  # It has taught nothing, so the arm comes back.
        assert feed.account().policy.estimates()["a"].mean_reward == pytest.approx(0.5, abs=0.07)
        assert share("a", run(feed, 500, outcome)[300:]) > 0.8


def test_an_arm_that_is_declined_in_one_segment_still_serves_the_other():
    def outcome(arm, fields):
        return {"declined": True} if (arm, fields["context"]["segment"]) == ("a", "y") else usual(arm, fields)

    usual = clicks({"a": 0.5, "b": 0.1, "c": 0.1}, False)
    decisions = run(QuickFeed(**THREE), 800, outcome, lambda n: {"context": {"segment": "xy"[n % 2]}})
    assert (share("a", decisions[400::2]) > 0.8, share("a", decisions[401::2]) < 0.05) == (True, True)


def test_eligible_limits_the_arms():
    feed = BudgetFeed(**THREE, spending={"randomise": 0.5})
    decisions = [feed.request(n, eligible=["a", "c"]) for n in range(200)]
    assert {(decision.arm, decision.propensity) for decision in decisions} == {
        (arm, chance) for arm in "ac" for chance in (0.25, 0.75)
    }
    assert Counter(decision.propensity for decision in decisions)[0.25] == pytest.approx(50, abs=18)
    assert feed.request("none", eligible=[]).status == "none_eligible"
    assert feed.request("unknown", eligible=["a", "cc"]) is None
    assert (feed.reasons, feed.counts["none_eligible"]) == (["unknown_arm"], 1)
    assert "'cc', which is no arm: did you mean 'c'" in feed.dead_letters[0].message
    assert feed.request("unknown", eligible=None).status == "granted"


@pytest.mark.parametrize("policy", ["campaign", "published"])
@pytest.mark.parametrize(
    "field",
    [
        b'"context": "checkout"',
        b'"context": [1, 2]',
        b'"context": {"user": {"id": 1}, "tags": ["x"]}',
        b'"context": 1e999',
        b'"eligible": true',
        b'"eligible": [{"offer": 1}]',
        b'"eligible": "\xff"',
    ],
)
def test_a_field_that_means_something_else_is_ignored_with_a_warning(policy, field):
    feed = BudgetFeed(spending={"policy": policy})
    feed.send(REQUESTS, b'{"id": 1, %s}' % field)
    feed.outcome(1, reward=1, cost=0.5, declined=True)
    feed.outcome(feed.request(2).id, cost=0.25, declined={"by": "bank"})
    feed.outcome(2, reward=0, declined=True)
    assert (feed.reasons, feed.money(), feed.totals().reward) == ([], (10, 0.75, 0), 1)
    assert ("request '1' was ignored" if policy == "campaign" else "are ignored unless") in feed.warnings[0]


@pytest.mark.parametrize("name", ["context", "eligible", "declined"])
@pytest.mark.parametrize("fields", [None, {"id": "id"}])
def test_the_key_may_have_the_name_of_a_new_field(name, fields):
    feed = BudgetFeed(key_field=name, fields=fields)
    assert feed.request(1, **{name: "y"}).key == "y"
    feed.outcome(1, reward=1, cost=1, **{name: "y"})
    assert (feed.money("y"), feed.reasons, feed.warnings) == ((10, 1, 0), [], [])


def test_contexts_obey_the_limits_on_features():
    feed = BudgetFeed(budget=100, max_features=2, max_categories=3, feature_types={"zip": "categorical"})
    for n in range(5):
        assert feed.request(n, context={"zip": n, "size": 1e308 * (-1) ** n}).arm
    assert feed.request("wide", context={"third": 1}) is None
    feed.configure(max_features=3)
    assert feed.request("long", context={"x" * 257: 1}) is None
    assert (feed.reasons, feed.counts["fields_ignored"]) == (["too_many_features", "too_long"], 2)
    assert "feature 'zip' has more than 3 categories" in feed.warnings[0]


def test_no_context_and_no_new_arm_passes_the_limit_on_values():
    feed = QuickFeed(budget=1000)
    for n in range(60):
        feed.request(n, context={f"id{column}": str(n) for column in range(120)})
    feed.command("add-arm", arm="c", max_cost=1)
    feed.restart()
    assert feed.account().policy.state.cells.shape[:2] == (2048, 3)
    assert (feed.counts["granted"], feed.reasons) == (60, [])
    assert "is past the first 100" in feed.warnings[0]


def test_an_arm_keeps_its_learning_through_a_new_range_and_a_pause():
    feed = BudgetFeed(budget=10**6, arms={"a": {"max_cost": 3}, "b": {"max_cost": 3}})
    run(feed, 200, clicks({"a": 0.6, "b": 0.1}, False))
    feed.outcome(feed.decisions[-1].id, reward=0, cost=0.5)
    known = feed.account().policy.estimates()["a"]
    feed.configure(arms={"a": {"max_cost": 3.1, "min_reward": -5}, "b": {"max_cost": 3}})
    feed.command("pause-arm", arm="a")
    feed.command("add-arm", arm="a", max_cost=3.2, min_reward=-1, max_reward=2)
    feed.restart()
    assert {feed.request(f"paused {n}").arm for n in range(5)} == {"b"}
    assert feed.request("only a", eligible=["a"]).status == "none_eligible"
    feed.wait(3600)
    feed.command("resume-arm", arm="a")
    after = feed.account().policy.estimates()["a"]
    assert astuple(after)[:4] == astuple(known)[:4]
    assert feed.request("resumed").reserved == "3.2"


@pytest.mark.usefixtures("each_policy")
def test_a_pause_holds_for_new_keys_and_for_an_arm_that_is_added_again():
    def arms(site):
        return {feed.request(f"{len(feed.records)}", site=site).arm for _ in range(4)}

    feed = BudgetFeed(budget=100, key_field="site", shards=2)
    feed.command("retire-arm", arm="a", key="x")
    feed.command("pause-arm", arm="a")
    feed.command("add-arm", arm="a", max_cost=2, key="x")
    feed.command("add-arm", arm="a", max_cost=1)
    feed.restart()
    assert arms("x") == arms("new") == {"b"}
    feed.command("resume-arm", arm="a", key="x")
    assert ("a" in arms("x"), arms("new")) == (True, {"b"})
    feed.command("pause-arm", arm="c")
    assert "there is no arm 'c'" in feed.dead_letters[0].message


@pytest.mark.usefixtures("each_policy")
@pytest.mark.parametrize("shards", [1, 2])
def test_a_misspelt_key_cannot_pass_the_cap_on_all_keys(shards):
    feed = BudgetFeed(key_field="site", shards=shards, spending={"total_budget": 12, "renew_interval": "1d"})
    for _ in range(2):
        statuses = Counter()
        for n, site in enumerate(["F", "f", "F ", "x", "y", "z"] * 5, len(feed.records)):
            statuses[(decision := feed.request(n, site=site)).status] += 1
            if decision.arm:
                feed.outcome(n, site=site, reward=1, cost=1)
            if n % 7 == 0:
                feed.restart()
        assert (statuses, feed.totals().spent) == ({"granted": 12, "exhausted": 18}, 12_000_000)
        feed.wait(86_400)


@pytest.mark.parametrize("case", [{}, {"dear_arm": True, "cost_delay": 600_000}, {"total_budget": 400}])
def test_even_pacing_spends_the_budget_in_step_with_the_traffic(case):
    spent, gaps = paced_days(np.random.default_rng(0), days=2, daily=1800, budget=400, **case)
    assert (min(spent) >= 0.98, gaps[1] < 0.05) == (True, True), (spent, gaps)


def test_pacing_holds_back_a_flood_and_carries_forward_what_is_unspent():
    def flood():
        feed.apply([feed.record(REQUESTS, {"id": len(feed.records)}) for _ in range(100)])
        return feed.money()[2]

    feed = BudgetFeed(budget=100, spending={"pacing": "even", "renew_interval": "1000s"})
    assert (flood(), feed.decisions[-1].status, feed.counts["paced"]) == (1, "wait", 99)
    feed.restart()
    feed.wait(500)
    assert 50 <= flood() <= 55


def test_pacing_that_is_turned_on_within_a_period_spreads_what_is_left():
    feed = BudgetFeed(budget=100, spending={"renew_interval": "1000s"})
    feed.wait(500)
    for n in range(50):
        feed.outcome(feed.request(n).id, reward=0, cost=1)
    feed.configure(spending={"renew_interval": "1000s", "pacing": "even"})
    assert feed.request("first").status == "granted"
    feed.restart()
    feed.wait(250)
    feed.apply([feed.record(REQUESTS, {"id": n}) for n in range(100, 200)])
    assert 25 <= feed.money()[2] <= 28


def test_a_pipeline_keeps_its_policy_until_another_is_named_and_then_its_learning():
    feed = BudgetFeed(budget=1000, spending={"policy": "published"})
    run(feed, 100, clicks({"a": 0.1, "b": 0.6}, False))
    feed.configure(spending={})
    assert feed.request("open", eligible=["gold"]).propensity is None
    known = feed.account().policy.estimates()["b"]
    feed.configure(spending={"policy": "campaign"})
    feed.restart()
    assert feed.account().policy.estimates()["b"].mean_reward == pytest.approx(known.mean_reward)
    assert (feed.request("new").arm, feed.decisions[-1].propensity) == ("b", 1)
    feed.outcome("open", reward=1, cost=0.5)
    assert feed.account().policy.estimates()["b"].observations == known.observations + 1
    for policy in ("published", "campaign"):
        feed.configure(spending={"policy": policy})
    feed.outcome("new", reward=1, cost=0.5)
    assert (feed.reasons, feed.account().policy.estimates()["b"].observations) == ([], 0)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('pacing = "even"', "give a renew_interval"),
        ('pacing = "evenly"', "pacing"),
        ('reward_wait = "soon"', "reward_wait is 'soon'"),
        ("total_budget = -1", "total_budget is -1"),
        ("randomise = 10", "randomise"),
        ('policy = "published", randomise = 0.1', "has no reward_wait"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, line, message):
    text = f'[pipelines.ads]\nmodel = "omega-ucb"\nbudget = 1\narms.a.max_cost = 1\nspending = {{ {line} }}'
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "c.toml")
