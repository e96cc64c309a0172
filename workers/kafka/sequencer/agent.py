"""The sequencer agent: appends a pipeline's inputs to its journal, in the order that the engine will see."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from confluent_kafka import KafkaException

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config, PipelineConfig, engine_settings
from thalweg.schemas.section import milliseconds
from thalweg.schemas.wire.fields import FieldPaths, Reshaper
from thalweg.schemas.wire.headers import KEY_SCHEMA_ID, VALUE_SCHEMA_ID
from thalweg.schemas.wire.registered import key_scope, schemas_named
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Frame, Source, Writer, encode_frame
from thalweg.workers.engine.warm_start import warm_start_frames
from thalweg.workers.errors import NoAnswerError, SetupError, WorkerError
from thalweg.workers.kafka.admin.topics import input_roles, wait_for
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.clients.registry import Registry, SchemaLookups, value_subject
from thalweg.workers.kafka.group.stage import Beat, Membership, Partition, Run, Stage, all_caught_up
from thalweg.workers.kafka.sequencer.input_offsets import InputOffsets
from thalweg.workers.kafka.sequencer.journal_producer import JournalProducer
from thalweg.workers.kafka.sequencer.merge import Merger
from thalweg.workers.kafka.sequencer.resuming import OwnState
from thalweg.workers.kafka.sequencer.slack import SlackKeeper
from thalweg.workers.kafka.sequencer.timestamps import JITTER_MS, lead_of
from thalweg.workers.monitoring.board import BOARD, Sample
from thalweg.workers.monitoring.logs import Report, log
from thalweg.workers.own_model import expert_frames, read_own_model

# At a beat, a shard gets a frame unless it has had one within this time.
_IDLE_FRAME_SECONDS = 0.5
# Within this time after its own last frame, no other group can have taken the pipeline for abandoned.
_BRIEF_STOP_SECONDS = 2.5
# A broker forgets a producer after a day, by default.
_REMEMBERED_SECONDS = 30.0
_REACH_SECONDS = 5.0
# A worker that cannot reach the group may have lost its place, and must stall where the watchdog sees it.
_OVERDUE_COMMIT_SECONDS = 10.0
# Both are well beyond a broker on the same machine, which recreates and fills a short topic in 70 ms.
_RECREATION_MS = 10
_RECORDS_PER_MS = 5_000
_EVENTS = ("offsets_lost", "offsets_skipped", "inputs_recreated", "fetches_held_back", "gaps_skipped")


class Sequencer(Stage):
    pace_seconds = 0.012  # A frame costs milliseconds on its way through a worker, however few its records.

    def __init__(
        self,
        pipeline: str,
        config: Config,
        watch: TopicWatch,
        producer: JournalProducer,
        learner_is_behind: Callable[[], bool] = lambda: False,
    ) -> None:
        self._roles = input_roles(config, pipeline)
        self.name = f"{pipeline}.sequencer"
        self.topics = list(self._roles)
        self._pipeline = pipeline
        self._settings = engine_settings(config.pipelines[pipeline])
        self._journal = config.topics(pipeline).journal
        self._snapshots = config.topics(pipeline).snapshots
        self._group = config.kafka.group
        self._watch = watch
        self._read_state = partial(OwnState.read, config, pipeline)
        self._producer = producer
        self._learner_is_behind = learner_is_behind
        self._last_frame: Frame | None = None  # of shard 0
        self._written_at = [0.0] * self._settings.shards  # by the wall clock, which a suspension moves too
        self._beat = Beat(self.beat_phase)
        self._writer = Writer(self._group, "")
        self._awaits_restart = False
        self._committing: asyncio.Task[bool] | None = None
        self._commit_started_at = 0.0
        self._config = config.pipelines[pipeline]
        self._waits = {
            role: (wait[0], milliseconds(wait[1]))
            for role in list(self._config.kind.inputs)[1:]  # All but the first are feedback.
            if (wait := wait_for(self._config, role))
        }
        registry = config.schema_registry
        self._lookups = None if registry is None else SchemaLookups(pipeline, Registry(registry))
        reshaper = Reshaper(self._settings.fields or FieldPaths(), self._settings.key_field)
        decoded = reshaper.roles_that_decode_keys
        self._keyed_topics = {topic for topic, role in self._roles.items() if role in decoded}
        self.header_names = {*reshaper.header_names, VALUE_SCHEMA_ID, KEY_SCHEMA_ID}
        self._report = Report()
        self._counts = Counter(dict.fromkeys(_EVENTS, 0))
        self._sequenced = 0
        self._doubted: set[str] = set()
        # Read once, so that a file that is replaced does not take effect at some rebalance.
        self._expert, self._expert_problem = _read_expert(self._config)

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        """An outage that begins during a rebalance is waited out like any other, up to the watchdog."""
        while True:
            try:
                return await self._start(partitions, membership)
            except NoAnswerError as error:
                log.warning("%s: %s; trying again", self._pipeline, error)

    async def _start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        watched = [*self.topics, *self._producer.journals]
        facts = await self._watch.wait_for([*watched, self._snapshots])
        last = await self._read_last_frame(facts[self._journal].id)
        self.topic_ids = {name: facts[name].id if name in facts else None for name in watched}
        present = [(name, n) for name in self.topics if name in facts for n in range(facts[name].partitions)]
        self._partitions = [partition for partition in present if partition in partitions]
        # A broker's stale metadata can leave inputs out, and their labels must not expire meanwhile.
        self._has_all_inputs = self._partitions == present and None not in self.topic_ids.values()
        if self._partitions != present:
            log.warning("%s: some input partitions are not assigned; waiting for a rebalance", self._pipeline)
        journal_id = facts[self._journal].id
        self._publisher, self._sends = self._producer.publisher(facts), 0
        self._writer, self._awaits_restart = Writer(self._group, journal_id), False
        self._sources = sources = [
            Source(self._roles[topic], topic, facts[topic].id, number, journal_id)
            for topic, number in self._partitions
        ]
        self._offsets = InputOffsets(self._journal, journal_id, self._settings.shards, sources, membership)
        is_same_group = last is None or last.writer is None or last.writer.group == self._group
        positions = await self._offsets.load(partial(self._read_state, facts), is_same_group, self._counts)
        if not (is_same_group or self._offsets.is_new):
            # A frame of this group would vouch for its old notes. A refusal means that a rebalance is due.
            self._awaits_restart = not await self._offsets.commit(positions)
        self._merger = Merger(positions, await self._leads())
        self._slack = SlackKeeper(self._pipeline, self._waits, [source.role for source in sources], last)
        self._paused: list[int] = []
        self._reach_told: set[tuple[Source, int]] = set()
        self._reach_told_at = 0.0
        self._framer = Framer(self._settings, sources)
        self._on_delivery = self._publisher.reporting_offset(self._offsets.note_frame)
        if self._expert_problem and self._offsets.is_new:
            raise SetupError(self._expert_problem)
        if self._expert_problem:
            log.error("%s: %s. Any earlier expert stays", self._pipeline, self._expert_problem)
        await self._with_journal(self._begin)
        BOARD.post((self._pipeline,), self._samples)
        return dict(zip(self._partitions, positions, strict=True))

    async def _read_last_frame(self, journal_id: str) -> Frame | None:
        is_own = self._last_frame is not None and journal_id == self._writer.journal_id
        if is_own and time.time() < self._written_at[0] + _BRIEF_STOP_SECONDS:
            return self._last_frame
        last = await asyncio.to_thread(self._watch.cluster.check_identity, self._pipeline)
        # Another group may have started since this worker's own start, or while it was cut off.
        await asyncio.to_thread(self._watch.cluster.refuse_second_group, self._pipeline, last)
        return last

    async def _begin(self) -> None:
        settings = self._framer.settings_frame(self._lookups is None, self._config.expert is None)
        settings.continues = not self._offsets.is_new
        await self._open_journal(settings)
        for shard, frame in product(range(self._settings.shards), self._expert):
            await self._append(shard, frame)
        if self._offsets.is_new:
            for shard, frame in read_warm_start(self._config):
                await self._append(shard, frame)
            await self._publisher.flush()  # Whatever follows shows that the start is whole.

    async def _open_journal(self, frame: Frame) -> None:
        """Only once a partition has a frame of this producer does the broker refuse a gap before the next."""
        for shard in range(self._settings.shards):
            await self._append(shard, frame)
        await self._publisher.flush()

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        await self._with_journal(partial(self._sequence, runs))

    async def _sequence(self, runs: Mapping[Partition, Run]) -> None:
        if abs(time.time() - self._written_at[0]) > _REMEMBERED_SECONDS:
            await self._open_journal(self._framer.idle_frame(0))
        wall, fetched = _wall(), [runs[partition] for partition in self._partitions]
        if self._has_all_inputs:
            self._slack.note_fetch(fetched, self._paused, self._offsets.published_up_to, wall)
        for source, run in enumerate(fetched):
            self._merger.add(source, run, wall)
        is_beat = self._beat.has_come()
        # Larger frames cost less for each record, which lets the learner catch up.
        gathers = self._learner_is_behind() and all_caught_up(runs) and not is_beat
        may_release = await self._journal_schemas(runs) and self._has_all_inputs and not gathers
        if may_release and (records := self._merger.release(wall)):
            self._sequenced += len(records)
            for shard, frame in self._framer.frames(records, self._merger.now, wall):
                await self._append(shard, frame)
        if is_beat:
            await self._keep_committing()  # first, so that its flush need not wait for the idle frames
            for shard, written_at in enumerate(self._written_at):
                if abs(time.time() - written_at) >= _IDLE_FRAME_SECONDS:
                    await self._append(shard, self._framer.idle_frame(self._merger.now, wall))
        self._publisher.check()
        if self._report.is_due():
            self._write_report()

    async def stop(self) -> None:
        if self._lookups is not None:
            self._lookups.reset()
        await self._finish_commit()
        self._reach_told_at = 0.0
        await self._with_journal(self._start_commit)
        await self._finish_commit()
        self._write_report()
        BOARD.withdraw((self._pipeline,))
        self._counts["gaps_skipped"] += self._merger.gaps_skipped

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        place = f"partition {partition[1]} of {partition[0]}"
        if offset > held.stop:
            raise WorkerError(
                f"{place} ends at offset {held.stop}, but was read up to {offset}: Kafka has lost records "
                "that it had confirmed. Delete the topic and create it again, and it is read anew"
            )
        self._counts["offsets_lost"] += held.start - offset
        log.error(
            "%s: %d offsets of %s (%d to %d) were deleted before they were read; lengthen its retention",
            *(self._pipeline, held.start - offset, place, offset, held.start - 1),
        )
        return held.start

    @property
    def is_waiting(self) -> bool:
        return self._merger.holds_records

    def quickest_refill_ms(self, offset: int) -> float:
        return min(_RECREATION_MS + offset / _RECORDS_PER_MS, super().quickest_refill_ms(offset))

    def full_partitions(self) -> list[Partition]:
        self._paused = self._merger.full_sources()
        self._counts["fetches_held_back"] += len(self._paused)
        return [self._partitions[source] for source in self._paused]

    async def _with_journal(self, step: Callable[[], Awaitable[None]]) -> None:
        """A deleted journal must not end the worker, whose learners can carry their state to the next one."""
        if self._awaits_restart:
            return  # The stages are about to start again, from that state.
        try:
            await step()
        except (WorkerError, KafkaException):
            facts = await self._watch.wait_for(self._producer.journals)
            if all(found.id == self.topic_ids[journal] for journal, found in facts.items()):
                raise
            self._awaits_restart = True

    async def _leads(self) -> dict[int, int]:
        """Return, by source of feedback, how fast its producer's clock is."""
        places = {
            n: place for n, place in enumerate(self._partitions) if self._roles[place[0]] in self._waits
        }
        ask = self._watch.cluster.last_timestamps
        last = await asyncio.to_thread(ask, list(places.values()), _wall() + JITTER_MS)
        return {source: lead_of(last.get(place, []), _wall()) for source, place in places.items()}

    async def _journal_schemas(self, runs: Mapping[Partition, Run]) -> bool:
        """Return False while a schema is awaited. Records and the clock then stand still."""
        if self._lookups is None:
            return True
        for (topic, _), run in runs.items():
            role, records = self._roles[topic], run.records
            named = schemas_named(records.values, records.headers, VALUE_SCHEMA_ID)
            self._lookups.want(named, role, value_subject(topic))
            if topic in self._keyed_topics:
                named = schemas_named(records.keys, records.headers, KEY_SCHEMA_ID)
                self._lookups.want(named, key_scope(role), f"{topic}-key")
        for schema in self._lookups.take_found():
            frame = self._framer.schema_frame(schema)
            for shard in range(self._settings.shards):
                await self._append(shard, frame)
        return not self._lookups.is_waiting

    async def _append(self, shard: int, frame: Frame) -> None:
        frame.writer, frame.slack, frame.heard_at = self._writer, self._slack.current, self._slack.heard_at
        # No commit waits for an idle frame, since the learner takes no snapshot for one.
        options = {} if frame.is_idle else {"on_delivery": self._on_delivery}
        await self._publisher.send(self._journal, encode_frame(frame), None, partition=shard, **options)
        self._written_at[shard], self._sends = time.time(), self._publisher.sends
        if shard == 0:
            self._last_frame = frame

    async def _keep_committing(self) -> None:
        is_overdue = time.monotonic() >= self._commit_started_at + _OVERDUE_COMMIT_SECONDS
        if self._committing is None or self._committing.done() or is_overdue:
            await self._finish_commit()
            await self._start_commit()

    async def _start_commit(self) -> None:
        """Only the flush holds up the records, and not the trips to the group's coordinator."""
        released = self._merger.released_up_to()
        if time.monotonic() >= self._reach_told_at + _REACH_SECONDS:
            await self._tell_reach(released)
        await self._publisher.flush(self._sends)
        self._commit_started_at = time.monotonic()
        self._committing = asyncio.create_task(self._offsets.commit(released))

    async def _tell_reach(self, released: list[int]) -> None:
        """So each shard's state says where to go on, also in partitions that have had nothing for it."""
        frame, reach = self._framer.idle_frame(0), list(zip(self._sources, released, strict=True))
        frame.reached = [item for item in reach if item not in self._reach_told]
        self._reach_told, self._reach_told_at = set(reach), time.monotonic()
        for shard in range(self._settings.shards if frame.reached else 0):
            await self._append(shard, frame)

    async def _finish_commit(self) -> None:
        committing, self._committing = self._committing, None
        if committing is not None:
            await committing

    def _write_report(self) -> None:
        self._report.write(self.name, self._events())
        for source, count in enumerate(self._merger.doubted()):
            if count and (topic := self._partitions[source][0]) not in self._doubted:
                self._doubted.add(topic)
                log.warning(
                    "%s: topic %s has timestamps that cannot be right, so a backlog may be read in another "
                    "order than it came. Have its producers give the time of sending, in milliseconds",
                    *(self._pipeline, topic),
                )

    def _events(self) -> dict[str, int]:
        return dict(self._counts) | {
            "gaps_skipped": self._counts["gaps_skipped"] + self._merger.gaps_skipped,
            "producer_waits": self._publisher.waits,
            "registry_failures": 0 if self._lookups is None else self._lookups.failures,
        }

    def _samples(self) -> Iterator[Sample]:
        yield Sample("sequenced_records_total", self._sequenced)
        yield Sample("schema_registry_awaited", self._lookups is not None and self._lookups.is_waiting)
        slack = self._slack.current
        for role, (name, _) in self._waits.items():
            yield Sample("wait_extension_seconds", slack[role].length / 1000 if role in slack else 0, (name,))
        yield from (Sample("sequencer_events_total", n, (event,)) for event, n in self._events().items())


def _wall() -> int:
    return time.time_ns() // 1_000_000


def _read_expert(pipeline: PipelineConfig) -> tuple[list[Frame], str | None]:
    """Return its frames, or else why it is refused."""
    if pipeline.expert is None:
        return [], None
    try:
        model = read_own_model(pipeline.expert, pipeline.expert_features, pipeline.expert_classes, pipeline)
    except StateError as error:
        return [], f"expert {pipeline.expert} was refused: {error}"
    return expert_frames(model, engine_settings(pipeline)), None


def read_warm_start(pipeline: PipelineConfig) -> list[tuple[int, Frame]]:
    if pipeline.warm_start is None:
        return []
    try:
        return warm_start_frames(Path(pipeline.warm_start).read_bytes(), engine_settings(pipeline))
    except (OSError, StateError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"warm_start {pipeline.warm_start}: {cause}") from None
