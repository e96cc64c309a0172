"""Sends refused records to their input partitions again.

Each copy names its dead letter in a header. So the input topic itself tells what has been resent, and
an interrupted run can simply be repeated.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import Message

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import DeadLetter
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.clients import send_order
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import Spans, TopicReader
from thalweg.workers.kafka.remote.dead_letters import DeadLetters
from thalweg.workers.kafka.remote.letter_ids import LetterIds

HEADER = "thalweg-resent"
SKIPS = {
    "already_resent": "resent before; --again sends them all the same",
    "truncated": "truncated, and the whole record is no longer in its topic",
    "too_large": "still larger than max_record_bytes",
    "empty": "empty, or tombstones, which could delete other records",
    "command": "commands, which may be out of date; give them again with `thalweg model` or `thalweg budget`",
    "quarantined": "quarantined, so they may crash the engine; name them with --reason or --record",
    "not_an_input": "from a topic that this pipeline does not read",
}


class Resender:
    """Call `choose`, then `drop_those_resent` if wanted, then `send`. It holds ids only, not records."""

    def __init__(self, config: Config, pipeline: str, letters: DeadLetters) -> None:
        self.skipped: Counter[str] = Counter()
        self._kafka = config.kafka
        self._pipeline = pipeline
        self._max_bytes = config.pipelines[pipeline].max_record_bytes
        self._roles = input_roles(config, pipeline)
        self._letters = letters
        self._lifts_quarantine = "reason" in letters.wanted or "record" in letters.wanted
        self._event_ids = LetterIds()
        self._partition_counts: dict[str, int] = {}
        self._first_offsets: dict[tuple[str, int], int] = {}

    def choose(self, letters: Iterable[DeadLetter]) -> None:
        for letter in letters:
            if cause := self._cause_to_skip(letter):
                self.skipped[cause] += 1
                continue
            self._event_ids.add(letter.event_id)
            place = (letter.topic, self._partition(letter))
            self._first_offsets[place] = min(letter.offset, self._first_offsets.get(place, letter.offset))

    def drop_those_resent(self, report: Callable[[float], None]) -> None:
        """A copy can only be behind its original, in the same partition."""
        with TopicReader(self._kafka) as reader:
            spans: Spans = {}
            for place, first in self._first_offsets.items():
                held = reader.held(*place)
                spans[place] = range(first, held.stop) if first in held else held
            for message in reader.read_all(spans, report):
                if (event_id := _resent_letter(message)) in self._event_ids:
                    self._event_ids.remove(event_id)
                    self.skipped["already_resent"] += 1

    def send(self, dry_run: bool) -> int:
        """Return how many records the brokers have confirmed."""
        sent = 0
        publisher = Publisher(self._kafka)
        with TopicReader(self._kafka) as reader:
            for letter, _ in self._letters.read():
                if letter.event_id not in self._event_ids:
                    continue
                key, value, headers = self._whole_record(letter, reader)
                if value is None:
                    self.skipped["truncated"] += 1
                elif len(key or b"") + len(value) > self._max_bytes:
                    self.skipped["too_large"] += 1
                else:
                    sent += 1
                    if not dry_run:
                        # The partition is named, since the first producer may have had another partitioner.
                        partition, headers = self._partition(letter), headers | {HEADER: letter.event_id}
                        publisher.send_now(letter.topic, value, key, partition=partition, headers=headers)
        publisher.flush_now()
        return sent

    def _cause_to_skip(self, letter: DeadLetter) -> str | None:
        if letter.topic not in self._roles:
            return "not_an_input"
        if self._roles[letter.topic] == "control":
            return "command"
        if not letter.value:
            return "empty"
        return "quarantined" if letter.reason == "quarantined" and not self._lifts_quarantine else None

    def _partition(self, letter: DeadLetter) -> int:
        """The topic may have been made again with fewer partitions."""
        if letter.topic not in self._partition_counts:
            self._partition_counts[letter.topic] = self._letters.cluster.require_topic(
                self._pipeline, self._roles[letter.topic], {"READ", "WRITE"}
            )
        return letter.partition % self._partition_counts[letter.topic]

    def _whole_record(
        self, letter: DeadLetter, reader: TopicReader
    ) -> tuple[bytes | None, bytes | None, dict[str, Any]]:
        """Return key, value and headers. A truncated letter's come from the input topic, if still there."""
        if not letter.truncated:
            return letter.source_key, letter.value, letter.headers or {}
        place = (letter.topic, self._partition(letter))
        if letter.offset in reader.held(*place):
            for message in reader.read(*place, range(letter.offset, letter.offset + 1)):
                if (message.value() or b"").startswith(letter.value or b""):
                    headers = dict(message.headers() or ())
                    headers.pop(send_order.HEADER, None)  # The copy is in no producer's order.
                    return message.key(), message.value(), headers
        return None, None, {}


def _resent_letter(message: Message) -> str:
    value = dict(message.headers() or ()).get(HEADER)
    return value.decode(errors="replace") if isinstance(value, bytes) else ""
