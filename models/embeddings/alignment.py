"""The mixture of Gaussian kernels that agrees best with the labels (Cortes, Mohri and Rostamizadeh, 2012)."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize

from thalweg.models.embeddings.feature_maps import gaussian
from thalweg.models.embeddings.layers import Gaussian
from thalweg.models.embeddings.products import Classes, Floats

GAMMA_FACTORS = 2.0 ** np.arange(-3, 5)


def aligned_kernel(landmarks: Floats, rows: Floats, labels: Classes, gamma: float) -> Gaussian:
    """Mix kernels from `gamma` / 8 to 16 `gamma`. Memory goes with the square of `rows`: pass a sample."""
    gammas = gamma * GAMMA_FACTORS
    shares = best_shares([gaussian(rows, base)(rows) for base in gammas], labels)
    return Gaussian(landmarks, gammas[shares > 0], shares[shares > 0])


def best_shares(grams: Sequence[Floats], labels: Classes) -> Floats:
    """Weights that sum to 1. Equal ones if no kernel agrees with the labels at all."""
    bases = np.array([_centred(gram) for gram in grams])
    # min ‖Σ v·K − Y‖² has the normal equations Q, b; any square root of Q states it in a few rows.
    values, vectors = np.linalg.eigh(bases @ bases.T)
    kept = values > 1e-14 * values[-1]
    shares = np.zeros(len(grams))
    if kept.any():
        roots, directions = np.sqrt(values[kept]), vectors[:, kept].T
        target = directions @ (bases @ _centred(np.asarray(labels[:, None] == labels, np.float64))) / roots
        shares, _ = scipy.optimize.nnls(roots[:, None] * directions, target, maxiter=100 * len(grams))
    return shares / shares.sum() if shares.any() else np.full(len(grams), 1 / len(grams))


def _centred(gram: Floats) -> Floats:
    means = gram.mean(0)
    return np.ravel(gram - means - means[:, None] + means.mean())
