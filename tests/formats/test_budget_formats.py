from pathlib import Path

import pytest

from tests.support.budget_feed import BudgetFeed
from thalweg.models import OmegaUcb
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine


@pytest.fixture(params=["v1-budget"])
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
