"""The order in which a table's rows and their late labels come."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from thalweg.schemas.section import milliseconds
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import TableOptions

Step = TypeVar("Step")


def read_label_delay(
    given: int | str | timedelta,
    reading: TableOptions,
    names: tuple[str, str] = ("--label-delay", "--label-time"),
) -> tuple[int, TableOptions]:
    """Return the delay in rows. One that is a duration goes into the options for reading the table.

    `names` are those by which the user knows the delay and the column of the labels' times.
    """
    text = f"{given // timedelta(milliseconds=1)}ms" if isinstance(given, timedelta) else str(given)
    try:
        rows = int(text) if text.strip().replace("_", "").removeprefix("+").isdecimal() else None
        lag = milliseconds(text) if rows is None else None
    except ValueError:
        raise UsageError(
            f"{names[0]} is {given!r}: give a number of rows, or a duration from 1ms to 3650d, such as 7d"
        ) from None
    if (rows or lag) and reading.label_time is not None:
        raise UsageError(f"{' and '.join(names)} both say when the labels come: give one of them")
    return rows or 0, replace(reading, label_lag=lag)


def delay_labels(
    rows: Iterable[tuple[int, Step, Step | None]], delay: int, waiting: deque[tuple[int, Step]] | None = None
) -> Iterator[Step]:
    """A row's label follows the row `delay` rows on, or else the end of the table.

    Each of `rows` is a rising number, the step that presents the row, and any step that gives its label.
    For a table that takes several calls, pass the same `waiting` to each. It keeps what is not yet due.

    >>> list(delay_labels([(0, "a", "A"), (1, "b", None), (2, "c", "C")], delay=1))
    ['a', 'b', 'A', 'c', 'C']
    """
    labels = deque() if waiting is None else waiting
    for number, row, label in rows:
        yield row
        if label is not None:
            labels.append((number + delay, label))
        while labels and labels[0][0] <= number:
            yield labels.popleft()[1]
    if waiting is None:
        yield from (label for _, label in labels)


def time_labels(
    rows: Iterable[tuple[int, int, Step, int, Step | None]],
    waiting: list[tuple[int, int, Step]] | None = None,
) -> Iterator[Step]:
    """Like `delay_labels`, but a row has a rising number, its time, its step, its label's time and that step.

    A label follows every row of its own time, which could not have known it.

    >>> list(time_labels([(0, 10, "a", 40, "A"), (1, 20, "b", 30, "B"), (2, 30, "c", 0, None)]))
    ['a', 'b', 'c', 'B', 'A']
    """
    labels = [] if waiting is None else waiting
    for number, at, row, label_at, label in rows:
        while labels and labels[0][0] < at:
            yield heapq.heappop(labels)[2]
        yield row
        if label is not None:
            heapq.heappush(labels, (label_at, number, label))
    while waiting is None and labels:
        yield heapq.heappop(labels)[2]
