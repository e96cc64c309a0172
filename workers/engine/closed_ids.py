"""The latest ids whose rows have left the join, kept compactly to recognise repeats and late labels."""

from array import array
from collections.abc import Mapping

import msgspec
import numpy as np
from xxhash import xxh3_128_intdigest

from thalweg.models.state import pack_state, unpack_state
from thalweg.workers.engine.aging_map import Parts

_SEGMENT_IDS = 16_384
_FORMAT = 1
_LOW_BITS = 2**63 - 1
_NONE = -1

# An entry's fields. An id is known by 126 bits of its hash, so a mix-up is out of practical reach.
_BUCKET_BITS, _CHECK_BITS, _CLOSED_AT, _ARRIVED_AND_MISSED = range(4)
_FIELDS = 4


class SavedIds(msgspec.Struct, array_like=True):
    base: int
    first: int
    end: int


class ClosedIds:
    """An append-only log with a hash chain through it, newest first, so that nothing is ever unlinked.

    Entries have serial numbers. The arrays start at `_base`, and entries before `_first` are forgotten.
    """

    def __init__(self) -> None:
        self._base = self._first = self._end = self._saved_end = 0
        self.count = 0
        self._entries = array("q")
        self._link()

    def add(self, name: str, now: int, arrived: int, missed: bool) -> None:
        """Note that the row which came at `arrived` has been labelled, or has `missed` its label."""
        digest = xxh3_128_intdigest(name.encode())
        bucket_bits = digest & _LOW_BITS
        self._entries.fromlist([bucket_bits, digest >> 65, now, 2 * arrived + missed])
        bucket = bucket_bits & self._mask
        self._older.append(self._newest[bucket])
        self._newest[bucket] = self._end
        self._end += 1
        self.count += 1
        if self.count > self._mask:
            self._link()

    def find(self, name: str) -> tuple[int, int, bool] | None:
        """Return what `add` was last given for this name: when it closed and arrived, and `missed`."""
        digest = xxh3_128_intdigest(name.encode())
        serial = self._newest[digest & self._mask]
        while serial >= self._first:
            start = (serial - self._base) * _FIELDS
            if (
                self._entries[start + _CHECK_BITS] == digest >> 65
                and self._entries[start] == digest & _LOW_BITS
            ):
                arrived, missed = divmod(self._entries[start + _ARRIVED_AND_MISSED], 2)
                return self._entries[start + _CLOSED_AT], arrived, bool(missed)
            serial = self._older[serial - self._base]
        return None

    def forget_oldest(self) -> int:
        """Return when the forgotten id was closed."""
        closed_at = self._entries[(self._first - self._base) * _FIELDS + _CLOSED_AT]
        self._first += 1
        self.count -= 1
        if self._first - self._base == _SEGMENT_IDS:
            del self._entries[: _SEGMENT_IDS * _FIELDS], self._older[:_SEGMENT_IDS]
            self._base = self._first
        return closed_at

    def save(self, parts: Parts, everything: bool) -> SavedIds:
        for start in range(self._base, self._end, _SEGMENT_IDS):
            stop = min(start + _SEGMENT_IDS, self._end)
            data = None
            if everything or stop > self._saved_end:
                entries = self._entries[(start - self._base) * _FIELDS : (stop - self._base) * _FIELDS]
                data = pack_state("id segment", _FORMAT, None, {"entries": np.array(entries, "<i8")})
            parts[f"closed/{start}"] = data
        if not everything:
            self._saved_end = self._end
        return SavedIds(self._base, self._first, self._end)

    def restore(self, saved: SavedIds, parts: Mapping[str, bytes]) -> None:
        """Fill an empty log."""
        self._base, self._first, self._end, self._saved_end = saved.base, saved.first, saved.end, saved.end
        self.count = saved.end - saved.first
        for start in range(saved.base, saved.end, _SEGMENT_IDS):
            _, arrays = unpack_state(parts[f"closed/{start}"], "id segment", _FORMAT, type(None))
            size = min(_SEGMENT_IDS, saved.end - start) * _FIELDS
            self._entries.frombytes(arrays.take("entries", "<i8", (size,)).astype(np.int64).tobytes())
        self._link()

    def _link(self) -> None:
        """Build the chains anew, with more buckets than entries."""
        self._mask = 2 ** (self.count + 16).bit_length() - 1
        buckets = np.frombuffer(self._entries, np.int64)[_BUCKET_BITS::_FIELDS] & self._mask
        order = np.argsort(buckets, kind="stable")
        same_as_next = buckets[order[:-1]] == buckets[order[1:]]
        older = np.full(len(order), _NONE, np.int64)
        older[order[1:][same_as_next]] = order[:-1][same_as_next] + self._base
        newest = np.full(self._mask + 1, _NONE, np.int64)
        np.maximum.at(newest, buckets, np.arange(self._base, self._end))
        self._older, self._newest = array("q", older.tobytes()), array("q", newest.tobytes())
