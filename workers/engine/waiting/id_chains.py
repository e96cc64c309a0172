"""The kernels of the id log: a hash chain through its entries, newest first, so nothing is ever unlinked."""

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import kernel

Integers = NDArray[np.int64]

# An entry's fields. An id is known by 126 bits of its hash, so a mix-up is out of practical reach.
BUCKET_BITS, CHECK_BITS, CLOSED_AT, ARRIVED_AND_MISSED = range(4)
FIELDS = 4
NONE = -1


@kernel
def link(entries: Integers, older: Integers, newest: Integers, base: int, start: int) -> None:
    """Put the entries from index `start` on at the heads of their chains. Index 0 has the serial `base`."""
    for index in range(start, len(older)):
        bucket = entries[index * FIELDS + BUCKET_BITS] & (len(newest) - 1)
        older[index] = newest[bucket]
        newest[bucket] = base + index


@kernel
def look_up(
    entries: Integers, older: Integers, newest: Integers, base: int, first: int, wanted: Integers
) -> Integers:
    """Return the places in `wanted`, a row of bucket and check bits for each id, of those that are there."""
    found = np.empty(len(wanted), np.int64)
    count = 0
    for place in range(len(wanted)):
        serial = newest[wanted[place, BUCKET_BITS] & (len(newest) - 1)]
        while serial >= first:
            if entries[(serial - base) * FIELDS + CHECK_BITS] == wanted[place, CHECK_BITS]:
                found[count] = place
                count += 1
                break
            serial = older[serial - base]
    return found[:count]


def compile_kernels() -> None:
    nothing, one_bucket = np.zeros(0, np.int64), np.full(1, NONE)
    link(nothing, nothing, one_bucket, 0, 0)
    look_up(nothing, nothing, one_bucket, 0, 0, np.zeros((0, 2), np.int64))
