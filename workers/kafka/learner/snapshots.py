"""One shard's snapshots in the pipeline's table: immutable chunks, and a manifest written after them.

Keys are SHARD/chunk/OFFSET/DIGEST and SHARD/manifest/OFFSET, where OFFSET is the journal offset to go
on from. The manifest names the chunks of an index, and the index names the chunks of each part.
A part is cut before it is compressed, so that a large one needs new chunks only where it has changed.
"""

import hashlib
from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from cramjam import zstd

from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.kafka.learner.shelf import Shelved

CHUNK_BYTES = 512_000
_FORMAT = 1

Value = bytes | Shelved
Table = MutableMapping[bytes, Value]
Index = dict[str, list[bytes]]


class _Manifest(msgspec.Struct):
    offset: int
    journal_id: str
    index_chunks: list[bytes]
    base_at: int | None  # the clock, if this snapshot is kept for recordings to start from


@dataclass(frozen=True)
class Snapshot:
    offset: int
    journal_id: str
    base_at: int | None
    index: Index
    keys: frozenset[bytes]  # all that it needs, its manifest too


@dataclass(frozen=True)
class Draft:
    """What must be written, chunks first, for `snapshot` to exist."""

    snapshot: Snapshot
    chunks: dict[bytes, Value]
    manifest: dict[bytes, bytes]


class _CompressedParts(UserDict[str, Any]):
    """Makes chunks of each part as it comes, so that a large state is never in memory twice."""

    def __init__(self, add: Callable[[bytes, Sequence[bytes]], list[bytes]], earlier: Index) -> None:
        super().__init__()
        self._add, self._earlier = add, earlier

    def __setitem__(self, name: str, part: bytes | None) -> None:
        self.data[name] = None if part is None else self._add(part, self._earlier.get(name, ()))


class _StoredParts(UserDict[str, Any]):
    """Holds the index, and puts each part together when it is taken, for the same reason."""

    def __init__(self, index: Index, join: Callable[[list[bytes]], bytes]) -> None:
        super().__init__(index)
        self._join = join

    def __getitem__(self, name: str) -> bytes:
        return self._join(self.data[name])


class ShardSnapshots:
    def __init__(
        self, table: Mapping[bytes, Value], shard: int, keep: Callable[[bytes], Value] = bytes
    ) -> None:
        self._table = table
        self.keep = keep
        self._prefix = b"%d/" % shard

    def offsets(self) -> list[int]:
        """Return the offsets that have a manifest, newest first."""
        manifests = (key for key in self._table if key.startswith(self._prefix + b"manifest/"))
        return sorted((offset for key in manifests if (offset := _offset_of(key)) is not None), reverse=True)

    def read(self, offset: int) -> tuple[Snapshot, Mapping[str, bytes]]:
        """Return a snapshot with its parts. This, or taking a part, may raise a `StateError`."""
        snapshot = self._open(offset)
        return snapshot, _StoredParts(snapshot.index, self._join)

    def is_newest(self, snapshot: Snapshot) -> bool:
        """Whether it is whole, and no other worker has replaced or followed it."""
        if self.offsets()[:1] == [snapshot.offset] and all(key in self._table for key in snapshot.keys):
            with suppress(StateError):
                return self._open(snapshot.offset) == snapshot
        return False

    def size(self, snapshot: Snapshot) -> int:
        return sum(len(self._table.get(key, b"")) for key in snapshot.keys)

    def bases(self) -> list[Snapshot]:
        """Return the snapshots that are kept for recordings, oldest first."""
        found = []
        for offset in reversed(self.offsets()):
            with suppress(StateError):
                found.append(self._open(offset))
        return [snapshot for snapshot in found if snapshot.base_at is not None]

    def draft(
        self,
        offset: int,
        journal_id: str,
        base_at: int | None,
        save: Callable[[Parts], object],
        previous: Snapshot | None,
    ) -> Draft:
        """`save` fills in the parts. Those that have not changed keep their chunks in `previous`."""
        chunks: dict[bytes, Value] = {}

        def add(part: bytes, earlier: Sequence[bytes] = ()) -> list[bytes]:
            keys, by_digest = [], {key.rpartition(b"/")[2]: key for key in earlier}
            for piece in _cut(part):
                digest = _digest(piece)
                keys.append(by_digest.get(digest) or b"%schunk/%d/%s" % (self._prefix, offset, digest))
                if digest not in by_digest:
                    chunks[keys[-1]] = self.keep(piece)
            return keys

        unchanged = {} if previous is None else previous.index
        parts = _CompressedParts(add, unchanged)
        save(parts)
        index = {name: unchanged[name] if keys is None else keys for name, keys in parts.items()}
        index_chunks = add(pack_state("snapshot index", _FORMAT, index))
        manifest = _Manifest(offset, journal_id, index_chunks, base_at)
        key = self._manifest_key(offset)
        return Draft(
            _snapshot(key, manifest, index), chunks, {key: pack_state("snapshot manifest", _FORMAT, manifest)}
        )

    def replacement(
        self, offset: int, journal_id: str, now: int, parts: Mapping[str, bytes]
    ) -> list[dict[bytes, Value | None]]:
        """Make these parts the only snapshot, as a journal with another history needs. Write in order."""
        draft = self.draft(offset, journal_id, now, lambda fresh: fresh.update(parts), None)
        old = [key for key in self.entries() if key not in draft.snapshot.keys]
        switch = {**draft.manifest, **dict.fromkeys(key for key in old if is_manifest(key))}
        return [{**draft.chunks}, switch, {key: None for key in old if not is_manifest(key)}]

    def entries(self) -> dict[bytes, Value]:
        return {key: value for key, value in self._table.items() if key.startswith(self._prefix)}

    def superseded(self, older: Snapshot, others: list[Snapshot]) -> list[bytes]:
        """Return what none of them needs, manifests first. What follows `older` may be another worker's."""
        needed = older.keys.union(*(snapshot.keys for snapshot in others))
        unneeded = (key for key in self._table if key.startswith(self._prefix) and key not in needed)
        keys = [key for key in unneeded if (offset := _offset_of(key)) is not None and offset < older.offset]
        return sorted(keys, reverse=True)

    def _open(self, offset: int) -> Snapshot:
        key = self._manifest_key(offset)
        manifest, _ = unpack_state(bytes(self._table[key]), "snapshot manifest", _FORMAT, _Manifest)
        index, _ = unpack_state(self._join(manifest.index_chunks), "snapshot index", _FORMAT, Index)
        return _snapshot(key, manifest, index)

    def _manifest_key(self, offset: int) -> bytes:
        return b"%smanifest/%d" % (self._prefix, offset)

    def _join(self, keys: list[bytes]) -> bytes:
        chunks = []
        for key in keys:
            if key not in self._table:
                raise StateError(f"its chunk {key.decode()} is missing")
            chunks.append(bytes(self._table[key]))
            if not key.endswith(_digest(chunks[-1])):
                raise StateError(f"its chunk {key.decode()} does not match its checksum")
        return bytes(zstd.decompress(b"".join(chunks)))


def is_manifest(key: bytes) -> bool:
    return b"/manifest/" in key


def _snapshot(key: bytes, manifest: _Manifest, index: Index) -> Snapshot:
    keys = frozenset([key, *manifest.index_chunks, *(chunk for chunks in index.values() for chunk in chunks)])
    return Snapshot(manifest.offset, manifest.journal_id, manifest.base_at, index, keys)


def _cut(part: bytes) -> list[bytes]:
    starts = range(0, max(len(part), 1), CHUNK_BYTES)
    return [bytes(zstd.compress(part[start : start + CHUNK_BYTES], level=1)) for start in starts]


def _offset_of(key: bytes) -> int | None:
    fields = key.split(b"/")
    return int(fields[2]) if len(fields) > 2 and fields[2].isdigit() else None


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:24].encode()
