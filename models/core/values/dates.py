"""Dates and times of day, in their common spellings, and the order in which a column writes day and month."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, get_args

DateOrder = Literal["dmy", "mdy"]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>:|\.(?=\d\d\.))(?P<minute>\d\d)(?:(?P=colon)(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s?(?P<half>[ap]m)?"
)
_ZONE = r"\s?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    # With points and a short year it takes all six digits, since 1.2.10 is likelier a version.
    r"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d\b)"
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)",
    r"(?P<day>\d\d?)\.?[- ](?P<month>[a-z]{3,9})\.?,?[- ](?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_DATES = [re.compile(rf"(?ai)(?:[a-z]{{3,9}}, )?{day}(?:(?:T|,? +){_CLOCK}{_ZONE})?") for day in _DAYS]
_TIME_OF_DAY = re.compile(f"(?ai){_CLOCK}")
_ISO = re.compile(r"(?a)\d{4}-\d\d-\d\d(?:[T ]\d\d:|$)")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = timedelta(days=1)


class Calendar(NamedTuple):
    has_dates: bool  # or else times of day
    order: DateOrder | None = None

    @property
    def kind(self) -> str:
        orders = {"dmy": " with the day first", "mdy": " with the month first", None: ""}
        return f"a date{orders[self.order]}" if self.has_dates else "a time of day"

    def measure(self, text: str) -> float | None:
        """Days since 1970, or hours since midnight."""
        if not self.has_dates:
            match = _TIME_OF_DAY.fullmatch(text)
            seconds = None if match is None else _seconds(match.groupdict())
            return None if seconds is None else seconds / 3600
        moment = _parse_date(text, self.order)
        return None if moment is None else days_since_1970(moment)

    def spell(self, text: str) -> str:
        moment = _parse_date(text, self.order)
        return text if moment is None else moment.isoformat()


def days_since_1970(moment: datetime) -> float:
    """A date without a zone counts as UTC, so that the machine's own zone has no effect."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _DAY


def lone_date(text: str) -> datetime | None:
    """Read a date that has no column to show its order. Only with points is the day sure to be first."""
    return _parse_date(text, "dmy" if "." in text[:3] else None)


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


def _parse_date(text: str, order: DateOrder | None) -> datetime | None:
    """Without an `order`, a spelling that needs one is no date. Short years are from 1969 to 2068."""
    if _ISO.match(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    parts = next((match.groupdict() for pattern in _DATES if (match := pattern.fullmatch(text))), None)
    if parts is None or ("first" in parts and order is None):
        return None
    if "first" in parts:
        parts["day"], parts["month"] = (parts["first"], parts["middle"])[:: 1 if order == "dmy" else -1]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    seconds = _seconds(parts) if parts["hour"] else 0
    try:
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        zone = parts["zone"] and ("Z" if parts["zone"].isalpha() else parts["zone"])
        midnight = datetime.fromisoformat(f"{year:04}-{month:02}-{int(parts['day']):02}T00:00{zone or ''}")
        return None if seconds is None else midnight + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        return None


def _seconds(parts: dict[str, str]) -> float | None:
    hour, minute = int(parts["hour"]), int(parts["minute"])
    second = float((parts["second"] or "0").replace(",", "."))
    if hour > (12 if parts["half"] else 24) or minute > 59 or second >= 61:
        return None
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    return hour * 3600 + minute * 60 + second
