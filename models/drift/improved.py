"""The default method: watches the loss and each input's level and spread, and explains its alarms."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Singles, kernel
from thalweg.models.core.state import SavedArrays
from thalweg.models.drift import channels
from thalweg.models.drift.alarms import Finding, moments, rank_columns
from thalweg.models.drift.encoders import ENCODERS, Encoder, fit_encoder, mean_squared_errors
from thalweg.models.drift.evidence import (
    BASELINE_SIZE,
    CALM_ROWS,
    LEAST_VARIANCE,
    any_settled,
    any_stale,
    weigh,
)
from thalweg.models.drift.scaling import Scaling, expand, standardise
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.drift.sums import BLOCK, LANES, SQUARES, aligned_empty, new_sums, retile, untile

# The change point is fitted to at most this many of the channels that moved most.
_MOST_WITNESSES = 32
# Rows searched for the change point, beyond twice those after the split that alarmed.
_LEAD = 64
# How many columns an alarm lists when none stands out.
_MOST_SUSPECTS = 10


class ImprovedMonitor:
    """One regime's frozen scaling and encoder, and the sums and marks of its channels."""

    stride = BLOCK

    def __init__(self, settings: DetectorSettings, scaling: Scaling, encoder: Encoder) -> None:
        self.settings = settings
        self.scaling = scaling
        self.encoder = encoder
        self._channels = 3 * len(scaling.column) + 1
        self._sums = new_sums(self._channels)
        marks = channels.count_marks(settings.window)
        self._marks = aligned_empty(marks, len(self._sums), BASELINE_SIZE)
        self._marked_at = np.full(marks, -1, np.int64)
        self._alarmed = -1

    @classmethod
    def fit(cls, settings: DetectorSettings, scaling: Scaling, rows: Floats, first: int) -> Self:
        """Train on `rows`, which start at stream position `first`."""
        inputs = standardise(rows, scaling)
        training = inputs[-settings.training_rows :]
        # Rows span no more directions than there are rows, and the last of those are noise.
        varying = min(int(np.count_nonzero(scaling.spread)), len(training))
        encoder = fit_encoder(training, np.zeros(1), varying, settings)
        monitor = cls(settings, scaling, encoder)
        # Training rows are a fair baseline for the inputs, but their losses would be too low.
        values = channels.to_channels(inputs, np.full(len(rows), np.nan, np.float32))
        monitor._scan(values, first, first + settings.training_rows - BLOCK, math.inf)
        return monitor

    def watch(self, rows: Floats, losses: Singles, first: int) -> int | None:
        """Score `rows[1:]` into `losses`. On an alarm, return the position after the row that raised it."""
        inputs = standardise(rows, self.scaling)
        mean_squared_errors(inputs[1:], self.encoder.rebuild(inputs[1:], self.settings), losses)
        threshold = -math.log(self.settings.level)
        reached, self._alarmed = self._scan(channels.to_channels(inputs, losses), first, 0, threshold)
        return reached if self._alarmed >= 0 else None

    def retrain_from(self, position: int) -> int | None:
        """Where new training should start if this model no longer suits the stream, else None.

        An input may have wandered off its scale without an alarm. Or it has settled after an upheaval,
        such as the end of a short incident, which would otherwise blunt its test for good.
        """
        width, marked_at = len(self.scaling.column), self._marked_at.tolist()
        old = [(at, mark) for mark, at in enumerate(marked_at) if 0 <= at <= position - CALM_ROWS]
        if old and any_settled(self._sums, self._marks, max(old)[1], width):
            return int(max(old)[0])
        return 0 if any_stale(self._sums, width) else None

    def explain(self, rows: Floats, losses: Singles, first: int) -> Finding:
        """Explain the alarm that `watch` just raised at the last of `rows`, which start at `first`."""
        width, mark = len(self.scaling.column), self._alarmed
        # The change lies near the mark. Further back, an old trend could explain more than it does.
        age = first + len(rows) - int(self._marked_at[mark])
        skipped = max(0, len(rows) - 2 * age - _LEAD)
        rows, losses, first = rows[skipped:], losses[skipped:], first + skipped
        inputs = standardise(rows, self.scaling)
        values = channels.to_channels(inputs, losses)
        evidence, after = np.empty(self._channels), np.empty((3, self._channels))
        _weigh_rows(values, max(0, int(self._marked_at[mark]) - first), self._marks, mark, after, evidence)
        witnesses = (-evidence).argsort(kind="stable")[:_MOST_WITNESSES]
        witnesses = witnesses[evidence[witnesses] >= evidence[witnesses[0]] / 2]
        split = _locate(values, witnesses, np.zeros(len(rows)))

        earlier = [(at, i) for i, at in enumerate(self._marked_at.tolist()) if 0 <= at <= first + split]
        mark = max(earlier)[1] if earlier else mark
        at_alarm = evidence.copy()
        _weigh_rows(values, split, self._marks, mark, after, evidence)
        scores = np.maximum(evidence, at_alarm)[:-1].reshape(3, width).max(axis=0)
        named = (scores > math.log(3 * width) + 1).nonzero()[0].tolist()
        if not named and _presence_changed(inputs, split):
            return Finding(skipped + split, {}, False, 0.0)
        if not named:
            scores = self._error_scores(inputs, losses, split)
            moved = scores > math.log(width) + 2
            if np.count_nonzero(moved) <= max(2, width * 3 // 4):
                named = (moved & (scores > scores.max() / 2)).nonzero()[0].tolist()
        localised = bool(named)
        if not localised:
            named = (-scores).argsort(kind="stable")[:_MOST_SUSPECTS].tolist()
        severity = self._severity(mark, after, witnesses.tolist())
        return Finding(skipped + split, rank_columns(named, scores, self.scaling.column), localised, severity)

    def save(self) -> dict[str, NDArray[Any]]:
        return {
            "sums": untile(self._sums, self._channels),
            "marked_at": self._marked_at,
            "marks": untile(self._marks[self._marked_at >= 0], self._channels),
        }

    @classmethod
    def load(cls, settings: DetectorSettings, scaling: Scaling, arrays: SavedArrays, position: int) -> Self:
        monitor = cls(settings, scaling, ENCODERS[settings.encoder].load(arrays, len(scaling.column)))
        monitor._marked_at = arrays.take("marked_at", np.int64, monitor._marked_at.shape)
        arrays.require(monitor._marked_at.max() <= position, "it has a split beyond its last row")
        used, width = monitor._marked_at >= 0, monitor._channels
        sums = arrays.take("sums", np.float64, (monitor._sums.shape[1] // LANES, width))
        monitor._sums[:] = retile(sums)
        marks = arrays.take("marks", np.float64, (int(used.sum()), BASELINE_SIZE // LANES, width))
        monitor._marks[used] = retile(marks)
        return monitor

    def _scan(self, values: Singles, first: int, mark_from: int, threshold: float) -> tuple[int, int]:
        state = self._sums, self._marks, self._marked_at
        return channels.scan(
            values, len(self.scaling.column), first, *state, mark_from, self.settings.window, threshold
        )

    def _error_scores(self, inputs: Singles, losses: Singles, split: int) -> Floats:
        """Half of Welch's squared t for each input's reconstruction error, on rows not trained on.

        This names the inputs when only their relation changed, and each looks as it did.
        """
        errors = np.abs(inputs - self.encoder.rebuild(inputs, self.settings), dtype=np.float64)
        errors[np.isnan(losses)] = np.nan
        (n1, mean1, v1), (n2, mean2, v2) = moments(errors[:split]), moments(errors[split:])
        noise = (v1 + LEAST_VARIANCE) / np.maximum(n1, 1) + (v2 + LEAST_VARIANCE) / np.maximum(n2, 1)
        return np.where(np.minimum(n1, n2) >= BLOCK, (mean2 - mean1) ** 2 / (2 * noise), 0.0)

    def _severity(self, mark: int, after: Floats, witnesses: list[int]) -> float:
        """The largest move of a witness's mean, in deviations of that channel before the change."""
        severity = 0.0
        for channel in witnesses:
            tile, lane = divmod(channel, LANES)
            n1, total1, squares1 = self._marks[mark, tile, lane : SQUARES + LANES : LANES].tolist()
            n2, total2, _ = after[:, channel].tolist()
            if n1 and n2:
                deviation = math.sqrt(abs(squares1 / n1 - (total1 / n1) ** 2) + LEAST_VARIANCE)
                severity = max(severity, abs(expand(total2 / n2) - expand(total1 / n1)) / deviation)
        return severity


def _presence_changed(inputs: Singles, split: int) -> bool:
    """Whether an input stopped or resumed. That moves the loss, though no value has changed."""
    missing = np.isnan(inputs)
    return bool(np.abs(missing[:split].mean(axis=0) - missing[split:].mean(axis=0)).max() > 0.5)


@kernel
def _weigh_rows(
    values: Singles, start: int, marks: Floats, mark: int, sums: Floats, evidence: Floats
) -> None:
    """Write each channel's count, total and squares from row `start` on, and its evidence."""
    for channel in range(len(evidence)):
        sums[0, channel] = sums[1, channel] = sums[2, channel] = 0.0
    for row in range(start, values.shape[0]):
        for channel in range(len(evidence)):
            present = values[row, channel] == values[row, channel]
            value = values[row, channel] if present else 0.0
            sums[0, channel] += 1.0 if present else 0.0
            sums[1, channel] += value
            sums[2, channel] += value * value
    for channel in range(len(evidence)):
        evidence[channel] = weigh(marks, mark, channel, sums[0, channel], sums[1, channel], sums[2, channel])


@kernel
def _locate(values: Singles, witnesses: NDArray[np.intp], gain: Floats) -> int:
    """Return the split that explains the largest share of the witness channels' variance."""
    for channel in witnesses:
        count = total = squares = 0.0
        for row in range(len(gain)):
            value = values[row, channel]
            if value == value:
                count += 1
                total += value
                squares += value * value
        mean = total / count
        scatter = squares - total * mean + count * LEAST_VARIANCE
        seen = excess = 0.0
        for row in range(len(gain)):
            if 0 < seen < count:
                gain[row] += excess * excess * count / (seen * (count - seen) * scatter)
            if values[row, channel] == values[row, channel]:
                seen += 1
                excess += values[row, channel] - mean
    best = 1
    for row in range(2, len(gain) - BLOCK + 1):
        if gain[row] >= gain[best]:
            best = row
    return best
