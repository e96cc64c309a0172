"""Saves a pool as segments, so that a snapshot writes little but the entities that have changed."""

from collections.abc import Mapping

import msgspec
import numpy as np

from thalweg.models.core.compiled import Integers
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.derived.pool import Pool
from thalweg.workers.engine.core.parts import Parts

_KIND, _FORMAT = "segment of entities", 1
_MOST_ENTITIES, _FEWEST_ENTITIES = 4096, 512


class SavedPool(msgspec.Struct):
    changes: int
    segments: dict[int, bytes]  # by number, a bit for each of its entities that is still as it was saved


class PoolSaver:
    """A segment stays until over half of its entities have changed or gone, or few are left."""

    def __init__(self) -> None:
        self._written: dict[int, Integers] = {}  # by segment, the `used` of each entity

    def save(self, pool: Pool, parts: Parts, everything: bool, shard: tuple[int, int] | None) -> SavedPool:
        places = pool.places()
        if shard is not None:
            places = places[pool.entities["route"][places] % shard[1] == shard[0]]
        places = places[np.argsort(pool.entities["used"][places])]
        used, is_saved = pool.entities["used"][places], np.zeros(len(places), bool)
        segments, written = {}, {}
        for number, earlier in () if everything or not len(used) else self._written.items():
            found = np.searchsorted(used, earlier).clip(max=len(used) - 1)
            present = used[found] == earlier
            if present.sum() >= max(len(earlier) / 2, _FEWEST_ENTITIES):
                is_saved[found[present]] = True
                parts[_part(number)], written[number] = None, earlier
                segments[number] = np.packbits(present).tobytes()
        unsaved, first = np.flatnonzero(~is_saved), 0 if everything else max(self._written, default=-1) + 1
        for number, start in enumerate(range(0, len(unsaved), _MOST_ENTITIES), first):
            some = unsaved[start : start + _MOST_ENTITIES]
            parts[_part(number)] = pack_state(_KIND, _FORMAT, len(some), {"cells": pool.pack(places[some])})
            written[number], segments[number] = used[some], np.packbits(np.ones(len(some), bool)).tobytes()
        if not everything:
            self._written = written
        return SavedPool(int(pool.head["changes"][0]), segments)

    def restore(self, saved: SavedPool, parts: Mapping[str, bytes], n_groups: int, n_series: int) -> Pool:
        pool = Pool()
        pool.head["changes"] = saved.changes
        for number, bits in saved.segments.items():
            count, arrays = unpack_state(parts[_part(number)], _KIND, _FORMAT, int)
            arrays.require(0 < count <= _MOST_ENTITIES and len(bits) == (count + 7) // 8, "it is another's")
            places = pool.unpack(arrays.take("cells", np.uint8, (None,)), count, n_groups, n_series)
            self._written[number] = pool.entities["used"][places]
            pool.forget(places[np.unpackbits(np.frombuffer(bits, np.uint8), count=count) == 0])
        pool.make_room(0)
        return pool


def _part(number: int) -> str:
    return f"entities/{number}"
