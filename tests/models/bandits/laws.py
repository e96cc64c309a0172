"""Arms whose outcomes lie between 0 and 1, as in the paper. The product simulates only Bernoulli ones."""

from dataclasses import dataclass

import msgspec
import numpy as np

from thalweg.models.bandits import simulation
from thalweg.models.bandits.baselines import BASELINES, BTS
from thalweg.models.bandits.omega import COUNT, learn
from thalweg.models.bandits.policy import Policy
from thalweg.models.bandits.settings import BanditSettings, Ranges
from thalweg.models.bandits.simulation import Run, SimulatedArms, pull
from thalweg.models.core.compiled import Floats, kernel


@dataclass(frozen=True)
class GradedArms(SimulatedArms):
    laws: Floats  # the two shapes of a Beta law, or the cumulative probabilities of evenly spaced levels
    beta: bool

    @classmethod
    def from_levels(cls, probabilities):
        means = probabilities @ np.linspace(0, 1, probabilities.shape[2])
        return cls(means, np.ascontiguousarray(probabilities.cumsum(axis=2)), beta=False)

    @classmethod
    def from_shapes(cls, shapes):
        return cls(shapes[..., 0] / shapes.sum(axis=2), np.ascontiguousarray(shapes), beta=True)


def simulate(arms, policy, budget, rng, settings=BanditSettings()):  # noqa: B008 (it is frozen)
    """The product's `simulate`, for graded arms too."""
    if not isinstance(arms, GradedArms):
        return simulation.simulate(arms, policy, budget, rng, settings)
    seed = int(rng.integers(2**53))
    settings = msgspec.structs.replace(settings, estimate_variance=policy != "omega-ucb", seed=seed)
    bandit = Policy(settings, dict.fromkeys(map(str, range(arms.means.shape[1])), Ranges()))
    code = BASELINES.index(policy) if policy in BASELINES else simulation._OMEGA
    world = arms.laws, arms.beta, float(arms.means[1].min()), rng
    reward, spent = _play(code, bandit.header, bandit.table, *world, float(budget))
    pulls = bandit.table[COUNT]
    return Run(pulls, float(pulls @ arms.regrets), reward, spent)


@kernel
def _play(policy, header, table, laws, beta, least_cost, rng, budget):
    earned = spent = 0.0
    while spent + 1 <= budget:
        arm = pull(policy, header, table, least_cost, rng)
        reward, cost = _draw(laws[0, arm], beta, rng), _draw(laws[1, arm], beta, rng)
        earned += reward
        spent += cost
        if policy == BTS:
            reward, cost = np.float64(rng.random() < reward), np.float64(rng.random() < cost)
        learn(header, table, arm, reward, cost)
    return earned, spent


@kernel
def _draw(law, beta, rng):
    if beta:
        return rng.beta(law[0], law[1])
    uniform, passed = rng.random(), 0
    for level in range(len(law) - 1):
        passed += uniform >= law[level]
    return passed / (len(law) - 1)
