"""What one cell's text means: a number, a category or a missing value."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from thalweg.models.core.values.dates import DateOrder
from thalweg.models.core.values.written import (
    MISSING,
    NUMBERS,
    STORED_POINT,
    SYMBOLS,
    is_absent,
    is_number,
    parse_number,
    read_quantity,
    spell_number,
)
from thalweg.workers.tables.terms import TableError, quote

_MEMO_SIZE = 50_000


def detect_decimal(
    values: Iterable[tuple[str, int]], separator: str | None, warnings: list[str]
) -> str | None:
    """Choose the mark that more values need. Each value comes with its line."""
    votes = {".": 0, ",": 0}
    doubtful: dict[str, tuple[str, int]] = {}
    for text, line in values:
        if "." in text or "," in text:
            fitting = [mark for mark in votes if NUMBERS[mark].fullmatch(text)]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
            elif fitting:
                doubtful.setdefault("," if "," in text else ".", (text, line))
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    for mark, (text, line) in doubtful.items():
        doubt = f"the {mark!r} in {text!r} on line {line} may mark decimals or thousands"
        if mark == ",":
            raise TableError(f"{doubt}. Pass --decimal , for decimals or --decimal . for thousands.")
        if separator == ";":
            warnings.append(f"Points are read as decimal marks, but {doubt}. For thousands, pass --decimal ,")
    return None


class Notation:
    """How one file writes its values."""

    def __init__(self, decimal: str | None, missing: Iterable[str], order: DateOrder | None = None) -> None:
        if decimal not in NUMBERS:
            raise TableError(f"--decimal {decimal!r} cannot be used. Give '.' or ','.")
        self.decimal, self.date_order = decimal, order
        self._declared = declared = {text.strip() for text in missing}
        self._missing = MISSING | declared
        # So that --missing -200 also covers "-200.0" and "-200,0".
        parsed = [parse_number(text, mark) for text in declared for mark in (decimal, None)]
        self.missing_numbers = {number for number in parsed if number is not None}

    def parse(self, text: str) -> float | None:
        """Return the number that stripped text spells, or None."""
        return parse_number(text, self.decimal)

    def is_missing_number(self, text: str) -> bool:
        return text in self._missing or is_absent(text)

    def number(self, cell: str) -> float | None:
        """Read a cell of a numeric column. A `ValueError` says what is wrong with it."""
        # `float` is far quicker than the patterns, but it also accepts "1_0", "nan" and "inf".
        if "_" not in cell and (self.decimal != "," or "." not in cell):
            try:
                if math.isfinite(plain := float(cell.replace(STORED_POINT, "."))):
                    return None if plain in self.missing_numbers else plain
            except ValueError:
                pass
        text = cell.strip()
        number = self.parse(text)
        if self.is_missing_number(text) or number in self.missing_numbers:
            return None
        if number is None:
            flags = "--decimal" if is_number(text) else "--missing or --categorical"
            raise ValueError(f"{quote(text)} is not a number (see {flags})")
        if not math.isfinite(number):
            raise ValueError(f"{quote(text)} is not a finite number (see --missing)")
        return number

    def lone_number(self, cell: str) -> float | None:
        """Read a cell of a numeric column as a worker would, as far as no flag says otherwise."""
        if self.decimal is not None or cell.strip() in self._declared:
            return self.number(cell)
        try:
            number = read_quantity(cell)
        except ValueError as error:
            raise ValueError(f"{quote(cell.strip())} is not a number{error}") from None
        return None if number in self.missing_numbers else number

    def category(self, cell: str) -> str | None:
        """Read a cell of a text column. Spreadsheets write TRUE where events have true."""
        text = cell.rstrip("\0").strip().replace(STORED_POINT, ".")
        if text in self._missing:
            return None
        return text.lower() if text in ("TRUE", "True", "FALSE", "False") else text

    def verbatim(self, cell: str) -> str | None:
        """Read a category of a format that has its own way to say that a value is missing."""
        return None if not cell or cell in self._declared else cell.replace(STORED_POINT, ".")

    def code(self, cell: str) -> str | None:
        """Read a category that is written as a number, so that 1 and 1.0 are the same one."""
        text = self.category(cell)
        number = None if text is None else self.parse(cell.rstrip("\0").strip())
        if number in self.missing_numbers:
            return None
        # Leading zeros are part of a code, and a long one has more digits than a float keeps.
        if text is None or number is None or text.isdigit() or abs(number) >= 2**53:
            return text
        return spell_number(number) if text.strip(SYMBOLS) == text else text


class Memo(dict[str, Any]):
    """Remembers what short cells mean, up to a fixed number of them. Most columns repeat their values."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def __missing__(self, cell: str) -> Any:
        value = self._read(cell)
        if len(cell) <= 64:
            if len(self) >= _MEMO_SIZE:
                self.clear()
            self[cell] = value
        return value
