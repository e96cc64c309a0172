"""Fits the layers that approximate a kernel's feature space."""

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from thalweg.models.embeddings.layers import Affine, Cosine, Gaussian, Kernel, Layer, run_layers
from thalweg.models.embeddings.products import Floats

_SMALLEST_EIGENVALUE = 1e-10  # relative to the largest
_MEDIAN_ROWS = 500
_SPREADING_ROUNDS = 5


def sample(rows: Floats, count: int, random: np.random.Generator) -> Floats:
    return rows[sample_positions(len(rows), count, random)]


def sample_positions(total: int, count: int, random: np.random.Generator) -> NDArray[np.int64]:
    """At most `count` of them, in order."""
    return np.sort(random.choice(total, min(count, total), replace=False))


def spread_landmarks(landmarks: Floats, rows: Floats) -> Floats:
    """A few rounds of k-means. A narrow kernel sees nothing of a region that has no landmark."""
    landmarks = landmarks.copy()
    for _ in range(_SPREADING_ROUNDS):
        nearest = (rows @ landmarks.T - (landmarks**2).sum(1) / 2).argmax(1)
        for landmark in np.unique(nearest):
            landmarks[landmark] = rows[nearest == landmark].mean(0)
    return landmarks


def median_gamma(rows: Floats, random: np.random.Generator) -> float:
    """1 / the median squared distance between rows that differ."""
    rows = sample(rows, _MEDIAN_ROWS, random)
    lengths = np.einsum("ij,ij->i", rows, rows)
    distances = lengths[:, None] + lengths - 2 * rows @ rows.T
    distances = distances[distances > 1e-12 * lengths.max()]
    return 1 / float(np.median(distances)) if len(distances) else 1.0


def gaussian(landmarks: Floats, gamma: float) -> Gaussian:
    return Gaussian(landmarks, np.array([gamma]), np.ones(1))


def fourier(width: int, dimension: int, gamma: float, random: np.random.Generator) -> list[Layer]:
    """Rahimi and Recht's random features for a Gaussian kernel."""
    frequencies = random.normal(0, np.sqrt(2 * gamma), (width, dimension))
    return [Affine(frequencies, random.uniform(0, 2 * np.pi, dimension)), Cosine()]


def nystroem(kernel: Kernel) -> list[Layer]:
    """Features whose dot products equal the kernel on its landmarks, the largest eigenvalue first."""
    values, vectors = scipy.linalg.eigh(run_layers([kernel], kernel.landmarks), driver="evd")
    kept = np.flatnonzero(values > _SMALLEST_EIGENVALUE * values[-1])[::-1]
    return [kernel, Affine(vectors[:, kept] / np.sqrt(values[kept]), np.zeros(len(kept)))]
