"""The header with which `thalweg produce` orders its records more finely than timestamps can."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

HEADER = "thalweg-send"
NO_RUN = 0

_FORMAT = struct.Struct("<qq")
_ABSENT = _FORMAT.pack(NO_RUN, 0)

Headers = Sequence[tuple[str, bytes | None]]


def header(run: int, number: int) -> list[tuple[str, bytes]]:
    """`run` names one use of the producer, which numbers its records from 0 across all topics."""
    return [(HEADER, _FORMAT.pack(run, number))]


def read_headers(all_headers: Sequence[Headers]) -> NDArray[np.int64]:
    """Return each record's run and number, as two rows."""
    if not any(all_headers):
        return np.zeros((2, len(all_headers)), np.int64)
    return np.frombuffer(b"".join(map(_find, all_headers)), "<i8").reshape(-1, 2).T


def _find(headers: Headers) -> bytes:
    for name, value in headers:
        if name == HEADER and value is not None and len(value) == _FORMAT.size:
            return value
    return _ABSENT
