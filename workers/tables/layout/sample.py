"""The first rows of a table, which settle its types."""

from collections.abc import Iterable, Iterator

from thalweg.models.core.values.written import is_absent
from thalweg.workers.tables.terms import Record

SAMPLE_ROWS = 1_000
MAX_SAMPLE_CELLS = 500_000


def take_sample(records: Iterator[Record], untyped: Iterable[int] = ()) -> list[Record]:
    """Take the first rows, and more while one of the `untyped` columns has shown no value."""
    sample = []
    unseen = set(untyped)
    size = 0
    for record in records:
        sample.append(record)
        _, cells, text, _ = record
        # Long text counts as several cells, so that the sample's memory is bounded too.
        size += max(len(cells), len(text) // 32)
        unseen = {index for index in unseen if index >= len(cells) or is_absent(cells[index].strip())}
        if size >= MAX_SAMPLE_CELLS or (len(sample) >= SAMPLE_ROWS and not unseen):
            break
    return sample
