"""The arrays that a blend keeps: their shapes within its cap, and how the kernels are given them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend import (
    boosting,
    forest,
    inputs,
    memory,
    mixer,
    neighbours,
    network,
    quantities,
    stream,
)
from thalweg.models.blend.settings import BlendSettings
from thalweg.models.core.state import SavedArrays

Arrays = dict[str, NDArray[Any]]

# The parts of `max_bytes`.
TREE_SHARE, CELLS_SHARE = 0.25, 0.08
_ROWS_SHARE, _FORESTS_SHARE, _NETWORK_SHARE, _NEIGHBOURS_SHARE = 0.35, 0.15, 0.12, 0.04
_ROWS_FOR_A_RARE_ONE = 8
_DRAWS_FOR_A_LEAF = 3
_NETWORK_ROW_BYTES = 5 * 4 * network.UNITS
_SCRATCH_TREES = 4  # Growing a tree takes as much room as keeping this many.


class ForestPlan(NamedTuple):
    trees: int
    every: int  # labels
    draws: int
    age_offset: int


FORESTS = {"long": ForestPlan(20, 500, 10_000, 0), "recent": ForestPlan(16, 250, 4000, 300)}


class Size(NamedTuple):
    """What all the shapes follow from."""

    columns: int
    inputs: int
    cells: int
    outputs: int
    rows: int


def most_inputs(settings: BlendSettings) -> int:
    return int(_NETWORK_SHARE * settings.max_bytes / _NETWORK_ROW_BYTES)


def most_rows(settings: BlendSettings, n_inputs: int, n_outputs: int) -> int:
    """The rows give way to the network's outputs, of which every class needs one."""
    fitting = (
        (_ROWS_SHARE * settings.max_bytes - n_outputs * _NETWORK_ROW_BYTES)
        / (4 * n_inputs + 12)
        / (1 + 1 / _ROWS_FOR_A_RARE_ONE)
    )
    return min(settings.max_rows, max(int(fitting), memory.FIRST_ROWS))


def rare_rows(rows: int) -> int:
    return rows // _ROWS_FOR_A_RARE_ONE


def size_of(arrays: Arrays) -> Size:
    lengths = (len(arrays[name]) for name in ("columns", "inputs", "cells"))
    return Size(*lengths, arrays["counts"].shape[1], int(arrays["rings"]["size"][memory.ALL]))  # type: ignore[call-arg]


def shapes(
    settings: BlendSettings, size: Size, is_regression: bool
) -> dict[str, tuple[Any, tuple[int, ...]]]:
    """The slowly changing arrays come first, so that their bytes stay where the last snapshot has them."""
    held = size.rows + rare_rows(size.rows)
    compared = min(size.inputs, int(_NEIGHBOURS_SHARE * settings.max_bytes / 4 / neighbours.ROWS))
    found: dict[str, tuple[Any, tuple[int, ...]]] = {
        "rows": (np.float32, (held, size.inputs)),
        "outputs": (np.int32, (held,)),
        "amounts": (np.float32, (held,)),
        "tilts": (np.float32, (held,)),
    }
    leaf_bytes = 2 * forest.NODE.itemsize + 4 * (size.outputs + 1)
    tree_bytes = (
        _FORESTS_SHARE * settings.max_bytes / (sum(plan.trees for plan in FORESTS.values()) + _SCRATCH_TREES)
    )
    for name, plan in FORESTS.items():
        leaves = max(
            1, min(min(plan.draws, 2 * size.rows) // _DRAWS_FOR_A_LEAF, int(tree_bytes / leaf_bytes))
        )
        found[f"{name} nodes"] = forest.NODE, (plan.trees, 2 * leaves - 1)
        found[f"{name} leaves"] = np.float32, (plan.trees, leaves, size.outputs + 1)
        found[f"{name} head"] = forest.HEAD, (1,)
    boosted = boosting.TREES * (size.outputs == 2), boosting.LEAVES
    return found | {
        "boosted tests": (boosting.TEST, boosted),
        "boosted leaves": (np.float32, boosted),
        "boosted head": (boosting.HEAD, (1,)),
        "cells": (inputs.CELL, (size.cells,)),
        "latest": (np.float32, (compared, min(neighbours.ROWS, size.rows))),
        "weights": (
            np.float32,
            (4, 2 + size.inputs + network.UNITS + size.outputs + is_regression, network.UNITS),
        ),
        "inputs": (inputs.INPUT, (size.inputs,)),
        "columns": (inputs.COLUMN, (size.columns,)),
        "gains": (np.float64, (size.inputs,)),
        "means": (np.float64, (3, size.outputs)),
        "counts": (np.int64, (2, size.outputs)),
        "rings": (memory.RING, (2,)),
        "random": (np.uint64, (1,)),
        "mix": (np.float64, (len(mixer.EXPERTS),)),
        "mixer head": (mixer.HEAD, (1,)),
        "scale": (quantities.SCALE, (1,)),
        "head": (stream.HEAD, (1,)),
    }


def as_state(arrays: Arrays) -> stream.State:
    """Add the scratch space, in which nothing outlasts a row."""
    size, kinds = size_of(arrays), arrays["inputs"]["kind"]
    n_results = size.outputs + int(arrays["head"]["is_regression"][0])
    timeless, lasting = (
        np.flatnonzero(kinds < end).astype(np.int32) for end in (inputs.RECENT_RATE, inputs.CONTEXT)
    )
    long_forest, recent_forest = (
        forest.Forest(arrays[f"{name} head"], arrays[f"{name} nodes"], arrays[f"{name} leaves"], choices)
        for name, choices in zip(FORESTS, (lasting, np.arange(size.inputs, dtype=np.int32)), strict=True)
    )
    n_nodes = max(long_forest.nodes.shape[1], recent_forest.nodes.shape[1])
    n_boosted = min(boosting.DRAWS, rare_rows(size.rows)) * (size.outputs == 2)
    return stream.State(
        head=arrays["head"],
        inputs=inputs.Inputs(arrays["inputs"], arrays["columns"], arrays["cells"], arrays["means"]),
        memory=memory.Memory(*(arrays[name] for name in memory.Memory._fields)),
        long_forest=long_forest,
        recent_forest=recent_forest,
        network=network.Network(
            weights=arrays["weights"],
            gradient=np.zeros(arrays["weights"].shape[1:], np.float32),
            backward=np.zeros((network.UNITS, network.UNITS), np.float32),
            units=np.zeros((4, network.UNITS), np.float32),
            scaled=np.zeros(size.inputs, np.float32),
            scales=np.zeros((2, size.inputs), np.float32),
            outputs=np.zeros(n_results),
            drawn=np.zeros(network.STEP_ROWS, np.int32),
        ),
        neighbours=neighbours.Neighbours(
            columns=arrays["latest"],
            choices=timeless[: len(arrays["latest"])].copy(),
            distances=np.zeros(arrays["latest"].shape[1], np.float32),
            nearest=np.zeros(neighbours.VOTES, np.int32),
            weighted_scales=np.zeros(size.inputs, np.float32),
        ),
        booster=boosting.Booster(
            head=arrays["boosted head"],
            tests=arrays["boosted tests"],
            leaves=arrays["boosted leaves"],
            candidates=np.zeros(boosting.CANDIDATES, np.int32),
            drawn=np.zeros((n_boosted, 2), np.int32),
            slopes=np.zeros((n_boosted, 2)),
            cuts=np.zeros((boosting.CANDIDATES, boosting.BINS), np.float32),
            bins=np.zeros((boosting.CANDIDATES, n_boosted), np.uint8),
            sums=np.zeros((boosting.LEAVES // 2, boosting.BINS, 2)),
            best=np.zeros((boosting.LEAVES // 2, 3)),
        ),
        mixer=mixer.Mixer(
            head=arrays["mixer head"],
            weights=arrays["mix"],
            opinions=np.zeros((mixer.BASE + 1, size.outputs)),
            mixed=np.zeros(size.outputs),
            slopes=np.zeros(mixer.BASE),
        ),
        gains=arrays["gains"],
        scratch=forest.Scratch(
            drawn=np.zeros(min(2 * size.rows, max(plan.draws for plan in FORESTS.values())), np.int32),
            spans=np.zeros((n_nodes, 2), np.int32),
            sums=np.zeros((n_nodes, size.outputs + 1)),
            sides=np.zeros((2, size.outputs)),
            boosts=np.zeros(size.outputs),
            reached=np.zeros(max(plan.trees for plan in FORESTS.values()), np.int32),
            favourites=np.zeros(256, np.int32),
        ),
        row=np.zeros(size.inputs + 1, np.float32)[
            :-1
        ],  # A leaf reads the first input, even if there is none.
        scale=arrays["scale"],
        kept=np.zeros(quantities.KEPT),
    )


def as_bytes(arrays: Arrays) -> Arrays:
    """The container names a plain type only, so records go as their bytes."""
    return {name: array.view(np.uint8) if array.dtype.names else array for name, array in arrays.items()}


def load(saved: SavedArrays, settings: BlendSettings, size: Size, is_regression: bool) -> Arrays:
    """The kernels check no index, so this checks all that they follow."""
    arrays: Arrays = {}
    for name, (kind, shape) in shapes(settings, size, is_regression).items():
        dtype = np.dtype(kind)
        stored = (np.uint8, (*shape[:-1], shape[-1] * dtype.itemsize)) if dtype.names else (dtype, shape)
        arrays[name] = saved.take(name, *stored).view(dtype)
    specs, columns, rings = arrays["inputs"], arrays["columns"], arrays["rings"]
    ranges = [
        (arrays["outputs"], size.outputs),
        (specs["output"], min(size.outputs, inputs.RATED_CLASSES)),
        (specs["column"], max(size.columns, 1)),
        (columns["first_cell"] + columns["cells"], size.cells + 1),
        (arrays["boosted tests"]["input"], max(size.inputs, 1)),
        (arrays["boosted head"]["grown"], np.inf),
        (rings["next"], rings["size"]),
        (rings["filled"], rings["size"] + 1),
        (rings["start"] + rings["size"], len(arrays["rows"]) + 1),
    ]
    for name in FORESTS:
        nodes, n_leaves = arrays[f"{name} nodes"], arrays[f"{name} leaves"].shape[1]
        ranges += [
            (nodes["input"], max(size.inputs, 1)),
            (nodes["child"] + n_leaves, n_leaves + max(nodes.shape[1] - 1, 1)),
        ]
    saved.require(
        all(((values >= 0) & (values < end)).all() for values, end in ranges), "an index is out of range"
    )
    return arrays
