"""What UFODT pays and gets at real prices, beside rules made of LightGBM models.

LightGBM is trained on rows whose every feature was bought, which is not in its bill. UFODT learns only from
what it buys, and its bill on the scored rows includes what it explores.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.model_selection import StratifiedKFold

from tests.models.acquisition import streams
from tests.models.acquisition.streams import THYROID_ERRORS
from thalweg.models.acquisition.ufodt import Ufodt

RUNS = 10
_THYROID_TRAINING = 3772
_SURE = 0.99
_HEART_CAP, _HEART_REFIT = 35, 20
# These beat LightGBM's defaults on heart and on TSH alone. In the rule of two steps its defaults win.
_SMALL_TREES = {"num_leaves": 6, "learning_rate": 0.05, "min_child_samples": 10}
_LOSSES = np.array([[THYROID_ERRORS[true].get(decided, 0) for decided in (1, 2, 3)] for true in (1, 2, 3)])


def lightgbm(X: pd.DataFrame, y: np.ndarray, **options) -> LGBMClassifier:
    return LGBMClassifier(n_jobs=1, verbose=-1, **options).fit(X, y)


def thyroid_rules(X: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> dict[str, tuple[np.ndarray, float]]:
    """Each rule's decisions and mean price. FTI is free once TT4 and T4U are bought."""
    costs = {name: float(cost) for name, cost in streams.thyroid_costs().items() if name != "FTI"}
    first, rest = costs["TSH"], sum(costs.values()) - costs["TSH"]
    alone = lightgbm(X[["TSH"]], y, class_weight="balanced", **_SMALL_TREES).predict(test[["TSH"]])
    chances = lightgbm(X[["TSH"]], y).predict_proba(test[["TSH"]])
    unsure = chances.max(axis=1) < _SURE
    decided = np.where(unsure, lightgbm(X, y, class_weight="balanced").predict(test), chances.argmax(1) + 1)
    return {
        "LightGBM on TSH": (alone, first),
        "LightGBM on TSH, then the rest if unsure": (decided, first + rest * unsure.mean()),
        "LightGBM on TSH, by least error cost": ((chances @ _LOSSES).argmin(axis=1) + 1, first),
    }


def show_thyroid() -> None:
    X, y = streams.table("thyroid_ann")
    costs = streams.thyroid_costs()
    derived = {
        "costs": {name: cost for name, cost in costs.items() if name != "FTI"},
        "derived": {"FTI": {"ratio": ["TT4", "T4U"]}},
    }
    variants = {
        "plan, cap 25": {"max_cost": 25},
        "plan": {},
        "plan, FTI derived": derived,
        "plan, uniform prior": {"class_prior": "uniform"},
        "plan, error costs": {"error_costs": THYROID_ERRORS},
        "ec2, uniform prior, cap 25": {"policy": "ec2", "class_prior": "uniform", "max_cost": 25},
        "ec2, uniform prior": {"policy": "ec2", "class_prior": "uniform"},
        "ec2": {"policy": "ec2"},
    }
    figures: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(RUNS):
        early = streams.shuffled(X[:_THYROID_TRAINING], y[:_THYROID_TRAINING], seed)
        test, truth = streams.shuffled(X[_THYROID_TRAINING:], y[_THYROID_TRAINING:], seed)
        results = {}
        for title, options in variants.items():
            model = Ufodt(**{"costs": costs} | options, seed=seed)
            model.decide_then_learn(*early)
            run = model.decide_then_learn(test, truth)
            results[title] = run.labels, float(run.cost) / len(truth)
        for title, (decided, price) in (results | thyroid_rules(*early, test)).items():
            total = price + _LOSSES[truth - 1, decided - 1].mean()
            figures.setdefault(title, []).append((price, streams.balanced_accuracy(truth, decided), total))
    heading = f"Thyroid's last {len(y) - _THYROID_TRAINING:,} rows, {RUNS} shuffles"
    print(f"\n{heading:44}{'price':>7}{'balanced':>10}{'lowest':>8}{'price + errors':>16}")
    for title, runs in figures.items():
        (price, balanced, total), lowest = np.mean(runs, 0), np.min(runs, 0)[1]
        print(f"{title:44}{price:7.2f}{balanced:10.3f}{lowest:8.3f}{total:16.2f}", flush=True)


def heart_rule(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """It is trained again on all the rows so far, every few rows. Before the first time it says "healthy"."""
    decided = np.zeros(len(y), bool)
    for start in range(_HEART_REFIT, len(y), _HEART_REFIT):
        part = slice(start, start + _HEART_REFIT)
        decided[part] = lightgbm(X[:start], y[:start], n_estimators=60, **_SMALL_TREES).predict(X[part])
    return decided


def cross_validated_heart_rule(X: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """Unlike the others it has no cold start: each fifth is decided by a model of the remaining rows."""
    decided = np.zeros(len(y), bool)
    for known, held in StratifiedKFold().split(X, y):
        model = lightgbm(X.iloc[known], y[known], n_estimators=60, **_SMALL_TREES)
        decided[held] = model.predict(X.iloc[held])
    return decided


def show_heart() -> None:
    (X, y), costs = streams.table("heart_cleveland"), streams.heart_costs()
    cheapest = sorted(costs, key=lambda name: float(costs[name]["cost"]))[:4]
    variants = {
        f"{policy}{f', cap {cap}' if cap else ''}": {"policy": policy, "max_cost": cap}
        for cap in (_HEART_CAP, None)
        for policy in ("plan", "ec2")
    }
    figures: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(RUNS):
        rows, truth = streams.shuffled(X, y > 0, seed)
        results = {}
        for title, options in variants.items():
            run = Ufodt(costs, seed=seed, **options).decide_then_learn(rows, truth)
            results[title] = run.labels, float(run.cost) / len(truth)
        results["LightGBM on the four cheapest"] = heart_rule(rows[cheapest], truth), 4.0
        results["The same, cross-validated"] = cross_validated_heart_rule(rows[cheapest], truth), 4.0
        for title, (decided, price) in results.items():
            right = decided == truth
            figures.setdefault(title, []).append((price, right.mean(), right[len(right) // 2 :].mean()))
    print(f"\n{f'Heart, {RUNS} shuffles':44}{'price':>7}{'accuracy':>10}{'in the second half':>20}")
    for title, runs in figures.items():
        price, accuracy, later = np.mean(runs, 0)
        print(f"{title:44}{price:7.2f}{accuracy:10.3f}{later:20.3f}", flush=True)
