"""What every model of one key has besides its learners: features, a task and drift detectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.values.reading import FeatureType, as_text
from thalweg.models.core.vocabulary import FeatureSpace, stack_rows
from thalweg.schemas.config.derived_rules import entity_fields
from thalweg.schemas.config.settings import TaskName
from thalweg.schemas.events import DriftEvent, Prediction
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import NO_ANSWER, Origin, Row
from thalweg.workers.engine.learning.classification import Classification
from thalweg.workers.engine.learning.drift_watch import DriftWatch, Sighting, SleepingWatch
from thalweg.workers.engine.learning.newcomers import Newcomers, Usage
from thalweg.workers.engine.learning.regression import Regression
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel
from thalweg.workers.engine.learning.task import ANSWER, Task
from thalweg.workers.engine.scoring.scoreboard import Scoreboard

TASKS: dict[TaskName, Callable[[Any, Scoreboard], Task]] = {
    "classification": Classification,
    "regression": Regression,
}
WARM_UP_LABELS = 200
IDLE_SNAPSHOTS = 12  # A key is idle once so many have passed without a row or a label of it.

Shape = tuple[tuple[str, ...], tuple[bool, ...]]  # the names of the columns, and which hold categories
_shared_shape: Callable[[Shape], Shape] = lru_cache(maxsize=64)(lambda shape: shape)


@dataclass
class Shared:
    """What the models of a shard have in common. `frozen` and `version` change only between flushes."""

    context: Context
    version: int = 1
    frozen: bool = False  # labels are scored but not learned
    scoreboard: Scoreboard = field(default_factory=Scoreboard)
    derived: list[str] = field(default_factory=list)  # the names of the derived features
    busy: dict["KeyModel", None] = field(default_factory=dict)  # the models with queued work
    # The work of the models in the crowd: a seat, a row, its class or NO_ANSWER, and a step.
    crowded: list[tuple[int, Row, int, int]] = field(default_factory=list)
    novelties: int = 0  # new names of features and classes, since they were last looked over
    # Models run one after another, so their outputs carry a step number to be put back in order.
    steps: Iterator[int] = field(default_factory=count)
    predictions: list[tuple[int, Prediction]] = field(default_factory=list)
    challenger_predictions: list[tuple[int, Prediction]] = field(default_factory=list)
    drifts: list[tuple[int, DriftEvent]] = field(default_factory=list)

    def flush(self) -> None:
        busy, self.busy = self.busy, {}
        for model in busy:
            model.flush()

    def count_work(self, rows: int, labels: int) -> None:
        counters = self.context.counters
        counters.rows += rows
        if self.frozen:
            counters.labels_while_frozen += labels
        else:
            counters.labels_learned += labels


class Batch(NamedTuple):
    """A model's queued operations, in order. A row is either observed, and so to be answered, or labelled."""

    rows: list[Row]
    matrix: NDArray[np.float64]
    targets: NDArray[np.float64]
    steps: list[int]
    is_observed: NDArray[np.bool_]
    observed: list[Row]
    origins: list[Origin]  # of the observed rows
    labelled: list[Row]
    labelled_targets: list[Any]
    constant: list[float]  # what a constant model made of each label

    def without_labels(self) -> "Batch":
        keep, steps = self.is_observed, list(compress(self.steps, self.is_observed.tolist()))
        columns = self.matrix[keep], self.targets[keep], steps, keep[keep]
        return Batch(self.observed, *columns, self.observed, self.origins, [], [], [])


class KeyModel(ABC):
    """Queues observed rows and labels in order, and works them off together at `flush`.

    A new feature or class flushes first. So each operation meets the same shape whatever the batches.
    A subclass sets up its learners, and then calls `configure`.
    """

    # What every row reads lies together, so that one trip to memory fetches it.
    __slots__ = ("__dict__", "_rows_varied", "_shared", "row_bytes", "seat", "shape", "task")

    def __init__(self, key: str | None, shared: Shared, saved: SavedModel | None) -> None:
        self.key = key
        self.seat: int | None = None  # in the crowd
        self.changed = True
        self.features = FeatureSpace(on_overflow=self._note_overflow)
        self.task = TASKS[shared.context.settings.task](saved.task if saved else None, shared.scoreboard)
        watch = saved.watch if saved else None
        self._watch: DriftWatch | SleepingWatch = DriftWatch(
            key, shared.context, watch, self.task.error_detector
        )
        self.quiet_snapshots = IDLE_SNAPSHOTS if saved and saved.is_idle else 0
        self.newcomers = saved.newcomers if saved else Newcomers()
        self.has_begun = saved is not None  # Its first row may bring any number of features.
        self.usage = saved.usage if saved else Usage()
        self._shared = shared
        self._first_values = saved.first_values if saved else None
        self._rows_varied = saved.rows_varied if saved else False
        self._rows: list[Row] = []
        self._targets: list[Any] = []
        self._steps: list[int] = []
        if saved is not None:
            self.features.restore(saved.features)

    @property
    def watch(self) -> DriftWatch:
        if isinstance(self._watch, SleepingWatch):
            self._watch = self._watch.wake()
        return self._watch

    @watch.setter
    def watch(self, watch: DriftWatch) -> None:
        self._watch = watch

    def sleep_if_idle(self) -> bool:
        """Return whether it has fallen asleep just now."""
        if (
            self.key is None
            or self.quiet_snapshots < IDLE_SNAPSHOTS
            or isinstance(self._watch, SleepingWatch)
        ):
            return False
        self._watch = self._watch.sleep()
        return True

    def configure(self) -> None:
        settings = self._shared.context.settings
        self.features.max_features = settings.max_features
        self.features.max_categories = settings.max_categories
        self.features.admit, self.features.strict = self._admit_features, settings.strict_values
        entities: dict[str, FeatureType] = dict.fromkeys(entity_fields(settings), "categorical")
        derived: dict[str, FeatureType] = dict.fromkeys(self._shared.derived, "numeric")
        self.features.declare(entities | settings.feature_types | derived)
        self.derived_columns = {name: self.features.column_for(name) for name in derived}
        self.put_derived = self.features.overlay(list(self.derived_columns.values()))
        self._reshape()

    def observe(self, row: Row) -> None:
        """Queue a row that has been answered, or that `_run` will answer."""
        if len(row.values) > self.row_bytes:
            self.flush()
            self._reshape()
        if self.seat is None and not self._rows:
            self._begin_work()
        if self.seat is not None:
            self._shared.crowded.append((self.seat, row, NO_ANSWER, next(self._shared.steps)))
            return
        self._rows.append(row)
        self._targets.append(ANSWER)
        self._steps.append(next(self._shared.steps))

    def learn(self, row: Row, label: str) -> None:
        """Queue an update with the features as they were answered."""
        target = self.task.targets.get(label)
        if target is None and (target := self._admit(label)) is None:
            self._shared.context.counters.labels_past_class_limit += 1
            return
        if not self._rows_varied:
            self._check_variety(row)
        if self.seat is None and not self._rows:
            self._begin_work()
        if self.seat is not None:
            self._shared.crowded.append((self.seat, row, target, next(self._shared.steps)))
            return
        self._rows.append(row)
        self._targets.append(target)
        self._steps.append(next(self._shared.steps))

    def flush(self) -> None:
        self.leave_crowd()
        if not self._rows:
            return
        batch = self._take_batch()
        self._shared.count_work(len(batch.observed), len(batch.labelled))
        self._run(batch)
        if batch.observed:
            self.usage.see(batch.matrix[batch.is_observed])
        if self._shared.context.wants_labels:
            self._tell_labels(batch)
        if batch.labelled:
            self._score(batch)

    @property
    def labels_to_warm_up(self) -> float:
        return WARM_UP_LABELS if self._rows_varied and self.task.has_varied else float("inf")

    def save(self) -> SavedModel:
        saved = self.starting_point()
        saved.task, saved.watch = self.task.save(with_scores=True), self._watch.save()
        saved.newcomers, saved.usage = self.newcomers, self.usage
        saved.is_idle = isinstance(self._watch, SleepingWatch)
        return saved

    def starting_point(self) -> SavedModel:
        """Like `save`, but without what belongs to this stream: its scores and its detectors."""
        self.leave_crowd()
        task = self.task.save(with_scores=False)
        return SavedModel(self.learned(), self.features.save(), task, self._first_values, self._rows_varied)

    def roll_back(self, earlier: Learned | None) -> None:
        """Features and classes stay, as waiting rows use their numbers. None means before the first row."""
        self.leave_crowd()
        self._load(earlier)
        self.changed = True
        self.configure()

    @property
    def column_names(self) -> list[str]:
        """Those of its rows."""
        return self.features.names

    def unused_columns(self) -> list[int]:
        """Leave out those that would come straight back."""
        self.leave_crowd()
        names, standing = self.column_names, self._standing_features()
        return [column for column in self.usage.unused() if names[column] not in standing]

    def forget(self, cut: Cut) -> bool:
        """Return whether its learners have kept all else. Call `configure` next."""
        self.leave_crowd()
        self.usage.forget(cut)
        if self._first_values is not None:
            values = np.frombuffer(self._first_values)
            self._first_values = values[cut.kept_columns(len(values))].tobytes()
        if cut.columns:
            self.watch.restart_inputs()
        return self._forget(cut)

    def leave_crowd(self) -> None:  # noqa: B027
        """Take back whatever has been lent to pooled arrays."""

    def tree_nodes(self) -> Sequence[Any] | None:
        """Those of the serving learner, if it has a tree."""
        return None

    @property
    @abstractmethod
    def labels_learned(self) -> int: ...

    @abstractmethod
    def learned(self) -> Learned: ...

    @abstractmethod
    def _load(self, learned: Learned | None) -> None:
        """None asks for new learners."""

    @abstractmethod
    def _run(self, batch: Batch) -> None:
        """Afterwards each observed row must hold what was served for it."""

    @abstractmethod
    def _forget(self, cut: Cut) -> bool:
        """Cut the features and the learners."""

    def _take_seat(self) -> int | None:
        """Nothing is queued. Have the next operations run with those of other keys, or return None."""
        return None

    def _begin_work(self) -> None:
        self.seat, self.changed, self.quiet_snapshots = self._take_seat(), True, 0
        if self.seat is None:
            self._shared.busy[self] = None

    def _standing_features(self) -> Collection[str]:
        """Those that have a column whether or not the rows bring them."""
        return self._shared.derived

    def _expected_features(self, names: list[str]) -> set[str | None]:
        """At least those of these features that somebody has asked for."""
        settings = self._shared.context.settings
        return {*settings.feature_types, *settings.segments, *entity_fields(settings)}

    def _admit_features(self, names: list[str]) -> list[str]:
        if not self.has_begun:
            return names
        self.changed = True
        self._shared.novelties += sum(name not in self.newcomers.held for name in names)
        least_rows = self._shared.context.settings.min_feature_rows
        return self.newcomers.admit(names, self._expected_features(names), least_rows)

    def _reshape(self) -> None:
        """There are new columns or classes, or new learners."""
        self.row_bytes = 8 * len(self.features.names)
        self.shape = _shared_shape((tuple(self.features.names), tuple(self.features.nominal)))

    def _admit(self, label: str) -> float | None:
        if is_novel := self.task.is_novel(label):
            self.flush()
        target = self.task.admit(label, self._shared.context.settings)
        if is_novel and target is not None:
            self._shared.novelties += self.key is None or len(self.task.labels) > 2  # Every key gets two.
            self._reshape()
        return target

    def _take_batch(self) -> Batch:
        rows, targets, steps = self._rows, self._targets, self._steps
        self._rows, self._targets, self._steps = [], [], []
        self.changed = True
        constant = self.task.follow(rows, targets)
        target_array = np.array(targets, np.float64)
        is_observed = np.isnan(target_array)
        is_labelled = (~is_observed).tolist()
        observed = list(compress(rows, is_observed.tolist()))
        return Batch(
            rows=rows,
            matrix=stack_rows([row.values for row in rows], self.row_bytes // 8),
            targets=target_array,
            steps=steps,
            is_observed=is_observed,
            observed=observed,
            origins=[row.origin for row in observed],
            labelled=list(compress(rows, is_labelled)),
            labelled_targets=list(compress(targets, is_labelled)),
            constant=constant,
        )

    def _score(self, batch: Batch) -> None:
        scoreboard, is_labelled = self._shared.scoreboard, ~batch.is_observed
        errors = self.task.score(batch.labelled, batch.labelled_targets, batch.constant)
        scoreboard.queue.steps += compress(batch.steps, is_labelled.tolist())
        for feature in scoreboard.segment_features:
            scoreboard.queue.segments[feature] += self.values_of(feature, batch.matrix[is_labelled])
        # Rows that were chosen for being hard would look like a rise in the errors.
        is_typical = [row.is_typical for row in batch.labelled]
        if self.watch.errors is not None and any(is_typical):
            origins = [row.origin for row in compress(batch.labelled, is_typical)]
            is_labelled[~batch.is_observed] = is_typical
            self._add_drifts(self.watch.see_errors(errors[is_typical], origins), batch.steps, is_labelled)

    def values_of(self, feature: str, rows: NDArray[np.float64]) -> list[str | None]:
        features = self.features
        # The row that caused the flush may have brought a feature that these lack.
        if feature not in features.names[: rows.shape[1]]:
            return [self.key if feature == self._shared.context.settings.key_field else None] * len(rows)
        column = features.names.index(feature)
        cells = rows[:, column].tolist()
        spell = partial(features.category, column) if features.nominal[column] else as_text
        texts = {cell: spell(cell) for cell in set(cells)}
        return [texts[cell] for cell in cells]

    def _tell_labels(self, batch: Batch) -> None:
        outputs, labels = self._shared.context.outputs, self.task.labels_of(batch.labelled_targets)
        outputs.answered += batch.observed
        outputs.labelled += zip(batch.labelled, labels, strict=True)

    def _add_drifts(self, found: list[Sighting], steps: list[int], seen: NDArray[np.bool_]) -> None:
        self._shared.drifts += [(steps[np.flatnonzero(seen)[it.place]], it.event) for it in found]

    def _check_variety(self, row: Row) -> None:
        if self._first_values is None:
            self._first_values = row.values
        if row.values != self._first_values:
            self.flush()  # The predictions before this label are still warming up.
            self._rows_varied = True

    def _note_overflow(self, name: str, first: bool) -> None:
        context = self._shared.context
        context.counters.categories_overflowed += 1
        if first and name not in entity_fields(context.settings):  # An entity still has its windows.
            context.outputs.warnings.append(
                f"feature {name!r} has over {self.features.max_categories} categories, so further ones "
                "count as missing; if it is an id, leave it out of the features"
            )
