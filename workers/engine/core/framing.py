"""Routes ordered records to shards, and cuts them into frames that fit in a Kafka record."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from operator import length_hint

import numpy as np
from numpy.typing import NDArray

from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.wire.headers import Headers
from thalweg.schemas.wire.registered import RegisteredSchema, SchemaBook
from thalweg.workers.engine.core.inputs import InputReader
from thalweg.workers.engine.core.journal import Frame, Identity, Records, Source
from thalweg.workers.engine.core.machine import this_machine

_FRAME_BYTES = 700_000
_RECORD_OVERHEAD = 48
_HEADER_OVERHEAD = 8
_TRUNCATED_KEY_BYTES = 1024


def shard_of(key: str | None, shards: int) -> int:
    return zlib.crc32((key or "").encode()) % shards


class Framer:
    def __init__(self, settings: EngineSettings, sources: list[Source]) -> None:
        self._settings = settings
        self._sources = sources
        self._identity = Identity.of(settings)
        self._schemas = SchemaBook()
        self._reader = InputReader(settings, self._schemas)

    def settings_frame(self, without_registry: bool = False, without_expert: bool = False) -> Frame:
        """It leaves the clock alone, since a backlog may follow."""
        return Frame(
            self._identity,
            0,
            self._settings,
            without_registry=without_registry,
            without_expert=without_expert,
            machine=this_machine(),
        )

    def schema_frame(self, schema: RegisteredSchema) -> Frame:
        """Every shard needs it before the records that name it, and routing needs it too."""
        self._schemas.add(schema)
        return Frame(self._identity, now=0, schema=schema)

    def idle_frame(self, now: int, wall: int = 0) -> Frame:
        return Frame(self._identity, now, sequenced_at=wall)

    def frames(self, records: Records, now: int, wall: int = 0) -> Iterator[tuple[int, Frame]]:
        """Yield each frame with its shard. `now` is the clock after the last record."""
        for shard, routed in self._route(records).items():
            sizes = _lengths(routed.keys) + _lengths(routed.values)
            if routed.headers:
                sizes += np.fromiter(map(_size_of, routed.headers), np.int64)
            oversized = self._truncate(routed, sizes)
            ends = np.concatenate(([0], np.cumsum(sizes + _RECORD_OVERHEAD)))
            whole = Frame(
                self._identity, now, records=routed, oversized=oversized, shard=shard, sequenced_at=wall
            )
            start = 0
            while start < len(routed):
                stop = max(start + 1, int(np.searchsorted(ends, ends[start] + _FRAME_BYTES, "right")) - 1)
                frame = whole.slice(start, stop)
                frame.now = now if stop == len(routed) else routed.clocks[stop]
                self._list_sources(frame)
                yield shard, frame
                start = stop

    def _list_sources(self, frame: Frame) -> None:
        # A frame lists only its own sources: a pipeline may have a thousand.
        records = frame.records
        used = {source: index for index, source in enumerate(sorted(set(records.sources)))}
        if any(source != index for source, index in used.items()):
            records.sources = [used[source] for source in records.sources]
        frame.sources = [self._sources[source] for source in used]

    def _route(self, records: Records) -> dict[int, Records]:
        if self._settings.shards == 1:
            return {0: records}
        shards = self._settings.shards
        routed = defaultdict(list)
        for index, source in enumerate(records.sources):
            role = self._sources[source].role
            if role == "control":
                for shard in range(shards):
                    routed[shard].append(index)
            else:
                _, key = self._reader.identify(
                    role, records.keys[index], records.values[index], records.headers_at(index)
                )
                routed[shard_of(key, shards)].append(index)
        return {shard: records.select(indices) for shard, indices in routed.items()}

    def _truncate(self, records: Records, sizes: NDArray[np.int64]) -> dict[int, int]:
        limit = self._settings.max_record_bytes
        oversized = {int(index): int(sizes[index]) for index in np.flatnonzero(sizes > limit)}
        for index in oversized:
            key, value = records.keys[index], records.values[index]
            records.keys[index] = key and key[:_TRUNCATED_KEY_BYTES]
            records.values[index] = value and value[:limit]
            if records.headers:
                records.headers[index] = None
            sizes[index] = limit + _TRUNCATED_KEY_BYTES
        return oversized


def _size_of(headers: Headers | None) -> int:
    return sum(len(name.encode()) + len(value) + _HEADER_OVERHEAD for name, value in (headers or {}).items())


def _lengths(items: list[bytes | None]) -> NDArray[np.int64]:
    try:
        return np.fromiter(map(len, items), np.int64, len(items))  # type: ignore[arg-type]
    except TypeError:
        return np.fromiter(map(length_hint, items), np.int64, len(items))  # slower, but 0 for None
