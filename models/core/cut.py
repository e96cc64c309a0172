"""Columns and classes that are taken out of a model. Those after them move up."""

from collections.abc import Sequence
from itertools import compress
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Mask = NDArray[np.bool_]


class Cut(msgspec.Struct, array_like=True):
    """It may name numbers that a model from an earlier time does not have."""

    columns: list[int]
    classes: list[int]

    def kept_columns(self, count: int) -> Mask:
        return ~np.isin(np.arange(count), self.columns)

    def kept_classes(self, count: int) -> Mask:
        return ~np.isin(np.arange(count), self.classes)

    def of_columns(self, items: Sequence[Item]) -> list[Item]:
        return list(compress(items, self.kept_columns(len(items))))

    def of_classes(self, items: Sequence[Item]) -> list[Item]:
        return list(compress(items, self.kept_classes(len(items))))


def renumbered(kept: Mask) -> NDArray[np.int64]:
    """The new number for each old one, or -1. A last entry maps -1 to itself."""
    return np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
