"""The confluent-kafka clients: their shared settings, and a producer whose every delivery is checked."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.clients.security import librdkafka_security

MAX_MESSAGE_BYTES = 1_048_588  # Apache Kafka's default
POLL_SECONDS = 0.05
# A broker takes any sequence number from a producer that is new to it. If it refuses the first batch and
# takes the second, librdkafka reports both as delivered. So the second must wait for the first's answer.
LOSSLESS = {"enable.idempotence": True, "max.in.flight": 1}
# A request carries one partition, so on a long link each then waits a round trip for all the others.
# For a caller that has its first record for a partition confirmed before it sends the second:
PIPELINED = {"enable.idempotence": True, "max.in.flight": 5}
# Without sequence numbers, only a broker's answer counts as delivery. A retry may repeat or overtake.
UNORDERED = {"enable.idempotence": False, "acks": "all", "max.in.flight": 16}
# The guarantee does not cover a record that times out, so none may; the watchdog bounds the wait.
_GAPLESS = {"enable.gapless.guarantee": True, "message.timeout.ms": 0}
_EVENT_HUBS = ".servicebus."  # in the host names of Azure's service, where only some tiers take even gzip


def client_settings(kafka: KafkaConfig) -> dict[str, Any]:
    """The result holds the secrets: hand it to a client, and to nothing else."""
    return librdkafka_security(kafka) | {
        "bootstrap.servers": ",".join(kafka.addresses),
        "client.id": "thalweg",
        "enable.metrics.push": False,
        "reconnect.backoff.max.ms": 1000,
        "connections.max.idle.ms": 180_000,  # Azure drops an idle connection after 240 s, without a word.
        "logger": logging.getLogger("librdkafka"),
    }


def compression_of(kafka: KafkaConfig) -> str:
    return kafka.compression or ("none" if _EVENT_HUBS in kafka.addresses[0].lower() else "lz4")


class Publisher:
    """After one failed delivery, every later call raises a `WorkerError`.

    With `gapless`, no record is written after an earlier one of its partition has failed.
    """

    def __init__(
        self,
        kafka: KafkaConfig,
        gapless: bool = False,
        reports_offsets: bool = False,
        linger_ms: float = 5,
        sending: Mapping[str, object] = LOSSLESS,
    ) -> None:
        self.waits = 0  # how often the queue was full
        self.sends = 0  # how many calls have queued records
        self._confirmed_sends = 0
        self._flushing = asyncio.Lock()
        self._failure: str | None = None
        self._producer = Producer(
            client_settings(kafka)
            | dict(sending)
            | {
                "partitioner": "murmur2_random",
                "compression.type": compression_of(kafka),
                "linger.ms": linger_ms,
                "queue.buffering.max.kbytes": 65_536,
                "delivery.report.only.error": not reports_offsets,
                "on_delivery": self._note_delivery,
            }
            | (_GAPLESS if gapless else {})
        )

    def send_now(self, topic: str, value: bytes | None, key: bytes | str | None, **options: Any) -> None:
        """Queue a record, blocking while the queue is full."""
        while not self._queue(topic, value, key, options):
            self._producer.poll(POLL_SECONDS)
            self.check()
        self.sends += 1

    async def send(self, topic: str, value: bytes | None, key: bytes | str | None, **options: Any) -> None:
        await self._let_flush_end()
        while not self._queue(topic, value, key, options):
            await asyncio.sleep(POLL_SECONDS)
            self.check()
        self.sends += 1

    async def send_all(self, topic: str, records: Iterable[tuple[str | None, bytes]]) -> None:
        """Queue (key, value) pairs in order."""
        await self._let_flush_end()
        produce = self._producer.produce
        for key, value in records:
            try:
                produce(topic, value, key)
            except (BufferError, KafkaException):
                await self.send(topic, value, key)
        self.sends += 1

    def reporting_offset(
        self, report: Callable[[int, int], None]
    ) -> Callable[[KafkaError | None, Message], None]:
        """Make an `on_delivery` option that reports partition and offset. Needs `reports_offsets`."""

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            self._note_delivery(error, message)
            partition, offset = message.partition(), message.offset()
            if error is None and partition is not None and offset is not None:
                report(partition, offset)

        return on_delivery

    def check(self) -> None:
        """Collect the delivery reports that are in."""
        self._producer.poll(0)
        if self._failure is not None:
            raise WorkerError(self._failure)

    def flush_now(self) -> None:
        while self._producer.flush(POLL_SECONDS):
            self.check()
        self.check()

    async def flush(self, sends: int | None = None) -> None:
        """Return once the brokers have confirmed the first `sends`, by default everything queued so far."""
        sends = self.sends if sends is None else sends
        if self._confirmed_sends < sends:
            async with self._flushing:
                if self._confirmed_sends < sends:
                    queued = self.sends
                    self.check()
                    if self._holds_records():
                        await asyncio.to_thread(self.flush_now)
                    self._confirmed_sends = queued
        self.check()

    async def _let_flush_end(self) -> None:
        """It ends only with an empty queue, which the others who share the producer could prevent."""
        if self._flushing.locked():
            async with self._flushing:
                pass

    def _holds_records(self) -> bool:
        return len(self._producer) > 0

    def _queue(
        self, topic: str, value: bytes | None, key: bytes | str | None, options: dict[str, Any]
    ) -> bool:
        try:
            self._producer.produce(topic, value, key, **options)
        except BufferError:
            self.waits += 1
            return False
        except KafkaException as error:
            if self._is_passing(error.args[0]):
                return False
            raise WorkerError(_describe_failure(topic, error.args[0])) from None
        return True

    def _is_passing(self, error: KafkaError) -> bool:
        """Whether to wait for its end."""
        return False

    def _note_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None and self._failure is None:
            self._failure = _describe_failure(message.topic(), error)


def _describe_failure(topic: str | None, error: KafkaError) -> str:
    if error.code() in (KafkaError.UNSUPPORTED_COMPRESSION_TYPE, KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT):
        return f'could not write to topic {topic}: {error.str()}. Set compression = "none" in [kafka]'
    return (
        f"could not write to topic {topic}: {error.str()}. Check that the brokers are up, and that the topic "
        "exists, is writable and takes records of 1 MB; then start again"
    )
