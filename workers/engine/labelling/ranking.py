"""Turns a row's doubt into its chance of being asked for, by its rank among the latest rows."""

from bisect import bisect_left, bisect_right, insort
from collections import deque

import numpy as np

# The window should hold several rows that get a request, and still follow a model that is learning.
_REQUESTS_IN_WINDOW = 25
_LEAST_WINDOW, _LARGEST_WINDOW = 200, 50_000


class Ranking:
    def __init__(self, saved: bytes) -> None:
        self._latest = deque(np.frombuffer(saved, "<f8").tolist())
        self._sorted = sorted(self._latest)

    def chance(self, doubt: float, mean: float, rate: float) -> float:
        """Add a row, and return its chance, such that the chances of all ranks average `mean`.

        With the share q of the rows above it, that is 1 / (1 + q / s)², where s is the odds of `mean`.
        With a sharp cut, the rows just below it would make the weighted scores noisy.
        """
        latest, ordered = self._latest, self._sorted
        latest.append(doubt)
        insort(ordered, doubt)
        window = min(max(_REQUESTS_IN_WINDOW / rate, _LEAST_WINDOW), _LARGEST_WINDOW)
        while len(latest) > window:
            del ordered[bisect_left(ordered, latest.popleft())]
        if not 0 < mean < 1:
            return float(mean >= 1)
        # Rows that tie get the mean over their ranks.
        size, scale = len(ordered), mean / (1 - mean)
        above, through = 1 - bisect_right(ordered, doubt) / size, 1 - bisect_left(ordered, doubt) / size
        return scale * scale / ((scale + above) * (scale + through))

    def save(self) -> bytes:
        return np.array(self._latest, "<f8").tobytes()
