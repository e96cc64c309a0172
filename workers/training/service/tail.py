"""Follows the end of a topic, without a consumer group."""

from collections.abc import Iterator

from confluent_kafka import Message

from thalweg.workers.kafka.clients.reading import TopicReader


class Tail:
    def __init__(self, topic: str, most: int) -> None:
        self.topic = topic
        self._most = most
        self._next: dict[int, int] = {}

    def read(self, reader: TopicReader, partitions: int) -> Iterator[Message]:
        """Yield what is new since the last call, but only the latest `most` records of a partition."""
        for partition in range(partitions):
            held, start = reader.held(self.topic, partition), self._next.get(partition, 0)
            if start > held.stop:  # the topic was created anew
                start = 0
            wanted = range(max(start, held.start, held.stop - self._most), held.stop)
            yield from reader.read(self.topic, partition, wanted)
            self._next[partition] = held.stop
