"""Turns raw columns into the bounded, unit-free inputs that the encoder and the tests read."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel

# A nominal column's categories fall into this many buckets, the first ones into one each. Each bucket
# seen in training becomes an indicator input, and the rare ones share another.
BUCKETS = 16
NUMERIC = 0
# A column is watched once it has this many values to take a scale from.
LEAST_VALUES = 20
# Past the knee, in deviations, a value grows by its logarithm up to the limit.
KNEE = 4.0
LIMIT = 12.0


class Scaling(NamedTuple):
    """One entry an input.

    `buckets` has a bit for each bucket that an indicator stands for, and none for a number. If it is
    negative, the indicator is for codes from minus that on: the newer categories among very many.
    A `spread` of 0 marks a constant: any other value lands on the knee.
    """

    column: NDArray[np.int32]
    buckets: NDArray[np.int32]
    centre: Floats
    spread: Floats


def fit_scaling(rows: Floats, nominal: NDArray[np.bool_]) -> Scaling:
    """Scale the columns that have enough values in `rows`, and leave the others out."""
    most = len(nominal) + (BUCKETS + 1) * np.count_nonzero(nominal)
    scaling = Scaling(np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most), np.empty(most))
    count = _fit(rows, nominal, scaling, np.empty((2, len(rows))))
    return Scaling._make(part[:count] for part in scaling)


def standardise(rows: Floats, scaling: Scaling) -> Singles:
    """Return a matrix of inputs, with NaN where a cell is missing."""
    inputs = np.empty((len(rows), len(scaling.column)), np.float32)
    _standardise(rows, scaling, np.empty(len(scaling.column)), inputs)
    return inputs


@kernel
def expand(value: float) -> float:
    """Undo the compression past the knee."""
    size = abs(value)
    return value if size <= KNEE else math.copysign(KNEE + math.expm1(size - KNEE), value)


@kernel
def _bucket_bit(cell: float) -> int:
    code = int(cell) if 0 <= cell < 1e9 else 0
    if code >= BUCKETS:
        # Scattered, or every run of consecutive codes would fill the buckets alike.
        code = (((code * code) % 1_000_003 * 2_654_435_761) >> 20) % BUCKETS
    return 1 << code


@kernel
def _indicate(cell: float, buckets: int) -> float:
    return 1.0 if (cell >= -buckets if buckets < 0 else _bucket_bit(cell) & buckets != 0) else 0.0


@kernel
def _standardise(rows: Floats, scaling: Scaling, cells: Floats, inputs: Singles) -> None:
    column, buckets, centre, spread = scaling
    any_nominal = False
    for i in range(len(column)):
        any_nominal |= buckets[i] != NUMERIC
    for row in range(rows.shape[0]):
        for i in range(len(column)):
            cells[i] = rows[row, np.uint32(column[i])]
        for i in range(len(column) if any_nominal else 0):
            if buckets[i] != NUMERIC and math.isfinite(cells[i]):
                cells[i] = _indicate(cells[i], int(buckets[i]))
        # No branch here, so that the loop vectorises: the rare large values wait for the next one.
        large = False
        for i in range(len(column)):
            offset = cells[i] - centre[i]
            off_constant = KNEE if offset > 0 else -KNEE if offset < 0 else 0.0
            value = offset / spread[i] if spread[i] > 0 else off_constant
            inputs[row, i] = value if abs(cells[i]) < math.inf else math.nan
            large |= abs(value) > KNEE
        for i in range(len(column) if large else 0):
            if abs(inputs[row, i]) > KNEE:
                size = KNEE + math.log1p(abs(inputs[row, i]) - KNEE)
                inputs[row, i] = math.copysign(size if size < LIMIT else LIMIT, inputs[row, i])


@kernel
def _fit(rows: Floats, nominal: NDArray[np.bool_], scaling: Scaling, values: Floats) -> int:
    column, buckets, centre, spread = scaling
    count = 0
    for source in range(rows.shape[1]):
        present = seen = seen_early = 0
        for row in range(rows.shape[0]):
            cell = rows[row, source]
            if math.isfinite(cell):
                values[0, present] = cell
                present += 1
                seen |= _bucket_bit(cell) if nominal[source] else 0
                # Buckets picked for being empty in all of these rows would later seem to fill.
                seen_early = seen if row <= rows.shape[0] // 4 else seen_early
        if present < LEAST_VALUES:
            continue
        for part in range(BUCKETS + 2 if nominal[source] else 1):
            bits = NUMERIC
            if nominal[source]:
                if part < BUCKETS:
                    bits = seen & (1 << part)
                elif part == BUCKETS:
                    bits = ~seen_early & ((1 << BUCKETS) - 1)
                else:
                    bits = -_first_new_code(values[0], present)
                if not bits:
                    continue
            for i in range(present):
                values[1, i] = _indicate(values[0, i], bits) if bits else values[0, i]
            column[count], buckets[count] = source, bits
            centre[count], spread[count] = _winsorised_moments(values[1], present)
            count += 1
    return count


@kernel
def _first_new_code(codes: Floats, count: int) -> int:
    """One past the codes of the first quarter of the rows, or 0 if every code has its own bucket.

    The other rows then show how often a newer category turns up when nothing has changed.
    """
    early = highest = 0.0
    for i in range(count):
        highest = codes[i] if highest < codes[i] < 1e9 else highest
        early = highest if i <= count // 4 else early
    return int(early) + 1 if highest >= BUCKETS else 0


@kernel
def _winsorised_moments(values: Floats, count: int) -> tuple[float, float]:
    """Mean and deviation with the two lowest and two highest values pulled in to the third."""
    lowest = second_lowest = low = math.inf
    highest = second_highest = high = -math.inf
    for i in range(count):
        value = values[i]
        if value < low:
            low = value
            if low < second_lowest:
                low, second_lowest = second_lowest, low
            if second_lowest < lowest:
                second_lowest, lowest = lowest, second_lowest
        if value > high:
            high = value
            if high > second_highest:
                high, second_highest = second_highest, high
            if second_highest > highest:
                second_highest, highest = highest, second_highest
    # Halves, and units of the half range, keep every sum finite whatever the values are.
    middle, reach = low / 2 + high / 2, high / 2 - low / 2
    if reach <= 0:
        return low, 0.0
    total = squares = 0.0
    for i in range(count):
        value = low if values[i] < low else high if values[i] > high else values[i]
        value = (value - middle) / reach
        total += value
        squares += value * value
    mean = total / count
    return middle + mean * reach, math.sqrt(abs(squares / count - mean * mean)) * reach
