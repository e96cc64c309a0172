"""CSV and its relatives, from lines to a `Grid`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from thalweg.cli.tables.cells import is_absent, is_number
from thalweg.cli.tables.header import find_start, name_columns
from thalweg.cli.tables.records import FILLER, detect_separator, named_separator, split_records
from thalweg.cli.tables.terms import Grid, Record, TableError, TableOptions, quote

_LAYOUT_ROWS = 100
_SAMPLE_ROWS = 1_000
_MAX_SAMPLE_CELLS = 500_000


def read_delimited(lines: Iterator[tuple[int, str]], options: TableOptions, warnings: list[str]) -> Grid:
    """Work out the layout from the first lines, and stream the others."""
    head = list(islice(lines, 2 * _LAYOUT_ROWS))
    separator = None if options.separator is None else named_separator(options.separator)
    # Excel's way of declaring the separator.
    if head and (declared := re.fullmatch(r'(?i)"?sep=([^"])"?\s*', head[0][1])):
        separator = separator or declared[1]
        del head[0]
    separator = separator or detect_separator(head)
    records = _without_empty_rows(split_records(chain(head, lines), separator), warnings)

    first = list(islice(records, _LAYOUT_ROWS))
    if not first:
        raise TableError("the file is empty. Give one that has rows of data.")
    start, has_header = find_start([cells for _, cells, _, _ in first], options)
    line, cells, _, problem = first[start]
    header = cells if has_header else None
    if has_header and problem:
        raise TableError(f"in the header on line {line}, {problem}. Correct that line.")
    if start:
        warnings.append(f"The text above line {line} is skipped as a title: {quote(first[0][2])}.")
    if options.header is None and not has_header:
        warnings.append(
            f"Line {line} looks like data, so columns are called column_1, column_2 and so on. "
            "If it holds their names, pass --header."
        )
    elif options.header is None and any(map(is_number, cells)):
        warnings.append(
            f"Line {line} is read as the header but has numbers. If it is data, pass --no-header."
        )

    records = chain(first[start + has_header :], records)
    sample = _take_sample(records, header)
    if not sample:
        raise TableError(
            f"there are no rows below the header on line {line}. If it is data, pass --no-header."
        )
    names = name_columns(header, [cells for _, cells, _, _ in sample], warnings)
    return Grid(
        names, list(_checked(sample, header, len(names))), _checked(records, header, len(names)), separator
    )


def _without_empty_rows(records: Iterable[Record], warnings: list[str]) -> Iterator[Record]:
    skipped = first = 0
    for record in records:
        line, _, text, _ = record
        if text.strip(_EMPTY_ROW):
            yield record
        elif text.strip():
            skipped += 1
            first = first or line
    if skipped:
        warnings.append(f"Rows of empty cells are skipped: {skipped:,}, the first on line {first}.")


_EMPTY_ROW = FILLER + '"'


def _take_sample(records: Iterator[Record], header: list[str] | None) -> list[Record]:
    """Take the first rows, and more while a named column has shown no value."""
    sample = []
    unseen = {index for index, name in enumerate(header or ()) if name.strip(FILLER)}
    size = 0
    for record in records:
        sample.append(record)
        cells = record[1]
        size += len(cells)
        unseen = {index for index in unseen if index >= len(cells) or is_absent(cells[index].strip())}
        if size >= _MAX_SAMPLE_CELLS or (len(sample) >= _SAMPLE_ROWS and not unseen):
            break
    return sample


def _checked(records: Iterable[Record], header: list[str] | None, width: int) -> Iterator[Record]:
    for record in records:
        line, cells, text, problem = record
        if problem:
            yield record
        elif cells == header:
            yield line, cells, text, "the header is repeated"
        elif len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip(FILLER)):
            yield record
        else:
            yield line, cells, text, f"expected {width} cells, found {len(cells)}"
