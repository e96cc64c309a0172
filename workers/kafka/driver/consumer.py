"""Faust's consumer, made to serve the stages."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import OffsetResetStrategy
from aiokafka.errors import InvalidSessionTimeoutError, KafkaError, OffsetOutOfRangeError
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, ConsumerMessage

from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.driver import coordinator, prefetch, records, sessions
from thalweg.workers.kafka.driver.generation import Generation, fetch_briefly
from thalweg.workers.kafka.group.stage import Partition, Run, all_caught_up

if TYPE_CHECKING:
    from thalweg.workers.kafka.driver.app import App

_FETCH_WAIT_MS = 100


class Fetch(NamedTuple):
    """The value of a message to an agent."""

    term: int  # of the stages
    runs: dict[Partition, Run]
    handled: asyncio.Future[None]


class _ConsumerThread(stock.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        records.install()
        prefetch.install()
        coordinator.install()
        sessions.install()
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer


class Consumer(stock.Consumer):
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

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        """Only a recovery asks."""
        ends = await super().highwaters(*partitions)
        self.app.note_changelog_ends(ends)
        return ends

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
        fetches = [Fetch(self.app.stages.term, runs, self.loop.create_future()) for runs in fetched]
        for fetch in fetches:
            # A message needs one partition; it serves only to find the agent.
            tp = TP(*next(iter(fetch.runs)))
            self._read_offset.pop(tp, None)
            yield tp, _message(tp, 0, None, fetch, generation.number)
        if fetched and all(map(all_caught_up, fetched)):
            # One fetch that is fresh serves better than several small ones that wait in the agents' queues.
            await asyncio.wait([fetch.handled for fetch in fetches], timeout=prefetch.HOLD_SECONDS)

    async def _fetch_for_stages(self, generation: Generation) -> list[dict[Partition, Run]]:
        stages = self.app.stages
        if stages.membership is not generation:
            self.app.forget_unowned(generation.partitions)
            await generation.seek(await stages.start(generation.partitions, generation))
        paused = stages.full_partitions()
        try:
            runs = await generation.fetch(stages.partitions, paused, stages.header_names)
        except OffsetOutOfRangeError as error:
            for tp, offset in error.args[0].items():
                held = await generation.log_range(tp)
                if not await self._confirm_topics(generation):
                    break
                await generation.seek({tp: stages.offset_is_gone(tp, offset, held)})
            return []
        if stages.may_be_of_other_topics(runs) and not await self._confirm_topics(generation):
            return []
        stages.health.note_fetch(runs, paused)
        return stages.divide(runs)

    async def _confirm_topics(self, generation: Generation) -> bool:
        """Otherwise the stages stop, and the next fetch starts them on the topics as they are now."""
        if await self.app.stages.topics_are_unchanged(lambda: generation is self._generation):
            return True
        await self.app.stages.stop()
        return False

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        async with self._fetching:
            changelogs = {
                tp for tp in active_partitions or () if self._generation and self._is_changelog_tp(tp)
            }
            fetched = await self._thread.call_thread(
                fetch_briefly, self._thread._ensure_consumer(), changelogs, {}
            )
        if fetched:
            self.app.stages.health.note_progress()
        return {tp: found.each() for tp, found in fetched.items() if found.values}

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        return _message(tp, record.offset, record.key, record.value, self.app.consumer_generation_id)

    async def check_group(self) -> None:
        """Raise what aiokafka would keep to itself, leaving the worker alive and idle."""
        if self._thread._consumer is None or self._thread._consumer._coordinator is None:
            return
        try:
            await self._thread.call_thread(self._thread._consumer._coordinator.check_errors)
        except InvalidSessionTimeoutError:
            raise SetupError(
                "the brokers refuse this session_timeout: keep within their group.min.session.timeout.ms "
                "and group.max.session.timeout.ms, by default 6 s and 30 min"
            ) from None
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


class Transport(stock.Transport):
    Consumer = Consumer
