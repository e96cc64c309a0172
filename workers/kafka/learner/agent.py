"""The learner agent: feeds the journal partitions that this worker owns to their engines."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from thalweg.schemas.config.pipelines import Config
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.clients.output_format import output_encoders
from thalweg.workers.kafka.clients.patient import PatientPublisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.group.stage import Commit, Membership, Partition, Run, Stage
from thalweg.workers.kafka.learner.recovery import missing_frames
from thalweg.workers.kafka.learner.shard import Pipeline, Shard
from thalweg.workers.kafka.learner.snapshots import Table
from thalweg.workers.monitoring.board import BOARD
from thalweg.workers.monitoring.logs import Report, log

_FLUSH_SECONDS = 0.3
_PROGRESS_SECONDS = 1.0


class Learner(Stage):
    """`reread_changelog` is told of a snapshots topic whose offsets no longer mean what they did."""

    def __init__(
        self,
        pipeline: str,
        config: Config,
        watch: TopicWatch,
        table: Table,
        reread_changelog: Callable[[str], None],
    ) -> None:
        topics = config.topics(pipeline)
        self.name = f"{pipeline}.learner"
        self.topics = [topics.journal]

        def read_journal(shard: int, offsets: range) -> Iterator[bytes | None]:
            with TopicReader(config.kafka) as reader:
                yield from (message.value() for message in reader.read(topics.journal, shard, offsets))

        publisher = PatientPublisher(config.kafka, placed=topics.snapshots)
        self._pipeline = Pipeline(
            pipeline,
            config.pipelines[pipeline],
            topics,
            table,
            publisher,
            read_journal,
            config.kafka.group,
            output_encoders(config, pipeline),
        )
        self._kafka, self._watch = config.kafka, watch
        self._reread_changelog = reread_changelog
        self._state_topics = [topics.journal, topics.snapshots]
        self._snapshots_id: str | None = None  # of the topic that holds the table
        self._snapshots_start: dict[Partition, int] = {}
        self._telling: asyncio.Task[None] | None = None
        self._flushing: asyncio.Task[None] | None = None
        self._told_at = 0.0
        self._shards: dict[Partition, Shard] = {}
        self._report = Report()

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        journal = self._pipeline.topics.journal
        facts = await self._watch.wait_for(self._state_topics)
        journal_id = facts[journal].id
        self.topic_ids, self._membership = {journal: journal_id}, membership
        self._snapshots_id = self._snapshots_id or facts[self._pipeline.topics.snapshots].id
        self._shards = {}
        self._snapshots_start = await self._ask_snapshots_start(partitions) | self._snapshots_start
        for partition in sorted(partitions):
            held = await membership.log_range(partition)
            shard = self._shards[partition] = Shard(
                self._pipeline, partition[1], membership, journal_id, held
            )
            BOARD.post((self._pipeline.name, str(partition[1])), shard.metrics.samples)
            log.info("%s: serving from journal offset %d of %d", shard.name, shard.next_offset, held.stop)
        return {partition: shard.next_offset for partition, shard in self._shards.items()}

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        facts = self._watch.facts or {}
        can_save = not self._watch.lacks_state(self._state_topics, facts)
        if can_save:
            await self._mend_snapshots(facts, self._watch.starts)
        for partition, shard in self._shards.items():
            for record in runs[partition].records.each():
                await shard.apply(record)
            self._pipeline.publisher.check()
            # Someone may have deleted the frames that a recovery from the last snapshot would need.
            is_cut_off = shard.durable_offset < self._watch.starts.get(partition, 0) <= shard.next_offset
            if is_cut_off:
                log.warning(
                    "%s: the journal was truncated past the last snapshot; taking another", shard.name
                )
            if can_save and (is_cut_off or shard.snapshot_is_due()):
                await self._finish_telling()
                await shard.snapshot()
        await self._keep_telling()
        if self._report.is_due():
            self._write_report()

    async def stop(self) -> None:
        await self._finish_telling()
        facts = await self._watch.wait_for(self._state_topics)
        # The watch may be a second behind, and this is the last chance.
        await self._mend_snapshots(facts, await self._ask_snapshots_start(self._shards))
        for (journal, number), shard in self._shards.items():
            if facts[journal].id == self.topic_ids[journal]:
                await shard.snapshot()
            else:
                await shard.move_to_journal(facts[journal].id)
            BOARD.withdraw((self._pipeline.name, str(number)))
        self._write_report()
        self._shards = {}

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        raise missing_frames(self._shards[partition].name, offset, held)

    def note_changelog_loss(self) -> None:
        """The snapshots topic lacks what the table has, so it counts as another topic."""
        self._snapshots_id = "lost"

    async def _ask_snapshots_start(self, shards: Collection[Partition]) -> dict[Partition, int]:
        places = [(self._pipeline.topics.snapshots, number) for _, number in shards]
        return await asyncio.to_thread(self._watch.cluster.first_offsets, places)

    async def _mend_snapshots(self, facts: Mapping[str, TopicFacts], starts: Mapping[Partition, int]) -> None:
        topic = self._pipeline.topics.snapshots
        is_recreated = facts[topic].id != self._snapshots_id
        self._snapshots_id = facts[topic].id
        if is_recreated:
            self._reread_changelog(topic)
            self._snapshots_start = {}
        for (_, number), shard in self._shards.items():
            if (start := 0 if is_recreated else starts.get((topic, number))) is None:
                continue
            has_risen = start > self._snapshots_start.get((topic, number), start)
            self._snapshots_start[topic, number] = start
            # Compaction too can raise the first offset, so only the records tell of a truncation.
            if is_recreated or (
                has_risen and await asyncio.to_thread(self._lacks, number, shard.stored_keys)
            ):
                await shard.write_table_again()
                log.warning(
                    "%s: topic %s lost its records; the whole state was written again", shard.name, topic
                )

    def _lacks(self, shard: int, keys: set[bytes]) -> bool:
        try:
            with TopicReader(self._kafka) as reader:
                return not keys <= reader.table(self._pipeline.topics.snapshots, shard).keys()
        except WorkerError:
            return True  # Writing them again does no harm.

    async def _keep_telling(self) -> None:
        waited = time.monotonic() - self._told_at
        if self._flushing is not None and waited >= _FLUSH_SECONDS:
            await self._flushing  # It ends only with an empty queue, which further outputs could prevent.
        if waited >= _PROGRESS_SECONDS and (not self._telling or self._telling.done()):
            await self._finish_telling()
            notes = {place: shard.progress(shard.durable_offset) for place, shard in self._shards.items()}
            self._flushing = asyncio.create_task(self._pipeline.publisher.flush())
            self._telling = asyncio.create_task(self._tell(self._flushing, notes))
            self._told_at = time.monotonic()

    async def _tell(self, flushing: asyncio.Task[None], notes: Mapping[Partition, Commit]) -> None:
        await flushing
        await self._membership.commit(notes)

    async def _finish_telling(self) -> None:
        """A snapshot's commit must not be overtaken by an older offset."""
        telling, self._telling = self._telling, None
        if telling is not None:
            await telling

    def _write_report(self) -> None:
        for shard in self._shards.values():
            if engine := shard.engine:
                shard.missed_labels.review(engine.counts())
                counters = engine.counts() | {"dead_letters": engine.counters.dead_letters}
                self._report.write(
                    shard.name, engine.scores().rates() | {"pending": engine.pending} | counters
                )
        self._report.write(self.name, {"producer_waits": self._pipeline.publisher.waits})
