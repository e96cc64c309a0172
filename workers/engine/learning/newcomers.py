"""Which features get a column in one key's model, and which of its columns the rows still fill."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.values.written import says_no_type

UNUSED_ROWS = 1000
# So many features may join without proof. A stream that gains one now and then is learned from its first row.
_ALLOWANCE = 8
_MOST_HELD = 10_000


class Newcomers(msgspec.Struct):
    """Every column costs time and room in every row, so a new feature must show that it recurs."""

    held: dict[str, int] = {}  # in how many rows each has come; the least recent first
    announced: dict[str, None] = {}  # those that were missing in the model's first row
    allowance: int = _ALLOWANCE

    def announce(self, features: Mapping[str, Any]) -> None:
        self.announced = {
            name: None
            for name, value in features.items()
            if value is None or (isinstance(value, str) and says_no_type(value))
        }

    def admit(self, names: list[str], expected: Collection[str | None], least_rows: int) -> list[str]:
        """Of one row's unknown features, return those that get a column now."""
        held = self.held
        strangers = {name for name in names if name not in expected and name not in self.announced}
        if least_rows > 1 and len(strangers) <= self.allowance and strangers.isdisjoint(held):
            self.allowance -= len(strangers)
            strangers = set()
        for name in names:
            self.announced.pop(name, None)
            if (rows := held.pop(name, 0) + 1) < least_rows and name in strangers:
                held[name] = rows
        admitted = [name for name in names if name not in held]
        if len(held) > _MOST_HELD:  # Many go at once, since finding a dict's oldest entry is slow.
            self.held = dict(islice(held.items(), len(held) - _MOST_HELD * 3 // 4, None))
        return admitted

    def forget(self, names: Iterable[str], n_columns: int) -> None:
        for name in names:
            self.held.pop(name, None)
        self.allowance = min(self.allowance + n_columns, _ALLOWANCE)


class Usage(msgspec.Struct):
    rows: int = 0
    last_filled: list[int] = []  # by column, the number of the latest row that had a value, counted from 1

    def see(self, rows: NDArray[np.float64]) -> None:
        self.rows += len(rows)
        if all(map(math.isfinite, rows[-1].tolist())):  # which spares most small batches the rest
            self.last_filled = [self.rows] * rows.shape[1]
            return
        filled = np.isfinite(rows[::-1])
        earlier = self.last_filled + [0] * (rows.shape[1] - len(self.last_filled))
        self.last_filled = np.where(filled.any(axis=0), self.rows - filled.argmax(axis=0), earlier).tolist()

    def unused(self) -> list[int]:
        return [column for column, row in enumerate(self.last_filled) if self.rows - row >= UNUSED_ROWS]

    def forget(self, cut: Cut) -> None:
        self.last_filled = cut.of_columns(self.last_filled)
