"""Whether a column holds dates or times of day, and in which order it writes day and month."""

from collections import Counter
from typing import NamedTuple, get_args

from thalweg.workers.tables.terms import DateOrder
from thalweg.workers.tables.values.dates import days_since_1970, hours_since_midnight, parse_date


class Calendar(NamedTuple):
    has_dates: bool  # or else times of day
    order: DateOrder | None = None

    @property
    def kind(self) -> str:
        orders = {"dmy": " with the day first", "mdy": " with the month first", None: ""}
        return f"a date{orders[self.order]}" if self.has_dates else "a time of day"

    def measure(self, text: str) -> float | None:
        return days_since_1970(text, self.order) if self.has_dates else hours_since_midnight(text)

    def spell(self, text: str) -> str:
        moment = parse_date(text, self.order)
        return text if moment is None else moment.isoformat()


def fitting_calendars(values: Counter[str], typos: float, order: DateOrder | None) -> list[Calendar]:
    """Return the calendar that reads most of the values, or both orders if they read as many."""
    orders = [order] if order else get_args(DateOrder)
    candidates = [Calendar(True), *(Calendar(True, order) for order in orders), Calendar(False)]
    misses = {}
    for calendar in candidates:
        misses[calendar] = _count_misses(calendar, values, typos)
        if not misses[calendar] and calendar.order is None:
            break
    least = min(misses.values())
    best = [calendar for calendar in misses if misses[calendar] == least <= typos]
    if best and best[0].order is None:
        return best[:1]
    return [calendar for calendar in best if calendar.order]


def _count_misses(calendar: Calendar, values: Counter[str], enough: float) -> int:
    misses = 0
    for text, count in values.items():
        if calendar.measure(text) is None and (misses := misses + count) > enough:
            break
    return misses
