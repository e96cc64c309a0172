"""Writes a sample of the bandit's and the ledger's formats into a new folder under tests/formats.

Run it when a format number rises: python -m tests.formats.make_budget_samples tests/formats/vN-budget.
"""

import sys
from pathlib import Path

from tests.support.budget_feed import BudgetFeed
from thalweg.models import CampaignBandit, OmegaUcb
from thalweg.workers.engine.core.parts import pack_parts


def main(folder):
    folder.mkdir()
    bandit = OmegaUcb({"a": {"max_cost": 2}, "b": {"min_reward": -1}, "gone": {}}, rho=0.5)
    for _ in range(3):
        bandit.choose()
    for reward, cost in [(0.25, 1), (0.75, 3)]:
        bandit.learn("a", reward, cost)
    bandit.retire_arm("gone")
    (folder / "omega-ucb.model").write_bytes(bandit.to_bytes())

    campaign = CampaignBandit(["a", "b"], reward_wait=600, randomise=0.1)
    for now in range(100):
        choice = campaign.choose(
            context={"place": "xy"[now % 2], "age": now / 3, "n": now % 3}, eligible=["a"], now=now
        )
        campaign.learn(choice.number, reward=1 if now % 2 else None, cost=0.5)
    campaign.pause_arm("b")
    (folder / "campaign.model").write_bytes(campaign.to_bytes())

    spending = {"outcome_wait": "1m", "renew_interval": "1d", "total_budget": 100}
    feed = BudgetFeed(key_field="site", spending=spending)
    feed.command("top-up", key="y", amount=2.5, id="once")
    feed.command("add-arm", arm="c", max_cost=2)
    feed.request("expired", site="y")
    feed.wait(60)
    for name in ("settled", "half", "open"):
        feed.request(name, site="y")
    feed.outcome("settled", site="y", reward=1, cost=0.25)
    feed.outcome("half", site="y", cost=0.5)
    feed.configure(spending=spending | {"pacing": "even"})
    feed.command("pause-arm", arm="b")
    feed.request("paced", site="y", context={"place": "x"})
    (folder / "ledger.state").write_bytes(pack_parts(feed.engines[0].save(everything=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
