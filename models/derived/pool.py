"""The histories of all entities of a shard, in one array, with a hash table to find them."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np

from thalweg.models.core.compiled import Floats, Integers, Records
from thalweg.models.core.state import StateError
from thalweg.models.derived import layout
from thalweg.models.derived.events import take_event
from thalweg.models.derived.layout import CELL, ENTITY
from thalweg.models.derived.upkeep import fill_table, list_entities, pack_entities

_FIRST_CELLS = 256
_BYTES_A_CELL = 72  # with its share of the spare room and of the table


class Pool:
    """Where an entity lies has no effect on any value. Place 0 stands for no entity."""

    def __init__(self) -> None:
        self.head = np.zeros(1, layout.HEAD)
        self.head["top"] = 1
        self._bytes = np.zeros(0, np.uint8)
        self._resize(1)
        self.make_room(0)

    @property
    def n_entities(self) -> int:
        return int(self.head["entities"][0])

    @property
    def nbytes(self) -> int:
        """It follows from the histories alone, so that a cap evicts the same after a restore."""
        return _BYTES_A_CELL * (self.n_entities + int(self.head["cells"][0]))

    def places(self) -> Integers:
        places = np.zeros(self.n_entities, np.int64)
        list_entities(self.entities, int(self.head["top"][0]), places)
        return places

    def make_room(self, cells: int) -> None:
        """Close the gaps, and leave so many cells free and a share more, so that this is seldom needed."""
        top = pack_entities(self.cells, self.entities, self.places(), self.cells, self.entities, True)
        self.head["top"], self.head["slots"] = top, self.n_entities
        self._resize(top + top // 4 + cells + _FIRST_CELLS)
        self.table = np.zeros(1 << (3 * self.n_entities + _FIRST_CELLS).bit_length(), np.int64)
        fill_table(self.entities, self.places(), self.table)

    def expire(self, earliest: float, latest: float, reaches: Floats) -> None:
        """Forget those that no window reaches from `earliest`. None counts as newer than `latest`."""
        places = self.places()
        times, reach = self.entities["latest"][places], reaches[self.entities["group"][places]]
        wild = places[times > latest + reach]
        wild = wild[np.argsort(self.entities["used"][wild])]
        self.entities["latest"][wild] = latest
        self.entities["used"][wild] = self.head["changes"][0] + 1 + np.arange(len(wild))
        self.head["changes"] += len(wild)
        self.forget(places[(times <= earliest - reach) | (reach == 0)])

    def evict(self, most_bytes: int) -> int:
        """Forget the longest idle until the rest fit, and return how many that took."""
        places = self.places()
        places = places[np.argsort(self.entities["used"][places])]
        freed = _BYTES_A_CELL * np.cumsum(1 + self.entities["count"][places], dtype=np.int64)
        evicted = places[: np.searchsorted(freed, self.nbytes - most_bytes) + 1]
        self.forget(evicted)
        return len(evicted)

    def forget(self, places: Integers) -> None:
        self.head["entities"] -= len(places)
        self.head["cells"] -= self.entities["count"][places].sum()
        self.entities["count"][places] = 0

    def pack(self, places: Integers) -> Records:
        """Return these entities as the bytes that `unpack` takes."""
        packed = np.zeros(1 + len(places) + self.entities["count"][places].sum(), CELL)
        pack_entities(self.cells, self.entities, places, packed, packed.view(ENTITY), False)
        return packed[1:].view(np.uint8)

    def unpack(self, packed: Records, count: int, n_groups: int, n_series: int) -> Integers:
        """Add `count` entities, and return their places. They can be found after `make_room`."""
        top, length = int(self.head["top"][0]), len(packed) // CELL.itemsize
        self._resize(top + length)
        self.cells[top:] = packed[: length * CELL.itemsize].view(CELL)
        places = np.zeros(count, np.int64)
        is_sound = list_entities(self.entities[top - 1 :], 1 + length, places) == count
        places += top - 1
        groups, cells = self.entities["group"][places], np.delete(self.cells["series"][top:], places - top)
        if not (is_sound and ((groups >= 0) & (groups < n_groups)).all() and (cells < n_series).all()):
            raise StateError("the saved windows are damaged: an index is out of range")  # Kernels check none.
        self.head["top"] += length
        self.head["entities"] += count
        self.head["cells"] += self.entities["count"][places].sum()
        return places

    def _resize(self, cells: int) -> None:
        """In place, so that a large pool is never in memory twice. No other view of it may be kept."""
        self._bytes.resize(cells * CELL.itemsize, refcheck=False)
        self.cells, self.entities = self._bytes.view(CELL), self._bytes.view(ENTITY)


@cache
def event_kernel() -> Callable[..., int]:
    """`take_event` without numba's check of each argument's type, which takes longer than most events do."""
    pool, kinds = Pool(), (layout.GROUP, layout.WINDOW, layout.FEED, layout.FORMULA, layout.SERIES, np.uint64)
    rest: list[Any] = [*(np.zeros(0, kind) for kind in kinds), np.zeros(layout.FIRST_INPUT), True]
    kernel: Any = take_event
    kernel(pool.cells, pool.entities, pool.table, pool.head, *rest)
    return cast(Callable[..., int], kernel.get_overload(kernel.signatures[0]))
