"""Arrow's columns as cells or as parts of a `Block`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from thalweg.workers.tables.terms import BlockColumn
from thalweg.workers.tables.values.stored import as_cell


def holds_numbers(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind))


def as_cells(column: Any) -> list[str]:
    if types.is_duration(column.type):
        column = column.cast(pa.int64())
    elif types.is_temporal(column.type):
        column = column.cast(pa.string())
    return list(map(as_cell, column.to_pylist()))


def as_numbers(column: Any) -> NDArray[np.float64]:
    """Nulls become NaN. The column's own `to_numpy` would import pandas."""
    batch = pa.record_batch([column.cast(pa.float64(), safe=False)], ["numbers"])
    return np.ravel(batch.to_tensor(null_to_nan=True).to_numpy())


def as_words(column: Any) -> BlockColumn:
    plain = column.dictionary_decode() if types.is_dictionary(column.type) else column
    coded = plain.dictionary_encode(null_encoding="encode")
    return np.from_dlpack(coded.indices), as_cells(coded.dictionary)
