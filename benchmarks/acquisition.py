"""UFODT: what its decisions cost, how often they are right, and its speed.

Every row is decided with the features that the model chose to buy, and only then learned.
"""

import argparse
import time
from itertools import product

import numpy as np
from sklearn.datasets import load_wine
from threadpoolctl import threadpool_limits

from benchmarks.acquisition_rules import show_heart, show_thyroid
from tests.models.acquisition import streams
from tests.models.acquisition.reference import Reference
from tests.support.data import require_data
from thalweg.models.acquisition.ufodt import Ufodt
from thalweg.models.drift.errors import ErrorDetector

POLICIES = ["ec2", "ig", "us", "random"]
METHODS = ["plan", "ec2"]
SIMULATED = ["eight copies of a feature", "a shared disturbance", "a narrow band", "two thresholds"]
SIMULATED += ["twelve weak features", "a panel"]
RUNS = 10
STAGGER_RUNS = 20


def show_stagger() -> None:
    print(f"\nStagger, {STAGGER_RUNS} runs of 180 cases, the published method with discount 0.05")
    print(f"{'policy':8}{'reads':>8}{'published':>11}{'holdout':>9}{'holdout, no discount':>22}")
    for policy in POLICIES:
        (reads, holdout), (_, undiscounted) = (
            np.mean([streams.run_stagger(s, True, policy=policy, discount=d) for s in range(STAGGER_RUNS)], 0)
            for d in (0.05, 0)
        )
        published = streams.STAGGER_READS.get(policy, "")
        print(f"{policy:8}{reads:8.1f}{published:>11}{holdout:9.3f}{undiscounted:22.3f}", flush=True)


def measure(X, y, costs=None, **options) -> np.ndarray:
    """Means of: features read, cost, accuracy, balanced accuracy, and holdout accuracy.

    The last is that of the last fifth of the rows, given all their features before any is learned.
    """
    results = []
    for seed in range(RUNS):
        rows, labels = streams.shuffled(X, y, seed)
        model, split = Ufodt(costs, seed=seed, **options), len(y) * 4 // 5
        first = model.decide_then_learn(rows[:split], labels[:split])
        predicted = list(map(model.predict_one, rows[split:].to_dict("records"))) if costs is None else np.nan
        rest = model.decide_then_learn(rows[split:], labels[split:])
        decided = np.concatenate([first.labels, rest.labels])
        spending = (first.read.sum() + rest.read.sum()) / len(y), float(first.cost + rest.cost) / len(y)
        scores = np.mean(decided == labels), streams.balanced_accuracy(labels, decided)
        results.append((*spending, *scores, np.mean(predicted == labels[split:])))
    return np.mean(results, 0)


def show_policies() -> None:
    print(f"\nUnit costs, {RUNS} shuffles{'published method':>36}{'defaults':>26}")
    print(f"{'':30}" + f"{'reads':>8}{'accuracy':>9}{'holdout':>9}" * 2)
    tables = {name: streams.table(name) for name in ("led7", "zoo", "spect_heart", "congressional_voting")}
    numeric = {"breast_cancer": streams.breast_cancer(), "wine": load_wine(return_X_y=True, as_frame=True)}
    for name, (X, y) in (tables | numeric).items():
        types = dict.fromkeys(X if name in tables else (), "categorical")
        for policy in (*POLICIES, "plan"):
            line = f"{name:22}{policy:8}" + " " * 26 * (policy == "plan")
            for method in ({},) if policy == "plan" else (streams.PUBLISHED, {}):
                options = method | {"policy": policy, "feature_types": types}
                reads, _, accuracy, _, holdout = measure(X, y, **options)
                line += f"{reads:8.2f}{accuracy:9.3f}{holdout:9.3f}"
            print(line, flush=True)


def show_simulated() -> None:
    print(
        f"\n{'Simulated, 4,000 rows':30}" + "".join(f"{it + ': price':>14}{'accuracy':>10}" for it in METHODS)
    )
    for name in SIMULATED:
        X, y, options = streams.simulated(name, seed=1)
        figures = (measure(X, y, **options, policy=policy) for policy in METHODS)
        print(f"{name:30}" + "".join(f"{cost:14.2f}{accuracy:10.3f}" for _, cost, accuracy, *_ in figures))


def shifting(period: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulated: three of twelve features tell the class, and which ones changes after each period."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=20_000)
    shifts = np.array([rng.permutation([3, -2, 1.5] + [0] * 9) for _ in range(0, len(y), period)])
    return rng.normal(y[:, None] * shifts.repeat(period, axis=0)), y


def follow(
    X: np.ndarray, y: np.ndarray, policy: str, forget_on_drift: bool = False, discount: float = 0
) -> str:
    """As a pipeline does, it looks for an alarm after every 16 labels."""
    model, detector, errors, reads = Ufodt(policy=policy, discount=discount), ErrorDetector(), 0, 0
    size = 16 if forget_on_drift else len(y)
    for start in range(0, len(y), size):
        run = model.decide_then_learn(X[start : start + size], y[start : start + size])
        wrong = run.labels != y[start : start + size]
        if forget_on_drift and detector.update(wrong):
            model.forget()
        errors, reads = errors + wrong.sum(), reads + run.read.sum()
    return f"{1 - errors / len(y):11.3f}{reads / len(y):6.1f}"


def show_forgetting() -> None:
    variants = {f"discount {discount}": {"discount": discount} for discount in (0, 0.0005, 0.005, 0.05)}
    variants["forget_on_drift"] = {"forget_on_drift": True}
    print(f"\n{'Accuracy and reads under drift':32}" + "".join(f"{title:>17}" for title in variants))
    tables = {"simulated, no change": shifting(20_000)}
    tables |= {f"simulated, every {period:,}": shifting(period) for period in (5000, 1000)}
    for name in ("electricity", "noaa_weather", "occupancy"):
        X, y = streams.table(name)
        tables[name] = X.to_numpy(float), y
    for (name, table), policy in product(tables.items(), METHODS):
        figures = (follow(*table, policy, **options) for options in variants.values())
        print(f"{name:27}{policy:5}" + "".join(figures), flush=True)


def cpu_seconds(function, *arguments) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def show_speed() -> None:
    """The reference is given its thresholds. Its speed is steady, so it runs a tenth of the rows."""
    methods = {"plan": {}, "ec2": {"policy": "ec2"}, "published": streams.PUBLISHED}
    print(f"\n{'Cases per CPU-second, best of 3':34}" + "".join(f"{it:>11}" for it in (*methods, "NumPy")))
    rng, (X, y) = np.random.default_rng(0), streams.breast_cancer()
    picked = rng.integers(len(y), size=20_000)
    X, y = X.to_numpy()[picked], y[picked]
    tables = {"12 yes-or-no features": np.median(X[:, :12], 0) < X[:, :12]}
    for title, rows in (tables | {"12 numeric features": X[:, :12], "30 numeric features": X}).items():
        numeric, width, rows = rows.dtype == float, rows.shape[1], rows.astype(float)
        cuts = np.quantile(rows, np.arange(1, 10) / 10, axis=0).T if numeric else None
        times = [
            (
                *(cpu_seconds(Ufodt(**it).decide_then_learn, rows, y) / len(y) for it in methods.values()),
                cpu_seconds(Reference(width, 2, cuts=cuts).run, rows[:2000], y[:2000]) / 2000,
            )
            for _ in range(3)
        ]
        print(f"{title:34}" + "".join(f"{1 / each:11,.0f}" for each in np.min(times, 0)), flush=True)


def main() -> None:
    parts = {
        "stagger": show_stagger,
        "policies": show_policies,
        "thyroid": show_thyroid,
        "heart": show_heart,
        "simulated": show_simulated,
        "drift": show_forgetting,
        "speed": show_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    require_data()
    with threadpool_limits(1):
        for name, show in parts.items():
            if only in (None, name):
                show()


if __name__ == "__main__":
    main()
