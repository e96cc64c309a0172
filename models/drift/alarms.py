"""What a detector of input drift reports."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, kernel


class ColumnChange(NamedTuple):
    """One affected column. The means are in its own units, and None if it is nominal or empty."""

    column: int
    score: float
    mean_before: float | None
    mean_after: float | None


class Alarm(NamedTuple):
    """A change. Rows are numbered from 0 over the detector's life; `columns` is strongest first."""

    detected_at: int
    change_point: int
    columns: list[ColumnChange]
    localised: bool
    severity: float


class Finding(NamedTuple):
    """A change within some rows: the first row after it, and the scores of the affected columns.

    With no scores, the model needs training again but there is no drift to report.
    """

    split: int
    scores: dict[int, float]
    localised: bool
    severity: float


def rank_columns(inputs: list[int], scores: Floats, column: NDArray[np.int32]) -> dict[int, float]:
    """Give each column the score of its strongest input among `inputs`, strongest column first."""
    ranked: dict[int, float] = {}
    for negated, source in sorted((-float(scores[i]), int(column[i])) for i in inputs):
        ranked.setdefault(source, -negated)
    return ranked


def moments(values: Floats) -> tuple[Floats, ...]:
    """The count, mean and population variance of each column's values that are not missing."""
    count = (~np.isnan(values)).sum(axis=0, dtype=np.float64)
    mean = np.nansum(values, axis=0) / np.maximum(count, 1)
    return count, mean, np.nansum((values - mean) ** 2, axis=0) / np.maximum(count, 1)


def describe(finding: Finding, rows: Floats, first: int, nominal: NDArray[np.bool_]) -> Alarm:
    """Turn a finding in `rows`, which start at stream position `first`, into an alarm."""
    before, after = rows[: finding.split], rows[finding.split :]
    columns = [
        ColumnChange(column, score, None, None)
        if nominal[column]
        else ColumnChange(column, score, _mean_or_none(before, column), _mean_or_none(after, column))
        for column, score in finding.scores.items()
    ]
    return Alarm(first + len(rows) - 1, first + finding.split, columns, finding.localised, finding.severity)


def _mean_or_none(rows: Floats, column: int) -> float | None:
    mean = _finite_mean(rows, column)
    return mean if math.isfinite(mean) else None


@kernel
def _finite_mean(rows: Floats, column: int) -> float:
    # A power of two shrinks the terms without rounding them, so that the sum cannot overflow.
    shrink = 2.0**-20
    total = count = 0.0
    for row in range(rows.shape[0]):
        if math.isfinite(rows[row, column]):
            total += rows[row, column] * shrink
            count += 1
    return total / count / shrink
