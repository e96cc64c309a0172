"""What a worker does in the consumer's thread between two rebalances: fetch, seek and commit."""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.errors import CommitFailedError, IllegalStateError

from thalweg.workers.kafka.driver.record_batches import RecordBatch, read_batches
from thalweg.workers.kafka.group.stage import NOTHING_FETCHED, Commit, Fetched, Partition, Run, all_caught_up

_TICK_MS = 200
# A partition that has not been heard from for this long may lag without our knowing.
_STALE_MS = 1500

_ByTopic = Mapping[str, Collection[str]]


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
        self, wanted: Collection[Partition], paused: Collection[Partition], header_names: _ByTopic
    ) -> dict[Partition, Run]:
        """Return a run for each wanted partition, those that are paused too."""
        runs: dict[Partition, Run] = await self._call(self._fetch, wanted, paused, header_names)
        return runs

    def _seek(self, offsets: Mapping[Partition, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)
        # From here on a missing offset must raise, not jump in silence.
        self._consumer._fetcher._default_reset_strategy = OffsetResetStrategy.NONE

    async def _fetch(
        self, wanted: Collection[Partition], paused: Collection[Partition], header_names: _ByTopic
    ) -> dict[Partition, Run]:
        consumer = self._consumer
        active = {TopicPartition(*partition) for partition in wanted if partition not in paused}
        idle, was_idle = consumer.assignment() - active, consumer.paused()
        consumer.pause(*(idle - was_idle))
        consumer.resume(*(was_idle - idle))
        consumer._fetcher.release()
        records = await fetch_briefly(consumer, active, header_names)
        oldest_fresh = time.time() * 1000 - _STALE_MS
        runs = {}
        for partition in wanted:
            state = consumer._subscription.subscription.assignment.state_value(partition)
            fresh = (state.timestamp or 0) > oldest_fresh
            caught_up_at = None
            if fresh and state.position >= state.lso:
                # Behind an open transaction nothing can be read now, but records of any age may follow.
                caught_up_at = state.timestamp if state.position >= state.highwater else 0
            end = state.highwater if fresh else None
            fetched = records.get(partition, NOTHING_FETCHED)
            runs[partition] = Run(fetched, state.position, caught_up_at, end, state.timestamp or 0)
        if all_caught_up(runs):
            consumer._fetcher.hold()
        return runs


async def fetch_briefly(
    consumer: AIOKafkaConsumer, partitions: set[Any], header_names: _ByTopic
) -> dict[Any, Fetched]:
    """Unlike aiokafka, read nothing for an empty set, and never outlast a rebalance."""
    batches: dict[Any, list[RecordBatch]] = {}
    # Outside this context aiokafka takes the worker for idle, and in time leaves the group for good.
    with consumer._subscription.fetch_context(), suppress(TimeoutError):
        async with asyncio.timeout(2 * _TICK_MS / 1000):
            if partitions:
                batches = await consumer._fetcher.fetched_records(partitions, _TICK_MS / 1000)
            else:
                await asyncio.sleep(_TICK_MS / 1000)
    return {tp: read_batches(found, header_names.get(tp.topic, ())) for tp, found in batches.items()}
