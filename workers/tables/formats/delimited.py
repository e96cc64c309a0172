"""CSV and its relatives, from lines to a `Grid`."""

import re
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from thalweg.workers.tables.layout.grid import TOTALS, lay_out
from thalweg.workers.tables.layout.records import SEPARATORS, detect_separator, named_separator, split_records
from thalweg.workers.tables.terms import Grid, TableOptions
from thalweg.workers.tables.text.lines import Lines

if TYPE_CHECKING:
    from thalweg.workers.tables.blocks import BlockReader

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

    def scanner() -> "BlockReader":
        from thalweg.workers.tables.formats.scanner import Scanner

        # These may begin a row of totals, or the header once more.
        return Scanner(lines, separator, len(grid.names), [*TOTALS, *(grid.header or ())[:1]])

    return replace(grid, separator=separator, block_reader=scanner if separator in SEPARATORS else None)


def _take_head(lines: Lines) -> list[tuple[int, str]]:
    """Take the lines that settle the layout: fewer of a wide file, to open it quickly."""
    head = list(islice(lines, 10))
    longest = max((len(line) for _, line in head), default=0)
    wanted = min(_MAX_LAYOUT_LINES, _MAX_LAYOUT_CHARACTERS // (longest + 1))
    return head + list(islice(lines, max(wanted - len(head), 0)))
