"""The three models that compress a row and rebuild it.

Their products and decompositions are Thalweg's own, because BLAS would round differently for another batch
size or CPU. So would NumPy's `exp` and `tanh`.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel
from thalweg.models.core.state import SavedArrays
from thalweg.models.drift.matrices import eigenpairs, product, solve
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.embeddings.elementwise import gaussians, squared_lengths
from thalweg.models.embeddings.products import Multiplier, for_kernel

_EPOCHS = 50
# Kernel PCA by method: the kernel's divisor per input, the decoder's ridge, and a factor on the code
# size. Standardised rows lie further apart than rows in [0, 1], and a curve takes two components.
_KERNEL = {"published": (1, 1.0, 1), "improved": (4, 0.001, 2)}


@dataclass(frozen=True)
class _Encoder:
    mean: Singles

    def save(self) -> dict[str, Singles]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _filled(self, inputs: Singles) -> Singles:
        missing = np.isnan(inputs)
        return np.where(missing, self.mean, inputs) if missing.any() else inputs


@dataclass(frozen=True)
class Pca(_Encoder):
    directions: Singles  # code x inputs

    @classmethod
    def fit(cls, X: Floats, mean: Floats, size: int, settings: DetectorSettings) -> Self:
        centred = X - mean
        if len(X) >= X.shape[1]:
            _, directions = _leading_eigenpairs(product(centred.T, centred), size)
        else:
            values, vectors = _leading_eigenpairs(product(centred, centred.T), size)
            directions = product(vectors / np.sqrt(values)[:, None], centred)
        return cls(_single(mean), _single(directions))

    @classmethod
    def load(cls, arrays: SavedArrays, width: int) -> Self:
        return cls(arrays.take("mean", "f4", (width,)), arrays.take("directions", "f4", (None, width)))

    def rebuild(self, inputs: Singles, settings: DetectorSettings) -> Singles:
        encode, decode = self._layers
        return decode(encode(self._filled(inputs) - self.mean))

    @cached_property
    def _layers(self) -> tuple[Multiplier, Multiplier]:
        return _layer(self.directions.T), _layer(self.directions, self.mean)


@dataclass(frozen=True)
class KernelPca(_Encoder):
    anchors: Singles  # rows x inputs: the training rows
    projection: Singles  # code x rows: turns a kernel row into a code, centring it on the way
    offset: Singles  # code
    codes: Singles  # rows x code
    decoder: Singles  # rows x inputs

    @classmethod
    def fit(cls, X: Floats, mean: Floats, size: int, settings: DetectorSettings) -> Self:
        reach, ridge, factor = _KERNEL[settings.method]
        gram = _Similarity(X)(X, reach * X.shape[1])
        means = gram.mean(axis=0)
        values, vectors = _leading_eigenpairs(gram - means - means[:, None] + means.mean(), factor * size)
        projection = vectors / np.sqrt(values)[:, None]
        projection -= projection.mean(axis=1, keepdims=True)
        codes = product(gram - means, projection.T)
        decoder = solve(_Similarity(codes)(codes, X.shape[1]) + ridge * np.eye(len(X)), X)
        offset = -(projection * means).sum(axis=1)
        return cls(*map(_single, (mean, X, projection, offset, codes, decoder)))

    @classmethod
    def load(cls, arrays: SavedArrays, width: int) -> Self:
        codes = arrays.take("codes", "f4", (None, None))
        rows, size = codes.shape
        return cls(
            arrays.take("mean", "f4", (width,)),
            arrays.take("anchors", "f4", (rows, width)),
            arrays.take("projection", "f4", (size, rows)),
            arrays.take("offset", "f4", (size,)),
            codes,
            arrays.take("decoder", "f4", (rows, width)),
        )

    def rebuild(self, inputs: Singles, settings: DetectorSettings) -> Singles:
        width, (reach, _, _) = inputs.shape[1], _KERNEL[settings.method]
        to_anchors, encode, to_codes, decode = self._layers
        return decode(to_codes(encode(to_anchors(self._filled(inputs), reach * width)), width))

    @cached_property
    def _layers(self) -> tuple["_Similarity", Multiplier, "_Similarity", Multiplier]:
        encode, decode = _layer(self.projection.T, self.offset), _layer(self.decoder)
        return _Similarity(self.anchors), encode, _Similarity(self.codes), decode


@dataclass(frozen=True)
class Autoencoder(_Encoder):
    hidden_weights: Singles  # code x inputs
    hidden_bias: Singles
    output_weights: Singles  # code x inputs
    output_bias: Singles

    @classmethod
    def fit(cls, X: Floats, mean: Floats, size: int, settings: DetectorSettings) -> Self:
        rows, width = _single(X), X.shape[1]
        random = np.random.default_rng(settings.seed % 2**64)
        layout = (((size, width), width), (size, width), ((size, width), size), (width, size))
        weights = [_single(random.uniform(-1, 1, shape) / math.sqrt(fan_in or 1)) for shape, fan_in in layout]
        if settings.method == "improved":
            # Inputs are centred, so a unit without a head start would ignore half of the rows.
            weights[1] += 1
            weights[3] -= weights[2].sum(axis=0)
        _adam(rows, weights, settings.method == "published")
        return cls(_single(mean), *weights)

    @classmethod
    def load(cls, arrays: SavedArrays, width: int) -> Self:
        hidden_weights = arrays.take("hidden_weights", "f4", (None, width))
        return cls(
            arrays.take("mean", "f4", (width,)),
            hidden_weights,
            arrays.take("hidden_bias", "f4", (len(hidden_weights),)),
            arrays.take("output_weights", "f4", hidden_weights.shape),
            arrays.take("output_bias", "f4", (width,)),
        )

    def rebuild(self, inputs: Singles, settings: DetectorSettings) -> Singles:
        encode, decode = self._layers
        rebuilt = decode(np.maximum(encode(self._filled(inputs)), 0))
        return _sigmoid(rebuilt) if settings.method == "published" else rebuilt

    @cached_property
    def _layers(self) -> tuple[Multiplier, Multiplier]:
        return _layer(self.hidden_weights.T, self.hidden_bias), _layer(self.output_weights, self.output_bias)


Encoder = Pca | KernelPca | Autoencoder
ENCODERS: dict[str, type[Encoder]] = {"pca": Pca, "kpca": KernelPca, "autoencoder": Autoencoder}


def fit_encoder(inputs: Singles, mean: Floats, varying: int, settings: DetectorSettings) -> Encoder:
    """Train on `inputs`, which vary in `varying` directions at most. `mean` stands in for missing cells."""
    size = max(1, int(settings.bottleneck * varying)) if varying > 1 else 0
    X = np.where(np.isnan(inputs), mean, inputs)
    return ENCODERS[settings.encoder].fit(X, X.sum(axis=0) / len(X), size, settings)


@kernel
def mean_squared_errors(inputs: Singles, rebuilt: Singles, losses: Singles) -> None:
    """Write each row's loss: the mean over the cells that it has, or NaN if it has none."""
    for row in range(inputs.shape[0]):
        total = present = np.float32(0)
        for i in range(inputs.shape[1]):
            error = inputs[row, i] - rebuilt[row, i]
            total += error * error if error == error else np.float32(0)
            present += np.float32(error == error)
        losses[row] = total / present


def _single(array: NDArray[np.floating[Any]]) -> Singles:
    return np.ascontiguousarray(array, np.float32)


def _layer(weights: NDArray[Any], bias: Singles | None = None) -> Multiplier:
    return Multiplier(weights, bias, fused=False)


class _Similarity:
    """exp(−distance² / width) to each anchor. In single precision, short distances would be lost."""

    def __init__(self, anchors: NDArray[Any]) -> None:
        anchors = for_kernel(anchors)
        self._dots, self._lengths = _layer(anchors.T), squared_lengths(anchors)

    def __call__(self, points: NDArray[Any], width: int) -> Floats:
        points, one = for_kernel(points), np.ones(1)
        return gaussians(self._dots(points), squared_lengths(points), self._lengths, one / width, one)


@kernel
def _sigmoid(values: Singles) -> Singles:
    """It overwrites the values."""
    for row in range(values.shape[0]):
        for i in range(values.shape[1]):
            values[row, i] = 1 / (1 + math.exp(-values[row, i]))
    return values


def _leading_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues with their vectors as rows. Those at zero are arbitrary, and dropped."""
    values, vectors = eigenpairs(matrix)
    count = min(count, int(np.count_nonzero(values > max(values[0] * 1e-10, 1e-12))))
    return values[:count], vectors[:count]


def _adam(X: Singles, weights: list[Singles], published: bool) -> None:
    """Full-batch Adam on the mean squared error. The paper's network ends in a sigmoid."""
    hidden_weights, hidden_bias, output_weights, output_bias = weights
    # At the paper's rate the network barely leaves its first weights.
    rate = 0.001 if published else min(0.05, 0.2 / math.sqrt(X.shape[1]))
    moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]
    for step in range(1, _EPOCHS + 1):
        hidden = np.maximum(_layer(hidden_weights.T, hidden_bias)(X), 0)
        output = _layer(output_weights, output_bias)(hidden)
        if published:
            output = _sigmoid(output)
        at_output = (output - X) * (2 / X.size) * (output * (1 - output) if published else 1)
        at_hidden = product(at_output, output_weights.T) * (hidden > 0)
        gradients = [product(at_hidden.T, X), at_hidden.sum(axis=0)]
        gradients += [product(hidden.T, at_output), at_output.sum(axis=0)]
        for weight, gradient, (first, second) in zip(weights, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient * gradient - second)
            weight -= rate / (1 - 0.9**step) * first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
