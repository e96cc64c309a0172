"""Cuts the plain lines of delimited text into cells, and reads their plain numbers, in one compiled pass.

It stops at any line that needs judgement, so it cannot disagree with the reader of single records.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import kernel
from thalweg.workers.tables.blocks import Block, BlockRequest
from thalweg.workers.tables.text.lines import Lines

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int32]

_NEWLINE, _QUOTE, _MINUS, _SPACE, _ZERO = b'\n"- 0'
_SKIPPED = -1
# Up to here a whole number and a power of ten are exact, so that their quotient is correctly rounded.
_MAX_DIGITS, _MAX_EXACT = 18, 2**53
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DIGITS + 1)
_MAX_QUOTED_BYTES = 131_072  # the limit of Python's `csv`
_MAX_WORDS = 16_384


class Scanner:
    """A `BlockReader`. It leaves alone the lines whose first cell is among `first_cells`."""

    def __init__(self, lines: Lines, separator: str, width: int, first_cells: Iterable[str]) -> None:
        self._lines = lines
        self._separator = ord(separator)
        self._width = width
        listed = "".join(f"{cell.lstrip(' ')}\n" for cell in first_cells)
        self._first_cells = np.frombuffer(listed.encode(), np.uint8)
        self._ends = np.zeros(0, np.int32)

    @property
    def line(self) -> int:
        return self._lines.number

    def peek(self, request: BlockRequest, rows: int) -> Block | None:
        text = np.frombuffer(self._lines.peek(), np.uint8)
        slots = np.full(self._width, _SKIPPED, np.int32)
        slots[request.columns] = range(len(request.columns))
        values = np.empty((rows, len(request.columns)))
        self._ends = np.empty(rows, np.int32)
        others = np.empty((values.size, 3), np.int32)
        marks = self._separator, ord(request.decimal)
        numeric = np.array(request.numeric)
        rows, n_others = _scan(text, *marks, self._first_cells, slots, numeric, values, self._ends, others)
        if not rows:
            return None
        word_numbers, word_slots = np.empty((2, n_others), np.int32)
        spelled = np.empty(self._ends[rows - 1], np.uint8)
        table = np.full(2 ** min(2 * n_others, 2 * _MAX_WORDS).bit_length(), -1, np.int32)
        n_words, size = _gather_words(
            text, others[:n_others], len(numeric), table, word_numbers, word_slots, spelled
        )
        words = spelled[:size].tobytes().decode().split("\n")[:-1]
        return Block(values[:rows], others[:n_others, 0], word_numbers, words, word_slots[:n_words].tolist())

    def skip(self, rows: int) -> None:
        self._lines.skip(rows, int(self._ends[rows - 1]))


def compile_kernels() -> None:
    """Compile the kernels, or load them from the cache."""
    text, integers = np.frombuffer(b"\n", np.uint8), np.zeros(1, np.int32)
    cells = np.zeros((0, 3), np.int32)
    _scan(text, 0, 0, text, integers, np.zeros(1, np.bool_), np.zeros((0, 1)), integers, cells)
    _gather_words(text, cells, 1, integers, integers, integers, text.copy())


@kernel
def _scan(
    text: Bytes,
    separator: int,
    decimal: int,
    first_cells: Bytes,
    slots: Integers,
    numeric: NDArray[np.bool_],
    values: NDArray[np.float64],
    ends: Integers,
    others: Integers,
) -> tuple[int, int]:
    """Fill `values`, where each line ends, and the place, start and end of each cell that is a word.

    Return how many rows and words there are. The text ends with a line end.
    """
    at = n_others = 0
    for row in range(len(values)):
        if at == len(text):
            return row, n_others
        others_before, column, filled, byte = n_others, 0, False, separator
        while byte != _NEWLINE:
            quoted = text[np.uint64(at)] == _QUOTE
            closing = _QUOTE if quoted else separator
            start = at = at + quoted
            whole, point, signs, plain = 0, -1, 0, True
            while True:
                byte = text[np.uint64(at)]  # unsigned, which spares the test for a negative index
                if _ZERO <= byte <= _ZERO + 9:
                    whole = whole * 10 + (byte - _ZERO)
                    filled = True
                elif byte == closing or byte == _NEWLINE or byte == _QUOTE:  # noqa: SIM109 (quicker)
                    break
                elif byte == decimal and point < 0:
                    point = at
                elif byte == _MINUS and at == start:
                    signs = 1
                else:
                    plain = False
                    filled |= 0x41 <= byte <= 0x7A or byte >= 0xC3  # a letter
                at += 1
            end = at
            if quoted:
                if byte != _QUOTE or end - start >= _MAX_QUOTED_BYTES:
                    return row, others_before
                at += 1
                byte = text[at]
            at += 1
            if (
                (byte != separator and byte != _NEWLINE)
                or (column >= len(slots) and end > start)
                or (column == 0 and _is_listed(text, start, end, first_cells))
            ):
                return row, others_before
            slot = slots[np.uint64(column)] if column < len(slots) else _SKIPPED
            column += 1
            if slot == _SKIPPED:
                continue
            digits = end - start - signs - (point >= 0)
            number = np.nan
            if plain and numeric[np.uint64(slot)] and 0 < digits <= _MAX_DIGITS and whole <= _MAX_EXACT:
                number = float(whole) if point < 0 else whole / _POWERS_OF_TEN[end - point - 1]
                number = -number if signs else number
            elif end > start:
                others[n_others, 0] = row * len(numeric) + slot
                others[n_others, 1], others[n_others, 2] = start, end
                n_others += 1
            values[row, np.uint64(slot)] = number
        if column < len(slots) or not filled:
            return row, others_before
        ends[row] = at
    return len(values), n_others


@kernel
def _is_listed(text: Bytes, start: int, end: int, listed: Bytes) -> bool:
    while start < end and text[start] == _SPACE:
        start += 1
    at, equal = start, True
    for byte in listed:
        if byte != _NEWLINE:
            equal = equal and at < end and text[at] == byte
            at += 1
        elif equal and at == end:
            return True
        else:
            at, equal = start, True
    return False


@kernel
def _gather_words(
    text: Bytes,
    cells: Integers,
    width: int,
    table: Integers,
    word_numbers: Integers,
    word_slots: Integers,
    spelled: Bytes,
) -> tuple[int, int]:
    """Number the cells' words by slot, and spell them one a line. Return their count and their size.

    `table` holds the latest cell with each hash. A collision only makes a word appear twice.
    """
    n_words = size = 0
    for cell in range(len(cells)):
        slot, start, end = cells[cell, 0] % width, cells[cell, 1], cells[cell, 2]
        digest = slot
        for at in range(start, end):
            digest = (digest * 1_000_003 + text[at]) % 2**40
        bucket = (digest ^ digest >> 19) & (len(table) - 1)
        other, table[bucket] = table[bucket], cell
        same = (
            other >= 0
            and cells[other, 0] % width == slot
            and cells[other, 2] - cells[other, 1] == end - start
        )
        for at in range(end - start):
            same = same and text[start + at] == text[cells[other, 1] + at]
        if same:
            word_numbers[cell] = word_numbers[other]
            continue
        word_numbers[cell], word_slots[n_words] = n_words, slot
        for at in range(start, end):
            spelled[size] = text[at]
            size += 1
        spelled[size] = _NEWLINE
        n_words, size = n_words + 1, size + 1
    return n_words, size
