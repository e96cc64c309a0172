"""The public detector of input drift."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.conventions import Cloneable
from thalweg.models.core.python_rows import encode_row, encode_table, name_of
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import FeatureType
from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures
from thalweg.models.drift.alarms import Alarm
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.settings import DetectorSettings, EncoderName, Method

_KIND = "ABCD detector"
_FORMAT = 1


@dataclass(frozen=True, slots=True)
class FeatureChange:
    """One affected feature. The means are None if it is categorical, or has no value on that side."""

    name: str
    score: float
    mean_before: float | None
    mean_after: float | None


@dataclass(frozen=True, slots=True)
class Drift:
    """A change in the distribution of the rows, which are numbered from 0 over the detector's life.

    Attributes:
        detected_at: The row that raised the alarm.
        change_point: The first row of the new regime.
        features: The names of the affected features, strongest evidence first.
        severity: The size of the change, in standard deviations of what changed.
        localised: False if no feature stood out. `features` then lists the likeliest.
        changes: The score and the means of each of `features`.
    """

    detected_at: int
    change_point: int
    features: list[str]
    severity: float
    localised: bool
    changes: list[FeatureChange]


class _Saved(msgspec.Struct):
    feature_types: dict[str, FeatureType]
    features: SavedFeatures
    detector: bytes


class Abcd(Cloneable):
    """Finds when a stream of unlabelled rows changed, in which features, and by how much.

    It learns to compress and rebuild the first rows, then watches for a change in the error of that
    reconstruction and in each feature's level and spread. Rows are raw: any scale, with missing values
    and categories. After Heyden et al., "Adaptive Bernstein Change Detector for High-Dimensional Data
    Streams" (2024); docs/drift.md lists the departures.

    Args:
        encoder: "pca", "kpca" (kernel PCA) or "autoencoder". Kernel PCA also follows curved relations
            between features. PCA is the fastest.
        method: "improved", or "published" for the paper's test, which needs features in [0, 1].
        delta: The alarm level: higher finds smaller changes sooner, and raises more false alarms.
            The default is 0.0001, or 0.05 for the published method.
        bottleneck: The size of the compressed row, as a share of the features.
        training_rows: Rows to learn from, at the start and after each change. No alarm falls in them.
        window: Rows kept. Higher finds smaller changes, for more memory.
        seed: Seeds the autoencoder's first weights.
        feature_types: "numeric" or "categorical" by name, for categories that are written as numbers.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(1000, 8))
        >>> X[600:, 3] += 5
        >>> [(drift.change_point, drift.features) for drift in Abcd().update_many(X)]
        [(600, ['3'])]
    """

    def __init__(
        self,
        *,
        encoder: EncoderName = "pca",
        method: Method = "improved",
        delta: float | None = None,
        bottleneck: float = 0.5,
        training_rows: int = 100,
        window: int = 1000,
        seed: int = 0,
        feature_types: Mapping[Any, FeatureType] | None = None,
    ) -> None:
        given = (encoder, method, delta, bottleneck, training_rows, window, seed)
        plain: list[Any] = [value.item() if isinstance(value, np.generic) else value for value in given]
        settings = DetectorSettings(**dict(zip(DetectorSettings.__struct_fields__, plain, strict=True)))
        self._detector = InputDetector(settings)
        declared = {name_of(key): kind for key, kind in (feature_types or {}).items()}
        if unknown := [kind for kind in declared.values() if kind not in get_args(FeatureType)]:
            raise ValueError(f"feature_types takes 'numeric' or 'categorical', not {unknown[0]!r}")
        self._features = FeatureSpace(declared)
        # The kernels release the GIL.
        self._lock = threading.Lock()

    @property
    def rows_seen(self) -> int:
        return self._detector.rows_seen

    def update_one(self, x: Any) -> Drift | None:
        """Take one row, a dictionary or a sequence of values, and return the drift that it reveals."""
        with self._lock:
            drifts = self._update(np.frombuffer(encode_row(self._features, x, grow=True))[None])
        return drifts[0] if drifts else None

    def update_many(self, X: Any) -> list[Drift]:
        """Take an array, a data frame or a list of rows, and return the drifts found.

        If a value cannot be used, an `InputError` names it and no row is taken.
        """
        with self._lock:
            return self._update(encode_table(self._features, X, grow=True))

    def to_bytes(self) -> bytes:
        """The whole state: a detector loaded from it continues exactly as this one would."""
        with self._lock:
            self._detector.reshape(self._features.nominal)
            saved = _Saved(self._features.declared, self._features.save(), self._detector.to_bytes())
            return pack_state(_KIND, _FORMAT, saved)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        saved, _ = unpack_state(data, _KIND, _FORMAT, _Saved)
        abcd = cls(feature_types=saved.feature_types)
        abcd._detector = InputDetector.from_bytes(saved.detector)
        names, categories = saved.features.names, saved.features.categories
        if len(names) != len(categories) or abcd._detector.nominal != [c is not None for c in categories]:
            raise StateError(f"the saved {_KIND} is damaged: its names do not fit its columns")
        abcd._features.restore(saved.features)
        return abcd

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        declared = dict(self._features.declared) or None
        return msgspec.structs.asdict(self._detector.settings) | {"feature_types": declared}

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        settings, defaults = map(msgspec.structs.asdict, (self._detector.settings, DetectorSettings()))
        changed = {name: value for name, value in settings.items() if value != defaults[name]}
        changed |= {"feature_types": self._features.declared} if self._features.declared else {}
        return f"Abcd({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    def _update(self, rows: NDArray[np.float64]) -> list[Drift]:
        self._detector.reshape(self._features.nominal)
        return [self._name(alarm) for alarm in self._detector.update(rows)]

    def _name(self, alarm: Alarm) -> Drift:
        changes = [
            FeatureChange(self._features.names[change.column], *change[1:]) for change in alarm.columns
        ]
        features = [change.name for change in changes]
        return Drift(
            alarm.detected_at, alarm.change_point, features, alarm.severity, alarm.localised, changes
        )
