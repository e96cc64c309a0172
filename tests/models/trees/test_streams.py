"""Accuracy on public streams, against published figures and the best of River's and MOA's trees."""

import functools

import numpy as np
import pandas as pd
import pytest

from tests.models.trees.support import new_learner
from thalweg.models import Efdt, HoeffdingTree, Plastic, PlasticA
from thalweg.models.trees.settings import TreeSettings

BEST_PEER = {
    "electricity": 84.2,
    "noaa_weather": 75.6,
    "insects_gradual_balanced": 71.6,
    "rialto": 62.5,
    "covtype": 88.2,
}


@functools.cache
def read(data, name):
    table = pd.read_csv(data / f"{name}.csv.gz", nrows=100_000)
    return table.drop(columns="class"), table["class"].to_numpy()


def accuracy(model, X, y):
    return 100 * np.mean(model.test_then_train(X, y) == y)


@pytest.mark.parametrize(("tree", "published"), [(HoeffdingTree, 24.2), (Efdt, 37.8), (Plastic, 49.2)])
def test_the_published_figures_on_rialto(data, tree, published):
    assert accuracy(tree(leaves="majority"), *read(data, "rialto")) > published - 2


def test_the_default_model_beats_the_best_peer(data):
    leads = [accuracy(PlasticA(), *read(data, name)) - best for name, best in BEST_PEER.items()]
    assert min(leads) > -0.3
    assert np.mean(leads) > 1.5


def test_the_default_model_beats_the_majority_class_on_categories_with_gaps(data):
    X, y = read(data, "nyc_flights_2013")
    assert accuracy(PlasticA(), X, y) > 100 * pd.Series(y).value_counts(normalize=True).max()


def test_a_passing_lead_does_not_cost_the_main_tree_when_labels_come_late(data):
    X, y = read(data, "rialto")
    order = np.argsort(np.concatenate([np.arange(len(y)), np.arange(len(y)) + 500.5]))
    rows, classes = X.to_numpy()[order % len(y)], np.where(order < len(y), -1, y[order % len(y)])
    plain, paired = (
        np.mean(new_learner(TreeSettings(kind=kind), [False] * 27, 10).run(rows, classes).classes == y)
        for kind in ("plastic", "plastic-a")
    )
    assert paired > plain - 0.03
