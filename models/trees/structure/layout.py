"""The arrays that hold a model, shared by every kernel.

Nodes, blocks and cells each live in a pool with a free list. No result depends on a slot's number, on a
pool's capacity, or on columns and classes that no learned row has had yet.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, Records


def constants(start: int, stop: int) -> list[int]:
    """Numba compiles a callee anew for each plain integer constant, but not for NumPy's."""
    return cast(list[int], list(np.arange(start, stop, dtype=np.int64)))


(NONE,) = constants(-1, 0)
KINDS = ("hoeffding", "efdt", "plastic", "plastic-a")
HOEFFDING, EFDT, PLASTIC, PLASTIC_A = constants(0, len(KINDS))
# The sources of evidence for the correction: the two trees' leaves, and the main tree's root.
MAIN, BACKGROUND, ROOT = constants(0, 3)

# The rows of `Model.by_column` and of `Model.by_class`.
NUMBERS, CODES, STANDARD, TERMS, FACTORS = range(5)
COLUMN_ROWS = 5
LEFT, RIGHT, MAJORITY, BAYES, ANSWER, EVIDENCE = constants(0, 6)  # EVIDENCE takes a row per source
CLASS_ROWS = 8
# The columns of `Model.layer`.
BIAS, SLOPES = range(2)

WINDOW_LEVELS = 40
BUCKETS_PER_LEVEL = 5


def _record(integers: str, floats: str = "") -> np.dtype[Any]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype((np.record, fields), align=True)


# `due_*` is a change of test that waits to be made, and `wanted_*` a request for free slots.
HEAD = _record(
    "kind adaptive max_bytes grace_period reevaluation_period n_thresholds max_depth reach binary_splits "
    "clock background_start width n_classes n_restructurings row_begun due_node due_test due_column "
    "n_nodes n_blocks n_cells free_node free_block free_cell wanted_nodes wanted_blocks wanted_cells",
    "delta tie_threshold total_weight due_value",
)
# `events` counts rows up to the next review, `observed` is the weight since the last revision, and
# `visited` is the clock at the latest row. `source` has a meaning only during a restructuring.
NODE = _record(
    "test column child sibling branch parent depth events visited source",
    "value observed majority_score bayes_score",
)
# The cell with code NONE heads the list of a node's categories of one column, and holds their totals.
CELL = _record("node column code next chain size")
STEP = _record("column test branch missing", "value")


class Model(NamedTuple):
    """One tree, or PLASTIC-A's two, with the settings and some room to work in."""

    head: Records  # (1,) HEAD; `width` and `n_classes` cover what has been learned
    roots: Integers  # (2,) MAIN and BACKGROUND, which may be NONE
    nominal: NDArray[np.bool_]  # (columns,)
    nodes: Records  # (nodes,) NODE
    counts: Floats  # (nodes, classes) class weights
    block_of: Integers  # (nodes, classes) NONE until the node learns that class
    blocks: Floats  # (blocks, BLOCK_ROWS, columns)
    cells: Records  # (cells,) CELL
    cell_counts: Floats  # (cells, classes)
    buckets: Integers  # (a power of two,) hash table over the cells
    scales: Floats  # (SCALE_ROWS, columns) each column's recent location and spread
    layer: Floats  # (classes, SLOPES + columns) the correction of adaptive leaves
    trust: Floats  # (3,) the weight of each source in that correction
    windows: Integers  # (2, WINDOW_LEVELS, 2 + BUCKETS_PER_LEVEL) ADWIN, per tree
    by_column: Floats  # (COLUMN_ROWS, columns) scratch
    by_class: Floats  # (CLASS_ROWS, classes) scratch
