"""The comparison of inputs to a two-layer network, in the papers' regime. The benchmark uses it too."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from tests.models.embeddings.support import unit
from thalweg.models.embeddings.alignment import aligned_kernel
from thalweg.models.embeddings.diagnostics import Spectrum
from thalweg.models.embeddings.feature_maps import fourier, gaussian, median_gamma, nystroem, sample
from thalweg.models.embeddings.layers import Affine, ArcCosine, run_layers
from thalweg.models.embeddings.readout import signed_targets
from thalweg.models.transfer.network import Labelled, Network, descend

TRAINING_ROWS = 500
DIMENSION = 256
STEPS, STEP = 500, 0.005


class Figures(NamedTuple):
    complexity: float
    training_error: float
    predicted_error: float
    test_accuracy: float


def labelled(rows, labels):
    return Labelled.of(unit(rows), signed_targets(labels, 2), "cpu")


def accuracy(network, data):
    return float((network(data.rows) * data.targets > 0).float().mean())


def plain_descent(network, data, steps, step, hints=None):
    """The papers' gradient descent on the squared error of all rows, where the product uses Adam."""
    network = replace(network, hidden=network.hidden.clone().requires_grad_())
    optimiser = torch.optim.SGD([network.hidden], step, fused=True)
    for _ in range(steps):
        activations = network.activations(data.rows)
        loss = (activations @ network.output - data.targets).square().sum()
        descend(optimiser, (loss + hints.loss(activations, slice(None)) if hints else loss) / 2)
    return replace(network, hidden=network.hidden.detach())


def trained(data, width, steps, step, random):
    return plain_descent(Network.random(data, width, random), data, steps, step)


def compare_inputs(X, digits, seed):
    """Digits 0-4 against 5-9, trained on the first rows and tested on the rest."""
    random, rows, labels = np.random.default_rng(seed), unit(X), (digits >= 5).astype(np.int32)
    seen, known = rows[:TRAINING_ROWS], labels[:TRAINING_ROWS]
    gamma, landmarks, width = median_gamma(seen, random), sample(seen, DIMENSION, random), X.shape[1]
    embeddings = {
        "raw": [],
        "centred": [Affine(np.eye(width), -seen.mean(0))],
        "fourier": fourier(width, DIMENSION, gamma, random),
        "nystroem": nystroem(gaussian(landmarks, gamma)),
        "arc-cosine": nystroem(ArcCosine(landmarks)),
        "aligned": nystroem(aligned_kernel(landmarks, seen, known, gamma)),
        "neural": trained(labelled(seen, known), DIMENSION, 2000, STEP, random).hidden_layers(),
    }
    found = {name: _measure(run_layers(layers, rows), labels, random) for name, layers in embeddings.items()}
    return found | {"shuffled labels": _measure(rows, random.permutation(labels), random)}


def _measure(rows, labels, random):
    seen, known = rows[:TRAINING_ROWS], labels[:TRAINING_ROWS]
    data, spectrum = labelled(seen, known), Spectrum.of(unit(seen), signed_targets(known, 2))
    network = trained(data, 512, STEPS, STEP, random)
    return Figures(
        spectrum.complexity,
        float((network(data.rows) - data.targets).square().mean()),
        spectrum.predicted_error(STEPS, STEP),
        accuracy(network, labelled(rows[TRAINING_ROWS:], labels[TRAINING_ROWS:])),
    )
