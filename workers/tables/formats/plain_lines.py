"""Hands runs of plain lines to Arrow's CSV reader, and stops at any line that needs judgement."""

import csv
import re
from contextlib import suppress
from itertools import takewhile
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from thalweg.models.core.values.written import MISSING
from thalweg.workers.tables.formats.arrow import as_numbers, as_words
from thalweg.workers.tables.layout.grid import TOTALS
from thalweg.workers.tables.layout.records import EMPTY_ROW
from thalweg.workers.tables.terms import BlockColumn, Grid
from thalweg.workers.tables.text.lines import Lines


class PlainLines:
    """A `BlockReader` for delimited text."""

    def __init__(self, lines: Lines, separator: str, grid: Grid) -> None:
        self._lines = lines
        self._separator = separator
        self.skip = lines.skip
        width = max(len(grid.names), mode(len(cells) for _, cells, _, _ in grid.sample))
        self._names = list(map(str, range(width)))
        first_cells = "|".join(re.escape(cell.strip()) for cell in [*TOTALS, *(grid.header or ())[:1]])
        mark = re.escape(separator)
        self._is_plain = re.compile(
            rf"(?![{re.escape(EMPTY_ROW)}]*+$)"  # neither an empty row,
            rf'(?!"?\s*(?:{first_cells})\s*"?(?:{mark}|$))'  # nor totals, nor the header once more
            rf"(?=.{{0,{csv.field_size_limit()}}}+$)"
            rf'[^"]*+(?:(?<![^{mark}])"[^"]*+"(?![^{mark}\n])[^"]*+)*+'  # quotes only around whole cells
            rf"(?<={mark * (width - len(grid.names))}\n)"  # nothing in the cells beyond the last column
        ).fullmatch

    @property
    def line(self) -> int:
        return self._lines.number

    def peek(self, wanted: list[tuple[int, bool]], decimal: str | None, rows: int) -> list[BlockColumn]:
        text = "".join(takewhile(self._is_plain, self._lines.peek(rows))).encode()
        if not text:
            return []
        misfits: list[int] = []

        def note_misfit(row: Any) -> str:
            misfits.append(row.number - 1)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=self._separator, invalid_row_handler=note_misfit),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.string()),
                null_values=MISSING,
                strings_can_be_null=True,
            ),
        ).slice(0, min(misfits, default=rows))
        if not len(table):
            return []
        columns = table.combine_chunks().to_batches()[0]
        return [_read(columns[index], numeric, decimal) for index, numeric in wanted]


def _read(column: Any, numeric: bool, decimal: str | None) -> BlockColumn:
    """A column with anything but finite numbers in Python's notation is left to the readers of cells."""
    if numeric:
        spelled = column
        if decimal == ",":
            # A point marks thousands here, so it must not pass for a decimal mark.
            for old, new in (".", "_"), (",", "."):
                spelled = pyarrow.compute.replace_substring(spelled, old, new)
        with suppress(pa.ArrowInvalid):
            numbers = as_numbers(spelled)
            if np.isfinite(numbers).sum() + column.null_count == len(column):
                return numbers, None
    return as_words(column)
