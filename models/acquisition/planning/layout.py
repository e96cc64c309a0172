"""How a fitted model, what errors cost, and a case's working space lie in one block of bytes.

Each value has a score: the number, rescaled, or a number for its category. Within a class the scores are
taken as jointly normal. Each value also falls in a cell, whose offset adds what that straight line misses.
"""

from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np

from thalweg.models.acquisition.kernels.views import for_both, view
from thalweg.models.core.compiled import Floats, Records

# Correlation is modelled among this many features, the most often seen.
MAX_LINKED = 64
# Of a numeric feature without thresholds of the user's.
FOUND_CELLS = 6
# A derived feature that needs more purchases than this is used when they happen, but is not planned for.
MAX_NEEDS = 8

# A pulse is what changes with every label: the evidence of a change, how far a label moves the class prior,
# and from `LEANS` on how far each class's logarithm has moved.
SURPRISE, STEP, LEANS = range(3)

_START = cast(int, np.int64(0))  # numba would compile `view` once more for a plain constant
HEAD = np.dtype(
    [
        ("regions", "i8", 17),
        *((name, "i8") for name in ("n_columns", "n_cells", "n_classes", "n_links", "n_formulas")),
        ("n_decisions", "i8"),  # one more than the classes if a case may be referred
        ("dearest_error", "f8"),
        ("has_costs", "?"),  # if not, every error costs `dearest_error`
        ("has_shares", "?"),
        ("together", "?"),
        # Of the case in hand:
        ("n_absorbed", "i8"),
        ("n_factors", "i8"),
        ("n_orders", "i8"),
    ],
    align=True,
)
FEATURE = np.dtype(
    [
        ("first", "i8"),  # its first cell
        ("size", "i8"),
        ("numeric", "?"),
        ("finds_cuts", "?"),
        ("is_discrete", "?"),  # it has categories, or so few values that each is one; and scores by cell
        ("n_values", "i8"),
        ("rank", "f8"),  # features are fitted in falling order of this
        *((name, "f8") for name in ("low", "high", "shift", "centre", "scale")),  # see `score_of`
        ("variance", "f8"),  # of its score within a class
        ("link", "i8"),  # its place in `covariance`, or NONE
        ("follows", "i8"),  # the column whose value has decided whether this one was bought, or NONE
        ("n_needs", "i8"),
        ("needs", "i8", MAX_NEEDS),  # if it is derived, the columns that it follows from
        # Of the case in hand:
        ("unexplained", "f8"),  # the variance that the known values leave
        ("planned", "?"),
        ("group_planned", "?"),
    ],
    align=True,
)
# A feature that the case in hand could get. `strength` is the squared distance, in standard deviations,
# that it puts between the classes in question, and `saving` is the fall in expected loss from it alone.
OFFER = np.dtype(
    [
        *((name, "i8") for name in ("column", "price")),
        *((name, "f8") for name in ("strength", "saving", "merit")),
        *((name, "i8") for name in ("tried", "chosen")),  # these list the basket being filled, and the best
    ]
)
FORMULA = np.dtype([("column", "i8"), ("left", "i8"), ("right", "i8"), ("divides", "i8")])
ORDER = np.dtype([("column", "i8"), ("price", "i8")])


class Plan(NamedTuple):
    head: Any
    features: Records
    cuts: Floats  # by cell: a bin's upper threshold
    scores: Floats  # by cell
    offsets: Floats  # [cell, class], as logarithms
    chances: Floats  # [cell, class]: P(cell | class)
    means: Floats  # [column, class], of the scores
    doubts: Floats  # [column, class]: about one over the number of values behind the mean
    covariance: Floats
    losses: Floats  # [class, decision], in millionths
    shares: Floats  # by class, if the user gave them
    formulas: Records
    # The rest is working space.
    expected: Floats  # like `means`, given the known values
    factors: Floats  # a row of the covariance's Cholesky factor for each known value
    by_class: Floats  # its rows: the evidence so far, and the rivals' shares of the risk
    offers: Records
    orders: Records
    linked: Records  # the column of each link


def new_plan(n_columns: int, n_cells: int, n_classes: int, n_formulas: int) -> bytearray:
    n_links = min(n_columns, MAX_LINKED)
    by_cell, by_column, square = 8 * n_cells * n_classes, 8 * n_columns * n_classes, 8 * n_links**2
    sizes = [FEATURE.itemsize * n_columns, *[8 * n_cells] * 2, by_cell, by_cell, by_column, by_column, square]
    sizes += [8 * n_classes * (n_classes + 1), 8 * n_classes, FORMULA.itemsize * n_formulas]
    sizes += [by_column, square, 16 * n_classes, OFFER.itemsize * n_columns, ORDER.itemsize * n_columns]
    *starts, end = accumulate([*sizes, 8 * n_links], initial=HEAD.itemsize)
    block = bytearray(end)
    head = view(block, 0, HEAD, (1,))[0]
    head["regions"], head["n_columns"], head["n_cells"] = starts, n_columns, n_cells
    head["n_classes"], head["n_links"], head["n_formulas"] = n_classes, n_links, n_formulas
    return block


@for_both
def view_plan(block: bytearray) -> Plan:
    head = view(block, _START, HEAD, (1,))[0]
    at, n_columns, n_classes = head["regions"], head["n_columns"], head["n_classes"]
    by_cell, by_column = (head["n_cells"], n_classes), (n_columns, n_classes)
    square = (head["n_links"], head["n_links"])
    return Plan(
        head,
        view(block, at[0], FEATURE, (n_columns,)),
        view(block, at[1], np.float64, (head["n_cells"],)),
        view(block, at[2], np.float64, (head["n_cells"],)),
        view(block, at[3], np.float64, by_cell),
        view(block, at[4], np.float64, by_cell),
        view(block, at[5], np.float64, by_column),
        view(block, at[6], np.float64, by_column),
        view(block, at[7], np.float64, square),
        view(block, at[8], np.float64, (n_classes, n_classes + 1)),
        view(block, at[9], np.float64, (n_classes,)),
        view(block, at[10], FORMULA, (head["n_formulas"],)),
        view(block, at[11], np.float64, by_column),
        view(block, at[12], np.float64, square),
        view(block, at[13], np.float64, (_START + 2, n_classes)),
        view(block, at[14], OFFER, (n_columns,)),
        view(block, at[15], ORDER, (n_columns,)),
        view(block, at[16], np.int64, (head["n_links"],)),
    )
