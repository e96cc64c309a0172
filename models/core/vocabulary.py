"""Names and values in, column numbers and codes out. Shared by the Python classes and the engine."""

import hashlib
import math
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import groupby
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.dates import days_since_1970
from thalweg.models.core.written import read_quantity, says_no_type, spell_number

FeatureType = Literal["numeric", "categorical"]
_Features = TypeVar("_Features", bound=Mapping[str, Any])

MAX_NAME_LENGTH = 256
# A prediction lists every class, and must fit in one Kafka record.
MAX_LABEL_LENGTH = 150
MAX_ARRAY_LENGTH = 1024
_MAX_CATEGORY_LENGTH = 256
_MAX_DIGITS = 1000
_ARRAYS = (list, tuple, np.ndarray)
_TIMES = (date, time, timedelta, np.datetime64, np.timedelta64)
# A NaN, and so missing to a learner. Its sign tells the watch on the inputs that the row did bring a value,
# and the checksum in its low bits whether that value repeats.
_PAST_LIMIT = 0xFFF8 << 48
_MISSING = struct.pack("d", math.nan)


class InputError(ValueError):
    """A value cannot be used. `reason` is a short, stable name for the cause."""

    def __init__(self, reason: str, message: str, mistyped: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.mistyped = mistyped  # the numeric feature, if the value would have done as a category


def as_text(value: object) -> str | None:
    """Spell a label, category or key: 1, 1.0 and "1" are "1", False is "false"; None if missing."""
    if isinstance(value, str):
        return _checked_text(value)
    if type(value) is int:  # asking the abstract classes below is slow
        return str(value)
    if type(value) is float:
        return spell_number(value) if value == value else None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if _is_null(value):
        return None
    if isinstance(value, _TIMES):  # To Python, NumPy's timedelta is an integer.
        moment = _plain_time(value)
        return None if moment is None else str(moment)
    if isinstance(value, Integral) or (isinstance(value, Decimal) and _is_whole(value)):
        return str(int(value))
    if isinstance(value, Real | Decimal):
        number = as_number(value)
        return None if number is None else spell_number(number)
    raise InputError("wrong_type", f"expected text, a number or a boolean, got {_describe(value)}")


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
            if _PLAIN_NUMBERS.issuperset(map(type, values)):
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
                    elif type(value) in _PLAIN_NUMBERS:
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


_PLAIN_NUMBERS = frozenset((float, int))
_PLAIN_VALUES = _PLAIN_NUMBERS | {str, bool, type(None)}


def _past_limit(category: str) -> float:
    return float(struct.unpack("d", struct.pack("Q", _PAST_LIMIT | zlib.crc32(category.encode())))[0])


def _is_null(value: object) -> bool:
    """pandas' markers are known by name, so that it need not be imported."""
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(
            "wrong_type", f"{_describe(text)} is not valid Unicode, and could not be saved"
        ) from None
    return str(text)


def check_name(name: str) -> None:
    if len(_checked_text(name)) > MAX_NAME_LENGTH:
        raise InputError("too_long", f"feature name {_describe(name)} passes {MAX_NAME_LENGTH} characters")


def is_nominal(declared: FeatureType | None, value: object) -> bool:
    return declared == "categorical" if declared else isinstance(value, str | bool | np.bool_)


def require_room(unknown: Sequence[str], n_known: int, max_features: int) -> None:
    if unknown and n_known + len(unknown) > max_features:
        raise InputError(
            "too_many_features",
            f"{len(unknown)} new features, such as {unknown[0]!r}, would pass the limit of "
            f"{max_features} (max_features)",
        )


def spread_arrays(features: _Features) -> _Features | dict[str, Any]:
    """Give each number of an array a name, such as "taste.0". Without arrays, the same object comes back."""
    values = features.values()
    if _PLAIN_VALUES.issuperset(map(type, values)) or not any(isinstance(it, _ARRAYS) for it in values):
        return features
    spread = {}
    for name, value in features.items():
        if not isinstance(value, _ARRAYS):
            spread[name] = value
            continue
        items = {f"{name}.{place}": item for place, item in enumerate(_numbers_in(name, value))}
        if clash := items.keys() & features.keys():
            raise InputError("invalid_event", f"two of its features are both named {_describe(min(clash))}")
        spread |= items
    return spread


def _numbers_in(name: str, array: Any) -> Sequence[Any]:
    check_name(name)
    items = np.atleast_1d(array).tolist() if isinstance(array, np.ndarray) else array
    if len(items) > MAX_ARRAY_LENGTH:
        problem = f"its {len(items):,} items pass the limit of {MAX_ARRAY_LENGTH:,} for an array"
        raise InputError("too_long", f"feature {name!r}: {problem}")
    if _PLAIN_NUMBERS.issuperset(map(type, items)):
        return cast(Sequence[Any], items)
    try:
        return [as_feature(f"{name}.{place}", item, nominal=False) for place, item in enumerate(items)]
    except InputError as error:
        raise InputError(error.reason, f"only an array of numbers is read: {error}") from None


def read_feature(
    name: str, value: object, kind: FeatureType | None, strict: bool = False
) -> float | str | None:
    """Text such as "N/A" is missing as long as the feature has no `kind`, and so does not settle one."""
    if kind is None and not strict and isinstance(value, str) and says_no_type(value):
        return None
    return as_feature(name, value, is_nominal(kind, value), strict)


def as_feature(name: str, value: object, nominal: bool, strict: bool = False) -> float | str | None:
    """A numeric feature takes text as a file's column does. `strict` refuses it, as earlier versions did."""
    if not (nominal or strict) and isinstance(value, str):
        try:
            return read_quantity(value)
        except ValueError as error:
            message = f"feature {name!r}: expected a number, got {_describe(value)}{error}"
            raise InputError("wrong_type", message, name) from None
    try:
        return as_category(value) if nominal else as_number(value)
    except InputError as error:
        mistyped = name if not nominal and isinstance(value, str | bool) else None
        raise InputError(error.reason, f"feature {name!r}: {error}", mistyped) from None


def as_number(value: object) -> float | None:
    if type(value) is float:  # asking the abstract class below is slow
        return None if math.isnan(value) else value
    if type(value) is not int:
        if _is_null(value) or (isinstance(value, Decimal) and value.is_nan()):
            return None
        if isinstance(value, _TIMES):
            return _measure(value)
        if isinstance(value, bool) or not isinstance(value, Real | Decimal):
            raise InputError("wrong_type", f"expected a number, got {_describe(value)}")
    try:
        number = float(value)
    except OverflowError:
        raise InputError("wrong_type", "the number is too large for a double") from None
    return None if math.isnan(number) else number


def _is_whole(number: Decimal) -> bool:
    return number.is_finite() and number.adjusted() < _MAX_DIGITS and number == number.to_integral_value()


def _plain_time(value: Any) -> date | time | timedelta | None:
    if not isinstance(value, np.datetime64 | np.timedelta64):
        return cast(date | time | timedelta, value)
    plain = value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(plain, int):
        raise InputError("wrong_type", f"the time {value} is out of range")
    return cast(date | timedelta | None, plain)


def _measure(value: object) -> float | None:
    """Days since 1970 or hours since midnight, as in a file. A duration gives seconds."""
    moment = _plain_time(value)
    if isinstance(moment, date):
        return days_since_1970(moment if isinstance(moment, datetime) else datetime.combine(moment, time()))
    if isinstance(moment, time):
        return (moment.hour * 3600 + moment.minute * 60 + (moment.second + moment.microsecond / 1e6)) / 3600
    return None if moment is None else moment.total_seconds()


def as_category(value: object) -> str | None:
    text = as_text(value)
    if text is None or len(text) <= _MAX_CATEGORY_LENGTH:
        return text
    # Long text stays distinct without being kept whole.
    digest = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
    return f"{text[: _MAX_CATEGORY_LENGTH - len(digest) - 1]}…{digest}"


def _describe(value: object) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else value[:40] + "…")
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    return f"a value of type {type(value).__name__}"
