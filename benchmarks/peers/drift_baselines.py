"""Three common ways to watch a table. Each gives, for each stream, its alarms with the columns to blame."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.stats import chi2

REFERENCE_ROWS = 2000
_WINDOW = 500


class Alarm(NamedTuple):
    row: int
    column: int
    change: str | None = None


def _bins(cells, nominal):
    """Deciles of the reference or its categories, with bins for below, above or new, and missing."""
    known = cells[:REFERENCE_ROWS][np.isfinite(cells[:REFERENCE_ROWS])]
    if not len(known):
        return np.isfinite(cells).astype(int)
    if nominal:
        bins = np.where(np.isin(cells, known), np.nan_to_num(cells) + 1, 0)
    else:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, 11)))
        bins = np.searchsorted(edges, cells, "right") + (cells > edges[-1])
    return np.where(np.isfinite(cells), bins + 1, 0).astype(int)


def histograms(stream):
    """A chi-squared test of each 500 rows against the first 2,000. A run of failures is one alarm."""
    windows, alarms = range(REFERENCE_ROWS, len(stream.rows) - _WINDOW + 1, _WINDOW), []
    for column, nominal in enumerate(stream.nominal):
        bins, differed = _bins(stream.rows[:, column], nominal), False
        reference = np.bincount(bins[:REFERENCE_ROWS], minlength=bins.max() + 1)
        for start in windows:
            table = np.array(
                [reference, np.bincount(bins[start : start + _WINDOW], minlength=len(reference))]
            )
            is_rare = table.sum(axis=0) < 8
            table = np.column_stack((table[:, ~is_rare], table[:, is_rare].sum(axis=1)))
            table = table[:, table.any(axis=0)]
            expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
            chance = chi2.sf(((table - expected) ** 2 / expected).sum(), max(table.shape[1] - 1, 1))
            if chance < 1e-5 and not differed:
                alarms.append((start + _WINDOW - 1, chance, column))
            differed = chance < 1e-5
    return [Alarm(row, column) for row, _, column in sorted(alarms)]


def mahalanobis(stream, reference_rows=REFERENCE_ROWS):
    """An EWMA of the squared distance. Two thirds of the reference fit it, and the rest set its limit."""
    fitted = 2 * reference_rows // 3
    numeric = np.flatnonzero(~np.array(stream.nominal) & np.isfinite(stream.rows[:fitted]).any(axis=0))
    rows = stream.rows[:, numeric]
    scaled = np.nan_to_num((rows - np.nanmean(rows[:fitted], 0)) / (np.nanstd(rows[:fitted], 0) + 1e-9))
    pulls = scaled @ np.linalg.inv(np.cov(scaled[:fitted].T) + 1e-6 * np.eye(len(numeric)))
    smoothed = lfilter([0.05], [1, -0.95], (pulls * scaled).sum(axis=1))
    is_far = smoothed > 1.5 * smoothed[fitted:reference_rows].max()
    starts = np.flatnonzero(is_far[1:] & ~is_far[:-1]) + 1
    return [
        Alarm(int(row), int(numeric[(pulls * scaled)[row - 20 : row + 1].sum(axis=0).argmax()]))
        for row in starts[starts >= reference_rows]
    ]


def adwin(streams, python):
    """River's, with its defaults, on each numeric column scaled by the reference."""

    def scaled(stream):
        rows = np.where(stream.nominal, np.nan, stream.rows)
        known = np.ma.masked_invalid(rows[:REFERENCE_ROWS])
        return (rows - known.mean(axis=0).filled(0)) / (known.std(axis=0).filled(1) + 1e-9)

    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "streams.npz"), *map(scaled, streams))
        printed = subprocess.check_output([python, Path(__file__).with_name("river_adwin.py"), file])
    return [[Alarm(*alarm) for alarm in alarms] for alarms in json.loads(printed)]
