"""Fits one embedding, by name, on one scaling of the training rows."""

import numpy as np

from thalweg.models.embeddings import feature_maps
from thalweg.models.embeddings.alignment import aligned_kernel
from thalweg.models.embeddings.layers import ArcCosine, Layer, run_layers
from thalweg.models.embeddings.preprocessing import Scaling, fit_scaling, fit_sphere
from thalweg.models.embeddings.readout import signed_targets
from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.rows.examples import Examples
from thalweg.workers.training.terms import MAX_INPUTS, TrainingError

_ALIGNMENT_ROWS = 1000
_SPREADING_ROWS = 5000


class Scaled:
    """Each fit has its own random numbers, so a method gives the same result alone and under `auto`."""

    def __init__(self, training: Examples, scaling: Scaling, recipe: Recipe) -> None:
        self._training, self._recipe = training, recipe
        self._layers = fit_scaling(training.rows, training.nominal, scaling)
        width = run_layers(self._layers[:1], training.rows[:0]).shape[1]
        if not width:
            raise TrainingError(
                "no feature varies over the training rows, rare values and ids aside: give other features"
            )
        if width > MAX_INPUTS:
            raise TrainingError(
                f"the features and their categories make {width:,} inputs, and the limit is {MAX_INPUTS:,}: "
                "leave some features out"
            )
        self._rows = run_layers(self._layers, training.rows)

    def embedding(self, method: Method) -> list[Layer]:
        """The layers from raw cells to the embedding."""
        return [*self._layers, *self._fit(method, np.random.default_rng(self._recipe.seed))]

    def _fit(self, method: Method, random: np.random.Generator) -> list[Layer]:
        rows, labels, dimension = self._rows, self._training.labels, self._recipe.dimension
        if method == "raw":
            return []
        if method == "neural":
            return self._fit_neural(random)
        if method == "online":
            from thalweg.models.transfer.online import fit_online

            return fit_online(rows, labels, dimension, random, self._recipe.device)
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
        landmarks = feature_maps.spread_landmarks(
            landmarks, feature_maps.sample(rows, _SPREADING_ROWS, random)
        )
        picked = feature_maps.sample_positions(len(rows), _ALIGNMENT_ROWS, random)
        return feature_maps.nystroem(aligned_kernel(landmarks, rows[picked], labels[picked], gamma))

    def _fit_neural(self, random: np.random.Generator) -> list[Layer]:
        from thalweg.models.transfer.network import Labelled, Network, Schedule, train

        sphere = fit_sphere(self._rows)
        targets = signed_targets(self._training.labels, len(self._training.classes))
        data = Labelled.of(sphere(self._rows), targets, self._recipe.device)
        start = Network.random(data, self._recipe.dimension, random)
        network, _ = train(start, data, Schedule.usual(data), random)
        return [sphere, *network.hidden_layers()]
