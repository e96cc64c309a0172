"""The input partitions that a shard has seen, each with its high-water offset."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import msgspec

from thalweg.schemas.events import Position
from thalweg.workers.engine.core.journal import Source
from thalweg.workers.engine.core.rows import Origin

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class InputPartition(msgspec.Struct, array_like=True):
    number: int
    topic: str
    topic_id: str
    partition: int
    tag: str  # with an offset, it makes an output's event id
    next_offset: int = 0


class InputPartitions:
    def __init__(self, saved: list[InputPartition]) -> None:
        self.all = saved
        self.tags = [item.tag for item in saved]
        self._known = {(item.topic, item.topic_id, item.partition): item for item in saved}

    def find(self, source: Source) -> InputPartition:
        name = (source.topic, source.topic_id, source.partition)
        if name not in self._known:
            unique = "/".join(map(str, (*name, source.journal_id)))
            tag = source.tag or hashlib.blake2b(unique.encode(), digest_size=8).hexdigest()
            self._known[name] = InputPartition(len(self.all), *name, tag)
            self.all.append(self._known[name])
            self.tags.append(tag)
        return self._known[name]

    def next_offset(self, source: Source) -> int | None:
        """None if this partition is unknown."""
        known = self._known.get((source.topic, source.topic_id, source.partition))
        return None if known is None else known.next_offset

    def note_reached(self, reached: Iterable[tuple[Source, int]]) -> None:
        for source, offset in reached:
            partition = self.find(source)
            partition.next_offset = max(partition.next_offset, offset)

    def event_id(self, kind: str, origin: Origin) -> str:
        return f"{kind}-{self.tags[origin.source]}-{origin.offset}"

    def position(self, origin: Origin) -> Position:
        source = self.all[origin.source]
        return Position(
            id=origin.id,
            time=origin.time or iso_time(origin.timestamp),
            topic=source.topic,
            partition=source.partition,
            offset=origin.offset,
        )


def iso_time(timestamp: int) -> str | None:
    try:
        moment = _EPOCH + timedelta(milliseconds=timestamp)
    except OverflowError:
        return None
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if timestamp >= 0 else None
