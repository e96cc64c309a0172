"""What the experts see of a row: its numbers, their distance from the latest, and its categories' rates."""

import math
from typing import NamedTuple

import numpy as np

from thalweg.models.core.compiled import Floats, Records, Singles, inner

# The kinds of input. From RECENT_RATE on they describe the moment, and not the row alone.
VALUE, MISSING, CODE, RATE, RECENT_RATE, CONTEXT, LATEST_LABELS, RECENT_LABELS = range(8)
RATED_CLASSES = 8
LARGEST = 1e30  # Inputs are singles, and their squares must fit in doubles.

INPUT = np.dtype(
    [
        ("kind", "<i4"),
        ("column", "<i4"),
        ("output", "<i4"),
        ("count", "<i4"),
        ("stamp", "<i8"),  # tells this input and those before it from others, and fits in a single
        ("mean", "<f8"),
        ("variance", "<f8"),
    ]
)
COLUMN = np.dtype(
    [
        *(
            (name, "<i8")
            for name in (
                "is_known",
                "is_nominal",
                "has_indicator",
                "first_cell",
                "cells",
                "most_cells",
                "count",
            )
        ),
        *((name, "<f8") for name in ("origin", "mean", "variance", "latest")),
    ]
)
CELL = np.dtype(
    [("at", "<i8"), ("counts", "<f4", 2), ("sums", "<f4", (2, RATED_CLASSES))]
)  # ever, and lately
_OUTLIER = 10  # standard deviations
# The spans of the moving means, in rows or labels.
LONG_RUN, _CONTEXT_ROWS, _RECENT_LABELS, _LATEST_LABELS = 5000, 50, 500, 30
_RATE_LABELS, _RECENT_RATE_LABELS = 200_000, 300
# A category's rate starts from this many labels at the overall rate, and its recent rate from its own.
_RATE_PRIOR, _RECENT_RATE_PRIOR = 20, 10


class Inputs(NamedTuple):
    inputs: Records
    columns: Records
    cells: Records  # the labels of each category
    means: Floats  # of each output's labels: in the long run, recently and very recently


@inner
def compute(state: Inputs, row: Floats, labels: int, into: Singles, start: int | np.int64) -> None:
    for place in range(start, len(state.inputs)):
        spec = state.inputs[place]
        kind, prior = spec.kind, state.means[0, spec.output]
        if kind >= LATEST_LABELS:
            into[place] = state.means[1 if kind == RECENT_LABELS else 2, spec.output]
            continue
        column, given = state.columns[spec.column], row[spec.column]
        if not math.isfinite(given):
            value = (
                column.mean if kind == VALUE else 1.0 if kind == MISSING else -1.0 if kind == CODE else 0.0
            )
        elif kind == VALUE:
            value = _offset(given, column.origin)
        elif kind == CONTEXT:
            value = _offset(given, column.origin) - column.latest
        elif kind == CODE:
            value = given
        elif kind == MISSING or int(given) % column.most_cells >= column.cells:
            value = 0.0
        else:
            cell = state.cells[column.first_cell + int(given) % column.most_cells]
            value = (cell.sums[0, spec.output] - prior * cell.counts[0]) / (cell.counts[0] + _RATE_PRIOR)
            if kind == RECENT_RATE:
                kept = math.exp((cell.at - labels) / _RECENT_RATE_LABELS)
                surplus = cell.sums[1, spec.output] - (prior + value) * cell.counts[1]
                value = kept * surplus / (kept * cell.counts[1] + _RECENT_RATE_PRIOR)
        into[place] = value


@inner
def see_row(state: Inputs, row: Floats) -> None:
    """This needs no label, so it is never late."""
    for place in range(len(state.columns)):
        column = state.columns[place]
        if not column.is_nominal and math.isfinite(row[place]):
            value = tamed(_offset(row[place], column.origin), column.mean, column.variance, column.count)
            column.count += 1
            column.mean, column.variance = followed(
                value, column.mean, column.variance, max(1 / column.count, 1 / LONG_RUN)
            )
            column.latest += max(1 / column.count, 1 / _CONTEXT_ROWS) * (value - column.latest)


@inner
def see_label(state: Inputs, row: Floats, inputs: Singles, output: int, amount: float, labels: int) -> None:
    """A class adds 1 to its output, and a number its amount to the only one. `labels` counts this one."""
    for scale in range(3):
        span = LONG_RUN if scale == 0 else _RECENT_LABELS if scale == 1 else _LATEST_LABELS
        rate = max(1 / labels, 1 / span)
        for other in range(state.means.shape[1]):
            state.means[scale, other] += rate * (amount * (other == output) - state.means[scale, other])
    for place in range(len(state.columns)):
        column = state.columns[place]
        if column.is_nominal and math.isfinite(row[place]):
            cell = state.cells[column.first_cell + int(row[place]) % column.most_cells]
            for lately in range(2):
                kept = math.exp((cell.at - labels) / (_RECENT_RATE_LABELS if lately else _RATE_LABELS))
                cell.counts[lately] = kept * cell.counts[lately] + 1
                for other in range(RATED_CLASSES):
                    cell.sums[lately, other] = kept * cell.sums[lately, other] + amount * (other == output)
            cell.at = labels
    for place in range(len(state.inputs)):
        spec = state.inputs[place]
        value = tamed(inputs[place], spec.mean, spec.variance, spec.count)
        spec.count = min(spec.count + 1, LONG_RUN)
        spec.mean, spec.variance = followed(value, spec.mean, spec.variance, 1 / spec.count)


@inner
def fits(state: Inputs, row: Floats, is_labelled: bool) -> bool:
    """Whether the row needs no new input or cell."""
    for place in range(len(row)):
        is_present = math.isfinite(row[place])
        if place >= len(state.columns) or not state.columns[place].is_known:
            if is_present:
                return False
        elif is_labelled:
            column = state.columns[place]
            if not (is_present or column.has_indicator):
                return False
            if is_present and column.is_nominal and int(row[place]) % column.most_cells >= column.cells:
                return False
    return True


@inner
def tamed(value: float, mean: float, variance: float, count: int) -> float:
    """One wild value must not spoil a scale for thousands of rows."""
    reach = _OUTLIER * math.sqrt(variance)
    return value if count < 20 or variance == 0 else min(max(value, mean - reach), mean + reach)


@inner
def followed(value: float, mean: float, variance: float, rate: float) -> tuple[float, float]:
    return mean + rate * (value - mean), (1 - rate) * (variance + rate * (value - mean) ** 2)


@inner
def _offset(value: float, origin: float) -> float:
    """From the column's first value, so that a single still tells large, close numbers apart."""
    return min(max(value - origin, -LARGEST), LARGEST)
