"""ABCD over arrays: collects rows, trains a monitor on them, and starts again after each change."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats
from thalweg.models.core.state import SavedArrays, StateError, pack_state, unpack_state
from thalweg.models.drift.alarms import Alarm, describe
from thalweg.models.drift.errors import ErrorDetector
from thalweg.models.drift.history import History
from thalweg.models.drift.improved import ImprovedMonitor
from thalweg.models.drift.published import PublishedMonitor
from thalweg.models.drift.scaling import LEAST_VALUES, Scaling, fit_scaling
from thalweg.models.drift.settings import DetectorSettings

_KIND = "input detector"
_FORMAT = 1
# Rows are taken about this many cells at a time. That keeps the work in the cache, and bounds what
# an alarm voids of it.
_CHUNK_CELLS = 32_768
# How often, in rows, the detector asks whether its scaling still fits the columns.
_REVIEW = 256

# Is given an alarm with a view of the rows up to the one that raised it, which is soon overwritten.
OnAlarm = Callable[[Alarm, Floats], None]
_Monitor = ImprovedMonitor | PublishedMonitor
_MONITORS: dict[str, type[_Monitor]] = {"improved": ImprovedMonitor, "published": PublishedMonitor}


class _Saved(msgspec.Struct):
    settings: DetectorSettings
    rows_seen: int
    regime_start: int
    trained: bool


class InputDetector:
    """Finds changes in a stream of raw rows. NaN and infinity are missing; nominal cells hold codes.

    The result depends on the rows alone: not on batches, on saving and loading, or on how early a
    column was appended before its first value.
    """

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self.look_back = settings.window
        self._monitor_type = _MONITORS[settings.method]
        self._monitor: _Monitor | None = None
        self._nominal = np.zeros(0, np.bool_)
        self._unwatched = np.zeros(0, np.intp)
        self.history = History(np.empty((0, 0)), np.empty(0, np.float32), 0)
        self._regime_start = 0
        # Rows before this position are dealt with. The rest wait for their stride to fill.
        self._done = 0

    @property
    def rows_seen(self) -> int:
        return self.history.end

    @property
    def nominal(self) -> list[bool]:
        return list(map(bool, self._nominal))

    @property
    def quiet_rows(self) -> int:
        """So many further rows cannot raise an alarm."""
        watched_from = self._done if self._monitor else max(self._done, self._first_training())
        return watched_from + self._monitor_type.stride - self.rows_seen - 1

    def reshape(self, nominal: Sequence[bool]) -> None:
        """Say which columns there are, and which of them are nominal. Columns can only be appended."""
        known = len(self._nominal)
        if len(nominal) == known:
            return
        if list(nominal[:known]) != self.nominal:
            raise ValueError(f"columns can only be appended to the {known} that the detector has")
        self._nominal = np.array(nominal, np.bool_)
        self.history.widen(len(nominal))
        self._adopt(self._monitor)

    def update(
        self, rows: Floats, on_alarm: OnAlarm | None = None, keep_from: int = sys.maxsize
    ) -> list[Alarm]:
        """Take a matrix of rows, and return the alarms that they raise.

        A caller that reads `history` names the oldest row that it needs in `keep_from`.
        """
        if rows.ndim != 2 or rows.shape[1] != len(self._nominal):
            raise ValueError(f"expected rows of {len(self._nominal)} columns, got shape {rows.shape}")
        alarms: list[Alarm] = []
        history, stride = self.history, self._monitor_type.stride
        chunk = _REVIEW if rows.shape[1] <= _CHUNK_CELLS // _REVIEW else _CHUNK_CELLS // rows.shape[1] + 8
        for start in range(0, len(rows), chunk):
            history.append(rows[start : start + chunk], max(history.first, min(self._oldest(), keep_from)))
            stop = history.end - history.end % stride
            while self._done < stop:
                if self._monitor is None:
                    self._collect(stop)
                elif alarm := self._watch(self._monitor, stop, on_alarm):
                    alarms.append(alarm)
        return alarms

    def to_bytes(self) -> bytes:
        span = self._oldest(), self.rows_seen
        arrays: dict[str, NDArray[Any]] = {
            "nominal": self._nominal.view(np.uint8),
            "rows": self.history.rows(*span),
            "losses": self.history.losses(*span),
        }
        if monitor := self._monitor:
            arrays |= monitor.scaling._asdict() | monitor.encoder.save() | monitor.save()
        saved = _Saved(self.settings, self.rows_seen, self._regime_start, monitor is not None)
        return pack_state(_KIND, _FORMAT, saved, arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved, arrays = unpack_state(data, _KIND, _FORMAT, _Saved)
        detector = cls(saved.settings)
        detector._done = saved.rows_seen - saved.rows_seen % detector._monitor_type.stride
        detector._regime_start = saved.regime_start
        arrays.require(0 <= saved.regime_start <= detector._done < 2**62, "it contradicts itself")
        detector._nominal = arrays.take("nominal", np.uint8, (None,)) != 0
        count, width = saved.rows_seen - detector._oldest(), len(detector._nominal)
        rows, losses = arrays.take("rows", "f8", (count, width)), arrays.take("losses", "f4", (count,))
        detector.history = History(rows, losses, detector._oldest())
        if saved.trained:
            if detector._done < saved.regime_start + saved.settings.training_rows:
                raise StateError(f"the saved {_KIND} is damaged: it has a model but no rows to train on")
            scaling = _load_scaling(arrays, width)
            detector._adopt(detector._monitor_type.load(saved.settings, scaling, arrays, detector._done))
        return detector

    def _oldest(self) -> int:
        return max(self._regime_start, self._done - self.look_back)

    def _first_training(self) -> int:
        stride = self._monitor_type.stride
        return -(-(self._regime_start + self.settings.training_rows) // stride) * stride

    def _collect(self, stop: int) -> None:
        """Advance to where there are enough rows to train on, and train there."""
        due = self._first_training()
        if due <= self._done:
            due = _next_review(self._done)
        self._done = min(due, stop)
        if self._done == due:
            self._train()

    def _watch(self, monitor: _Monitor, stop: int, on_alarm: OnAlarm | None) -> Alarm | None:
        history, start = self.history, self._done
        stop = min(stop, _next_review(start))
        reached = monitor.watch(history.rows(start - 1, stop), history.losses(start, stop), start)
        self._done = stop if reached is None else reached
        if reached is None:
            if stop % _REVIEW == 0:
                self._review(monitor)
            return None
        first = self._oldest()
        rows = history.rows(first, reached)
        finding = monitor.explain(rows, history.losses(first, reached), first)
        alarm = describe(finding, rows, first, self._nominal)
        if on_alarm is not None and alarm.columns:
            on_alarm(alarm, rows)
        self._regime_start = alarm.change_point
        self._adopt(None)
        if reached - alarm.change_point >= self.settings.training_rows:
            self._train()
        return alarm if alarm.columns else None

    def _review(self, monitor: _Monitor) -> None:
        """Train again, without an alarm, if the model no longer suits the columns."""
        start = monitor.retrain_from(self._done)
        if start is not None:
            self._regime_start = max(self._regime_start, min(start, self._done - self.settings.training_rows))
        if start is not None or self._has_new_column():
            self._train()

    def _has_new_column(self) -> bool:
        """Whether a column that was too empty to scale has enough values by now."""
        if not len(self._unwatched):
            return False
        rows = self.history.rows(self._oldest(), self._done)
        return bool(np.isfinite(rows[:, self._unwatched]).sum(axis=0).max() >= LEAST_VALUES)

    def _train(self) -> None:
        first = self._oldest()
        rows = self.history.rows(first, self._done)
        scaling = fit_scaling(rows, self._nominal)
        if len(scaling.column):
            self._adopt(self._monitor_type.fit(self.settings, scaling, rows, first))

    def _adopt(self, monitor: _Monitor | None) -> None:
        """Put a monitor to work. If it is another one, the losses so far no longer count."""
        if monitor is not self._monitor and self._monitor is not None:
            self.history.losses(self.history.first, self.rows_seen)[:] = np.nan
        self._monitor = monitor
        if monitor is not None:
            unwatched = np.ones(len(self._nominal), np.bool_)
            unwatched[monitor.scaling.column] = False
            self._unwatched = unwatched.nonzero()[0]


def _next_review(position: int) -> int:
    return (position // _REVIEW + 1) * _REVIEW


def _load_scaling(arrays: SavedArrays, width: int) -> Scaling:
    column = arrays.take("column", np.int32, (None,))
    fits = len(column) and column.min() >= 0 and column.max() < width
    arrays.require(fits, "its model reads columns that it does not have")
    return Scaling(
        column,
        arrays.take("buckets", np.int32, column.shape),
        arrays.take("centre", np.float64, column.shape),
        arrays.take("spread", np.float64, column.shape),
    )


def compile_kernels() -> None:
    """Compile, or load from the cache, every kernel that either detector can need."""
    rows = np.random.default_rng(0).normal(size=(600, 3))
    rows[530:] *= 9
    for settings in (
        DetectorSettings(),
        DetectorSettings(encoder="autoencoder", method="published"),
        DetectorSettings(encoder="kpca"),
    ):
        detector = InputDetector(settings)
        detector.reshape([False] * 3)
        detector.update(rows)
    ErrorDetector().update(np.zeros(64, np.uint8))
