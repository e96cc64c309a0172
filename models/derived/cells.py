"""An entity's history: one array of cells in order of time, each of which belongs to a series.

A series is one thing that is followed, such as the amounts, and it serves every window on that thing.
A cell starts as one event. When a series gets crowded, its cells are merged into slices of time.
"""

import math
import struct
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from thalweg.models.core.compiled import Records, kernel_with
from thalweg.models.core.views import for_both, view

# `spread` is the sum of squared deviations. A series of distinct values uses the fields otherwise: `total`
# is the value's hash, `spread` the zero bits that end it, and `least` the time at which the value next came.
CELL = np.dtype(
    [("time", "<f8"), ("series", "<u4"), ("count", "<u4")]
    + [(name, "<f8") for name in ("total", "spread", "least", "greatest")]
)
CELL_BYTES = CELL.itemsize
EXACT_CELLS = 256  # A series with no more is left as it is.
LEVELS = 32

pack_cell = struct.Struct("<dIIdddd").pack


def distinct_cell(time: float, series: int, text: str) -> bytes:
    digest = xxh3_64_intdigest(text.encode()) >> 11 | 1 << 52  # A double holds it exactly.
    return pack_cell(time, series, 1, digest, min((digest & -digest).bit_length(), LEVELS) - 1, math.inf, 0.0)


# A view of the bytes is an array that no caller has passed in, which numba allows only with its runtime.
entry = kernel_with(no_cfunc_wrapper=True)


@for_both
def cells_in(history: bytearray) -> Any:
    return view(history, 0, CELL, (len(history) // CELL_BYTES,))


@entry
def settle(history: bytearray, added: int, series: Records) -> None:
    """Move the cells that were appended to their places in time, and link each to its value's others."""
    cells = cells_in(history)
    for place in range(len(cells) - added, len(cells)):
        while place > 0 and cells[place - 1].time > cells[place].time:
            for byte in range(place * CELL_BYTES, (place + 1) * CELL_BYTES):
                history[byte], history[byte - CELL_BYTES] = history[byte - CELL_BYTES], history[byte]
            place -= 1
        new = cells[place]
        if not series[new.series].is_distinct:
            continue
        for other in range(len(cells) - 1, -1, -1):
            same = cells[other]
            if other != place and same.total == new.total and same.series == new.series:
                if other < place:
                    same.least = new.time
                    break
                new.least = same.time
