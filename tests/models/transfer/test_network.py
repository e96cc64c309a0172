import numpy as np
import pytest
import torch

from tests.models.embeddings.support import FEATURES, mixed_rows
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.layers import Affine
from thalweg.models.embeddings.preprocessing import fit_inputs, fit_sphere
from thalweg.models.embeddings.readout import signed_targets
from thalweg.models.transfer import online
from thalweg.models.transfer.network import Labelled, Network, as_array, train


def test_a_worker_computes_what_torch_does():
    random, rows = np.random.default_rng(0), mixed_rows(400)
    inputs = fit_inputs(rows, [False, False, True])
    sphere = fit_sphere(inputs(rows))
    data = Labelled.of(sphere(inputs(rows)), signed_targets(np.digitize(rows[:, 0], [-1, 1]), 3), "cpu")
    network, _ = train(Network.random(data, 32, random), data, random)
    layers = [inputs, sphere, *network.hidden_layers()]
    embedding = Artifact.build("embedding", "neural", FEATURES, [], layers)
    student = Artifact.build(
        "student", "raw", FEATURES, "abc", [*layers, Affine(as_array(network.output), np.zeros(3))]
    )
    assert network.error(data) < 0.1
    assert embedding.transform(rows) == pytest.approx(as_array(network.activations(data.rows)), abs=1e-5)
    assert student.probabilities(rows) == pytest.approx(as_array(network(data.rows).softmax(1)), abs=1e-5)


def test_training_keeps_the_network_that_validated_best():
    random = np.random.default_rng(0)
    data, validation = (
        Labelled.of(random.normal(size=(50, 20)), random.choice([-1.0, 1.0], (50, 1)), "cpu")
        for _ in range(2)
    )
    network, checks = train(Network.random(data, 32, random), data, random, validation=validation)
    assert (
        network.error(validation)
        == min(check.validation_error for check in checks)
        < checks[-1].validation_error
    )


def test_the_triangular_solve_is_the_delta_rule():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(30, 9)), random.normal(size=(30, 2))
    weights, expected = np.zeros((9, 2)), []
    for row, target in zip((features - features.mean(0)) / features.std(0), targets, strict=True):
        expected.append(row @ weights)
        weights += 0.3 / np.sqrt(9 * (1 + row @ row)) * np.outer(row, target - expected[-1])
    found = online._test_then_train(
        torch.tensor(features[None]), torch.tensor(targets[None]), torch.tensor(0.3)
    )
    assert as_array(found[0]) == pytest.approx(np.array(expected), abs=1e-5)
