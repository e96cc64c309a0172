"""The learner agent: feeds the journal partitions that this worker owns to their engines."""

import asyncio
from collections.abc import Collection, Iterator, Mapping

from thalweg.schemas.config.pipelines import Config
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.group.stage import Membership, Partition, Run, Stage
from thalweg.workers.kafka.learner.recovery import missing_frames
from thalweg.workers.kafka.learner.shard import Pipeline, Shard
from thalweg.workers.kafka.learner.snapshots import Table
from thalweg.workers.monitoring.board import BOARD
from thalweg.workers.monitoring.logs import Report, log


class Learner(Stage):
    def __init__(self, pipeline: str, config: Config, cluster: Cluster, table: Table) -> None:
        topics = config.topics(pipeline)
        self.name = f"{pipeline}.learner"
        self.topics = [topics.journal]

        def read_journal(shard: int, offsets: range) -> Iterator[bytes | None]:
            with TopicReader(config.kafka) as reader:
                yield from (message.value() for message in reader.read(topics.journal, shard, offsets))

        publisher = Publisher(config.kafka)
        self._pipeline = Pipeline(
            pipeline, config.pipelines[pipeline], topics, table, publisher, read_journal
        )
        self._cluster = cluster
        self._shards: dict[Partition, Shard] = {}
        self._report = Report()

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        journal = self._pipeline.topics.journal
        journal_id = (await asyncio.to_thread(self._cluster.describe, [journal]))[journal].id
        self._shards = {}
        for partition in sorted(partitions):
            held = await membership.log_range(partition)
            shard = self._shards[partition] = Shard(
                self._pipeline, partition[1], membership, journal_id, held
            )
            BOARD.post((self._pipeline.name, str(partition[1])), shard.metrics.samples)
            log.info("%s: serving from journal offset %d of %d", shard.name, shard.next_offset, held.stop)
        return {partition: shard.next_offset for partition, shard in self._shards.items()}

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        for partition, shard in self._shards.items():
            for record in runs[partition].records.each():
                await shard.apply(record)
            self._pipeline.publisher.check()
            if shard.snapshot_is_due():
                await shard.snapshot()
        if self._report.is_due():
            self._write_report()

    async def stop(self) -> None:
        for (_, number), shard in self._shards.items():
            await shard.snapshot()
            BOARD.withdraw((self._pipeline.name, str(number)))
        self._write_report()
        self._shards = {}

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        raise missing_frames(self._shards[partition].name, offset, held)

    def _write_report(self) -> None:
        for shard in self._shards.values():
            if engine := shard.engine:
                counters = engine.counts() | {"dead_letters": engine.counters.dead_letters}
                self._report.write(
                    shard.name, engine.scores().rates() | {"pending": engine.pending} | counters
                )
        self._report.write(self.name, {"producer_waits": self._pipeline.publisher.waits})
