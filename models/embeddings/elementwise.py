"""The compiled steps between products. Each treats every row alone."""

import math

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import kernel, kernel_with
from thalweg.models.embeddings.products import LARGEST, Floats

# What an input reads from its column, if it is not "is this the category with that code?"
NUMBER = -1.0
IS_MISSING = -2.0

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_LOWEST_EXPONENT = -200.0  # as good as 0, and far from the slow subnormal numbers


@kernel
def read_inputs(
    rows: Floats, columns: NDArray[np.uint64], tests: Floats, centres: Floats, gains: Floats, limit: float
) -> Floats:
    out = np.empty((len(rows), len(columns)))
    for row in range(len(rows)):
        for index in range(len(columns)):
            value, test = rows[row, columns[index]], tests[index]
            missing = not abs(value) <= LARGEST
            if test == NUMBER:
                value = centres[index] if missing else value
            else:
                value = 1.0 if (missing if test == IS_MISSING else value == test) else 0.0
            out[row, index] = min(max((value - centres[index]) * gains[index], -limit), limit)
    return out


@kernel
def interpolate(rows: Floats, knots: Floats, values: Floats) -> Floats:
    """Each column through its own broken line, which is flat past its ends."""
    out = np.empty(rows.shape)
    last = knots.shape[1] - 1
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            cell, xs, ys = rows[row, column], knots[column], values[column]
            right = 0
            for knot in range(len(xs)):
                right += xs[knot] <= cell
            if right == 0 or right > last:
                out[row, column] = ys[min(right, last)]
            else:
                share = (cell - xs[right - 1]) / (xs[right] - xs[right - 1])
                out[row, column] = ys[right - 1] + share * (ys[right] - ys[right - 1])
    return out


@kernel
def squared_lengths(rows: Floats) -> Floats:
    """Down the columns, so that the rows' sums do not wait for each other."""
    out = np.zeros(len(rows))
    for top in range(0, len(rows), 8):
        block, sums = rows[top : top + 8], out[top : top + 8]
        for column in range(rows.shape[1]):
            for row in range(len(block)):
                sums[row] += block[row, column] * block[row, column]
    return out


@kernel_with(inline="always")
def _exp(exponent: float) -> float:
    """For exponents up to 0, to about 1e-15. Unlike the C library's, it vectorises."""
    exponent = exponent if exponent > _LOWEST_EXPONENT else _LOWEST_EXPONENT
    shifted = exponent * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = exponent - twos * _LN2_HIGH - twos * _LN2_LOW
    # Taylor's series to the 12th power, in pieces that do not wait for each other.
    square, c = rest * rest, _TAYLOR
    low = c[0] + c[1] * rest + square * (c[2] + c[3] * rest)
    middle = c[4] + c[5] * rest + square * (c[6] + c[7] * rest)
    high = c[8] + c[9] * rest + square * (c[10] + c[11] * rest + square * c[12])
    series = low + square * square * (middle + square * square * high)
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@kernel
def _add_gaussian(dots: Floats, left: float, right: Floats, gamma: float, share: float, sums: Floats) -> None:
    for column in range(len(right)):
        sums[column] += share * _exp(-gamma * max(left + right[column] - 2.0 * dots[column], 0.0))


@kernel
def gaussians(dots: Floats, left: Floats, right: Floats, gammas: Floats, shares: Floats) -> Floats:
    """Σ share · exp(−γ · distance²), from the dot products and the squared lengths of both sides."""
    out = np.zeros(dots.shape)
    for row in range(len(dots)):
        for base in range(len(gammas)):
            _add_gaussian(dots[row], left[row], right, gammas[base], shares[base], out[row])
    return out


@kernel
def arc_cosines(dots: Floats, left: Floats, right: Floats, order: int, depth: int) -> Floats:
    """Cho and Saul's kernel, from the dot products and the squared lengths of both sides."""
    out = np.empty(dots.shape)
    for row in range(len(dots)):
        for column in range(len(right)):
            value, lengths = dots[row, column], math.sqrt(left[row]) * math.sqrt(right[column])
            for _ in range(depth):
                cosine = min(max(value / lengths, -1.0), 1.0) if lengths > 0.0 else 0.0
                sine, rest = math.sqrt(1.0 - cosine * cosine), math.pi - math.acos(cosine)
                if order == 0:
                    value, lengths = rest / math.pi, 1.0
                elif order == 1:
                    value = lengths * (sine + rest * cosine) / math.pi
                else:
                    shape = 3.0 * sine * cosine + rest * (1.0 + 2.0 * cosine * cosine)
                    value, lengths = lengths * lengths * shape / math.pi, 3.0 * lengths * lengths
            out[row, column] = value if abs(value) <= LARGEST else 0.0
    return out


@kernel
def cosines(rows: Floats) -> Floats:
    out = np.empty(rows.shape)
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            out[row, column] = math.cos(rows[row, column])
    return out


@kernel
def softmax(rows: Floats) -> Floats:
    out = np.empty(rows.shape)
    for row in range(len(rows)):
        highest, total = -math.inf, 0.0
        for column in range(rows.shape[1]):
            highest = max(highest, rows[row, column])
        for column in range(rows.shape[1]):
            out[row, column] = math.exp(rows[row, column] - highest)
            total += out[row, column]
        for column in range(rows.shape[1]):
            out[row, column] /= total
    return out
