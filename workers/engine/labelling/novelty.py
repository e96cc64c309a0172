"""How far a row is from those whose labels were lately asked for.

A regression needs it. Its widest intervals are mostly where the labels are noisy, and those teach little.
"""

import math

import msgspec
import numpy as np

_KEPT, _MOST_COLUMNS = 128, 256
_MEMORY = 2000  # rows, for the columns' means and variances


class SavedNovelty(msgspec.Struct, array_like=True):
    rows: int
    moments: bytes
    asked: bytes


class Novelty:
    """Columns count in their own deviations, and a missing value as the mean."""

    def __init__(self, saved: SavedNovelty | None = None) -> None:
        self._rows, self._moments, self._asked = 0, np.zeros((2, 1)), np.zeros((0, 1))
        if saved is not None:
            self._rows, self._moments = saved.rows, np.frombuffer(saved.moments, "<f8").reshape(2, -1).copy()
            self._asked = np.frombuffer(saved.asked, "<f8").reshape(-1, self._moments.shape[1])

    def distance(self, values: bytes) -> float:
        """Count a row, too."""
        given = np.frombuffer(values)[:_MOST_COLUMNS]
        if (more := len(given) - self._moments.shape[1]) > 0:
            self._moments, self._asked = (
                np.pad(it, ((0, 0), (0, more))) for it in (self._moments, self._asked)
            )
        means, variances = self._moments
        self._latest = row = means.copy()
        np.copyto(row[: len(given)], given.clip(-1e100, 1e100), where=np.isfinite(given))
        self._rows = min(self._rows + 1, _MEMORY)
        gaps = row - means
        means += gaps / self._rows
        variances += (gaps * (row - means) - variances) / self._rows
        if not self._asked.size:
            return math.inf
        varied = variances > 1e-100
        gaps = self._asked[:, varied] - row[varied]
        return math.sqrt((gaps * gaps / variances[varied]).sum(axis=1).min())

    def keep_latest(self) -> None:
        self._asked = np.vstack((self._asked[1 - _KEPT :], self._latest))

    def save(self) -> SavedNovelty | None:
        moments, asked = (it.astype("<f8").tobytes() for it in (self._moments, self._asked))
        return SavedNovelty(self._rows, moments, asked) if self._rows else None
