"""Reads a pipeline's dead letters."""

import heapq
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.events import DeadLetter
from thalweg.schemas.section import milliseconds, suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.letter_ids import LetterIds

_decode = msgspec.json.Decoder(DeadLetter).decode

Texts = list[str] | None


class Filed(NamedTuple):
    letter: DeadLetter
    time: int  # when it was written, in milliseconds since 1970


class Filter:
    """A letter must meet every part that is given."""

    def __init__(
        self,
        config: Config,
        pipeline: str,
        reasons: Texts,
        topics: Texts,
        ids: Texts,
        records: Texts,
        since: str | None,
    ) -> None:
        inputs = input_roles(config, pipeline)
        for record in records or ():
            if not re.fullmatch(r"[^:]+(:(0|[1-9][0-9]*)){2}", record):
                raise UsageError(f"--record is {record!r}: give topic:partition:offset, as `list` shows it")
        for topic in [*(topics or ()), *(record.partition(":")[0] for record in records or ())]:
            if topic not in inputs:
                raise UsageError(
                    f"pipeline {pipeline} has no input topic {topic!r}: {suggest(topic, inputs)}"
                )
        try:
            self._after = (
                None if since is None else time.time_ns() // 1_000_000 - milliseconds(since, "--since")
            )
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.reasons, self.records = set(reasons or ()), set(records or ())
        self._topics, self._ids = set(topics or ()), set(ids or ())

    def matches(self, filed: Filed) -> bool:
        letter = filed.letter
        return (
            (not self.reasons or letter.reason in self.reasons)
            and (not self._topics or letter.topic in self._topics)
            and (not self._ids or letter.id in self._ids)
            and (not self.records or place_of(letter) in self.records)
            and (self._after is None or filed.time >= self._after)
        )


def place_of(letter: DeadLetter) -> str:
    """Name the refused record, as `quarantine` does."""
    return f"{letter.topic}:{letter.partition}:{letter.offset}"


class DeadLetters:
    """Those that were there when this was made, so that a resend never chases the letters that it causes."""

    def __init__(self, config: Config, pipeline: str, **filters: Any) -> None:
        self.filter = Filter(config, pipeline, **filters)
        self._topic = topic = config.topics(pipeline).dead_letters
        self.cluster = Cluster(config)
        self._kafka = config.kafka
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
                    letter = _decode(message.value() or b"")
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    self._unreadable += 1
                    continue
                if seen.add(letter.event_id):
                    yield Filed(letter, message.timestamp()[1])

    def chosen(self, report: Callable[[float], None], warn: Callable[[str], None]) -> Iterator[Filed]:
        """Yield those that the filter matches."""
        reasons = set()
        for filed in self.read(report):
            reasons.add(filed.letter.reason)
            if self.filter.matches(filed):
                yield filed
        for reason in sorted(self.filter.reasons - reasons) if reasons else ():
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
        "dead_letters": [
            msgspec.structs.asdict(letter) | {"record": place_of(letter), "time": _time_text(at)}
            for at, _, letter in sorted(kept)
        ],
    }


def _time_text(timestamp: int) -> str:
    latest = datetime.max.replace(year=9998, tzinfo=UTC).timestamp()
    return f"{datetime.fromtimestamp(min(timestamp / 1000, latest), UTC):%Y-%m-%dT%H:%M:%SZ}"
