"""The streams that UFODT's tests and its benchmark share."""

from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

from tests.support.data import DATA
from thalweg.models.acquisition.ufodt import Ufodt

# The method as published: no confidence floor, no forced exploration, and equally likely classes.
PUBLISHED = {"confidence": 0, "exploration": 0, "class_prior": "uniform"}
# A missed illness, a false alarm, and the wrong one of the two illnesses.
THYROID_ERRORS = {1: {2: 50, 3: 1000}, 2: {1: 50, 3: 1000}, 3: {1: 50, 2: 50}}
STAGGER_READS = {"ec2": 343.3, "ig": 350.6, "us": 477.0}
_STAGGER_ROWS = [
    {"circular": circular, "green": green, "medium": size == 1, "large": size == 2}
    for circular, green, size in product((False, True), (False, True), range(3))
]
_STAGGER_CONCEPTS = [
    lambda row: not (row["green"] or row["medium"] or row["large"]),
    lambda row: row["green"] or row["circular"],
    lambda row: row["medium"] or row["large"],
]


def shuffled(X, y, seed):
    order = np.random.default_rng(seed).permutation(len(y))
    return X.iloc[order], np.asarray(y)[order]


def table(name):
    X = pd.read_csv(DATA / f"{name}.csv.gz")
    return X.drop(columns="class"), X["class"].to_numpy()


def breast_cancer():
    return load_breast_cancer(return_X_y=True, as_frame=True)


def thyroid_costs():
    costs = pd.read_csv(DATA / "thyroid_ann_costs.csv", index_col=0, dtype=str)["cost"].map(Decimal).to_dict()
    return costs | {"FTI": costs["TT4"] + costs["T4U"]}


def heart_costs():
    costs = pd.read_csv(DATA / "heart_cleveland_costs.csv", index_col=0, dtype=str)
    return costs.drop(columns="delay").to_dict("index")


def simulated(name, count=4000, seed=0):
    """Return rows, labels and the arguments of `Ufodt` that go with them."""
    rng = np.random.default_rng(seed)
    y, z, u = rng.integers(2, size=count), rng.normal(size=(count, 12)), rng.random((count, 5))
    # One draw of blood for eight weak tests. None would pay for it alone.
    panel = {column: {"cost": 21, "group": "blood", "cost_if_group_paid": 1} for column in range(8)}
    X, y, options = {
        "eight copies of a feature": (
            np.c_[(1.5 * y + z[:, 0])[:, None] + 0.1 * z[:, 1:9], y + z[:, 9]],
            y,
            {},
        ),
        "a shared disturbance": (
            np.c_[1.5 * z[:, :1] + 0.3 * z[:, 1:3] + y[:, None] * [1, 0], z[:, 3:7]],
            y,
            {},
        ),
        "a narrow band": (u, abs(u[:, 0] - 0.5) < 0.13, {}),
        "two thresholds": (u, (u[:, 0] > 0.3) & (u[:, 1] > 0.4), {}),
        "twelve weak features": (z + 0.5 * y[:, None], y, {}),
        "a panel": (z[:, :8] + y[:, None], y, {"costs": panel}),
    }[name]
    return pd.DataFrame(X), y, options


def run_stagger(seed, holdout=False, **options):
    """Return the features read in 180 cases, and the accuracy on all 12 possible rows after each fifth."""
    rng, reads, scores = np.random.default_rng(seed), 0, []
    # Even priors only tell the model that there are two classes, as the published one knows.
    priors = {"green": {label: {False: 1, True: 1} for label in (False, True)}}
    model = Ufodt(**PUBLISHED | options, priors=priors, seed=seed)
    for concept in _STAGGER_CONCEPTS:
        for number, row in enumerate(rng.choice(_STAGGER_ROWS, 60), 1):
            case = model.decide(row)
            model.learn_one(case.values, concept(row))
            reads += len(case.read)
            if holdout and number % 5 == 0:
                scores += [model.predict_one(other) == concept(other) for other in _STAGGER_ROWS]
    return reads, np.mean(scores) if holdout else None


def balanced_accuracy(y, decided):
    return np.mean([np.mean(decided[y == label] == label) for label in np.unique(y)])
