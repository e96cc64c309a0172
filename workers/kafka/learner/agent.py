"""The learner agent: feeds the journal partitions that this worker owns to their engines."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

from thalweg.schemas.config.pipelines import Config
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.clients.output_format import output_encoders
from thalweg.workers.kafka.clients.patient import PatientPublisher
from thalweg.workers.kafka.clients.publisher import UNORDERED
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.group.stage import Beat, Membership, Partition, Run, Stage
from thalweg.workers.kafka.learner.recovery import missing_frames
from thalweg.workers.kafka.learner.shard import EarlySnapshots, Outlets, Pipeline, Shard
from thalweg.workers.kafka.learner.shelf import Shelf
from thalweg.workers.kafka.learner.snapshots import Table
from thalweg.workers.monitoring.board import BOARD
from thalweg.workers.monitoring.logs import Report, log

_TURN_SECONDS = 0.02  # of CPU time
# A record needs about so many passes of the event loop to get from a socket through an agent.
_PASSES_FOR_OTHERS = 12


class Changelogs(Protocol):
    """Whoever restores the tables."""

    def reread_changelog(self, topic: str) -> None:
        """The topic's offsets no longer mean what they did."""

    def note_changelog_writes(self, partition: Partition, count: int) -> None: ...


class Shared:
    """What the learners of one group have in common."""

    def __init__(self, config: Config, changelogs: Changelogs) -> None:
        self.changelogs = changelogs
        self.early_snapshots = EarlySnapshots()
        self.shelf = Shelf()
        snapshots = {config.topics(name).snapshots for name in config.pipelines}
        # A frame's outputs come in a burst, and a snapshot's records too, so lingering gains little.
        self.outlets = Outlets(
            PatientPublisher(config.kafka, linger_ms=0.5, sending=UNORDERED),
            PatientPublisher(config.kafka, snapshots, linger_ms=0.5),
        )


class Learner(Stage):
    beat_phase = 0.5  # between the sequencer's frames and its next look at the learners' progress

    def __init__(
        self, pipeline: str, config: Config, watch: TopicWatch, table: Table, shared: Shared
    ) -> None:
        topics = config.topics(pipeline)
        self.name = f"{pipeline}.learner"
        self.topics = [topics.journal]
        self.is_behind = False  # in the middle of a fetch that takes it more than one turn

        def read_journal(shard: int, offsets: range) -> Iterator[bytes | None]:
            with TopicReader(config.kafka) as reader:
                yield from (message.value() for message in reader.read(topics.journal, shard, offsets))

        self._pipeline = Pipeline(
            pipeline,
            config.pipelines[pipeline],
            topics,
            table,
            shared.outlets,
            read_journal,
            config.kafka.group,
            output_encoders(config, pipeline),
            lambda shard, count: shared.changelogs.note_changelog_writes((topics.snapshots, shard), count),
            shared.early_snapshots,
            list(config.pipelines).index(pipeline) / len(config.pipelines),
            shared.shelf.keep,
        )
        self._kafka, self._watch = config.kafka, watch
        self._reread_changelog = shared.changelogs.reread_changelog
        self._state_topics = [topics.journal, topics.snapshots]
        self._snapshots_id: str | None = None  # of the topic that holds the table
        self._snapshots_start: dict[Partition, int] = {}
        self._telling: asyncio.Task[bool] | None = None
        self._beat = Beat(self.beat_phase)
        self._shards: dict[Partition, Shard] = {}
        self._stopped: dict[Partition, Shard] = {}  # The next assignment may bring them back.
        self._report = Report()

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        journal = self._pipeline.topics.journal
        facts = await self._watch.wait_for(self._state_topics)
        journal_id = facts[journal].id
        self.topic_ids, self._membership = {journal: journal_id}, membership
        self._snapshots_id = self._snapshots_id or facts[self._pipeline.topics.snapshots].id
        self._stopped = {partition: it for partition, it in self._stopped.items() if partition in partitions}
        self._snapshots_start = await self._ask_snapshots_start(partitions) | self._snapshots_start
        ranges = await asyncio.gather(*map(membership.log_range, partitions))
        for partition, held in zip(partitions, ranges, strict=True):
            shard = self._stopped.pop(partition, None)
            if shard is not None and shard.resume(membership, journal_id, held):
                log.info("%s: kept in memory, at journal offset %d", shard.name, shard.next_offset)
            else:
                del shard  # before its successor takes as much memory
                shard = Shard(self._pipeline, partition[1], membership, journal_id, held)
                log.info("%s: serving from journal offset %d of %d", shard.name, shard.next_offset, held.stop)
            self._shards[partition] = shard
            BOARD.post((self._pipeline.name, str(partition[1])), shard.metrics.samples)
        return {partition: shard.next_offset for partition, shard in self._shards.items()}

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        if self._beat.has_come() and (self._telling is None or self._telling.done()):
            await self._tell_progress()
        facts = self._watch.facts or {}
        can_save = not self._watch.lacks_state(self._state_topics, facts)
        if can_save:
            await self._mend_snapshots(facts, self._watch.starts)
        turn_ends_at = time.thread_time() + _TURN_SECONDS
        for partition, shard in self._shards.items():
            for record in runs[partition].records.each():
                if self.is_due_to_stop:
                    return
                await shard.apply(record)
                if time.thread_time() > turn_ends_at:  # One pipeline's backlog must not hold up the others.
                    self.is_behind = True
                    for _ in range(_PASSES_FOR_OTHERS):
                        await asyncio.sleep(0)
                    turn_ends_at = time.thread_time() + _TURN_SECONDS
            for publisher in self._pipeline.outlets:
                publisher.check()
            # Someone may have deleted the frames that a recovery from the last snapshot would need.
            is_cut_off = shard.durable_offset < self._watch.starts.get(partition, 0) <= shard.next_offset
            if is_cut_off:
                log.warning(
                    "%s: the journal was truncated past the last snapshot; taking another", shard.name
                )
            if can_save and (is_cut_off or shard.snapshot_is_due()):
                await self._finish_telling()
                await shard.snapshot()
        self.is_behind = False
        if self._report.is_due():
            self._write_report()

    async def stop(self) -> None:
        self.is_behind = False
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
        self._stopped, self._shards = self._shards, {}

    def let_go(self) -> None:
        self._stopped = {}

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

    async def _tell_progress(self) -> None:
        """Only the flush holds up the frames, and not the trip to the group's coordinator."""
        await self._finish_telling()
        await self._pipeline.outlets.flush()
        notes = {place: shard.progress(shard.durable_offset) for place, shard in self._shards.items()}
        self._telling = asyncio.create_task(self._membership.commit(notes))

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
        self._report.write(self.name, {"producer_waits": sum(it.waits for it in self._pipeline.outlets)})
