"""Budgeted bandits: the campaign policy of campaigns.py, and ω-UCB as published beside eight baselines.

The synthetic and advertising settings follow Heyden et al. (2024), who repeat each 100 times.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks import campaigns
from tests.models.bandits.instances import BUDGET, MEANS, TEN_ARMS, delayed_regret, ten_arm_regrets
from tests.models.bandits.laws import GradedArms, simulate
from tests.models.bandits.reference import play_bernoulli
from tests.support.data import DATA, ROOT
from thalweg.models.bandits.omega_ucb import OmegaUcb
from thalweg.models.bandits.simulation import OMEGA_POLICIES, POLICIES, SimulatedArms

PULLS_OF_THE_CHEAPEST = 150_000
ADVERTISEMENTS = DATA / "ads_campaign_shifted_rows.csv.gz"


def show_ten_arms() -> None:
    print(
        f"\nTen arms, 500 runs: mean regret ± standard error (median)\n{'':24}{'Bernoulli':>24}{'Beta':>24}"
    )
    for policy, rho in [("omega-star-ucb", 1), *((policy, 0.25) for policy in POLICIES)]:
        runs = [ten_arm_regrets(draws, policy, 500, rho) for draws in TEN_ARMS]
        cells = [f"{r.mean():.1f} ± {r.std(ddof=1) / len(r) ** 0.5:.1f} ({np.median(r):.0f})" for r in runs]
        print(f"{policy + (', ρ = 1' if rho == 1 else ''):24}{cells[0]:>24}{cells[1]:>24}")
    rng = np.random.default_rng(0)
    late = [
        np.mean([delayed_regret(OmegaUcb(range(10), seed=seed), draws, 100, rng) for seed in range(100)])
        for draws in TEN_ARMS
    ]
    print(f"{'ω*, 100 late, 100 runs':24}{late[0]:24.1f}{late[1]:24.1f}")


def show_speed() -> None:
    def microseconds(play: Callable[[], float]) -> float:
        def once() -> float:
            start = time.process_time()
            decisions = play()
            return 1e6 * (time.process_time() - start) / decisions

        return min(once() for _ in range(5))

    def call_from_python(star: bool) -> float:
        bandit = OmegaUcb(range(10), estimate_variance=star)
        for reward, cost in rng.random((20_000, 2)).tolist():
            bandit.learn(bandit.choose(), reward, cost)
        return 20_000

    def show(policy: str, star: bool) -> None:
        plain = microseconds(lambda: play_bernoulli(MEANS, BUDGET, rng, star=star).sum())
        compiled = microseconds(
            lambda: sum(simulate(arms, policy, BUDGET, rng).pulls.sum() for _ in range(50))
        )
        called = microseconds(lambda: call_from_python(star))
        print(
            f"{policy:24}{plain:10.1f}{compiled:12.3f}{plain / compiled:8.0f}"
            f"{called:12.2f}{plain / called:8.0f}"
        )

    rng, arms = np.random.default_rng(0), TEN_ARMS["Bernoulli"]
    print("\nCPU µs for a decision and its outcome, on the ten arms, best of five")
    print(f"{'':24}{'NumPy':>10}{'simulator':>12}{'times':>8}{'OmegaUcb':>12}{'times':>8}")
    for policy in OMEGA_POLICIES:
        show(policy, policy == "omega-star-ucb")


def synthetic(kind: str, n_arms: int, rng: np.random.Generator) -> SimulatedArms:
    if kind == "Bernoulli":
        return SimulatedArms.bernoulli(rng.random(n_arms), rng.uniform(0.01, 1, n_arms))
    if kind == "Beta":
        return GradedArms.from_shapes(rng.uniform(0, 5, (2, n_arms, 2)))
    weights = rng.random((2, n_arms, 5))
    return GradedArms.from_levels(weights / weights.sum(axis=2, keepdims=True))


def audiences() -> list[np.ndarray]:
    """The mean rewards and costs of a click, for each campaign and audience."""
    ads = pd.read_csv(ADVERTISEMENTS).query("spent > 0 and clicks >= total_conversion")
    ads["reward"] = (ads.total_conversion / ads.clicks).replace(0, 0.01)
    ads["cost"] = ads.spent / ads.clicks
    groups = [group[["reward", "cost"]] for _, group in ads.groupby(["campaign_id", "age", "gender"])]
    return [(0.99 * group / group.max()).to_numpy().T for group in groups if len(group) > 1]


def with_beta_draws(means: np.ndarray, rng: np.random.Generator) -> SimulatedArms:
    shares = np.stack([0.99 * means, 1 - 0.99 * means], axis=2)
    larger = rng.uniform(0, 5, (*means.shape, 1))
    return GradedArms.from_shapes(larger * shares / shares.max(axis=2, keepdims=True))


def compare(title: str, instances: list[SimulatedArms], rng: np.random.Generator) -> None:
    """Print each policy's mean regret, and the baselines that beat ω*."""
    regrets = {
        policy: np.array(
            [
                simulate(arms, policy, PULLS_OF_THE_CHEAPEST * arms.means[1].min(), rng).regret
                for arms in instances
            ]
        )
        for policy in POLICIES
    }
    print(f"{title:18}" + "".join(f"{runs.mean():12.0f}" for runs in regrets.values()))
    for measure in (np.mean, np.median):
        ours = measure(regrets["omega-star-ucb"])
        better = {name: measure(regrets[name]) for name in POLICIES[2:] if measure(regrets[name]) < ours}
        if better:
            named = ", ".join(f"{name} ({regret:.0f})" for name, regret in better.items())
            print(f"    by the {measure.__name__}, ω* ({ours:.0f}) loses to {named}", flush=True)


def show_settings(repetitions: int) -> None:
    rng = np.random.default_rng(0)
    print(
        f"\nMean regret over {repetitions} draws of the arms\n{'':18}"
        + "".join(f"{p[:11]:>12}" for p in POLICIES)
    )
    for kind in ("Bernoulli", "Five levels", "Beta"):
        for n_arms in (10, 50, 100):
            compare(f"{kind}, {n_arms}", [synthetic(kind, n_arms, rng) for _ in range(repetitions)], rng)
    if not ADVERTISEMENTS.exists():
        print("The advertisements are absent: set THALWEG_DATA to the folder of public streams.")
        return
    means, repeats = audiences(), max(repetitions // 10, 1)
    print(f"Ads: {len(means)} bandits, {sum(m.shape[1] for m in means)} arms; runs of each: {repeats}")
    compare("Ads, Bernoulli", [SimulatedArms.bernoulli(*m) for m in means * repeats], rng)
    compare("Ads, Beta", [with_beta_draws(m, rng) for m in means * repeats], rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, default=3, help="draws of each synthetic setting")
    parser.add_argument("--worlds", type=int, default=24, help="simulated weeks of advertising")
    parser.add_argument(
        "--logs", type=int, default=200, help="simulated logs to estimate other settings from"
    )
    parser.add_argument("--peers-python", default=str(ROOT / ".venv-peers/bin/python"))
    parts: dict[str, Callable[[], None]] = {
        "earnings": lambda: campaigns.show_earnings(arguments.worlds, arguments.peers_python),
        "scenarios": lambda: campaigns.show_scenarios(arguments.worlds),
        "pacing": campaigns.show_pacing,
        "coverage": lambda: campaigns.show_coverage(arguments.logs),
        "kernel": campaigns.show_speed,
        "speed": show_speed,
        "ten-arms": show_ten_arms,
        "paper": lambda: show_settings(arguments.repetitions),
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part]()
