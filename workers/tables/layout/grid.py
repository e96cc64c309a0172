"""From rows of cells to a `Grid`: titles, the header, and rows that are empty or do not fit."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from thalweg.workers.tables.layout.header import find_start, name_columns
from thalweg.workers.tables.layout.records import EMPTY_ROW, FILLER
from thalweg.workers.tables.layout.sample import take_sample
from thalweg.workers.tables.terms import Grid, Record, TableError, TableOptions, quote

TOTALS = frozenset(("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum"))


def lay_out(records: Iterator[Record], head: int, options: TableOptions, warnings: list[str]) -> Grid:
    """Work out the layout from the first `head` records, and stream the others."""
    records = _mark_totals(_without_empty_rows(records, warnings))
    first = list(islice(records, head))
    if not first:
        raise TableError("the file is empty. Give one that has rows of data.")
    start, has_header = find_start(first, options, warnings)
    line, cells, _, problem = first[start]
    if has_header and problem:
        raise TableError(f"in the header on line {line}, {problem}. Correct that line.")
    header = cells if has_header else None

    records = chain(first[start + has_header :], records)
    sample = take_sample(records, (index for index, name in enumerate(header or ()) if name.strip(FILLER)))
    if not sample:
        raise TableError(f"no row follows the header on line {line}. If that line is data, pass --no-header.")
    names = name_columns(header, [cells for _, cells, _, _ in sample], warnings)
    sample = list(_mark_misfits(sample, header, len(names)))
    return Grid(names, sample, _mark_misfits(records, header, len(names)), header=header)


def _without_empty_rows(records: Iterable[Record], warnings: list[str]) -> Iterator[Record]:
    skipped = first = 0
    for record in records:
        line, _, text, _ = record
        if text.strip(EMPTY_ROW):
            yield record
        elif text.strip():
            skipped += 1
            first = first or line
    if skipped:
        warnings.append(f"Rows of empty cells are skipped: {skipped:,}, the first on line {first}.")


def _mark_totals(records: Iterator[Record]) -> Iterator[Record]:
    """Mark a last row that starts with "Total", unless an earlier one does too."""
    for record in records:
        line, cells, text, _ = record
        if cells[0] in TOTALS:
            following = next(records, None)
            if following is None:
                yield line, cells, text, "this looks like a row of totals"
            else:
                yield from chain((record, following), records)
            return
        yield record


def _mark_misfits(records: Iterable[Record], header: list[str] | None, width: int) -> Iterator[Record]:
    for record in records:
        line, cells, text, problem = record
        if problem:
            yield record
        elif cells == header:
            yield line, cells, text, "the header is repeated"
        elif len(cells) < width:
            yield line, cells, text, f"expected {width} cells, found {len(cells)}"
        elif len(cells) > width and (extra := " ".join(cells[width:]).strip(FILLER)):
            yield line, cells, text, f"expected {width} cells, found {quote(extra)} after them"
        else:
            yield record
