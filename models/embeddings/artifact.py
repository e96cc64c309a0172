"""What training hands to workers: an embedding or a student, as one safetensors file.

The file's metadata has one entry, `thalweg`, a JSON description. Its checksum is the SHA-256 of the whole
file with that checksum spelled as zeros. Tensor `3.weights` is that parameter of layer 3.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from thalweg.models.core.labels import MAX_CLASSES
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import MAX_LABEL_LENGTH, MAX_NAME_LENGTH
from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.models.embeddings.elementwise import softmax
from thalweg.models.embeddings.layers import LAYERS, Layer, run_layers
from thalweg.models.embeddings.layers import compile_kernels as compile_kernels
from thalweg.models.embeddings.products import Floats

Kind = Literal["embedding", "student"]

FORMAT = 1
MAX_BYTES = 64 * 2**20
_MAX_LAYERS = 16
_NO_CHECKSUM = "0" * 64
_LENGTH_BYTES = 8
_OPENING = b'{"__metadata__":{"thalweg":'
_LAYER_NAMES = {layer: name for name, layer in LAYERS.items()}


class _Header(msgspec.Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


class _Seal(msgspec.Struct):
    format: int
    checksum: str = ""


class _Description(_Seal, kw_only=True):
    kind: Kind
    method: Annotated[str, msgspec.Meta(pattern=r"\A[a-z-]{1,32}\Z")]
    features: SavedFeatures
    classes: Annotated[list[str], msgspec.Meta(max_length=MAX_CLASSES)]
    keeps_raw: bool
    scores: Annotated[dict[str, float], msgspec.Meta(max_length=100)]
    layers: Annotated[list[str], msgspec.Meta(min_length=1, max_length=_MAX_LAYERS)]


class Artifact:
    """A row's result is finite, and the same to the bit in any batch.

    Rows have the columns and category codes of `features`. NaN and magnitudes above 1e100 are missing.
    """

    def __init__(self, data: bytes) -> None:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        self._data = bytes(data)
        try:
            description = _open(self._data)
            self.layers, self.width = _load_layers(description, safetensors.numpy.load(self._data))
            _check_names(description, self.width)
        except StateError:
            raise
        except (ValueError, TypeError, KeyError, RecursionError, SafetensorError) as error:
            raise StateError(f"the artifact is damaged: {error}") from None
        self.name = description.checksum[:12]
        self.kind = description.kind
        self.method = description.method
        self.features = description.features
        self.classes = description.classes
        self.keeps_raw = description.keeps_raw  # whether a tree gets the raw columns after the embedding
        self.scores = description.scores

    @classmethod
    def build(
        cls,
        kind: Kind,
        method: str,
        features: SavedFeatures,
        classes: Sequence[str],
        layers: Sequence[Layer],
        keeps_raw: bool = False,
        scores: Mapping[str, float] | None = None,
    ) -> Self:
        """The first layer is an `Inputs`. A student's last gives the logits of `classes`."""
        description = _Description(
            FORMAT,
            _NO_CHECKSUM,
            kind=kind,
            method=method,
            features=features,
            classes=list(classes),
            keeps_raw=keeps_raw,
            scores={name: float(score) for name, score in (scores or {}).items()},
            layers=[_LAYER_NAMES[type(layer)] for layer in layers],
        )
        tensors = {
            f"{index}.{name}": np.array(getattr(layer, name), np.float64, order="C")
            for index, layer in enumerate(layers)
            for name in layer.AXES
        }
        data = safetensors.numpy.save(tensors, {"thalweg": msgspec.json.encode(description).decode()})
        return cls(data.replace(_NO_CHECKSUM.encode(), sha256(data).hexdigest().encode(), 1))

    def to_bytes(self) -> bytes:
        return self._data

    def transform(self, rows: Floats) -> Floats:
        """An embedding's `width` numbers for each row."""
        if rows.ndim != 2 or rows.shape[1] != len(self.features.names):
            raise ValueError(f"expected rows of {len(self.features.names)} columns, got shape {rows.shape}")
        return run_layers(self.layers, rows)

    def probabilities(self, rows: Floats) -> Floats:
        """A student's probability of each of `classes`, for each row."""
        if self.kind != "student":
            raise ValueError("only a student gives probabilities; this artifact is an embedding")
        return softmax(self.transform(rows))


def starts_like_artifact(data: bytes) -> bool:
    """Tell from a file's first 64 bytes."""
    return data.startswith(_OPENING, _LENGTH_BYTES)


def _open(data: bytes) -> _Description:
    if len(data) > MAX_BYTES:
        raise StateError(f"the artifact has {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    if not starts_like_artifact(data):
        raise StateError("this is not an artifact: it does not start like a file from `thalweg train`")
    header_end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if header_end > len(data):
        raise StateError("the artifact is truncated or altered: it ends inside its header")
    text = msgspec.json.decode(data[_LENGTH_BYTES:header_end], type=_Header).metadata["thalweg"]
    seal = msgspec.json.decode(text, type=_Seal)
    if seal.format != FORMAT:
        raise StateError(
            f"the artifact has format {seal.format}, and this version of Thalweg reads format {FORMAT}: "
            "use the version that wrote it, or a later one"
        )
    if sha256(data.replace(seal.checksum.encode(), _NO_CHECKSUM.encode(), 1)).hexdigest() != seal.checksum:
        raise StateError("the artifact is truncated or altered: its checksum does not match")
    return msgspec.json.decode(text, type=_Description)


def _load_layers(description: _Description, tensors: dict[str, Any]) -> tuple[list[Layer], int]:
    layers, width = [], len(description.features.names)
    for index, name in enumerate(description.layers):
        try:
            if name not in LAYERS or (name == "inputs") != (index == 0):
                raise ValueError("it is unknown or out of place")
            parameters = {}
            for parameter, axes in LAYERS[name].AXES.items():
                tensor = tensors.pop(f"{index}.{parameter}", None)
                if tensor is None or tensor.dtype != np.float64 or tensor.ndim != len(axes):
                    raise ValueError(f"it lacks its {parameter}, as doubles on {len(axes)} axes")
                parameters[parameter] = tensor if axes else float(tensor)
            layers.append(LAYERS[name](**parameters))
            width = layers[-1].width_after(width)
        except ValueError as error:
            raise ValueError(f"layer {index} ({name[:32]!r}): {error}") from None
    if tensors:
        raise ValueError(f"no layer uses its tensor {min(tensors)[:32]!r}")
    return layers, width


def _check_names(description: _Description, width: int) -> None:
    features, classes = description.features, description.classes
    if len(features.names) != len(features.categories):
        raise ValueError("its features and their categories differ in number")
    lists = [("features", features.names, MAX_NAME_LENGTH), ("classes", classes, MAX_LABEL_LENGTH)]
    lists += [("categories", names, MAX_NAME_LENGTH) for names in features.categories if names]
    for what, names, longest in lists:
        if len(set(names)) < len(names) or any(len(name) > longest for name in names):
            raise ValueError(f"its {what} repeat, or pass {longest} characters")
    if description.kind == "student" and width != len(classes):
        raise ValueError(f"it has {width} outputs for {len(classes)} classes")
