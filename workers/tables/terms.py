"""What the readers take and give, whatever the file's format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from thalweg.models.core.values.dates import DateOrder
from thalweg.models.core.values.written import STORED_POINT
from thalweg.schemas.wire.fields import FieldPaths

FeatureType = Literal["numeric", "categorical"]  # as the models have it


class TableError(ValueError):
    """The whole file cannot be read. The message gives cause, place and remedy."""


@contextmanager
def explaining(message: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a library's errors into a `TableError`. The library's own words fill the `{}` in the message."""
    try:
        yield
    except TableError:
        raise
    except kinds as error:
        raise TableError(message.format(quote(str(error)))) from None


class EventShape(NamedTuple):
    """What is known of the events in a file of JSON Lines."""

    paths: FieldPaths | None = None
    key_field: str | None = None
    labels_topic: str | None = None  # as a dump names it
    is_topic: bool = False  # The lines are a sample of a topic, and so events whatever their shape.

    def is_of_labels(self, topic: str | None) -> bool:
        if self.labels_topic is None and not self.is_topic:
            return topic is not None and topic.endswith(".labels")  # as a pipeline names its own
        return topic is not None and topic == self.labels_topic


@dataclass(frozen=True)
class TableOptions:
    """One field for each flag. What is left at None is worked out from the file."""

    target: str | None = None  # None: the last column; "none": no labels
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    entity: tuple[str, ...] = ()  # read as categories too
    missing: tuple[str, ...] = ()  # besides the usual markers
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: DateOrder | None = None
    time: str | None = None  # None: the first column of dates; "none": no time
    id: str | None = None
    key: str | None = None
    label_time: str | None = None
    label_lag: int | None = None  # --label-delay, if it is a duration; in milliseconds
    shape: EventShape = EventShape()  # noqa: RUF009 (it is immutable)

    @property
    def is_timed(self) -> bool:
        return self.label_time is not None or self.label_lag is not None


class Row(NamedTuple):
    """`number` counts data rows from 0, bad ones included; `line` counts the file's lines from 1."""

    number: int
    line: int
    features: dict[str, float | str | None]
    label: str | None
    time: str | None = None
    id: str | None = None
    key: str | None = None
    # If the table is timed, in milliseconds since 1970. A label without a time never becomes known.
    at: int = 0
    label_at: int | None = None


class BadRow(NamedTuple):
    """A data row that cannot be used, numbered like a `Row`."""

    number: int
    line: int
    problem: str
    text: str


# Line number, cells, the text as written, and what is wrong with it, if anything.
# A plain tuple, because one is built for every row.
Record = tuple[int, list[str], str, str | None]


# One column of consecutive rows: an array of numbers and None, or an array of positions in a list of cells.
BlockColumn = tuple[Any, list[str] | None]


class BlockReader(Protocol):
    """Gives many rows at once, without a Python object for each cell."""

    @property
    def line(self) -> int:
        """The last line that has been taken, in a block or for a record."""

    def peek(self, wanted: list[tuple[int, bool]], decimal: str | None, rows: int) -> list[BlockColumn]:
        """Show at most so many of the next rows, or no columns if the next must be read as a record.

        `wanted` has each column's index, and whether it may be given as numbers.
        """

    def skip(self, rows: int, /) -> None:
        """Take the first rows of those that were shown last."""


@dataclass(frozen=True)
class Grid:
    """A format's whole output: named columns of untyped cells.

    A record without a problem has at least one cell for each name. A column named "" is not data.
    """

    names: list[str]
    sample: list[Record]  # the first records, from which types are settled
    rest: Iterator[Record]
    separator: str | None = None
    header: list[str] | None = None  # as it is written
    # The types that the file states, by column. The text of such categories is taken as it is.
    types: dict[int, FeatureType] = field(default_factory=dict)
    # In a file of events: the columns that are no features, and the defaults for the flags.
    envelope: frozenset[int] = frozenset()
    roles: TableOptions = TableOptions()
    as_events: bool = False  # Text means what it does to a worker, whatever the rest of its column.
    quoted: frozenset[int] = (
        frozenset()
    )  # the columns of a JSON table that a worker would take for categories
    paths: FieldPaths | None = None  # those under which events of another shape were read
    lists_categories: bool = False  # so that there is no doubt about those that look like numbers
    # For a format whose bytes are not read in the order of its rows.
    fraction_read: Callable[[], float] | None = None
    # Makes a quicker way to the records of `rest`, where there is one.
    block_reader: Callable[[], BlockReader] | None = None

    def __post_init__(self) -> None:
        if not self.sample:
            raise TableError("the table is empty. Give one that has rows of data.")


def quote(text: str) -> str:
    """Show a file's text in a message: short, and with control characters escaped."""
    text = text.replace(STORED_POINT, ".")
    return repr(text if len(text) <= 40 else text[:40] + "…")
