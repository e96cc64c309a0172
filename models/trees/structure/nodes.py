"""Creating, emptying and freeing nodes, and sending a row through one."""

from thalweg.models.core.compiled import Floats, Records, inlined, inner
from thalweg.models.trees.structure.branches import LEAF
from thalweg.models.trees.structure.categories import forget_categories
from thalweg.models.trees.structure.layout import NONE, Model
from thalweg.models.trees.structure.links import child_on


@inlined
def has_room(model: Model, n_nodes: int, n_blocks: int, n_cells: int) -> bool:
    """Check for free slots. If some lack, note the request: the caller must return to Python."""
    head = model.head[0]
    if (
        head.n_nodes + n_nodes <= len(model.nodes)
        and head.n_blocks + n_blocks <= len(model.blocks)
        and head.n_cells + n_cells <= len(model.cells)
    ):
        return True
    head.wanted_nodes, head.wanted_blocks, head.wanted_cells = n_nodes, n_blocks, n_cells
    return False


@inner
def new_node(model: Model) -> int:
    """Take a blank, detached leaf."""
    head = model.head[0]
    index: int = head.free_node
    node = model.nodes[index]
    head.free_node = node.sibling
    head.n_nodes += 1
    node.test, node.column, node.value, node.depth = LEAF, NONE, 0.0, 0
    node.parent = node.child = node.sibling = node.branch = node.source = NONE
    node.events = 0
    node.observed = node.majority_score = node.bayes_score = 0.0
    node.visited = head.clock - 1
    for label in range(model.counts.shape[1]):
        model.counts[index, label] = 0.0
    return index


@inner
def forget_features(model: Model, node: int) -> None:
    """Drop everything that a node has learned, except its class weights."""
    head, record = model.head[0], model.nodes[node]
    for label in range(head.n_classes):
        block = model.block_of[node, label]
        if block != NONE:
            model.blocks[block, 0, 0] = head.free_block
            head.free_block = block
            head.n_blocks -= 1
            model.block_of[node, label] = NONE
    forget_categories(model, node, NONE)
    record.events = 0
    record.observed = record.majority_score = record.bayes_score = 0.0


@inner
def free_subtree(model: Model, top: int) -> None:
    """Free a subtree that nothing links to."""
    head, nodes = model.head[0], model.nodes
    node = top
    while True:
        while nodes[node].child != NONE:
            node = nodes[node].child
        parent, sibling = nodes[node].parent, nodes[node].sibling
        forget_features(model, node)
        nodes[node].sibling = head.free_node
        head.free_node = node
        head.n_nodes -= 1
        if node == top:
            return
        nodes[parent].child = sibling
        node = parent


@inner
def make_leaf(model: Model, node: int) -> None:
    record = model.nodes[node]
    while record.child != NONE:
        child = record.child
        record.child = model.nodes[child].sibling
        free_subtree(model, child)
    record.test, record.column, record.value = LEAF, NONE, 0.0


@inlined
def total(weights: Floats, row: int, n_classes: int) -> float:
    result = 0.0
    for label in range(n_classes):
        result += weights[row, label]
    return result


@inlined
def largest(weights: Floats, row: int, n_classes: int) -> int:
    """The class with the most weight; the lowest wins a tie."""
    best = 0
    for label in range(1, n_classes):
        if weights[row, label] > weights[row, best]:
            best = label
    return best


@inner
def _heaviest_child(nodes: Records, counts: Floats, node: int, n_classes: int) -> int:
    best: int = nodes[node].child
    child, most = best, -1.0
    while child != NONE:
        weight = total(counts, child, n_classes)
        if weight > most or (weight == most and nodes[child].branch < nodes[best].branch):
            best, most = child, weight
        child = nodes[child].sibling
    return best


@inlined
def child_taken(model: Model, node: int, branch: int) -> int:
    """The child on `branch`, the heaviest for a missing value, or NONE for a category without one."""
    if branch == NONE:
        return _heaviest_child(model.nodes, model.counts, node, model.head[0].n_classes)
    return child_on(model.nodes, node, branch)
