"""Notices quickly that the labels which were asked for have begun to prove the model wrong more often.

The error detector would take dozens of times as many rows, since it sees only the random share and must
seldom be wrong. This one raises no event, and a false alarm merely spends some savings.
"""

import math

import msgspec

_LEAST_LABELS, _MEMORY = 30, 300
# Page's cumulative sum, in deviations of one label's error.
_LARGEST_STEP, _TOLERATED, _LIMIT = 2.5, 0.5, 7.0


class Surprise(msgspec.Struct):
    labels: int = 0
    mean: float = 0.0
    variance: float = 0.0
    excess: float = 0.0

    def add(self, error: float) -> bool:
        """Return whether the errors have risen. NaN stands for a row that had no answer."""
        if math.isnan(error):
            return False
        gap = error - self.mean
        if self.labels >= _LEAST_LABELS:
            limit = _LARGEST_STEP * math.sqrt(self.variance)
            step = _LARGEST_STEP * (gap / max(abs(gap), limit) if gap else 0.0)
            self.excess = max(self.excess + step - _TOLERATED, 0.0)
        self.labels = min(self.labels + 1, _MEMORY)
        self.mean += gap / self.labels
        self.variance += (gap * (error - self.mean) - self.variance) / self.labels
        if has_risen := self.excess > _LIMIT:
            self.excess = 0.0
        return has_risen
