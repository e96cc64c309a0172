from pathlib import Path

import pytest

from tests.support.budget_feed import BudgetFeed
from thalweg.models import CampaignBandit, OmegaUcb
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.fixture(params=["v1-budget", "v2-budget"])
def samples(request):
    return Path(__file__).with_name(request.param)


def test_a_saved_bandit(samples):
    bandit = OmegaUcb.from_bytes((samples / "omega-ucb.model").read_bytes())
    a, b = bandit.estimates().values()
    assert (repr(bandit), bandit.outcomes_clipped) == ("OmegaUcb(['a', 'b'], rho=0.5)", 1)
    assert (a.observations, a.mean_reward, a.mean_cost) == (2, 0.5, 1.5)
    assert (b.pending, b.reward_interval) == (1, (-1, 1))
    bandit.add_arm("gone")
    assert bandit.estimates()["gone"].pending == 1


def test_a_saved_campaign_bandit():
    bandit = CampaignBandit.from_bytes(
        Path(__file__).with_name("v2-budget").joinpath("campaign.model").read_bytes()
    )
    bandit.learn(98, reward=1)
    assert bandit.choose(now=1000).arm == "a"
    assert bandit.estimates({"place": "y"})["a"].mean_reward > 0.8
    assert bandit.estimates()["a"].mean_reward == pytest.approx(0.51, abs=0.005)


def test_a_saved_ledger_of_the_campaign_policy():
    engine = Engine.restore(
        unpack_parts(Path(__file__).with_name("v2-budget").joinpath("ledger.state").read_bytes())
    )
    feed = BudgetFeed(key_field="site")
    feed.engines, feed.now, feed.offsets = [engine], engine.now, [100, 100, 100]
    assert (feed.money("y"), feed.account("new").paused) == ((12.5, 1.75, 1), {"b"})
    assert (feed.request("settled", site="y"), feed.request("next", site="y").status) == (None, "wait")
    for name, cost in [("half", 0.25), ("open", 0.125), ("expired", 0.5), ("settled", 1)]:
        feed.outcome(name, site="y", reward=1, cost=cost)
    assert (feed.money("y"), feed.totals().reward, engine.pending) == ((12.5, 1.875, 0), 4, 0)


@pytest.mark.parametrize("samples", ["v1-budget"], indirect=True)
def test_a_saved_ledger(samples):
    engine = Engine.restore(unpack_parts((samples / "ledger.state").read_bytes()))
    feed = BudgetFeed(key_field="site")
    feed.engines, feed.now, feed.offsets = [engine], engine.now, [100, 100, 100]
    assert (feed.money("y"), list(feed.account("new").arms)) == ((12.5, 1.75, 1), ["a", "b", "c"])
    assert feed.request("settled", site="y") is None
    feed.command("top-up", key="y", amount=2.5, id="once")
    for name, cost in [("half", 9), ("open", 0.125), ("expired", 3)]:
        feed.outcome(name, site="y", reward=1, cost=cost)
    assert (feed.money("y"), feed.counts["settled"], engine.pending) == ((12.5, 3.875, 0), 3, 0)
    feed.wait(86_400)
    assert feed.money("y") == (10, 0, 0)
    feed.configure()
    assert feed.request("as before", site="y", eligible=["gold"]).propensity is None
