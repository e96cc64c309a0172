"""What a value that is written as text means. Files, events and Python objects share this reading."""

import math
import re
from contextlib import suppress

from thalweg.models.core.values.dates import Calendar, days_since_1970, lone_date

# The decimal mark of a number that a file stores as a number, to which --decimal must not apply.
STORED_POINT = "\u2396"
MISSING = frozenset(("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"))
# These can be real categories, so they mean missing only among numbers, and in any letter case.
_MISSING_NUMBERS = frozenset(
    (*map(str.lower, MISSING), "none", "nil", "missing", "n.a.", "-nan", "-", "--", "–", "—", ".")
)
# A currency or percent sign beside a number is dropped: "12%" is 12.
SYMBOLS = "$€£¥%"
_SPACES = " \xa0\u202f\u2009'’"


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    mark += STORED_POINT
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    return re.compile(
        rf"(?:[-+−]?(?:[{SYMBOLS}][{_SPACES}]?)?|[{SYMBOLS}][-−]){digits}(?:[{_SPACES}]?[{SYMBOLS}])?"
    )


# By decimal mark. With None the file has shown neither, so "1,234" cannot be read.
NUMBERS = {
    ".": _number_pattern(".", "," + _SPACES),
    ",": _number_pattern(",", "." + _SPACES),
    None: _number_pattern(".", _SPACES),
}
_TO_PYTHON = {
    ".": str.maketrans(f"−{STORED_POINT}", "-.", "," + _SPACES + SYMBOLS),
    ",": str.maketrans(f"−,{STORED_POINT}", "-..", "." + _SPACES + SYMBOLS),
    None: str.maketrans(f"−{STORED_POINT}", "-.", _SPACES + SYMBOLS),
}
_INFINITY = re.compile(r"(?ai)[-+]?inf(inity)?")


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    cell = cell.strip()
    return bool(NUMBERS["."].fullmatch(cell) or NUMBERS[","].fullmatch(cell) or _INFINITY.fullmatch(cell))


def is_absent(text: str) -> bool:
    """Whether the text is a usual way of writing that a number is missing."""
    return text.lower() in _MISSING_NUMBERS


def spell_number(number: float) -> str:
    """As a label or category."""
    return str(int(number)) if number.is_integer() else repr(number)


def parse_number(text: str, decimal: str | None) -> float | None:
    """Return the number that stripped text spells, or None."""
    if NUMBERS[decimal].fullmatch(text) or _INFINITY.fullmatch(text):
        return float(text.translate(_TO_PYTHON[decimal]))
    return None


def says_no_type(text: str) -> bool:
    """Whether a feature of numbers could have this text for a missing value."""
    text = text.strip()
    return is_absent(text) or bool(_INFINITY.fullmatch(text))


def read_quantity(text: str) -> float | None:
    """Read one value of a numeric feature, with no column to go by. None stands for a missing one.

    A date gives days since 1970, and a time of day gives hours. A `ValueError` may add a clause on why.
    """
    with suppress(ValueError):  # `float` is far quicker than the patterns, but also accepts "1_0".
        if "_" not in text and math.isfinite(plain := float(text)):
            return plain
    if says_no_type(text := text.strip()):
        return None
    number = parse_number(text, None)
    if number is None:
        readings = {parse_number(text, mark) for mark in ".,"} - {None}
        if len(readings) > 1:
            raise ValueError(", whose comma may mark decimals or thousands")
        number = readings.pop() if readings else _read_moment(text)
    if number is None or not math.isfinite(number):
        raise ValueError("" if number is None else ", which is too large for a double")
    return number


def _read_moment(text: str) -> float | None:
    if (moment := lone_date(text)) is not None:
        return days_since_1970(moment)
    if any(Calendar(True, order).measure(text) is not None for order in ("dmy", "mdy")):
        raise ValueError(", which may have its day or its month first")
    return Calendar(False).measure(text)
