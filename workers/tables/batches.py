"""A table's rows as arrays: in blocks where the format allows, and otherwise gathered one by one."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.workers.tables.blocks import Block, BlockReader, BlockRequest
from thalweg.workers.tables.rows import RowReader
from thalweg.workers.tables.terms import BadRow, Grid, Row

_BATCH_CELLS = 250_000
_MAX_BATCH_ROWS = 16_384
# After a line that is not plain, this many are read singly. So a messy file is not scanned in vain.
_CAREFUL_ROWS = 64


class RowBatch(NamedTuple):
    """Consecutive rows, without their ids and keys.

    A category, label or time is a position in `texts`, where a text may stand twice. NaN is missing.
    """

    numbers: NDArray[np.int64]
    features: NDArray[np.float64]
    labels: NDArray[np.float64]
    times: NDArray[np.float64]
    texts: list[str]
    bad_rows: list[BadRow]


def read_batches(grid: Grid, reader: RowReader) -> Iterator[RowBatch]:
    roles = reader.roles
    columns = [*roles.features, *filter(None, (roles.target, roles.time))]
    numeric = [column.numeric for column in roles.features] + [False] * (len(columns) - len(roles.features))
    most = max(1, min(_MAX_BATCH_ROWS, _BATCH_CELLS // len(columns)))
    plain = [wanted and column.calendar is None for column, wanted in zip(columns, numeric, strict=True)]
    request = BlockRequest([column.index for column in columns], plain, reader.notation.decimal or ".")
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
        while blocks.line == reader.last_line and (block := blocks.peek(request, size)):
            values, texts = _interpret(block, reader)
            if not len(values):
                break
            blocks.skip(len(values))
            yield _batch(reader.skip(len(values)), values, texts, [], reader)
            size = min(most, 4 * size)
        careful = _CAREFUL_ROWS


def _interpret(block: Block, reader: RowReader) -> tuple[NDArray[np.float64], list[str]]:
    """Give each word its value, and return the rows before the first bad one."""
    values, texts = block.values, []
    if reader.notation.missing_numbers:
        values[np.isin(values, list(reader.notation.missing_numbers))] = np.nan
    meanings: list[Any] = []
    cell_readers = reader.cell_readers
    for word, slot in zip(block.words, block.word_slots, strict=True):
        try:
            meaning = cell_readers[slot][word]
        except ValueError:
            meaning = np.inf
        if type(meaning) is str:
            texts.append(meaning)
            meaning = len(texts) - 1
        meanings.append(meaning)
    values.reshape(-1)[block.places] = np.array(meanings, np.float64)[block.word_numbers]
    bad = np.isinf(values)
    return values[: bad.argmax() // values.shape[1]] if bad.any() else values, texts


def _gather(rows: list[Row | BadRow], reader: RowReader) -> RowBatch:
    good = [row for row in rows if isinstance(row, Row)]
    roles = reader.roles
    ending = slice(0 if roles.target else 1, 2 if roles.time else 1)
    cells: list[list[Any]] = [[*row.features.values(), *[row.label, row.time][ending]] for row in good]
    width = len(roles.features) + ending.stop - ending.start
    texts: dict[str, int] = {}
    for slot in range(width):
        if slot >= len(roles.features) or not roles.features[slot].numeric:
            for row in cells:
                if row[slot] is not None:
                    row[slot] = texts.setdefault(row[slot], len(texts))
    values = np.array(cells, np.float64).reshape(len(good), width)
    bad_rows = [row for row in rows if isinstance(row, BadRow)]
    return _batch([row.number for row in good], values, list(texts), bad_rows, reader)


def _batch(
    numbers: range | list[int],
    values: NDArray[np.float64],
    texts: list[str],
    bad_rows: list[BadRow],
    reader: RowReader,
) -> RowBatch:
    width, absent = len(reader.roles.features), np.full(len(values), np.nan)
    labels = values[:, width] if reader.roles.target else absent
    times = values[:, -1] if reader.roles.time else absent
    return RowBatch(np.array(numbers, np.int64), values[:, :width], labels, times, texts, bad_rows)
