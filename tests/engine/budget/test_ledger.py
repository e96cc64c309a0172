import math
import random
from collections import Counter

import msgspec
import pytest

from tests.support.budget_feed import OUTCOMES, REQUESTS, BudgetFeed
from thalweg.models import StateError
from thalweg.workers.engine.engine import Engine

pytestmark = pytest.mark.usefixtures("each_policy")
# The campaign policy takes corrections: see test_corrections.py.
first_value_counts = pytest.mark.parametrize("each_policy", ["published"], indirect=True)

MINUTE = {"outcome_wait": "1m"}


def test_a_flood_of_requests_and_then_hostile_outcomes(each_policy):
    feed = BudgetFeed(budget=100, arms={name: {"max_cost": 1} for name in "abcd"})
    feed.apply([feed.record(REQUESTS, {"id": n}) for n in range(1000)])
    assert Counter(decision.arm for decision in feed.decisions) == {**dict.fromkeys("abcd", 25), None: 900}
    assert [decision.status for decision in feed.decisions] == ["granted"] * 100 + ["wait"] * 900
    assert feed.money() == (100, 0, 100)

    for n in range(100):
        feed.outcome(n, reward=math.nan, cost=math.nan)
        feed.outcome(n, reward=1, cost=n % 2)
        feed.outcome(n, reward=1, cost=1 if each_policy == "published" else n % 2)
    feed.outcome("unknown", reward=1, cost=1)
    feed.outcome(500, reward=1, cost=1)
    feed.wait(7200)
    assert feed.money() == (100, 50, 0)
    assert feed.counts == {"granted": 100, "told_to_wait": 900, "settled": 100, "outcomes_repeated": 100}
    assert Counter(feed.reasons) == {"invalid_outcome": 100, "unknown_id": 1, "not_granted": 1}
    assert [known.observations for known in feed.account().policy.estimates().values()] == [25] * 4


def test_a_decision_on_the_wire(each_policy):
    feed = BudgetFeed(budget="0.25", arms={"a": {"max_cost": 0.25}})
    granted, refused = (msgspec.to_builtins(feed.request(n)) for n in (7, 8))
    assert granted.pop("event_id") != refused.pop("event_id")
    assert each_policy == "published" or granted.pop("propensity") == 1
    assert granted == {"id": "7", "key": None, "status": "granted", "arm": "a", "reserved": "0.25"}
    assert refused == {"id": "8", "key": None, "status": "wait", "arm": None, "reserved": "0"}


def test_tenths_add_up_exactly():
    feed = BudgetFeed(budget=3, arms={"a": {"max_cost": 0.3}})
    for n in range(11):
        feed.request(n)
        feed.outcome(n, reward=True, cost=0.1 + 0.2)
    assert (feed.money(), feed.alerts) == ((3, 3, 0), [])
    assert [decision.status for decision in feed.decisions] == ["granted"] * 10 + ["exhausted"]


def test_the_last_millionth_of_a_huge_budget_counts():
    feed = BudgetFeed(budget="999999999999.999999", arms={"a": {"max_cost": 10**9}})
    feed.apply([feed.record(REQUESTS, {"id": n}) for n in range(1000)])
    assert feed.counts == {"granted": 999, "told_to_wait": 1}
    feed.command("top-up", amount="0.000001")
    assert feed.request("last").status == "granted"


def test_what_is_too_little_for_the_best_arm_goes_to_a_cheaper_one():
    feed = BudgetFeed(budget=5, arms={"dear": {"max_cost": 3}, "cheap": {"max_cost": 1}})
    assert [feed.request(n).arm for n in range(4)] == ["dear", "cheap", "cheap", None]


def test_the_money_goes_to_the_arm_with_the_most_reward_for_its_cost():
    generator = random.Random(0)
    feed = BudgetFeed(budget=500, arms={"banner": {"max_cost": 1}, "video": {"max_cost": 4, "max_reward": 2}})
    means = {"banner": (0.3, 0.25), "video": (0.9, 2)}
    while (decision := feed.request(len(feed.decisions))).arm:
        reward, cost = (mean * generator.uniform(0, 2) for mean in means[decision.arm])
        feed.outcome(decision.id, reward=reward, cost=cost)
    assert feed.totals().reward > 0.9 * 500 * 0.3 / 0.25
    assert 499 < feed.money()[1] <= 500


@pytest.mark.parametrize(
    "setting", [{"model": "omega-ucb"}, {"rho": 2}, {"variance_floor": 0.5}, {"discount": 0.9}]
)
def test_each_setting_of_the_policy_reaches_it(setting):
    def pulls_of_the_worse(**settings):
        feed = BudgetFeed(budget=1000, **settings)
        for n in range(400):
            feed.outcome(n, reward=0.5 if feed.request(n).arm == "a" else 0.45, cost=0.5)
        return feed.totals().pulls["b"]

    changed = setting if "model" in setting else {"spending": setting}
    assert pulls_of_the_worse(**changed) > 1.2 * pulls_of_the_worse()


@first_value_counts
@pytest.mark.parametrize("order", [("reward", "cost"), ("cost", "reward")])
def test_reward_and_cost_may_come_apart_and_the_first_of_each_counts(order):
    feed = BudgetFeed()
    feed.request("r")
    first, second = order
    feed.outcome("r", **{first: "0.25"})
    feed.restart()
    assert feed.money() == ((10, 0.25, 0) if first == "cost" else (10, 0, 1))
    assert feed.account().policy.estimates()["a"].pending == 1
    feed.outcome("r", **{first: 0.75})
    feed.outcome("r", **{first: 0.75, second: 0.25})
    known = feed.account().policy.estimates()["a"]
    assert (feed.money(), known.mean_reward, known.mean_cost) == ((10, 0.25, 0), 0.25, 250_000)
    assert feed.counts == {"granted": 1, "settled": 1, "outcomes_repeated": 1}


def test_at_the_deadline_a_missing_reward_is_nothing_and_a_missing_cost_is_the_reservation():
    feed = BudgetFeed(arms={name: {"max_cost": 2} for name in "abc"}, spending=MINUTE)
    for name in "abc":
        feed.request(name)
    feed.outcome("b", reward=1)
    feed.outcome("c", reward=math.nan, cost=0.5)
    feed.wait(59.999)
    assert feed.money() == (10, 0.5, 4)
    feed.wait(0.001)
    assert feed.money() == (10, 4.5, 0)
    learned = [(arm.mean_reward, arm.mean_cost / 1e6) for arm in feed.account().policy.estimates().values()]
    assert learned == [(0, 2), (1, 2), (0, 0.5)]
    assert feed.counts == {"granted": 3, "settled_at_deadline": 3, "costs_assumed": 2}


def test_a_request_that_waited_for_a_worker_still_gets_the_whole_wait_for_its_outcome():
    feed = BudgetFeed(spending=MINUTE)
    feed.apply([feed.record(REQUESTS, {"id": name}) for name in ("unused", "silent")], feed.now + 600_000)
    feed.restart()
    feed.wait(659.999)
    feed.outcome("unused", reward=0, cost=0)
    assert (feed.money(), feed.reasons) == ((10, 0, 1), [])
    feed.wait(0.001)
    assert feed.money() == (10, 1, 0)


def test_an_overcharge_is_charged_in_full_and_alerted_on():
    feed = BudgetFeed()
    feed.request(1), feed.request(2)
    feed.outcome(1, reward=1, cost=12.5)
    feed.outcome(1, reward=1, cost=12.5)
    (alert,) = feed.alerts
    assert msgspec.structs.astuple(alert)[1:] == ("1", None, "overcharge", "a", "1", "12.5", "3.5", None)
    assert (feed.money(), feed.totals().overcharged) == ((10, 12.5, 1), 11_500_000)
    assert (feed.counts["overcharges"], feed.counts["outcomes_clipped"]) == (1, 1)
    assert feed.request(3).status == "wait"
    assert "cost 12.5, but max_cost reserved only 1" in feed.warnings[0]


def test_absurd_costs_can_be_saved_and_do_not_flood_the_log():
    feed = BudgetFeed(budget=100)
    feed.apply([feed.record(REQUESTS, {"id": n}) for n in range(50)])
    feed.apply([feed.record(OUTCOMES, {"id": n, "reward": 1e100, "cost": 10**12}) for n in range(50)])
    feed.restart()
    assert (feed.account().spent, len(feed.alerts), len(feed.warnings)) == (50 * 10**18, 50, 2)


@first_value_counts
def test_a_late_cost_is_charged_as_far_as_it_passes_the_reservation_and_else_is_a_dead_letter():
    feed = BudgetFeed(spending=MINUTE)
    feed.request("low"), feed.request("high"), feed.request("told")
    feed.outcome("told", cost=0.5)
    feed.wait(60)
    feed.restart()
    for name, cost in [("low", 0.1), ("high", 3), ("high", 4), ("told", 4)]:
        feed.outcome(name, reward=1, cost=cost)
    assert feed.money() == (10, 1 + 3 + 0.5, 0)
    assert [(alert.id, alert.arm, alert.cost) for alert in feed.alerts] == [("high", None, "3")]
    assert feed.reasons == ["late_outcome"] * 3
    assert "its reservation of 1" in feed.dead_letters[0].message


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"cost": -1},
        {"cost": "free"},
        {"cost": 1e13},
        {"reward": "nan", "cost": 1},
        {"reward": "1_0", "cost": 1},
        {"reward": 1e300, "cost": 1},
    ],
)
def test_an_unusable_outcome_leaves_its_decision_open(fields):
    feed = BudgetFeed()
    feed.request("r")
    feed.outcome("r", **fields)
    assert (feed.reasons, feed.money()) == (["invalid_outcome"], (10, 0, 1))
    feed.outcome("r", reward=0, cost=0)
    assert feed.money() == (10, 0, 0)


def test_an_outcome_before_its_request_does_not_settle_it():
    feed = BudgetFeed()
    feed.outcome("r", reward=1, cost=0)
    feed.request("r")
    assert (feed.reasons, feed.money()) == (["unknown_id"], (10, 0, 1))


def test_a_repeated_id_is_never_answered_again_until_it_is_forgotten():
    feed = BudgetFeed(budget=1, max_remembered_ids=3)
    feed.apply([feed.record(REQUESTS, {"id": name}) for name in ("granted", "granted", "waited", "waited")])
    feed.apply(
        [
            feed.record(OUTCOMES, {"id": "granted", "reward": 0, "cost": 0}),
            feed.record(REQUESTS, {"id": "granted"}),
        ]
    )
    feed.wait(10**6)
    assert (feed.request("granted"), feed.request("waited")) == (None, None)
    assert (len(feed.decisions), feed.counts["requests_repeated"]) == (2, 5)
    for n in range(4):
        feed.request(n)
    assert feed.request("granted").status == "wait"


def test_past_max_pending_requests_wait_and_no_reservation_is_dropped():
    feed = BudgetFeed(max_pending=2)
    assert [feed.request(n).status for n in range(3)] == ["granted", "granted", "wait"]
    feed.outcome(0, reward=0, cost=0)
    assert (feed.request(3).status, feed.counts["requests_overflowed"]) == ("granted", 1)


def test_a_snapshot_rewrites_only_the_accounts_and_decisions_that_changed(each_policy):
    feed = BudgetFeed(key_field="site")
    feed.apply([feed.record(REQUESTS, {"id": n, "site": n % 1000}) for n in range(5000)])
    feed.restart()
    feed.outcome(0, site=0, reward=1, cost=1)
    parts = feed.engines[0].save()
    changed = {"engine", "ledger", "accounts/0", "closed/0"} | (
        {"settled/1"} if each_policy == "campaign" else set()
    )
    assert {name for name, data in parts.items() if data} == changed


def test_parts_of_different_snapshots_are_refused():
    feed = BudgetFeed()
    feed.request(1)
    older = feed.engines[0].save(everything=True)
    feed.request(2)
    with pytest.raises(StateError, match="do not add up"):
        Engine.restore(feed.engines[0].save(everything=True) | {"accounts/0": older["accounts/0"]})


def test_a_restart_moves_no_deadline_after_the_wall_clock_has_stepped_back():
    def money(restart):
        feed = BudgetFeed(spending=MINUTE)
        feed.apply([feed.record(REQUESTS, {"id": "a"})], feed.now + 600_000)
        feed.wait(61)
        feed.apply([feed.record(REQUESTS, {"id": "b"})], feed.now)
        feed.outcome("a", reward=0, cost=0)
        if restart:
            feed.restart()
        feed.wait(100)
        return feed.money()

    assert money(restart=True) == money(restart=False)
