"""Reads a pipeline's dead letters."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import DeadLetter
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.reading import Spans, TopicReader
from thalweg.workers.kafka.remote.letter_ids import LetterIds

_decode = msgspec.json.Decoder(DeadLetter).decode


class Filed(NamedTuple):
    letter: DeadLetter
    time: int  # when it was written, in milliseconds since 1970


class Filter(NamedTuple):
    """A letter must meet every part that is not empty."""

    reasons: set[str]
    topics: set[str]
    ids: set[str]
    records: set[str]
    after: int | None

    def matches(self, filed: Filed) -> bool:
        letter = filed.letter
        return (
            (not self.reasons or letter.reason in self.reasons)
            and (not self.topics or letter.topic in self.topics)
            and (not self.ids or letter.id in self.ids)
            and (not self.records or place_of(letter) in self.records)
            and (self.after is None or filed.time >= self.after)
        )


def place_of(letter: DeadLetter) -> str:
    """Name the refused record, as `quarantine` does."""
    return f"{letter.topic}:{letter.partition}:{letter.offset}"


class DeadLetters:
    """Those that were there when this was made, so that a resend never chases the letters that it causes."""

    def __init__(self, config: Config, pipeline: str) -> None:
        self.topic = config.topics(pipeline).dead_letters
        self.unreadable = 0
        self.cluster = Cluster(config)
        self._kafka = config.kafka
        partitions = self.cluster.require_topic(pipeline, "dead_letters", {"READ"})
        with TopicReader(self._kafka) as reader:
            self._spans: Spans = {
                (self.topic, number): reader.held(self.topic, number) for number in range(partitions)
            }

    def read(self, report: Callable[[float], None] = lambda fraction: None) -> Iterator[Filed]:
        """Yield each letter once, although a worker repeats its outputs after a crash."""
        seen = LetterIds()
        self.unreadable = 0
        with TopicReader(self._kafka) as reader:
            for message in reader.read_all(self._spans, report):
                try:
                    letter = _decode(message.value() or b"")
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    self.unreadable += 1
                    continue
                if seen.add(letter.event_id):
                    yield Filed(letter, message.timestamp()[1])
