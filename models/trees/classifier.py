"""The interface that the four trees share: River's verbs over a `TreeLearner`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypedDict, Unpack

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from thalweg.models.core.conventions import FittableClassifier
from thalweg.models.core.estimator import Estimator
from thalweg.models.core.labels import Label, SavedLabel
from thalweg.models.core.python_rows import as_vector, encode_row, encode_table, require_known_column
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import FeatureType, InputError
from thalweg.models.core.vocabulary import SavedFeatures, stack_rows
from thalweg.models.trees import export
from thalweg.models.trees.export import Explanation
from thalweg.models.trees.learner import Predictions, TreeLearner, checked_weights
from thalweg.models.trees.one_row import STOPPED_AFTER, UNUSUAL, OneRow
from thalweg.models.trees.settings import Kind, Leaves, TreeSettings, defaults_of

_FORMAT = 1
_PLAIN_LABELS = (str, int, bool, float, np.str_, np.int64, np.bool_)
_PREDICT = np.array([-1], np.int32)


class Parameters(TypedDict, total=False):
    leaves: Leaves
    max_bytes: int
    delta: float
    grace_period: int
    reevaluation_period: int
    tie_threshold: float
    n_thresholds: int
    max_depth: int
    reach: int
    binary_splits: bool


class _Saved(msgspec.Struct):
    feature_types: dict[str, FeatureType]
    features: SavedFeatures
    labels: list[SavedLabel]
    tree: bytes


class TreeClassifier(Estimator, FittableClassifier):
    _kind: ClassVar[Kind]
    _river_base = "Classifier"
    _multiclass = True

    def __init__(
        self, *, feature_types: Mapping[Any, FeatureType] | None = None, **parameters: Unpack[Parameters]
    ) -> None:
        super().__init__(feature_types, parameters, defaults_of(self._kind))
        self._learner = TreeLearner(TreeSettings(kind=self._kind, **parameters))
        self._one: OneRow | None = None
        self._classes: dict[type, dict[Label, int]] = {}  # by the labels' types, since True equals 1

    def learn_one(self, x: Any, y: Label, w: float = 1.0) -> None:
        """Learn one row, with weight `w`."""
        try:
            number = self._classes[type(y)][y]
        except KeyError:
            number = None
        if number is None or w != 1.0 or self._run_one(x, number) == UNUSUAL:
            self._learn_row(x, y, w)

    def predict_one(self, x: Any) -> Label | None:
        """The likeliest label, or None before any has been learned."""
        self._lock.acquire()
        try:  # This spells out the usual case of `_run_one`, since the call would add a tenth.
            one = self._one
            is_usual = (
                one and one.model is self._learner.model and one.space is self._features and type(x) is dict
            )
            number = one.run(one.address, id(x), -1) if one and is_usual else self._run_one(x, -1)
        finally:
            self._lock.release()
        return self._labels.objects[number] if number >= 0 else self._label(self._predict_row(x))

    def predict_proba_one(self, x: Any) -> dict[Label, float]:
        """The probability of every known label; empty before any has been learned."""
        with self._lock:
            if self._run_one(x, -1) < 0 or self._one is None:
                return self._probabilities(self._predict_row(x))
            return dict(zip(self._labels.objects, self._one.arguments.probabilities[0].tolist(), strict=True))

    def explain_one(self, x: Any) -> Explanation:
        """The prediction, with the conditions that lead to its leaf."""
        with self._lock:
            answer = self._predict_row(x, explain=True)
            assert answer.paths is not None
            path = answer.paths[0]
            weights = export.weights_at(self._learner, path)
            return Explanation(
                self._label(answer),
                self._probabilities(answer),
                [export.name_step(step, self._features) for step in path],
                dict(zip(self._labels.objects, weights, strict=False)),
            )

    def learn_many(self, X: Any, y: Any, w: ArrayLike | None = None) -> None:
        """Learn the rows in order. If one is refused, none is learned."""
        self._learn_table(X, y, w, answer_all=False)

    def test_then_train(self, X: Any, y: Any, w: ArrayLike | None = None) -> NDArray[Any]:
        """Learn the rows in order, and return the label predicted for each just before it was learned."""
        return self._labels.look_up(self._learn_table(X, y, w, answer_all=True).classes)

    def predict_many(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row."""
        return self._labels.look_up(self._predict_table(X).classes)

    def predict_proba_many(self, X: Any) -> NDArray[np.float64]:
        """Each row's probabilities, with one column for each of `classes`."""
        return self._predict_table(X).probabilities

    @property
    def classes(self) -> list[Label]:
        """The labels, in order of first appearance."""
        return list(self._labels.objects)

    @property
    def warming_up(self) -> bool:
        """Whether the model has yet to see a grace period of rows, two classes, and rows that differ."""
        return self._learner.warming_up

    @property
    def n_nodes(self) -> int:
        """The number of nodes, a background tree's included."""
        return self._learner.n_nodes

    @property
    def n_restructurings(self) -> int:
        """How often an inner node has changed its test."""
        return self._learner.n_restructurings

    @property
    def nbytes(self) -> int:
        """The size of the nodes and statistics in use, which `max_bytes` limits."""
        return self._learner.nbytes

    def to_text(self) -> str:
        """The tree as indented conditions, with each leaf's majority class."""
        return export.format_text(self._describe())

    def to_json(self) -> str:
        """The tree as a JSON list of nodes."""
        return export.format_json(self._describe())

    def to_graphviz(self) -> str:
        """The tree in Graphviz's DOT language."""
        return export.format_graphviz(self._describe())

    def to_bytes(self) -> bytes:
        with self._lock:
            tree = self._learner.to_bytes()
            saved = _Saved(self._feature_types, self._features.save(), self._labels.save(), tree)
            return pack_state(f"{self._kind} classifier", _FORMAT, saved)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        kind = f"{cls._kind} classifier"
        saved, _ = unpack_state(data, kind, _FORMAT, _Saved)
        model = cls(feature_types=saved.feature_types)
        model._learner = TreeLearner.from_bytes(saved.tree)
        try:
            model._features.restore(saved.features)
            model._labels.restore(saved.labels)
            model._learner.reshape(model._features.nominal, len(model._labels.objects))
        except ValueError:
            raise StateError(f"the saved {kind} is damaged: its names do not fit its tree") from None
        return model

    _raw_memory_usage = nbytes  # as River asks

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._labels.objects)

    _ask, _learn_weighted = predict_proba_many, learn_many

    def _parameters(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self._learner.settings)

    def _run(
        self,
        rows: NDArray[np.float64],
        classes: NDArray[np.int32],
        weights: ArrayLike | None = None,
        explain: bool = False,
        answer_all: bool = False,
    ) -> Predictions:
        self._learner.reshape(self._features.nominal, len(self._labels.objects))
        return self._learner.run(rows, classes, weights, explain, answer_all)

    def _run_one(self, x: Any, number: int) -> int:
        if type(x) is not dict:
            return UNUSUAL
        self._lock.acquire()  # `with` takes twice as long
        try:
            one = self._one
            if one is None or one.model is not self._learner.model or one.space is not self._features:
                self._learner.reshape(self._features.nominal, len(self._labels.objects))
                one = self._one = OneRow(self._learner.model, self._features)
            found = one.run(one.address, id(x), number)
            if found < UNUSUAL:
                self._learner.finish_row(one.arguments.rows, one.arguments.labels, found == STOPPED_AFTER)
            return found
        finally:
            self._lock.release()

    def _learn_row(self, x: Any, y: Label, w: float) -> None:
        weights = None if w == 1.0 else checked_weights([w], 1)
        with self._lock:
            n_classes = len(self._labels.objects)
            number = self._labels.number(y)
            try:
                row = encode_row(self._features, x, grow=True)
            except Exception:
                self._labels.truncate(n_classes)
                raise
            self._run(stack_rows([row], len(row) // 8), np.array([number], np.int32), weights)
            if type(y) in _PLAIN_LABELS:
                self._classes.setdefault(type(y), {})[y] = number

    def _predict_row(self, x: Any, explain: bool = False) -> Predictions:
        with self._lock:
            row = encode_row(self._features, x, grow=False)
            return self._run(stack_rows([row], len(row) // 8), _PREDICT, explain=explain)

    def _predict_table(self, X: Any) -> Predictions:
        with self._lock:
            require_known_column(self._features, X)
            rows = encode_table(self._features, X, grow=False)
            return self._run(rows, _PREDICT.repeat(len(rows)))

    def _learn_table(self, X: Any, y: Any, w: ArrayLike | None, answer_all: bool) -> Predictions:
        labels = as_vector(y, "y")
        weights = None if w is None else checked_weights(w, len(labels))
        with self._lock:
            with self._all_or_nothing(self._labels):
                classes = self._labels.number_all(labels)
                rows = encode_table(self._features, X, grow=True)
                if len(rows) != len(classes):
                    raise InputError("wrong_shape", f"X has {len(rows)} rows but y has {len(classes)} labels")
            return self._run(rows, classes, weights, answer_all=answer_all)

    def _label(self, answer: Predictions) -> Label | None:
        number = answer.classes.item()
        return None if number < 0 else self._labels.objects[number]

    def _probabilities(self, answer: Predictions) -> dict[Label, float]:
        if answer.classes.item() < 0:
            return {}
        return dict(zip(self._labels.objects, answer.probabilities[0].tolist(), strict=False))

    def _describe(self) -> list[export.Node]:
        with self._lock:
            return export.describe(self._learner, self._features, list(self._labels.numbers))
