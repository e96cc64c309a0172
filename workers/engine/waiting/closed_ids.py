"""The latest ids whose rows have left the join, kept compactly to recognise repeats and late labels."""

from array import array
from collections import Counter
from collections.abc import Collection, Mapping, Set
from itertools import chain

import msgspec
import numpy as np
from xxhash import xxh3_128_digest, xxh3_128_intdigest

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.rows import Counters
from thalweg.workers.engine.waiting import id_chains
from thalweg.workers.engine.waiting.id_chains import (
    ARRIVED_AND_MISSED,
    CHECK_BITS,
    CLOSED_AT,
    FIELDS,
    NONE,
    Integers,
)

_SEGMENT_IDS = 16_384
_FORMAT = 1
_LOW_BITS = 2**63 - 1


class SavedIds(msgspec.Struct, array_like=True):
    base: int
    first: int
    end: int


class ClosedIds:
    """An append-only log of at most `limit` entries. One that is forgotten within `wait` ms is counted.

    Entries have serial numbers. The arrays start at `_base`, and entries before `_first` are forgotten.
    New entries wait in `_recent` until `flush` appends them together; no result depends on when that is.
    """

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._limit = self._wait = 0
        self._base = self._first = self._end = self._saved_end = 0
        self._entries = array("q")
        self._recent: dict[str, tuple[int, int]] = {}
        self._link_anew()

    def configure(self, limit: int, wait: int) -> None:
        self.flush()
        self._limit, self._wait = limit, wait

    def add(self, name: str, now: int, arrived: int, missed: bool) -> None:
        """Note that the row which came at `arrived` has been labelled, or has `missed` its label."""
        if name in self._recent:
            self.flush()
        self._recent[name] = (now, 2 * arrived + missed)

    def find(self, name: str) -> tuple[int, int, bool] | None:
        """Return what `add` was last given for this name: when it closed and arrived, and `missed`."""
        if name in self._recent:
            self.flush()
        first = max(self._first, self._end + len(self._recent) - self._limit) if self._recent else self._first
        digest = xxh3_128_intdigest(name.encode())
        serial = self._newest[digest & (len(self._newest) - 1)]
        while serial >= first:
            start = (serial - self._base) * FIELDS
            if (
                self._entries[start + CHECK_BITS] == digest >> 65
                and self._entries[start] == digest & _LOW_BITS
            ):
                arrived, missed = divmod(self._entries[start + ARRIVED_AND_MISSED], 2)
                return self._entries[start + CLOSED_AT], arrived, bool(missed)
            serial = self._older[serial - self._base]
        return None

    def among(self, names: list[str]) -> set[str]:
        """Return those names for which `find` may have a result now. This is far quicker than asking it."""
        self.flush()
        places = id_chains.look_up(*self._arrays(), self._base, self._first, _hash_bits(names))
        return set(map(names.__getitem__, places.tolist()))

    def possible_repeats(self, names: list[str], still_open: Set[str]) -> set[str]:
        """Of a frame's names, return the few that can be open or closed when their turn comes."""
        distinct = set(names)
        found = self.among(names).union(still_open & distinct)
        if len(distinct) < len(names):
            found.update(name for name, count in Counter(names).items() if count > 1)
        return found

    def flush(self) -> None:
        recent, self._recent = self._recent, {}
        if not recent:
            return
        details = np.fromiter(chain.from_iterable(recent.values()), np.int64, 2 * len(recent))
        self._entries.frombytes(np.hstack((_hash_bits(recent), details.reshape(-1, 2))).tobytes())
        self._older.frombytes(bytes(8 * len(recent)))
        start, self._end = self._end, self._end + len(recent)
        id_chains.link(*self._arrays(), self._base, start - self._base)
        if self._end - self._first > self._limit:
            self._forget(start)
        if self._end - self._first >= len(self._newest):
            self._link_anew()

    def save(self, parts: Parts, everything: bool) -> SavedIds:
        self.flush()
        for start in range(self._base, self._end, _SEGMENT_IDS):
            stop = min(start + _SEGMENT_IDS, self._end)
            data = None
            if everything or stop > self._saved_end:
                entries = self._entries[(start - self._base) * FIELDS : (stop - self._base) * FIELDS]
                data = pack_state("id segment", _FORMAT, None, {"entries": np.array(entries, "<i8")})
            parts[f"closed/{start}"] = data
        if not everything:
            self._saved_end = self._end
        return SavedIds(self._base, self._first, self._end)

    def restore(self, saved: SavedIds, parts: Mapping[str, bytes]) -> None:
        """Fill an empty log."""
        self._base, self._first, self._end, self._saved_end = saved.base, saved.first, saved.end, saved.end
        for start in range(saved.base, saved.end, _SEGMENT_IDS):
            _, arrays = unpack_state(parts[f"closed/{start}"], "id segment", _FORMAT, type(None))
            size = min(_SEGMENT_IDS, saved.end - start) * FIELDS
            self._entries.frombytes(arrays.take("entries", "<i8", (size,)).astype(np.int64).tobytes())
        self._link_anew()

    def _forget(self, first_new: int) -> None:
        first = self._end - self._limit
        self._counters.ids_forgotten += self._count_premature(np.arange(self._first, first), first_new)
        self._first = first
        dropped = (first - self._base) // _SEGMENT_IDS * _SEGMENT_IDS
        del self._entries[: dropped * FIELDS], self._older[:dropped]
        self._base += dropped

    def _count_premature(self, forgotten: Integers, first_new: int) -> int:
        closed_at = self._arrays()[0][CLOSED_AT::FIELDS]
        pushed_out_at = closed_at[np.maximum(forgotten + self._limit, first_new) - self._base]
        return int(np.count_nonzero(pushed_out_at < closed_at[forgotten - self._base] + self._wait))

    def _link_anew(self) -> None:
        """Build the chains with more buckets than entries."""
        self._older = array("q", [NONE]) * (self._end - self._base)
        self._newest = array("q", [NONE]) * 2 ** (self._end - self._first + 16).bit_length()
        id_chains.link(*self._arrays(), self._base, self._first - self._base)

    def _arrays(self) -> tuple[Integers, Integers, Integers]:
        """The arrays cannot be resized while these views of them live."""
        view = np.frombuffer
        return view(self._entries, np.int64), view(self._older, np.int64), view(self._newest, np.int64)


def _hash_bits(names: Collection[str]) -> Integers:
    digests = b"".join(map(xxh3_128_digest, map(str.encode, names)))
    high_and_low = np.frombuffer(digests, ">u8").reshape(-1, 2)
    return np.column_stack((high_and_low[:, 1] & _LOW_BITS, high_and_low[:, 0] >> 1)).astype(np.int64)
