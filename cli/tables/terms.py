"""What the readers take and give, whatever the file's format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class TableError(ValueError):
    """The whole file cannot be read. The message gives cause, place and remedy."""


@dataclass(frozen=True)
class TableOptions:
    """One field for each flag. What is left at None is worked out from the file."""

    target: str | None = None  # None: the last column; "none": no labels
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # besides the usual markers
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None


class Row(NamedTuple):
    """`number` counts data rows from 0, bad ones included; `line` counts the file's lines from 1."""

    number: int
    line: int
    features: dict[str, float | str | None]
    label: str | None


class BadRow(NamedTuple):
    """A data row that cannot be used, numbered like a `Row`."""

    number: int
    line: int
    problem: str
    text: str


# Line number, cells, the text as written, and what is wrong with it, if anything.
# A plain tuple, because one is built for every row.
Record = tuple[int, list[str], str, str | None]


@dataclass(frozen=True)
class Grid:
    """A format's whole output: named columns of untyped cells.

    A record without a problem has at least one cell for each name. A column named "" is not data.
    """

    names: list[str]
    sample: list[Record]  # the first records, from which types are settled
    rest: Iterator[Record]
    separator: str | None = None


def quote(text: str) -> str:
    """Show a file's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 40 else text[:40] + "…")
