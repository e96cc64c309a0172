"""A producer that outlasts the deletion of a topic, since a worker that stops forgets its state."""

import threading
import time
from collections import deque
from collections.abc import Collection
from typing import Any

from confluent_kafka import KafkaError, Message

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.kafka.clients.publisher import POLL_SECONDS, Publisher

# librdkafka waits for a topic only during the first 30 s for which it knows the name.
_MISSING = (
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.UNKNOWN_TOPIC_ID,
)


class PatientPublisher(Publisher):
    """Holds the records for a missing topic until it is back. They may then be out of order.

    Those of the topics `placed` keep their partition. Any other may come back with fewer partitions.
    """

    def __init__(self, kafka: KafkaConfig, placed: Collection[str] = (), **options: Any) -> None:
        super().__init__(kafka, **options)
        self._placed = placed
        self._returned: deque[tuple[str, bytes | None, bytes | str | None, dict[str, Any]]] = deque()
        self._returns = 0
        self._resending = threading.Lock()  # A flush runs in another thread.

    def check(self) -> None:
        super().check()
        with self._resending:
            while self._returned and super()._queue(*self._returned[0]):
                self._returned.popleft()

    def flush_now(self) -> None:
        while True:
            returns, was_holding = self._returns, bool(self._returned)
            super().flush_now()
            if not was_holding and returns == self._returns:
                return
            time.sleep(POLL_SECONDS)

    def _queue(
        self, topic: str, value: bytes | None, key: bytes | str | None, options: dict[str, Any]
    ) -> bool:
        return not self._returned and super()._queue(topic, value, key, options)

    def _holds_records(self) -> bool:
        return super()._holds_records() or bool(self._returned)

    def _is_passing(self, error: KafkaError) -> bool:
        return error.code() in _MISSING

    def _note_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is None or not self._is_passing(error):
            super()._note_delivery(error, message)
            return
        topic = message.topic() or ""
        options = {"partition": message.partition()} if topic in self._placed else {}
        self._returned.append((topic, message.value(), message.key(), options))
        self._returns += 1
