"""Walking and relinking nodes. Children form a list, and every walk follows links, so none recurses."""

from thalweg.models.core.compiled import Integers, Records, entry, inner
from thalweg.models.trees.structure.layout import NONE


@inner
def attach(nodes: Records, parent: int, child: int, branch: int) -> None:
    """Make `child` the first child of `parent`."""
    nodes[child].parent, nodes[child].branch = parent, branch
    nodes[child].sibling, nodes[child].depth = nodes[parent].child, nodes[parent].depth + 1
    nodes[parent].child = child


@inner
def last_child(nodes: Records, node: int) -> tuple[int, int]:
    """The last child of an inner node, and how many children it has."""
    child, n_children = nodes[node].child, 1
    while nodes[child].sibling != NONE:
        child, n_children = nodes[child].sibling, n_children + 1
    return child, n_children


@inner
def _redirect(nodes: Records, node: int, target: int) -> None:
    """Point the link that leads to `node` at `target`."""
    before = nodes[nodes[node].parent].child
    if before == node:
        nodes[nodes[node].parent].child = target
    else:
        while nodes[before].sibling != node:
            before = nodes[before].sibling
        nodes[before].sibling = target
    nodes[node].parent = NONE


@inner
def detach(nodes: Records, node: int) -> None:
    if nodes[node].parent != NONE:
        _redirect(nodes, node, nodes[node].sibling)


@inner
def substitute(nodes: Records, old: int, new: int) -> None:
    """Move the subtree `new` into the place of `old`, which ends up detached."""
    detach(nodes, new)
    nodes[new].parent, nodes[new].branch = nodes[old].parent, nodes[old].branch
    nodes[new].sibling = nodes[old].sibling
    _redirect(nodes, old, new)


@inner
def child_on(nodes: Records, node: int, branch: int) -> int:
    child: int = nodes[node].child
    while child != NONE and nodes[child].branch != branch:
        child = nodes[child].sibling
    return child


@inner
def after_subtree(nodes: Records, node: int, top: int) -> int:
    """The next node under `top` in preorder, passing over the descendants of `node`."""
    while node != top and nodes[node].sibling == NONE:
        node = nodes[node].parent
    following: int = NONE if node == top else nodes[node].sibling
    return following


@inner
def after(nodes: Records, node: int, top: int) -> int:
    """The next node under `top` in preorder."""
    child: int = nodes[node].child
    return after_subtree(nodes, node, top) if child == NONE else child


@entry
def list_preorder(nodes: Records, roots: Integers, order: Integers) -> None:
    """Fill `order` with the nodes of the main tree, then those of the background tree."""
    position = 0
    for root in roots:
        node = root
        while node != NONE:
            order[position] = node
            position += 1
            node = after(nodes, node, root)
