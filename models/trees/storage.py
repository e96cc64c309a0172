"""Allocating and enlarging a model's arrays, which the kernels cannot do."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.trees.learning.correction import INITIAL_TRUST
from thalweg.models.trees.settings import TreeSettings
from thalweg.models.trees.structure import layout, statistics
from thalweg.models.trees.structure.categories import index_cells
from thalweg.models.trees.structure.layout import NONE, Model


def empty_model(settings: TreeSettings) -> Model:
    """A model without columns, classes or nodes."""
    levels = layout.WINDOW_LEVELS if settings.kind == "plastic-a" else 0
    return Model(
        head=_as_head(_first_head(settings)),
        roots=np.full(2, NONE),
        nominal=np.zeros(0, np.bool_),
        nodes=np.zeros(0, layout.NODE),
        counts=np.zeros((0, 0)),
        block_of=np.full((0, 0), NONE),
        blocks=np.zeros((0, statistics.BLOCK_ROWS, 1)),
        cells=np.zeros(0, layout.CELL),
        cell_counts=np.zeros((0, 0)),
        buckets=np.full(1, NONE),
        scales=np.zeros((statistics.SCALE_ROWS, 0)),
        layer=np.zeros((0, layout.SLOPES)),
        trust=np.array([INITIAL_TRUST, 0.0, 0.0]),
        windows=np.zeros((2, levels, 2 + layout.BUCKETS_PER_LEVEL), np.int64),
        by_column=np.zeros((layout.COLUMN_ROWS, 0)),
        by_class=np.zeros((layout.CLASS_ROWS, 0)),
    )


def widened(model: Model, nominal: Sequence[bool], n_classes: int) -> Model:
    """The same model with further columns and classes."""
    width = len(nominal)
    blocks = model.blocks
    if width > blocks.shape[-1]:
        blocks = _padded(blocks, width, -1)
        blocks[:, statistics.LOW, model.blocks.shape[-1] :] = np.inf
        blocks[:, statistics.HIGH, model.blocks.shape[-1] :] = -np.inf
    return model._replace(
        nominal=np.array(nominal, np.bool_),
        counts=_padded(model.counts, n_classes, -1),
        block_of=_padded(model.block_of, n_classes, -1, NONE),
        blocks=blocks,
        cell_counts=_padded(model.cell_counts, n_classes, -1),
        scales=_padded(model.scales, width, -1),
        layer=_padded(_padded(model.layer, layout.SLOPES + width, -1), n_classes, 0),
        by_column=_padded(model.by_column, width, -1),
        by_class=_padded(model.by_class, n_classes, -1),
    )


def with_room(model: Model) -> Model:
    """The same model with the free slots that a kernel has asked for."""
    heads = _as_head(model.head.tobytes())  # if memory runs out halfway, the old model must still be whole
    head = heads[0]
    if new := _new_slots(len(model.nodes), head["n_nodes"] + head["wanted_nodes"]):
        nodes = _padded(model.nodes, new.stop, 0)
        head["free_node"] = _chain(nodes["sibling"], new, head["free_node"])
        model = model._replace(
            nodes=nodes,
            counts=_padded(model.counts, new.stop, 0),
            block_of=_padded(model.block_of, new.stop, 0, NONE),
        )
    if new := _new_slots(len(model.blocks), head["n_blocks"] + head["wanted_blocks"]):
        blocks = _padded(model.blocks, new.stop, 0)
        head["free_block"] = _chain(blocks[:, 0, 0], new, head["free_block"])
        model = model._replace(blocks=blocks)
    if new := _new_slots(len(model.cells), head["n_cells"] + head["wanted_cells"]):
        cells = _padded(model.cells, new.stop, 0)
        cells["node"][new.start :] = NONE
        head["free_cell"] = _chain(cells["next"], new, head["free_cell"])
        model = indexed(model._replace(cells=cells, cell_counts=_padded(model.cell_counts, new.stop, 0)))
    head["wanted_nodes"] = head["wanted_blocks"] = head["wanted_cells"] = 0
    return model._replace(head=heads)


def abandon_row(model: Model) -> None:
    """Withdraw what a stopped kernel has asked for. The current row stays learned as far as it got."""
    head = model.head[0]
    head["row_begun"] = head["wanted_nodes"] = head["wanted_blocks"] = head["wanted_cells"] = 0
    head["due_node"] = NONE


def indexed(model: Model) -> Model:
    """The same model with a hash table that fits its cells."""
    buckets = np.full(1 << len(model.cells).bit_length(), NONE)
    index_cells(model.cells, buckets)
    return model._replace(buckets=buckets)


@lru_cache(maxsize=64)
def _first_head(settings: TreeSettings) -> bytes:
    head = np.zeros(1, layout.HEAD)
    for name in set(settings.__struct_fields__) - {"kind", "leaves"}:
        head[name] = getattr(settings, name)
    head["kind"] = layout.KINDS.index(settings.kind)
    head["adaptive"] = settings.leaves == "adaptive"
    head["free_node"] = head["free_block"] = head["free_cell"] = head["due_node"] = NONE
    return head.tobytes()


def _as_head(data: bytes) -> NDArray[Any]:
    """NumPy would copy a record field by field."""
    head = np.empty(1, layout.HEAD)
    head.view(np.uint8).data[:] = data
    return head


def _new_slots(capacity: int, needed: int) -> range:
    return range(capacity, needed + needed // 4 + 2 if needed > capacity else capacity)


def _chain(links: NDArray[Any], slots: range, first_free: int) -> int:
    links[slots.start :] = np.arange(slots.start + 1, slots.stop + 1)
    links[-1] = first_free
    return slots.start


def _padded(array: NDArray[Any], length: int, axis: int, fill: int = 0) -> NDArray[Any]:
    if array.shape[axis] == length:
        return array
    shape = list(array.shape)
    shape[axis] = length
    padded = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    if array.size:
        padded[tuple(map(slice, array.shape))] = array
    return padded
