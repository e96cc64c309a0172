"""What every model of one key has besides its learner: features, classes, detectors and scores."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures, stack_rows
from thalweg.schemas.events import DriftEvent, Prediction
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import Origin, Row
from thalweg.workers.engine.learning.drift_watch import DriftWatch, SavedWatch
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.learning.tally import PREDICT, Tally

_VALUES, _ORIGIN, _PREDICTED = attrgetter("values"), attrgetter("origin"), attrgetter("predicted")


@dataclass
class Shared:
    """What the models of a shard have in common. `frozen` and `version` change only between flushes."""

    context: Context
    version: int = 1
    frozen: bool = False  # labels are scored but not learned
    busy: dict["KeyModel", None] = field(default_factory=dict)  # the models with queued work
    # Models run one after another, so their outputs carry a step number to be put back in order.
    steps: Iterator[int] = field(default_factory=count)
    predictions: list[tuple[int, Prediction]] = field(default_factory=list)
    drifts: list[tuple[int, DriftEvent]] = field(default_factory=list)


class Learned(msgspec.Struct):
    """What a checkpoint keeps of a model."""

    key: str | None
    labels: int
    learner: bytes | None = msgspec.field(name="tree")


class SavedModel(msgspec.Struct):
    key: str | None
    features: SavedFeatures
    tally: Tally
    confusion: list[tuple[int, int, int]]
    learner: bytes | None = msgspec.field(name="tree")
    watch: SavedWatch = msgspec.field(default_factory=SavedWatch)
    shadow: Learned | None = None


class Batch(NamedTuple):
    """A model's queued operations, in order."""

    rows: list[Row]
    matrix: NDArray[np.float64]
    classes: NDArray[np.int32]  # PREDICT for an observed row
    steps: list[int]
    is_observed: NDArray[np.bool_]
    observed: list[Row]
    origins: list[Origin]  # of the observed rows
    learned_then: list[int]  # the labels learned before each observed row


class KeyModel(ABC):
    """Queues observed rows and labels in order, and works them off together at `flush`.

    A new feature or class flushes first. So each operation meets the same shape whatever the batches.
    A subclass sets up its learner, and then calls `configure`.
    """

    def __init__(self, key: str | None, shared: Shared, saved: SavedModel | None) -> None:
        self.key = key
        self.changed = True
        self.features = FeatureSpace(on_overflow=self._note_overflow)
        self.tally = Tally() if saved is None else saved.tally
        self.classes = {label: index for index, label in enumerate(self.tally.labels)}
        self.watch = DriftWatch(key, shared.context.partitions, saved.watch if saved else None)
        self._shared = shared
        self.confusion: Counter[tuple[int, int]] = Counter()  # by true and predicted class
        self._queue: list[Any] = []  # flat, for speed: a row, its class or PREDICT, its step, and so on
        if saved is not None:
            self.features.restore(saved.features)
            self.confusion.update({(true, predicted): n for true, predicted, n in saved.confusion})

    def configure(self) -> None:
        settings = self._shared.context.settings
        self.features.max_features = settings.max_features
        self.features.max_categories = settings.max_categories
        self.features.declare(settings.feature_types)
        self.watch.configure(settings, self._watched_embedding())
        self._reshape()

    def observe(self, row: Row) -> None:
        """Queue a row that has been predicted, or that `_run` will predict."""
        if len(row.values) > self.row_bytes:
            self.flush()
            self._reshape()
        if not self._queue:
            self._shared.busy[self] = None
        self._queue += (row, PREDICT, next(self._shared.steps))

    def learn(self, row: Row, label: str) -> None:
        """Queue an update with the features as they were predicted."""
        index = self.classes.get(label)
        if index is None and (index := self.add_class(label)) is None:
            self._shared.context.counters.labels_past_class_limit += 1
            return
        if not self.tally.varied:
            self._check_variety(row)
        if not self._queue:
            self._shared.busy[self] = None
        self._queue += (row, index, next(self._shared.steps))

    def flush(self) -> None:
        if not self._queue:
            return
        batch = self._take_batch()
        self._run(batch)
        if batch.observed and self.watch.inputs is not None:
            self._add_drifts(self._see_inputs(batch), batch.steps, batch.is_observed)
        if len(batch.observed) < len(batch.rows):
            self._score(batch)

    def scores(self) -> Scores:
        labels = self.tally.labels
        confusion = {
            (labels[true], labels[predicted] if predicted >= 0 else None): n
            for (true, predicted), n in self.confusion.items()
        }
        return Scores(Counter(confusion), self.tally.majority_hits, self.tally.no_change_hits)

    @property
    def labels_learned(self) -> int:
        return self.tally.learned

    def save(self) -> SavedModel:
        confusion = [(true, predicted, n) for (true, predicted), n in self.confusion.items()]
        learner = self._save_learner()
        return SavedModel(self.key, self.features.save(), self.tally, confusion, learner, self.watch.save())

    def starting_point(self) -> SavedModel:
        """Like `save`, but without what belongs to this stream: its scores and its detectors."""
        tally = msgspec.structs.replace(self.tally, majority_hits=0, no_change_hits=0)
        return SavedModel(self.key, self.features.save(), tally, [], self._save_learner())

    def learned(self) -> Learned:
        return Learned(self.key, self.tally.learned, self._save_learner())

    def roll_back(self, earlier: Learned | None) -> None:
        """Features and classes stay, as waiting rows use their numbers. None means before the first row."""
        self._load_learner(earlier.learner if earlier else None)
        self.tally.learned = earlier.labels if earlier else 0
        self.changed = True
        self.configure()

    @abstractmethod
    def _run(self, batch: Batch) -> None:
        """Afterwards each observed row must have its `predicted` class."""

    @abstractmethod
    def _save_learner(self) -> bytes | None: ...

    @abstractmethod
    def _load_learner(self, data: bytes | None) -> None:
        """None asks for a new one."""

    def _reshape(self) -> None:
        """There are new columns or classes, or a new learner."""
        self.row_bytes = 8 * len(self.features.names)
        if self.watch.inputs is not None:
            self.watch.inputs.reshape(self._watched_columns())

    def _watched_embedding(self) -> str | None:
        """Name the embedding that the input detector sees in place of the features, if there is one."""
        return None

    def _watched_columns(self) -> list[bool]:
        """Say for each column that the input detector sees whether it is nominal."""
        return self.features.nominal

    def _see_inputs(self, batch: Batch) -> Iterator[tuple[int, DriftEvent]]:
        return self.watch.see_rows(batch.matrix[batch.is_observed], batch.origins, self.features.names)

    def _take_batch(self) -> Batch:
        rows, operations, steps = self._queue[::3], self._queue[1::3], self._queue[2::3]
        self._queue = []
        self.changed = True
        matrix = stack_rows(list(map(_VALUES, rows)), self.row_bytes // 8)
        classes = np.array(operations, np.int32)
        is_observed = classes == PREDICT
        observed = list(compress(rows, is_observed.tobytes()))
        counters, frozen = self._shared.context.counters, self._shared.frozen
        counters.rows += len(observed)
        if frozen:
            counters.labels_while_frozen += len(rows) - len(observed)
        else:
            counters.labels_learned += len(rows) - len(observed)
        learned_then = self.tally.follow(rows, operations, learning=not frozen)
        origins = list(map(_ORIGIN, observed))
        return Batch(rows, matrix, classes, steps, is_observed, observed, origins, learned_then)

    def _score(self, batch: Batch) -> None:
        is_labelled = ~batch.is_observed
        labelled = list(compress(batch.rows, is_labelled.tobytes()))
        true, predicted = batch.classes[is_labelled], list(map(_PREDICTED, labelled))
        self.confusion.update(zip(true.tolist(), predicted, strict=True))
        if self.watch.errors is not None:
            errors = (true != np.array(predicted, np.int32)).view(np.uint8)
            found = self.watch.see_errors(errors, list(map(_ORIGIN, labelled)))
            self._add_drifts(found, batch.steps, is_labelled)

    def _add_drifts(
        self, found: Iterator[tuple[int, DriftEvent]], steps: list[int], seen: NDArray[np.bool_]
    ) -> None:
        self._shared.drifts += [(steps[np.flatnonzero(seen)[index]], event) for index, event in found]

    def add_class(self, label: str) -> int | None:
        if len(self.classes) >= self._shared.context.settings.max_classes:
            return None
        self.flush()
        self.classes[label] = len(self.classes)
        self.tally.labels.append(label)
        self.tally.counts.append(0)
        self._reshape()
        return self.classes[label]

    def _check_variety(self, row: Row) -> None:
        if self.tally.first_values is None:
            self.tally.first_values = row.values
        if row.values != self.tally.first_values:
            self.flush()  # The predictions before this label are still warming up.
            self.tally.varied = True

    def _note_overflow(self, name: str, first: bool) -> None:
        context = self._shared.context
        context.counters.categories_overflowed += 1
        if first:
            context.outputs.warnings.append(
                f"feature {name!r} has over {self.features.max_categories} categories, so further ones "
                "count as missing; if it is an id, leave it out of the features"
            )
