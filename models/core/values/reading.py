"""Reads one value as text, a number or a category, or says why it cannot be used."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, cast

import numpy as np

from thalweg.models.core.values.dates import days_since_1970
from thalweg.models.core.values.written import read_quantity, says_no_type, spell_number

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
PLAIN_NUMBERS = frozenset((float, int))
_PLAIN_VALUES = PLAIN_NUMBERS | {str, bool, type(None)}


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
    if PLAIN_NUMBERS.issuperset(map(type, items)):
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
