"""The two-layer network f(x) = Σ c_k · relu(w_k · x) on rows of unit length. Only the w_k are trained."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from thalweg.models.embeddings.layers import Affine, Layer, Relu
from thalweg.models.embeddings.products import Floats

_INITIAL_DEVIATION = 0.01
_ADAM_STEP = 0.1
_BATCH_ROWS = 128
_EPOCHS = 30
_FEWEST_STEPS, _MOST_STEPS = 500, 3000
_CHECKS = 20
_BLOCK_ROWS = 2000

# The products are too small to share out, and threads that wait for a busy core make them many times slower.
torch.set_num_threads(1)


def as_tensor(values: Floats, device: str | torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device)


def as_array(values: Tensor) -> Floats:
    return values.detach().cpu().numpy().astype(np.float64)


class Labelled(NamedTuple):
    rows: Tensor
    targets: Tensor  # ±1, a column for each output

    @classmethod
    def of(cls, rows: Floats, targets: Floats, device: str) -> Self:
        return cls(as_tensor(rows, device), as_tensor(targets, device))


@dataclass(frozen=True)
class Network:
    hidden: Tensor  # inputs × width
    output: Tensor  # width × outputs

    @classmethod
    def random(cls, data: Labelled, width: int, random: np.random.Generator) -> Self:
        signs = random.choice([-1.0, 1.0], (width, data.targets.shape[1]))
        return cls(random_weights(data.rows, width, random), as_tensor(signs / width**0.5, data.rows.device))

    def activations(self, rows: Tensor) -> Tensor:
        return torch.relu(rows @ self.hidden)

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.cat([self.activations(block) @ self.output for block in torch.split(rows, _BLOCK_ROWS)])

    def error(self, data: Labelled) -> float:
        """The mean square of how far the outputs fall short of their targets."""
        return float(torch.relu(1 - self(data.rows) * data.targets).square().mean())

    def hidden_layers(self) -> list[Layer]:
        """The activations, as workers compute them."""
        return [Affine(as_array(self.hidden), np.zeros(self.hidden.shape[1])), Relu()]


class Hints(NamedTuple):
    """The privileged information: what each hidden unit should give on each row, and its weight λ."""

    activations: Tensor
    strength: float

    def loss(self, activations: Tensor, picked: slice | np.ndarray) -> Tensor:
        return self.strength * (activations - self.activations[picked]).square().sum()


class Check(NamedTuple):
    step: int
    training_error: float
    validation_error: float


def random_weights(rows: Tensor, width: int, random: np.random.Generator) -> Tensor:
    return as_tensor(random.normal(0, _INITIAL_DEVIATION, (rows.shape[1], width)), rows.device)


def train(
    network: Network,
    data: Labelled,
    random: np.random.Generator,
    noise: float = 0.0,
    hints: Hints | None = None,
    validation: Labelled | None = None,
) -> tuple[Network, list[Check]]:
    """Minimise ½ Σ (f − y)² + λ/2 Σ (hint − activation)², where an output beyond its target costs nothing.

    `noise` is the length of a random vector that is added to a row each time.
    With `validation`, return the network that did best on it at any check, and the checks.
    """
    steps = min(max(_EPOCHS * len(data.rows) // _BATCH_ROWS, _FEWEST_STEPS), _MOST_STEPS)
    learning = Network(network.hidden.clone().requires_grad_(), network.output)
    adam = torch.optim.Adam([learning.hidden], fused=True)
    probe = Labelled(*(part[:: 1 + len(part) // _BLOCK_ROWS] for part in data))
    checks: list[Check] = []
    for step in range(1, steps + 1):
        picked = random.integers(len(data.rows), size=_BATCH_ROWS)
        activations = learning.activations(_shaken(data.rows[picked], noise, random))
        loss = torch.relu(1 - activations @ network.output * data.targets[picked]).square().sum()
        if hints is not None and hints.strength:
            loss = loss + hints.loss(activations, picked)
        adam.param_groups[0]["lr"] = _ADAM_STEP * (1 - (step - 1) / steps)
        descend(adam, loss / 2)
        if step == steps or (validation and step % -(-steps // _CHECKS) == 0):
            current = Network(learning.hidden.detach().clone(), network.output)
            if validation is not None:
                checks.append(Check(step, current.error(probe), current.error(validation)))
            if not checks or min(checks, key=lambda check: check.validation_error).step == step:
                network = current
    return network, checks


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    optimiser.step()


def _shaken(rows: Tensor, noise: float, random: np.random.Generator) -> Tensor:
    if not noise:
        return rows
    shifts = as_tensor(random.normal(0, noise / rows.shape[1] ** 0.5, rows.shape), rows.device)
    return torch.nn.functional.normalize(rows + shifts)
