"""The eight policies that ω-UCB is compared with. They use its table, with every range [0, 1]."""

import math

import numpy as np

from thalweg.models.bandits.omega import COST, COUNT, DECISIONS, INDEX, MEAN, REWARD, VARIANCE, lean
from thalweg.models.core.compiled import Floats, kernel

BASELINES = ("bts", "m-ucb", "c-ucb", "i-ucb", "budget-ucb", "ucb-sc-plus", "ucb-b2", "b-greedy")
BTS, M_UCB, C_UCB, I_UCB, BUDGET_UCB, UCB_SC_PLUS, UCB_B2, B_GREEDY = range(len(BASELINES))


@kernel
def thompson_choice(table: Floats, rng: np.random.Generator) -> int:
    """BTS. The table must have been given only zeros and ones."""
    best, chosen = -1.0, 0
    for arm in range(table.shape[1]):
        n = table[COUNT, arm]
        rewards, costs = np.rint(n * table[REWARD + MEAN, arm]), np.rint(n * table[COST + MEAN, arm])
        ratio = rng.beta(1 + rewards, 1 + n - rewards) / rng.beta(1 + costs, 1 + n - costs)
        if ratio > best:
            best, chosen = ratio, arm
    return chosen


@lean
def fill_baseline_indices(policy: int, header: Floats, table: Floats, least_cost: float) -> None:
    """For all but BTS, once each arm has an outcome. `least_cost` is a lower bound on every mean cost."""
    log_rounds = math.log(header[DECISIONS])
    for arm in range(table.shape[1]):
        n, reward, cost = table[COUNT, arm], table[REWARD + MEAN, arm], table[COST + MEAN, arm]
        radius = math.sqrt(log_rounds / n)
        if policy == B_GREEDY:
            index = n * reward / (n * cost + 1e-10)
        elif cost == 0:
            index = np.inf
        elif policy == M_UCB:
            radius /= 16
            index = min(reward + radius, 1.0) / (cost - radius) if cost > radius else np.inf
        elif policy == C_UCB:
            index = (reward + radius / 8) / cost
        elif policy == I_UCB:
            index = reward / cost + radius / 4
        elif policy == BUDGET_UCB:
            radius *= math.sqrt(2)
            index = (
                reward + radius * (1 + min(reward + radius, 1.0) / max(cost - radius, least_cost))
            ) / cost
        elif policy == UCB_SC_PLUS:
            index = _tangent_index(reward, cost, math.log(header[DECISIONS] / n) / (2 * n))
        else:
            reward_radius = _bernstein_radius(table[REWARD + VARIANCE, arm], n, log_rounds)
            cost_radius = _bernstein_radius(table[COST + VARIANCE, arm], n, log_rounds)
            ratio = reward / max(cost, least_cost)
            stable = cost_radius < cost * 0.28 / 1.28
            index = ratio + 1.4 * (reward_radius + ratio * cost_radius) / cost if stable else np.inf
        table[INDEX, arm] = index


@lean
def _tangent_index(reward: float, cost: float, squared_radius: float) -> float:
    """The slope of the steepest line from the origin that touches a circle around (cost, reward)."""
    if cost * cost <= squared_radius:
        return np.inf
    turn = math.sqrt(squared_radius / (reward * reward + cost * cost - squared_radius))
    return (reward + turn * cost) / (cost - turn * reward)


@lean
def _bernstein_radius(variance: float, n: float, log_rounds: float) -> float:
    unbiased = variance * n / (n - 1) if n > 1 else 0.25
    confidence = 2.01 * log_rounds / n
    return math.sqrt(2 * unbiased * confidence) + 3 * confidence
