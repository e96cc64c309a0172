"""Simulated arms that the tests and the benchmark share."""

from collections import deque

import numpy as np

from tests.models.bandits.laws import GradedArms, simulate
from thalweg.models.bandits.settings import BanditSettings
from thalweg.models.bandits.simulation import SimulatedArms

MEANS = np.array(
    [[0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.15, 0.1], [0.9, 0.7, 0.5, 0.6, 0.25, 0.5, 0.2, 0.4, 0.1, 0.3]]
)
BUDGET = 1000
TEN_ARMS = {
    "Bernoulli": SimulatedArms.bernoulli(*MEANS),
    "Beta": GradedArms.from_shapes(np.stack([10 * MEANS, 10 - 10 * MEANS], axis=2)),
}


def ten_arm_regrets(draws, policy, runs, rho=0.25):
    """Without a floor on the variance, as the authors have it."""
    rng, settings = np.random.default_rng(0), BanditSettings(rho=rho, variance_floor=0)
    return np.array([simulate(TEN_ARMS[draws], policy, BUDGET, rng, settings).regret for _ in range(runs)])


def delayed_regret(bandit, draws, delay, rng):
    """Spend the budget on the ten arms, which are named 0 to 9, with each outcome `delay` decisions late."""
    arms, pending = TEN_ARMS[draws], deque()
    losses = arms.regrets
    regret = spent = 0.0
    while True:
        if arm := bandit.choose(BUDGET - spent - len(pending)):
            pending.append(int(arm))
            regret += losses[int(arm)]
        elif not pending:
            return regret
        if arm is None or len(pending) > delay:
            oldest = pending.popleft()
            if draws == "Beta":
                reward, cost = (rng.beta(*law) for law in arms.laws[:, oldest].tolist())
            else:
                reward, cost = (rng.random() >= 1 - mean for mean in arms.means[:, oldest].tolist())
            bandit.learn(str(oldest), reward, cost)
            spent += cost
