"""Small artifacts, and the digits as the embedding papers' checks use them."""

import numpy as np
from sklearn.datasets import load_digits

from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.feature_maps import fourier, gaussian, nystroem
from thalweg.models.embeddings.layers import Affine, ArcCosine, Relu, Sphere
from thalweg.models.embeddings.preprocessing import fit_inputs, fit_scaling

FEATURES = SavedFeatures(["a", "b", "colour"], [None, None, ["red", "green", "blue"]], [])
METHODS = ["raw", "fourier", "nystroem", "arc-cosine", "student"]


def mixed_rows(n_rows, seed=0):
    random = np.random.default_rng(seed)
    rows = np.column_stack([random.normal(size=(n_rows, 2)) * [1, 1e6], random.integers(3, size=n_rows)])
    rows[random.random(rows.shape) < 0.1] = np.nan
    return rows


def small_artifact(method):
    random = np.random.default_rng(0)
    inputs = fit_inputs(mixed_rows(300), [False, False, True])
    landmarks = inputs(mixed_rows(21))
    width = landmarks.shape[1]
    hidden = Affine(random.normal(size=(width + 1, 9)), np.zeros(9))
    layers = {
        "raw": fit_scaling(mixed_rows(300), [False, False, True], "rank")[1:],
        "fourier": fourier(width, 19, 0.5, random),
        "nystroem": nystroem(gaussian(landmarks, 0.5)),
        "arc-cosine": nystroem(ArcCosine(landmarks, 2, 2)),
        "student": [
            Sphere(np.zeros(width), 1.0),
            hidden,
            Relu(),
            Affine(random.normal(size=(9, 2)), np.zeros(2)),
        ],
    }[method]
    kind = "student" if method == "student" else "embedding"
    return Artifact.build(kind, method, FEATURES, ["no", "yes"], [inputs, *layers], True, {"accuracy": 0.5})


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def shuffled_digits(seed):
    """The seed None leaves them in the file's order."""
    X, y = load_digits(return_X_y=True)
    order = slice(None) if seed is None else np.random.default_rng(seed).permutation(len(y))
    return X[order], y[order]
