"""Faust, adapted: whole fetches as messages, explicit commits, and no input before recovery has ended.

Every use of a private name of Faust or aiokafka stands here, and has a contract test.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any, NamedTuple

import faust
import msgspec
from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError, OffsetOutOfRangeError
from faust.app import BootStrategy
from faust.assignor import PartitionAssignor
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, ConsumerMessage

from thalweg.workers.kafka.assignment import Job, Offer, assign
from thalweg.workers.kafka.errors import WorkerError
from thalweg.workers.kafka.stage import Commit, Partition, Run
from thalweg.workers.kafka.stages import Stages

_FETCH_WAIT_MS = 100
_TICK_MS = 200
# A partition that has not been heard from for this long may lag without our knowing.
_STALE_MS = 1500


class Generation:
    """The worker's membership between two rebalances. Its calls run in the consumer's thread."""

    def __init__(self, thread: Any, number: int, partitions: set[Partition]) -> None:
        self.number = number
        self.partitions = partitions
        self._call = thread.call_thread
        self._consumer: AIOKafkaConsumer = thread._ensure_consumer()

    async def commit(self, offsets: Mapping[Partition, Commit]) -> bool:
        if self._consumer._coordinator.generation != self.number:
            return False
        commits = {
            TopicPartition(*partition): OffsetAndMetadata(*commit) for partition, commit in offsets.items()
        }
        try:
            await self._call(self._consumer.commit, commits)
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    async def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        wanted = [TopicPartition(*partition) for partition in partitions]
        found = await self._call(self._consumer._coordinator.fetch_committed_offsets, wanted)
        return {
            tp: Commit(item.offset, item.metadata or "") for tp, item in found.items() if item.offset >= 0
        }

    async def log_range(self, partition: Partition) -> range:
        tp = TopicPartition(*partition)
        start = await self._call(self._consumer.beginning_offsets, [tp])
        end = await self._call(self._consumer.end_offsets, [tp])
        return range(start[tp], end[tp])

    async def seek(self, offsets: Mapping[Partition, int]) -> None:
        await self._call(self._seek, offsets)

    async def fetch(
        self, wanted: Collection[Partition], paused: Collection[Partition]
    ) -> dict[Partition, Run]:
        """Return a run for each wanted partition, those that are paused too."""
        runs: dict[Partition, Run] = await self._call(self._fetch, wanted, paused)
        return runs

    def _seek(self, offsets: Mapping[Partition, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)
        # From here on a missing offset must raise, not jump in silence.
        self._consumer._fetcher._default_reset_strategy = OffsetResetStrategy.NONE

    async def _fetch(
        self, wanted: Collection[Partition], paused: Collection[Partition]
    ) -> dict[Partition, Run]:
        consumer = self._consumer
        active = {TopicPartition(*partition) for partition in wanted if partition not in paused}
        idle, was_idle = consumer.assignment() - active, consumer.paused()
        consumer.pause(*(idle - was_idle))
        consumer.resume(*(was_idle - idle))
        records = await _fetch_briefly(consumer, active)
        oldest_fresh = time.time() * 1000 - _STALE_MS
        runs = {}
        for partition in wanted:
            state = consumer._subscription.subscription.assignment.state_value(partition)
            fresh = (state.timestamp or 0) > oldest_fresh
            caught_up_at = state.timestamp if fresh and state.position >= state.lso else None
            end = state.highwater if fresh else None
            runs[partition] = Run(records.get(partition, ()), state.position, caught_up_at, end)
        return runs


async def _fetch_briefly(consumer: AIOKafkaConsumer, partitions: set[Any]) -> dict[Any, list[Any]]:
    """Unlike aiokafka, read nothing for an empty set, and never outlast a rebalance."""
    if not partitions:
        await asyncio.sleep(_TICK_MS / 1000)
        return {}
    try:
        async with asyncio.timeout(2 * _TICK_MS / 1000):
            records: dict[Any, list[Any]] = await consumer._fetcher.fetched_records(
                partitions, _TICK_MS / 1000
            )
    except TimeoutError:
        return {}
    return records


class Fetch(NamedTuple):
    """The value of a message to an agent."""

    generation: Generation
    runs: dict[Partition, Run]


class _PlainRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    """Yields records as the parser made them. Copying each into a dataclass is a tenth of the work."""

    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, tp: Any, record: Any) -> Any:
        return record


class _ConsumerThread(stock.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Nothing else in a worker uses aiokafka, and it has no narrower place for this.
        fetcher.PartitionRecords = _PlainRecords
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer


class _Consumer(stock.Consumer):
    """Reads only the tables' changelogs until they are restored, and then only what the stages want."""

    app: "App"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._generation: Generation | None = None
        self._recovered: Generation | None = None
        self._closing = False
        self._fetching = asyncio.Lock()

    def _new_consumer_thread(self) -> stock.AIOKafkaConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._generation = Generation(self._thread, generation_id, set(assigned))
        await super().on_partitions_assigned(assigned, generation_id)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self._release()
        # Faust's recovery counts on a jump to the start of a changelog.
        self._thread._ensure_consumer()._fetcher._default_reset_strategy = OffsetResetStrategy.EARLIEST
        await super().on_partitions_revoked(revoked)

    async def close_stages(self) -> None:
        """Save the stages' work, and start none again whatever the group assigns."""
        self._closing = True
        await self._release()

    async def _release(self) -> None:
        """Stop fetching, and have the stages save their work."""
        self._generation = None
        async with self._fetching:
            await self.app.stages.stop()

    def on_recovered(self) -> None:
        self._recovered = None if self._closing else self._generation

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Any]]:
        generation = self._generation
        if generation is None or generation is not self._recovered:
            async for item in super().getmany(timeout):
                yield item
            return
        async with self._fetching:
            if generation is not self._generation:
                return
            with self.app.stages.fatal_errors():
                fetched = await self._fetch_for_stages(generation)
        for runs in fetched:
            # A message needs one partition; it serves only to find the agent.
            tp = TP(*next(iter(runs)))
            self._read_offset.pop(tp, None)
            yield tp, _message(tp, 0, None, Fetch(generation, runs), generation.number)

    async def _fetch_for_stages(self, generation: Generation) -> list[dict[Partition, Run]]:
        stages = self.app.stages
        if stages.membership is not generation:
            self.app.forget_unowned(generation.partitions)
            await generation.seek(await stages.start(generation.partitions, generation))
        paused = stages.full_partitions()
        try:
            runs = await generation.fetch(stages.partitions, paused)
        except OffsetOutOfRangeError as error:
            for tp, offset in error.args[0].items():
                await generation.seek({tp: stages.offset_is_gone(tp, offset, await generation.log_range(tp))})
            return []
        stages.health.note_fetch(runs, paused)
        return stages.divide(runs)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        async with self._fetching:
            changelogs = {
                tp for tp in active_partitions or () if self._generation and self._is_changelog_tp(tp)
            }
            records = await self._thread.call_thread(
                _fetch_briefly, self._thread._ensure_consumer(), changelogs
            )
        if records:
            self.app.stages.health.note_progress()
        return records

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        return _message(tp, record.offset, record.key, record.value, self.app.consumer_generation_id)

    async def check_group(self) -> None:
        """Raise what aiokafka would keep to itself, leaving the worker alive and idle."""
        if self._thread._consumer is None or self._thread._consumer._coordinator is None:
            return
        try:
            await self._thread.call_thread(self._thread._consumer._coordinator.check_errors)
        except KafkaError as error:
            if not error.retriable:
                raise WorkerError(f"cannot take part in consumer group {self.app.conf.id}: {error}") from None

    async def perform_seek(self) -> None:
        """The stages say where to read."""

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue blocks the fetch task, which is all the backpressure needed."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check takes paused partitions for stalls; the watchdog replaces it."""


def _message(tp: TP, offset: int, key: bytes | None, value: Any, generation: int) -> ConsumerMessage:
    return ConsumerMessage(*tp, offset, 0.0, 0, None, key, value, None, tp=tp, generation_id=generation)


class _Transport(stock.Transport):
    Consumer = _Consumer


class _Assignor(PartitionAssignor):
    """Faust's own splits a pipeline's inputs across workers, and piles small topics on one."""

    app: "App"

    def metadata(self, topics: set[str]) -> ConsumerProtocolMemberMetadata:
        offer = Offer(self.app.jobs, [(tp.topic, tp.partition) for tp in self.assigned_actives()])
        return ConsumerProtocolMemberMetadata(0, list(topics), msgspec.msgpack.encode(offer))

    def assign(self, cluster: Any, member_metadata: Any) -> dict[str, ConsumerProtocolMemberAssignment]:
        offers = {
            name: msgspec.msgpack.decode(item.user_data, type=Offer) for name, item in member_metadata.items()
        }
        assigned = assign(offers, lambda topic: cluster.partitions_for_topic(topic) or set())
        return {
            member: ConsumerProtocolMemberAssignment(0, sorted(_by_topic(partitions).items()), b"")
            for member, partitions in assigned.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self._assignment.actives = _by_topic(assignment.partitions())

    @property
    def name(self) -> str:
        return "thalweg"


def _by_topic(partitions: Collection[Partition]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for topic, number in partitions:
        topics.setdefault(topic, []).append(number)
    return topics


class PassThrough(faust.Schema[Any, Any]):
    """Leaves keys and values as they are."""

    def loads_key(self, app: Any, message: Any, **options: Any) -> Any:
        return message.key

    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _WithoutProducer
    consumer: _Consumer

    def __init__(self, group: str, stages: Stages, jobs: list[Job], **settings: Any) -> None:
        super().__init__(group, PartitionAssignor=_Assignor, **settings)
        self.stages = stages
        self.jobs = jobs
        self._needs_folder = "datadir" in settings

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    async def on_first_start(self) -> None:
        if self._needs_folder:
            await super().on_first_start()

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        self.consumer.on_recovered()

    def forget_unowned(self, owned: set[Partition]) -> None:
        """Faust drops only the entries that it recovered itself, not those that this worker wrote."""
        for table in self.tables.values():
            topic = table.changelog_topic.get_topic_name()
            prefixes = tuple(b"%d/" % number for name, number in owned if name == topic)
            for key in [key for key in table.data if not (key or b"").startswith(prefixes)]:
                del table.data[key]
