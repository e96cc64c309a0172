"""The method as published: Bernstein's bound on the loss alone, over equally spaced splits.

Heyden, Fouché, Arzamasov, Fenn, Kalinke and Böhm, "Adaptive Bernstein Change Detector for
High-Dimensional Data Streams", Data Mining and Knowledge Discovery 38(3), 2024.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel
from thalweg.models.core.state import SavedArrays
from thalweg.models.drift.alarms import Finding, moments, rank_columns
from thalweg.models.drift.encoders import ENCODERS, Encoder, fit_encoder, mean_squared_errors
from thalweg.models.drift.scaling import Scaling, standardise
from thalweg.models.drift.settings import DetectorSettings

_BOUND = 0.1
_SPLITS = 20
_SHORTEST_SIDE = 30
_SUBSPACE_THRESHOLD = 2.5


class PublishedMonitor:
    """One regime's frozen encoder, and the mean and scatter of each prefix of its losses."""

    stride = 1

    def __init__(self, settings: DetectorSettings, scaling: Scaling, encoder: Encoder) -> None:
        self.settings = settings
        self.scaling = scaling
        self.encoder = encoder
        # A ring: the prefix of t losses is row t % window.
        self._prefixes = np.zeros((1, 2))
        self._count = 0
        self._after_change = 0

    @classmethod
    def fit(cls, settings: DetectorSettings, scaling: Scaling, rows: Floats, first: int) -> Self:
        unscaled = scaling._replace(centre=np.zeros_like(scaling.centre), spread=np.ones_like(scaling.spread))
        inputs, columns = standardise(rows, unscaled), len(np.unique(scaling.column))
        _, mean, _ = moments(inputs.astype(np.float64))
        return cls(settings, unscaled, fit_encoder(inputs, mean, columns, settings))

    def watch(self, rows: Floats, losses: Singles, first: int) -> int | None:
        """Score `rows[1:]` into `losses`. On an alarm, return the position after the row that raised it."""
        inputs, window = standardise(rows[1:], self.scaling), self.settings.window
        if inputs.shape[1] == 1:
            losses[:] = inputs[:, 0]
        else:
            mean_squared_errors(inputs, self.encoder.rebuild(inputs, self.settings), losses)
        if len(self._prefixes) < min(self._count + len(rows) + 1, window):
            self._prefixes = np.resize(self._prefixes, (min(2 * (self._count + len(rows)), window), 2))
        taken, self._count, self._after_change = _scan(
            losses, self._prefixes, self._count, window, self.settings.level
        )
        return first + taken if self._after_change else None

    def retrain_from(self, position: int) -> int | None:
        """The published method keeps its model until an alarm."""
        return None

    def explain(self, rows: Floats, losses: Singles, first: int) -> Finding:
        """Explain the alarm that `watch` just raised at the last of `rows`."""
        scored = np.flatnonzero(~np.isnan(losses))
        inputs = standardise(rows[scored], self.scaling)
        errors = inputs.astype(np.float64)
        if inputs.shape[1] > 1:
            errors = (errors - self.encoder.rebuild(inputs, self.settings)) ** 2
        # Rows without a single value take up room in the window, and can push the split out of it.
        split = min(max(len(scored) - self._after_change, 1), len(scored) - 1)
        before, after = moments(errors[:split]), moments(errors[split:])
        bounds = np.array([score(*sides) for sides in np.column_stack((*before, *after)).tolist()])
        subspace = np.flatnonzero(bounds < _SUBSPACE_THRESHOLD)
        localised = len(subspace) > 0
        if not localised:
            subspace = np.arange(len(bounds))
        counts, by_row, _ = moments(errors[:, subspace].T)
        by_row[counts == 0] = np.nan
        (_, mean, variance), (_, mean_after, _) = moments(by_row[:split]), moments(by_row[split:])
        severity = float(abs(mean_after - mean) / max(math.sqrt(variance), 1e-12))
        evidence = np.array([math.log(4 / max(bound, 1e-300)) for bound in np.nan_to_num(bounds, nan=4)])
        columns = rank_columns(subspace.tolist(), evidence, self.scaling.column)
        return Finding(int(scored[split]), columns, localised, severity)

    def save(self) -> dict[str, NDArray[Any]]:
        return {"count": np.array([self._count], np.int64), "prefixes": self._prefixes[: self._count + 1]}

    @classmethod
    def load(cls, settings: DetectorSettings, scaling: Scaling, arrays: SavedArrays, position: int) -> Self:
        monitor = cls(settings, scaling, ENCODERS[settings.encoder].load(arrays, len(scaling.column)))
        monitor._count = int(arrays.take("count", np.int64, (1,))[0])
        arrays.require(0 <= monitor._count <= position, f"it counts {monitor._count} losses")
        monitor._prefixes = arrays.take("prefixes", np.float64, (min(monitor._count + 1, settings.window), 2))
        return monitor


@kernel
def score(n1: float, mean1: float, v1: float, n2: float, mean2: float, v2: float) -> float:
    """The paper's bound on seeing such a gap between two means: 4 for none, 0 for a sure change."""
    left = abs(mean1 - mean2) * n2 / (n1 + n2)
    right = abs(mean1 - mean2) * n1 / (n1 + n2)
    return 2 * math.exp(-n1 * left * left / (2 * (v1 + left * _BOUND / 3 + 2e-10))) + 2 * math.exp(
        -n2 * right * right / (2 * (v2 + right * _BOUND / 3 + 2e-10))
    )


@kernel
def _scan(losses: Singles, prefixes: Floats, t: int, window: int, delta: float) -> tuple[int, int, int]:
    """Take losses up to an alarm. Returns how many, their count in all, and those after the change."""
    for taken in range(len(losses)):
        loss = losses[taken]
        if loss != loss:
            continue
        previous, scatter = prefixes[t % window, 0], prefixes[t % window, 1]
        t += 1
        mean = previous + (loss - previous) / t
        scatter += (loss - previous) * (loss - mean)
        prefixes[t % window, 0], prefixes[t % window, 1] = mean, scatter
        retained = t if t < window else window
        step = max(1, (retained - 2 * _SHORTEST_SIDE) // _SPLITS)
        lowest, after_change = delta, 0
        for i in range(_SPLITS):
            n2 = _SHORTEST_SIDE + i * step
            if retained - n2 < _SHORTEST_SIDE:
                break
            n1 = t - n2
            mean1, scatter1 = prefixes[n1 % window, 0], prefixes[n1 % window, 1]
            mean2 = (t * mean - n1 * mean1) / n2
            scatter2 = max(0.0, scatter - scatter1 - n1 * (n2 / t) * (mean1 - mean2) ** 2)
            bound = score(float(n1), mean1, scatter1 / (n1 - 1), float(n2), mean2, scatter2 / (n2 - 1))
            if bound < lowest:
                lowest, after_change = bound, n2
        if after_change:
            return taken + 1, t, after_change
    return len(losses), t, 0
