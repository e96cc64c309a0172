"""Finds where a restored shard goes on in each input partition, which may be new, or a copy of the old."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import NamedTuple

import msgspec

from thalweg.schemas.acquisition import Query
from thalweg.schemas.config.pipelines import Config
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.journal import Source
from thalweg.workers.engine.core.partitions import InputPartition
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.backup.file import Landmark, PipelineBackup, ShardBackup, digest_of
from thalweg.workers.kafka.clients.output_format import OutputReader
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.stored_shard import reach_of

_LONGEST_SEARCH = 100_000

Reach = list[tuple[Source, int]]


class _Place(NamedTuple):
    offset: int  # the first that the shard has not had
    tag: str = ""  # the old one, if the offsets are the same
    is_sure: bool = True  # What follows there is what followed in the old partition.


class Placer:
    def __init__(
        self, config: Config, pipeline: str, facts: Mapping[str, TopicFacts], reader: TopicReader
    ) -> None:
        self.notes: list[str] = []  # what the user should know of each partition that is not simply read on
        self._topics = config.topics(pipeline)
        self._roles = input_roles(config, pipeline)
        self._buys_features = "answers" in self._roles.values()
        self._query_json = OutputReader(config, pipeline, "queries").to_json
        self._facts = facts
        self._reader = reader
        self._held = cache(reader.held)

    def place(self, backup: PipelineBackup, clocks: list[int]) -> list[Reach]:
        """Return each shard's places. `clocks` has how far in time each has come."""
        known = [reach_of(shard.parts(), shard.tail()).all for shard in backup.shards]
        reaches: list[Reach] = [[] for _ in backup.shards]
        bought = self._bought_cases(len(reaches)) if self._buys_features else {}
        for topic, role in self._roles.items():
            topic_id, count = self._facts[topic]
            for number in range(count):
                olds = [_latest(items, backup.inputs.get(role), number) for items in known]
                found = [_Place(old.next_offset, old.tag) if old else _Place(0) for old in olds]
                if not any(old and old.topic_id == topic_id for old in olds):
                    shards = zip(backup.shards, olds, clocks, strict=True)
                    found = [self._find(topic, number, *each) for each in shards]
                    self._note_copy(topic, number, min(found).offset)
                tag = max(place.tag for place in found)
                source = Source(role, topic, topic_id, number, self._facts[self._topics.journal].id, tag)
                for shard, (old, place) in enumerate(zip(olds, found, strict=True)):
                    since = bought.get((shard, old.tag), 0) - old.next_offset if old else 0
                    reaches[shard].append((source, self._pass_over(source, shard, place, since)))
        return reaches

    def _find(
        self, topic: str, number: int, shard: ShardBackup, old: InputPartition | None, clock: int
    ) -> _Place:
        held = self._held(topic, number)
        if not held or (old is not None and old.next_offset == 0):
            return _Place(held.start, is_sure=False)
        if old is not None and (landmark := shard.landmarks.get(old.tag)):
            at_its_offset = range(landmark.offset, landmark.offset + 1)
            if landmark.offset in held and self._search(topic, number, at_its_offset, landmark) is not None:
                return _Place(min(old.next_offset, held.stop), old.tag)
            from_its_time = range(self._reader.first_at(topic, number, landmark.timestamp), held.stop)
            if (offset := self._search(topic, number, from_its_time, landmark)) is not None:
                return _Place(offset + 1)
        return _Place(self._reader.first_at(topic, number, clock + 1), is_sure=False)

    def _search(self, topic: str, number: int, offsets: range, landmark: Landmark) -> int | None:
        for message in islice(self._reader.read(topic, number, offsets), _LONGEST_SEARCH):
            is_in_place = message.offset() == landmark.offset or message.timestamp()[1] == landmark.timestamp
            if is_in_place and digest_of(message.key(), message.value()) == landmark.digest:
                return message.offset()
        return None

    def _note_copy(self, topic: str, number: int, end: int) -> None:
        held = self._held(topic, number)
        if end > held.start:
            self.notes.append(
                f"partition {number} of {topic}: the records before offset {end} are taken for copies of "
                "what the backup has read"
            )
        if self._buys_features and self._roles[topic] == "features" and end < held.stop:
            self.notes.append(
                f"partition {number} of {topic}: cases from offset {end} on that are not passed over buy "
                "their features under new event ids. Have the provider charge once for each id and feature"
            )

    def _bought_cases(self, shards: int) -> dict[tuple[int, str], int]:
        """Return, by shard and tag, the offset after the last case that has asked for a feature."""
        ends: dict[tuple[int, str], int] = {}
        topic = self._topics.queries
        for number in range(self._facts[topic].partitions):
            for message in self._reader.read(topic, number):
                with suppress(ValueError):  # someone else's record
                    query = msgspec.json.decode(self._query_json(message.value()), type=Query)
                    _, tag, offset = query.event_id.split("-")
                    place = shard_of(query.key, shards), tag
                    ends[place] = max(int(offset) + 1, ends.get(place, 0))
        return ends

    def _pass_over(self, source: Source, shard: int, place: _Place, count: int) -> int:
        """A case that was opened again could ask for the same feature under another event id."""
        if count <= 0 or not place.is_sure:
            return place.offset
        end = min(place.offset + count, self._held(source.topic, source.partition).stop)
        if end > place.offset:
            self.notes.append(
                f"partition {source.partition} of {source.topic}: shard {shard} passes over offsets "
                f"{place.offset} to {end - 1}, since it bought features for those after the backup"
            )
        return end


def _latest(partitions: list[InputPartition], topic: str | None, number: int) -> InputPartition | None:
    """Of a topic that was recreated, the last life counts."""
    return next(
        (item for item in reversed(partitions) if (item.topic, item.partition) == (topic, number)), None
    )
