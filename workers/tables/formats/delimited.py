"""CSV and its relatives, from lines to a `Grid`."""

import re
from dataclasses import replace
from itertools import chain, islice

from thalweg.workers.tables.layout.grid import lay_out
from thalweg.workers.tables.layout.records import SEPARATORS, detect_separator, named_separator, split_records
from thalweg.workers.tables.terms import BlockReader, Grid, TableOptions
from thalweg.workers.tables.text.lines import Lines

_MAX_LAYOUT_LINES = 200
_MAX_LAYOUT_CHARACTERS = 100_000


def read_delimited(lines: Lines, options: TableOptions, warnings: list[str]) -> Grid:
    head = _take_head(lines)
    separator = None if options.separator is None else named_separator(options.separator)
    # Excel's way of declaring the separator.
    if head and (declared := re.fullmatch(r'(?i)"?sep=([^"\n])"?\s*', head[0][1])):
        separator = separator or declared[1]
        del head[0]
    separator = separator or detect_separator(head)
    grid = lay_out(split_records(chain(head, lines), separator), len(head) + 1, options, warnings)

    def plain_lines() -> BlockReader:
        from thalweg.workers.tables.formats.plain_lines import PlainLines

        return PlainLines(lines, separator, grid)

    return replace(grid, separator=separator, block_reader=plain_lines if separator in SEPARATORS else None)


def _take_head(lines: Lines) -> list[tuple[int, str]]:
    """Take the lines that settle the layout: fewer of a wide file, to open it quickly."""
    head = list(islice(lines, 10))
    longest = max((len(line) for _, line in head), default=0)
    wanted = min(_MAX_LAYOUT_LINES, _MAX_LAYOUT_CHARACTERS // (longest + 1))
    return head + list(islice(lines, max(wanted - len(head), 0)))
