"""Many rows at once, from a format that can give its numbers without a Python object for each."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class BlockRequest(NamedTuple):
    """The columns wanted. Each fills one slot of a block's rows."""

    columns: list[int]
    numeric: list[bool]
    decimal: str


class Block(NamedTuple):
    """Consecutive rows, one a line. `values` has the plain numbers, and NaN for empty cells.

    Every other cell is a word: `values.flat[places[i]]` stands for `words[word_numbers[i]]`.
    """

    values: NDArray[np.float64]
    places: NDArray[np.int32]
    word_numbers: NDArray[np.int32]
    words: list[str]
    word_slots: list[int]


class BlockReader(Protocol):
    @property
    def line(self) -> int:
        """The last line that has been taken, in a block or for a record."""

    def peek(self, request: BlockRequest, rows: int) -> Block | None:
        """Show at most so many of the next rows. None means that the next must be read as a record."""

    def skip(self, rows: int) -> None:
        """Take the first rows of the block that was shown last."""
