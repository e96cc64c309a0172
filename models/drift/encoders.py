"""The three models that compress a row and rebuild it.

Training uses NumPy, on rows that the stream alone decides. Reconstruction goes row by row through
kernels, because a BLAS product would round differently for different batch sizes.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel, kernel_with
from thalweg.models.core.state import SavedArrays
from thalweg.models.drift.settings import DetectorSettings

_EPOCHS = 50
# Kernel PCA by method: the kernel's divisor per input, the decoder's ridge, and a factor on the code
# size. Standardised rows lie further apart than rows in [0, 1], and a curve takes two components.
_KERNEL = {"published": (1, 1.0, 1), "improved": (4, 0.001, 2)}


class Pca(NamedTuple):
    mean: Singles
    directions: Singles  # code x inputs

    @classmethod
    def fit(cls, X: Floats, mean: Floats, size: int, settings: DetectorSettings) -> Self:
        centred = X - mean
        if len(X) >= X.shape[1]:
            _, directions = _leading_eigenpairs(centred.T @ centred, size)
        else:
            values, vectors = _leading_eigenpairs(centred @ centred.T, size)
            directions = (vectors / np.sqrt(values)[:, None]) @ centred
        return cls(_single(mean), _single(directions))

    @classmethod
    def load(cls, arrays: SavedArrays, width: int) -> Self:
        return cls(arrays.take("mean", "f4", (width,)), arrays.take("directions", "f4", (None, width)))

    def rebuild(self, inputs: Singles, settings: DetectorSettings) -> Singles:
        rebuilt = np.empty_like(inputs)
        _project(inputs, *self, np.empty((1, inputs.shape[1]), np.float32), rebuilt)
        return rebuilt


class KernelPca(NamedTuple):
    mean: Singles
    anchors: Singles  # rows x inputs: the training rows
    projection: Singles  # code x rows: turns a kernel row into a code, centring it on the way
    offset: Singles  # code
    codes: Singles  # rows x code
    decoder: Singles  # rows x inputs

    @classmethod
    def fit(cls, X: Floats, mean: Floats, size: int, settings: DetectorSettings) -> Self:
        reach, ridge, factor = _KERNEL[settings.method]
        gram = _gaussian_gram(X, reach * X.shape[1])
        means = gram.mean(axis=0)
        values, vectors = _leading_eigenpairs(gram - means - means[:, None] + means.mean(), factor * size)
        projection = vectors / np.sqrt(values)[:, None]
        projection -= projection.mean(axis=1, keepdims=True)
        codes = (gram - means) @ projection.T
        decoder = np.linalg.solve(_gaussian_gram(codes, X.shape[1]) + ridge * np.eye(len(X)), X)
        return cls(*map(_single, (mean, X, projection, -projection @ means, codes, decoder)))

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
        similarity = _similarities(_filled(inputs, self.mean), self.anchors, reach * width)
        code = _layer(similarity, self.projection, self.offset)
        rebuilt = np.zeros_like(inputs)
        _combine(_similarities(code, self.codes, width), self.decoder, rebuilt)
        return rebuilt


class Autoencoder(NamedTuple):
    mean: Singles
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
        hidden = _layer(_filled(inputs, self.mean), self.hidden_weights, self.hidden_bias)
        rebuilt = np.empty_like(inputs)
        rebuilt[:] = self.output_bias
        _combine(np.maximum(hidden, 0), self.output_weights, rebuilt)
        return _sigmoid(rebuilt) if settings.method == "published" else rebuilt


Encoder = Pca | KernelPca | Autoencoder
ENCODERS: dict[str, type[Encoder]] = {"pca": Pca, "kpca": KernelPca, "autoencoder": Autoencoder}


def fit_encoder(inputs: Singles, mean: Floats, varying: int, settings: DetectorSettings) -> Encoder:
    """Train on `inputs`, which vary in `varying` directions at most. `mean` stands in for missing cells."""
    size = max(1, int(settings.bottleneck * varying)) if varying > 1 else 0
    X = np.where(np.isnan(inputs), mean, inputs)
    return ENCODERS[settings.encoder].fit(X, X.sum(axis=0) / len(X), size, settings)


@kernel_with(fastmath={"reassoc"})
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


def _filled(inputs: Singles, mean: Singles) -> Singles:
    return np.where(np.isnan(inputs), mean, inputs)


def _sigmoid(values: Singles) -> Singles:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * values))


def _leading_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues with their vectors as rows. Those at zero are arbitrary, and dropped."""
    values, vectors = np.linalg.eigh(matrix)
    count = min(count, int(np.count_nonzero(values > max(values[-1] * 1e-10, 1e-12))))
    return values[::-1][:count], vectors.T[::-1][:count]


def _gaussian_gram(X: Floats, width: int) -> Floats:
    norms = (X * X).sum(axis=1)
    return np.asarray(np.exp(np.minimum(2 * X @ X.T - norms - norms[:, None], 0) / width))


def _adam(X: Singles, weights: list[Singles], published: bool) -> None:
    """Full-batch Adam on the mean squared error. The paper's network ends in a sigmoid."""
    hidden_weights, hidden_bias, output_weights, output_bias = weights
    # At the paper's rate the network barely leaves its first weights.
    rate = 0.001 if published else min(0.05, 0.2 / math.sqrt(X.shape[1]))
    moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]
    for step in range(1, _EPOCHS + 1):
        hidden = np.maximum(X @ hidden_weights.T + hidden_bias, 0)
        output = hidden @ output_weights + output_bias
        if published:
            output = _sigmoid(output)
        at_output = (output - X) * (2 / X.size) * (output * (1 - output) if published else 1)
        at_hidden = (at_output @ output_weights.T) * (hidden > 0)
        gradients = (at_hidden.T @ X, at_hidden.sum(axis=0), hidden.T @ at_output, at_output.sum(axis=0))
        for weight, gradient, (first, second) in zip(weights, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient * gradient - second)
            weight -= rate / (1 - 0.9**step) * first / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)


def _layer(inputs: Singles, weights: Singles, bias: Singles) -> Singles:
    outputs = np.empty((len(inputs), len(weights)), np.float32)
    _affine(inputs, weights, bias, outputs)
    return outputs


def _similarities(points: Singles, anchors: Singles, width: int) -> Singles:
    outputs = np.empty((len(points), len(anchors)), np.float32)
    _gaussian(points, anchors, width, outputs)
    return outputs


# "reassoc" lets sums vectorise. Their order is still the same for every row, and NaN keeps its meaning.
@kernel_with(fastmath={"reassoc", "contract"})
def _project(inputs: Singles, mean: Singles, directions: Singles, centred: Singles, rebuilt: Singles) -> None:
    last = directions.shape[0] - 1
    for row in range(inputs.shape[0]):
        for i in range(len(mean)):
            value = inputs[row, i] - mean[i]
            centred[0, i] = value if value == value else np.float32(0)
            rebuilt[row, i] = mean[i]
        # Four directions a pass quarter the loads and stores of the row. The last pass repeats one.
        for a in range(0, last + 1, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            at_a = at_b = at_c = at_d = np.float32(0)
            for i in range(len(mean)):
                at_a += centred[0, i] * directions[a, i]
                at_b += centred[0, i] * directions[b, i]
                at_c += centred[0, i] * directions[c, i]
                at_d += centred[0, i] * directions[d, i]
            at_b, at_c, at_d = at_b * np.float32(b > a), at_c * np.float32(c > b), at_d * np.float32(d > c)
            for i in range(len(mean)):
                rebuilt[row, i] += (at_a * directions[a, i] + at_b * directions[b, i]) + (
                    at_c * directions[c, i] + at_d * directions[d, i]
                )


@kernel_with(fastmath={"reassoc", "contract"})
def _affine(inputs: Singles, weights: Singles, bias: Singles, outputs: Singles) -> None:
    for row in range(inputs.shape[0]):
        for unit in range(weights.shape[0]):
            total = np.float32(0)
            for i in range(inputs.shape[1]):
                total += inputs[row, i] * weights[unit, i]
            outputs[row, unit] = total + bias[unit]


@kernel_with(fastmath={"reassoc", "contract"})
def _gaussian(points: Singles, anchors: Singles, width: int, outputs: Singles) -> None:
    for row in range(points.shape[0]):
        for anchor in range(anchors.shape[0]):
            distance = np.float32(0)
            for i in range(points.shape[1]):
                step = points[row, i] - anchors[anchor, i]
                distance += step * step
            outputs[row, anchor] = math.exp(-distance / np.float32(width))


@kernel
def _combine(amounts: Singles, patterns: Singles, totals: Singles) -> None:
    for row in range(amounts.shape[0]):
        for pattern in range(patterns.shape[0]):
            amount = amounts[row, pattern]
            for i in range(patterns.shape[1]):
                totals[row, i] += amount * patterns[pattern, i]
