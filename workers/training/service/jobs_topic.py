"""A pipeline's jobs topic: requests for jobs, and their status. It is all the state that a trainer has."""

import logging

import msgspec

from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.schemas.training import JobRequest, JobStatus
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.training.service.tail import Tail
from thalweg.workers.training.terms import UNREADABLE

log = logging.getLogger("thalweg")

_REMEMBERED_JOBS = 1000
_decode = msgspec.json.Decoder(JobRequest | JobStatus).decode


class JobsTopic:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.statuses: dict[str, JobStatus] = {}  # the latest of each job, in the order that jobs began
        self.requests: dict[str, None] = {}  # the jobs that have not begun
        self._tail = Tail(topic, 10 * _REMEMBERED_JOBS)

    def catch_up(self, reader: TopicReader) -> None:
        for message in self._tail.read(reader, partitions=1):
            try:
                self.note(_decode(message.value() or b""))
            except UNREADABLE as error:
                log.warning("passed over offset %s of %s: %r", message.offset(), self.topic, str(error))

    def note(self, event: JobRequest | JobStatus) -> None:
        if isinstance(event, JobStatus):
            self.requests.pop(event.job, None)
            self.statuses[event.job] = event
            if len(self.statuses) > _REMEMBERED_JOBS:
                del self.statuses[next(iter(self.statuses))]
        elif event.job not in self.statuses and len(self.requests) < _REMEMBERED_JOBS:
            self.requests[event.job] = None


def post(kafka: KafkaConfig, topic: str, event: JobRequest | JobStatus) -> None:
    """Return once Kafka has the event."""
    publisher = Publisher(kafka)
    publisher.send_now(topic, msgspec.json.encode(event), event.job, partition=0)
    publisher.flush_now()
