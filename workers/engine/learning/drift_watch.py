"""Runs one model's drift detectors, and turns their alarms into events that name rows and features."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, SupportsBytes

import msgspec
import numpy as np
from cramjam import zstd
from numpy.typing import NDArray

from thalweg.models.core.learner import Columns
from thalweg.models.drift.alarms import Alarm
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.errors import ErrorAlarm, ErrorDetector
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.drift.watch.changes import MOST_NAMED, Notice
from thalweg.models.drift.watch.impact import Ask, find_impact
from thalweg.models.drift.watch.watch import InputWatch
from thalweg.schemas.config.drift import DriftParams, Encoder
from thalweg.schemas.config.settings import DriftKind
from thalweg.schemas.events import DriftedFeature, DriftEvent
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.learning import drift_words
from thalweg.workers.engine.learning.recent_origins import RecentOrigins, SavedOrigins


class Sighting(NamedTuple):
    """An event, with the index in the batch of the row that raised it."""

    place: int
    event: DriftEvent
    notice: Notice | None = None  # if its impact has yet to be found

    def weigh(self, ask: Ask | None) -> None:
        if self.notice is not None:
            self.event.impact = round(find_impact(self.notice, ask), 4)


class SavedWatch(msgspec.Struct):
    kind: DriftKind = "off"
    inputs: bytes | None = None
    input_origins: SavedOrigins = msgspec.field(default_factory=SavedOrigins)
    errors: bytes | None = None
    error_origins: SavedOrigins = msgspec.field(default_factory=SavedOrigins)
    embedding: str | None = None
    columns: bytes | None = None  # the `InputWatch` around `inputs`


@lru_cache(maxsize=64)
def _checked_once(params: bytes, encoder: Encoder, seed: int) -> DetectorSettings:
    return msgspec.json.decode(params, type=DriftParams).detector(encoder, seed)


class DriftWatch:
    def __init__(
        self,
        key: str | None,
        context: Context,
        saved: SavedWatch | None = None,
        error_detector: type[ErrorDetector] = ErrorDetector,
    ) -> None:
        saved = saved or SavedWatch()
        self._key = key
        self._context = context
        self._kind = saved.kind
        self._error_detector = error_detector
        self.embedding = saved.embedding
        self.inputs = None if saved.inputs is None else InputDetector.from_bytes(saved.inputs)
        self.errors = None if saved.errors is None else error_detector.from_bytes(saved.errors)
        self._around: InputWatch | None = None  # A pipeline with `bare_alarms` has none.
        if self.inputs is not None and saved.columns is not None:
            self._around = InputWatch.from_bytes(saved.columns, self.inputs)
        # The latest rows that each detector saw, as far back as it can place an onset.
        self.input_origins = RecentOrigins(saved.input_origins)
        self.error_origins = RecentOrigins(saved.error_origins)

    def configure(self, embedding: str | None = None) -> None:
        """Start a detector afresh where its settings have changed, or the embedding that it sees."""
        settings = self._context.settings
        wanted = None
        if settings.drift != "off":
            # A new seed for the models is no reason to lose the detector.
            seed = self.inputs.settings.seed if self.inputs else settings.seed
            wanted = self._detector_settings(seed)
        if (settings.drift, embedding, wanted) != (
            self._kind,
            self.embedding,
            self.inputs and self.inputs.settings,
        ):
            self._kind, self.embedding = settings.drift, embedding
            self._restart()
        self._surround()
        if not settings.performance_drift or settings.drift == "off" or settings.model == "none":
            self.errors, self.error_origins = None, RecentOrigins()
        elif self.errors is None:
            self.errors = self._error_detector()

    def restart_inputs(self) -> None:
        """Its columns have changed."""
        if self.inputs is not None and self.embedding is None:
            self.inputs, self.input_origins, self._around = (
                InputDetector(self.inputs.settings),
                RecentOrigins(),
                None,
            )
            self._surround()

    def reshape(self, columns: Columns, unseen: Collection[int] = ()) -> None:
        """The detectors do not see the columns `unseen`, nor those that `drift_params` ignores."""
        ignored = set(self._context.settings.drift_params.ignore)
        self._columns = columns
        self._unseen = sorted({*unseen, *(at for at, name in enumerate(columns.names) if name in ignored)})
        if self._around is not None:
            self._around.reshape(columns.nominal, self._unseen)
            self._rest()
        elif self.inputs is not None:
            self.inputs.reshape(columns.nominal)

    def see_rows(self, rows: NDArray[np.float64], origins: list[Origin]) -> list[Sighting]:
        """The caller has each one weighed, by the model as it stands at that row."""
        assert self.inputs is not None
        if self._around is None:
            rows[:, self._unseen] = np.nan
            alarms = self.inputs.update(rows)
            return list(self._place("input", self.inputs, self.input_origins, origins, alarms, self._bare))
        notices = self._around.update(rows)
        self._rest()
        while self._around.recognised:
            column, role = self._around.recognised.pop(0)
            if (name := self._columns.names[column]) not in self._context.unwatched:
                self._context.unwatched.add(name)
                self._context.outputs.warnings.append(drift_words.warn_of_role(name, role))
        if not notices:
            self.input_origins.extend(origins, self._around.look_back)
            return []
        found = self._place("input", self._around, self.input_origins, origins, notices, self._in_words)
        return [it._replace(notice=notice) for it, notice in zip(list(found), notices, strict=True)]

    def see_errors(self, errors: NDArray[Any], origins: list[Origin]) -> list[Sighting]:
        assert self.errors is not None
        alarms = self.errors.update(errors)
        if not alarms:
            self.error_origins.extend(origins, self.errors.look_back)
            return []
        return list(
            self._place("performance", self.errors, self.error_origins, origins, alarms, self._of_errors)
        )

    @property
    def quiet_rows(self) -> int:
        """So many further rows can be held back, since they cannot raise an alarm."""
        detector = self._around or self.inputs
        return sys.maxsize if detector is None else detector.quiet_rows

    @property
    def quiet_errors(self) -> int:
        return sys.maxsize if self.errors is None else self.errors.quiet_rows

    def see_held_rows(self, rows: NDArray[np.float64], origins: bytes) -> list[Sighting]:
        """Like `see_rows`, with packed origins. There need be no detector."""
        if self.inputs is None:
            return []
        self.input_origins.add_packed(len(rows), origins, (self._around or self.inputs).look_back)
        return self.see_rows(rows, [])

    def see_held_errors(self, errors: NDArray[Any], origins: bytes) -> list[Sighting]:
        if self.errors is None:
            return []
        self.error_origins.add_packed(len(errors), origins, self.errors.look_back)
        return self.see_errors(errors, [])

    def save(self) -> SavedWatch:
        inputs, errors, around = (
            it.to_bytes() if it else None for it in (self.inputs, self.errors, self._around)
        )
        return SavedWatch(
            self._kind,
            inputs,
            self.input_origins.save(),
            errors,
            self.error_origins.save(),
            self.embedding,
            around,
        )

    def sleep(self) -> "SleepingWatch":
        data = self._context.keep(bytes(zstd.compress(msgspec.msgpack.encode(self.save()), level=1)))
        return SleepingWatch(
            self._key, self._context, data, self._error_detector, self._columns, self._unseen
        )

    def _detector_settings(self, seed: int) -> DetectorSettings:
        settings = self._context.settings
        return _checked_once(msgspec.json.encode(settings.drift_params), settings.drift, seed)

    def _rest(self) -> None:
        if self._key is not None and self._around is not None:
            self._around.rest()

    def _restart(self) -> None:
        settings = self._context.settings
        self.inputs, self.input_origins, self._around = None, RecentOrigins(), None
        if settings.drift != "off":
            self.inputs = InputDetector(self._detector_settings(settings.seed))

    def _surround(self) -> None:
        """Only the settings say whether there is a watch, so it starts at the same row in every replay."""
        settings = self._context.settings
        if self.inputs is None or settings.bare_alarms:
            self._around = None
        else:
            rate = settings.drift_params.false_alarms_per_million
            self._around = self._around or InputWatch(self.inputs, rate)
            self._around.false_alarms = rate

    def _bare(self, alarm: Alarm) -> dict[str, Any]:
        features = [
            DriftedFeature(
                name=self._columns.names[column], score=score, mean_before=before, mean_after=after
            )
            for column, score, before, after in alarm.columns[:MOST_NAMED]
        ]
        return {"features": features, "localised": alarm.localised}

    def _in_words(self, notice: Notice) -> dict[str, Any]:
        return {
            "features": drift_words.drifted_features(notice, self._columns),
            "localised": notice.localised,
            "summary": drift_words.summarise(notice, self._columns),
            "recurring": notice.recurring,
            "ended": notice.ended,
        }

    def _of_errors(self, alarm: ErrorAlarm) -> dict[str, Any]:
        details: dict[str, Any] = {"features": [], "localised": False}
        details |= {"error_rate_before": alarm.rate_before, "error_rate_after": alarm.rate_after}
        details |= {"mae_before": alarm.size_before, "mae_after": alarm.size_after}
        if not self._context.settings.bare_alarms:
            impact = round(max(0.0, alarm.rate_after - alarm.rate_before), 4)
            details |= {"summary": drift_words.summarise_errors(alarm), "recurring": False, "impact": impact}
        return details

    def _place(
        self,
        kind: Any,
        detector: Any,
        latest: RecentOrigins,
        origins: list[Origin],
        alarms: list[Any],
        details: Callable[[Any], dict[str, Any]],
    ) -> Iterator[Sighting]:
        """`detector` has just raised `alarms` on the rows of `origins`."""
        partitions, raised = self._context.partitions, Counter[int]()
        recent, seen = latest.unpack() + origins if alarms else [], detector.rows_seen
        for alarm in alarms:
            onset, detection = recent[alarm.change_point - seen], recent[alarm.detected_at - seen]
            raised[alarm.detected_at] += 1
            nth = raised[alarm.detected_at]
            event = DriftEvent(
                event_id=partitions.event_id(kind if nth == 1 else f"{kind}.{nth}", detection),
                key=self._key,
                kind=kind,
                onset=partitions.position(onset),
                detection=partitions.position(detection),
                severity=alarm.severity,
                **details(alarm),
            )
            yield Sighting(alarm.detected_at - seen + len(origins), event)
        latest.extend(origins, detector.look_back)


class SleepingWatch(NamedTuple):
    """The detectors are most of a key's memory, so those of an idle key are put away."""

    key: str | None
    context: Context
    data: SupportsBytes
    error_detector: type[ErrorDetector]
    columns: Columns
    unseen: list[int]

    def save(self) -> SavedWatch:
        return msgspec.msgpack.decode(bytes(zstd.decompress(bytes(self.data))), type=SavedWatch)

    def wake(self) -> DriftWatch:
        watch = DriftWatch(self.key, self.context, self.save(), self.error_detector)
        watch.reshape(self.columns, self.unseen)
        return watch
