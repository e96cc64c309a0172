"""One shard's metrics. They cost a little for each frame and each snapshot, and hardly any for a record."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from thalweg.schemas.events import DriftEvent
from thalweg.workers.engine.core.journal import Frame
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.monitoring.board import Histogram, Sample
from thalweg.workers.monitoring.score_metrics import ServedScores, regression_samples, scorecard_samples

_LATENCIES_PER_FRAME = 64
_WINDOW_LABELS = 1000
_TOP_FEATURES = 3
_IMPACTS_KEPT = 5
_PREDICTORS = ("model", "majority", "no_change")
_ENGINE_EVENTS = (
    *("ids_forgotten", "categories_overflowed", "records_redelivered", "settings_refused"),
    *("entities_evicted", "times_astray", "records_passed_over"),
)
# Prometheus sees no rise in a series that begins at 1, so the usual reasons begin at 0.
_USUAL_REASONS = ("empty", "invalid_json", "invalid_event", "invalid_utf8", "wrong_type", "too_large")


class ShardMetrics:
    """The engine's counters are shown as of the last snapshot.

    Recovery starts from that snapshot, so they never go back, which Prometheus would take for a reset.
    """

    def __init__(self, recovery_seconds: float) -> None:
        self._recovery_seconds = recovery_seconds
        self._latency, self._label_delay = Histogram("latency_seconds"), Histogram("label_delay_seconds")
        self._served: ServedScores | None = None
        self._clock = 0
        self._of_snapshot: list[Sample] = []
        self._of_drifts: dict[str, list[Sample]] = {}
        self._impacts: list[Sample] = []
        self._tallies = deque([(0, 0, 0, 0, 0)])  # labels, the rows that they stand for, and the hits

    def note_frame(self, frame: Frame, outputs: Outputs, clock: int) -> None:
        self._clock = clock
        if frame.records:
            stride = 1 + len(frame.records) // _LATENCIES_PER_FRAME | 1  # odd, as two roles often alternate
            sent = np.array(frame.records.timestamps[::stride])
            self._latency.observe(time.time() * 1000 - sent[sent > 0], stride)
        if outputs.predictions and self._served:
            self._served.note(outputs.predictions)
        if outputs.label_delays:
            self._label_delay.observe(outputs.label_delays)
        new = [event for event in outputs.drifts if not event.recurring]
        for event in new:
            if event.features and event.impact is not None:
                first = event.features[0]
                earlier = [it for it in self._impacts if it.labels != (first.name, first.change)]
                latest = Sample("drift_impact", event.impact, (first.name, first.change or ""))
                self._impacts = [*earlier[1 - _IMPACTS_KEPT :], latest]
        for event in {event.kind: event for event in new}.values():
            self._of_drifts = self._of_drifts | {event.kind: list(_drift_samples(event, clock))}

    def note_snapshot(self, engine: Engine, size: int, seconds: float | None) -> None:
        """`seconds` is None for the snapshot that was loaded."""
        self._clock = engine.now
        samples = [*_engine_samples(engine), Sample("snapshot_bytes", size)]
        samples.append(Sample("snapshot_timestamp_seconds", time.time()))
        if seconds is not None:
            samples.append(Sample("snapshot_duration_seconds", seconds))
        if engine.settings.task == "regression":
            samples.append(Sample("labels_scored_total", engine.scores().labelled))
            samples += regression_samples(engine.scorecard())
        elif "labels" in engine.settings.kind.inputs:
            card, self._served = engine.scorecard(), self._served or ServedScores()
            self._served.follow(card)
            samples += [*self._score_samples(engine, card), *scorecard_samples(card)]
        self._of_snapshot = samples

    def samples(self) -> Iterator[Sample]:
        yield Sample("recovery_duration_seconds", self._recovery_seconds)
        yield Sample("latency_seconds", self._latency)
        yield Sample("label_delay_seconds", self._label_delay)
        if self._served:
            yield from self._served.samples()
        if self._clock:
            yield Sample("clock_timestamp_seconds", self._clock / 1000)
        yield from self._of_snapshot
        yield from self._impacts
        for samples in self._of_drifts.values():
            yield from samples

    def _score_samples(self, engine: Engine, card: Scorecard) -> Iterator[Sample]:
        scores, tallies = engine.scores(), self._tallies
        # Weighted labels stand for many rows, but the window needs enough real ones.
        real = card.overall.labels if engine.settings.labelling else scores.labelled
        latest = (real, scores.labelled, scores.hits, scores.majority_hits, scores.no_change_hits)
        if latest != tallies[-1]:
            tallies.append(latest)
        while len(tallies) > 2 and latest[0] - tallies[1][0] >= _WINDOW_LABELS:
            tallies.popleft()
        _, labels, *window_hits = (now - then for now, then in zip(latest, tallies[0], strict=True))
        yield Sample("labels_scored_total", scores.labelled)
        for predictor, hits, in_window in zip(_PREDICTORS, latest[2:], window_hits, strict=True):
            yield Sample("hits_total", hits, (predictor,))
            if labels:
                yield Sample("accuracy_ratio", in_window / labels, (predictor,))


def _engine_samples(engine: Engine) -> Iterator[Sample]:
    yield Sample("pending", engine.pending)
    for reason, count in (dict.fromkeys(_USUAL_REASONS, 0) | engine.counters.dead_letters).items():
        yield Sample("dead_letters_total", count, (reason,))
    for event in _ENGINE_EVENTS:
        yield Sample("engine_events_total", getattr(engine.counters, event), (event,))
    for name, labels, value in engine.program.metrics():
        yield Sample(name, value, labels)


def _drift_samples(event: DriftEvent, clock: int) -> Iterator[Sample]:
    yield Sample("drift_timestamp_seconds", clock / 1000, (event.kind,))
    yield Sample("drift_severity", event.severity, (event.kind,))
    for rank, feature in enumerate(event.features[:_TOP_FEATURES], 1):
        yield Sample("drift_feature_score", feature.score, (str(rank), feature.name))
