"""Lets a kernel be called for one row at a time, for a fraction of a microsecond.

Numba takes longer to unpack a model's arrays than a tree takes to answer, and Python longer to read a
dictionary. So the arrays are unpacked once, and the kernel reads the dictionary through Python's C interface.
Such a kernel must hold the GIL. Objects go by their `id`, and whoever gives one must keep the object alive.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numba import types
from numba.extending import intrinsic

from thalweg.models.core.compiled import Floats, Integers, inner
from thalweg.models.core.vocabulary import FeatureSpace

_OBJECT = types.intp
_next_item = types.ExternalFunction("PyDict_Next", types.intc(_OBJECT, types.intp, types.intp, types.intp))
_look_up = types.ExternalFunction("PyDict_GetItem", _OBJECT(_OBJECT, _OBJECT))
_item_at = types.ExternalFunction("PyList_GetItem", _OBJECT(_OBJECT, types.intp))
_as_index = types.ExternalFunction("PyLong_AsSsize_t", types.intp(_OBJECT))
_as_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(_OBJECT))
_error = types.ExternalFunction("PyErr_Occurred", _OBJECT())
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())
_TYPE_AT = object.__basicsize__ - 8  # An object's header ends with its type.


class RowReader(NamedTuple):
    """The addresses of a space's tables and of some of Python's own objects."""

    columns: int
    codes: int
    none: int
    text_type: int
    float_type: int
    numpy_type: int
    int_type: int
    numeric_names: Integers  # by column; 0 for one of categories
    cursor: Integers  # scratch: a position in the dictionary, a key and a value

    @classmethod
    def of(cls, space: FeatureSpace) -> Self:
        objects = (*space.tables, None, str, float, np.float64, int)
        columns, codes = space.tables
        names = np.zeros(len(codes), np.int64)
        for name, column in columns.items():
            names[column] = 0 if codes[column] is not None else id(name)
        return cls._make((*map(id, objects), names, np.zeros(3, np.int64)))


@inner
def read_dictionary(reader: RowReader, features: int, row: Floats) -> bool:
    """Encode the usual row, of known features and categories. Any other is left to `FeatureSpace`."""
    cursor, at = reader.cursor, reader.cursor.ctypes.data
    for column in range(len(row)):
        row[column] = math.nan
    cursor[0], column = 0, -1
    while _next_item(features, at, at + 8, at + 16):
        value, column = cursor[2], column + 1
        kind = _word_at(value + _TYPE_AT)
        if column < len(row) and cursor[1] == reader.numeric_names[column] and kind == reader.float_type:
            row[column] = _as_float(value)
            continue
        found = _look_up(reader.columns, cursor[1])
        column = _as_index(found) if found else len(row)
        if column >= len(row):
            return False
        if value == reader.none:
            continue
        codes = _item_at(reader.codes, column)
        if codes != reader.none:
            value = _look_up(codes, value) if kind == reader.text_type else 0
        elif kind != reader.float_type and kind != reader.int_type and kind != reader.numpy_type:
            return False
        if not value:
            return False
        row[column] = _as_float(value)
        if row[column] == -1 and _error():  # an integer that no double can hold
            _clear_error()
            return False
    return True


@intrinsic  # type: ignore[untyped-decorator]
def put_aside(_: Any, value: Any, place: Any) -> Any:
    """Copy a kernel's own form of a value into an array of bytes. Nothing is copied if that is too short."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, array = arguments[0].type, context.make_array(place)(context, builder, arguments[1])
        size = context.get_constant(types.intp, context.get_abi_sizeof(kind))
        with builder.if_then(builder.icmp_signed("<=", size, array.nitems)):
            builder.store(arguments[0], builder.bitcast(array.data, kind.as_pointer()), align=1)
        return size

    return types.intp(value, place), generate


def taking_back(kind: Any) -> Any:
    """Return what gives a kernel the value of this Numba type that `put_aside` has left at an address."""

    def take_back(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer())
            return builder.load(pointer, align=1)

        return kind(address), generate

    return intrinsic(take_back)


_word_at = taking_back(types.intp)
