"""What scikit-learn and River expect of a model. Neither is imported until it asks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.labels import LabelSpace
from thalweg.models.core.python_rows import as_vector
from thalweg.models.core.values.reading import InputError, as_text
from thalweg.models.core.vocabulary import FeatureSpace


class Cloneable(ABC):
    @abstractmethod
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, defaults included."""

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters, and forget what was learned."""
        vars(self).update(vars(self.clone(parameters)))
        return self

    def clone(self, new_params: Mapping[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A model with the same parameters that has learned nothing, or with `include_attributes` a copy."""
        if not include_attributes:
            return type(self)(**{**self.get_params(), **(new_params or {})})
        if new_params:
            raise ValueError("what a model has learned cannot be kept under other parameters")
        return deepcopy(self)

    def __sklearn_clone__(self) -> Self:
        return self.clone()

    def _get_params(self) -> dict[str, Any]:  # River's name
        return self.get_params()


class Fittable(Cloneable):
    """scikit-learn's verbs. Their predictions change nothing, and depend on no other row of the table."""

    _features: FeatureSpace
    _labels: LabelSpace

    @abstractmethod
    def learn_many(self, X: Any, y: Any) -> None: ...

    @abstractmethod
    def _ask(self, X: Any) -> NDArray[np.float64]:
        """For each row the probabilities, by the classes' numbers, or the value in the first column."""

    @abstractmethod
    def __sklearn_is_fitted__(self) -> bool: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Start afresh and learn the rows in order. If one is refused, the model stays as it was."""
        vars(self).update(vars(self.clone().partial_fit(X, y, sample_weight=sample_weight)))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning. `classes` is not needed, since a class may appear at any time."""
        labels = as_vector(y, "y")
        if isinstance(self, FittableClassifier) and labels.dtype.kind == "f" and (labels % 1 > 0).any():
            raise InputError("wrong_type", "y has fractions, which are no classes: try BlendRegressor")
        if sample_weight is None:
            self.learn_many(X, y)
        else:
            self._learn_weighted(X, y, sample_weight)
        return self

    def _learn_weighted(self, X: Any, y: Any, w: Any) -> None:
        raise ValueError(f"{type(self).__name__} takes no sample_weight; the trees do")

    def _answers(self, X: Any) -> NDArray[np.float64]:
        if not self.__sklearn_is_fitted__():
            raise InputError("not_fitted", f"this {type(self).__name__} has learned no label: call fit first")
        return self._ask(X)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        tags = utils.Tags(estimator_type=None, target_tags=utils.TargetTags(required=True))
        tags.input_tags = utils.InputTags(allow_nan=True, categorical=True, string=True, dict=True)
        if isinstance(self, FittableClassifier):
            tags.estimator_type, tags.classifier_tags = "classifier", utils.ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", utils.RegressorTags()
        return tags


class FittableClassifier(Fittable):
    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order, as scikit-learn's metrics assume."""
        if not self._labels.objects:
            raise AttributeError(f"this {type(self).__name__} has no classes_ until it has learned a label")
        return self._labels.look_up(self._sorted_classes())

    def predict(self, X: Any) -> NDArray[Any]:
        return self._labels.look_up(self._answers(X).argmax(axis=1).astype(np.int32))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """One column for each of `classes_`."""
        return self._answers(X)[:, self._sorted_classes()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        pairs = zip(self.predict(X), as_vector(y, "y"), strict=True)
        right = [as_text(found) == as_text(truth) for found, truth in pairs]
        return float(np.average(right, weights=sample_weight))

    def _sorted_classes(self) -> NDArray[np.int32]:
        keys = [(isinstance(label, str), label) for label in self._labels.objects]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int32)


class FittableRegressor(Fittable):
    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._answers(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or for labels that are all equal, whether every value is right."""
        truth = as_vector(y, "y").astype(np.float64)
        error, spread = (
            float(np.average((truth - found) ** 2, weights=sample_weight))
            for found in (self.predict(X), np.average(truth, weights=sample_weight))
        )
        return 1 - error / spread if spread else float(not error)
