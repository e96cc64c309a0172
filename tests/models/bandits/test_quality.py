import numpy as np
import pytest

from tests.models.bandits.instances import delayed_regret, ten_arm_regrets
from tests.models.bandits.laws import GradedArms, simulate
from thalweg.models.bandits.omega_ucb import OmegaUcb


@pytest.mark.parametrize(
    ("policy", "rho", "runs", "bernoulli", "beta"),
    [
        ("omega-ucb", 0.25, 500, 151, 148),
        ("omega-star-ucb", 0.25, 500, 151, 84.8),
        ("omega-star-ucb", 1, 100, 354, 150),
        ("bts", 0.25, 200, 180, 180),
        ("budget-ucb", 0.25, 20, 629, 632),
        ("ucb-sc-plus", 0.25, 100, 239, 238),
        ("ucb-b2", 0.25, 20, 955, 956),
    ],
)
def test_regret_on_ten_arms_is_within_a_tenth_of_an_independent_measurement(
    policy, rho, runs, bernoulli, beta
):
    found = [ten_arm_regrets(draws, policy, runs, rho).mean() for draws in ("Bernoulli", "Beta")]
    assert found == pytest.approx([bernoulli, beta], rel=0.1)


@pytest.mark.parametrize(
    ("policy", "expected"), [("m-ucb", 285), ("c-ucb", 299), ("i-ucb", 333), ("b-greedy", 276)]
)
def test_the_near_greedy_baselines_sometimes_lock_onto_a_worse_arm(policy, expected):
    regrets = ten_arm_regrets("Bernoulli", policy, 1000)
    assert regrets.mean() == pytest.approx(expected, abs=50)  # three standard errors of the difference
    assert regrets.max() > 800


def test_five_levels_are_drawn_with_their_probabilities():
    arms = GradedArms.from_levels(np.array([[[0.1, 0, 0.2, 0.3, 0.4]], [[0.5, 0.3, 0.1, 0, 0.1]]]))
    run = simulate(arms, "omega-ucb", 20_000, np.random.default_rng(0))
    assert arms.means.ravel() == pytest.approx([0.725, 0.225])
    assert [run.reward, run.spent] / run.pulls == pytest.approx([0.725, 0.225], rel=0.02)


def test_outcomes_a_hundred_decisions_late_add_little_regret():
    rng = np.random.default_rng(0)
    regrets = [delayed_regret(OmegaUcb(range(10), seed=seed), "Beta", 100, rng) for seed in range(10)]
    assert np.mean(regrets) < 110


def test_the_variance_floor_saves_an_arm_that_rarely_pays_much():
    def abandoned(floor, seed):
        bandit = OmegaUcb(["rare", "steady"], variance_floor=floor)
        for jackpot in np.random.default_rng(seed).random(2000) < 0.03:
            arm = bandit.choose()
            bandit.learn(arm, 0.06 if arm == "steady" else 1 if jackpot else 0.05, 0.5)
        return bandit.estimates()["rare"].observations < 50

    assert sum(abandoned(0, seed) for seed in range(20)) >= 3
    assert not any(abandoned(0.05, seed) for seed in range(20))


def test_a_discount_follows_an_arm_that_becomes_the_best():
    def pulls_after_the_change(discount):
        bandit, pulls = OmegaUcb(["a", "b"], discount=discount), 0
        for decision in range(10_000):
            arm, changed = bandit.choose(), decision >= 8000
            bandit.learn(arm, 0.5 if arm == "a" else 0.9 if changed else 0.1, 0.5)
            pulls += changed and arm == "b"
        return pulls

    assert pulls_after_the_change(0.995) > 1700
    assert pulls_after_the_change(1) < 300
