"""Everything that is learned for one key: its features, classes, tree, detectors and scores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.trees.export import name_step
from thalweg.models.trees.learner import TreeLearner, TreeSettings
from thalweg.models.vocabulary import FeatureSpace, SavedFeatures, stack_rows
from thalweg.schemas.config import EngineSettings
from thalweg.schemas.events import DriftEvent, PathStep, Prediction
from thalweg.workers.engine.drift_watch import DriftWatch, SavedWatch
from thalweg.workers.engine.partitions import InputPartitions
from thalweg.workers.engine.rows import Counters, Row
from thalweg.workers.engine.scores import Scores

_WARM_UP_LABELS = 200
_PREDICT = -1
_VALUES, _ORIGIN, _PREDICTED = attrgetter("values"), attrgetter("origin"), attrgetter("predicted")


@dataclass
class Shared:
    """What the models of a shard have in common."""

    settings: EngineSettings
    counters: Counters
    partitions: InputPartitions
    frozen: bool = False  # labels are scored but not learned; it changes only between flushes
    busy: dict["KeyModel", None] = field(default_factory=dict)  # the models with queued work
    # Models run one after another, so drift events carry a step number to be put back in order.
    steps: Iterator[int] = field(default_factory=count)
    drifts: list[tuple[int, DriftEvent]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Tally(msgspec.Struct):
    """What the labels so far say. The baselines answer with `majority` and `previous`."""

    labels: list[str] = []
    counts: list[int] = []
    learned: int = 0
    majority: int = -1
    previous: int = -1
    majority_hits: int = 0
    no_change_hits: int = 0
    first_values: bytes | None = None
    varied: bool = False  # whether the rows learned differ at all


class SavedModel(msgspec.Struct):
    key: str | None
    features: SavedFeatures
    tally: _Tally
    confusion: list[tuple[int, int, int]]
    tree: bytes | None
    watch: SavedWatch


class Learned(msgspec.Struct):
    """What a checkpoint keeps of a model."""

    key: str | None
    labels: int
    tree: bytes | None


class KeyModel:
    """Queues predictions and updates in order, and runs them in one kernel call at `flush`.

    A new feature or class flushes first. So each operation meets the same shape whatever the batches.
    """

    def __init__(self, key: str | None, shared: Shared, saved: SavedModel | None = None) -> None:
        self.key = key
        self.changed = True
        self.features = FeatureSpace(on_overflow=self._note_overflow)
        self._shared = shared
        if saved is None:
            self._tally = _Tally()
            self._confusion: Counter[tuple[int, int]] = Counter()
            self.tree = _new_tree(shared.settings)
        else:
            self.features.restore(saved.features)
            self._tally = saved.tally
            self._confusion = Counter({(true, predicted): n for true, predicted, n in saved.confusion})
            self.tree = None if saved.tree is None else TreeLearner.from_bytes(saved.tree)
        self._watch = DriftWatch(key, shared.partitions, saved.watch if saved else None)
        self.classes = {label: index for index, label in enumerate(self._tally.labels)}
        self._queue: list[Any] = []  # flat, for speed: a row, its class or _PREDICT, its step, and so on
        self._unanswered: list[Prediction] = []
        self.configure()

    def configure(self) -> None:
        settings = self._shared.settings
        self.features.max_features = settings.max_features
        self.features.max_categories = settings.max_categories
        self.features.declare(settings.feature_types)
        self._watch.configure(settings)
        self._reshape()

    def observe(self, row: Row, event_id: str, model_version: int) -> Prediction | None:
        """Queue a row for the tree and the detector. `flush` fills in the prediction's answer."""
        if len(row.values) != self._row_bytes:
            self.flush()
            self._reshape()
        shared, tally = self._shared, self._tally
        if not self._queue:
            shared.busy[self] = None
        self._queue += (row, _PREDICT, next(shared.steps))
        if self.tree is None:
            return None
        row.majority, row.previous = tally.majority, tally.previous
        prediction = Prediction(
            event_id=event_id,
            id=row.origin.id,
            key=self.key,
            label=None,
            probabilities={},
            model_version=model_version,
            labels_learned=tally.learned,
            warming_up=tally.learned < _WARM_UP_LABELS or not tally.varied or len(tally.labels) < 2,
        )
        self._unanswered.append(prediction)
        return prediction

    def learn(self, row: Row, label: str) -> None:
        """Queue an update with the features as they were predicted."""
        shared, tally = self._shared, self._tally
        index = self.classes.get(label)
        if index is None:
            if len(self.classes) >= shared.settings.max_classes:
                shared.counters.labels_past_class_limit += 1
                return
            index = self._add_class(label)
        if not self._queue:
            shared.busy[self] = None
        self._queue += (row, index, next(shared.steps))
        if shared.frozen:
            shared.counters.labels_while_frozen += 1
        else:
            shared.counters.labels_learned += 1
            tally.learned += 1
        tally.majority_hits += row.majority == index
        tally.no_change_hits += row.previous == index
        tally.previous = index
        counts = tally.counts
        counts[index] += 1
        if tally.majority < 0 or counts[index] > counts[tally.majority]:
            tally.majority = index
        if not tally.varied:
            if tally.first_values is None:
                tally.first_values = row.values
            tally.varied = row.values != tally.first_values

    def flush(self) -> None:
        if not self._queue:
            return
        rows, operations, steps = self._queue[::3], self._queue[1::3], self._queue[2::3]
        self._queue = []
        self.changed = True
        matrix = stack_rows(list(map(_VALUES, rows)), self._row_bytes // 8)
        classes = np.array(operations, np.int32)
        is_observed = classes == _PREDICT
        observed = list(compress(rows, is_observed.tolist()))
        self._run_tree(matrix, classes, observed)
        if observed and self._watch.inputs is not None:
            found = self._watch.see_rows(
                matrix[is_observed], list(map(_ORIGIN, observed)), self.features.names
            )
            self._add_drifts(found, steps, is_observed)
        if len(observed) < len(rows):
            is_learned = ~is_observed
            learned = list(compress(rows, is_learned.tolist()))
            true, predicted = classes[is_learned], list(map(_PREDICTED, learned))
            self._confusion.update(zip(true.tolist(), predicted, strict=True))
            if self._watch.errors is not None:
                found = self._watch.see_errors(
                    (true != predicted).view(np.uint8), list(map(_ORIGIN, learned))
                )
                self._add_drifts(found, steps, is_learned)

    def scores(self) -> Scores:
        labels = self._tally.labels
        confusion = {
            (labels[true], labels[predicted] if predicted >= 0 else None): n
            for (true, predicted), n in self._confusion.items()
        }
        return Scores(Counter(confusion), self._tally.majority_hits, self._tally.no_change_hits)

    def save(self) -> SavedModel:
        confusion = [(true, predicted, n) for (true, predicted), n in self._confusion.items()]
        tree = None if self.tree is None else self.tree.to_bytes()
        return SavedModel(self.key, self.features.save(), self._tally, confusion, tree, self._watch.save())

    def starting_point(self) -> SavedModel:
        """Like `save`, but without what belongs to this stream: its scores and its detectors."""
        tally = msgspec.structs.replace(self._tally, majority_hits=0, no_change_hits=0)
        return msgspec.structs.replace(self.save(), tally=tally, confusion=[], watch=SavedWatch())

    def learned(self) -> Learned:
        return Learned(self.key, self._tally.learned, None if self.tree is None else self.tree.to_bytes())

    def roll_back(self, earlier: Learned | None) -> None:
        """Features and classes stay, as waiting rows use their numbers. None means before the first row."""
        if earlier is None or earlier.tree is None:
            self.tree, self._tally.learned = _new_tree(self._shared.settings), 0
        else:
            self.tree, self._tally.learned = TreeLearner.from_bytes(earlier.tree), earlier.labels
        self.changed = True
        self._reshape()

    @property
    def labels_learned(self) -> int:
        return self._tally.learned

    def _run_tree(self, matrix: NDArray[np.float64], classes: NDArray[np.int32], observed: list[Row]) -> None:
        if self.tree is None:
            return
        if self._shared.frozen:
            matrix, classes = matrix[classes == _PREDICT], classes[classes == _PREDICT]
        answers = self.tree.run(matrix, classes, explain=self._shared.settings.explain)
        predictions, self._unanswered = self._unanswered, []
        labels = self._tally.labels
        for prediction, row, index, probabilities in zip(
            predictions, observed, answers.classes.tolist(), answers.probabilities.tolist(), strict=True
        ):
            row.predicted = index
            if index >= 0:
                prediction.label = labels[index]
                prediction.probabilities = dict(zip(labels, probabilities))  # noqa: B905 (hot; lengths agree)
        if answers.paths is not None:
            for prediction, path in zip(predictions, answers.paths, strict=True):
                prediction.path = [PathStep(**name_step(step, self.features)._asdict()) for step in path]

    def _add_drifts(
        self, found: Iterator[tuple[int, DriftEvent]], steps: list[int], seen: NDArray[np.bool_]
    ) -> None:
        self._shared.drifts += [(steps[np.flatnonzero(seen)[index]], event) for index, event in found]

    def _add_class(self, label: str) -> int:
        self.flush()
        self.classes[label] = len(self.classes)
        self._tally.labels.append(label)
        self._tally.counts.append(0)
        self._reshape()
        return self.classes[label]

    def _reshape(self) -> None:
        nominal = self.features.nominal
        self._row_bytes = 8 * len(nominal)
        if self.tree is not None:
            self.tree.reshape(nominal, len(self.classes))
        if self._watch.inputs is not None:
            self._watch.inputs.reshape(nominal)

    def _note_overflow(self, name: str, first: bool) -> None:
        self._shared.counters.categories_overflowed += 1
        if first:
            self._shared.warnings.append(
                f"feature {name!r} has over {self.features.max_categories} categories, so further ones "
                "count as missing; if it is an id, leave it out of the features"
            )


def _new_tree(settings: EngineSettings) -> TreeLearner | None:
    if settings.model == "none":
        return None
    tree = TreeSettings(kind=settings.model, leaves=settings.leaves)
    if settings.max_model_megabytes is not None:
        tree = msgspec.structs.replace(tree, max_bytes=settings.max_model_megabytes * 2**20)
    return TreeLearner(tree)
