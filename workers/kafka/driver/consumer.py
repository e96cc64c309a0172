"""Faust's consumer, made to serve the stages."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import InvalidSessionTimeoutError, KafkaError
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, ConsumerMessage

from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.driver import changelogs, coordinator, records, sessions
from thalweg.workers.kafka.driver.feeding import Feeder, TopicsChangedError
from thalweg.workers.kafka.driver.generation import Generation, in_thread_of
from thalweg.workers.kafka.driver.reader import Reader
from thalweg.workers.kafka.group.stage import Stage

if TYPE_CHECKING:
    from thalweg.workers.kafka.driver.app import App

_CHANGELOG_WAIT_MS = 20
_RECOVERY_POLL_SECONDS = 0.01


class _ConsumerThread(stock.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        records.install()
        changelogs.install()
        coordinator.install()
        sessions.install()
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _CHANGELOG_WAIT_MS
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
        self._released = asyncio.Event()
        self._readers: dict[type[Stage], Reader] = {}

    def _new_consumer_thread(self) -> stock.AIOKafkaConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._generation = Generation(self._thread._ensure_consumer(), generation_id, set(assigned))
        await super().on_partitions_assigned(assigned, generation_id)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self._release()
        await super().on_partitions_revoked(revoked)

    async def close_stages(self) -> None:
        """Save the stages' work, and start none again whatever the group assigns."""
        self._closing = True
        await self._release()

    async def _release(self) -> None:
        """Stop fetching, and have the stages save their work."""
        self._generation = None
        self._released.set()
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
        if generation is not None and generation is self._recovered:
            async with self._fetching:
                if generation is self._generation:
                    with self.app.stages.fatal_errors():
                        await self._serve(generation)
        elif self.flow_active and self._changelogs_to_read():
            async for item in super().getmany(timeout):
                yield item
        else:
            await asyncio.sleep(_RECOVERY_POLL_SECONDS)  # Faust would sleep for a second.

    async def _serve(self, generation: Generation) -> None:
        """Start the stages, and feed them until the group rebalances or a topic is replaced."""
        stages, consumer = self.app.stages, self._thread._ensure_consumer()
        self._released.clear()
        await in_thread_of(consumer, changelogs.fetch_briefly(consumer, frozenset()))
        self.app.forget_unowned(generation.partitions)
        offsets = await stages.start(generation.partitions, generation)
        feeding = []
        for kind in stages.kinds:
            reader = self._readers[kind] = self._readers.get(kind) or Reader(consumer._client)
            feeder = Feeder(stages, kind, generation, reader, self.app.inboxes)
            feeding.append(asyncio.create_task(feeder.run(offsets)))
        tasks = [*feeding, asyncio.create_task(self._released.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        for end in await asyncio.gather(*feeding, return_exceptions=True):
            for error in end.exceptions if isinstance(end, ExceptionGroup) else [end]:
                if isinstance(error, Exception) and not isinstance(error, TopicsChangedError):
                    raise error
        await stages.stop()

    def _changelogs_to_read(self) -> frozenset[TP]:
        return frozenset(
            filter(self._is_changelog_tp, self._get_active_partitions() if self._generation else ())
        )

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        async with self._fetching:
            consumer = self._thread._ensure_consumer()
            fetched = await in_thread_of(
                consumer, changelogs.fetch_briefly(consumer, self._changelogs_to_read())
            )
        if fetched:
            self.app.stages.health.note_progress()
        return {tp: found.each() for tp, found in fetched.items() if found.values}

    def _to_message(self, tp: TP, record: Any) -> ConsumerMessage:
        offset, generation = record.offset, self.app.consumer_generation_id
        return ConsumerMessage(
            *tp, offset, 0.0, 0, None, record.key, record.value, None, tp=tp, generation_id=generation
        )

    async def check_group(self) -> None:
        """Raise what aiokafka would keep to itself, leaving the worker alive and idle."""
        if (consumer := self._thread._consumer) is None or consumer._coordinator is None:
            return
        try:
            await in_thread_of(consumer, _check_in(consumer))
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

    async def verify_all_partitions_active(self) -> None:
        """Faust's check takes paused partitions for stalls; the watchdog replaces it."""


async def _check_in(consumer: AIOKafkaConsumer) -> None:
    # Unless it sees this context now and then, aiokafka takes the worker for idle, and leaves the group.
    with consumer._subscription.fetch_context():
        pass
    consumer._coordinator.check_errors()


class Transport(stock.Transport):
    Consumer = Consumer
