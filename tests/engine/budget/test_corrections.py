"""Late rewards, corrections and declines under the campaign policy."""

import random

import pytest

from tests.support.budget_feed import BudgetFeed
from tests.support.campaigns import QuickFeed, play

ONE = {"arms": {"a": {"max_cost": 3}}}
MINUTE = {"outcome_wait": "1m"}


def known(feed, arm="a"):
    return feed.account().policy.estimates(feed.now)[arm]


@pytest.mark.parametrize("zero_first", [False, True])
def test_estimates_are_near_the_true_rates_long_before_any_deadline(zero_first):
    def outcomes(_, decision):
        yield 0, {"cost": 0.5} | ({"reward": 0} if zero_first else {})
        if generator.random() < rates[decision.arm]:
            yield 300_000 * generator.lognormvariate(0, 1), {"reward": 1}

    generator, rates = random.Random(0), {"a": 0.2, "b": 0.5}
    feed = QuickFeed(budget=10**6, spending={"reward_wait": "7d", "randomise": 1})
    play(feed, range(feed.now, feed.now + 3_000_000, 1000), lambda _: {}, outcomes)
    assert {arm: known(feed, arm).mean_reward for arm in rates} == pytest.approx(rates, rel=0.12)
    assert feed.account().policy.median_delay() == pytest.approx(300_000, rel=0.4)


def test_so_they_are_when_all_the_pulls_were_made_at_once():
    feed = QuickFeed(budget=10**6, **ONE)
    for n in range(200):
        feed.outcome(feed.request(n).id, cost=1)
    feed.wait(60)
    for n in range(0, 200, 10):
        feed.outcome(n, reward=1)
    assert known(feed).mean_reward == pytest.approx(0.1, rel=0.1)


def test_a_reward_of_0_and_then_1_counts_once():
    feed = BudgetFeed(**ONE)
    feed.request("r")
    for reward in (0, 1, 1):
        feed.outcome("r", reward=reward, cost=2)
        feed.restart()
    assert (feed.money(), feed.totals().reward) == ((10, 2, 0), 1)
    assert (known(feed).observations, known(feed).mean_reward, known(feed).mean_cost) == (1, 1, 2e6)
    assert feed.counts == {"granted": 1, "settled": 1, "corrections": 1, "outcomes_repeated": 1}


def test_a_cost_after_the_deadline_replaces_the_reservation_once():
    feed = BudgetFeed(**ONE, spending=MINUTE)
    feed.request("r")
    feed.wait(600)
    assert feed.money() == (10, 3, 0)
    for _ in range(2):
        feed.restart()
        feed.outcome("r", reward=1, cost="0.40")
    assert (feed.money(), feed.reasons) == ((10, 0.4, 0), [])
    assert (known(feed).observations, known(feed).mean_reward, known(feed).mean_cost) == (1, 1, 400_000)
    feed.wait(86_400)
    feed.outcome("r", cost=1)
    assert (feed.money(), feed.reasons) == ((10, 0.4, 0), ["late_outcome"])


def test_cost_and_reward_have_their_own_waits():
    feed = BudgetFeed(**ONE, spending=MINUTE | {"reward_wait": "3d"})
    feed.request("timely"), feed.request("late")
    feed.wait(60)
    assert (feed.money(), known(feed).pending) == ((10, 6, 0), 2)
    feed.wait(3 * 86_400 - 61)
    feed.outcome("timely", reward=1)
    feed.wait(1)
    feed.outcome("late", reward=1)
    feed.outcome("late", reward=1, cost=1)
    assert (feed.money(), known(feed).mean_reward, known(feed).pending) == ((10, 4, 0), 0.5, 0)
    assert (feed.reasons, feed.counts["rewards_late"]) == (["late_outcome"], 1)
    assert "only its cost counts" in feed.warnings[0]


@pytest.mark.parametrize("limits", [{"budget": 4}, {"budget": 100, "spending": {"total_budget": 4}}])
def test_raised_costs_cannot_overspend_and_the_rest_is_reported(limits):
    feed = BudgetFeed(**ONE, **limits)
    for n in range(10):
        feed.outcome(feed.request(n).id, reward=0, cost=0)
    feed.request("open")
    for n in range(10):
        feed.outcome(n, cost=3)
    feed.outcome("open", reward=0, cost=3)
    feed.restart()
    assert (feed.money()[1:], feed.totals().uncharged) == ((4, 0), 29_000_000)
    assert [(alert.kind, alert.uncharged) for alert in feed.alerts] == [
        ("uncharged", str(n)) for n in range(2, 30, 3)
    ]
    assert "raised to 3, which its budget cannot pay" in feed.warnings[0]
    feed.outcome(0, cost=0.25)
    assert (feed.money()[1], feed.totals().uncharged) == (4, 26_250_000)


@pytest.mark.parametrize("capped", [False, True])
def test_freed_money_pays_for_a_raised_cost_before_it_is_granted_again(capped):
    limits = {"budget": 100, "spending": {"total_budget": 30}} if capped else {"budget": 30}
    feed, other = BudgetFeed(**ONE, **limits, key_field="site"), "y" if capped else "x"
    feed.outcome(feed.request("r", site="x").id, site="x", reward=0, cost=0)
    for n in range(9):
        feed.request(n, site=other)
    feed.outcome("r", site="x", cost=24)
    for n in range(9):
        feed.restart()
        feed.outcome(n, site=other, reward=0, cost=0)
    statuses = [feed.request(n, site=other).status for n in range(10, 14)]
    assert statuses == ["granted", "granted", "wait", "wait"]
    assert feed.totals().spent + feed.totals().uncharged == 24_000_000


def test_a_top_up_pays_what_is_owed_and_a_renewal_leaves_it_uncharged():
    feed = BudgetFeed(**ONE, spending={"renew_interval": "1h"})
    feed.outcome(feed.request("r").id, reward=0, cost=1)
    feed.outcome("r", cost=20)
    feed.command("top-up", amount=4)
    assert (feed.money(), feed.totals().uncharged) == ((14, 14, 0), 6_000_000)
    assert feed.request("at once").status == "exhausted"
    feed.wait(3600)
    assert (feed.money(), feed.totals().uncharged) == ((10, 0, 0), 6_000_000)
    feed.outcome("r", cost=2)
    assert (feed.money(), feed.totals().uncharged, feed.totals().spent_ever) == ((10, 0, 0), 0, 2_000_000)


def test_a_refund_of_an_earlier_period_is_no_new_money():
    feed = BudgetFeed(**ONE, spending={"renew_interval": "1h"})
    feed.outcome(feed.request("r").id, reward=0, cost=2)
    feed.wait(3600)
    feed.outcome("r", cost=3)
    feed.outcome("r", cost=0.5)
    assert (feed.money(), feed.totals().spent_ever) == ((10, 0, 0), 500_000)


def test_a_decline_teaches_nothing_however_often_it_is_taken_back():
    feed = BudgetFeed(**ONE)
    feed.outcome(feed.request("kept", context={"x": "y"}).id, reward=0.5, cost=1)
    feed.request("r", context={"x": "y"})
    for _ in range(2):
        for _ in range(2):
            feed.outcome("r", declined=True)
        feed.restart()
        assert (feed.money(), feed.totals().reward) == ((10, 1, 0), 0.5)
        assert (known(feed).observations, known(feed).mean_reward, known(feed).mean_cost) == (1, 0.5, 1e6)
        feed.outcome("r", reward=1, cost=2)
        assert (feed.money(), feed.totals().reward) == ((10, 3, 0), 1.5)
        assert (known(feed).observations, known(feed).mean_reward, known(feed).mean_cost) == (2, 0.75, 1.5e6)
    assert (feed.counts["declined"], feed.counts["outcomes_repeated"]) == (2, 2)


def test_a_correction_across_a_change_of_min_reward_takes_back_what_was_learned():
    feed = BudgetFeed(arms={"a": {"max_cost": 1}})
    feed.outcome(feed.request(1).id, reward=0.5, cost=1)
    feed.outcome(feed.request(2).id, reward=-3, cost=1)  # learned as 0
    feed.request(3)
    feed.configure(arms={"a": {"max_cost": 1, "min_reward": -10}})
    assert known(feed).mean_reward == 0.25
    feed.outcome(2, reward=-2)
    feed.wait(3600)
    assert (known(feed).observations, known(feed).mean_reward) == pytest.approx((3, -0.5))


def test_a_retired_arms_outcomes_do_not_teach_its_namesake():
    feed = BudgetFeed(**ONE)
    feed.outcome(feed.request(1).id, reward=1, cost=1), feed.request(2)
    feed.command("retire-arm", arm="a")
    feed.command("add-arm", arm="a", max_cost=3)
    feed.outcome(1, declined=True)
    feed.outcome(2, reward=1, cost=2)
    assert (feed.money(), known(feed).observations, known(feed).mean_cost) == ((10, 2, 0), 0, None)


def test_settled_decisions_make_room_and_never_hold_up_a_request():
    feed = BudgetFeed(budget=100, max_pending=2, spending=MINUTE | {"reward_wait": "1d"})
    for n in range(6):
        feed.outcome(feed.request(n).id, cost=1)
        feed.wait(60)
    feed.outcome(0, reward=1)
    feed.outcome(5, reward=1)
    assert (feed.counts["rewards_abandoned"], feed.reasons, feed.totals().reward) == (4, ["late_outcome"], 1)
    assert "raise max_pending" in feed.warnings[0]


@pytest.mark.parametrize("restarts", [False, True])
def test_which_decision_makes_room_does_not_depend_on_a_restart(restarts):
    feed = BudgetFeed(**ONE, budget=100, max_pending=3)
    for n in range(4):
        feed.outcome(feed.request(n).id, reward=0, cost=1)
    feed.outcome(1, cost=2)
    if restarts:
        feed.restart()
    feed.outcome(feed.request(4).id, reward=0, cost=1)
    feed.outcome(1, cost=3)
    assert (feed.money(), feed.reasons) == ((100, 7, 0), [])


@pytest.mark.parametrize(("refusal", "error"), [({"declined": True}, 0.12), ({"reward": 0, "cost": 0}, 0.3)])
def test_refusals_of_one_arm_do_not_hide_the_silent_failures_of_another(refusal, error):
    def outcomes(_, decision):
        yield 0, refusal if decision.arm == "a" else {"cost": 0.5}
        if decision.arm == "b" and generator.random() < 0.3:
            yield 100_000 * generator.lognormvariate(0, 1), {"reward": 1}

    generator, feed = (
        random.Random(0),
        QuickFeed(budget=10**6, spending={"reward_wait": "7d", "randomise": 1}),
    )
    play(feed, range(feed.now, feed.now + 2_000_000, 1000), lambda _: {}, outcomes)
    assert known(feed, "b").mean_reward == pytest.approx(0.3, rel=error)
