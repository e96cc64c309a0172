"""The order in which a table's rows and their late labels come."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Step = TypeVar("Step")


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
