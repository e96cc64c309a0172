"""CSV and its relatives, from lines to a `Grid`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from thalweg.cli.tables.cells import is_absent
from thalweg.cli.tables.header import find_start, name_columns
from thalweg.cli.tables.records import EMPTY_ROW, FILLER, detect_separator, named_separator, split_records
from thalweg.cli.tables.terms import Grid, Record, TableError, TableOptions, quote

_MAX_LAYOUT_LINES = 200
_MAX_LAYOUT_CHARACTERS = 100_000
_SAMPLE_ROWS = 1_000
_MAX_SAMPLE_CELLS = 500_000
_TOTALS = frozenset(("Total", "TOTAL", "total", "Totals", "Grand Total", "Sum"))


def read_delimited(lines: Iterator[tuple[int, str]], options: TableOptions, warnings: list[str]) -> Grid:
    """Work out the layout from the first lines, and stream the others."""
    head = _take_head(lines)
    separator = None if options.separator is None else named_separator(options.separator)
    # Excel's way of declaring the separator.
    if head and (declared := re.fullmatch(r'(?i)"?sep=([^"\n])"?\s*', head[0][1])):
        separator = separator or declared[1]
        del head[0]
    separator = separator or detect_separator(head)
    records = _mark_totals(_without_empty_rows(split_records(chain(head, lines), separator), warnings))

    first = list(islice(records, len(head) + 1))
    if not first:
        raise TableError("the file is empty. Give one that has rows of data.")
    start, has_header = find_start(first, options, warnings)
    line, cells, _, problem = first[start]
    if has_header and problem:
        raise TableError(f"in the header on line {line}, {problem}. Correct that line.")
    header = cells if has_header else None

    records = chain(first[start + has_header :], records)
    sample = _take_sample(records, header)
    if not sample:
        raise TableError(f"no row follows the header on line {line}. If that line is data, pass --no-header.")
    names = name_columns(header, [cells for _, cells, _, _ in sample], warnings)
    sample = list(_mark_misfits(sample, header, len(names)))
    return Grid(names, sample, _mark_misfits(records, header, len(names)), separator)


def _take_head(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    """Take the lines that settle the layout: fewer of a wide file, to open it quickly."""
    head = list(islice(lines, 10))
    longest = max((len(line) for _, line in head), default=0)
    wanted = min(_MAX_LAYOUT_LINES, _MAX_LAYOUT_CHARACTERS // (longest + 1))
    return head + list(islice(lines, max(wanted - len(head), 0)))


def _take_sample(records: Iterator[Record], header: list[str] | None) -> list[Record]:
    """Take the rows that settle the types, and more while a named column has shown no value."""
    sample = []
    unseen = {index for index, name in enumerate(header or ()) if name.strip(FILLER)}
    size = 0
    for record in records:
        sample.append(record)
        _, cells, text, _ = record
        # Long text counts as several cells, so that the sample's memory is bounded too.
        size += max(len(cells), len(text) // 32)
        unseen = {index for index in unseen if index >= len(cells) or is_absent(cells[index].strip())}
        if size >= _MAX_SAMPLE_CELLS or (len(sample) >= _SAMPLE_ROWS and not unseen):
            break
    return sample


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
        if cells[0] in _TOTALS:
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
