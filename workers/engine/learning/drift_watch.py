"""Runs one model's drift detectors, and turns their alarms into events that name rows and features."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.drift.alarms import Alarm
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.errors import ErrorAlarm, ErrorDetector
from thalweg.models.drift.settings import DetectorSettings
from thalweg.schemas.config.settings import DriftKind, EngineSettings
from thalweg.schemas.events import DriftedFeature, DriftEvent
from thalweg.workers.engine.core.partitions import InputPartitions
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.learning.recent_origins import RecentOrigins

Found = Iterator[tuple[int, DriftEvent]]  # each with the index, in the batch, of the row that raised it

# An event must fit in one Kafka record.
_MAX_FEATURES_NAMED = 250


class SavedWatch(msgspec.Struct):
    kind: DriftKind = "off"
    inputs: bytes | None = None
    input_origins: RecentOrigins = msgspec.field(default_factory=RecentOrigins)
    errors: bytes | None = None
    error_origins: RecentOrigins = msgspec.field(default_factory=RecentOrigins)
    embedding: str | None = None


class DriftWatch:
    def __init__(
        self,
        key: str | None,
        partitions: InputPartitions,
        saved: SavedWatch | None = None,
        error_detector: type[ErrorDetector] = ErrorDetector,
    ) -> None:
        saved = saved or SavedWatch()
        self._key = key
        self._partitions = partitions
        self._kind = saved.kind
        self._error_detector = error_detector
        self.embedding = saved.embedding
        self.inputs = None if saved.inputs is None else InputDetector.from_bytes(saved.inputs)
        self.errors = None if saved.errors is None else error_detector.from_bytes(saved.errors)
        # The latest rows that each detector saw, as far back as it can place an onset.
        self.input_origins = saved.input_origins
        self.error_origins = saved.error_origins

    def configure(self, settings: EngineSettings, embedding: str | None = None) -> None:
        """Start a detector afresh where its setting has changed, or the embedding that it sees."""
        if (settings.drift, embedding) != (self._kind, self.embedding):
            self.embedding = embedding
            self._kind, self.inputs, self.input_origins = settings.drift, None, RecentOrigins()
            if settings.drift != "off":
                self.inputs = InputDetector(DetectorSettings(encoder=settings.drift, seed=settings.seed))
        if not settings.performance_drift or settings.drift == "off" or settings.model == "none":
            self.errors, self.error_origins = None, RecentOrigins()
        elif self.errors is None:
            self.errors = self._error_detector()

    def restart_inputs(self) -> None:
        """Its columns have changed."""
        if self.inputs is not None and self.embedding is None:
            self.inputs, self.input_origins = InputDetector(self.inputs.settings), RecentOrigins()

    def see_rows(self, rows: NDArray[np.float64], origins: list[Origin], names: list[str]) -> Found:
        def details(alarm: Alarm) -> dict[str, Any]:
            features = [
                DriftedFeature(name=names[column], score=score, mean_before=before, mean_after=after)
                for column, score, before, after in alarm.columns[:_MAX_FEATURES_NAMED]
            ]
            return {"features": features, "localised": alarm.localised}

        return self._see("input", self.inputs, self.input_origins, rows, origins, details)

    def see_errors(self, errors: NDArray[Any], origins: list[Origin]) -> Found:
        def details(alarm: ErrorAlarm) -> dict[str, Any]:
            rates = {"error_rate_before": alarm.rate_before, "error_rate_after": alarm.rate_after}
            sizes = {"mae_before": alarm.size_before, "mae_after": alarm.size_after}
            return {"features": [], "localised": False, **rates, **sizes}

        return self._see("performance", self.errors, self.error_origins, errors, origins, details)

    def save(self) -> SavedWatch:
        inputs = None if self.inputs is None else self.inputs.to_bytes()
        errors = None if self.errors is None else self.errors.to_bytes()
        return SavedWatch(self._kind, inputs, self.input_origins, errors, self.error_origins, self.embedding)

    def _see(
        self,
        kind: Any,
        detector: Any,
        latest: RecentOrigins,
        values: Any,
        origins: list[Origin],
        details: Any,
    ) -> Found:
        alarms = detector.update(values)
        recent, seen = latest.unpack() + origins if alarms else [], detector.rows_seen
        for alarm in alarms:
            onset, detection = recent[alarm.change_point - seen], recent[alarm.detected_at - seen]
            event = DriftEvent(
                event_id=self._partitions.event_id(kind, detection),
                key=self._key,
                kind=kind,
                onset=self._partitions.position(onset),
                detection=self._partitions.position(detection),
                severity=alarm.severity,
                **details(alarm),
            )
            yield alarm.detected_at - seen + len(origins), event
        latest.extend(origins, detector.look_back)
