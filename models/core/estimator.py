"""What the Python classes that learn from named features share."""

import difflib
import sys
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self, get_args

from thalweg.models.core.conventions import Fittable
from thalweg.models.core.labels import LabelSpace
from thalweg.models.core.python_rows import name_of
from thalweg.models.core.values.reading import FeatureType
from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures


class Estimator(Fittable):
    """A row is a dictionary or a sequence; a table is a data frame, an array or a list of rows."""

    _river_base: ClassVar[str]
    _supervised = True

    def __init__(
        self,
        feature_types: Mapping[Any, FeatureType] | None,
        parameters: Collection[str],
        defaults: Mapping[str, Any],
    ) -> None:
        known = [*defaults, "feature_types"]
        for name in parameters:
            if name not in known:
                nearest = difflib.get_close_matches(name, known, 1) or known
                raise TypeError(f"{type(self).__name__} has no parameter {name!r}; try {', '.join(nearest)}")
        self._feature_types = {name_of(key): kind for key, kind in (feature_types or {}).items()}
        for name, kind in self._feature_types.items():
            if kind not in get_args(FeatureType):
                raise ValueError(f"feature {name!r} must be 'numeric' or 'categorical', not {kind!r}")
        self._defaults = defaults
        self._features, self._labels = self._new_features(), LabelSpace()
        # The kernels release the GIL, and even a prediction writes to the model's scratch space.
        self._lock = threading.RLock()

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The whole state: a model loaded from it continues exactly as this one would."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` of the same class wrote, or raise a `StateError` that says why not."""

    @abstractmethod
    def _parameters(self) -> Mapping[str, Any]: ...

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        given = self._parameters()
        return {name: given[name] for name in self._defaults} | {
            "feature_types": dict(self._feature_types) or None
        }

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        given = self._parameters()
        arguments = [
            f"{name}={given[name]!r}" for name, usual in self._defaults.items() if given[name] != usual
        ]
        arguments += [f"feature_types={self._feature_types!r}"] if self._feature_types else []
        return f"{type(self).__name__}({', '.join(arguments)})"

    # River's metrics test `isinstance`, which reads `__class__`: by then River is loaded, so the class can be
    # registered without importing it, whichever was imported first.
    @property  # type: ignore[misc]
    def __class__(self) -> type[Self]:
        if river_base := getattr(sys.modules.get("river.base"), self._river_base, None):
            river_base.register(type(self))
        return type(self)

    def _new_features(self) -> FeatureSpace:
        return FeatureSpace(self._feature_types, on_overflow=_warn_of_overflow)

    @contextmanager
    def _all_or_nothing(self, labels: LabelSpace) -> Iterator[None]:
        """If a table is refused, take back the features, categories and classes that it has brought."""
        before, n_classes = self._features.save(), len(labels.objects)
        sizes = [len(categories or ()) for categories in before.categories]
        try:
            yield
        except Exception:
            labels.truncate(n_classes)
            categories = [known and known[:n] for known, n in zip(before.categories, sizes, strict=False)]
            kept = SavedFeatures(before.names[: len(sizes)], categories, before.overflowed)
            self._features = self._new_features().restore(kept)
            raise


def _warn_of_overflow(name: str, first: bool) -> None:
    if first:
        warnings.warn(
            f"feature {name!r} has reached the limit of categories, so new ones count as missing; "
            "if it is an id, leave it out",
            stacklevel=2,
        )
