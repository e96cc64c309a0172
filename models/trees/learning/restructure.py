"""Giving a node a new test: with fresh leaves, or by PLASTIC's reordering of the subtree below it."""

from thalweg.models.core.compiled import inner, spliced
from thalweg.models.trees.learning.splits import divide, is_open
from thalweg.models.trees.structure.branches import AT_MOST, EQUALS, LEAF, MULTIWAY, NO, YES, Split
from thalweg.models.trees.structure.categories import find_cell, first_category
from thalweg.models.trees.structure.layout import LEFT, NONE, RIGHT, Model
from thalweg.models.trees.structure.links import after, after_subtree, attach, child_on, detach, substitute
from thalweg.models.trees.structure.nodes import forget_features, free_subtree, make_leaf, new_node, total


@inner
def _estimate_counts(model: Model, target: int, source: int, split: Split, branch: int) -> None:
    """Give `target` the class weights that `source` would send down one branch."""
    n_classes = model.head[0].n_classes
    if split.test == MULTIWAY:
        split, branch = Split(EQUALS, split.column, float(branch)), YES
    divide(model, source, split)
    weights, row, scale = model.by_class, LEFT if branch == YES else RIGHT, 1.0
    if total(weights, row, n_classes) == 0.0 and total(model.counts, source, n_classes) > 0.0:
        weights, row, scale = model.counts, source, total(model.counts, source, n_classes)
    for label in range(n_classes):
        model.counts[target, label] = weights[row, label] / scale


@inner
def count_branches(model: Model, node: int, split: Split) -> int:
    if split.test != MULTIWAY:
        return 2
    size: int = model.cells[find_cell(model.cells, model.buckets, node, split.column, NONE)].size
    return size


@inner
def split_leaf(model: Model, node: int, split: Split) -> None:
    """Give a leaf a test and a fresh leaf for each outcome."""
    nodes = model.nodes
    nodes[node].test, nodes[node].column, nodes[node].value = split
    cell = first_category(model.cells, model.buckets, node, split.column)
    for position in range(count_branches(model, node, split)):
        branch = NO - position
        if split.test == MULTIWAY:
            branch, cell = model.cells[cell].code, model.cells[cell].next
            if not is_open(nodes, node, Split(EQUALS, split.column, float(branch))):
                continue
        child = new_node(model)
        attach(nodes, node, child, branch)
        _estimate_counts(model, child, node, split, branch)


@inner
def count_within_reach(model: Model, top: int, column: int) -> int:
    """How many nodes a restructuring copies for each outcome of a test on `column`."""
    nodes, node, count = model.nodes, top, 0
    while node != NONE:
        count += 1
        ends = nodes[node].column == column or nodes[node].depth - nodes[top].depth >= model.head[0].reach - 1
        node = after_subtree(nodes, node, top) if ends else after(nodes, node, top)
    return count


@inner
def _carry_over(model: Model, source: int, split: Split, branch: int) -> int:
    """The subtree that serves one outcome, where `source` tests the same column. NONE if there is none."""
    nodes, old = model.nodes, model.nodes[source]
    if old.test == split.test and (old.test != EQUALS or old.value == split.value):
        return child_on(nodes, source, branch)
    if split.test == MULTIWAY:
        return child_on(nodes, source, YES) if branch == old.value else NONE
    if branch == YES:
        return child_on(nodes, source, int(split.value)) if old.test == MULTIWAY else NONE
    if old.child == NONE:
        return NONE
    forget_features(model, source)
    for label in range(model.head[0].n_classes):
        model.counts[source, label] = 0.0
    return source


@inner
def _project(model: Model, top: int, old: int, split: Split, outcome: int) -> None:
    """Grow the child `outcome` of `top` into the old subtree's image under that outcome of the new test.

    Each new node starts as a leaf whose `source` is the old node that it stands for.
    """
    nodes, branch = model.nodes, model.nodes[outcome].branch
    nodes[outcome].source = old
    node = outcome
    while node != NONE:
        source = nodes[node].source
        following = after_subtree(nodes, node, outcome)
        carried = NONE
        if nodes[source].column == split.column:
            carried = _carry_over(model, source, split, branch)
        elif nodes[source].test != LEAF and nodes[node].depth - nodes[top].depth < model.head[0].reach:
            nodes[node].test, nodes[node].column = nodes[source].test, nodes[source].column
            nodes[node].value = nodes[source].value
            child = nodes[source].child
            while child != NONE:
                following = new_node(model)
                attach(nodes, node, following, nodes[child].branch)
                nodes[following].source = child
                child = nodes[child].sibling
        if carried != NONE:
            substitute(nodes, node, carried)
            free_subtree(model, node)
        elif nodes[node].test == LEAF and source != old:
            _estimate_counts(model, node, source, split, branch)
        node = following


@inner
def _prune(model: Model, outcome: int, split: Split) -> None:
    """Remove the tests that a binary test above has decided, from its child `outcome` down."""
    nodes, branch = model.nodes, model.nodes[outcome].branch
    node = outcome
    while node != NONE:
        record, survivor = nodes[node], NONE
        if record.column == split.column and record.test == AT_MOST:
            if record.value >= split.value if branch == YES else record.value <= split.value:
                survivor = child_on(nodes, node, branch)
        elif record.column == split.column and record.test == EQUALS:
            if record.value == split.value:
                survivor = child_on(nodes, node, branch)
        elif record.column == split.column:
            excluded = child_on(nodes, node, int(split.value))
            if excluded != NONE:
                detach(nodes, excluded)
                free_subtree(model, excluded)
            if record.child == NONE:
                make_leaf(model, node)
        if survivor == NONE:
            node = after(nodes, node, outcome)
        else:
            substitute(nodes, node, survivor)
            free_subtree(model, node)
            outcome = survivor if node == outcome else outcome
            node = survivor


@inner
def _limit_depth(model: Model, top: int) -> None:
    nodes, n_classes = model.nodes, model.head[0].n_classes
    node = after(nodes, top, top)
    while node != NONE:
        nodes[node].depth = nodes[nodes[node].parent].depth + 1
        if nodes[node].depth >= model.head[0].max_depth and nodes[node].test != LEAF:
            for label in range(n_classes):
                weight, below = 0.0, node
                while below != NONE:
                    weight += model.counts[below, label] if nodes[below].test == LEAF else 0.0
                    below = after(nodes, below, node)
                model.counts[node, label] = weight
            make_leaf(model, node)
        node = after(nodes, node, top)


@spliced
def restructure(model: Model, top: int, split: Split) -> None:
    """Move a test to the front of every branch below `top`, keeping what the branches have learned.

    Takes up to `count_branches` times `count_within_reach` free nodes, and one more.
    """
    nodes = model.nodes
    moves_threshold = split.test == AT_MOST and nodes[top].column == split.column
    # The old test and children go to a stand-in, so that `top` keeps its place and its statistics.
    old = new_node(model)
    nodes[old].test, nodes[old].column = nodes[top].test, nodes[top].column
    nodes[old].value = nodes[top].value
    nodes[old].child, nodes[top].child = nodes[top].child, NONE
    child = nodes[old].child
    while child != NONE:
        nodes[child].parent = old
        child = nodes[child].sibling

    # YES comes first in the list, and must: NO may carry over a whole node that YES takes a child from.
    split_leaf(model, top, split)
    outcome = nodes[top].child
    while outcome != NONE:
        following = nodes[outcome].sibling
        _project(model, top, old, split, outcome)
        outcome = following
    if nodes[old].parent == NONE:
        free_subtree(model, old)

    if split.test != MULTIWAY:
        _prune(model, child_on(nodes, top, YES), split)
        _prune(model, child_on(nodes, top, NO), split)
    child = NONE if moves_threshold else nodes[top].child
    while child != NONE:
        _estimate_counts(model, child, top, split, nodes[child].branch)
        child = nodes[child].sibling
    _limit_depth(model, top)
