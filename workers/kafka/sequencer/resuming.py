"""Decides where each input partition is read from, and says what has happened to it meanwhile."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from thalweg.schemas.config.pipelines import Config
from thalweg.workers.engine.core.journal import Source
from thalweg.workers.engine.core.partitions import InputPartitions
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.stored_shard import StoredShard
from thalweg.workers.monitoring.logs import log


class OwnState(NamedTuple):
    """How far the shards have come, by their snapshots and the journal. The group need not know."""

    pipeline: str
    shards: list[InputPartitions]
    has_snapshots: bool

    @classmethod
    def read(cls, config: Config, pipeline: str, facts: Mapping[str, TopicFacts]) -> "OwnState":
        shards, has_snapshots = [], False
        with TopicReader(config.kafka) as reader:
            for number in range(config.pipelines[pipeline].shards):
                stored = StoredShard(reader, config.topics(pipeline), number, facts)
                shards.append(stored.reach())
                has_snapshots |= bool(stored.snapshots.offsets())
        return cls(pipeline, shards, has_snapshots)

    @property
    def has_read(self) -> bool:
        return any(shard.all for shard in self.shards)

    def resume(self, source: Source, held: range, moved_to: int | None, counts: Counter[str]) -> int:
        """`moved_to` is an offset that someone else has committed for the group, which is obeyed."""
        place = f"partition {source.partition} of {source.topic}"
        moved_to = None if moved_to is None else min(moved_to, held.stop)
        reached = [shard.next_offset(source) for shard in self.shards]
        if all(offset is None for offset in reached):
            ids = {item.topic_id for shard in self.shards for item in shard.all if item.topic == source.topic}
            if ids and source.topic_id not in ids:
                counts["inputs_recreated"] += 1
                log.error(
                    "%s: %s was recreated, and is read anew. Any unread records of the old one are lost",
                    *(self.pipeline, place),
                )
            return held.start if moved_to is None else moved_to
        least, most = (pick(offset or 0 for offset in reached) for pick in (min, max))
        if moved_to is None:
            log.warning(
                "%s: the group has no offset of this pipeline for %s; it goes on from its own state, at %d",
                *(self.pipeline, place, most),
            )
        elif moved_to > most:
            counts["offsets_skipped"] += moved_to - most
            log.error(
                "%s: the group's offset for %s was moved ahead, which skips %d offsets (%d to %d). "
                "To have those records processed, send them again",
                *(self.pipeline, place, moved_to - most, most, moved_to - 1),
            )
            return moved_to
        elif moved_to < least:
            log.warning(
                "%s: the group's offset for %s went back to %d, but a record counts once; going on at %d",
                *(self.pipeline, place, moved_to, most),
            )
        # A shard that had no record of late may not have heard how far the others have come.
        return max(least, min(held.start, most))
