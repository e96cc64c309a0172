"""How a model and an open case each lie in one block of bytes.

A kernel call then has two or three arguments, and a case can be saved as it is. A feature's values fall
into cells: one for each category, or one for each bin between its thresholds.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.kernels.views import for_both, view
from thalweg.models.core.compiled import Floats, Records, kernel_with

entry = kernel_with(no_cfunc_wrapper=True)

POLICIES = ("ec2", "ig", "us", "random")
EC2, IG, US, RANDOM = range(4)
NONE = -1
# In a row of values, NaN is a feature that was not asked for, and this is one that gave no value.
UNAVAILABLE = np.inf
# The row of `counts` and `priors` that counts the labels themselves. The features' cells follow it.
LABELS = 0
# How many of a numeric feature's latest values are kept to place its thresholds.
RECENT = 256
MAX_THRESHOLDS = 99
# Of one feature, so that a byte can number them.
MAX_CELLS = 251

_START = cast(int, np.int64(0))  # numba would compile `view` once more for a plain constant
_DIMENSIONS = [("n_columns", "i8"), ("n_cells", "i8"), ("n_classes", "i8"), ("n_hypotheses", "i8")]
HEAD = np.dtype(
    [
        ("regions", "i8", 13),  # where each array starts
        *_DIMENSIONS,
        ("n_sampled", "i8"),
        ("policy", "i8"),
        ("confidence", "f8"),
        ("discount", "f8"),
        ("exploration", "f8"),
        ("max_cost", "i8"),
        ("seed", "u8"),
        ("n_learned", "i8"),
        ("fading", "f8"),  # the logarithm of the weight that discounting has left to the first label
        ("exp3", "?"),
        ("uniform_prior", "?"),
        ("frozen", "?"),
    ],
    align=True,
)
COLUMN = np.dtype(
    [
        ("first", "i8"),  # its first cell
        ("room", "i8"),  # the cells set aside for it
        ("size", "i8"),  # the cells in use, at least two
        ("recent", "i8"),  # where its latest values start, if its thresholds come from the data
        ("price", "i8"),  # in millionths; NONE if it cannot be bought
        ("group_price", "i8"),
        ("group", "i8"),
        ("n_values", "i8"),
        ("asked_at", "i8"),  # `n_learned` at the last label of a case that had or asked for it
        ("availability", "f8"),
        ("numeric", "?"),
    ],
    align=True,
)
# `cut` is a bin's upper threshold, and `score` is what Exp3 has gained from that threshold.
CELL = np.dtype([("cut", "f8"), ("score", "f8")])
SAMPLE = np.dtype([("value", "f8"), ("fading", "f8"), ("label", "i2")])

CASE_HEAD = np.dtype(
    [
        ("regions", "i8", 7),
        *_DIMENSIONS,
        ("random", "u8"),
        ("spent", "i8"),
        ("asking", "i4"),  # the column whose value is awaited, or NONE once the case is decided
        ("n_alive", "i4"),
        ("n_known", "i4"),  # features given free or asked for
    ],
    align=True,
)
# A feature as one case sees it: its categories, or a bit that says whether it is above `cut`.
SLOT = np.dtype(
    [
        ("cut", "f8"),  # NaN for a categorical feature
        ("reward", "f4"),  # what Exp3 adds to the threshold's score if the feature is read
        ("first", "i4"),
        ("size", "u1"),
        ("threshold", "u1"),
        ("group_paid", "?"),
    ],
    align=True,
)
N_COLUMNS_START, VALUES_START = CASE_HEAD["regions"].itemsize, CASE_HEAD.itemsize
ASKING_START = cast(Any, CASE_HEAD.fields)["asking"][1]


class Model(NamedTuple):
    head: Any
    columns: Records
    cells: Records
    counts: Floats  # [cell, class]: the prior plus the discounted labels
    priors: Floats
    recent: Records
    belief: Floats  # by class: the probabilities last worked out
    # The rest is working space.
    by_cell: Floats
    by_class: Floats
    by_column: Floats
    by_bin: Floats
    terms: Floats  # [class, hypothesis]
    drawn_classes: NDArray[np.uint64]
    ordered: Records


class Case(NamedTuple):
    head: Any
    values: Floats
    slots: Records
    theta: NDArray[np.float32]  # [cell, class]: the draw of P(value | class) that the case keeps
    belief: Floats  # by class, under `theta`
    weights: Floats  # this and the next two are by hypothesis, with the survivors first
    decisions: NDArray[np.int16]
    hypotheses: NDArray[np.uint8]


def new_model(n_columns: int, n_cells: int, n_classes: int, n_hypotheses: int, n_sampled: int) -> bytearray:
    """All zeros, but for its sizes. `n_sampled` columns take their thresholds from the data."""
    table, ring = 8 * n_cells * n_classes, SAMPLE.itemsize * RECENT
    kept = [
        COLUMN.itemsize * n_columns,
        CELL.itemsize * n_cells,
        table,
        table,
        ring * n_sampled,
        8 * n_classes,
    ]
    working = [table, 8 * n_classes, 8 * n_columns, 8 * MAX_CELLS]
    working += [8 * n_classes * n_hypotheses, 8 * n_hypotheses, ring * min(n_sampled, 1)]
    block = _new_block(HEAD, kept + working, n_columns, n_cells, n_classes, n_hypotheses)
    model_head(block)["n_sampled"] = n_sampled
    return block


def default_priors(model: Model) -> Records:
    """1 for a category or a class. Bins share the 2 that one threshold would have, down to a half each."""
    rooms = model.columns["room"]
    by_column = np.where(model.columns["numeric"], np.maximum(2 / rooms, 0.5), 1.0)
    return np.append(1.0, by_column.repeat(rooms))[:, None].repeat(len(model.belief), axis=1)


def new_case(n_columns: int, n_cells: int, n_classes: int, n_hypotheses: int) -> bytearray:
    sizes = [8 * n_columns, SLOT.itemsize * n_columns, 4 * n_cells * n_classes, 8 * n_classes]
    sizes += [8 * n_hypotheses, 2 * n_hypotheses, n_hypotheses * n_columns]
    return _new_block(CASE_HEAD, sizes, n_columns, n_cells, n_classes, n_hypotheses)


def _new_block(head_type: np.dtype[Any], sizes: Sequence[int], *dimensions: int) -> bytearray:
    *starts, end = accumulate((size + -size % 8 for size in sizes), initial=head_type.itemsize)
    block = bytearray(end)
    head = view(block, 0, head_type, (1,))[0]
    head["regions"] = starts
    for (name, _), count in zip(_DIMENSIONS, dimensions, strict=True):
        head[name] = count
    return block


@for_both
def model_head(block: bytearray) -> Any:
    return view(block, _START, HEAD, (1,))[0]


@for_both
def case_head(block: bytearray) -> Any:
    return view(block, _START, CASE_HEAD, (1,))[0]


@for_both
def view_model(block: bytearray) -> Model:
    head = model_head(block)
    at, by_column, by_class = head["regions"], (head["n_columns"],), (head["n_classes"],)
    table = (head["n_cells"], head["n_classes"])
    return Model(
        head,
        view(block, at[0], COLUMN, by_column),
        view(block, at[1], CELL, (head["n_cells"],)),
        view(block, at[2], np.float64, table),
        view(block, at[3], np.float64, table),
        view(block, at[4], SAMPLE, (RECENT * head["n_sampled"],)),
        view(block, at[5], np.float64, by_class),
        view(block, at[6], np.float64, table),
        view(block, at[7], np.float64, by_class),
        view(block, at[8], np.float64, by_column),
        view(block, at[9], np.float64, (MAX_CELLS,)),
        view(block, at[10], np.float64, (head["n_classes"], head["n_hypotheses"])),
        view(block, at[11], np.uint64, (head["n_hypotheses"],)),
        view(block, at[12], SAMPLE, (RECENT * min(head["n_sampled"], 1),)),
    )


@for_both
def view_case(block: bytearray) -> Case:
    head = case_head(block)
    at, by_column, by_hypothesis = head["regions"], (head["n_columns"],), (head["n_hypotheses"],)
    return Case(
        head,
        view(block, at[0], np.float64, by_column),
        view(block, at[1], SLOT, by_column),
        view(block, at[2], np.float32, (head["n_cells"], head["n_classes"])),
        view(block, at[3], np.float64, (head["n_classes"],)),
        view(block, at[4], np.float64, by_hypothesis),
        view(block, at[5], np.int16, by_hypothesis),
        view(block, at[6], np.uint8, (head["n_hypotheses"], head["n_columns"])),
    )
