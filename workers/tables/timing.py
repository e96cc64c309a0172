"""When each row came and its label became known, for a table whose labels follow its own times."""

from collections.abc import Callable
from datetime import datetime, timedelta

from thalweg.schemas.times import EPOCH_UNITS, epoch_unit
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.columns.roles import Roles
from thalweg.workers.tables.terms import TableError, quote
from thalweg.workers.tables.values.cells import Memo

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400_000
_TOLERATED_DISORDER = 60_000  # Logs that several machines write are seldom in perfect order.
_YEAR_10000 = 253_402_300_800_000


class Timing:
    """Times are in milliseconds since 1970."""

    def __init__(self, roles: Roles, label_lag: int | None, warnings: list[str]) -> None:
        if roles.time is None:
            raise TableError(
                "a label time, or a label delay that is a duration, needs the rows' own time. "
                "Name its column with --time."
            )
        self._time, self._label_time, self._lag = roles.time, roles.label_time, label_lag or 0
        self._warnings = warnings
        self._read_time = Memo(self._reader(roles.time))
        self._read_label_time = self._read_time
        # A column that is empty at first, or whose dates fit both orders, is read as the rows' time is.
        if (known := roles.label_time) and (known.calendar or (known.present and known.holds_numbers)):
            self._read_label_time = Memo(self._reader(known))
        self._latest: tuple[int, int, str] | None = None  # with its line and its cell
        self._has_warned = False

    def read(self, cells: list[str], line: int) -> tuple[int, int | None]:
        """Return the times of a row and of its label. A `ValueError` says what is wrong with them."""
        at = _read_cell(self._read_time, self._time, cells)
        if at is None:
            raise ValueError(f"its time, in column {quote(self._time.name)}, is missing")
        label_at: int | None = at + self._lag
        if (column := self._label_time) is not None:
            label_at = _read_cell(self._read_label_time, column, cells)
            if label_at is not None and label_at < at:
                shown = (quote(cells[item.index].strip()) for item in (column, self._time))
                raise ValueError("its label's time, {}, is before its own, {}".format(*shown))
        at = self._keep_order(at, line, cells[self._time.index])
        return at, None if label_at is None else max(label_at, at)

    def _keep_order(self, at: int, line: int, cell: str) -> int:
        if self._latest is None or at >= self._latest[0]:
            self._latest = at, line, cell
            return at
        latest, its_line, its_cell = self._latest
        disorder = (
            f"line {line} has {quote(cell.strip())}, after {quote(its_cell.strip())} on line {its_line}"
        )
        if latest - at > _TOLERATED_DISORDER:
            raise TableError(
                f"the table is not in time order: {disorder}. "
                f"Sort it by {quote(self._time.name)}, oldest first."
            )
        if not self._has_warned:
            self._has_warned = True
            self._warnings.append(
                f"The table is not in time order: {disorder}. A row that is up to a minute behind is taken "
                "to come with the one before it."
            )
        return latest

    def _reader(self, column: Column) -> Callable[[str], int | None]:
        name, read = quote(column.name), column.read_number
        if column.calendar is not None and column.calendar.has_dates:
            length: float = _DAY
        elif len(column.calendars) > 1:
            raise TableError(
                f"in column {name}, {column.show(column.words[0])} may have its day or its month first. "
                "Pass --date-order dmy or --date-order mdy."
            )
        elif column.present and column.holds_numbers:
            numbers = sorted(abs(column.notation.parse(cell) or 0) for cell in column.present)
            middle = numbers[len(numbers) // 2]
            length = EPOCH_UNITS[unit := epoch_unit(middle)]
            date = _EPOCH + timedelta(milliseconds=min(middle * length, _YEAR_10000 - 1))
            self._warnings.append(
                f"Column {name} holds numbers, which are read as {unit} since 1970, "
                f"such as {date:%Y-%m-%d %H:%M}."
            )
        else:
            found = f"it has {column.show(column.words[0])}" if column.words else "it is empty"
            raise TableError(
                f"column {name} must hold dates, or seconds since 1970, and {found}. See --time."
            )

        def read_moment(cell: str) -> int | None:
            number = None if cell.strip() == "NaT" else read(cell)  # as pandas writes a missing time
            if number is not None and abs(number * length) >= _YEAR_10000:
                raise ValueError(cell)
            return None if number is None else round(number * length)

        return read_moment


def _read_cell(reader: Memo, column: Column, cells: list[str]) -> int | None:
    try:
        moment: int | None = reader[cells[column.index]]
    except ValueError:
        cell = quote(cells[column.index].strip())
        raise ValueError(f"in column {quote(column.name)}, {cell} cannot be read as a time") from None
    return moment
