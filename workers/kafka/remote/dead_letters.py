"""Reads a pipeline's dead letters."""

import heapq
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import DeadLetter
from thalweg.schemas.section import milliseconds, suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.clients.output_format import OutputReader
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.letter_ids import LetterIds

_decode = msgspec.json.Decoder(DeadLetter).decode

Filed = tuple[DeadLetter, int]  # with when it was written, in milliseconds since 1970


class DeadLetters:
    """Those that were there when this was made, so that a resend never chases the letters that it causes."""

    def __init__(self, config: Config, pipeline: str, since: str | None, **wanted: list[str] | None) -> None:
        """A letter is chosen if it has one of the values given for each of reason, topic, id and record."""
        self.wanted = {part: set(values) for part, values in wanted.items() if values}
        _check_places(config, pipeline, wanted["topic"] or [], wanted["record"] or [])
        try:
            self._after = -math.inf if since is None else time.time() * 1000 - milliseconds(since, "--since")
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._topic = topic = config.topics(pipeline).dead_letters
        self.cluster = Cluster(config)
        self._kafka = config.kafka
        self._to_json = OutputReader(config, pipeline, "dead_letters").to_json
        partitions = self.cluster.require_topic(pipeline, "dead_letters", {"READ"})
        with TopicReader(self._kafka) as reader:
            self._spans = {(topic, number): reader.held(topic, number) for number in range(partitions)}

    def read(self, report: Callable[[float], None] = lambda fraction: None) -> Iterator[Filed]:
        """Yield each letter once, although a worker repeats its outputs after a crash."""
        seen = LetterIds()
        self._unreadable = 0
        with TopicReader(self._kafka) as reader:
            for message in reader.read_all(self._spans, report):
                try:
                    letter = _decode(self._to_json(message.value()))
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    self._unreadable += 1
                    continue
                if seen.add(letter.event_id):
                    yield letter, message.timestamp()[1]

    def chosen(self, report: Callable[[float], None], warn: Callable[[str], None]) -> Iterator[Filed]:
        reasons = set()
        for letter, at in self.read(report):
            reasons.add(letter.reason)
            has = _listed(letter)
            if at >= self._after and all(has[part] in values for part, values in self.wanted.items()):
                yield letter, at
        for reason in sorted(self.wanted.get("reason", set()) - reasons) if reasons else ():
            warn(f"no dead letter has the reason {reason!r}: {suggest(reason, sorted(reasons))}")
        if self._unreadable:
            warn(f"records in {self._topic} that are no dead letters were passed over: {self._unreadable:,}")


def summarise(letters: Iterable[Filed], limit: int) -> dict[str, Any]:
    """Count them by reason, and list the newest."""
    by_reason: Counter[str] = Counter()
    kept: list[tuple[int, int, DeadLetter]] = []
    for number, (letter, at) in enumerate(letters):
        by_reason[letter.reason] += 1
        (heapq.heappush if len(kept) < limit else heapq.heappushpop)(kept, (at, number, letter))
    return {
        "total": by_reason.total(),
        "by_reason": dict(by_reason.most_common()),
        "dead_letters": [_listed(letter) | {"time": _time_text(at)} for at, _, letter in sorted(kept)],
    }


def _listed(letter: DeadLetter) -> dict[str, Any]:
    """`record` names the refused record, as `quarantine` does."""
    fields = {name: it for name, it in msgspec.structs.asdict(letter).items() if it is not msgspec.UNSET}
    return fields | {"record": f"{letter.topic}:{letter.partition}:{letter.offset}"}


def _check_places(config: Config, pipeline: str, topics: list[str], records: list[str]) -> None:
    inputs = input_roles(config, pipeline)
    for record in records:
        if not re.fullmatch(r"[^:]+(:(0|[1-9][0-9]*)){2}", record):
            raise UsageError(f"--record is {record!r}: give topic:partition:offset, as `list` shows it")
    for topic in [*topics, *(record.partition(":")[0] for record in records)]:
        if topic not in inputs:
            raise UsageError(f"pipeline {pipeline} has no input topic {topic!r}: {suggest(topic, inputs)}")


def _time_text(timestamp: int) -> str:
    latest = datetime.max.replace(year=9998, tzinfo=UTC).timestamp()
    return f"{datetime.fromtimestamp(min(timestamp / 1000, latest), UTC):%Y-%m-%dT%H:%M:%SZ}"
