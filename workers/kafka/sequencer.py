"""The sequencer agent: appends a pipeline's inputs to its journal, in the order that the engine will see."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping

from thalweg.schemas.config import Config, engine_settings
from thalweg.workers.engine.framing import Framer
from thalweg.workers.engine.journal import Frame, Source, encode_frame
from thalweg.workers.kafka.clients import Publisher
from thalweg.workers.kafka.cluster import Cluster, input_roles
from thalweg.workers.kafka.errors import WorkerError
from thalweg.workers.kafka.input_offsets import InputOffsets
from thalweg.workers.kafka.merge import Merger
from thalweg.workers.kafka.stage import Membership, Partition, Run, Stage

log = logging.getLogger("thalweg")

_IDLE_FRAME_SECONDS = 1.0
_COMMIT_SECONDS = 1.0
_STALL_WARNING_SECONDS = 30.0


class Sequencer(Stage):
    def __init__(self, pipeline: str, config: Config, cluster: Cluster) -> None:
        self._roles = input_roles(config, pipeline)
        self.name = f"{pipeline}.sequencer"
        self.topics = list(self._roles)
        self._pipeline = pipeline
        self._settings = engine_settings(config.pipelines[pipeline])
        self._journal = config.topics(pipeline).journal
        self._cluster = cluster
        self._publisher = Publisher(config.kafka, gapless=True)

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        await asyncio.to_thread(self._cluster.check_identity, self._pipeline)
        facts = await asyncio.to_thread(self._cluster.describe, [*self.topics, self._journal])
        self._partitions = sorted(partitions, key=lambda item: (self.topics.index(item[0]), item[1]))
        sources = [
            Source(self._roles[topic], topic, facts[topic].id, number) for topic, number in self._partitions
        ]
        self._offsets = InputOffsets(self._journal, facts[self._journal].id, sources, membership)
        positions = await self._offsets.load()
        self._merger = Merger(positions)
        self._framer = Framer(self._settings, sources)
        self._on_delivery = self._publisher.reporting_offset(self._offsets.note_frame)
        self._last_frame_at = [0.0] * self._settings.shards
        self._last_commit_at = self._last_unblocked_at = time.monotonic()
        for shard in range(self._settings.shards):
            await self._append(shard, self._framer.settings_frame())
        return dict(zip(self._partitions, positions, strict=True))

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        wall = time.time_ns() // 1_000_000
        for source, partition in enumerate(self._partitions):
            self._merger.add(source, runs[partition], wall)
        self._warn_of_stall()
        if records := self._merger.release(wall):
            for shard, frame in self._framer.frames(records, self._merger.now):
                await self._append(shard, frame)
        for shard, last_frame_at in enumerate(self._last_frame_at):
            if time.monotonic() >= last_frame_at + _IDLE_FRAME_SECONDS:
                await self._append(shard, self._framer.idle_frame(self._merger.now))
        self._publisher.check()
        if time.monotonic() >= self._last_commit_at + _COMMIT_SECONDS:
            await self._commit()

    async def stop(self) -> None:
        await self._commit()

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        place = f"partition {partition[1]} of {partition[0]}"
        if offset > held.stop:
            raise WorkerError(
                f"{place} ends at offset {held.stop}, but was read up to {offset}. If the topic was "
                "recreated, start the worker again; if it was truncated, give the pipeline a new name"
            )
        if offset < held.start:
            log.error(
                "%s: %d offsets of %s (%d to %d) were deleted before they were read; lengthen its retention",
                *(self._pipeline, held.start - offset, place, offset, held.start - 1),
            )
        return max(offset, held.start)

    def full_partitions(self) -> list[Partition]:
        return [self._partitions[source] for source in self._merger.full_sources()]

    async def _append(self, shard: int, frame: Frame) -> None:
        # No commit waits for an idle frame, since the learner takes no snapshot for one.
        options = {"on_delivery": self._on_delivery} if frame.records or frame.settings else {}
        await self._publisher.send(self._journal, encode_frame(frame), None, partition=shard, **options)
        self._last_frame_at[shard] = time.monotonic()

    async def _commit(self) -> None:
        await self._publisher.flush()
        await self._offsets.commit(self._merger.released_up_to())
        self._last_commit_at = time.monotonic()

    def _warn_of_stall(self) -> None:
        awaited = self._merger.awaited_sources()
        if not awaited:
            self._last_unblocked_at = time.monotonic()
        elif time.monotonic() >= self._last_unblocked_at + _STALL_WARNING_SECONDS:
            self._last_unblocked_at = time.monotonic()
            names = ", ".join("{}:{}".format(*self._partitions[source]) for source in awaited)
            log.warning("%s: held up because nothing can be fetched from %s", self._pipeline, names)
