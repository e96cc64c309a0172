"""The memory cap. It counts the slots in use, so it does not depend on how the arrays have grown."""

from typing import Any

from thalweg.models.trees.categories import forget_categories
from thalweg.models.trees.layout import BLOCK_ROWS, CELL, NODE, NONE, Model, Records, entry, inlined, inner
from thalweg.models.trees.links import after
from thalweg.models.trees.nodes import forget_features, make_leaf

_NODE_SIZE = NODE.itemsize
_CELL_SIZE = CELL.itemsize + 16  # with its share of the hash table
# Shrinking visits every node, so it goes far enough below the cap to be rare.
_SHRINK_TO = 7 / 8


@inlined
def node_bytes(head: Any) -> int:
    size: int = _NODE_SIZE + 16 * head.n_classes
    return size


@entry
def bytes_in_use(head_array: Records) -> int:
    head = head_array[0]
    size: int = (
        head.n_nodes * node_bytes(head)
        + head.n_blocks * 8 * BLOCK_ROWS * max(head.width, 1)
        + head.n_cells * (_CELL_SIZE + 8 * head.n_classes)
    )
    return size


@inner
def shrink(model: Model) -> None:
    """Collapse and empty the nodes that have gone longest without a row.

    If the last row's path alone is too large, it loses its categories, and failing that everything.
    """
    head, nodes = model.head[0], model.nodes
    age = head.clock
    while bytes_in_use(model.head) > _SHRINK_TO * head.max_bytes and age > -2:
        age = age * 3 // 4 if age > 0 else age - 1
        for root in model.roots:
            node = root
            while node != NONE:
                if age == -1:
                    forget_categories(model, node)
                elif head.clock - nodes[node].visited > age:
                    make_leaf(model, node)
                    forget_features(model, node)
                node = after(nodes, node, root)
