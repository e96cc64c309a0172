"""Fits one embedding, by name, on one scaling of the training rows."""

from dataclasses import replace

import numpy as np

from thalweg.models.embeddings import feature_maps
from thalweg.models.embeddings.alignment import aligned_kernel
from thalweg.models.embeddings.layers import ArcCosine, Layer, run_layers
from thalweg.models.embeddings.preprocessing import Scaling, fit_scaling, fit_sphere
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.rows.examples import Examples
from thalweg.workers.training.terms import MAX_INPUTS, TrainingError

_ALIGNMENT_ROWS = 1000
_SPREADING_ROWS = 5000


def scale(training: Examples, scaling: Scaling) -> tuple[list[Layer], Examples]:
    """Return the layers that scale the raw cells, and the examples as they come out of them."""
    layers = fit_scaling(training.rows, training.nominal, scaling)
    width = run_layers(layers[:1], training.rows[:0]).shape[1]
    if not width:
        raise TrainingError(
            "no feature varies over the training rows, rare values and ids aside: give other features"
        )
    if width > MAX_INPUTS:
        raise TrainingError(
            f"the features and their categories make {width:,} inputs, and the limit is {MAX_INPUTS:,}: "
            "leave some features out"
        )
    return layers, replace(training, rows=run_layers(layers, training.rows))


def fit_method(method: Method, scaled: Examples, recipe: Recipe) -> list[Layer]:
    """Each fit has its own random numbers, so a method gives the same result alone and under `auto`."""
    rows, labels, dimension = scaled.rows, scaled.labels, recipe.dimension
    random = np.random.default_rng(recipe.seed)
    if method == "raw":
        return []
    if method == "neural":
        from thalweg.models.transfer.network import Labelled, Network, train

        sphere = fit_sphere(rows)
        data = Labelled.of(sphere(rows), scaled.targets, recipe.device)
        network, _ = train(Network.random(data, dimension, random), data, random)
        return [sphere, *network.hidden_layers()]
    if method == "online":
        from thalweg.models.transfer.online import fit_online

        return fit_online(rows, labels, dimension, random, recipe.device)
    gamma = feature_maps.median_gamma(rows, random)
    landmarks = feature_maps.sample(rows, dimension, random)
    if method == "fourier":
        return feature_maps.fourier(rows.shape[1], dimension, gamma, random)
    if method == "nystroem":
        return feature_maps.nystroem(feature_maps.gaussian(landmarks, gamma))
    if method == "arc-cosine":
        # Without the sphere's constant, the kernel could not tell a row from its double.
        sphere = fit_sphere(rows)
        return [sphere, *feature_maps.nystroem(ArcCosine(sphere(landmarks)))]
    landmarks = feature_maps.spread_landmarks(landmarks, feature_maps.sample(rows, _SPREADING_ROWS, random))
    picked = feature_maps.sample_positions(len(rows), _ALIGNMENT_ROWS, random)
    return feature_maps.nystroem(aligned_kernel(landmarks, rows[picked], labels[picked], gamma))
