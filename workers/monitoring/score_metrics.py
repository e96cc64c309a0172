"""A shard's metrics of its probabilities: how they turned out, and what they look like before any label."""

from collections.abc import Iterator
from typing import Any

from thalweg.schemas.events import Prediction
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.engine.scoring.sheet import LOSS_UNIT
from thalweg.workers.monitoring.board import Histogram, Sample

_CLASSES_SHOWN = 20
_RANKING = ("auc", "average_precision")
_RECENT = (*_RANKING, "brier", "calibration_error", "positive_rate", "mean_score")
_OF_SEGMENT = (*_RANKING, "log_loss", "constant_log_loss", "count")
_ERRORS = {
    "mae": ("model", "mae"),
    "rmse": ("model", "rmse"),
    "constant_mae": ("constant", "mae"),
    "constant_rmse": ("constant", "rmse"),
    "no_change_mae": ("no_change", "mae"),
}
_RECENT_VALUES = ("r2", "coverage", "interval_width")
_SEGMENT_VALUES = ("mae", "rmse", "constant_mae", "constant_rmse", "r2", "coverage", "count")


class ServedScores:
    """Nothing is counted until a snapshot has shown which class is positive, or that there are many."""

    def __init__(self) -> None:
        self._scores, self._flagged = Histogram("served_score"), 0
        self._positive: str | None = None
        self._has_many_classes = False

    def follow(self, card: Scorecard) -> None:
        self._positive, self._has_many_classes = card.positive, len(card.labels) > 2

    def note(self, predictions: list[Prediction]) -> None:
        answered, positive = [event for event in predictions if event.label is not None], self._positive
        if positive is not None:
            self._scores.observe([event.probabilities.get(positive, 0.0) for event in answered])
            self._flagged += [event.label for event in answered].count(positive)
        elif self._has_many_classes:
            self._scores.observe([max(event.probabilities.values()) for event in answered])

    def samples(self) -> Iterator[Sample]:
        yield Sample("served_score", self._scores)
        if not self._has_many_classes or self._positive is not None:
            yield Sample("flagged_total", self._flagged)


def regression_samples(card: Scorecard) -> Iterator[Sample]:
    summary = card.summary()
    recent = summary["recent"]
    gauges = [
        Sample("recent_labels", card.recent.labels),
        *(Sample("recent_error", recent[name], labels) for name, labels in _ERRORS.items()),
        *(Sample("recent_score", recent[name], (name,)) for name in _RECENT_VALUES),
        *_segment_samples(summary, _SEGMENT_VALUES),
    ]
    return (sample for sample in gauges if sample.value is not None)


def scorecard_samples(card: Scorecard) -> Iterator[Sample]:
    summary = card.summary()
    recent = summary["recent"]
    yield Sample("log_loss_labels_total", summary["scored"])
    yield Sample("recent_labels", card.recent.labels)
    for predictor, total in zip(("model", "constant"), card.overall.sums[1:3].tolist(), strict=True):
        yield Sample("log_loss_total", total / LOSS_UNIT, (predictor,))
    gauges = [
        Sample("recent_log_loss", recent["log_loss"], ("model",)),
        Sample("recent_log_loss", recent["constant_log_loss"], ("constant",)),
        *(Sample("recent_score", recent[name], (name,)) for name in _RECENT),
    ]
    shown = {card.positive, *(label for label, _ in card.labels.most_common(_CLASSES_SHOWN))}
    for label in recent["classes"].keys() & shown:
        of_class = recent["classes"][label]
        gauges += (
            Sample("recent_class_ratio", of_class[name], (label, name)) for name in ("precision", "recall")
        )
    gauges += _segment_samples(summary, _OF_SEGMENT)
    yield from (sample for sample in gauges if sample.value is not None)


def _segment_samples(summary: dict[str, Any], names: tuple[str, ...]) -> Iterator[Sample]:
    for feature, values in summary["segments"].items():
        for value, scores in values.items():
            yield from (Sample("segment_score", scores[name], (feature, value, name)) for name in names)
