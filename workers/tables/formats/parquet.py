"""Parquet files. A row's "line" is its position, from 1."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray
from pyarrow import types

from thalweg.models.core.values.reading import MAX_ARRAY_LENGTH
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
        widths = _array_widths(file)
        fields = _usable_fields(file.schema_arrow, widths, warnings)
    rows = _Rows(file, [field.name for field in fields if field.name not in widths], widths)
    # These come first, since the last column is the label unless a flag says otherwise.
    items = [pa.field(f"{name}.{n}", pa.float64()) for name, width in widths.items() for n in range(width)]
    fields = items + [field for field in fields if field.name not in widths]
    names = distinct_names([field.name for field in fields], warnings)
    grid = Grid(names, take_sample(rows), rows, fraction_read=rows.fraction_read, block_reader=lambda: rows)
    for index, field in enumerate(fields):
        if holds_numbers(field.type) or types.is_decimal(field.type):
            grid.types[index] = "numeric"
        elif not (types.is_temporal(field.type) or types.is_null(field.type)):
            grid.types[index] = "categorical"
    return grid


def _array_widths(file: Any) -> dict[str, int]:
    """The greatest length of each column of short lists of numbers."""
    widths = {}
    for field in file.schema_arrow:
        is_list = isinstance(field.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if is_list and holds_numbers(field.type.value_type):
            batches = file.iter_batches(
                _BATCH_CELLS // MAX_ARRAY_LENGTH, columns=[field.name], use_threads=False
            )
            width = max((int(_lengths(batch[field.name]).max(initial=0)) for batch in batches), default=0)
            if 0 < width <= MAX_ARRAY_LENGTH:
                widths[field.name] = width
    return widths


def _lengths(lists: Any) -> NDArray[np.int64]:
    return np.nan_to_num(as_numbers(lists.value_lengths())).astype(np.int64)


def _items(lists: Any, width: int) -> list[Any]:
    """A column for each place, in which NaN stands where a list is too short."""
    lengths = _lengths(lists)
    items = np.full((len(lists), width), np.nan)
    if lengths.any():
        items[np.arange(width) < lengths[:, None]] = as_numbers(lists.flatten())
    return [pa.array(column) for column in items.T]


def _usable_fields(schema: Any, widths: dict[str, int], warnings: list[str]) -> list[Any]:
    if len(set(schema.names)) < len(schema):
        raise TableError("two columns have the same name. Rename one of them.")
    index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    fields = []
    for field in schema:
        if types.is_nested(field.type) and field.name not in widths:
            warnings.append(
                f"Column {quote(field.name)} holds lists or records, so it is left out. "
                f"Only a list of up to {MAX_ARRAY_LENGTH:,} numbers becomes features."
            )
        elif field.name.startswith("__index_level_") and not types.is_temporal(field.type):
            warnings.append(f"Column {quote(field.name)} holds row names, so it is left out.")
        else:
            fields.append(field)
    # pandas stores its index last, where it would be taken for the label.
    return sorted(fields, key=lambda field: field.name not in index_names)


class _Rows:
    """Gives the rows one by one as records, or many at a time as a `BlockReader`."""

    def __init__(self, file: Any, names: list[str], widths: dict[str, int]) -> None:
        self.line = 0
        self._size: int = file.metadata.num_rows
        self._names, self._widths = names, widths
        rows = max(1, _BATCH_CELLS // (len(names) + sum(widths.values()) or 1))
        self._batches = file.iter_batches(rows, columns=[*names, *widths], use_threads=False)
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
                if not (self._names or self._widths) or (batch := next(self._batches, None)) is None:
                    return False
                columns = [it for name, width in self._widths.items() for it in _items(batch[name], width)]
                columns += batch.select(self._names).columns
                self._ahead = pa.record_batch(columns, list(map(str, range(len(columns)))))
        return True
