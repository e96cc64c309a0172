"""Reads the `time` of an event."""

from datetime import UTC, datetime
from typing import Any

from thalweg.models.core.values.dates import lone_date
from thalweg.schemas.wire.codec import EventError

# Each with its length in milliseconds.
EPOCH_UNITS = {"seconds": 1e3, "milliseconds": 1.0, "microseconds": 1e-3, "nanoseconds": 1e-6}
_YEAR_100, _YEAR_5138, _YEAR_9892 = -5.9e13, 1e14, 2.5e14


def epoch_unit(number: float) -> str:
    """The first unit in which this number is a time before the year 5000 or so."""
    for unit, length in EPOCH_UNITS.items():
        if abs(number) * length < _YEAR_5138:
            return unit
    return "nanoseconds"


def read_time(given: Any, strict: bool = False) -> float:
    """Return whole milliseconds since 1970. A date without a zone is in UTC. A `strict` one must be ISO's."""
    if type(given) is int and 0 <= given < _YEAR_5138 / 1000:  # the commonest number, and the quickest
        return given * 1000.0
    try:
        if type(given) is str and given[4:5] == "-":
            moment = datetime.fromisoformat(given)
            time = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000
        else:
            number = float(given)
            time = number * EPOCH_UNITS[epoch_unit(number)]
        if _YEAR_100 < time < _YEAR_9892 and type(given) is not bool:
            return float(round(time))
    except (ValueError, TypeError, OverflowError):
        if not strict and type(given) is str and (written := lone_date(given.strip())):
            return read_time(written.isoformat(), strict=True)
    raise EventError(
        "invalid_time",
        f"windows need a time such as 2026-01-31T09:30:00Z, or seconds since 1970, not {str(given)[:64]!r}",
    )
