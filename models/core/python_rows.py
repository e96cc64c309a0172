"""Callers' dictionaries, arrays and data frames in, a matrix of numbers and codes out.

A table gives the same columns and codes as its rows would, one at a time.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.values.reading import InputError, as_text
from thalweg.models.core.vocabulary import FeatureSpace, stack_rows

_NUMBER_KINDS = "fiu"


def encode_row(space: FeatureSpace, row: Any, grow: bool) -> bytes:
    """Encode a mapping, a pandas Series or a sequence. Without `grow`, the space stays as it is."""
    features = _as_mapping(space, row)
    if space.names and space.names[0].isdecimal():
        _refuse_names(space, features)
    # `encode` is the faster, and adds nothing to a space that has only numbers and knows every name.
    if grow or (list(features) == space.names and not any(space.nominal)):
        return space.encode(features)
    return space.peek(features)


def encode_table(space: FeatureSpace, table: Any, grow: bool) -> NDArray[np.float64]:
    """Encode a data frame, a two-dimensional array or a sequence of rows."""
    if (keys := _column_keys(table)) is not None:
        names = _names(keys)
        _refuse_names(space, names)
        columns = [_as_column(space, name, table[key]) for name, key in zip(names, keys, strict=True)]
        if not columns:
            return _encode_each(space, [{}] * len(table), grow)
        is_numeric = all(column.dtype.kind in _NUMBER_KINDS for column in columns)
        if is_numeric and _takes_numbers(space, names):
            return _encode_numbers(space, names, np.column_stack(columns), grow)
        values = zip(*(column.tolist() for column in columns), strict=True)
        return _encode_each(space, (dict(zip(names, row, strict=True)) for row in values), grow)
    if isinstance(table, list | tuple):
        return _encode_each(space, table, grow)
    matrix = _as_array(table)
    if matrix.ndim != 2:
        raise InputError(
            "wrong_shape",
            "X must be a data frame, a list of rows or an array of two dimensions, "
            f"not a {type(table).__name__} of shape {np.shape(table)}",
        )
    names = _positions(space, matrix.shape[1])
    if matrix.dtype.kind in _NUMBER_KINDS and _takes_numbers(space, names):
        return _encode_numbers(space, names, matrix, grow)
    return _encode_each(space, (dict(zip(names, row, strict=True)) for row in matrix.tolist()), grow)


def require_known_column(space: FeatureSpace, table: Any) -> None:
    """A data frame of which the model knows no column would get answers by chance."""
    names = _names(_column_keys(table) or ())
    _refuse_names(space, names)
    arrays = (name.rpartition(".")[0] for name in space.names if name.endswith(".0"))
    if names and space.names and set(names).isdisjoint([*space.names, *arrays]):
        raise InputError(
            "unknown_features",
            f"this model knows none of these columns: it has {space.names[0]!r}, not {names[0]!r}",
        )
    lacking = {name.strip().casefold(): name for name in set(space.names).difference(names)}
    for name in names if lacking else ():
        if known := lacking.get(name.strip().casefold()):
            warnings.warn(f"the table lacks {known!r}, and has the unknown {name!r}", stacklevel=2)


def has_categories(column: Any) -> bool:
    """Whether its type says so: pandas' `category` or Arrow's dictionary. Those of Polars are text."""
    kind = getattr(column, "dtype", None) or getattr(column, "type", None)
    return str(kind) == "category" or str(kind).startswith("dictionary<")


def _column_keys(table: Any) -> list[Any] | None:
    if hasattr(table, "collect_schema") and not hasattr(table, "__len__"):
        raise InputError("wrong_type", f"X is a {type(table).__name__}: collect it first")
    keys = table.column_names if hasattr(type(table), "column_names") else getattr(table, "columns", None)
    return None if keys is None else list(keys)


def _as_column(space: FeatureSpace, name: str, column: Any) -> NDArray[Any]:
    vector = as_vector(column, f"feature {name!r}")
    is_numeric = space.declared.get(name) == "numeric" or (
        name in space.names and not space.nominal[space.names.index(name)]
    )
    if is_numeric or not has_categories(column):
        return vector
    # `pandas.cut` makes categories of intervals, which only `name_of` can spell.
    return np.array([None if it is None or it != it else name_of(it) for it in vector.tolist()], object)


def _refuse_names(space: FeatureSpace, names: Collection[str]) -> None:
    if (
        "0" in space.names
        and names
        and not any(map(str.isdecimal, names))
        and all(map(str.isdecimal, space.names))
    ):
        raise InputError(
            "named_features",
            f"this model has learned from bare values, so it cannot tell which is {next(iter(names))!r}: "
            "pass an array, or give it names from the start",
        )


def as_vector(values: Any, what: str) -> NDArray[Any]:
    """A list, array or series as an array of one dimension, without turning mixed values into text."""
    vector = np.array(values, object) if isinstance(values, list | tuple) else _as_array(values)
    if vector.ndim != 1:
        raise InputError("wrong_shape", f"{what} must have one dimension, not the shape {vector.shape}")
    if vector.dtype == object and hasattr(values, "isna"):  # pandas has missing values of its own
        vector = np.where(values.isna(), np.array(None), vector)
    return vector


def _as_array(values: Any) -> NDArray[Any]:
    # Arrow would give a dictionary's nulls some value of it.
    array = (
        np.array(values.to_pylist(), object)
        if hasattr(values, "to_pylist") and has_categories(values)
        else np.asarray(values)
    )
    if array.dtype.kind in "mM":  # In finer units, they would turn into bare integers.
        array = array.astype(f"{array.dtype.kind}8[us]").astype(object)
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), array)
    return array


def _as_mapping(space: FeatureSpace, row: Any) -> Mapping[str, Any]:
    if isinstance(row, dict | Mapping):
        if {str}.issuperset(map(type, row)):
            return row
        return dict(zip(_names(row), row.values(), strict=True))
    if isinstance(row, str) or not hasattr(row, "__len__"):
        raise InputError(
            "wrong_type", f"a row must be a dictionary or a sequence, not a {type(row).__name__}"
        )
    values = as_vector(row, "a row").tolist()
    names = _names(row.keys()) if hasattr(row, "keys") else _positions(space, len(values))
    return dict(zip(names, values, strict=True))


def name_of(key: object) -> str:
    """Features are known by their text, so 0 and "0" both mean an array's first column."""
    return (as_text(key) or str(key)) if isinstance(key, str | int | float | np.number) else str(key)


def _names(keys: Iterable[object]) -> list[str]:
    names = [name_of(key) for key in keys]
    if len(set(names)) < len(names):
        raise InputError("repeated_name", f"two features are named {Counter(names).most_common(1)[0][0]!r}")
    return names


def _positions(space: FeatureSpace, width: int) -> list[str]:
    if space.names and not any(name.isdecimal() for name in space.names):
        raise InputError(
            "unnamed_features",
            f"this model knows its features by name, such as {space.names[0]!r}: "
            "pass dictionaries or a data frame, not bare values",
        )
    return list(map(str, range(width)))


def _takes_numbers(space: FeatureSpace, names: Sequence[str]) -> bool:
    nominal = {name for name, is_nominal in zip(space.names, space.nominal, strict=True) if is_nominal}
    return not any(name in nominal or space.declared.get(name) == "categorical" for name in names)


def _encode_each(space: FeatureSpace, rows: Iterable[Any], grow: bool) -> NDArray[np.float64]:
    encoded: list[bytes] = []
    try:
        for row in rows:
            encoded.append(encode_row(space, row, grow))
    except InputError as error:
        raise InputError(error.reason, f"row {len(encoded)}: {error}") from None
    return stack_rows(encoded, len(space.names))


def _encode_numbers(
    space: FeatureSpace, names: list[str], matrix: NDArray[Any], grow: bool
) -> NDArray[np.float64]:
    matrix = np.asarray(matrix, np.float64)
    if grow and len(matrix) and not set(names) <= set(space.names):
        # The rows in which some feature first has a value settle the order of the new columns.
        for row in sorted({0, *np.isnan(matrix[:, np.isnan(matrix[0])]).argmin(axis=0).tolist()}):
            space.encode(dict(zip(names, matrix[row].tolist(), strict=True)))
    if names == space.names:
        return matrix
    positions = {name: position for position, name in enumerate(names)}
    columns = [column for column, name in enumerate(space.names) if name in positions]
    encoded = np.full((len(matrix), len(space.names)), np.nan)
    encoded[:, columns] = matrix[:, [positions[space.names[column]] for column in columns]]
    return encoded
