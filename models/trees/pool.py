"""Runs the rows of many trees in one kernel call. It gives what a batch for each tree would.

With thousands of trees, most of the time goes on waiting for memory. So the kernel asks for the arrays of the
next rows' trees while it works on the present one.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, Records, entry, inlined
from thalweg.models.core.compiled_rows import put_aside, taking_back
from thalweg.models.core.seats import make_room
from thalweg.models.trees.learner import TreeLearner
from thalweg.models.trees.learning.stream import run_rows
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.storage import empty_model
from thalweg.models.trees.structure.layout import STEP, Model

_CACHE_LINE = 64
_FETCHED_BYTES = 768  # of each array; a large tree's path cannot be foreseen anyway
_EMPTY = empty_model(TreeSettings())
_NO_WEIGHTS, _NO_STEPS = np.zeros(0), np.zeros((0, 0), STEP)
_model_at = taking_back(numba.typeof(_EMPTY))


class PooledRows(NamedTuple):
    """Rows for the trees of a pool, and room for the answers. Each array has an entry for each row."""

    seats: Integers
    rows: Floats  # as wide as the widest tree
    classes: NDArray[np.int32]  # -1 asks for an answer
    predicted: NDArray[np.int32]
    probabilities: Floats


class TreePool:
    """Each tree has a seat, which is a number. Whoever changes a seated tree must seat it again."""

    def __init__(self) -> None:
        self._places = np.empty((0, _compiled_seating()[1]), np.uint8)
        self._trees: dict[int, tuple[TreeLearner, Model]] = {}  # They keep alive what the places refer to.

    def seat(self, seat: int, tree: TreeLearner) -> None:
        make_room(self._places, seat)
        self._trees[seat] = tree, tree.model
        _compiled_seating()[0](tree.model, self._places[seat])

    def release(self, seat: int) -> None:
        del self._trees[seat]

    def run(self, work: PooledRows, start: int, stop: int) -> None:
        while start < stop:
            start, is_learned = _run(self._places, *work, _NO_WEIGHTS, _NO_STEPS, start, stop)
            if start < stop:
                tree, model = self._trees[seat := int(work.seats[start])]
                row = slice(start, start + 1)
                tree.finish_row(work.rows[row, : len(model.nominal)], work.classes[row], is_learned)
                self.seat(seat, tree)
                start += 1


def compile_kernels() -> None:
    pool, tree = TreePool(), TreeLearner(TreeSettings())
    pool.seat(0, tree)
    classes = np.full(1, -1, np.int32)
    pool.run(
        PooledRows(np.zeros(1, np.int64), np.zeros((1, 1)), classes, classes.copy(), np.zeros((1, 1))), 0, 1
    )


@cache
def _compiled_seating() -> tuple[Callable[[Model, NDArray[np.uint8]], int], int]:
    """The kernel, and the size of a place. Numba would choose among versions at every call."""
    nowhere = np.empty(0, np.uint8)
    put = cast(Any, _put_aside).compile((numba.typeof(_EMPTY), numba.typeof(nowhere)))
    return put, put(_EMPTY, nowhere)


@entry
def _put_aside(model: Model, place: NDArray[np.uint8]) -> int:
    return int(put_aside(model, place))


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = number(0), number(3), number(1)
        builder.call(prefetch, [builder.inttoptr(arguments[0], cgutils.voidptr_t), to_read, to_keep, as_data])

    return numba.types.void(numba.intp), generate


@inlined
def _fetch(start: int, size: int) -> None:
    for address in range(start - start % _CACHE_LINE, start + size, _CACHE_LINE):
        _prefetch(address)


@inlined
def _fetch_start(array: Records) -> None:
    _fetch(int(np.intp(array.ctypes.data)), min(array.size * array.itemsize, _FETCHED_BYTES))


@inlined
def _fetch_arrays(model: Model) -> None:
    _fetch_start(model.head)
    _fetch_start(model.roots)
    _fetch_start(model.nominal)
    _fetch_start(model.nodes)
    _fetch_start(model.counts)
    _fetch_start(model.block_of)
    _fetch_start(model.blocks)
    _fetch_start(model.scales)
    _fetch_start(model.layer)
    _fetch_start(model.trust)
    _fetch_start(model.windows)
    _fetch_start(model.by_column)
    _fetch_start(model.by_class)


@entry
def _run(
    places: NDArray[np.uint8],
    seats: Integers,
    rows: Floats,
    classes: NDArray[np.int32],
    predicted: NDArray[np.int32],
    probabilities: Floats,
    weights: Floats,
    steps: Records,
    start: int,
    stop: int,
) -> tuple[int, bool]:
    """Return `stop`, or else a row whose tree needs work that no kernel does, and whether it is learned."""
    base, size = int(np.intp(places.ctypes.data)), places.shape[1]
    first = int(np.int64(0))  # A literal would have `run_rows` compiled once more.
    for at in range(start, stop):
        if at + 2 < stop:
            _fetch(base + seats[at + 2] * size, size)
        if at + 1 < stop:
            _fetch_arrays(_model_at(base + seats[at + 1] * size))
        model, row = _model_at(base + seats[at] * size), slice(at, at + 1)
        done, _, stopped = run_rows(
            model,
            rows[row],
            classes[row],
            weights,
            first > 0,
            first,
            first,
            predicted[row],
            probabilities[row],
            steps,
        )
        if stopped:
            return at, done > 0
    return stop, False
