"""The default method: watches the loss and each input's level and spread, and explains its alarms."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.compiled import kernel
from thalweg.models.drift import channels
from thalweg.models.drift.alarms import Finding, rank_columns
from thalweg.models.drift.channels import COUNT, LEAST_VARIANCE, LOSS_FLOOR, SQUARES, TOTAL, Doubles, Floats
from thalweg.models.drift.encoders import ENCODERS, Encoder, fit_encoder, mean_squared_errors
from thalweg.models.drift.scaling import Scaling, expand, standardise
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.state import SavedArrays

_MOST_WITNESSES = 32
_MOST_SUSPECTS = 10


class ImprovedMonitor:
    """One regime's frozen scaling and encoder, and the sums of its channels."""

    stride = channels.STRIDE

    def __init__(self, settings: DetectorSettings, scaling: Scaling, encoder: Encoder) -> None:
        self.settings = settings
        self.scaling = scaling
        self.encoder = encoder
        count, marks = 2 * len(scaling.column) + 1, channels.count_marks(settings.window)
        self._sums = np.zeros((4, count))
        self._last = np.full((2, count), np.nan)
        self._marks = np.zeros((marks, 4, count))
        self._marked_at = np.full(marks, -1, np.int64)
        self._evidence = np.empty((2, count))
        self._threshold = -math.log(settings.level)

    @classmethod
    def fit(cls, settings: DetectorSettings, scaling: Scaling, rows: Doubles, first: int) -> Self:
        inputs = standardise(rows, scaling)
        training = inputs[-2 * settings.training_rows :]
        encoder = fit_encoder(training, np.zeros(1), int(np.count_nonzero(scaling.spread)), settings)
        monitor = cls(settings, scaling, encoder)
        # Training rows are a fair baseline for the inputs, but their losses would be too low.
        monitor._scan(inputs, np.full(len(rows), np.nan, np.float32), first, math.inf)
        return monitor

    def watch(self, rows: Doubles, losses: Floats, first: int) -> int | None:
        """Score rows into `losses`. On an alarm, return the position after the row that raised it."""
        inputs = standardise(rows, self.scaling)
        mean_squared_errors(inputs, self.encoder.rebuild(inputs, self.settings), losses)
        reached, mark = self._scan(inputs, losses, first, self._threshold)
        return reached if mark >= 0 else None

    def explain(self, rows: Doubles, losses: Floats) -> Finding:
        """Explain the alarm that `watch` just raised at the last of `rows`."""
        inputs = standardise(rows, self.scaling)
        width, evidence = inputs.shape[1], self._evidence[0]
        witnesses = np.argsort(-evidence, kind="stable")[:_MOST_WITNESSES]
        witnesses = witnesses[evidence[witnesses] >= evidence[witnesses[0]] / 2]
        split = _locate(inputs, losses, witnesses, np.empty(len(rows)), np.zeros(len(rows)))
        after = np.zeros_like(self._sums)
        channels.add_rows(inputs, losses, split, len(rows), after, np.full_like(self._last, np.nan))
        before = self._sums - after
        channels.weigh_split(before, self._sums, 8.0, 0.0, self._evidence)
        scores = np.maximum(evidence[:width], evidence[width:-1])
        named = np.flatnonzero(scores > math.log(2 * width) + 1).tolist()
        localised = bool(named)
        if not localised:
            named = np.argsort(-scores, kind="stable")[:_MOST_SUSPECTS].tolist()
        severity = _effect(before, after, int(evidence.argmax()))
        return Finding(split, rank_columns(named, scores, self.scaling.column), localised, severity)

    def save(self) -> dict[str, NDArray[Any]]:
        return {
            "sums": self._sums,
            "last": self._last[0],
            "marks": self._marks,
            "marked_at": self._marked_at,
        }

    @classmethod
    def load(cls, settings: DetectorSettings, scaling: Scaling, arrays: SavedArrays) -> Self:
        monitor = cls(settings, scaling, ENCODERS[settings.encoder].load(arrays, len(scaling.column)))
        for name, array in monitor.save().items():
            array[...] = arrays.take(name, array.dtype, array.shape)
        return monitor

    def _scan(self, inputs: Floats, losses: Floats, first: int, threshold: float) -> tuple[int, int]:
        state = self._sums, self._last, self._marks, self._marked_at
        return channels.scan(inputs, losses, first, *state, self.settings.window, threshold, self._evidence)


def _effect(before: Doubles, after: Doubles, channel: int) -> float:
    n1, n2 = before[COUNT, channel], after[COUNT, channel]
    if not n1 or not n2:
        return 0.0
    mean = before[TOTAL, channel] / n1
    deviation = math.sqrt(abs(before[SQUARES, channel] / n1 - mean * mean) + LEAST_VARIANCE)
    return float(abs(expand(after[TOTAL, channel] / n2) - expand(mean)) / deviation)


@kernel
def _locate(
    inputs: Floats, losses: Floats, witnesses: NDArray[np.intp], series: Doubles, gain: Doubles
) -> int:
    """Return the split that explains the largest share of the witness channels' variance."""
    rows, width = inputs.shape
    for channel in witnesses:
        count = total = squares = 0.0
        for row in range(rows):
            if channel < width:
                value = float(inputs[row, channel])
            elif channel < 2 * width:
                value = abs(inputs[row, channel - width])
            else:
                value = math.log(losses[row] + LOSS_FLOOR)
            series[row] = value
            if value == value:
                count += 1
                total += value
                squares += value * value
        mean = total / count
        scatter = squares - total * mean + count * LEAST_VARIANCE
        seen = excess = 0.0
        for row in range(rows):
            if 0 < seen < count:
                gain[row] += excess * excess * count / (seen * (count - seen) * scatter)
            if series[row] == series[row]:
                seen += 1
                excess += series[row] - mean
    best = 1
    for row in range(2, rows):
        if gain[row] >= gain[best]:
            best = row
    return best
