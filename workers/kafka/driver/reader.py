"""Follows a set of partitions on the worker's own loop, with one long poll for each broker that leads any.

aiokafka's fetcher visits every partition for every fetch, from another thread. It reads only the changelogs.
"""

import asyncio
import copy
import time
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from aiokafka import errors
from aiokafka.client import AIOKafkaClient

from thalweg.workers.kafka.driver.fetch_session import Answer, FetchSession
from thalweg.workers.kafka.driver.record_batches import RecordBatch, read_batches
from thalweg.workers.kafka.driver.records import committed_batches
from thalweg.workers.kafka.group.stage import NOTHING_FETCHED, Partition, Run
from thalweg.workers.monitoring.logs import log

_WAIT_MS = 250
_BRIEF_WAIT_MS = 20  # while a partition is left out, since only the next request can bring it back
_RETRY_SECONDS = 0.1
_UNPACED_FETCHES = 2  # after a lull, so that sparse records never wait
# A partition that has not been heard from for this long may lag without our knowing.
_STALE_MS = 1500
_UNKNOWN_TOPIC_ID, _INCONSISTENT_TOPIC_ID = 100, 103
_OF_ANOTHER_TOPIC = (errors.UnknownTopicOrPartitionError.errno, _UNKNOWN_TOPIC_ID, _INCONSISTENT_TOPIC_ID)


@dataclass(slots=True)
class Place:
    """How far one partition has been read. Times are in ms since 1970."""

    position: int
    topic_id: str | None
    quickest_refill_ms: Callable[[int], float]
    batches: list[RecordBatch] = field(default_factory=list)
    end: int | None = None
    stable_end: int = 0
    heard_at: int = 0
    true_at: int = 0  # An answer can lie unread while the loop is busy, and so be older than its hearing.
    retry_at: float = 0.0
    is_doubted: bool = False  # Its name may have passed to another topic.

    def take_run(self, header_names: Collection[str], wall: int) -> Run:
        batches, self.batches = self.batches, []
        end = self.end if self.heard_at > wall - _STALE_MS else None
        caught_up_at = None
        if end is not None and self.position >= self.stable_end:
            # Behind an open transaction nothing can be read now, but records of any age may follow.
            caught_up_at = self.true_at if self.position >= end else 0
        records = read_batches(batches, header_names) if batches else NOTHING_FETCHED
        return Run(records, self.position, caught_up_at, end, self.heard_at)


class Taker(Protocol):
    def unwanted(self) -> Collection[Partition]: ...

    async def take(self, moved: Collection[Partition]) -> None:
        """It is called after every answer, and now and then while nothing can be asked."""

    async def offset_is_gone(self, partition: Partition) -> None: ...


class Reader:
    """It outlives a rebalance, with its connections. The consumer in Faust's thread knows the leaders."""

    def __init__(self, consumers_client: AIOKafkaClient) -> None:
        self.places: dict[Partition, Place] = {}
        self._client = _client_beside(consumers_client)
        self._sessions: dict[int, FetchSession] = defaultdict(FetchSession)
        self._resumed = asyncio.Event()

    def start(
        self, places: dict[Partition, Place], taker: Taker, tasks: asyncio.TaskGroup, pace: float
    ) -> None:
        """Once caught up, a steady stream is fetched every `pace` seconds."""
        self.places, self._taker, self._tasks, self._pace = places, taker, tasks, pace
        self._followed: set[int] = set()
        self._metadata: Any = None
        self._routes: dict[int, list[tuple[Partition, Place]]] = {}
        self.find_leaders()

    def resume(self) -> None:
        """Fewer partitions are unwanted than before."""
        self._resumed.set()

    def find_leaders(self) -> None:
        if (metadata := self._client.cluster._partitions) is not self._metadata:  # It is replaced whole.
            self._metadata, self._routes = metadata, defaultdict(list)
            for (topic, number), place in self.places.items():
                known = metadata.get(topic, {}).get(number)
                self._routes[-1 if known is None else known.leader].append(((topic, number), place))
            for broker in self._routes.keys() - self._followed:
                self._followed.add(broker)
                self._tasks.create_task(self._follow(broker) if broker >= 0 else self._await_leaders())

    async def _await_leaders(self) -> None:
        while self._routes.get(-1):
            self._client.force_metadata_update()
            await asyncio.sleep(2 * _RETRY_SECONDS)
            self.find_leaders()
        self._followed.remove(-1)

    async def _follow(self, broker: int) -> None:
        session = self._sessions[broker]
        ids = ((topic, _id_bytes(place.topic_id)) for (topic, _), place in self.places.items())
        session.start({topic: topic_id for topic, topic_id in ids if any(topic_id)})
        next_at = 0.0
        while led := self._routes.get(broker):
            started, unwanted = time.monotonic(), self._taker.unwanted()
            offsets = {at: it.position for at, it in led if it.retry_at <= started and at not in unwanted}
            if offsets:
                wait_ms = _WAIT_MS if len(offsets) == len(led) else _BRIEF_WAIT_MS
                moved = await self._fetch(broker, session.ask(offsets, wait_ms), offsets)
            else:
                moved = []
                self._resumed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._resumed.wait()
            await self._taker.take(moved)
            if moved and all(it.position >= it.stable_end for it in map(self.places.__getitem__, moved)):
                next_at = max(next_at, started - _UNPACED_FETCHES * self._pace) + self._pace
                if (rest := next_at - time.monotonic()) > 0:
                    await asyncio.sleep(rest)
            self.find_leaders()
        self._followed.remove(broker)

    async def _fetch(
        self, broker: int, session: FetchSession, offsets: dict[Partition, int]
    ) -> list[Partition]:
        """Return the partitions that have moved on."""
        asked_at = wall_ms()
        try:
            answers, is_whole = session.read(await self._client.send(broker, session))
        except errors.KafkaError as error:
            log.error("cannot fetch from broker %d: %s", broker, error)
            self._client.force_metadata_update()
            await asyncio.sleep(_RETRY_SECONDS)
            return []
        now, moved = wall_ms(), []
        answers = [answer for answer in answers if answer.partition in offsets]
        refusals = {answer.partition: answer.error for answer in answers if answer.error}
        true_at = min(now, asked_at + session.wait_ms)
        for partition in offsets if is_whole else (answer.partition for answer in answers):
            if partition not in refusals:
                place = self.places[partition]
                # A name does not say which topic is meant, and the start of a new one would be skipped.
                if not session.is_by_id and now - place.heard_at > place.quickest_refill_ms(place.position):
                    place.is_doubted = True
                place.heard_at, place.true_at = now, true_at
        for answer in answers:
            if not answer.error and self._advance(answer, offsets[answer.partition]):
                moved.append(answer.partition)
        for partition, code in refusals.items():
            if self.places[partition].position == offsets[partition]:
                await self._note_refusal(partition, code)
        return moved

    def _advance(self, answer: Answer, asked: int) -> bool:
        place = self.places[answer.partition]
        place.end, place.stable_end = answer.end, answer.stable_end
        if not answer.data or place.position != asked:  # Its former leader was asked too.
            return False
        batches, place.position = committed_batches(answer.partition, answer.data, answer.aborted, asked)
        place.batches += batches
        return True

    async def _note_refusal(self, partition: Partition, code: int) -> None:
        if code == errors.OffsetOutOfRangeError.errno:
            await self._taker.offset_is_gone(partition)
        elif code == errors.TopicAuthorizationFailedError.errno:
            raise errors.TopicAuthorizationFailedError(partition[0])
        elif code not in (errors.NotLeaderForPartitionError.errno, *_OF_ANOTHER_TOPIC):
            log.warning("partition %d of %s: a fetch failed with error %d", *partition[::-1], code)
        self.places[partition].is_doubted |= code in _OF_ANOTHER_TOPIC
        self.places[partition].retry_at = time.monotonic() + _RETRY_SECONDS
        self._client.force_metadata_update()


def wall_ms() -> int:
    return time.time_ns() // 1_000_000


def _id_bytes(topic_id: str | None) -> bytes:
    """It is all zeros or empty where the brokers give topics no ids."""
    return b64decode(f"{topic_id or ''}==")


def _client_beside(other: AIOKafkaClient) -> AIOKafkaClient:
    """Return a client for this loop, with the other's settings and metadata, and connections of its own."""
    client = copy.copy(other)
    client._loop, client._conns, client._get_conn_lock_value = asyncio.get_running_loop(), {}, None
    client.force_metadata_update = lambda: other._loop.call_soon_threadsafe(other.force_metadata_update)
    return client
