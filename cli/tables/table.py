"""A file as a stream of typed rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from math import isfinite
from operator import getitem, itemgetter
from pathlib import Path
from typing import Any, Self

from thalweg.cli.tables.advice import advise
from thalweg.cli.tables.cells import Memo
from thalweg.cli.tables.columns import Column, choose_columns
from thalweg.cli.tables.delimited import read_delimited
from thalweg.cli.tables.source import Source
from thalweg.cli.tables.terms import BadRow, Grid, Row, TableError, TableOptions, quote
from thalweg.models.vocabulary import FeatureType


class Table:
    """Yields a `Row` or a `BadRow` for every data row, once, in constant memory.

    Iterating raises `TableError` if the file turns out to be damaged. `warnings` holds what was
    decided that the user should know, and is complete after the last row.
    """

    def __init__(
        self, path: Path, source: Source, grid: Grid, options: TableOptions, warnings: list[str]
    ) -> None:
        features, target = choose_columns(grid, options, warnings)
        warnings.extend(advise(features, target, options))
        self.feature_types: dict[str, FeatureType] = {
            column.name: "numeric" if column.numeric else "categorical" for column in features
        }
        self.target = None if target is None else target.name
        self.warnings = warnings
        self._path = path
        self._source = source
        self._rows = _typed_rows(grid, features, target)

    @property
    def fraction_read(self) -> float:
        """From 0 to 1, for a progress bar. A pipe stays at 0 until it ends."""
        return self._source.fraction_read

    def __iter__(self) -> Iterator[Row | BadRow]:
        try:
            # Not `yield from`, which would close the rows when a caller leaves its loop to come back later.
            for row in self._rows:  # noqa: UP028
                yield row
        except TableError as error:
            raise TableError(f"{self._path}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()


def open_table(path: Path, options: TableOptions = TableOptions()) -> Table:  # noqa: B008 (it is frozen)
    """Open a file or pipe, and settle its layout and types from the first rows."""
    warnings: list[str] = []
    try:
        source = Source(path)
        try:
            grid = read_delimited(source.lines(options.encoding, warnings), options, warnings)
            return Table(path, source, grid, options, warnings)
        except BaseException:
            source.close()
            raise
    except TableError as error:
        raise TableError(f"{path}: {error}") from None


def _typed_rows(grid: Grid, features: list[Column], target: Column | None) -> Iterator[Row | BadRow]:
    notation = features[0].notation
    numbers, codes, categories = Memo(notation.number), Memo(notation.code), Memo(notation.category)

    def text_reader(column: Column) -> Memo[str | None]:
        return codes if column.holds_numbers else categories

    names = [column.name for column in features]
    readers: list[Memo[Any]] = [numbers if column.numeric else text_reader(column) for column in features]
    pick = _picker([column.index for column in features])
    labels, label_index = (None, 0) if target is None else (text_reader(target), target.index)
    # `float` reads clean rows fastest, if every feature is a number in Python's own notation.
    plain = (
        all(column.numeric for column in features)
        and notation.decimal != ","
        and not notation.missing_numbers
    )

    for number, (line, cells, text, problem) in enumerate(chain(grid.sample, grid.rest)):
        if problem is not None:
            yield BadRow(number, line, problem, text)
            continue
        picked = pick(cells)
        values: dict[str, Any] | None = None
        # `float` also accepts "1_0", "nan" and "inf".
        if plain and ("_" not in text or "_" not in "".join(picked)):
            try:
                values = dict(zip(names, map(float, picked), strict=False))
                if not isfinite(sum(values.values())):
                    values = None
            except ValueError:
                pass
        if values is None:
            values = {}
            try:
                values.update(zip(names, map(getitem, readers, picked), strict=False))
            except ValueError as error:
                # The columns before the bad one have been stored.
                yield BadRow(number, line, f"in column {quote(names[len(values)])}, {error}", text)
                continue
        yield Row(number, line, values, None if labels is None else labels[cells[label_index]])


def _picker(indices: list[int]) -> Callable[[list[str]], Sequence[str]]:
    """A slice is faster, and unlike `itemgetter` it gives a sequence for one column too."""
    first, last = indices[0], indices[-1]
    return itemgetter(slice(first, last + 1)) if last - first + 1 == len(indices) else itemgetter(*indices)
