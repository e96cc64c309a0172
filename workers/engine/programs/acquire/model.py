"""The model of one key in a pipeline that buys features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.catalogue import Catalogue, SavedCatalogue
from thalweg.models.acquisition.settings import (
    CONFIDENCE,
    LABELS_KEPT_AFTER_DRIFT,
    MAX_COST,
    WEIGHED_TWICE,
    AcquisitionSettings,
    Terms,
)
from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Columns
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError
from thalweg.models.core.vocabulary import FeatureSpace, stack_rows
from thalweg.schemas.config.purchases import terms_of
from thalweg.schemas.money import read_exact_money
from thalweg.workers.engine.core.rows import Origin, Row
from thalweg.workers.engine.learning.classification import Classification
from thalweg.workers.engine.learning.drift_watch import DriftWatch, Sighting
from thalweg.workers.engine.learning.key_model import Batch, KeyModel, Shared
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel

_KIND = "acquisition model"
_FORMAT = 1
# Flushes depend on batching, so an alarm is acted on at a count of labels.
_ALARM_CHECK_LABELS = 16


@dataclass
class AcquisitionShared(Shared):
    """The pipeline's settings as the models take them."""

    settings: AcquisitionSettings = field(init=False)
    terms: Terms = field(init=False)

    def __post_init__(self) -> None:
        self.read_settings()

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self.context.outputs.warnings.append(warning)

    def read_settings(self) -> None:
        pipeline = self.context.settings
        given, self._warned = pipeline.acquisition, set[str]()
        fields = msgspec.structs.asdict(given) | {"policy": pipeline.policy, "seed": pipeline.seed}
        fields["confidence"] = CONFIDENCE if given.confidence is None else given.confidence
        fields["class_prior"] = "learned" if isinstance(given.class_prior, dict) else given.class_prior
        fields["max_cost"] = MAX_COST if given.max_cost is None else read_exact_money(given.max_cost)
        self.settings = msgspec.convert(fields, AcquisitionSettings)  # It takes those that are its own.
        self.terms = terms_of(pipeline)


class _Saved(msgspec.Struct):
    catalogue: SavedCatalogue
    terms: Terms | None  # if the pipeline's did not fit
    alarmed: bool


class AcquisitionModel(KeyModel):
    """Learns each label at once, since the next query depends on it. Only scores and detectors are queued.

    `features` lists those that have come free. The input detector sees no others: what is bought changes
    as the model learns, and that would pass for drift.
    """

    _shared: AcquisitionShared
    task: Classification

    def __init__(self, key: str | None, shared: AcquisitionShared, saved: SavedModel | None) -> None:
        super().__init__(key, shared, saved)
        mine = _unpack(saved.learned.learner) if saved and saved.learned.learner else None
        self._labels_learned = saved.learned.labels if saved else 0
        terms = mine.terms if mine and mine.terms else shared.terms
        self.catalogue = Catalogue(
            shared.settings, terms, self._note_crowding, mine.catalogue if mine else None
        )
        self._alarmed = mine is not None and mine.alarmed
        self._unscored = 0
        self._free_rows: list[Any] = []  # flat: a row's values, its origin, its step, and so on
        self._configure(terms)

    def configure(self) -> None:
        earlier = self.catalogue.terms
        try:
            self._configure(self._shared.terms)
        except InputError as refusal:
            self._configure(earlier)
            warning = f"model {self.key!r} keeps its earlier costs, types and priors: {refusal}"
            self._shared.context.outputs.warnings.append(warning)

    def watch_free(self, features: Mapping[str, Any], values: bytes, origin: Origin) -> None:
        """Queue a case's free values for the input detector."""
        if not self._free_names.issuperset(features):
            self._add_free(features, np.frombuffer(values))
        if self._free_names and self.watch.inputs is not None:
            self._shared.busy[self] = None
            self._free_rows += (values, origin, next(self._shared.steps))

    def learn(self, row: Row, label: str) -> None:
        super().learn(row, label)
        index = self.task.targets.get(label)
        if index is None:
            return
        frozen, errors = self._shared.frozen, self.watch.errors
        if not frozen:
            self.catalogue.learner.learn(row.values, index)
        if not row.is_typical:
            return  # The error detector does not see it.
        self._unscored += 1
        if self._forgets and errors and (errors.rows_seen + self._unscored) % _ALARM_CHECK_LABELS == 0:
            self.flush()
            if self._alarmed and not frozen:
                self.catalogue.learner.forget(LABELS_KEPT_AFTER_DRIFT)
            self._alarmed = False

    @property
    def labels_learned(self) -> int:
        return self._labels_learned

    @property
    def column_names(self) -> list[str]:
        return self.catalogue.names

    def learned(self) -> Learned:
        terms = None if self.catalogue.terms == self._shared.terms else self.catalogue.terms
        saved = _Saved(self.catalogue.save(), terms, self._alarmed)
        return Learned(self.key, self._labels_learned, pack_state(_KIND, _FORMAT, saved))

    def flush(self) -> None:
        super().flush()
        self._unscored = 0
        if self._free_rows:
            rows, origins, steps = self._free_rows[::3], self._free_rows[1::3], self._free_rows[2::3]
            self._free_rows = []
            columns = [self.catalogue.columns[name] for name in self.features.names]
            matrix = np.ascontiguousarray(stack_rows(rows, len(self.catalogue.names))[:, columns])
            for sighting in self.watch.see_rows(matrix, origins):
                # The model has learned labels since that row, and how many depends on the batches.
                sighting.weigh(None)
                self._shared.drifts.append((steps[sighting.place], sighting.event))

    def _configure(self, terms: Terms) -> None:
        shared, catalogue, settings = self._shared, self.catalogue, self._shared.context.settings
        catalogue.max_features, catalogue.admit = settings.max_features, self._admit_features
        catalogue.strict = settings.strict_values
        catalogue.configure(shared.settings, terms)
        catalogue.learner.freeze(shared.frozen)
        for label in catalogue.labels[len(self.task.labels) :]:  # those that priors name
            self.task.add_class(label)
        if self.features.nominal != list(map(self._is_nominal, self.features.names)):
            self.features, self.watch = FeatureSpace(), DriftWatch(self.key, shared.context)
        self._free_names = set(self.features.names)
        self._forgets = settings.acquisition.forget_on_drift
        self._alarmed &= self._forgets
        self.watch.configure()
        self._reshape()

    def _add_free(self, features: Mapping[str, Any], values: NDArray[np.float64]) -> None:
        columns = self.catalogue.columns
        for name in features:
            if name not in self._free_names and name in columns and not np.isnan(values[columns[name]]):
                self.flush()
                self._free_names.add(name)
                self.features.add(name, self._is_nominal(name))
                self._reshape()

    def _is_nominal(self, name: str) -> bool:
        return self.catalogue.type_of(name) == "categorical"

    def _admit(self, label: str) -> float | None:
        if len(self.task.labels) >= self._shared.context.settings.max_classes:
            return None
        try:
            self.catalogue.add_class(label)
        except InputError:
            return None
        terms = self.catalogue.terms
        if terms.error_costs is not None and label not in terms.error_costs:
            self._shared.warn_once(
                f"error_costs lack the class {label!r}, so its errors count as the dearest"
            )
        if terms.error_costs is not None and self._shared.settings.class_prior == "uniform":
            self._shared.warn_once(WEIGHED_TWICE)
        if terms.class_shares is not None and label not in terms.class_shares:
            self._shared.warn_once(f"class_prior lacks the class {label!r}, so it counts as the rarest")
        return super()._admit(label)

    def _reshape(self) -> None:
        self.row_bytes = 8 * len(self.catalogue.names)
        self.watch.reshape(Columns(self.features.names.copy(), self.features.nominal.copy(), self._category))

    def _category(self, column: int, code: float) -> str | None:
        return self.catalogue.category(self.catalogue.columns[self.features.names[column]], code)

    def _run(self, batch: Batch) -> None:
        """Its rows have been decided and learned already."""
        self._labels_learned += 0 if self._shared.frozen else len(batch.labelled)

    def _add_drifts(self, found: list[Sighting], steps: list[int], seen: NDArray[np.bool_]) -> None:
        before = len(self._shared.drifts)
        super()._add_drifts(found, steps, seen)
        self._alarmed |= self._forgets and len(self._shared.drifts) > before

    def _load(self, learned: Learned | None) -> None:
        data, self._labels_learned = (learned.learner, learned.labels) if learned else (None, 0)
        earlier = None if data is None else _unpack(data).catalogue.learner
        self.catalogue.replace_learner(earlier, learned.cuts if learned else ())

    def _forget(self, cut: Cut) -> bool:
        gone = {self.catalogue.names[column] for column in cut.columns}
        self.features.forget(Cut([at for at, name in enumerate(self.features.names) if name in gone], []))
        self.catalogue.forget(cut)
        return True

    def _standing_features(self) -> Collection[str]:
        terms = self.catalogue.terms
        return {*self._shared.derived, *(terms.prices or ()), *terms.priors, *terms.in_formulas}

    def _note_crowding(self, warning: str) -> None:
        context = self._shared.context
        context.counters.categories_overflowed += 1
        context.outputs.warnings.append(warning)


def _unpack(data: bytes) -> _Saved:
    return unpack_state(data, _KIND, _FORMAT, _Saved)[0]
