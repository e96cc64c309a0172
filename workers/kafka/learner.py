"""The learner agent: feeds the journal partitions that this worker owns to their engines."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping

import msgspec

from thalweg.schemas.config import Config
from thalweg.workers.kafka.clients import Publisher
from thalweg.workers.kafka.cluster import Cluster
from thalweg.workers.kafka.recovery import missing_frames
from thalweg.workers.kafka.shard import Pipeline, Shard
from thalweg.workers.kafka.snapshots import Table
from thalweg.workers.kafka.stage import Membership, Partition, Run, Stage

log = logging.getLogger("thalweg")

_REPORT_SECONDS = 60.0


class Learner(Stage):
    def __init__(self, pipeline: str, config: Config, cluster: Cluster, table: Table) -> None:
        topics = config.topics(pipeline)
        self.name = f"{pipeline}.learner"
        self.topics = [topics.journal]
        self._pipeline = Pipeline(
            pipeline, config.pipelines[pipeline], topics, table, Publisher(config.kafka)
        )
        self._cluster = cluster
        self._shards: dict[Partition, Shard] = {}
        self._reports: dict[Partition, str] = {}
        self._reported_at = time.monotonic()

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        journal = self._pipeline.topics.journal
        journal_id = (await asyncio.to_thread(self._cluster.describe, [journal]))[journal].id
        self._shards = {}
        for partition in sorted(partitions):
            held = await membership.log_range(partition)
            shard = self._shards[partition] = Shard(
                self._pipeline, partition[1], membership, journal_id, held
            )
            log.info("%s: serving from journal offset %d of %d", shard.name, shard.next_offset, held.stop)
        return {partition: shard.next_offset for partition, shard in self._shards.items()}

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        for partition, shard in self._shards.items():
            for record in runs[partition].records:
                await shard.apply(record)
            self._pipeline.publisher.check()
            if shard.snapshot_is_due():
                await shard.snapshot()
        if time.monotonic() >= self._reported_at + _REPORT_SECONDS:
            self._report()

    async def stop(self) -> None:
        for shard in self._shards.values():
            await shard.snapshot()
        self._report()
        self._shards = {}

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        raise missing_frames(self._shards[partition].name, offset, held)

    def _report(self) -> None:
        """Log each shard's scores and counters, unless they are as last logged."""
        self._reported_at = time.monotonic()
        for partition, shard in self._shards.items():
            if shard.engine is None:
                continue
            figures = shard.engine.scores().rates() | {"pending": shard.engine.pending}
            figures |= {name: n for name, n in msgspec.structs.asdict(shard.engine.counters).items() if n}
            report = msgspec.json.encode(figures).decode()
            if report != self._reports.get(partition):
                self._reports[partition] = report
                log.info("%s: %s", shard.name, report)
