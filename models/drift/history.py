"""The newest rows of a stream, addressed by their position in it."""

import numpy as np
from numpy.typing import NDArray

# Spare rows, so that the buffer is shifted once in a while and every span of rows stays contiguous.
_LEAST_SLACK = 32


class History:
    """Holds rows `first` to `end - 1`, each with the loss that the encoder gave it."""

    __slots__ = ("_losses", "_rows", "end", "first")

    def __init__(self, rows: NDArray[np.float64], losses: NDArray[np.float32], first: int) -> None:
        self._rows = rows
        self._losses = losses
        self.first = first
        self.end = first + len(rows)

    def rows(self, start: int, stop: int) -> NDArray[np.float64]:
        return self._rows[start - self.first : stop - self.first]

    def losses(self, start: int, stop: int) -> NDArray[np.float32]:
        """A writable view. The loss of a row that was never scored is NaN."""
        return self._losses[start - self.first : stop - self.first]

    def append(self, rows: NDArray[np.float64], keep_from: int) -> None:
        """Add rows. Those before position `keep_from` may be dropped to make room."""
        at = self.end - self.first
        if at + len(rows) > len(self._rows):
            self._make_room(len(rows), keep_from)
            at = self.end - self.first
        self._rows[at : at + len(rows)] = rows
        self.end += len(rows)

    def widen(self, width: int) -> None:
        """Append columns, missing in every row so far."""
        rows = np.full((len(self._rows), width), np.nan)
        rows[:, : self._rows.shape[1]] = self._rows
        self._rows = rows

    def _make_room(self, count: int, keep_from: int) -> None:
        rows, losses = self.rows(keep_from, self.end), self.losses(keep_from, self.end)
        kept = len(rows)
        if kept + count + kept // 8 > len(self._rows):
            capacity = kept + count + max(kept // 4, _LEAST_SLACK)
            self._rows = np.empty((capacity, rows.shape[1]))
            self._losses = np.empty(capacity, np.float32)
        self._rows[:kept] = rows
        self._losses[:kept] = losses
        self._losses[kept:] = np.nan
        self.first = keep_from
