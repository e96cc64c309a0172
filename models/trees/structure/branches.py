"""The tests that a node can hold, and the branch that a row takes at one."""

from typing import NamedTuple

from thalweg.models.core.compiled import Floats, Records, inlined
from thalweg.models.trees.structure.layout import CODES, NONE, NUMBERS, constants

LEAF, AT_MOST, EQUALS, MULTIWAY = constants(0, 4)
# A binary test sends a row to branch YES or NO; a multiway test's branches are category codes.
YES, NO = constants(0, 2)
# Finding a child scans them all. Categories past this many get no branch: the node answers for them.
MAX_BRANCHES = 256


class Split(NamedTuple):
    test: int
    column: int
    value: float  # the threshold or the category's code


@inlined
def branch_taken(node: Records, by_column: Floats) -> int:
    """The current row's branch at an inner node, or NONE if it lacks the tested feature."""
    test, column, value = node["test"], node["column"], node["value"]
    branch: int
    if test == AT_MOST:
        number = by_column[NUMBERS, column]
        branch = YES if number <= value else NO if number > value else NONE
    else:
        branch = int(by_column[CODES, column])
        if test == EQUALS and branch != NONE:
            branch = YES if branch == value else NO
    return branch
