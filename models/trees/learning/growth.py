"""When a leaf splits and when an inner node changes its test: the Hoeffding bound at work."""

import math

from thalweg.models.core.compiled import entry, inner, spliced
from thalweg.models.trees.learning.restructure import (
    count_branches,
    count_within_reach,
    restructure,
    split_leaf,
)
from thalweg.models.trees.learning.splits import best_split, divide, gain_of
from thalweg.models.trees.structure.branches import AT_MOST, LEAF, NO, YES, Split
from thalweg.models.trees.structure.layout import EFDT, HOEFFDING, LEFT, NONE, RIGHT, Model
from thalweg.models.trees.structure.links import child_on
from thalweg.models.trees.structure.memory_cap import node_bytes
from thalweg.models.trees.structure.nodes import forget_features, has_room, largest, make_leaf

_LEAST_GAIN = 1e-10
# A restructuring that would take more of the memory cap than this becomes an EFDT revision.
_LARGEST_RESTRUCTURING = 1 / 8


@inner
def _keeps_a_majority(model: Model, node: int, split: Split) -> bool:
    """Whether only the threshold changes, and a side keeps its majority class."""
    if split.test != AT_MOST or split.column != model.nodes[node].column:
        return False
    n_classes, sides = model.head[0].n_classes, model.by_class
    divide(model, node, split)
    left = largest(model.counts, child_on(model.nodes, node, YES), n_classes)
    right = largest(model.counts, child_on(model.nodes, node, NO), n_classes)
    return left == largest(sides, LEFT, n_classes) or right == largest(sides, RIGHT, n_classes)


@spliced
def needs_change(model: Model, node: int) -> bool:
    """Whether the evidence suffices to split a leaf, or to revise an inner node."""
    head, record = model.head[0], model.nodes[node]
    n_present = 0
    for label in range(head.n_classes):
        n_present += model.counts[node, label] > 0.0
    if n_present < 2 or record.depth >= head.max_depth:
        return False
    bound = math.log2(n_present) * math.sqrt(-math.log(head.delta) / (2.0 * record.observed))
    is_tie = bound < head.tie_threshold
    split, gain, second_gain = best_split(model, node)
    head.due_test, head.due_column, head.due_value = split
    if record.test == LEAF:
        lead, least_lead = gain - (second_gain if head.kind == HOEFFDING else 0.0), -1.0
    else:
        lead = gain - max(gain_of(model, node, Split(record.test, record.column, record.value)), 0.0)
        least_lead = max(head.tie_threshold / 2, _LEAST_GAIN)
    return bool(gain > _LEAST_GAIN and (lead > bound or (is_tie and lead > least_lead)))


@entry
def change_due_node(model: Model) -> bool:
    """Give the due node the test that `needs_change` found. False, with no change, for lack of room."""
    head = model.head[0]
    node, split = head.due_node, Split(head.due_test, head.due_column, head.due_value)
    record = model.nodes[node]
    is_leaf = record.test == LEAF
    n_branches = count_branches(model, node, split)
    n_copies = n_branches * count_within_reach(model, node, split.column) + 1
    if is_leaf:
        reorders = False
    elif head.kind == EFDT:
        reorders = _keeps_a_majority(model, node, split)
    else:
        reorders = n_copies * node_bytes(head) <= _LARGEST_RESTRUCTURING * head.max_bytes
    if not has_room(model, n_copies if reorders else n_branches, 0, 0):
        return False
    if reorders:
        restructure(model, node, split)
    else:
        make_leaf(model, node)
        split_leaf(model, node, split)
    if not is_leaf:
        record.observed = 0.0
        head.n_restructurings += 1
    elif head.kind == HOEFFDING:
        forget_features(model, node)
    head.due_node = NONE
    return True
