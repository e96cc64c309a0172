"""The memory cap. It counts the slots in use, so it does not depend on how the arrays have grown."""

from typing import Any

from thalweg.models.core.compiled import Records, entry, inlined
from thalweg.models.trees.structure.categories import forget_categories
from thalweg.models.trees.structure.layout import CELL, NODE, NONE, Model
from thalweg.models.trees.structure.links import after
from thalweg.models.trees.structure.nodes import forget_features, make_leaf
from thalweg.models.trees.structure.statistics import BLOCK_ROWS

_NODE_SIZE = NODE.itemsize
_CELL_SIZE = CELL.itemsize + 16  # with its share of the hash table
# Shrinking visits every node, so it goes far enough below the cap to be rare.
_SHRINK_TO = 7 / 8
_FEW_CATEGORIES = 64


@inlined
def node_bytes(head: Any) -> int:
    size: int = _NODE_SIZE + 16 * head.n_classes
    return size


@inlined
def _category_bytes(head: Any) -> int:
    size: int = head.n_cells * (_CELL_SIZE + 8 * head.n_classes)
    return size


@entry
def bytes_in_use(head_array: Records) -> int:
    head = head_array[0]
    size: int = (
        head.n_nodes * node_bytes(head)
        + head.n_blocks * 8 * BLOCK_ROWS * max(head.width, 1)
        + _category_bytes(head)
    )
    return size


@entry
def shrink(model: Model) -> None:
    """Collapse and empty the nodes that have gone longest without a row; at worst, all of them.

    While categories fill most of the cap, the longest lists of them go first: an identifier used as a
    feature must not crowd out the tree.
    """
    head, nodes = model.head[0], model.nodes
    age, longest = head.clock, head.n_cells
    while bytes_in_use(model.head) > _SHRINK_TO * head.max_bytes and age >= 0:
        trims_categories = longest > _FEW_CATEGORIES and 2 * _category_bytes(head) > head.max_bytes
        if trims_categories:
            longest //= 2
        else:
            age = age * 3 // 4 if age > 0 else -1
        for root in model.roots:
            node = root
            while node != NONE:
                if trims_categories:
                    forget_categories(model, node, longest)
                elif head.clock - nodes[node].visited > age:
                    make_leaf(model, node)
                    forget_features(model, node)
                node = after(nodes, node, root)
