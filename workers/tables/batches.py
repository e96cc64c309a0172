"""A table's rows as arrays: in blocks where the format allows, and otherwise gathered one by one."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.workers.tables.rows import RowReader
from thalweg.workers.tables.terms import BadRow, BlockColumn, BlockReader, Grid, Row
from thalweg.workers.tables.values.cells import Memo

Floats = NDArray[np.float64]

_BATCH_CELLS = 500_000
_MAX_BATCH_ROWS = 16_384
# After a line that is not plain, this many are read singly. So a messy file is not parsed twice over.
_CAREFUL_ROWS = 128


class RowBatch(NamedTuple):
    """Consecutive rows, without their ids and keys.

    A category, label or time is a position in `texts`, where a text may stand twice. NaN is missing.
    """

    numbers: NDArray[np.int64]
    features: Floats
    labels: Floats
    times: Floats
    texts: list[str]
    bad_rows: list[BadRow]


def read_batches(grid: Grid, reader: RowReader) -> Iterator[RowBatch]:
    roles, decimal = reader.roles, reader.notation.decimal
    wanted = [(column.index, column.numeric and column.calendar is None) for column in roles.features]
    wanted += [(column.index, False) for column in (roles.target, roles.time) if column]
    most = max(1, min(_MAX_BATCH_ROWS, _BATCH_CELLS // len(grid.names)))
    blocks: BlockReader | None = None
    careful = len(grid.sample) + 1 if grid.block_reader and not (roles.id or roles.key) else np.inf
    while rows := list(islice(reader, int(min(careful, most)))):
        yield _gather(rows, reader)
        careful -= len(rows)
        if careful > 0:
            continue
        assert grid.block_reader is not None
        blocks = blocks or grid.block_reader()
        size = min(most, 4 * _CAREFUL_ROWS)
        # While the reader of records holds a line back, the blocks would pass over it.
        while blocks.line == reader.last_line and (block := blocks.peek(wanted, decimal, size)):
            values, texts = _interpret(block, reader)
            good = int(np.append(np.isinf(values).any(axis=1), True).argmax())
            if good:
                blocks.skip(good)
                yield _batch(reader.skip(good), values[:good], texts, [])
            if good < len(values):
                break
            size = min(most, 4 * size)
        careful = _CAREFUL_ROWS


def _interpret(block: list[BlockColumn], reader: RowReader) -> tuple[Floats, list[str]]:
    """Give each word its value. That of a bad cell is infinite, and an absent label or time is NaN."""
    texts: dict[str, int] = {}
    columns = []
    for (values, words), cell_reader in zip(block, reader.cell_readers, strict=True):
        if words is not None:
            values = _as_numbers([_meaning(word, cell_reader) for word in words], texts)[values]
        elif reader.notation.missing_numbers:
            values = np.where(np.isin(values, list(reader.notation.missing_numbers)), np.nan, values)
        columns.append(values)
    for place, column in enumerate((reader.roles.target, reader.roles.time), len(reader.roles.features)):
        if column is None:
            columns.insert(place, np.full(len(columns[0]), np.nan))
    return np.array(columns).T.copy(), list(texts)


def _meaning(word: str, cell_reader: Memo) -> Any:
    try:
        return cell_reader[word]
    except ValueError:
        return np.inf


def _as_numbers(values: Sequence[Any], texts: dict[str, int]) -> Floats:
    """Replace each text by its position in `texts`, and None by NaN."""
    return np.array([texts.setdefault(v, len(texts)) if type(v) is str else v for v in values], np.float64)


def _gather(rows: list[Row | BadRow], reader: RowReader) -> RowBatch:
    good = [row for row in rows if isinstance(row, Row)]
    texts: dict[str, int] = {}
    cells = [cell for row in good for cell in (*row.features.values(), row.label, row.time)]
    values = _as_numbers(cells, texts).reshape(len(good), len(reader.roles.features) + 2)
    bad_rows = [row for row in rows if isinstance(row, BadRow)]
    return _batch([row.number for row in good], values, list(texts), bad_rows)


def _batch(numbers: Sequence[int], values: Floats, texts: list[str], bad_rows: list[BadRow]) -> RowBatch:
    features, labels, times = values[:, :-2], values[:, -2], values[:, -1]
    return RowBatch(np.array(numbers, np.int64), features, labels, times, texts, bad_rows)
