"""One sheet of an xlsx workbook. Its layout is worked out like that of a CSV file."""

import warnings as python_warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import openpyxl

from thalweg.workers.tables.layout.grid import lay_out
from thalweg.workers.tables.layout.sample import SAMPLE_ROWS
from thalweg.workers.tables.terms import Grid, Record, TableError, TableOptions, explaining, quote
from thalweg.workers.tables.text.source import Source
from thalweg.workers.tables.values.stored import as_cell

_DAMAGED = "the workbook is damaged ({}). Save it again as xlsx."
_HEAD_ROWS = 200
# All but the sheets, and so the workbook's distinct texts, is held in memory.
_MAX_HELD_BYTES = 200_000_000


def read_workbook(source: Source, options: TableOptions, warnings: list[str]) -> Grid:
    file = source.seekable()
    with _explaining_failures():
        _check_archive(file)
        book = source.keep_open(closing(openpyxl.load_workbook(file, read_only=True, data_only=True)))
    sizes = {sheet.title: sheet.max_row for sheet in book.worksheets}
    for sheet in book.worksheets:
        # Some programs state a wrong size, which would cut rows off.
        sheet.reset_dimensions()
    sheet = _choose_sheet(book.worksheets, options.sheet, warnings)
    rows = _rows(sheet)
    head = list(islice(rows, SAMPLE_ROWS))
    width = max((len(cells) for _, cells in head), default=0)
    reached = 0

    def records() -> Iterator[Record]:
        nonlocal reached
        for reached, cells in chain(head, rows):
            yield reached, cells + [""] * (width - len(cells)), "\t".join(cells), None

    size = sizes[sheet.title] or 0
    grid = lay_out(records(), _HEAD_ROWS, options, warnings)
    return replace(grid, fraction_read=lambda: reached / size if size >= reached else 0.0)


def _check_archive(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if not any(member.filename.startswith("xl/") for member in members):
        raise TableError("this is a zip archive, and no xlsx workbook. Unpack it, or save it as xlsx.")
    held = (member for member in members if not member.filename.startswith(("xl/worksheets/", "xl/media/")))
    if sum(member.file_size for member in held) > _MAX_HELD_BYTES:
        raise TableError(f"the workbook's texts pass {_MAX_HELD_BYTES:,} bytes. Save the sheet as CSV.")


def _choose_sheet(sheets: list[Any], wanted: str | None, warnings: list[str]) -> Any:
    """Without a name, take the visible sheet whose first rows hold most cells, since others may be notes."""
    titles = ", ".join(quote(sheet.title) for sheet in sheets)
    if wanted is not None:
        for sheet in sheets:
            if sheet.title.casefold() == wanted.casefold():
                return sheet
        raise TableError(f"--sheet {wanted!r} names no sheet; the workbook has {titles}. Choose one of them.")
    filled = {
        sheet: cells
        for sheet in sheets
        if (cells := sum(sum(map(bool, cells)) for _, cells in islice(_rows(sheet), _HEAD_ROWS)))
    }
    if not filled:
        raise TableError("the workbook is empty. Give one that has rows of data.")
    chosen = max(filled, key=lambda sheet: (sheet.sheet_state == "visible", filled[sheet]))
    if len(filled) > 1:
        warnings.append(f"Of the sheets {titles}, {quote(chosen.title)} is read. For another, pass --sheet.")
    return chosen


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that hold anything, each with its number in the sheet."""
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    while True:
        with _explaining_failures():
            taken = list(islice(rows, _HEAD_ROWS))
        if not taken:
            return
        for number, values in taken:
            cells = list(map(as_cell, values))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells


@contextmanager
def _explaining_failures() -> Iterator[None]:
    # The library has no error type of its own, and warns of styles that it would lose in saving.
    with explaining(_DAMAGED, Exception), python_warnings.catch_warnings(action="ignore"):
        yield
