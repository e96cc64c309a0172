"""The sequencer agent: appends a pipeline's inputs to its journal, in the order that the engine will see."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from pathlib import Path

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config, PipelineConfig, engine_settings
from thalweg.schemas.wire.registered import schema_ids
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Frame, Source, encode_frame
from thalweg.workers.engine.warm_start import warm_start_frames
from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.registry import Registry, SchemaLookups
from thalweg.workers.kafka.group.stage import Membership, Partition, Run, Stage
from thalweg.workers.kafka.sequencer.input_offsets import InputOffsets
from thalweg.workers.kafka.sequencer.merge import Merger
from thalweg.workers.monitoring.board import BOARD, Sample
from thalweg.workers.monitoring.logs import Report, log
from thalweg.workers.own_model import expert_frames, read_own_model

_IDLE_FRAME_SECONDS = 1.0
_COMMIT_SECONDS = 1.0
# A worker that cannot reach the group may have lost its place, and must stall where the watchdog sees it.
_OVERDUE_COMMIT_SECONDS = 10.0


class Sequencer(Stage):
    def __init__(self, pipeline: str, config: Config, cluster: Cluster) -> None:
        self._roles = input_roles(config, pipeline)
        self.name = f"{pipeline}.sequencer"
        self.topics = list(self._roles)
        self._pipeline = pipeline
        self._settings = engine_settings(config.pipelines[pipeline])
        self._journal = config.topics(pipeline).journal
        self._cluster = cluster
        # A frame is a batch already, so lingering for another would only delay it.
        self._publisher = Publisher(config.kafka, gapless=True, reports_offsets=True, linger_ms=0)
        self._committing: asyncio.Task[None] | None = None
        self._config = config.pipelines[pipeline]
        registry = config.schema_registry
        self._lookups = None if registry is None else SchemaLookups(pipeline, Registry(registry))
        self._report = Report()
        self._counts = Counter(offsets_lost=0, fetches_held_back=0, gaps_skipped=0)
        self._sequenced = 0
        # Read once, so that a file that is replaced does not take effect at some rebalance.
        self._expert, self._expert_problem = _read_expert(self._config)

    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        await asyncio.to_thread(self._cluster.check_identity, self._pipeline)
        facts = await asyncio.to_thread(self._cluster.describe, [*self.topics, self._journal])
        self._partitions = sorted(partitions, key=lambda item: (self.topics.index(item[0]), item[1]))
        # A broker's stale metadata can leave inputs out, and their labels must not expire meanwhile.
        self._has_all_inputs = len(partitions) >= sum(facts[topic].partitions for topic in self.topics)
        if not self._has_all_inputs:
            log.warning("%s: some input partitions are not assigned; waiting for a rebalance", self._pipeline)
        journal_id = facts[self._journal].id
        sources = [
            Source(self._roles[topic], topic, facts[topic].id, number, journal_id)
            for topic, number in self._partitions
        ]
        self._offsets = InputOffsets(self._journal, journal_id, sources, membership)
        positions = await self._offsets.load()
        self._merger = Merger(positions)
        self._framer = Framer(self._settings, sources)
        self._on_delivery = self._publisher.reporting_offset(self._offsets.note_frame)
        self._last_frame_at = [0.0] * self._settings.shards
        self._last_commit_at = time.monotonic()
        if self._expert_problem and self._offsets.is_new:
            raise SetupError(self._expert_problem)
        if self._expert_problem:
            log.error("%s: %s. Any earlier expert stays", self._pipeline, self._expert_problem)
        settings = self._framer.settings_frame(self._lookups is None, self._config.expert is None)
        for shard in range(self._settings.shards):
            await self._append(shard, settings)
        # Only once a partition has a frame of this producer does the broker refuse a gap before the next.
        await self._publisher.flush()
        for shard, frame in product(range(self._settings.shards), self._expert):
            await self._append(shard, frame)
        if self._offsets.is_new:
            for shard, frame in read_warm_start(self._config):
                await self._append(shard, frame)
        BOARD.post((self._pipeline,), self._samples)
        return dict(zip(self._partitions, positions, strict=True))

    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        wall = time.time_ns() // 1_000_000
        for source, partition in enumerate(self._partitions):
            self._merger.add(source, runs[partition], wall)
        may_release = await self._journal_schemas(runs) and self._has_all_inputs
        if may_release and (records := self._merger.release(wall)):
            self._sequenced += len(records)
            for shard, frame in self._framer.frames(records, self._merger.now, wall):
                await self._append(shard, frame)
        for shard, last_frame_at in enumerate(self._last_frame_at):
            if time.monotonic() >= last_frame_at + _IDLE_FRAME_SECONDS:
                await self._append(shard, self._framer.idle_frame(self._merger.now, wall))
        self._publisher.check()
        await self._keep_committing()
        if self._report.is_due():
            self._report.write(self.name, self._events())

    async def stop(self) -> None:
        if self._lookups is not None:
            self._lookups.reset()
        await self._finish_commit()
        await self._start_commit()
        await self._finish_commit()
        self._report.write(self.name, self._events())
        BOARD.withdraw((self._pipeline,))
        self._counts["gaps_skipped"] += self._merger.gaps_skipped

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        place = f"partition {partition[1]} of {partition[0]}"
        if offset > held.stop:
            raise WorkerError(
                f"{place} ends at offset {held.stop}, but was read up to {offset}. If the topic was "
                "recreated, start the worker again; if it was truncated, give the pipeline a new name"
            )
        self._counts["offsets_lost"] += held.start - offset
        log.error(
            "%s: %d offsets of %s (%d to %d) were deleted before they were read; lengthen its retention",
            *(self._pipeline, held.start - offset, place, offset, held.start - 1),
        )
        return held.start

    def full_partitions(self) -> list[Partition]:
        full = [self._partitions[source] for source in self._merger.full_sources()]
        self._counts["fetches_held_back"] += len(full)
        return full

    async def _journal_schemas(self, runs: Mapping[Partition, Run]) -> bool:
        """Return False while a schema is awaited. Records and the clock then stand still."""
        if self._lookups is None:
            return True
        self._lookups.want(schema_ids(value for run in runs.values() for value in run.records.values))
        for schema in self._lookups.take_found():
            frame = self._framer.schema_frame(schema)
            for shard in range(self._settings.shards):
                await self._append(shard, frame)
        return not self._lookups.is_waiting

    async def _append(self, shard: int, frame: Frame) -> None:
        # No commit waits for an idle frame, since the learner takes no snapshot for one.
        options = {} if frame.is_idle else {"on_delivery": self._on_delivery}
        await self._publisher.send(self._journal, encode_frame(frame), None, partition=shard, **options)
        self._last_frame_at[shard] = time.monotonic()

    async def _keep_committing(self) -> None:
        waited = time.monotonic() - self._last_commit_at
        if self._committing is None:
            if waited >= _COMMIT_SECONDS:
                await self._start_commit()
        elif self._committing.done() or waited >= _OVERDUE_COMMIT_SECONDS:
            await self._finish_commit()

    async def _start_commit(self) -> None:
        """Only the flush holds up the records, and not the trips to the group's coordinator."""
        await self._publisher.flush()
        self._committing = asyncio.create_task(self._offsets.commit(self._merger.released_up_to()))

    async def _finish_commit(self) -> None:
        committing, self._committing = self._committing, None
        if committing is not None:
            await committing
        self._last_commit_at = time.monotonic()

    def _events(self) -> dict[str, int]:
        return dict(self._counts) | {
            "gaps_skipped": self._counts["gaps_skipped"] + self._merger.gaps_skipped,
            "producer_waits": self._publisher.waits,
            "registry_failures": 0 if self._lookups is None else self._lookups.failures,
        }

    def _samples(self) -> Iterator[Sample]:
        yield Sample("sequenced_records_total", self._sequenced)
        yield Sample("schema_registry_awaited", self._lookups is not None and self._lookups.is_waiting)
        yield from (Sample("sequencer_events_total", n, (event,)) for event, n in self._events().items())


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
