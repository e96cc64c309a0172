"""A stream whose label a tree finds slowly, with an embedding and a student that make it easy."""

import random

import numpy as np

from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.feature_maps import gaussian
from thalweg.models.embeddings.layers import Affine
from thalweg.models.embeddings.preprocessing import fit_inputs


def ring_rows(count, seed):
    """The label says whether a point lies in a ring."""
    generator = random.Random(seed)
    points = [(generator.gauss(0, 1), generator.gauss(0, 1)) for _ in range(count)]
    return [
        ({"x": x, "y": y, "side": "right" if x > 0 else "left"}, "in" if 0.7 < x * x + y * y < 2.8 else "out")
        for x, y in points
    ]


def ring_artifact(kind, names=("x", "y", "side"), classes=("out", "in")):
    rows = ring_rows(2000, seed=-1)
    X = np.array([[row["x"], row["y"], row["side"] == "right"] for row, _ in rows])
    inside = np.array([label == "in" for _, label in rows])
    inputs = fit_inputs(X, [False, False, True])
    layers = [inputs, gaussian(inputs(X[:40]), 1.0)]
    similarities = np.column_stack([layers[1](inputs(X)), np.ones(len(X))])
    weights = np.linalg.lstsq(similarities, 4 * np.column_stack([~inside, inside]) - 2.0, rcond=1e-6)[0]
    layers.append(Affine(np.ascontiguousarray(weights[:-1]), weights[-1].copy()))
    return Artifact.build(
        kind,
        "nystroem",
        SavedFeatures(list(names), [None, None, ["left", "right"]], []),
        classes,
        layers,
        True,
    )
