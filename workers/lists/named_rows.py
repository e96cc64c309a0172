"""Reads a small table whose columns are known by name, and in which any unusable row is an error."""

from collections.abc import Iterator
from itertools import chain

from thalweg.workers.tables.terms import Grid, TableError, quote

NamedRow = tuple[int, dict[str, str]]  # a line's number, and its cells by column


def column_name(given: str) -> str:
    return "_".join(given.lower().split())


def named_rows(grid: Grid, needed: tuple[str, ...], optional: tuple[str, ...] = ()) -> Iterator[NamedRow]:
    """The `optional` columns come all together or not at all."""
    names = list(map(column_name, grid.names))
    columns = needed + (optional if set(optional) & set(names) else ())
    for column in columns:
        if names.count(column) != 1:
            found = ", ".join(map(quote, grid.names[:12]))
            raise TableError(
                f"one column must be named {column!r}, but it has {found}. Head it {','.join(columns)}."
            )
    for line, cells, _, problem in chain(grid.sample, grid.rest):
        if problem:
            raise TableError(f"on line {line}, {problem}. Correct that line.")
        yield line, {column: cells[names.index(column)].strip() for column in columns}
