"""From records of cells to typed rows."""

from collections.abc import Callable, Sequence
from itertools import chain
from math import isfinite
from operator import getitem, itemgetter
from typing import Any, Self

from thalweg.models.core.values.written import STORED_POINT
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.columns.roles import Roles
from thalweg.workers.tables.terms import BadRow, Grid, Row, TableError, quote
from thalweg.workers.tables.timing import Timing
from thalweg.workers.tables.values.cells import Memo


class RowReader:
    """Gives a `Row` or a `BadRow` for each record.

    `cell_readers` has one for each feature, then for the label and for the time if there are any.
    """

    def __init__(
        self, grid: Grid, roles: Roles, timing: Timing | None = None, is_regression: bool = False
    ) -> None:
        self.timing = timing
        self.roles = roles
        self.notation = roles.features[0].notation
        self.last_line = 0
        self._count = 0
        self._records = chain(grid.sample, grid.rest)
        self._memos: dict[Callable[[str], Any], Memo] = {}
        self._names = [column.name for column in roles.features]
        self._pick = _picker([column.index for column in roles.features])
        self.cell_readers = [
            self._memo(column.read_number if column.numeric else column.read_text)
            for column in roles.features
        ]
        self._label = self._text_reader(roles.target)
        if is_regression and roles.target is not None:
            self._label = roles.target.index, self._memo(roles.target.read_quantity)
        self._time = None if roles.time is None else (roles.time.index, self._memo(roles.time.read_time))
        self.cell_readers += [reader for _, reader in filter(None, (self._label, self._time))]
        self._id, self._key = self._text_reader(roles.id), self._text_reader(roles.key)
        # `float` reads clean rows fastest, if every feature is a number in Python's own notation.
        self._plain = (
            all(column.numeric and column.calendar is None for column in roles.features)
            and self.notation.decimal != ","
            and not self.notation.missing_numbers
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row | BadRow:
        line, cells, text, problem = next(self._records)
        number, self.last_line = self._count, line
        self._count += 1
        if problem is None:
            try:
                features = self._features(self._pick(cells), text)
                label = self._label and self._label[1][cells[self._label[0]]]
                time = self._time and self._time[1][cells[self._time[0]]]
                row_id = self._id and _required(self._id[1][cells[self._id[0]]], "id")
                key = self._key and _required(self._key[1][cells[self._key[0]]], "key")
                moments = self.timing.read(cells, line) if self.timing else ()
                return Row(number, line, features, label, time, row_id, key, *moments)
            except TableError:
                raise
            except ValueError as error:
                problem = str(error)
        return BadRow(number, line, problem, text.replace(STORED_POINT, "."))

    def skip(self, rows: int) -> range:
        """Count rows that were read in a block, and return their numbers."""
        self._count += rows
        self.last_line += rows
        return range(self._count - rows, self._count)

    def _features(self, cells: Sequence[str], text: str) -> dict[str, Any]:
        # `float` also accepts "1_0", "nan" and "inf".
        if self._plain and ("_" not in text or "_" not in "".join(cells)):
            try:
                values: dict[str, Any] = dict(zip(self._names, map(float, cells), strict=False))
                if isfinite(sum(values.values())):
                    return values
            except ValueError:
                pass
        values = {}
        try:
            values.update(zip(self._names, map(getitem, self.cell_readers, cells), strict=False))
        except ValueError as error:
            # The columns before the bad one have been stored.
            raise ValueError(f"in column {quote(self._names[len(values)])}, {error}") from None
        return values

    def _text_reader(self, column: Column | None) -> tuple[int, Memo] | None:
        return None if column is None else (column.index, self._memo(column.read_text))

    def _memo(self, read: Callable[[str], Any]) -> Memo:
        """Columns that are read in the same way share one, which bounds the memory of a wide table."""
        return self._memos.setdefault(read, Memo(read))


def _required(value: str | None, role: str) -> str:
    if value is None:
        raise ValueError(f"its {role} is missing")
    return value


def _picker(indices: list[int]) -> Callable[[list[str]], Sequence[str]]:
    """A slice is faster, and unlike `itemgetter` it gives a sequence for one column too."""
    first, last = indices[0], indices[-1]
    return itemgetter(slice(first, last + 1)) if last - first + 1 == len(indices) else itemgetter(*indices)
