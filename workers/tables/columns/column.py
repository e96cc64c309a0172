"""Each column's type, from a sample, and how its cells are read."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from thalweg.models.core.values.dates import Calendar, fitting_calendars
from thalweg.models.core.values.written import spell_number
from thalweg.schemas.events import label_number
from thalweg.workers.tables.terms import FeatureType, quote
from thalweg.workers.tables.values.cells import Notation

# The share of a numeric column's sample that may be typos.
_TYPO_SHARE = 0.05
_MAX_TIME_LENGTH = 64  # as in events


@dataclass
class Column:
    """A column and its sampled cells, stripped."""

    name: str
    index: int
    cells: list[str]
    lines: list[int]
    notation: Notation
    declared_categorical: bool  # by the user, or by a feature event
    stated_type: FeatureType | None  # by the file
    as_event: bool  # Its text is read as a worker reads it.
    unstripped: list[str]

    @cached_property
    def present(self) -> list[str]:
        """The cells that hold a value."""
        absent = set(filter(self.notation.is_missing_number, set(self.cells)))
        return [cell for cell in self.cells if cell not in absent]

    @cached_property
    def words(self) -> list[str]:
        """The values that are not numbers."""
        words = {cell for cell in set(self.present) if self.notation.parse(cell) is None}
        return [cell for cell in self.present if cell in words]

    @cached_property
    def holds_numbers(self) -> bool:
        """True if the values are numbers but for a few typos, or there is no value to go by."""
        if not self.present:
            return all(self.notation.category(cell) is None for cell in self.cells)
        return len(self.words) <= self._typos_allowed

    @cached_property
    def calendars(self) -> list[Calendar]:
        """The ways in which the values are dates or times of day. Two mean that the order is in doubt."""
        if self.stated_type == "numeric" or not self.words or self.holds_numbers:
            return []
        return fitting_calendars(Counter(self.present), self._typos_allowed, self.notation.date_order)

    @property
    def calendar(self) -> Calendar | None:
        return self.calendars[0] if len(self.calendars) == 1 else None

    @property
    def numeric(self) -> bool:
        if self.declared_categorical:
            return False
        if self.as_event and self.stated_type:
            return self.stated_type == "numeric"
        return self.calendar is not None or (
            self.stated_type == "numeric" if self.stated_type else self.holds_numbers
        )

    @property
    def read_number(self) -> Callable[[str], float | None]:
        if self.calendar is not None:
            return self._read_date
        return self.notation.lone_number if self.as_event else self.notation.number

    @property
    def read_text(self) -> Callable[[str], str | None]:
        if self.stated_type == "categorical":
            return self.notation.verbatim
        return self.notation.code if self.holds_numbers else self.notation.category

    def read_quantity(self, cell: str) -> str | None:
        """Read a regression's label, and spell it as an event would."""
        try:
            number = self.notation.number(cell)
            return None if number is None else spell_number(label_number(number))
        except ValueError as error:
            problem = str(error).replace(" or --categorical", "")
            raise ValueError(f"in the label column {quote(self.name)}, {problem}") from None

    def read_time(self, cell: str) -> str | None:
        """A time is only reported, so one that is no date is kept as it is written."""
        text = self.notation.category(cell)
        if text is None or self.calendar is None:
            return text and text[:_MAX_TIME_LENGTH]
        # A worker has no column from which to tell the order of day and month.
        calendar = Calendar(True) if self.as_event and not self.notation.date_order else self.calendar
        return calendar.spell(text)[:_MAX_TIME_LENGTH]

    def show(self, cell: str) -> str:
        """Name a sampled value and its place."""
        return f"{quote(cell)} on line {self.lines[self.cells.index(cell)]}"

    @property
    def _typos_allowed(self) -> float:
        values = len(self.present)
        return min(max(1, _TYPO_SHARE * values), (values - 1) // 2)

    def _read_date(self, cell: str) -> float | None:
        assert self.calendar is not None
        text = cell.strip()
        if self.notation.is_missing_number(text):
            return None
        number = self.calendar.measure(text)
        if number is None:
            raise ValueError(f"{quote(text)} is not {self.calendar.kind} (see --date-order or --categorical)")
        return number
