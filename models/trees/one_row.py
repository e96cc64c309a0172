"""The quick way for one row through a tree. It gives what a batch of that row would."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records, entry, holding_gil
from thalweg.models.core.compiled_rows import RowReader, put_aside, read_dictionary, taking_back
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.models.trees.learning.stream import run_rows
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.storage import empty_model
from thalweg.models.trees.structure.layout import NONE, STEP, Model

# What `OneRow.run` returns besides a class. After the last two, the tree needs work that no kernel does.
UNUSUAL, STOPPED_WITHIN, STOPPED_AFTER = -2, -3, -4


class _Arguments(NamedTuple):
    model: Model
    reader: RowReader
    rows: Floats
    labels: NDArray[np.int32]
    weights: Floats
    predicted: NDArray[np.int32]
    probabilities: Floats
    steps: Records


def _arguments(model: Model, space: FeatureSpace) -> _Arguments:
    return _Arguments(
        model=model,
        reader=RowReader.of(space),
        rows=np.zeros((1, len(model.nominal))),
        labels=np.zeros(1, np.int32),
        weights=np.zeros(0),
        predicted=np.zeros(1, np.int32),
        probabilities=np.zeros((1, model.counts.shape[1])),
        steps=np.zeros((0, 0), STEP),
    )


class OneRow:
    """Keeps alive all that lies behind `address`. It serves until the model or the space is replaced."""

    __slots__ = ("_kept", "address", "arguments", "model", "run", "space")

    def __init__(self, model: Model, space: FeatureSpace) -> None:
        self.model, self.space, self.arguments = model, space, _arguments(model, space)
        place, self.address = _unpacked(self.arguments)
        self._kept, self.run = (place, space.tables), _compiled()[0]


_TEMPLATE = _arguments(empty_model(TreeSettings()), FeatureSpace())
_take_back = taking_back(numba.typeof(_TEMPLATE))


@cache
def _compiled() -> tuple[Callable[[int, int, int], int], Callable[..., tuple[int, int]], int]:
    """The two kernels, and the size of the arguments. Numba would choose among versions at every call."""
    nowhere = np.empty(0, np.uint8)
    unpack = cast(Any, _put_aside).compile((numba.typeof(_TEMPLATE), numba.typeof(nowhere)))
    return cast(Any, _run_one).compile((numba.intp,) * 3), unpack, unpack(_TEMPLATE, nowhere)[0]


def _unpacked(arguments: _Arguments) -> tuple[NDArray[np.uint8], int]:
    _, unpack, size = _compiled()
    place = np.empty(size, np.uint8)
    return place, unpack(arguments, place)[1]


@entry
def _put_aside(arguments: _Arguments, place: NDArray[np.uint8]) -> tuple[int, int]:
    return int(put_aside(arguments, place)), np.intp(place.ctypes.data)  # type: ignore[return-value]


@holding_gil
def _run_one(address: int, features: int, label: int) -> int:
    """Learn the row whose `id` is `features`, or predict it if `label` is -1."""
    it = _take_back(address)
    if not read_dictionary(it.reader, features, it.rows[0]):
        return UNUSUAL
    it.labels[0], first = label, int(np.int64(0))  # A literal would have `run_rows` compiled once more.
    done, answered, stopped = run_rows(
        it.model,
        it.rows,
        it.labels,
        it.weights,
        first > 0,
        first,
        first,
        it.predicted,
        it.probabilities,
        it.steps,
    )
    if stopped:
        return STOPPED_AFTER if done else STOPPED_WITHIN
    return int(it.predicted[0] if answered else NONE)
