"""Works out which simulation the flags of `thalweg simulate` ask for, and sums up its runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg.models.bandits import simulation
from thalweg.models.bandits.baselines import BASELINES
from thalweg.models.bandits.campaign.simulation import THOMPSON, ArmRow, Market, simulate_campaign
from thalweg.models.bandits.settings import CampaignSettings
from thalweg.models.bandits.simulation import OMEGA_POLICIES, POLICIES, Run
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError

_MAX_INDICES = 10**11
_MAX_CAMPAIGN_DECISIONS = 10**8
_MAX_CAMPAIGN_INDICES = 10**10


class Experiment:
    """Three columns of chances, without a delay, are the paper's experiment. All else is a campaign."""

    def __init__(
        self,
        rows: Sequence[ArmRow],
        policy: str,
        published: bool,
        costs: str | None,
        delay: int,
        rho: float | None,
        warnings: list[str],
    ) -> None:
        if policy not in (*POLICIES, THOMPSON):
            raise UsageError(f"--policy cannot be {policy!r}: {suggest(policy, (*POLICIES, THOMPSON))}")
        if (rho is not None or published) and policy not in OMEGA_POLICIES:
            flag = "--published" if published else "--rho"
            raise UsageError(f"{policy} has no {flag}: drop it, or choose {' or '.join(OMEGA_POLICIES)}")
        try:
            self._settings = CampaignSettings(
                estimate_variance=policy != "omega-ucb", rho=0.25 if rho is None else rho
            )
        except ValueError as error:
            raise UsageError(f"--{error}") from None
        could_be_chances = all(row.cost <= 1 for row in rows)
        if costs == "chances" and not could_be_chances:
            raise UsageError("a cost above 1 is no chance: leave out --costs chances")
        is_plain = not delay and all(row.cost and not row.segment and not row.start for row in rows)
        chances = costs == "chances" if costs else is_plain and could_be_chances
        self._as_in_paper = chances and is_plain and policy != THOMPSON
        if chances and not costs:
            warnings.append(
                "every cost is at most 1, so each is taken as the chance that a pull costs 1"
                + (", and the policy runs as published" if policy in OMEGA_POLICIES else "")
                + ". If they are prices, give --costs real; --costs chances silences this"
            )
        if len(segments := {row.segment for row in rows if row.segment}) == 1:
            warnings.append(
                f"every request is of the segment {segments.pop()!r}, since an empty segment means all of "
                "them. Name the other audiences in rows of their own"
            )
        if policy in BASELINES and not self._as_in_paper:
            raise UsageError(
                f"{policy} knows only costs that are chances, and no segment, start or delay: "
                f"choose {' or '.join((*OMEGA_POLICIES, THOMPSON))}"
            )
        self._published = policy in OMEGA_POLICIES and (published or self._as_in_paper)
        self._rows, self._policy, self._delay = rows, policy, delay
        self._market = Market(rows, chances)
        self.least_budget = min(ranges.max_cost for ranges in self._market.arms.values())

    def check_size(self, budget: float, runs: int) -> None:
        market = self._market
        if budget < self.least_budget:
            raise UsageError(
                f"--budget is {budget:g}, but one pull can cost {self.least_budget:g}: give at least that"
            )
        limit = _MAX_INDICES / len(market.arms)
        if not self._as_in_paper:
            limit = min(_MAX_CAMPAIGN_DECISIONS, _MAX_CAMPAIGN_INDICES / len(market.arms))
        first_start = min(row.start for row in self._rows)
        if (decisions := runs * (first_start + budget / market.cheapest)) > limit:
            cheapest = next(row.arm for row in self._rows if row.cost == market.cheapest)
            raise UsageError(
                f"at the cost of arm {cheapest!r} this could take {decisions:.1e} decisions, and the limit "
                f"for {len(market.arms):,} arms is {limit:.1e}: lower --budget or --runs"
            )

    def run(
        self, budget: float, runs: int, seed: int, show: Callable[[float], None]
    ) -> tuple[dict[str, Any], list[float]]:
        """Return the summary, and each run's regret."""
        rng, pulls = np.random.default_rng(seed), np.zeros(len(self._market.arms))
        totals: list[tuple[float, float, float]] = []
        for _ in range(runs):
            run = self._once(budget, rng, lambda spent: show((len(totals) + spent / budget) / runs))
            pulls += run.pulls
            totals.append((run.regret, run.reward, run.spent))
        regrets, rewards, spent = np.array(totals).T
        oracle_reward, best_arm = self._market.oracle(budget)
        return {
            "policy": self._policy,
            "published": self._published,
            "costs": "chances" if self._market.costs_are_chances else "real",
            "reward_delay": self._delay,
            "budget": budget,
            "runs": runs,
            "regret": float(regrets.mean()),
            "regret_standard_error": float(regrets.std(ddof=1) / runs**0.5) if runs > 1 else None,
            "median_regret": float(np.median(regrets)),
            "max_regret": float(regrets.max()),
            "reward": float(rewards.mean()),
            "oracle_reward": oracle_reward,
            "max_spent": float(spent.max()),
            "decisions": float(pulls.sum() / runs),
            "best_arm": best_arm,
            "pulls": dict(zip(self._market.arms, (pulls / runs).tolist(), strict=True)),
        }, regrets.tolist()

    def _once(self, budget: float, rng: np.random.Generator, show: Callable[[float], None]) -> Run:
        if self._as_in_paper:
            arms = simulation.SimulatedArms.bernoulli(*zip(*(row[1:3] for row in self._rows), strict=True))
            return simulation.simulate(arms, self._policy, budget, rng, self._settings, show)
        policy = THOMPSON if self._policy == THOMPSON else "published" if self._published else "campaign"
        return simulate_campaign(self._market, policy, budget, self._delay, rng, self._settings, show)
