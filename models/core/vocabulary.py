"""Names and values in, column numbers and codes out. Shared by the Python classes and the engine."""

import math
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.values.reading import (
    PLAIN_NUMBERS,
    FeatureType,
    InputError,
    as_feature,
    as_text,
    check_name,
    read_feature,
    spread_arrays,
)

# A NaN, and so missing to a learner. Its sign tells the watch on the inputs that the row did bring a value,
# and the checksum in its low bits whether that value repeats.
_PAST_LIMIT = 0xFFF8 << 48
_MISSING = struct.pack("d", math.nan)


def stack_rows(rows: Sequence[bytes], width: int) -> NDArray[np.float64]:
    """Turn encoded rows into a matrix. A row from before a feature appeared lacks it."""
    data = bytearray().join(rows)
    if len(data) != len(rows) * width * 8:
        data = bytearray().join(row + _MISSING * (width - len(row) // 8) for row in rows)
    return np.frombuffer(data, np.float64).reshape(len(rows), width)


class SavedFeatures(msgspec.Struct, array_like=True):
    """The columns of a `FeatureSpace`; `categories` is None for a numeric one."""

    names: list[str]
    categories: list[list[str] | None]
    overflowed: list[str]


class FeatureSpace:
    """Gives each feature a column and each category a code, in order of first appearance.

    A feature's first value that is not missing settles its type, unless `declared` does. Text is read as
    in `read_feature`, and an array as in `spread_arrays`, unless the space is `strict`.
    Missing values become NaN. So do a feature's categories past `max_categories`: `on_overflow` is
    then called with the feature's name and whether this is its first such value.
    `admit`, if set, chooses which of a row's unknown features get a column. The others are ignored.
    """

    def __init__(
        self,
        declared: Mapping[str, FeatureType] | None = None,
        max_features: int = 10_000,
        max_categories: int = 10_000,
        on_overflow: Callable[[str, bool], None] | None = None,
    ) -> None:
        self.names: list[str] = []
        self.nominal: list[bool] = []
        self.max_features = max_features
        self.max_categories = max_categories
        self.on_overflow = on_overflow
        self.admit: Callable[[list[str]], list[str]] | None = None
        self.declared = dict(declared or {})
        self.strict = False
        self._columns: dict[str, int] = {}
        self._codes: list[dict[str, float] | None] = []
        self._categories: list[list[str] | None] = []
        self._overflowed: list[str] = []
        self._refresh()

    @property
    def tables(self) -> tuple[dict[str, int], list[dict[str, float] | None]]:
        """The columns by name, and each column's codes by category. They grow in place."""
        return self._columns, self._codes

    def encode(self, features: Mapping[str, Any]) -> bytes:
        """Return the row as packed doubles, one a column. After an `InputError` nothing has changed."""
        if list(features) == self._numeric_names:
            values = features.values()
            if PLAIN_NUMBERS.issuperset(map(type, values)):
                try:
                    return self._pack(*values)
                except (struct.error, OverflowError):
                    pass
        row = self._encode_known(features)
        if row is None and not self.strict and (spread := spread_arrays(features)) is not features:
            features, row = spread, self._encode_known(spread)
        return self._encode_and_grow(features) if row is None else row

    def encode_cells(self, cells: Sequence[Any]) -> bytes:
        """Encode one value a column: a float or a category, or None. A new category is a `KeyError`."""
        if self._numeric_names is not None:
            try:
                return self._pack(*cells)
            except struct.error:
                pass
        return self._pack(
            *[
                math.nan if cell is None else cell if codes is None else codes[cell]
                for cell, codes in zip(cells, self._codes, strict=True)
            ]
        )

    def overlay(self, columns: Sequence[int]) -> Callable[[bytes, bytes], bytes]:
        """Return what puts one double for each of these columns into an encoded row."""
        runs = []
        for _, run in groupby(range(len(columns)), lambda place: columns[place] - place):
            places = list(run)
            start, size = 8 * columns[places[0]], 8 * len(places)
            runs.append((start, start + size, slice(8 * places[0], 8 * places[0] + size)))

        def put(row: bytes, doubles: bytes) -> bytes:
            for start, stop, part in runs:
                row = row[:start] + doubles[part] + row[stop:]
            return row

        return put

    def widen(self, row: bytes) -> bytes:
        """Bring a row that was encoded earlier up to the present columns."""
        return row + _MISSING * (len(self.names) - len(row) // 8)

    def peek(self, features: Mapping[str, Any]) -> bytes:
        """Like `encode`, but add nothing: skip unknown features, and give unknown categories a free code."""
        row = [math.nan] * len(self.names)
        for name, value in self._spread_known(features).items():
            column = self._columns.get(name)
            checked = None if column is None else self._check(name, value)
            if column is not None and checked is not None:
                codes = self._codes[column]
                if codes is None:
                    row[column] = float(checked)
                else:
                    free_code = len(codes) if len(codes) < self.max_categories else _past_limit(str(checked))
                    row[column] = codes.get(str(checked), free_code)
        return self._pack(*row)

    def decode(self, row: bytes) -> dict[str, float | str]:
        """Undo `encode`, but for the missing values."""
        return {
            name: value if categories is None else categories[int(value)]
            for name, categories, value in zip(
                self.names, self._categories, memoryview(row).cast("d"), strict=False
            )
            if value == value
        }

    def add(self, name: str, nominal: bool) -> int:
        """Append a column and return its number."""
        self._columns[name] = len(self.names)
        self.names.append(name)
        self.nominal.append(nominal)
        self._codes.append({} if nominal else None)
        self._categories.append([] if nominal else None)
        self._refresh()
        return len(self.names) - 1

    def column_for(self, name: str) -> int:
        """Return the feature's column, which is a new numeric one if it had none."""
        return self._columns[name] if name in self._columns else self.add(name, False)

    def declare(self, declared: Mapping[str, FeatureType]) -> None:
        """Set the declared types. A feature known under another type starts afresh in a new column."""
        self.declared = dict(declared)
        for name, kind in declared.items():
            if name in self._columns and self.nominal[self._columns[name]] != (kind == "categorical"):
                self.add(name, kind == "categorical")

    def category(self, column: int, code: float) -> str | None:
        """Return the category that `code` stands for, or None if there is none."""
        categories = self._categories[column] or []
        return categories[int(code)] if 0 <= code < len(categories) else None

    def first_categories(self, count: int) -> dict[str, list[str]]:
        """By the name of each feature that is categorical now."""
        latest = ((name, self._categories[column]) for name, column in self._columns.items())
        return {name: categories[:count] for name, categories in latest if categories}

    def save(self) -> SavedFeatures:
        return SavedFeatures(self.names, self._categories, self._overflowed)

    def restore(self, saved: SavedFeatures) -> Self:
        """Fill an empty space with saved columns."""
        for name, categories in zip(saved.names, saved.categories, strict=True):
            column = self.add(name, categories is not None)
            for category in categories or ():
                self._add_category(column, category)
        self._overflowed = list(saved.overflowed)
        return self

    def forget(self, cut: Cut) -> None:
        names, categories = cut.of_columns(self.names), cut.of_columns(self._categories)
        self.names, self.nominal, self._columns, self._codes, self._categories = [], [], {}, [], []
        self._refresh()
        self.restore(SavedFeatures(names, categories, [name for name in self._overflowed if name in names]))

    def _refresh(self) -> None:
        self._pack = struct.Struct(f"{len(self.names)}d").pack
        self._numeric_names = None if any(self.nominal) else self.names

    def _spread_known(self, features: Mapping[str, Any]) -> Mapping[str, Any]:
        """An unknown feature is skipped whatever its value."""
        columns = self._columns
        if self.strict or features.keys() <= columns.keys():
            return features
        return spread_arrays(
            {name: value for name, value in features.items() if name in columns or f"{name}.0" in columns}
        )

    def _encode_known(self, features: Mapping[str, Any]) -> bytes | None:
        """The usual mixed row: known features, known categories, floats, small integers and nulls."""
        row = [math.nan] * len(self.names)
        columns, all_codes = self._columns, self._codes
        try:
            for name, value in features.items():
                if value is not None:
                    column = columns[name]
                    codes = all_codes[column]
                    if codes is not None:
                        row[column] = codes[value if type(value) is str else as_text(value)]  # type: ignore[index]
                    elif type(value) in PLAIN_NUMBERS:
                        row[column] = value
                    else:
                        return None
            return self._pack(*row)
        except (KeyError, InputError, struct.error, OverflowError):
            return None

    def _encode_and_grow(self, features: Mapping[str, Any]) -> bytes:
        present = {
            name: checked
            for name, value in features.items()
            if (checked := self._check(name, value)) is not None
        }
        unknown = [name for name in present if name not in self._columns]
        require_room(unknown, len(self.names), self.max_features)
        for name in self.admit(unknown) if self.admit and unknown else unknown:
            self.add(name, isinstance(present[name], str))
        row = [math.nan] * len(self.names)
        for name, checked in present.items():
            if (column := self._columns.get(name)) is not None:
                row[column] = self._code(column, checked) if isinstance(checked, str) else checked
        return self._pack(*row)

    def _check(self, name: str, value: object) -> float | str | None:
        """Return a number, a category, or None for a missing value."""
        column = self._columns.get(name)
        if column is not None:
            return as_feature(name, value, self.nominal[column], self.strict)
        check_name(name)
        return read_feature(name, value, self.declared.get(name), self.strict)

    def _code(self, column: int, category: str) -> float:
        codes = self._codes[column]
        assert codes is not None
        if category in codes:
            return codes[category]
        if len(codes) < self.max_categories:
            return self._add_category(column, category)
        name = self.names[column]
        first = name not in self._overflowed
        if first:
            self._overflowed.append(name)
        if self.on_overflow is not None:
            self.on_overflow(name, first)
        return _past_limit(category)

    def _add_category(self, column: int, category: str) -> float:
        codes, categories = self._codes[column], self._categories[column]
        assert codes is not None
        assert categories is not None
        codes[category] = float(len(categories))
        categories.append(category)
        return codes[category]


def _past_limit(category: str) -> float:
    return float(struct.unpack("d", struct.pack("Q", _PAST_LIMIT | zlib.crc32(category.encode())))[0])


def require_room(unknown: Sequence[str], n_known: int, max_features: int) -> None:
    if unknown and n_known + len(unknown) > max_features:
        raise InputError(
            "too_many_features",
            f"{len(unknown)} new features, such as {unknown[0]!r}, would pass the limit of "
            f"{max_features} (max_features)",
        )
