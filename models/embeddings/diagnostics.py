"""How hard the labels are for a very wide two-layer network, given its input (Arora et al., 2019)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from thalweg.models.embeddings.products import Floats

_JITTER = 1e-8  # relative to the mean eigenvalue; repeated rows make H∞ singular


def h_infinity(rows: Floats) -> Floats:
    """The network's Gram matrix in the limit of infinite width, for rows of unit length."""
    cosines = np.clip(rows @ rows.T, -1, 1)
    np.fill_diagonal(cosines, 1)
    return np.asarray(cosines * (np.pi - np.arccos(cosines)) / (2 * np.pi))


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues of H∞ from the largest down, and the share of the labels along each eigenvector."""

    eigenvalues: Floats
    projections: Floats  # (v·y)² / n, averaged over the columns of y

    @classmethod
    def of(cls, rows: Floats, targets: Floats) -> Self:
        """Time goes with the cube of `rows`: pass a sample."""
        values, vectors = scipy.linalg.eigh(h_infinity(rows), driver="evd")
        projections = ((vectors.T @ targets) ** 2).mean(1) / len(rows)
        return cls(np.maximum(values, 0)[::-1], projections[::-1])

    @property
    def complexity(self) -> float:
        """√(2 yᵀH⁻¹y / n), which controls the generalisation bound."""
        jitter = _JITTER * self.eigenvalues.mean()
        return float(np.sqrt(2 * (self.projections / (self.eigenvalues + jitter)).sum()))

    @property
    def safe_step(self) -> float:
        """A quarter of the step at which gradient descent diverges."""
        return float(0.5 / self.eigenvalues[0])

    def predicted_error(self, steps: int, step: float) -> float:
        """The mean squared training error after so many steps of gradient descent."""
        return float(((1 - step * self.eigenvalues) ** (2 * steps) * self.projections).sum())
