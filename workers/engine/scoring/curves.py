"""Counts of rows by their probability for one class, and the scores that follow from such counts.

A bin is a range of odds, so bins are as fine near 0 and 1 as in the middle. It is read off the leading bits
of the odds, which every CPU computes alike.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_CODES_IN_OCTAVE = 64
_DROPPED_BITS = 46  # of a float, which leaves its exponent and six more
_EVEN_ODDS = 1023 * _CODES_IN_OCTAVE
_CERTAIN = _EVEN_ODDS + 56 * _CODES_IN_OCTAVE  # No probability below 1 has such odds.
_TENTHS = np.linspace(0.1, 0.9, 9)


def _lay_out_bins() -> tuple[Integers, Floats]:
    """Return the bin of each code, and the lowest probability of each bin."""
    codes = np.arange(2 ** (63 - _DROPPED_BITS))
    octaves = np.abs(codes - _EVEN_ODDS) / _CODES_IN_OCTAVE
    # Naive Bayes ranks rows even at 1e-100, so the tails get bins too, but wider ones.
    widths = np.select([octaves <= 16, octaves <= 64], [1, 16], 256)
    starts_bin = ((codes % widths == 0) & (codes <= _CERTAIN)) | (codes == 1)
    odds = (codes[starts_bin] << _DROPPED_BITS).view(np.float64)
    return starts_bin.cumsum() - 1, odds / (1 + odds)


_BIN_OF_CODE, _LOWEST = _lay_out_bins()
_MIDDLES = (_LOWEST + np.append(_LOWEST[1:], 1)) / 2
BINS = len(_LOWEST)


def bins_of(probabilities: Floats) -> Integers:
    with np.errstate(divide="ignore"):
        odds = np.abs(probabilities / (1 - probabilities))
    bins: Integers = _BIN_OF_CODE[odds.view(np.int64) >> _DROPPED_BITS]
    return bins


class Curve(NamedTuple):
    """By bin, the rows of other classes and of this one."""

    negatives: Integers
    positives: Integers

    @classmethod
    def of(cls, probabilities: Floats, is_positive: NDArray[np.bool_]) -> "Curve":
        return cls(
            *np.bincount(bins_of(probabilities) + BINS * is_positive, minlength=2 * BINS).reshape(2, BINS)
        )

    @property
    def auc(self) -> float | None:
        """Rows in one bin count as tied."""
        pairs = float(self.positives.sum()) * float(self.negatives.sum())
        beaten = self.negatives.cumsum() - self.negatives / 2
        return float((self.positives * beaten).sum()) / pairs if pairs else None

    @property
    def average_precision(self) -> float | None:
        if not self.positives.any():
            return None
        _, _, precisions, recalls = self.operating_points()
        return float((precisions * np.diff(recalls, prepend=0)).sum())

    @property
    def mean_probability(self) -> float:
        rows = self.negatives + self.positives
        return float((rows * _MIDDLES).sum() / rows.sum())

    @property
    def calibration_error(self) -> float:
        """How far the probabilities are from what happened, over ten ranges of equal width."""
        rows, promised, happened = self.reliability(_TENTHS)
        return float(np.average(np.abs(promised - happened), weights=rows))

    def operating_points(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Falling thresholds, and the flag rate, the precision and the recall at each."""
        rows = self.negatives + self.positives
        filled = np.flatnonzero(rows)[::-1]
        flagged, found = rows[filled].cumsum(), self.positives[filled].cumsum()
        return _LOWEST[filled], flagged / flagged[-1], found / flagged, found / max(found[-1], 1)

    def reliability(self, edges: Floats) -> tuple[Floats, Floats, Floats]:
        """For each range between the edges that has rows: their number, mean probability and true share."""
        ranges, rows = edges.searchsorted(_MIDDLES), self.negatives + self.positives
        counts, promised, happened = (np.bincount(ranges, x) for x in (rows, rows * _MIDDLES, self.positives))
        filled = counts > 0
        return (
            counts[filled].astype(np.float64),
            promised[filled] / counts[filled],
            happened[filled] / counts[filled],
        )
