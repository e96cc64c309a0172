"""A model as plain arrays: nodes in preorder with their parents, then their blocks and cells.

Slot numbers, links and the hash table are not saved. They are rebuilt from arrays that have been
checked, so no state, however altered, can send a kernel out of bounds.
"""

from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, Records, entry
from thalweg.models.core.state import SavedArrays, pack_state, unpack_state
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.storage import empty_model, indexed, widened
from thalweg.models.trees.structure import layout, statistics
from thalweg.models.trees.structure.branches import AT_MOST, LEAF, MULTIWAY, NO
from thalweg.models.trees.structure.layout import BACKGROUND, MAIN, NONE, Model
from thalweg.models.trees.structure.links import list_preorder

_KIND = "tree"
_FORMAT = 1
_NODE_INTEGERS = ("parent", "branch", "test", "column", "events", "visited")
_NODE_FLOATS = ("value", "observed", "majority_score", "bayes_score")
_CELL_INTEGERS = ("node", "column", "code")
_TOTALS = ("clock", "n_restructurings", "background_start", "total_weight")
_HEAD_FIELDS, _NODE_FIELDS = layout.HEAD.names or (), layout.NODE.names or ()
_INTEGER_WORDS = np.array(list(map(_NODE_FIELDS.index, _NODE_INTEGERS)))
_FLOAT_WORDS = np.array(list(map(_NODE_FIELDS.index, _NODE_FLOATS)))

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Metadata(msgspec.Struct):
    settings: TreeSettings
    nominal: list[bool]
    n_classes: Annotated[int, msgspec.Meta(ge=0, le=2**24)]
    learned_width: _Count
    learned_classes: _Count
    clock: _Count
    n_restructurings: _Count
    background_start: _Count
    total_weight: Annotated[float, msgspec.Meta(ge=0, le=1e100)]


def preorder(model: Model) -> Integers:
    """The slots of the main tree's nodes, then those of the background tree's."""
    order = np.empty(model.head["n_nodes"][0], np.int64)
    list_preorder(model.nodes, model.roots, order)
    return order


def save_model(model: Model, settings: TreeSettings) -> bytes:
    return pack_model(*flatten(model, settings))


def pack_model(metadata: _Metadata, arrays: dict[str, NDArray[Any]]) -> bytes:
    return pack_state(_KIND, _FORMAT, metadata, arrays)


def flatten(model: Model, settings: TreeSettings) -> tuple[_Metadata, dict[str, NDArray[Any]]]:
    head, order = dict(zip(_HEAD_FIELDS, model.head.item(), strict=True)), preorder(model)
    width, n_classes = head["width"], head["n_classes"]
    position = np.empty(len(model.nodes) + 1, np.int64)
    position[order], position[NONE] = np.arange(len(order)), NONE
    # As plain words, since NumPy is slow with records, and a snapshot may hold 100,000 small trees.
    nodes = model.nodes.view(np.int64).reshape(-1, len(_NODE_FIELDS)).take(order, 0).T
    node_integers = nodes.take(_INTEGER_WORDS, 0)
    node_integers[0] = position.take(node_integers[0])
    block_of = model.block_of.take(order, 0)[:, :n_classes]
    has_block = block_of != NONE
    cells, cell_order = _flatten_cells(model, head["n_cells"], position)
    levels = np.count_nonzero(model.windows[MAIN, :, 0] | model.windows[BACKGROUND, :, 0])

    so_far = {name: head[name] for name in _TOTALS}
    metadata = _Metadata(settings, model.nominal.tolist(), model.counts.shape[1], width, n_classes, **so_far)
    arrays: dict[str, NDArray[Any]] = {
        "node_integers": node_integers,
        "node_floats": nodes.take(_FLOAT_WORDS, 0).view(np.float64),
        "counts": model.counts.take(order, 0)[:, :n_classes],
        "has_block": has_block.view(np.uint8),
        "blocks": model.blocks.take(block_of[has_block], 0)[:, :, :width],
        "cells": cells,
        "cell_counts": model.cell_counts.take(cell_order, 0)[:, :n_classes],
        "scales": model.scales[:, :width],
        "layer": model.layer[:n_classes, : layout.SLOPES + width],
        "trust": model.trust,
        "windows": model.windows[:, :levels],
    }
    return metadata, arrays


def _flatten_cells(model: Model, count: int, position: Integers) -> tuple[Integers, Integers]:
    """Return the cells' integers, and the slots that they came from."""
    order = np.empty(count, np.int64)
    if not count:
        return np.empty((len(_CELL_INTEGERS), 0), np.int64), order
    totals = np.flatnonzero((model.cells["node"] != NONE) & (model.cells["code"] == NONE))
    totals = totals[np.lexsort((model.cells["column"][totals], position[model.cells["node"][totals]]))]
    _list_cells(model.cells, totals, order)
    cells = np.array([model.cells[name][order] for name in _CELL_INTEGERS])
    cells[0] = position[cells[0]]
    return cells, order


def load_model(data: bytes) -> tuple[Model, TreeSettings]:
    saved, arrays = unpack_state(data, _KIND, _FORMAT, _Metadata)
    width, n_classes = saved.learned_width, saved.learned_classes
    arrays.require(width <= len(saved.nominal) and n_classes <= saved.n_classes, "its sizes disagree")
    nominal = np.array(saved.nominal[:width], np.bool_)
    nodes = _load_nodes(arrays, saved, nominal)
    cells = _load_cells(arrays, len(nodes), nominal)
    has_block = arrays.take("has_block", np.uint8, (len(nodes), n_classes)) != 0
    blocks = _load_blocks(arrays, int(has_block.sum()), width)
    block_of = np.full(has_block.shape, NONE)
    block_of[has_block] = np.arange(len(blocks))

    model = empty_model(saved.settings)._replace(
        nodes=nodes,
        counts=_load_weights(arrays, "counts", (len(nodes), n_classes)),
        block_of=block_of,
        blocks=blocks,
        cells=cells,
        cell_counts=_load_weights(arrays, "cell_counts", (len(cells), n_classes)),
        scales=arrays.take("scales", np.float64, (statistics.SCALE_ROWS, width)),
        layer=arrays.take("layer", np.float64, (n_classes, layout.SLOPES + width)),
        trust=arrays.take("trust", np.float64, (3,)),
    )
    arrays.require(
        all((np.abs(values) < 1e250).all() for values in (model.scales, model.layer, model.trust))
        and (np.delete(model.scales, statistics.CENTRE, axis=0) >= 0).all(),
        "a scale or a coefficient is invalid",
    )
    _load_windows(arrays, model.windows)
    roots = np.flatnonzero(nodes["parent"] == NONE)
    arrays.require(len(roots) <= (2 if saved.settings.kind == "plastic-a" else 1), "it has too many roots")
    arrays.require((len(roots) > 0) == (n_classes > 0), "its nodes do not fit its classes")
    model.roots[: len(roots)] = roots
    head = model.head[0]
    head["width"], head["n_classes"] = width, n_classes
    for name in _TOTALS:
        head[name] = getattr(saved, name)
    head["n_nodes"], head["n_blocks"], head["n_cells"] = len(nodes), len(blocks), len(cells)
    return indexed(widened(model, saved.nominal, saved.n_classes)), saved.settings


def _load_nodes(arrays: SavedArrays, saved: _Metadata, nominal: NDArray[np.bool_]) -> Records:
    integers = arrays.take("node_integers", np.int64, (len(_NODE_INTEGERS), None))
    floats = arrays.take("node_floats", np.float64, (len(_NODE_FLOATS), integers.shape[1]))
    nodes = np.zeros(integers.shape[1], layout.NODE)
    for name, values in zip(_NODE_INTEGERS + _NODE_FLOATS, (*integers, *floats), strict=True):
        nodes[name] = values
    parent, branch, test, column, events, visited = integers
    arrays.require(np.isfinite(floats).all() and (nodes["observed"] >= 0).all(), "a node is out of range")
    arrays.require(
        ((visited >= 0) & (visited <= saved.clock) & (events >= -statistics.MAX_CODE)).all(),
        "a node's counters are invalid",
    )
    arrays.require(((parent >= NONE) & (parent < np.arange(len(nodes)))).all(), "a node precedes its parent")
    _link_nodes(nodes)
    arrays.require((nodes["depth"] <= saved.settings.max_depth).all(), "it is deeper than its limit")

    is_leaf, is_child = test == LEAF, parent != NONE
    tested = column[~is_leaf]
    arrays.require(
        ((test >= LEAF) & (test <= MULTIWAY) & (is_leaf == (column == NONE))).all()
        and ((tested >= 0) & (tested < len(nominal))).all()
        and (nominal[tested] == (test[~is_leaf] != AT_MOST)).all(),
        "a test does not fit its column",
    )
    parents, branches = parent[is_child], branch[is_child]
    n_children = np.bincount(parents, minlength=len(nodes))
    last_branch = np.where(test[parents] == MULTIWAY, statistics.MAX_CODE, NO)
    arrays.require(
        np.where(test == MULTIWAY, n_children > 0, n_children == 2 * ~is_leaf).all()
        and ((branches >= 0) & (branches <= last_branch)).all()
        and len(np.unique(parents << 32 | branches)) == len(parents),
        "a node's children do not fit its test",
    )
    return nodes


def _load_cells(arrays: SavedArrays, n_nodes: int, nominal: NDArray[np.bool_]) -> Records:
    node, column, code = arrays.take("cells", np.int64, (len(_CELL_INTEGERS), None))
    cells = np.zeros(len(node), layout.CELL)
    if len(cells) == 0:
        return cells
    arrays.require(
        ((node >= 0) & (node < n_nodes) & (column >= 0) & (column < len(nominal))).all()
        and ((code >= NONE) & (code <= statistics.MAX_CODE)).all()
        and nominal[column].all(),
        "a category does not fit its node or column",
    )
    step = np.diff(node * len(nominal) + column, prepend=-1)
    starts = np.flatnonzero(step)
    sizes = np.diff(starts, append=len(cells)) - 1
    arrays.require(
        ((step >= 0) & ((step > 0) == (code == NONE))).all()
        and sizes.all()
        and len(np.unique(np.cumsum(step > 0) << 32 | (code + 1))) == len(cells),
        "its categories are out of order",
    )
    cells["node"], cells["column"], cells["code"] = node, column, code
    cells["next"] = np.arange(1, len(cells) + 1)
    cells["next"][starts + sizes] = NONE
    cells["size"][starts] = sizes
    return cells


def _load_blocks(arrays: SavedArrays, n_blocks: int, width: int) -> Floats:
    blocks = arrays.take("blocks", np.float64, (n_blocks, statistics.BLOCK_ROWS, width))
    extremes = [statistics.LOW, statistics.HIGH]
    arrays.require(
        np.isfinite(np.delete(blocks, extremes, axis=1)).all()
        and (blocks[:, [statistics.WEIGHT, statistics.SQUARES]] >= 0).all()
        and (np.abs(blocks[:, statistics.MEAN]) <= 2 * statistics.MAX_VALUE).all()
        and (blocks[:, statistics.LOW] >= -statistics.MAX_VALUE).all()
        and (blocks[:, statistics.HIGH] <= statistics.MAX_VALUE).all(),
        "a feature's statistics are invalid",
    )
    if width == 0:  # a free block keeps its link in the first column, so there always is one
        blocks = np.zeros((n_blocks, statistics.BLOCK_ROWS, 1))
        blocks[:, extremes, 0] = np.inf, -np.inf
    return blocks


def _load_weights(arrays: SavedArrays, name: str, shape: tuple[int, int]) -> Floats:
    weights = arrays.take(name, np.float64, shape)
    arrays.require(((weights >= 0) & (weights < 1e100)).all(), "a class weight is invalid")
    return weights


def _load_windows(arrays: SavedArrays, windows: Integers) -> None:
    saved = arrays.take("windows", np.int64, (2, None, windows.shape[2]))
    n_levels, lengths = saved.shape[1], saved[:, :, 0]
    arrays.require(
        n_levels <= windows.shape[1]
        and (saved >= 0).all()
        and (lengths <= layout.BUCKETS_PER_LEVEL).all()
        and (saved[:, :, 1:] <= 1 << np.arange(n_levels)[:, None]).all()
        and ((lengths[:, :-1] > 0) | (lengths[:, 1:] == 0)).all(),
        "an error window is invalid",
    )
    windows[:, :n_levels] = saved


@entry
def _list_cells(cells: Records, totals: Integers, order: Integers) -> None:
    position = 0
    for cell in totals:
        while cell != NONE:
            order[position] = cell
            position += 1
            cell = cells[cell].next


@entry
def _link_nodes(nodes: Records) -> None:
    for node in range(len(nodes)):
        parent = nodes[node].parent
        nodes[node].child = nodes[node].sibling = NONE
        nodes[node].depth = 0 if parent == NONE else nodes[parent].depth + 1
    for node in range(len(nodes) - 1, -1, -1):
        parent = nodes[node].parent
        if parent != NONE:
            nodes[node].sibling, nodes[parent].child = nodes[parent].child, node
