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
    """Its methods yield each event with the index, in the batch, of the row that raised it."""

    def __init__(self, key: str | None, partitions: InputPartitions, saved: SavedWatch | None = None) -> None:
        saved = saved or SavedWatch()
        self._key = key
        self._partitions = partitions
        self._kind = saved.kind
        self.embedding = saved.embedding
        self.inputs = None if saved.inputs is None else InputDetector.from_bytes(saved.inputs)
        self.errors = None if saved.errors is None else ErrorDetector.from_bytes(saved.errors)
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
            self.errors = ErrorDetector()

    def see_rows(
        self, rows: NDArray[np.float64], origins: list[Origin], names: list[str]
    ) -> Iterator[tuple[int, DriftEvent]]:
        assert self.inputs is not None
        alarms = self.inputs.update(rows)
        recent, seen = self.input_origins.unpack() + origins if alarms else [], self.inputs.rows_seen
        for alarm in alarms:
            onset, detection = recent[alarm.change_point - seen], recent[alarm.detected_at - seen]
            yield alarm.detected_at - seen + len(origins), self.input_event(alarm, onset, detection, names)
        self.input_origins.extend(origins, self.inputs.look_back)

    def see_errors(
        self, errors: NDArray[np.uint8], origins: list[Origin]
    ) -> Iterator[tuple[int, DriftEvent]]:
        assert self.errors is not None
        alarms = self.errors.update(errors)
        recent, seen = self.error_origins.unpack() + origins if alarms else [], self.errors.rows_seen
        for alarm in alarms:
            onset, detection = recent[alarm.change_point - seen], recent[alarm.detected_at - seen]
            yield alarm.detected_at - seen + len(origins), self.error_event(alarm, onset, detection)
        self.error_origins.extend(origins, self.errors.look_back)

    def input_event(self, alarm: Alarm, onset: Origin, detection: Origin, names: list[str]) -> DriftEvent:
        features = [
            DriftedFeature(
                name=names[change.column],
                score=change.score,
                mean_before=change.mean_before,
                mean_after=change.mean_after,
            )
            for change in alarm.columns[:_MAX_FEATURES_NAMED]
        ]
        details = {"features": features, "localised": alarm.localised, "severity": alarm.severity}
        return self._event("input", onset, detection, details)

    def error_event(self, alarm: ErrorAlarm, onset: Origin, detection: Origin) -> DriftEvent:
        details = {
            "features": [],
            "localised": False,
            "severity": alarm.severity,
            "error_rate_before": alarm.rate_before,
            "error_rate_after": alarm.rate_after,
        }
        return self._event("performance", onset, detection, details)

    def save(self) -> SavedWatch:
        inputs = None if self.inputs is None else self.inputs.to_bytes()
        errors = None if self.errors is None else self.errors.to_bytes()
        return SavedWatch(self._kind, inputs, self.input_origins, errors, self.error_origins, self.embedding)

    def _event(self, kind: Any, onset: Origin, detection: Origin, details: dict[str, Any]) -> DriftEvent:
        return DriftEvent(
            event_id=self._partitions.event_id(kind, detection),
            key=self._key,
            kind=kind,
            onset=self._partitions.position(onset),
            detection=self._partitions.position(detection),
            **details,
        )
