"""`Blend` and `BlendRegressor`, with the trees' verbs."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.by_content import ByContent, Served
from thalweg.models.blend.learner import BlendLearner, BlendRegressorLearner
from thalweg.models.core.conventions import FittableClassifier, FittableRegressor
from thalweg.models.core.estimator import Estimator
from thalweg.models.core.labels import Label, SavedLabel
from thalweg.models.core.learner import Columns, Floats
from thalweg.models.core.python_rows import as_vector, encode_row, encode_table, require_known_column
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import FeatureType, InputError
from thalweg.models.core.vocabulary import SavedFeatures, stack_rows
from thalweg.models.trees import export
from thalweg.models.trees.export import Condition

_FORMAT = 1
_WARM_UP_LABELS = 200
_ROWS_AT_ONCE = 10_000


class Reason(NamedTuple):
    """Without the feature, the label's probability or the value would be lower by `contribution`."""

    feature: str
    value: float | str | None
    contribution: float


class BlendExplanation(NamedTuple):
    """`label` is a regression's value. `path` is that of the tree among the experts."""

    label: Label | None
    probabilities: dict[Label, float]
    path: list[Condition]
    reasons: list[Reason]


class _Saved(msgspec.Struct):
    feature_types: dict[str, FeatureType]
    features: SavedFeatures
    labels: list[SavedLabel]
    blend: tuple[bytes, dict[int, list[Served]]]


class _Blend(Estimator):
    _learner_type: ClassVar[type[BlendLearner]]

    def __init__(self, *, feature_types: Mapping[Any, FeatureType] | None = None, **parameters: Any) -> None:
        super().__init__(feature_types, parameters, self._learner_type.defaults)
        self._blend = ByContent(self._learner_type(**parameters))

    def learn_one(self, x: Any, y: Label) -> None:
        """Learn one row. If an equal one has been predicted, this is taken for its late label."""
        self._learn([x], [y], answer_all=False)

    def learn_many(self, X: Any, y: Any) -> None:
        """Learn the rows in order. If one is refused, none is learned."""
        self._learn(X, y, answer_all=False)

    def test_then_train(self, X: Any, y: Any) -> NDArray[Any]:
        """Learn the rows in order, and return what was predicted for each just before it was learned."""
        return self._predictions(self._learn(X, y, answer_all=True))

    def predict_one(self, x: Any) -> Label | None:
        """The likeliest label or the value; None before any label has been learned."""
        return self._prediction(self._answer_one(x))

    def predict_many(self, X: Any) -> NDArray[Any]:
        """The rows are taken as the next ones of the stream, in order."""
        return self._predictions(self._answer(X))

    def explain_one(self, x: Any) -> BlendExplanation:
        """The prediction, with the features that moved it most."""
        with self._lock:
            row = self._encode_one(x)
            found, answer = self._blend.explain(row), self._blend.answer(row)[0]
            assert found.effects is not None
            output = int(np.fmax(answer[0], 0)) if self._labels.objects else 0
            reasons = (
                found.effects[0].strongest(output, row[0], Columns.of(self._features))
                if answer[0] == answer[0]
                else []
            )
            path = [Condition(*step) for step in found.paths[0]] if found.paths else []
            return BlendExplanation(
                self._prediction(answer), self._probabilities(answer), path, list(map(Reason._make, reasons))
            )

    @property
    def expert_weights(self) -> dict[str, float]:
        """By name. They need not add up to 1."""
        return self._ready().learner.shares()["experts"]

    @property
    def feature_importance(self) -> dict[str, float]:
        """Each feature's share of what the forests have lately gained by splitting."""
        return self._ready().learner.shares()["importance"]

    @property
    def warming_up(self) -> bool:
        """Whether it has yet to learn 200 labels or, of classes, two different ones."""
        return self._blend.learner.labels < _WARM_UP_LABELS or len(self._labels.objects) == 1

    @property
    def nbytes(self) -> int:
        """The size of the experts and the remembered rows, which `max_bytes` limits."""
        return self._blend.learner.nbytes

    def to_bytes(self) -> bytes:
        with self._lock:
            saved = _Saved(
                self._feature_types, self._features.save(), self._labels.save(), self._blend.save()
            )
            return pack_state(f"blend {self._river_base.lower()} with names", _FORMAT, saved)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved, _ = unpack_state(data, f"blend {cls._river_base.lower()} with names", _FORMAT, _Saved)
        model = cls(feature_types=saved.feature_types)
        model._blend = ByContent.restore(cls._learner_type, saved.blend)
        try:
            model._features.restore(saved.features)
            model._labels.restore(saved.labels)
            model._ready()
        except ValueError:
            raise StateError("the saved blend is damaged: its names do not fit its experts") from None
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return self._blend.learner.labels > 0

    def _ask(self, X: Any) -> Floats:
        with self._lock:
            require_known_column(self._features, X)
            rows = encode_table(self._features, X, grow=False)
            answers = np.concatenate([self._ready().probe(rows[part]) for part in _parts(len(rows))])
            return answers[:, bool(self._labels.objects) :]

    def _parameters(self) -> dict[str, Any]:
        learner = self._blend.learner
        of_tree = msgspec.structs.asdict(learner.tree.inner.settings) if learner.tree else {}
        return of_tree | msgspec.structs.asdict(learner.settings)

    def _ready(self) -> ByContent:
        self._blend.learner.expect(Columns.of(self._features), len(self._labels.objects))
        return self._blend

    def _encode_one(self, x: Any) -> Floats:
        row = encode_row(self._features, x, grow=True)
        self._ready()
        return stack_rows([row], len(row) // 8)

    def _answer_one(self, x: Any) -> Floats:
        with self._lock:
            answer: Floats = self._blend.answer(self._encode_one(x))[0]
            return answer

    def _answer(self, X: Any) -> Floats:
        with self._lock:
            require_known_column(self._features, X)
            with self._all_or_nothing(self._labels):
                rows = encode_table(self._features, X, grow=True)
            return np.concatenate([self._ready().answer(rows[part]) for part in _parts(len(rows))])

    def _learn(self, X: Any, y: Any, answer_all: bool) -> Floats:
        with self._lock:
            with self._all_or_nothing(self._labels):
                targets, rows = self._targets(as_vector(y, "y")), encode_table(self._features, X, grow=True)
                if len(rows) != len(targets):
                    raise InputError("wrong_shape", f"X has {len(rows)} rows but y has {len(targets)} labels")
            blend = self._ready()
            return np.concatenate(
                [blend.learn(rows[part], targets[part], answer_all) for part in _parts(len(rows))]
            )

    def _targets(self, labels: NDArray[Any]) -> Floats:
        return self._labels.number_all(labels).astype(np.float64)

    def _predictions(self, answers: Floats) -> NDArray[Any]:
        return self._labels.look_up(np.fmax(answers[:, 0], -1).astype(np.int32))

    def _prediction(self, answer: Floats) -> Label | None:
        return None if np.isnan(answer[0]) else self._predictions(answer[None]).tolist()[0]

    def _probabilities(self, answer: Floats) -> dict[Label, float]:
        return dict(zip(self._labels.objects, answer[1:].tolist(), strict=False))


class Blend(_Blend, FittableClassifier):
    """A classifier for late labels: a PLASTIC tree, two forests, a network, neighbours and boosted trees.

    Their mix is learned from the answers as they were given, so predict each row when it comes, and learn it
    when its label does. Unlike a tree, it keeps recent rows, and a prediction moves its context.

    >>> model = Blend()
    >>> for hour in range(2400):
    ...     model.learn_one({"hour": hour % 24, "day": hour // 24 % 7}, "day" if hour % 24 > 6 else "night")
    >>> explanation = model.explain_one({"hour": 0, "day": 2})
    >>> explanation.label, explanation.reasons[0].feature
    ('night', 'hour')

    Parameters, all by keyword, besides those of `PlasticA`, which go to its tree:
        max_bytes: the cap on all that it keeps. A lower one means fewer rows and smaller trees.
        max_rows: how many of the latest labelled rows it keeps.
        seed: for its random draws.
    """

    _learner_type = BlendLearner
    _river_base = "Classifier"
    _multiclass = True

    def predict_proba_one(self, x: Any) -> dict[Label, float]:
        """The probability of every known label; empty before any has been learned."""
        return self._probabilities(self._answer_one(x))

    def predict_proba_many(self, X: Any) -> Floats:
        """Each row's probabilities, with one column for each of `classes`."""
        return self._answer(X)[:, 1:]

    @property
    def classes(self) -> list[Label]:
        """The labels, in order of first appearance."""
        return list(self._labels.objects)

    def to_text(self) -> str:
        """Its tree as indented conditions."""
        return export.format_text(self._describe())

    def to_json(self) -> str:
        """Its tree as a JSON list of nodes."""
        return export.format_json(self._describe())

    def to_graphviz(self) -> str:
        """Its tree in Graphviz's DOT language."""
        return export.format_graphviz(self._describe())

    def _describe(self) -> list[export.Node]:
        with self._lock:
            return self._ready().learner.describe(list(self._labels.numbers)) or []


class BlendRegressor(_Blend, FittableRegressor):
    """`Blend` for a number, with an interval that is kept to its coverage by the errors as they were made.

    Parameters, all by keyword, besides `feature_types`, `max_bytes`, `max_rows` and `seed`:
        statistic: "mean", or "median" for a smaller absolute error on skewed labels.
        coverage: the share of labels that the interval is to hold.
    """

    _learner_type = BlendRegressorLearner
    _river_base = "Regressor"

    def predict_interval_one(self, x: Any) -> tuple[float, float] | None:
        """The lower and the upper end; None before any label has been learned."""
        _, lower, upper = self._answer_one(x).tolist()
        return None if lower != lower else (lower, upper)

    def predict_interval_many(self, X: Any) -> Floats:
        """The lower ends in one column, and the upper ends in the other."""
        return self._answer(X)[:, 1:]

    def _targets(self, labels: NDArray[Any]) -> Floats:
        if labels.dtype.kind not in "fiu":
            labels = np.array(
                [label if isinstance(label, Real) else np.nan for label in labels.tolist()], float
            )
        if not (is_finite := np.isfinite(labels)).all():
            raise InputError("wrong_type", f"the label of row {is_finite.argmin()} is not a finite number")
        return labels.astype(np.float64)

    def _predictions(self, answers: Floats) -> Floats:
        return answers[:, 0]


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, max(count, 1), _ROWS_AT_ONCE)]
