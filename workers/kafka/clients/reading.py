"""Reads topics and the group's offsets without joining the group, for checks and for commands."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.errors import NoAnswerError, WorkerError
from thalweg.workers.kafka.clients.publisher import client_settings

_PATIENCE_SECONDS = 30
_REPORT_EVERY = 10_000
_FINAL_ERRORS = (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.TOPIC_AUTHORIZATION_FAILED)

_Answer = TypeVar("_Answer")
Spans = dict[tuple[str, int], range]  # offsets by topic and partition


class TopicReader(AbstractContextManager["TopicReader"]):
    def __init__(self, kafka: KafkaConfig) -> None:
        self._consumer = Consumer(
            client_settings(kafka)
            | {
                "group.id": kafka.group,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
            }
        )

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def held(self, topic: str, partition: int) -> range:
        """Return the offsets that the brokers hold now."""
        place, task = TopicPartition(topic, partition), f"read topic {topic}"
        return range(*insist(task, lambda: self._consumer.get_watermark_offsets(place, _PATIENCE_SECONDS)))

    def first_at(self, topic: str, partition: int, timestamp: int) -> int:
        """Return the offset of the first record that is stamped then or later, or else the end."""
        place, task = TopicPartition(topic, partition, max(timestamp, 0)), f"read topic {topic}"
        end = self.held(topic, partition).stop
        (found,) = insist(task, lambda: self._consumer.offsets_for_times([place], _PATIENCE_SECONDS))
        return end if found.offset < 0 else found.offset

    def committed(self, topic: str, partition: int) -> int:
        """Return the group's offset, or 0 if it has none."""
        return max(0, self._commit_of(topic, partition).offset)

    def committed_note(self, topic: str, partition: int) -> str:
        """confluent-kafka 2.16 reads past a note's end, so this one is cut after its JSON object."""
        try:
            text = self._commit_of(topic, partition).metadata or ""
        except UnicodeDecodeError as error:
            text = error.object.decode(errors="replace")
        return text[: text.find("}") + 1]

    def _commit_of(self, topic: str, partition: int) -> TopicPartition:
        place, task = TopicPartition(topic, partition), f"read topic {topic}"
        return insist(task, lambda: self._consumer.committed([place], _PATIENCE_SECONDS))[0]

    def read(self, topic: str, partition: int, offsets: range | None = None) -> Iterator[Message]:
        """Yield the records at `offsets`, by default all that are there now. Read one partition at a time."""
        offsets = self.held(topic, partition) if offsets is None else offsets
        if not offsets:
            return
        self._consumer.assign([TopicPartition(topic, partition, offsets.start)])
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for message in self._consumer.consume(1000, 0.02):
                error = message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise WorkerError(f"cannot read topic {topic}: {error.str()}")
                # An earlier end is not final: a new leader's can trail the old one's for a moment.
                if (message.offset() or 0) >= offsets.stop:
                    return
                if error is None:
                    yield message
                    deadline = time.monotonic() + _PATIENCE_SECONDS
        raise NoAnswerError(f"cannot read topic {topic}: the brokers stopped answering")

    def read_all(self, spans: Spans, report: Callable[[float], None]) -> Iterator[Message]:
        """Read several partitions in turn, and now and then report the fraction that is done."""
        total = sum(map(len, spans.values()))
        messages = (message for place, offsets in spans.items() for message in self.read(*place, offsets))
        for count, message in enumerate(messages):
            if count % _REPORT_EVERY == 0:
                report(count / total)
            yield message

    def table(self, topic: str, partition: int) -> dict[bytes, bytes]:
        """Return the latest value of each key of a compacted partition."""
        latest = {message.key() or b"": message.value() for message in self.read(topic, partition)}
        return {key: value for key, value in latest.items() if value is not None}


def insist(task: str, ask: Callable[[], _Answer], final: Collection[int] = _FINAL_ERRORS) -> _Answer:
    """Ask until an error is final, or patience ends.

    A partition has no leader for a moment when it is new or moves, and a group no coordinator.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return ask()
        except KafkaException as error:
            if (is_final := error.args[0].code() in final) or time.monotonic() > deadline:
                failure = WorkerError if is_final else NoAnswerError
                raise failure(f"cannot {task}: {error.args[0].str()}") from None
            time.sleep(0.1)
