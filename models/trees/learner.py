"""A tree over arrays of column values and class numbers: what the engine and the Python classes drive."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from thalweg.models.core.compiled import Floats, Records
from thalweg.models.core.learner import Operator
from thalweg.models.core.values.reading import InputError
from thalweg.models.trees.learning.growth import change_due_node
from thalweg.models.trees.learning.stream import BAD_CLASS, run_rows
from thalweg.models.trees.saving import load_model, save_model
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.storage import abandon_row, empty_model, widened, with_room
from thalweg.models.trees.structure import layout, statistics
from thalweg.models.trees.structure.branches import EQUALS, MULTIWAY, YES
from thalweg.models.trees.structure.memory_cap import bytes_in_use, shrink

_UNWEIGHTED = np.zeros(0)
_NO_STEPS = np.zeros((0, 0), layout.STEP)


class Step(NamedTuple):
    """A condition on the way to a leaf. A row that lacks the feature follows the heaviest branch."""

    column: int
    operator: Operator
    value: float  # the threshold, or the category's code
    missing: bool


class Predictions(NamedTuple):
    """One entry per predicted row, in order."""

    classes: NDArray[np.int32]  # -1 while nothing has been learned
    probabilities: Floats  # all 0 where the class is -1
    paths: list[list[Step]] | None


class TreeLearner:
    """Results depend only on the order of the rows: not on batches, saves, or how early `reshape` comes."""

    def __init__(self, settings: TreeSettings) -> None:
        self.settings = settings
        self.model = empty_model(settings)
        self._nominal: list[bool] = []
        self.n_classes = 0

    def reshape(self, nominal: Sequence[bool], n_classes: int) -> None:
        """Append columns and classes."""
        if nominal == self._nominal and n_classes == self.n_classes:
            return
        nominal = list(nominal)
        if nominal[: len(self._nominal)] != self._nominal or n_classes < self.n_classes:
            raise ValueError("a tree's columns and classes can only be appended to")
        self.model = widened(self.model, nominal, n_classes)
        self._nominal, self.n_classes = nominal, n_classes

    def run(
        self,
        rows: Floats,
        classes: NDArray[np.int32],
        weights: ArrayLike | None = None,
        explain: bool = False,
        answer_all: bool = False,
    ) -> Predictions:
        """Predict the rows whose class is -1 and learn the others, in order.

        NaN and infinity are missing; nominal cells hold codes from 0. With `answer_all`, a row that is
        learned is predicted first.
        """
        rows, classes = _for_kernel(rows, np.float64), _for_kernel(classes, np.int32)
        n_rows = len(classes)
        if classes.ndim != 1 or rows.shape != (n_rows, len(self._nominal)):
            raise ValueError(
                f"expected one class a row and {len(self._nominal)} columns, "
                f"got rows of shape {rows.shape} and classes of shape {classes.shape}"
            )
        weights = _UNWEIGHTED if weights is None else checked_weights(weights, n_rows)
        predicted = np.empty(n_rows, np.int32)
        probabilities = np.zeros((n_rows, self.n_classes))
        steps = np.zeros((n_rows, self.settings.max_depth), layout.STEP) if explain else _NO_STEPS
        given, answers = (rows, classes, weights, answer_all), (predicted, probabilities, steps)
        row, output, stopped = 0, 0, True
        try:
            while stopped:
                row, output, stopped = run_rows(self.model, *given, row, output, *answers)
                if row == BAD_CLASS:
                    raise ValueError(f"classes must be -1, or at least 0 and below {self.n_classes}")
                if stopped:
                    self._maintain()
        except BaseException:
            # After Ctrl-C, the next call must not take its first row for the rest of this one.
            abandon_row(self.model)
            raise
        paths = _as_paths(steps[:output]) if explain else None
        return Predictions(predicted[:output], probabilities[:output], paths)

    def finish_row(self, rows: Floats, classes: NDArray[np.int32], is_learned: bool) -> None:
        """Go on where another caller of the kernel had to stop."""
        try:
            self._maintain()
            if not is_learned:
                self.run(rows, classes)
        except BaseException:
            abandon_row(self.model)
            raise

    def _maintain(self) -> None:
        """Do the rare work that the batch kernel stopped for."""
        head = self.model.head
        if head["due_node"][0] != layout.NONE:
            while not change_due_node(self.model):
                self.model = with_room(self.model)
        elif head["wanted_nodes"][0] or head["wanted_blocks"][0]:
            self.model = with_room(self.model)
        else:
            shrink(self.model)

    def to_bytes(self) -> bytes:
        return save_model(self.model, self.settings)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError`."""
        learner = cls.__new__(cls)
        learner.model, learner.settings = load_model(data)
        learner._nominal, learner.n_classes = learner.model.nominal.tolist(), learner.model.counts.shape[1]
        return learner

    @property
    def n_nodes(self) -> int:
        """The nodes of the tree, and of the background tree while there is one."""
        return int(self.model.head["n_nodes"][0])

    @property
    def n_restructurings(self) -> int:
        """How often an inner node has changed its test."""
        return int(self.model.head["n_restructurings"][0])

    @property
    def warming_up(self) -> bool:
        """Whether the tree has yet to see a grace period of rows, two classes, and rows that differ."""
        model = self.model
        head, root = model.head[0], model.roots[layout.MAIN]
        if head["clock"] < self.settings.grace_period or head["n_classes"] < 2:
            return True
        if head["n_nodes"] > 1:
            return False
        blocks = model.blocks[model.block_of[root][model.block_of[root] != layout.NONE]]
        low = blocks[:, statistics.LOW].min(0, initial=np.inf)
        high = blocks[:, statistics.HIGH].max(0, initial=-np.inf)
        return not ((low < high).any() or (model.cells["size"][model.cells["node"] == root] > 1).any())

    @property
    def nbytes(self) -> int:
        """The size of the nodes and statistics in use, which is what `max_bytes` limits."""
        return bytes_in_use(self.model.head)


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that a `TreeLearner` can call."""
    learner = TreeLearner(TreeSettings())
    learner.reshape([True], 1)
    learner.run(np.zeros((1, 1)), np.zeros(1, np.int32))
    _ = TreeLearner.from_bytes(learner.to_bytes()).nbytes
    for kernel in (change_due_node, shrink):
        cast(Any, kernel).compile((numba.typeof(learner.model),))


def checked_weights(weights: ArrayLike, n_rows: int) -> Floats:
    checked = _for_kernel(weights, np.float64)
    if checked.shape != (n_rows,):
        raise InputError("wrong_shape", f"expected {n_rows} weights, one a row, got shape {checked.shape}")
    valid = (checked >= 0) & (checked <= statistics.MAX_WEIGHT)
    if not valid.all():
        raise InputError(
            "bad_weight", f"a weight must be from 0 to {statistics.MAX_WEIGHT:g}, not {checked[~valid][0]}"
        )
    return checked


def as_step(column: int, test: int, branch: int, missing: int, value: float) -> Step:
    """The condition that holds on one branch of a test."""
    if test == MULTIWAY:
        return Step(column, "==", float(branch), bool(missing))
    if test == EQUALS:
        return Step(column, "==" if branch == YES else "!=", value, bool(missing))
    return Step(column, "<=" if branch == YES else ">", value, bool(missing))


def _as_paths(steps: Records) -> list[list[Step]]:
    lengths = np.count_nonzero(steps["test"], axis=1).tolist()
    return [[as_step(*step) for step in path[:n].tolist()] for path, n in zip(steps, lengths, strict=True)]


def _for_kernel(values: ArrayLike, dtype: type) -> Records:
    """Any other kind of array, even a read-only one, would compile the kernel once more."""
    array: Records = np.asarray(values, dtype)
    return array if array.flags.carray else array.copy()
