"""The steps that an artifact is made of. Given finite rows, each gives finite rows, whatever the batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from thalweg.models.embeddings import elementwise
from thalweg.models.embeddings.products import LARGEST, Floats, Multiplier, for_kernel

MAX_WIDTH = 16_384
_MAX_BASES = 32
_MAX_DEPTH = 8
_BLOCK_ROWS = 192  # so that what passes between layers stays in the processor's cache


class Layer(ABC):
    # Each parameter's axes: "i" is as long as the input, "o" as the output. A number has none.
    AXES: ClassVar[dict[str, str]] = {}

    @abstractmethod
    def __call__(self, rows: Floats) -> Floats: ...

    def width_after(self, width: int) -> int:
        """Check the parameters against each other and the input's width, or raise a `ValueError`."""
        sizes = {"i": width}
        for name, axes in self.AXES.items():
            values = np.asarray(getattr(self, name))
            for axis, size in zip(axes, values.shape, strict=True):
                if sizes.setdefault(axis, size) != size or not 0 < size <= MAX_WIDTH:
                    raise ValueError(f"the shape {values.shape} of its {name} does not fit {width} inputs")
            if not (np.abs(values) <= LARGEST).all():
                raise ValueError(f"its {name} are not all finite and at most {LARGEST:g}")
        self._check(width)
        return sizes.get("o", width)

    def _check(self, width: int) -> None:  # noqa: B027 (most layers have no rule of their own)
        """Refuse parameters that have the right shapes, but that this layer cannot use."""


@dataclass(frozen=True)
class Inputs(Layer):
    """Turns raw cells into centred, scaled numbers within ±`limit`. A missing number is its centre."""

    columns: Floats
    tests: Floats  # NUMBER, IS_MISSING, or a category's code
    centres: Floats
    gains: Floats
    limit: float

    AXES: ClassVar = {"columns": "o", "tests": "o", "centres": "o", "gains": "o", "limit": ""}

    def __call__(self, rows: Floats) -> Floats:
        rows, tests, centres, gains = map(for_kernel, (rows, self.tests, self.centres, self.gains))
        columns = self.columns.astype(np.uint64)
        return elementwise.read_inputs(rows, columns, tests, centres, gains, float(self.limit))

    def _check(self, width: int) -> None:
        if not np.isin(self.columns, np.arange(width)).all():
            raise ValueError(f"it reads a column that is not among the {width} features")


@dataclass(frozen=True)
class Warp(Layer):
    """Maps each input through the broken line from its `knots` to its `values`."""

    knots: Floats
    values: Floats

    AXES: ClassVar = {"knots": "ik", "values": "ik"}

    def __call__(self, rows: Floats) -> Floats:
        return elementwise.interpolate(for_kernel(rows), for_kernel(self.knots), for_kernel(self.values))

    def _check(self, width: int) -> None:
        if (np.diff(self.knots) < 0).any():
            raise ValueError("its knots are not in order")


@dataclass(frozen=True)
class Affine(Layer):
    weights: Floats
    offsets: Floats

    AXES: ClassVar = {"weights": "io", "offsets": "o"}

    def __call__(self, rows: Floats) -> Floats:
        return self._multiply(rows)

    @cached_property
    def _multiply(self) -> Multiplier:
        return Multiplier(self.weights, self.offsets)


class Cosine(Layer):
    """√(2 / width) · cos, the last step of Fourier features."""

    def __call__(self, rows: Floats) -> Floats:
        return elementwise.cosines(for_kernel(rows)) * math.sqrt(2 / rows.shape[1])


class Relu(Layer):
    def __call__(self, rows: Floats) -> Floats:
        return np.maximum(rows, 0.0)


@dataclass(frozen=True)
class Sphere(Layer):
    """Subtracts the centre, appends the constant `lift`, and scales to unit length.

    The constant keeps what the length said, rules out a zero row, and stands in for a network's biases.
    """

    centre: Floats
    lift: float

    AXES: ClassVar = {"centre": "i", "lift": ""}

    def __call__(self, rows: Floats) -> Floats:
        lifted = np.empty((len(rows), rows.shape[1] + 1))
        lifted[:, :-1], lifted[:, -1] = rows - self.centre, self.lift
        lifted /= np.sqrt(elementwise.squared_lengths(lifted))[:, None]
        return lifted

    def width_after(self, width: int) -> int:
        if not self.lift >= 1 / LARGEST:
            raise ValueError(f"its lift is {self.lift}, not above 0")
        return super().width_after(width) + 1


@dataclass(frozen=True)
class Kernel(Layer):
    """The similarity of each row to each landmark."""

    landmarks: Floats

    def _products(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        multiply, lengths = self._prepared
        return multiply(rows), elementwise.squared_lengths(for_kernel(rows)), lengths

    @cached_property
    def _prepared(self) -> tuple[Multiplier, Floats]:
        return Multiplier(self.landmarks.T), elementwise.squared_lengths(for_kernel(self.landmarks))


@dataclass(frozen=True)
class Gaussian(Kernel):
    """A weighted sum of Gaussian kernels."""

    gammas: Floats
    shares: Floats

    AXES: ClassVar = {"landmarks": "oi", "gammas": "k", "shares": "k"}

    def __call__(self, rows: Floats) -> Floats:
        return elementwise.gaussians(*self._products(rows), for_kernel(self.gammas), for_kernel(self.shares))

    def _check(self, width: int) -> None:
        if len(self.gammas) > _MAX_BASES or (self.gammas <= 0).any() or (np.abs(self.shares) > 1).any():
            raise ValueError(f"it needs at most {_MAX_BASES} kernels, with γ above 0 and shares of at most 1")


@dataclass(frozen=True)
class ArcCosine(Kernel):
    """The kernel of `depth` infinitely wide layers of steps (order 0), ramps (1) or squared ramps (2)."""

    order: float = 1
    depth: float = 1

    AXES: ClassVar = {"landmarks": "oi", "order": "", "depth": ""}

    def __call__(self, rows: Floats) -> Floats:
        return elementwise.arc_cosines(*self._products(rows), int(self.order), int(self.depth))

    def _check(self, width: int) -> None:
        if self.order not in range(3) or self.depth not in range(1, _MAX_DEPTH + 1):
            raise ValueError(f"its order must be 0, 1 or 2, and its depth from 1 to {_MAX_DEPTH}")


# By their names in an artifact.
LAYERS: dict[str, type[Layer]] = {
    "inputs": Inputs,
    "warp": Warp,
    "affine": Affine,
    "cosine": Cosine,
    "relu": Relu,
    "sphere": Sphere,
    "gaussian": Gaussian,
    "arc-cosine": ArcCosine,
}


def run_layers(layers: Sequence[Layer], rows: Floats) -> Floats:
    if len(rows) <= _BLOCK_ROWS:
        for layer in layers:
            rows = layer(rows)
        return rows
    out = np.empty((len(rows), run_layers(layers, rows[:0]).shape[1]))
    for top in range(0, len(rows), _BLOCK_ROWS):
        out[top : top + _BLOCK_ROWS] = run_layers(layers, rows[top : top + _BLOCK_ROWS])
    return out


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that an artifact can call."""
    zero, one, cell = np.zeros(1), np.ones(1), np.ones((1, 1))
    inputs = [Inputs(zero, zero, zero, one, 1), Warp(cell, cell)]
    elementwise.softmax(run_layers([*inputs, Gaussian(cell, one, one), ArcCosine(cell), Cosine()], cell))
