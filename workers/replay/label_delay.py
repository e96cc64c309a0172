"""The order in which a table's rows and their late labels come."""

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
