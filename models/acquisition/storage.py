"""Builds, widens, saves and loads a model's block of bytes."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np

from thalweg.models.acquisition.kernels import layout
from thalweg.models.acquisition.kernels.entries import case_is_sound
from thalweg.models.acquisition.kernels.layout import NONE, RECENT, Model, default_priors
from thalweg.models.acquisition.planning.layout import LEANS
from thalweg.models.acquisition.planning.memory import LONGEST_PAUSE, Memory
from thalweg.models.acquisition.settings import AcquisitionSettings
from thalweg.models.core.compiled import Records
from thalweg.models.core.state import SavedArrays, StateError, pack_state, unpack_state
from thalweg.models.core.values.reading import InputError

# A categorical column's number of categories, or a numeric one's thresholds: () to take them from the data.
# A column of no categories may still become numeric.
Shape = int | tuple[float, ...]

# Every case draws a number for each count, so this bounds its time and its size.
MAX_COUNTS = 1_000_000

_KIND = "UFODT learner"
_FORMAT = 1
_CASE_SIZES = struct.Struct(f"{layout.N_COLUMNS_START}x4q").unpack_from
_CASE_SHAPE = layout.N_COLUMNS_START + 32
_LEARNED = ("size", "n_values", "asked_at", "availability")


class Saved(msgspec.Struct):
    settings: AcquisitionSettings
    shapes: list[Shape]
    n_classes: int
    n_learned: int
    fading: float
    # Of the memory, which only "plan" has:
    n_fitted: int = 0
    room: int = 0
    span: int = 0
    n_unlabelled: int = 0


def new_block(settings: AcquisitionSettings, shapes: Sequence[Shape], n_classes: int) -> bytearray:
    """A model that has learned nothing and has nothing for sale."""
    numeric = np.array([isinstance(shape, tuple) for shape in shapes], bool)
    sampled = np.array([shape == () for shape in shapes], bool)
    sizes = np.array([max(s if isinstance(s, int) else len(s) + 1, 2) for s in shapes], np.int64)
    rooms = np.where(sampled, settings.n_thresholds + 1, sizes)
    n_cells = 1 + int(rooms.sum())
    if n_cells * n_classes > MAX_COUNTS:
        raise InputError(
            "model_too_large",
            f"{n_cells:,} categories and bins for each of {n_classes} classes would pass the limit of "
            f"{MAX_COUNTS:,} counts",
        )
    block = layout.new_model(len(shapes), n_cells, n_classes, settings.n_hypotheses, int(sampled.sum()))
    head = layout.model_head(block)
    # Under "plan" it serves only the cases that were open when the policy changed.
    head["policy"] = layout.EC2 if settings.policy == "plan" else layout.POLICIES.index(settings.policy)
    head["exp3"] = settings.threshold_search == "exp3"
    head["uniform_prior"] = settings.class_prior == "uniform"
    for name in ("confidence", "discount", "exploration", "max_cost", "seed"):
        head[name] = getattr(settings, name)
    model = layout.view_model(block)
    columns = model.columns
    columns["first"], columns["room"], columns["size"] = 1 + rooms.cumsum() - rooms, rooms, sizes
    columns["recent"] = np.where(sampled, (sampled.cumsum() - 1) * RECENT, NONE)
    columns["numeric"], columns["availability"] = numeric, 1.0
    columns["price"] = columns["group_price"] = columns["group"] = NONE
    model.counts[:] = model.priors[:] = default_priors(model)
    for first, shape in zip(columns["first"].tolist(), shapes, strict=True):
        if isinstance(shape, tuple):
            model.cells["cut"][first : first + len(shape)] = shape
    return block


def blank_case(model: Model, is_planned: bool) -> bytearray:
    """A case with hypotheses sees a numeric feature as one bit. A planned case has none."""
    if is_planned:
        return layout.new_case(len(model.columns), 0, 0, 0)
    n_cells = int(np.where(model.columns["numeric"], 2, model.columns["size"]).sum())
    return layout.new_case(len(model.columns), n_cells, len(model.belief), len(model.drawn_classes))


def carry_over(old: Model, new: Model) -> None:
    """Copy what was learned, and the prices, into a model with at least the same columns and classes."""
    for name in ("n_learned", "fading", "frozen"):
        new.head[name] = old.head[name]
    columns, n_classes = new.columns[: len(old.columns)], len(old.belief)
    for name in ("price", "group_price", "group", "n_values", "asked_at", "availability"):
        columns[name] = old.columns[name]
    columns["size"] = np.maximum(columns["size"], old.columns["size"])
    moves = np.repeat(columns["first"] - old.columns["first"], old.columns["room"])
    cells = np.arange(len(old.cells)) + np.append(0, moves)
    # A column that has only now become numeric has learned nothing.
    kept = np.append(True, np.repeat(columns["numeric"] == old.columns["numeric"], old.columns["room"]))
    new.cells[cells[kept]] = old.cells[kept]
    new.counts[cells[kept], :n_classes] = old.counts[kept]
    new.priors[cells[kept], :n_classes] = old.priors[kept]
    sampled = columns["recent"][old.columns["recent"] != NONE] // RECENT
    _as_rings(new)[sampled] = _as_rings(old)


def save(
    model: Model, settings: AcquisitionSettings, shapes: list[Shape], memory: Memory | None, n_unlabelled: int
) -> bytes:
    saved = Saved(
        settings, shapes, len(model.belief), int(model.head["n_learned"]), float(model.head["fading"])
    )
    recent = model.recent[_filled(model)]
    arrays = {name: model.columns[name] for name in _LEARNED}
    arrays |= {"cut": model.cells["cut"], "score": model.cells["score"]}
    arrays |= {"counts": model.counts, "priors": model.priors}
    arrays |= {name: recent[name] for name in ("value", "fading", "label")}
    if memory is not None:
        saved.n_fitted, saved.room, saved.n_unlabelled = memory.n_fitted, memory.room, n_unlabelled
        rows = memory.rows[: memory.n_rows]
        known = np.isfinite(rows)
        arrays |= {"known": np.packbits(known, axis=1), "remembered": rows[known]}
        saved.span, arrays["pulse"] = memory.span, memory.pulse
        arrays |= {"classes": memory.labels[: len(rows)], "times": memory.times[: len(rows)]}
    return pack_state(_KIND, _FORMAT, saved, arrays)


def load(data: bytes) -> tuple[bytearray, Saved, Memory | None]:
    """Kernels check no index, so everything that they use as one is checked here."""
    saved, arrays = unpack_state(data, _KIND, _FORMAT, Saved)
    lengths = [shape if isinstance(shape, int) else len(shape) for shape in saved.shapes]
    _require(all(0 <= length <= layout.MAX_CELLS for length in lengths), "a column has too many cells")
    _require(0 <= saved.n_classes < 2**15 and 0 <= saved.n_learned < 2**62, "its totals are out of range")
    try:
        block = new_block(saved.settings, saved.shapes, saved.n_classes)
    except InputError as error:
        raise StateError(f"the saved {_KIND} is damaged: {error}") from None
    model = layout.view_model(block)
    model.head["n_learned"], model.head["fading"] = saved.n_learned, saved.fading
    columns = model.columns
    for table, names in ((columns, _LEARNED), (model.cells, ("cut", "score"))):
        for name in names:
            table[name] = arrays.take(name, table[name].dtype, table.shape)
    least = np.where(columns["recent"] == NONE, columns["room"], 2)
    fits = (least <= columns["size"]) & (columns["size"] <= columns["room"]) & (columns["n_values"] >= 0)
    fits &= ~columns["numeric"] | (columns["size"] <= layout.MAX_THRESHOLDS + 1)
    _require(fits.all(), "a column does not fit its cells")
    for name in ("counts", "priors"):
        counts = getattr(model, name)
        counts[:] = arrays.take(name, np.float64, counts.shape)
        _require(((counts > 0) & (counts < 1e30)).all(), "a count is not a positive number")
    filled = _filled(model)
    for name in ("value", "fading", "label"):
        model.recent[name][filled] = arrays.take(name, model.recent[name].dtype, (int(filled.sum()),))
    recent = model.recent[filled]
    known = (recent["label"] >= 0) & (recent["label"] < saved.n_classes) & np.isfinite(recent["value"])
    known &= recent["fading"] >= saved.fading
    _require(known.all() and math.isfinite(saved.fading), "a recent value is out of range")
    _require(np.isfinite(model.cells["score"]).all(), "a threshold's score is not a number")
    return block, saved, _load_memory(model, saved, arrays) if saved.settings.policy == "plan" else None


def _load_memory(model: Model, saved: Saved, arrays: SavedArrays) -> Memory:
    labels, columns = arrays.take("classes", np.int64, (None,)), model.columns
    bits = arrays.take("known", np.uint8, (len(labels), -(-len(columns) // 8)))
    known = np.unpackbits(bits, axis=1, count=len(columns)).astype(bool)
    rows = np.full(known.shape, np.nan)
    rows[known] = arrays.take("remembered", np.float64, (int(known.sum()),))
    fits = ~known | (np.isfinite(rows) & (columns["numeric"] | ((rows >= 0) & (rows < columns["size"]))))
    _require(fits.all() and ((labels >= 0) & (labels < saved.n_classes)).all(), "a row is out of range")
    _require(0 <= saved.n_fitted <= len(labels) and 0 < saved.room <= LONGEST_PAUSE, "no fit is due")
    _require(0 <= saved.n_unlabelled < 2**62, "its totals are out of range")
    pulse = arrays.take("pulse", np.float64, (LEANS + saved.n_classes,))
    _require(np.isfinite(pulse).all() and 0 < saved.span < 2**31, "its record of changes is out of range")
    times = arrays.take("times", np.int64, labels.shape)
    return Memory(rows, labels, times, saved.n_fitted, saved.room, saved.span, pulse)


def check_case(model: Model, block: bytearray, awaited: Sequence[int]) -> None:
    _require(len(block) >= layout.VALUES_START, "an open case is truncated")
    sizes = _CASE_SIZES(block)
    limits = (len(model.columns), len(model.cells), len(model.belief), 1000)
    fits = all(0 <= size <= limit for size, limit in zip(sizes, limits, strict=True))
    blank = _blank_of(sizes) if fits else b""
    _require(
        len(block) == len(blank) and block[:_CASE_SHAPE] == blank[:_CASE_SHAPE], "a case has the wrong size"
    )
    if sizes[-1]:
        sound = len(awaited) == 1 and case_is_sound(block, awaited[0])
    else:
        case = layout.view_case(block)
        listed = sorted(case.slots["first"][: max(case.head["n_known"], 0)].tolist())
        sound = listed == np.flatnonzero(case.slots["size"]).tolist() and len(listed) == case.head["n_known"]
        sound = sound and all(0 <= column < sizes[0] for column in awaited)
        sound = sound and bool(np.isfinite(case.values[listed]).all())
    _require(sound, "an open case contradicts itself")


@lru_cache(16)
def _blank_of(sizes: tuple[int, ...]) -> bytes:
    return bytes(layout.new_case(*sizes))


def _as_rings(model: Model) -> Records:
    return model.recent.reshape(-1, RECENT)


def _filled(model: Model) -> Records:
    n_values = model.columns["n_values"][model.columns["recent"] != NONE]
    filled: Records = (np.arange(RECENT) < n_values[:, None]).reshape(-1)
    return filled


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise StateError(f"the saved {_KIND} is damaged: {fault}")
