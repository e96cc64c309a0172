"""Takes a backup. It only reads, and so needs neither the workers' help nor their absence."""

import time
from collections import deque
from collections.abc import Callable
from functools import cache

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config
from thalweg.workers.engine.core.journal import encode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import SetupError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.backup.file import Backup, Landmark, PipelineBackup, ShardBackup, digest_of
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.snapshots import Snapshot
from thalweg.workers.kafka.learner.stored_shard import StoredShard, reach_of

_LOOK_BACK = 100  # past the markers and aborted records of transactions


def take_backup(config: Config, pipelines: list[str], warn: Callable[[str], None]) -> Backup:
    cluster, taken_at = Cluster(config), time.time_ns() // 1_000_000
    return Backup(taken_at, {name: _take_pipeline(config, name, cluster, warn) for name in pipelines})


def _take_pipeline(
    config: Config, name: str, cluster: Cluster, warn: Callable[[str], None]
) -> PipelineBackup:
    topics, roles = config.topics(name), input_roles(config, name)
    partitions = cluster.require_topic(name, "snapshots", {"READ"})
    facts = cluster.existing([topics.journal, topics.snapshots, *roles])
    shards, journal_id = [], ""
    with TopicReader(config.kafka) as reader:

        @cache
        def landmark(topic: str, partition: int, end: int) -> Landmark | None:
            held = reader.held(topic, partition)
            span = range(max(held.start, end - _LOOK_BACK), min(end, held.stop))
            for last in deque(reader.read(topic, partition, span), maxlen=1):
                return Landmark(last.offset() or 0, last.timestamp()[1], digest_of(last.key(), last.value()))
            return None

        for number in range(min(partitions, config.pipelines[name].shards)):
            stored = StoredShard(reader, topics, number, facts)
            snapshot, engine = _newest_whole(f"{name} shard {number}", stored, warn)
            if engine.settings.shards != config.pipelines[name].shards or partitions < engine.settings.shards:
                raise SetupError(
                    f"pipeline {name} was created with shards = {engine.settings.shards}: set that"
                )
            if not stored.follows(snapshot):
                warn(f"{name} shard {number}: the journal has lost what follows the snapshot")
            table, frames = stored.snapshots.entries(), list(map(encode_frame, stored.frames_after(snapshot)))
            shard = ShardBackup(
                number, snapshot.offset, {key: bytes(table[key]) for key in snapshot.keys}, frames, {}
            )
            for item in reach_of(shard.parts(), shard.tail()).all:
                is_there = (
                    item.topic in roles and item.topic in facts and facts[item.topic].id == item.topic_id
                )
                if is_there and (found := landmark(item.topic, item.partition, item.next_offset)):
                    shard.landmarks[item.tag] = found
            shards.append(shard)
            journal_id = snapshot.journal_id
    return PipelineBackup(journal_id, {role: topic for topic, role in roles.items()}, shards)


def _newest_whole(name: str, stored: StoredShard, warn: Callable[[str], None]) -> tuple[Snapshot, Engine]:
    for offset in stored.snapshots.offsets():
        try:
            snapshot, parts = stored.snapshots.read(offset)
            return snapshot, Engine.restore(parts)
        except StateError as error:
            warn(f"{name}: the snapshot at offset {offset} is unusable: {error}")
    raise SetupError(
        f"{name} has no usable snapshot, so nothing was backed up. A new pipeline has one soon after its "
        "start, and `thalweg check` tells if it was lost. --pipeline backs up another pipeline alone"
    )
