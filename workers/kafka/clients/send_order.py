"""The header with which `thalweg produce` orders its records more finely than timestamps can."""

import struct

HEADER = "thalweg-send"
NO_RUN = 0

_VALUE = struct.Struct("<qq")
VALUE_BYTES = _VALUE.size


def header(run: int, number: int) -> list[tuple[str, bytes]]:
    """`run` names one use of the producer, which numbers its records from 0 across all topics."""
    return [(HEADER, _VALUE.pack(run, number))]
