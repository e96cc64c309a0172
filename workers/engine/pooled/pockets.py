"""Holds a few rows or labels for each key, until its detectors could have something to say about them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Integers, entry, inlined
from thalweg.models.core.seats import make_room

Bytes = NDArray[np.uint8]

_ALLOWED, _ITEMS_END, _ORIGINS_END, _COUNT = range(4)


class Held(NamedTuple):
    count: int  # type: ignore[assignment]
    items: bytes
    origins: bytes


class Packed(NamedTuple):
    """Entries of any length, one after another."""

    data: bytes
    ends: Integers  # It starts with 0.

    @classmethod
    def of(cls, entries: list[bytes]) -> "Packed":
        return cls(b"".join(entries), np.fromiter(accumulate(map(len, entries), initial=0), np.int64))

    def entry(self, at: int) -> bytes:
        return self.data[self.ends.item(at) : self.ends.item(at + 1)]


class Pockets:
    """One for each seat. An item comes with its row's origin, and both are bytes."""

    def __init__(self, item_bytes: int, origin_bytes: int) -> None:
        self._heads = np.zeros((0, 4), np.int64)
        self._room = np.zeros((0, item_bytes + origin_bytes), np.uint8)
        self._origins_start = item_bytes

    def open(self, seat: int, allowed: int) -> None:
        """Start an empty pocket that takes at most so many items."""
        make_room(self._heads, seat)
        make_room(self._room, seat)
        self._heads[seat] = allowed, 0, self._origins_start, 0

    def held(self, seat: int) -> Held:
        _, items_end, origins_end, count = self._heads[seat].tolist()
        room = self._room[seat].tobytes()
        return Held(count, room[:items_end], room[self._origins_start : origins_end])

    def fill(self, seats: Integers, items: Packed, origins: Packed) -> Iterator[tuple[int, Held]]:
        """Yield the index of each item that is not taken, with all that its pocket held and the item itself.

        The caller must then open that pocket again.
        """
        given = (
            np.frombuffer(items.data, np.uint8),
            items.ends,
            np.frombuffer(origins.data, np.uint8),
            origins.ends,
        )
        at = -1
        while (at := _fill(self._heads, self._room, self._origins_start, seats, *given, at + 1)) < len(seats):
            count, earlier, their_origins = self.held(seats.item(at))
            yield at, Held(count + 1, earlier + items.entry(at), their_origins + origins.entry(at))


def compile_kernels() -> None:
    list(Pockets(0, 0).fill(np.zeros(0, np.int64), Packed.of([]), Packed.of([])))


@inlined
def _copy(source: Bytes, start: int, stop: int, pocket: Bytes, place: int) -> int:
    for offset in range(stop - start):
        pocket[np.uint64(place + offset)] = source[np.uint64(start + offset)]
    return place + stop - start


@entry
def _fill(
    heads: Integers,
    room: Bytes,
    origins_start: int,
    seats: Integers,
    items: Bytes,
    item_ends: Integers,
    origins: Bytes,
    origin_ends: Integers,
    start: int,
) -> int:
    for at in range(start, len(seats)):
        head, pocket = heads[seats[at]], room[seats[at]]
        if (
            head[_COUNT] >= head[_ALLOWED]
            or head[_ITEMS_END] + item_ends[at + 1] - item_ends[at] > origins_start
            or head[_ORIGINS_END] + origin_ends[at + 1] - origin_ends[at] > len(pocket)
        ):
            return at
        head[_ITEMS_END] = _copy(items, item_ends[at], item_ends[at + 1], pocket, head[_ITEMS_END])
        head[_ORIGINS_END] = _copy(origins, origin_ends[at], origin_ends[at + 1], pocket, head[_ORIGINS_END])
        head[_COUNT] += 1
    return len(seats)
