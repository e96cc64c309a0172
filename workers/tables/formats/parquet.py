"""Parquet files. A row's "line" is its position, from 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pyarrow import types

from thalweg.workers.tables.blocks import Block, BlockRequest
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import require_rows, take_sample
from thalweg.workers.tables.terms import Grid, Record, TableError, quote
from thalweg.workers.tables.text.source import Source
from thalweg.workers.tables.values.stored import as_cell

_BATCH_CELLS = 250_000
_ROWS_SPELLED_AT_ONCE = 128


def read_parquet(source: Source, warnings: list[str]) -> Grid:
    with _explaining_failures():
        file = pyarrow.parquet.ParquetFile(source.seekable(), buffer_size=1 << 16, pre_buffer=False)
        fields = _usable_fields(file.schema_arrow, warnings)
    rows = _Rows(file, [field.name for field in fields])
    sample = require_rows(take_sample(rows))
    names = distinct_names([field.name for field in fields], warnings)
    grid = Grid(names, sample, rows, fraction_read=rows.fraction_read, block_reader=lambda: rows)
    for index, field in enumerate(fields):
        if _holds_numbers(field.type) or types.is_decimal(field.type):
            grid.types[index] = "numeric"
        elif not (types.is_temporal(field.type) or types.is_null(field.type)):
            grid.types[index] = "categorical"
    return grid


def _usable_fields(schema: Any, warnings: list[str]) -> list[Any]:
    if len(set(schema.names)) < len(schema):
        raise TableError("two columns have the same name. Rename one of them.")
    index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = []
    for field in schema:
        if types.is_nested(field.type):
            warnings.append(f"Column {quote(field.name)} holds lists or records, so it is left out.")
        elif field.name.startswith("__index_level_") and not types.is_temporal(field.type):
            warnings.append(f"Column {quote(field.name)} holds row names, so it is left out.")
        else:
            fields.append(field)
    # pandas stores its index last, where it would be taken for the label.
    return sorted(fields, key=lambda field: field.name not in index_names)


class _Rows:
    """Gives the rows one by one as records, or many at a time as a `BlockReader`."""

    def __init__(self, file: Any, names: list[str]) -> None:
        self.line = 0
        self._size: int = file.metadata.num_rows
        self._names = names
        rows = max(1, _BATCH_CELLS // (len(names) or 1))
        self._batches = file.iter_batches(rows, columns=names, use_threads=False)
        self._ahead: Any = ()
        self._spelled: list[tuple[str, ...]] = []  # the first rows of `_ahead`, last first

    def fraction_read(self) -> float:
        return self.line / self._size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        if not self._spelled:
            if not self._read_ahead():
                raise StopIteration
            with _explaining_failures():
                columns = self._ahead.slice(0, _ROWS_SPELLED_AT_ONCE).columns
                self._spelled = list(zip(*map(_cells, columns), strict=True))[::-1]
        cells = list(self._spelled[-1])
        self.skip(1)
        return self.line, cells, "\t".join(cells), None

    def peek(self, request: BlockRequest, rows: int) -> Block | None:
        if not self._read_ahead():
            return None
        batch = self._ahead.slice(0, rows)
        # Arrow cannot number the distinct values of a type such as UUID.
        if any(isinstance(batch.column(index).type, pa.BaseExtensionType) for index in request.columns):
            return None
        values = np.zeros((len(request.columns), len(batch)))
        none = np.zeros(0, np.int32)
        places, word_numbers = [none], [none]
        words: list[str] = []
        word_slots: list[int] = []
        with _explaining_failures():
            for slot, (index, numeric) in enumerate(zip(request.columns, request.numeric, strict=True)):
                column = batch.column(index)
                if numeric and _holds_numbers(column.type):
                    values[slot] = _numbers(column)
                    continue
                plain = column.dictionary_decode() if types.is_dictionary(column.type) else column
                coded = plain.dictionary_encode(null_encoding="encode")
                places.append(np.arange(slot, values.size, len(values), dtype=np.int32))
                word_numbers.append(_numbers(coded.indices).astype(np.int32) + len(words))
                words += _cells(coded.dictionary)
                word_slots += [slot] * len(coded.dictionary)
        return Block(values.T.copy(), np.concatenate(places), np.concatenate(word_numbers), words, word_slots)

    def skip(self, rows: int) -> None:
        self.line += rows
        self._ahead = self._ahead.slice(rows)
        del self._spelled[max(0, len(self._spelled) - rows) :]

    def _read_ahead(self) -> bool:
        with _explaining_failures():
            while not len(self._ahead):
                if not self._names or (batch := next(self._batches, None)) is None:
                    return False
                self._ahead = batch.select(self._names)
        return True


def _holds_numbers(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind))


def _numbers(column: Any) -> Any:
    """Nulls become NaN. Arrow's own `to_numpy` would import pandas."""
    column = column.cast(pa.float64(), safe=False)
    numbers = np.frombuffer(column.buffers()[1], np.float64, len(column), 8 * column.offset)
    if not column.null_count:
        return numbers
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return np.where(bits[column.offset : column.offset + len(column)], numbers, np.nan)


def _cells(column: Any) -> list[str]:
    if types.is_duration(column.type):
        column = column.cast(pa.int64())
    elif types.is_temporal(column.type):
        column = column.cast(pa.string())
    return list(map(as_cell, column.to_pylist()))


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TableError(f"the Parquet data is damaged ({quote(str(error))}). Copy the file again.") from None
