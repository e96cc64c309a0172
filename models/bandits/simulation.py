"""Plays a policy against simulated arms until a budget is spent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from thalweg.models.bandits.baselines import B_GREEDY, BASELINES, BTS, fill_baseline_indices, thompson_choice
from thalweg.models.bandits.omega import COUNT, DECISIONS, choose, count_pull, leader, learn
from thalweg.models.bandits.policy import Policy
from thalweg.models.bandits.settings import BanditSettings, Ranges
from thalweg.models.core.compiled import Floats, kernel, kernel_with

OMEGA_POLICIES = ("omega-star-ucb", "omega-ucb")
POLICIES = (*OMEGA_POLICIES, *BASELINES)
_OMEGA = -1
_INDICES_PER_CALL = 2_000_000  # between calls, Python can show progress and take a Ctrl-C


@dataclass(frozen=True)
class SimulatedArms:
    """Independent rewards and costs, each 0 or 1."""

    means: Floats  # the rewards, then the costs, by arm

    @classmethod
    def bernoulli(cls, rewards: ArrayLike, costs: ArrayLike) -> Self:
        return cls(np.array([rewards, costs], np.float64))

    @property
    def regrets(self) -> Floats:
        """What a pull of each arm loses, on average, against spending as much on the best arm."""
        rewards, costs = self.means
        ratios = rewards / costs
        return np.asarray(costs * (ratios.max() - ratios))


@dataclass(frozen=True)
class Run:
    pulls: Floats  # by arm
    regret: float
    reward: float
    spent: float


def simulate(
    arms: SimulatedArms,
    policy: str,
    budget: float,
    rng: np.random.Generator,
    settings: BanditSettings = BanditSettings(),  # noqa: B008 (it is frozen)
    on_progress: Callable[[float], None] = lambda spent: None,
) -> Run:
    """Pull while the budget covers the largest cost, 1. Every arm's mean cost must be above 0."""
    n_arms = arms.means.shape[1]
    settings = msgspec.structs.replace(
        settings, estimate_variance=policy != "omega-ucb", seed=int(rng.integers(2**53))
    )
    bandit = Policy(settings, dict.fromkeys(map(str, range(n_arms)), Ranges()))
    code = _OMEGA if policy in OMEGA_POLICIES else BASELINES.index(policy)
    world = (arms.means, float(arms.means[1].min()), rng)
    reward = spent = 0.0
    while spent + 1 <= budget:
        reward, spent = _play(code, bandit.header, bandit.table, *world, float(budget), reward, spent)
        on_progress(spent)
    pulls = bandit.table[COUNT]
    return Run(pulls, float(pulls @ arms.regrets), reward, spent)


@kernel
def _play(
    policy: int,
    header: Floats,
    table: Floats,
    means: Floats,
    least_cost: float,
    rng: np.random.Generator,
    budget: float,
    earned: float,
    spent: float,
) -> tuple[float, float]:
    for _ in range(_INDICES_PER_CALL // table.shape[1]):
        if spent + 1 > budget:
            break
        arm = pull(policy, header, table, least_cost, rng)
        reward = np.float64(rng.random() >= 1 - means[0, arm])
        cost = np.float64(rng.random() >= 1 - means[1, arm])
        earned += reward
        spent += cost
        if policy == BTS:
            reward, cost = np.float64(rng.random() < reward), np.float64(rng.random() < cost)
        learn(header, table, arm, reward, cost)
    return earned, spent


@kernel_with(inline="always")
def pull(policy: int, header: Floats, table: Floats, least_cost: float, rng: np.random.Generator) -> int:
    n_arms = table.shape[1]
    if policy == _OMEGA:
        return choose(header, table, 1.0)
    if policy == BTS:
        arm = thompson_choice(table, rng)
    elif header[DECISIONS] < n_arms:
        arm = int(header[DECISIONS])
    elif policy == B_GREEDY and rng.random() * header[DECISIONS] < n_arms:
        arm = int(rng.random() * n_arms)
    else:
        fill_baseline_indices(policy, header, table, least_cost)
        arm = leader(header, table, 1.0)
    count_pull(header, table, arm)
    return arm
