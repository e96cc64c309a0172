"""Linear algebra whose order of operations is fixed. BLAS and LAPACK choose theirs by the CPU.

The inner loops add one row to another. That vectorises without regrouping any sum.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, entry, inlined
from thalweg.models.embeddings.products import Multiplier

_MOST_SWEEPS = 30  # for one eigenvalue, which usually takes two


def product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """`left @ right`, in the precision of `right`."""
    return Multiplier(right, fused=False)(left)


def eigenpairs(symmetric: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues, largest first, and their vectors as rows (Golub and Van Loan, section 8.3)."""
    matrix, vectors = np.array(symmetric, order="C"), np.eye(len(symmetric))
    _tridiagonalise(matrix, vectors, np.empty(len(matrix)))
    values, beside = matrix.diagonal().copy(), matrix.diagonal(1).copy()
    _diagonalise(values, beside, vectors, 1e-16 * float(np.abs(symmetric).max()))
    order = np.argsort(-values, kind="stable")
    return values[order], vectors[order]


def solve(positive_definite: Floats, targets: Floats) -> Floats:
    both = np.ascontiguousarray(np.hstack((positive_definite, targets)))
    _eliminate(both)
    return both[:, len(both) :] / both.diagonal()[:, None]


@inlined
def _add(total: Floats, factor: float, row: Floats) -> None:
    for i in range(len(total)):
        total[i] += factor * row[i]


@inlined
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inlined
def _mix(weights: Floats, matrix: Floats, left: int, into: Floats) -> None:
    """into = weights @ the last rows of the matrix, from column `left` on."""
    for i in range(len(into)):
        into[i] = 0.0
    for i in range(len(weights)):
        _add(into, weights[i], matrix[len(matrix) - len(weights) + i, left:])


@entry
def _eliminate(both: Floats) -> None:
    """Gauss and Jordan's method. A positive definite matrix needs no exchange of rows."""
    for pivot in range(len(both)):
        for row in range(len(both)):
            if row != pivot:
                _add(both[row, pivot:], -both[row, pivot] / both[pivot, pivot], both[pivot, pivot:])


@entry
def _tridiagonalise(matrix: Floats, vectors: Floats, scratch: Floats) -> None:
    """By Householder's reflections. Only the diagonal and the line above it are left meaningful."""
    for top in range(1, len(matrix) - 1):
        normal, image = matrix[top - 1, top:], scratch[top:]
        length = math.copysign(math.sqrt(_dot(normal, normal)), normal[0])
        if abs(length) < 1e-100:
            continue
        normal[0] += length
        scale = 1 / (length * normal[0])  # The reflection is 1 − scale · normal · normalᵀ.
        _mix(normal, matrix, top, image)
        _add(image, -scale * _dot(normal, image) / 2, normal)
        for i in range(len(normal)):
            row, along, across = matrix[top + i, top:], scale * normal[i], scale * image[i]
            for j in range(len(row)):
                row[j] -= along * image[j] + across * normal[j]
        _mix(normal, vectors, 0, scratch)
        for i in range(len(normal)):
            _add(vectors[top + i], -scale * normal[i], scratch)
        normal[0] = -length


@entry
def _diagonalise(values: Floats, beside: Floats, vectors: Floats, negligible: float) -> None:
    """QR steps with Wilkinson's shift. Each chases a bulge down the last block that still hangs together."""
    for last in range(len(values) - 1, 0, -1):
        for _ in range(_MOST_SWEEPS):
            first = last
            while first and abs(beside[first - 1]) > negligible:
                first -= 1
            if first == last:
                break
            half, square = (values[last - 1] - values[last]) / 2, beside[last - 1] ** 2
            shift = values[last] - square / (half + math.copysign(math.sqrt(half * half + square), half))
            kept, bulge = values[first] - shift, beside[first]
            for k in range(first, last):
                length = math.sqrt(kept * kept + bulge * bulge)
                cosine, sine = (kept / length, bulge / length) if length else (1.0, 0.0)
                if k > first:
                    beside[k - 1] = length
                turn = sine * (values[k + 1] - values[k]) + 2 * cosine * beside[k]
                values[k] += sine * turn
                values[k + 1] -= sine * turn
                beside[k] = kept = cosine * turn - beside[k]
                if k + 1 < last:
                    bulge, beside[k + 1] = sine * beside[k + 1], cosine * beside[k + 1]
                upper, lower = vectors[k], vectors[k + 1]
                for i in range(len(upper)):
                    above, below = upper[i], lower[i]
                    upper[i], lower[i] = cosine * above + sine * below, cosine * below - sine * above
