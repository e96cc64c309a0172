"""A user's model file with the names of its features and classes, as it travels and is stored."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Self

import msgspec
import numpy as np

from thalweg.models.core.labels import MAX_CLASSES
from thalweg.models.core.learner import Floats
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import MAX_LABEL_LENGTH, MAX_NAME_LENGTH
from thalweg.models.external.lightgbm_text import LightGbm
from thalweg.models.external.onnx_graph import Onnx
from thalweg.models.external.runtime import Runtime, Texts

MAX_FILE_BYTES = 60 * 2**20  # With its names, it must stay within the limit of an upload.
NAME_FEATURES = "with --expert-features, expert_features, or --features of `model shadow`"
NAME_CLASSES = "with --expert-classes, expert_classes, or --classes of `model shadow`"

_KIND, _FORMAT = "own model", 1
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"ccopy_reg\n")
# joblib compresses its pickles in these ways, and torch puts them into a zip archive.
_ARCHIVES = (
    b"PK\x03\x04",
    b"\x1f\x8b",
    b"x\x01",
    b"x^",
    b"x\x9c",
    b"x\xda",
    b"BZh",
    b"\xfd7zXZ",
    b'\x04"M\x18',
)
_EXPORT_IT = "export the model as ONNX, or with LightGBM's save_model"
_SUM_TOLERANCE = 0.01


class _Saved(msgspec.Struct):
    file: bytes
    features: list[str]  # These two are as the user gave them, and mostly empty.
    classes: list[str]


class UnknownFormatError(StateError):
    """The file does not start like either kind of model."""


class UnnamedFeaturesError(StateError):
    def __init__(self, count: int) -> None:
        super().__init__(
            f"the file does not name its {count:,} features: list them in order, {NAME_FEATURES}"
        )
        self.count = count


class OwnModel:
    """A row's result is the same to the bit in any batch. A regression has no `classes`."""

    kind = "own"

    def __init__(self, data: bytes) -> None:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        saved, _ = unpack_state(data, _KIND, _FORMAT, _Saved)
        self._data, self.name = data, name_of(data)
        self.method, self._runtime = _open(saved.file)
        runtime = self._runtime
        self.takes_text = runtime.takes_text
        self.features = saved.features or runtime.names or []
        if not self.features:
            raise UnnamedFeaturesError(len(self.takes_text))
        _check_names("features", self.features, len(self.takes_text), MAX_NAME_LENGTH)
        self.classes: list[str] = []
        self.numbers_its_classes = False  # They may then stand for other labels.
        # A network's one output may be a probability, which only the user can tell.
        if runtime.classifies or (saved.classes and self.method == "onnx"):
            if runtime.width > MAX_CLASSES:
                raise StateError(f"it has {runtime.width:,} classes, and the limit is {MAX_CLASSES:,}")
            numbers = [str(number) for number in range(max(runtime.width, 2))]
            self.classes = saved.classes or runtime.classes or numbers
            self.numbers_its_classes = not saved.classes and self.classes == numbers
            _check_names("classes", self.classes, len(numbers), MAX_LABEL_LENGTH)
        elif saved.classes:
            raise StateError("it is a regression model, and has no classes to name")
        self._check_outputs()

    @classmethod
    def from_file(cls, file: bytes, features: Sequence[str] = (), classes: Sequence[str] = ()) -> Self:
        """The names replace any that the file has."""
        return cls(pack_state(_KIND, _FORMAT, _Saved(file, list(features), list(classes))))

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

    def to_bytes(self) -> bytes:
        return self._data

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        """Give a column for each class, or one of values. A row on which it fails has NaN throughout."""
        if not len(numbers):
            return np.empty((0, len(self.classes) or 1))
        outputs = self._outputs(numbers, texts)
        is_wrong = ~np.isfinite(outputs).all(axis=1) | self._are_no_probabilities(outputs)
        if is_wrong.any():
            self._runtime.failure = self._runtime.failure or f"it gave {outputs[is_wrong][0, :5].tolist()}"
            outputs[is_wrong] = np.nan
        return outputs.clip(0, 1) if self.classes else outputs

    @property
    def failure(self) -> str | None:
        """Why it has failed on a row since it was loaded."""
        return self._runtime.failure

    def sources(self, names: Iterable[str]) -> list[str | None]:
        """Find each feature among a stream's. LightGBM and skl2onnx put "_" for a space and the like."""
        alike = defaultdict(list)
        for name in dict.fromkeys(names):
            alike[_plain(name)].append(name)
        found = [(name, alike[_plain(name)]) for name in self.features]
        return [name if name in near else near[0] if len(near) == 1 else None for name, near in found]

    def _outputs(self, numbers: Floats, texts: Texts) -> Floats:
        outputs = self._runtime.predict(numbers, texts)
        return np.hstack((1 - outputs, outputs)) if len(self.classes) > outputs.shape[1] else outputs

    def _are_no_probabilities(self, outputs: Floats) -> np.typing.NDArray[np.bool_]:
        is_off = (outputs < -_SUM_TOLERANCE).any(axis=1) | (abs(outputs.sum(axis=1) - 1) > _SUM_TOLERANCE)
        return np.asarray(is_off & bool(self.classes))

    def _check_outputs(self) -> None:
        numbers = np.repeat([[0.0], [1.0]], len(self.features), axis=1)
        texts = {place: [None, None] for place, is_text in enumerate(self.takes_text) if is_text}
        if self._are_no_probabilities(self._outputs(numbers, texts)).any():
            raise StateError(
                "its outputs are neither one value nor probabilities that add up to 1: "
                "end a classifier with a softmax or a sigmoid"
            )
        self._runtime.failure = None


def name_of(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]


def _open(file: bytes) -> tuple[str, Runtime]:
    if file.startswith(_PICKLES):
        raise StateError(f"this is a pickle, which could run any code and is never loaded: {_EXPORT_IT}")
    if file.startswith(_ARCHIVES):
        raise StateError(f"this is an archive, perhaps of a pickle, and is never loaded: {_EXPORT_IT}")
    if len(file) > MAX_FILE_BYTES:
        raise StateError(f"the file is too large: the limit is {MAX_FILE_BYTES // 2**20} MiB")
    if file.startswith((b"tree\n", b"tree\r\n")):
        return "lightgbm", LightGbm(file)
    if file.startswith(b"\x08"):  # the tag of its first field, ir_version
        return "onnx", Onnx(file)
    raise UnknownFormatError(f"this is neither an ONNX file nor a LightGBM text model: {_EXPORT_IT}")


def _check_names(what: str, names: list[str], count: int, longest: int) -> None:
    if len(names) != count:
        raise StateError(f"it has {count:,} {what}, but there are {len(names):,} names for them")
    if len(set(names)) < count or not all(0 < len(name) <= longest for name in names):
        raise StateError(f"the names of its {what} must differ, and have 1 to {longest} characters")


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).lstrip("_")
