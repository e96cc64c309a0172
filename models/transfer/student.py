"""A narrow network whose units are each drawn towards one neuron of a wide one (Panahi et al., 2022)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from thalweg.models.embeddings.feature_maps import sample_positions
from thalweg.models.embeddings.products import Floats
from thalweg.models.transfer.network import Hints, Network, as_array, as_tensor, random_weights

_SELECTION_ROWS = 4000
_RIDGE = 1e-6  # relative; neurons can be nearly alike, and would get huge weights that cancel


@dataclass(frozen=True)
class Lesson:
    """The chosen neurons of a teacher, and the output weights with which they imitate all of it."""

    neurons: Network
    activations: Tensor  # theirs, on the teacher's training rows

    @classmethod
    def of(
        cls, teacher: Network, rows: Tensor, width: int, random: np.random.Generator, greedy: bool = True
    ) -> Self:
        output = as_array(teacher.output)
        if not greedy:
            chosen = sample_positions(len(output), width, random).tolist()
            weights = output[chosen] * len(output) / width
        else:
            sampled = rows[sample_positions(len(rows), _SELECTION_ROWS, random)]
            activations = as_array(teacher.activations(sampled))
            chosen, weights = _select_greedily(activations, activations @ output, width)
        neurons = Network(teacher.hidden[:, chosen], as_tensor(weights, rows.device))
        return cls(neurons, neurons.activations(rows))

    def fresh_student(self, rows: Tensor, random: np.random.Generator) -> Network:
        """A start for a student that sees other inputs than the teacher. Otherwise start from `neurons`."""
        return Network(random_weights(rows, len(self.neurons.output), random), self.neurons.output)

    def hints(self, relative_strength: float) -> Hints:
        """λ is given in units of A = Σ c², at which the hints count as much as the labels."""
        mass = float(torch.mean(self.neurons.output.square().sum(0)))
        return Hints(self.activations, relative_strength * mass)


def _select_greedily(activations: Floats, outputs: Floats, width: int) -> tuple[list[int], Floats]:
    """Orthogonal matching pursuit: add the neuron that best matches the residual, and refit all weights."""
    gram, matches = activations.T @ activations, activations.T @ outputs
    lengths = np.sqrt(gram.diagonal()) + 1e-12
    chosen: list[int] = []
    weights: Floats = np.zeros((0, outputs.shape[1]))
    for _ in range(width):
        gains = np.linalg.norm(matches - gram[:, chosen] @ weights, axis=1) / lengths
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        ridge = _RIDGE * lengths.mean() ** 2 * np.eye(len(chosen))
        weights = scipy.linalg.solve(gram[np.ix_(chosen, chosen)] + ridge, matches[chosen], assume_a="pos")
    return chosen, weights
