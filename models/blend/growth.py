"""Starts a blend's arrays, and enlarges them for new columns, categories, classes and rows."""

import math
import statistics
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend import inputs, layout, memory, network
from thalweg.models.blend.layout import FORESTS, Arrays, Size
from thalweg.models.blend.memory import FIRST_ROWS
from thalweg.models.blend.settings import BlendSettings
from thalweg.models.core.compiled import Floats

_FIRST_CELLS = 4
_UNLIMITED_CELLS = 2**40
_YOUNG_LABELS = 400
_WILD_RANGES = 10
# In a wider row, further columns are seen by their values and their long-run rates alone.
_INPUTS_WITH_CONTEXT = 512
# A node's candidate tests, a new label's weight in a leaf, and the rows that a node inherits from its parent.
_FOR_CLASSES, _FOR_NUMBERS = (8, 1.5, 1.0), (16, 10.0, 0.2)

Spec = tuple[int, int, int]  # an input's kind, column and output


def empty(settings: BlendSettings, is_regression: bool) -> Arrays:
    shapes = layout.shapes(settings, Size(0, 0, 0, 1, FIRST_ROWS), is_regression)
    arrays = {name: np.zeros(shape, kind) for name, (kind, shape) in shapes.items()}
    arrays["head"][0] = 0, is_regression, FIRST_ROWS
    scale = arrays["scale"][0]
    scale["is_median"], scale["coverage"] = settings.statistic == "median", settings.coverage
    scale["miss_rate"] = 1 - settings.coverage
    # Those of a Laplace distribution whose mean error is 1.
    scale["quantiles"] = np.array([1, 0, -1]) * math.log(1 - settings.coverage)
    arrays["random"][0] = settings.seed
    arrays["rings"]["size"], arrays["rings"]["start"] = (
        (FIRST_ROWS, layout.rare_rows(FIRST_ROWS)),
        (0, FIRST_ROWS),
    )
    growing = _FOR_NUMBERS if is_regression else _FOR_CLASSES
    for name, plan in FORESTS.items():
        arrays[f"{name} head"][0] = plan.every, plan.draws, plan.age_offset, *growing, 0, 0
    arrays["weights"][:2, 2 : 2 + network.UNITS] = _random_weights(settings, 0, network.UNITS, network.UNITS)
    return grown(arrays, settings, [], np.empty(0), False, 1)


def most_inputs(settings: BlendSettings, nominal: list[bool], n_outputs: int) -> int:
    """How many these columns can come to have."""
    rated = min(n_outputs, inputs.RATED_CLASSES)
    return min(3 * len(nominal) + (2 * rated - 1) * sum(nominal) + 2 * rated, layout.most_inputs(settings))


def grown(
    old: Arrays, settings: BlendSettings, nominal: list[bool], row: Floats, is_labelled: bool, n_outputs: int
) -> Arrays:
    """Make room for this row, and for so many outputs. `old` is not to be used again."""
    before, head = layout.size_of(old), old["head"][0]
    n_outputs = max(n_outputs, before.outputs)
    is_regression, is_present = bool(head["is_regression"]), np.isfinite(row)
    columns = _resized(old["columns"], (max(before.columns, np.flatnonzero(is_present).max(initial=-1) + 1),))
    missed_before = _update_columns(columns, nominal, row, is_labelled, head["labels"] > 0)
    known = set(old["inputs"][["kind", "column", "output"]].tolist())
    wanted = _specs(columns, [0] if is_regression else _rated(n_outputs))
    new: list[Spec] = []
    for spec in (spec for spec in wanted if spec not in known):
        limit = _INPUTS_WITH_CONTEXT if spec[0] in (inputs.CONTEXT, inputs.RECENT_RATE) else math.inf
        new += [spec] * (before.inputs + len(new) < min(limit, layout.most_inputs(settings)))
    cells = _grown_cells(old["cells"], columns, row if is_labelled else np.empty(0), settings)
    head["most_rows"] = layout.most_rows(settings, before.inputs + len(new), n_outputs)
    is_full = old["rings"]["filled"][memory.ALL] == before.rows
    rows = min(before.rows * (1 + is_full), head["most_rows"])
    size = Size(len(columns), before.inputs + len(new), len(cells), n_outputs, int(rows))
    shapes = layout.shapes(settings, size, is_regression)
    if is_regression and is_full and head["labels"] == FIRST_ROWS:
        _tame_first_labels(old)
    if size.rows != before.rows:
        _move_rows(old, size.rows, shapes["latest"][1][1])
    old["columns"], old["cells"] = columns, cells
    old["weights"] = _with_new_inputs(old["weights"], settings, before.inputs, len(new), head["labels"])
    for name in FORESTS:
        _fit_forest(old, name, shapes[f"{name} leaves"][1])
    arrays = {name: _resized(old[name], shape) for name, (_, shape) in shapes.items()}
    for place, (kind, column, output) in enumerate(new, before.inputs):
        origin = 0 if kind >= inputs.LATEST_LABELS else columns["origin"][column]
        earlier = int(arrays["inputs"]["stamp"][place - 1]) if place else 0
        stamp = zlib.crc32(np.array([kind, column, output, origin], "<f8").tobytes(), earlier) % 2**24
        arrays["inputs"][place] = kind, column, output, 0, stamp, 0, 0
        if column in missed_before and kind in (inputs.MISSING, inputs.CODE):
            arrays["rows"][:, place] = 1 if kind == inputs.MISSING else -1
    return arrays


def _rated(n_classes: int) -> range:
    """Of two classes, one says it all."""
    return range(n_classes == 2, min(n_classes, inputs.RATED_CLASSES)) if n_classes > 1 else range(0)


def _update_columns(
    columns: NDArray[Any], nominal: list[bool], row: Floats, is_labelled: bool, has_rows: bool
) -> set[int]:
    """Return the columns that are new, and that the remembered rows therefore lack."""
    shared = min(len(row), len(columns))
    is_present, is_known = np.isfinite(row[:shared]), columns["is_known"][:shared] > 0
    columns["has_indicator"][:shared] |= is_labelled & is_known & ~is_present
    new = np.flatnonzero(is_present & ~is_known).tolist()
    for place in new:
        column = columns[place]
        column["is_known"], column["is_nominal"], column["has_indicator"] = True, nominal[place], has_rows
        column["origin"], column["most_cells"] = row[place], _UNLIMITED_CELLS
    return set(new)


def _specs(columns: NDArray[Any], rated: Any) -> list[Spec]:
    specs = [(kind, 0, output) for kind in (inputs.LATEST_LABELS, inputs.RECENT_LABELS) for output in rated]
    flags = columns[["is_known", "is_nominal", "has_indicator"]].tolist()
    for column, (is_known, is_nominal, has_indicator) in enumerate(flags):
        if is_nominal:
            specs += [(inputs.CODE, column, 0)]
            specs += [
                (kind, column, output) for kind in (inputs.RATE, inputs.RECENT_RATE) for output in rated
            ]
        elif is_known:
            specs += [(inputs.VALUE, column, 0), (inputs.CONTEXT, column, 0)]
        specs += [(inputs.MISSING, column, 0)] * has_indicator
    return specs


def _grown_cells(
    cells: NDArray[Any], columns: NDArray[Any], row: Floats, settings: BlendSettings
) -> NDArray[Any]:
    """Once the cap is reached, a column's further categories share the cells that it has."""
    room = int(layout.CELLS_SHARE * settings.max_bytes / inputs.CELL.itemsize)
    for place in np.flatnonzero(np.isfinite(row[: len(columns)])).tolist():
        column = columns[place]
        if column["is_nominal"] and row[place] % column["most_cells"] >= column["cells"]:
            added = max(_FIRST_CELLS, 2 ** int(row[place]).bit_length()) - column["cells"]
            if len(cells) + added > room:
                added = max(room - len(cells), 0 if column["cells"] else _FIRST_CELLS)
                column["most_cells"] = column["cells"] + added
            if not column["cells"]:
                column["first_cell"] = len(cells)
            end = column["first_cell"] + column["cells"]
            cells = np.concatenate([cells[:end], np.zeros(added, inputs.CELL), cells[end:]])
            columns["first_cell"][(columns["first_cell"] >= end) & (columns["cells"] > 0)] += added
            column["cells"] += added
    return cells


def _tame_first_labels(arrays: Arrays) -> None:
    """They came before there was a scale by which to tell a wild one."""
    amounts = arrays["amounts"][:FIRST_ROWS]
    low, high = np.sort(amounts)[[2, -3]].tolist()
    tamed = amounts.clip(low - _WILD_RANGES * (high - low), high + _WILD_RANGES * (high - low)).tolist()
    if low < high and tamed != amounts.tolist():
        amounts[:], arrays["cells"][:] = tamed, 0
        arrays["means"][:] = arrays["scale"]["mean"] = statistics.fmean(tamed)
        arrays["scale"]["variance"] = statistics.pvariance(tamed)


def _move_rows(arrays: Arrays, rows: int, n_latest: int) -> None:
    """Lay the rings out anew, each with its newest rows."""
    rings, sources, targets = arrays["rings"], [], []
    for number, (start, size) in enumerate([(0, rows), (rows, layout.rare_rows(rows))]):
        ring = rings[number]
        kept = min(ring["filled"], size)
        sources.append(ring["start"] + (ring["next"] - kept + np.arange(kept)) % ring["size"])
        targets.append(start + np.arange(kept))
        rings[number] = start, size, kept, kept % size
        arrays["counts"][number] = np.bincount(
            arrays["outputs"][sources[-1]], minlength=arrays["counts"].shape[1]
        )
    for name in ("rows", "outputs", "amounts", "tilts"):
        moved = np.zeros((rows + layout.rare_rows(rows), *arrays[name].shape[1:]), arrays[name].dtype)
        moved[np.concatenate(targets)] = arrays[name][np.concatenate(sources)]
        arrays[name] = moved
    latest, labels = arrays["latest"], arrays["head"]["labels"][0]
    numbers = np.arange(max(0, labels - min(n_latest, latest.shape[1])), labels)
    arrays["latest"] = np.zeros((len(latest), n_latest), np.float32)
    arrays["latest"][:, numbers % n_latest] = latest[:, numbers % latest.shape[1]]


def _with_new_inputs(
    weights: NDArray[Any], settings: BlendSettings, known: int, count: int, labels: int
) -> NDArray[Any]:
    """An input that comes late starts with small weights, so that it does not upset what has been learned."""
    added = np.zeros((4, count, network.UNITS), np.float32)
    added[:2] = _random_weights(
        settings, 1 + known, count, (known + count) * (1 if labels < _YOUNG_LABELS else 100)
    )
    return (
        np.concatenate([weights[:, : 2 + known], added, weights[:, 2 + known :]], axis=1)
        if count
        else weights
    )


def _random_weights(settings: BlendSettings, stream: int, rows: int, fan_in: int) -> Floats:
    """NumPy promises the same raw bits in every version, but not the same distributions."""
    bits = np.random.PCG64([settings.seed, stream]).random_raw((rows, network.UNITS))
    weights: Floats = (bits / 2.0**63 - 1) * math.sqrt(3 / max(fan_in, 1))
    return weights


def _fit_forest(arrays: Arrays, name: str, shape: tuple[int, ...]) -> None:
    """Keep the leaves' weights last. A tree that no longer fits becomes one leaf until it is grown again."""
    nodes, leaves = arrays[f"{name} nodes"], arrays[f"{name} leaves"]
    if leaves.shape == shape:
        return
    for tree in np.flatnonzero(
        (~nodes["child"] >= shape[1]).any(axis=1) | (nodes["child"] >= 2 * shape[1] - 2).any(axis=1)
    ):
        leaves[tree, 0] = leaves[tree].sum(axis=0)
        nodes[tree], nodes[tree, 0] = 0, (0, np.inf, ~0)
    sums = _resized(leaves[:, :, :-1], (*shape[:2], shape[2] - 1))
    arrays[f"{name} leaves"] = np.concatenate([sums, _resized(leaves[:, :, -1:], (*shape[:2], 1))], axis=2)


def _resized(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    if array.shape == shape:
        return array
    resized = np.zeros(shape, array.dtype)
    shared = tuple(slice(min(pair)) for pair in zip(array.shape, shape, strict=True))
    resized[shared] = array[shared]
    return resized
