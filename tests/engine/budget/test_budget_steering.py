from datetime import UTC, datetime

import pytest

from tests.support.budget_feed import CONTROL, START, BudgetFeed
from thalweg.schemas import ConfigError, load_config
from thalweg.workers.engine.core.framing import shard_of

pytestmark = pytest.mark.usefixtures("each_policy")

KEYED = {"key_field": "site", "shards": 3}


def spend(feed, name, cost=1, **key):
    decision = feed.request(name, **key)
    if decision.arm:
        feed.outcome(name, reward=1, cost=cost, **key)
    return decision


def test_each_key_has_its_own_budget_and_ids():
    feed = BudgetFeed(budget=1, spending={"budgets": {"big": 3, "7": 0}}, **KEYED)
    granted = {site: sum(bool(spend(feed, n, site=site).arm) for n in range(5)) for site in ("big", "x", 7)}
    assert granted == {"big": 3, "x": 1, 7: 0}


def test_a_key_past_the_limit_gets_no_budget():
    feed = BudgetFeed(key_field="site", max_keys=1)
    assert [bool(feed.request(1, site=site)) for site in "xy"] == [True, False]
    feed.command("top-up", amount=1, key="z")
    assert (feed.reasons, feed.totals().budget) == (["too_many_keys"] * 2, 10_000_000)


def test_keys_without_money_leave_room_for_those_that_have_some():
    feed = BudgetFeed(budget=0, key_field="site", max_keys=2, spending={"budgets": {"listed": 1}})
    assert [feed.request(1, site=site).status for site in "xyz"] == ["exhausted"] * 3
    feed.outcome(1, site="x", cost=1)
    feed.restart()
    feed.command("top-up", amount=1, key="z")
    assert [feed.request(2, site=site).status for site in ("listed", "z")] == ["granted"] * 2
    assert feed.reasons == ["not_granted"]


def test_an_outcome_under_the_wrong_key_names_that_key():
    feed = BudgetFeed(**KEYED)
    feed.request(1, site="x")
    feed.outcome(1, site="y", cost=1)
    assert "no decision with this id and the key 'y'" in feed.dead_letters[0].message


def test_a_top_up_reaches_one_key_once():
    feed = BudgetFeed(budget=0, **KEYED)
    assert shard_of("y", 3) != 0
    feed.command("top-up", key="y", amount="1.5", id="invoice-1")
    feed.restart()
    feed.command("top-up", key="y", amount="1.5", id="invoice-1")
    feed.command("top-up", amount=1)
    assert [spend(feed, n, site="y").status for n in range(2)] == ["granted", "exhausted"]
    assert (feed.totals().keys, feed.totals().budget) == (1, 1_500_000)
    assert [letter.message for letter in feed.dead_letters] == [
        "top-up 'invoice-1' has been applied already",
        "each site has its own budget: a top-up needs its key",
    ]


def test_lowering_the_budget_below_what_is_spent_stops_grants_and_takes_nothing_back():
    feed = BudgetFeed()
    spend(feed, 0), spend(feed, 1), feed.request(2)
    feed.command("top-up", amount=1)
    feed.configure(budget=0.5)
    assert (feed.money(), feed.request(3).status) == ((1.5, 2, 1), "wait")
    assert (feed.totals().left, feed.totals().over_budget) == (0, 1_500_000)
    feed.configure(budget=3)
    assert [feed.request(n).status for n in (4, 5)] == ["granted", "wait"]


def test_a_shorter_wait_applies_to_open_decisions():
    feed = BudgetFeed()
    feed.request(0)
    feed.wait(30)
    feed.configure(spending={"outcome_wait": "10s"})
    assert feed.money() == (10, 1, 0)


def renewing(wait, **settings):
    """The budget renews 40 s after the start, and then every 100 s."""
    anchor = datetime.fromtimestamp(START / 1000 + 940, UTC)
    return BudgetFeed(
        spending={"renew_interval": "100s", "renew_from": anchor, "outcome_wait": wait}, **settings
    )


def test_renewal_forgets_what_was_spent_but_not_what_is_reserved_or_learned():
    feed = renewing("1h", budget=2)
    spend(feed, 0), feed.request(1)
    feed.command("top-up", amount=0.5)
    feed.wait(39.999)
    feed.restart()
    assert feed.money() == (2.5, 1, 1)
    feed.wait(0.001)
    assert feed.money() == (2, 0, 1)
    feed.outcome(1, reward=1, cost=0.5)
    assert (feed.money(), feed.totals().spent_ever) == ((2, 0.5, 0), 1_500_000)
    assert feed.account().policy.estimates()["a"].observations == 1


def test_a_top_up_outlives_renewal_only_to_cover_open_reservations():
    feed = renewing("1h", budget=1)
    feed.command("top-up", amount=9)
    for n in range(3):
        feed.request(n)
    feed.wait(40)
    assert feed.money() == (3, 0, 3)


@pytest.mark.parametrize(("wait", "spent"), [("139999ms", 0), ("140s", 1)])
def test_a_deadline_is_charged_to_its_own_period_however_the_clock_jumps(wait, spent):
    feed = renewing(wait)
    feed.request(0)
    feed.wait(200)
    assert (feed.money(), feed.totals().spent_ever) == ((10, spent, 0), 1_000_000)


def test_a_new_arm_is_pulled_next_and_a_retired_one_still_settles():
    feed = BudgetFeed()
    spend(feed, 0), spend(feed, 1)
    feed.command("add-arm", arm="c", max_cost="2.5", max_reward=10)
    decision = feed.request(2)
    assert (decision.arm, decision.reserved) == ("c", "2.5")
    for arm in "abc":
        feed.command("retire-arm", arm=arm)
    feed.restart()
    feed.outcome(2, reward=1, cost=2)
    assert (feed.money(), feed.request(3).status, feed.reasons) == ((10, 4, 0), "exhausted", [])


def test_an_open_decision_keeps_its_reservation_when_the_price_changes():
    feed = BudgetFeed()
    feed.request(0)
    feed.command("add-arm", arm="a", max_cost=5)
    feed.outcome(0, reward=1, cost=2)
    assert (feed.money(), feed.alerts[0].reserved) == ((10, 2, 0), "1")


def test_of_commands_and_the_configuration_the_later_change_to_an_arm_holds():
    def prices(key):
        return {name: arm.price_text for name, arm in feed.account(key).arms.items()}

    feed = BudgetFeed(**KEYED)
    feed.command("add-arm", arm="own", max_cost=2, key="y")
    feed.command("add-arm", arm="all", max_cost=3)
    feed.command("retire-arm", arm="a")
    feed.restart()
    feed.configure(budget=20)
    assert prices("y") == {"b": "1", "own": "2", "all": "3"}
    assert prices("new") == {"b": "1", "all": "3"}
    feed.configure(arms={"a": {"max_cost": 4}})
    assert prices("y") == {"own": "2", "all": "3", "a": "4"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ({"command": "top-up"}, "needs the field 'amount'"),
        ({"command": "top-up", "amount": 0}, "more than that"),
        ({"command": "top-up", "amount": -1}, "negative"),
        ({"command": "top-up", "amount": 1, "arm": "a"}, "has no field 'arm'"),
        ({"command": "top-up", "amount": 1, "key": ""}, "key is empty"),
        ({"command": "top-up", "amount": 1, "key": "y", "id": ""}, "id is empty"),
        ({"command": "add-arm", "arm": "c", "max_cost": 1, "site": "y"}, "unknown field `site`"),
        ({"command": "add-arm", "arm": "c", "max_cost": 1, "min_cost": 2}, "min_cost is 2"),
        ({"command": "add-arm", "arm": "", "max_cost": 1}, "is empty"),
        ({"command": "retire-arm", "arm": "c"}, "there are: a, b"),
        ({"command": "retire-arm", "arm": "c", "key": "y"}, "there are: a, b"),
        ({"command": "freeze"}, "'freeze'"),
    ],
)
def test_a_wrong_command_is_one_dead_letter_and_changes_nothing(command, message):
    feed = BudgetFeed(**KEYED)
    feed.send(CONTROL, command)
    (letter,) = feed.dead_letters
    assert message in letter.message
    assert (feed.totals().keys, list(feed.account("y").arms)) == (0, ["a", "b"])


def test_the_number_of_arms_is_limited():
    feed = BudgetFeed(arms={str(n): {"max_cost": 1} for n in range(1000)})
    feed.command("add-arm", arm="0", max_cost=2)
    feed.command("add-arm", arm="more", max_cost=1)
    assert [letter.message for letter in feed.dead_letters] == ["the limit is 1,000 arms: retire one first"]


def test_an_arm_for_every_key_passes_over_a_key_that_is_at_the_limit():
    feed = BudgetFeed(arms={str(n): {"max_cost": 1} for n in range(999)}, **KEYED)
    feed.command("add-arm", arm="own", max_cost=1, key="y")
    feed.command("top-up", amount=1, key="x")
    feed.command("add-arm", arm="all", max_cost=1)
    feed.command("add-arm", arm="0", max_cost=2)
    feed.restart()
    arms = [feed.account(key).arms for key in ("y", "x", "new")]
    assert [(len(own), "all" in own, own["0"].price_text) for own in arms] == [
        (1000, False, "2"),
        (1000, True, "2"),
        (1000, True, "2"),
    ]
    assert feed.warnings == ["arm 'all' was not added for keys that are at the limit of 1,000 arms: y"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("budget = nan", "budget is nan"),
        ("budget = 0.0000001", "six decimal places"),
        ('budget = "1,000"', "decimal string"),
        ("arms = {}", "needs a budget, and arms"),
        ("arms.a = { max_cost = 0 }", "arms.a: max_cost is 0"),
        ("arms.a = { max_cost = 1, min_reward = nan }", "min_reward is nan"),
        ("arms.a = { cost = 1 }", "did you mean 'm.._cost'"),
        ("spending.rho = nan", "spending.rho"),
        ("spending.budgets.acme = 5", "needs a key_field"),
        ("spending.outcome_wait = 5", "with its unit"),
        ('spending.renew_interval = "1 month"', "renew_interval is '1 month'"),
        ("spending.renew_from = 2025-01-06T00:00:00Z", "needs a renew_interval"),
        ("spending.renew_from = 2025-01-06T00:00:00", "timezone"),
        ('spending = { renew_interval = "1d", renew_from = 0001-01-01T00:00:00+02:00 }', "in the year 1:"),
        ('drift = "kpca"', "no drift detector"),
        ('leaves = "majority"', "leaves does not go with"),
        ("max_pending_megabytes = 5", "max_pending_megabytes does not go with"),
        ('label_wait = "5s"', "label_wait does not go with"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, line, message):
    usual = ['model = "omega-ucb"', "budget = 1", "arms.a = { max_cost = 1 }"]
    lines = [given for given in usual if given[:4] != line[:4]]
    (tmp_path / "c.toml").write_text("\n".join(["[pipelines.ads]", *lines, line]))
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "c.toml")
