"""One journal partition at work: its engine, its outputs and its snapshots."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, cast

from thalweg.models.core.state import StateError
from thalweg.schemas.config.expert import check_expert
from thalweg.schemas.config.parameters import check_models
from thalweg.schemas.config.pipelines import PipelineConfig, TopicNames, engine_settings
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.journal import Frame, Identity, decode_frame
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.crashes import pinpoint
from thalweg.workers.engine.engine import Engine, EngineCrashError, inheriting_model
from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.admin.cluster import require_identity, second_group
from thalweg.workers.kafka.clients.output_format import Encoder, as_json
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.group.stage import Commit, Membership, Record
from thalweg.workers.kafka.learner.recovery import is_beginning, missing_beginning, recover
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots, Snapshot, Table, Value, is_manifest
from thalweg.workers.monitoring.logs import log
from thalweg.workers.monitoring.missed_labels import MissedLabels
from thalweg.workers.monitoring.shard_metrics import ShardMetrics

_SNAPSHOT_RECORDS = 1_000_000
_IDLE_SECONDS = 2.0
# Snapshots that are taken early, because the records have paused, would be most of a quiet worker's cost.
_EARLY_SNAPSHOTS_AT_ONCE, _SECONDS_PER_EARLY_SNAPSHOT = 8, 2.0
# Even idle frames must be snapshotted now and then, or retention would overtake the snapshot.
_IDLE_INTERVALS = 5
# A large state is saved less often, so that saving cannot crowd out the work.
_WORK_PER_SNAPSHOT, _PAUSE_PER_SNAPSHOT = 9, 4
# Rows wait during a snapshot. One that takes longer than this is put off, so that few rows meet one.
_QUICK_SNAPSHOT_SECONDS, _MOST_INTERVALS = 0.05, 4
_BASE_INTERVAL_MS = 24 * 3_600_000

_ID = attrgetter("id")


class EarlySnapshots:
    """Rations them among all the shards of a worker."""

    def __init__(self) -> None:
        self._free_at = 0.0

    def take_one(self) -> bool:
        now = time.monotonic()
        if self._free_at > now + (_EARLY_SNAPSHOTS_AT_ONCE - 1) * _SECONDS_PER_EARLY_SNAPSHOT:
            return False
        self._free_at = max(self._free_at, now) + _SECONDS_PER_EARLY_SNAPSHOT
        return True


class Outlets(NamedTuple):
    """The producers that the shards of all pipelines share."""

    by_id: Publisher  # for outputs that each stand alone
    ordered: Publisher  # for the snapshots, and the drift events of a key

    async def flush(self) -> None:
        for publisher in self:
            await publisher.flush()


@dataclass(frozen=True)
class Pipeline:
    """What the shards of one pipeline share."""

    name: str
    config: PipelineConfig
    topics: TopicNames
    table: Table
    outlets: Outlets
    read_journal: Callable[[int, range], Iterable[bytes | None]]  # by shard and offsets
    group: str
    encoder: Callable[[str], Encoder] = as_json  # by the use of an output's topic
    on_written: Callable[[int, int], None] = lambda shard, count: None  # to the table and its changelog
    early_snapshots: EarlySnapshots = field(default_factory=EarlySnapshots)
    stagger: float = 0.0  # as a share of the interval, so that pipelines do not all save at once
    keep: Callable[[bytes], Value] = bytes  # what the table holds for a chunk


class Shard:
    def __init__(
        self, pipeline: Pipeline, number: int, membership: Membership, journal_id: str, held: range
    ) -> None:
        self.name = f"{pipeline.name} shard {number}"
        self._pipeline = pipeline
        self._number = number
        self._membership = membership
        self._journal_id = journal_id
        self._snapshots = ShardSnapshots(pipeline.table, number, pipeline.keep)
        started = time.monotonic()
        quarantine = pipeline.config.quarantine
        recovered = recover(self.name, self._snapshots, journal_id, held, quarantine, log.warning)
        self._latest: Snapshot | None = recovered[0] if recovered else None
        self.engine: Engine | None = recovered[1] if recovered else None
        if self.engine is not None:
            require_identity(pipeline.name, Identity.of(self.engine.settings), pipeline.config)
            try:  # Without a `model`, the parameters were checked only against the default one.
                settings = inheriting_model(engine_settings(pipeline.config), self.engine.settings)
                check_models(settings)
                check_expert(settings, pipeline.config.expert is not None)
            except ValueError as error:
                raise SetupError(f"pipelines.{pipeline.name}.{error}") from None
        self.next_offset = self.durable_offset
        self.sequenced_at = 0  # of the latest frame whose outputs are queued
        self._live_from = held.stop
        self._rival_group: str | None = None
        self._interval = milliseconds(pipeline.config.snapshot_interval) / 1000
        self._busy_at = time.monotonic()
        self._snapshot_at = self._busy_at - pipeline.stagger * self._interval
        self._snapshot_seconds = self._drafting_seconds = 0.0
        self._unsaved_records = 0
        self._commanded = False  # Whoever sent a command is waiting for the snapshot.
        self._bases = self._snapshots.bases()[-2:]
        self.metrics = ShardMetrics(time.monotonic() - started)
        self.missed_labels = MissedLabels(self.name, recovered[1].counts() if recovered else {})
        if recovered:
            self.metrics.note_snapshot(recovered[1], self._snapshots.size(recovered[0]), None)

    def resume(self, membership: Membership, journal_id: str, held: range) -> bool:
        """Go on after a rebalance, if loading the shard would give just the state that is in memory."""
        latest = self._latest
        if latest is None or journal_id != self._journal_id or not held.start <= latest.offset <= held.stop:
            return False
        self._membership = membership
        self._snapshot_at = time.monotonic() - self._pipeline.stagger * self._interval
        return self.next_offset == latest.offset and self._snapshots.is_newest(latest)

    async def apply(self, record: Record) -> None:
        """Run one journal frame through the engine, and queue its outputs."""
        try:
            frame = decode_frame(record.value)
            engine = self.engine or self._first_engine(frame)
            if not frame.belongs_to(self._journal_id):
                self.next_offset = record.offset + 1
                return
            if frame.writer and frame.writer.group and record.offset >= self._live_from:
                self._check_writer(frame.writer.group)
            outputs = engine.process(frame)
        except StateError as damage:
            raise WorkerError(f"{self.name}, journal offset {record.offset}: {damage}") from None
        except EngineCrashError as crash:
            error = self._pinpoint(frame, record.offset) or crash
            raise WorkerError(
                f"{self.name}, journal offset {record.offset}: {error}. Please report this. To go on, "
                'list the record in the pipeline\'s quarantine setting, as "topic:partition:offset"'
            ) from error
        self.next_offset = record.offset + 1
        if not frame.is_idle:
            self._unsaved_records += len(frame.records) or 1
            self._busy_at = time.monotonic()
            self._commanded |= any(source.role == "control" for source in frame.sources)
        await self._publish(outputs)
        self.sequenced_at = frame.sequenced_at or self.sequenced_at
        self.metrics.note_frame(frame, outputs, engine.now)

    def snapshot_is_due(self) -> bool:
        now = time.monotonic()
        if not self._unsaved_records:
            return now >= self._snapshot_at + _IDLE_INTERVALS * self._interval
        if self._commanded:
            return True
        is_paused = now >= self._busy_at + _IDLE_SECONDS
        least_gap = (_PAUSE_PER_SNAPSHOT if is_paused else _WORK_PER_SNAPSHOT) * self._snapshot_seconds
        if now < self._snapshot_at + least_gap:
            return False
        intervals = min(max(self._snapshot_seconds / _QUICK_SNAPSHOT_SECONDS, 1), _MOST_INTERVALS)
        if (
            now >= self._snapshot_at + intervals * self._interval
            or self._unsaved_records >= _SNAPSHOT_RECORDS
        ):
            return True
        return is_paused and self._pipeline.early_snapshots.take_one()

    async def snapshot(self) -> None:
        started = time.monotonic()
        self._unsaved_records, self._commanded = 0, False
        if self.engine is not None and self.next_offset > self.durable_offset:
            await self._take_snapshot(self.engine)
        self._snapshot_at = time.monotonic()
        # A wait for the brokers says little of the next snapshot, but the time to save the state does.
        self._snapshot_seconds = min(self._snapshot_at - started, self._interval + self._drafting_seconds)

    async def _take_snapshot(self, engine: Engine) -> None:
        """The order of these steps is the guarantee: a stop after any of them loses nothing."""
        started = time.monotonic()
        # 1. Outputs first: nothing before a snapshot's offset is ever computed again.
        await self._pipeline.outlets.flush()
        # 2. A worker that the group has evicted writes no snapshot. A refused commit tells.
        if not await self._commit(self.durable_offset):
            return
        # 3. Chunks, and only then the manifest that makes them a snapshot.
        base_at = engine.now if self._base_is_due(engine.now) else None
        drafting_from = time.monotonic()
        draft = self._snapshots.draft(
            self.next_offset, self._journal_id, base_at, lambda parts: engine.save(parts=parts), self._latest
        )
        self._drafting_seconds = time.monotonic() - drafting_from
        await self._write(draft.chunks)
        await self._write(draft.manifest)
        older, self._latest = self._latest, draft.snapshot
        self.metrics.note_snapshot(engine, self._snapshots.size(draft.snapshot), time.monotonic() - started)
        if base_at is not None:
            self._bases = [*self._bases[-1:], draft.snapshot]
        # 4. The commit, which also lets the sequencer commit the inputs.
        if await self._commit(draft.snapshot.offset) and older is not None:
            # 5. Delete what neither the last two snapshots nor the last two bases need.
            await self._write(
                dict.fromkeys(self._snapshots.superseded(older, [draft.snapshot, *self._bases]))
            )

    @property
    def stored_keys(self) -> set[bytes]:
        return set(self._snapshots.entries())

    async def write_table_again(self) -> None:
        """The changelog has lost what the table still has."""
        entries = self._snapshots.entries()
        await self._write({key: value for key, value in entries.items() if not is_manifest(key)})
        await self._write({key: value for key, value in entries.items() if is_manifest(key)})

    async def move_to_journal(self, journal_id: str) -> None:
        """Have the state go on at the start of a new journal. The sequencer reads the rest again."""
        await self._pipeline.outlets.flush()
        if self.engine is None or not await self._commit(0):
            return
        parts = cast(Mapping[str, bytes], self.engine.save(everything=True))
        for entries in self._snapshots.replacement(0, journal_id, self.engine.now, parts):
            await self._write(entries)
        log.warning("%s: the journal was recreated, and now goes on from the state in memory", self.name)

    def _check_writer(self, group: str) -> None:
        """Two groups would delete each other's snapshots. Both see the same frames, and one gives way."""
        pipeline = self._pipeline
        if group < pipeline.group:
            raise second_group(pipeline.name, group, pipeline.group)
        if group not in (pipeline.group, self._rival_group):
            self._rival_group = group
            log.error("%s: group %s runs this pipeline too; its workers will stop", self.name, group)

    def _base_is_due(self, now: int) -> bool:
        interval = min(_BASE_INTERVAL_MS, milliseconds(self._pipeline.config.journal_retention) // 3)
        return not self._bases or now >= (self._bases[-1].base_at or 0) + interval

    @property
    def durable_offset(self) -> int:
        return 0 if self._latest is None else self._latest.offset

    def _pinpoint(self, failed: Frame, offset: int) -> EngineCrashError | None:
        values = self._pipeline.read_journal(self._number, range(self.durable_offset, offset))
        earlier = (frame for frame in map(decode_frame, values) if frame.belongs_to(self._journal_id))
        if self._latest is None:
            return pinpoint(self._first_engine(next(earlier, failed)), earlier, failed)
        parts = self._snapshots.read(self._latest.offset)[1]
        return pinpoint(Engine.restore(parts, self._pipeline.config.quarantine), earlier, failed)

    def _first_engine(self, frame: Frame) -> Engine:
        if frame.settings is None or not is_beginning(frame, self._journal_id):
            raise missing_beginning(self.name)
        require_identity(self._pipeline.name, frame.identity, self._pipeline.config)
        self.engine = Engine(frame.settings, self._pipeline.config.quarantine)
        self.engine.context.keep = self._pipeline.keep
        return self.engine

    async def _publish(self, outputs: Outputs) -> None:
        outlets = self._pipeline.outlets
        for use, events in outputs.by_use():
            publisher = outlets.ordered if use == "drift" else outlets.by_id
            records = zip(kafka_keys(use, events), map(self._pipeline.encoder(use), events), strict=True)
            await publisher.send_all(getattr(self._pipeline.topics, use), records)
        for note in outputs.notes:
            log.info("%s: %s", self.name, note)
        for warning in outputs.warnings:
            log.warning("%s: %s", self.name, warning)

    def progress(self, offset: int) -> Commit:
        """Commit it only after a flush: the note says up to when outputs are out, and waits depend on it."""
        return Commit(offset, str(self.sequenced_at))

    async def _commit(self, offset: int) -> bool:
        partition = self._pipeline.topics.journal, self._number
        return await self._membership.commit({partition: self.progress(offset)})

    async def _write(self, entries: Mapping[bytes, Value | None]) -> None:
        """Change the table and its changelog. Faust's own producer would only log a failed send."""
        pipeline = self._pipeline
        for key, value in entries.items():
            data = None if value is None else bytes(value)
            await pipeline.outlets.ordered.send(pipeline.topics.snapshots, data, key, partition=self._number)
        await pipeline.outlets.ordered.flush()
        for key, value in entries.items():
            if value is None:
                del pipeline.table[key]
            else:
                pipeline.table[key] = value
        pipeline.on_written(self._number, len(entries))


def kafka_keys(use: str, events: list[Any]) -> Iterable[str | None]:
    if use == "drift":
        return [event.key for event in events]
    return [event.id or event.key for event in events] if use == "dead_letters" else map(_ID, events)
