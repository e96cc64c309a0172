"""Streams with known changes, for the tests and the benchmark of drift detection."""

from functools import cache

import numpy as np
from scipy.signal import lfilter

from tests.support.data import DATA

DIGIT_CHANGES = range(500, 5000, 500)
# The last row that may raise the first alarm, for each fault of the Tennessee Eastman plant.
FAULT_DEADLINES = dict.fromkeys([1, 4, 6, 7, 12, 13, 17], 260) | {18: 300}
FAULT_ROW = 160


def noise(rows, width, autocorrelation=0.0, seed=0):
    """Stationary Gaussian features of deviation 1."""
    shocks = np.random.default_rng(seed).normal(size=(rows + 1000, width))
    filtered = lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], shocks, axis=0)
    return np.ascontiguousarray(filtered[1000:])


@cache
def table(name):
    """A public stream without its label."""
    import pandas as pd

    return pd.read_csv(DATA / f"{name}.csv.gz").iloc[:, :-1]


def digits(width=784):
    """MNIST sorted by digit, as raw pixels or averaged down to 100 or 24 features."""
    images = table("mnist_5k").to_numpy(float).reshape(-1, 28, 28)
    if width == 100:
        images = images[:, 4:24, 4:24].reshape(-1, 10, 2, 10, 2).mean(axis=(2, 4))
    elif width == 24:
        images = images[:, 2:26, 4:24].reshape(-1, 6, 4, 4, 5).mean(axis=(2, 4))
    return np.ascontiguousarray(images.reshape(len(images), width))


def match(drifts, changes):
    """The delay of the first alarm after each change that has one, and the count of other alarms."""
    first = {}
    for drift in drifts:
        if earlier := [change for change in changes if change <= drift.detected_at]:
            first.setdefault(earlier[-1], drift.detected_at - earlier[-1])
    return list(first.values()), len(drifts) - len(first)


def naming_quality(detector_type, autocorrelation=0.0, runs=20):
    """Mean precision and recall of the first alarm's features when 6 of 24 shift by four deviations."""
    results = []
    for seed in range(runs):
        X = noise(2000, 24, autocorrelation, seed)
        shifted = np.random.default_rng(seed).choice(24, 6, replace=False)
        X[1000:, shifted] += 4
        drifts = [drift for drift in detector_type().update_many(X) if drift.detected_at >= 1000]
        named = {int(name) for name in drifts[0].features} if drifts else set()
        right = len(named.intersection(shifted))
        results.append((right / max(len(named), 1), right / 6))
    return np.mean(results, axis=0)
