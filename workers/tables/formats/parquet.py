"""Parquet files. A row's "line" is its position, from 1."""

from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet
from pyarrow import types

from thalweg.workers.tables.formats.arrow import as_cells, as_numbers, as_words, holds_numbers
from thalweg.workers.tables.layout.header import distinct_names
from thalweg.workers.tables.layout.sample import take_sample
from thalweg.workers.tables.terms import BlockColumn, Grid, Record, TableError, explaining, quote
from thalweg.workers.tables.text.source import Source

_BATCH_CELLS = 250_000
_ROWS_SPELLED_AT_ONCE = 128
_DAMAGE = ("the Parquet data is damaged ({}). Copy the file again.", pa.ArrowException, OSError, ValueError)


def read_parquet(source: Source, warnings: list[str]) -> Grid:
    with explaining(*_DAMAGE):
        file = pyarrow.parquet.ParquetFile(source.seekable(), buffer_size=1 << 16, pre_buffer=False)
        fields = _usable_fields(file.schema_arrow, warnings)
    rows = _Rows(file, [field.name for field in fields])
    names = distinct_names([field.name for field in fields], warnings)
    grid = Grid(names, take_sample(rows), rows, fraction_read=rows.fraction_read, block_reader=lambda: rows)
    for index, field in enumerate(fields):
        if holds_numbers(field.type) or types.is_decimal(field.type):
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
            with explaining(*_DAMAGE):
                columns = self._ahead.slice(0, _ROWS_SPELLED_AT_ONCE).columns
                self._spelled = list(zip(*map(as_cells, columns), strict=True))[::-1]
        cells = list(self._spelled[-1])
        self.skip(1)
        return self.line, cells, "\t".join(cells), None

    def peek(self, wanted: list[tuple[int, bool]], decimal: str | None, rows: int) -> list[BlockColumn]:
        if not self._read_ahead():
            return []
        columns = [(self._ahead[index][:rows], numeric) for index, numeric in wanted]
        # Arrow cannot number the distinct values of a type such as UUID.
        if any(isinstance(column.type, pa.BaseExtensionType) for column, _ in columns):
            return []
        with explaining(*_DAMAGE):
            return [
                (as_numbers(column), None) if numeric and holds_numbers(column.type) else as_words(column)
                for column, numeric in columns
            ]

    def skip(self, rows: int) -> None:
        self.line += rows
        self._ahead = self._ahead.slice(rows)
        del self._spelled[max(0, len(self._spelled) - rows) :]

    def _read_ahead(self) -> bool:
        with explaining(*_DAMAGE):
            while not len(self._ahead):
                if not self._names or (batch := next(self._batches, None)) is None:
                    return False
                self._ahead = batch.select(self._names)
        return True
