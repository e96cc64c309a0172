"""Keeps an eye on a worker's topics from a thread of its own, since the agents may be stuck on them."""

import asyncio
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NoReturn

from confluent_kafka import KafkaException

from thalweg.schemas.config.pipelines import Config
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin import topic_rules
from thalweg.workers.kafka.admin.cluster import Cluster, TopicFacts
from thalweg.workers.kafka.admin.topics import STATE_USES, Wanted, worker_topics
from thalweg.workers.monitoring.logs import log

_ROUND_SECONDS = 1.0
_RETRY_SECONDS = 0.2
# Whoever has deleted a topic may be about to create it.
_SECONDS_BEFORE_CREATING = 10


class TopicWatch:
    """Its attributes are replaced whole, so any thread may read them."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        self.cluster = cluster
        self._config = config
        uses = [
            (pipeline, topic) for pipeline in config.pipelines for topic in worker_topics(config, pipeline)
        ]
        # Of the pipelines that share a topic, the one after which it is named says how it is created.
        uses.sort(key=lambda use: self._may_create(*use))
        self._wanted = {topic.name: (pipeline, topic) for pipeline, topic in uses}
        self.facts: dict[str, TopicFacts] | None = None  # of the topics that exist
        self.starts: dict[tuple[str, int], int] = {}  # the first offsets of the journals and snapshots
        self.problems: list[str] = []
        self.answered_at = time.monotonic()
        self.replacements = 0
        self._ids: dict[str, str] = {}
        self._missing_since: dict[str, float] = {}
        self._doubted: set[str] = set()  # recreated, and not yet found to be fit for their use

    def start(self) -> None:
        self._look()
        threading.Thread(target=self._run, daemon=True).start()

    async def ask(self, topics: Collection[str]) -> dict[str, TopicFacts] | None:
        """Return the facts of those that exist at this moment, or None if the brokers do not answer."""
        found = await asyncio.to_thread(self.cluster.find, list(topics))
        if found is None:
            await asyncio.sleep(_RETRY_SECONDS)
        return found

    async def wait_for(self, topics: Collection[str]) -> dict[str, TopicFacts]:
        """Like `ask`, but wait for an answer in which the journals and snapshots can be written."""
        while (found := await self.ask(topics)) is None or self.lacks_state(topics, found):
            await asyncio.sleep(_RETRY_SECONDS)
        return found

    def lacks_state(self, topics: Collection[str], facts: dict[str, TopicFacts]) -> bool:
        return any(
            topic.use in STATE_USES and (name not in facts or facts[name].partitions < topic.partitions)
            for name, (_, topic) in ((name, self._wanted[name]) for name in topics)
        )

    def _run(self) -> NoReturn:
        while True:
            time.sleep(_ROUND_SECONDS)
            # The brokers may go away in mid-round, which `answered_at` shows.
            with suppress(WorkerError, KafkaException):
                self._look()

    def _look(self) -> None:
        if (facts := self.cluster.find(list(self._wanted))) is None:
            return
        for name, found in facts.items():
            if self._ids.setdefault(name, found.id) != found.id:
                log.error("topic %s was deleted and created again; the records that it held are gone", name)
                self._ids[name] = found.id
                self._doubted.add(name)
                self.replacements += 1
                self.starts = {place: start for place, start in self.starts.items() if place[0] != name}
        self.facts, self.answered_at = facts, time.monotonic()
        missing = [name for name in self._wanted if name not in facts]
        self._missing_since = {name: self._missing_since.get(name, self.answered_at) for name in missing}
        self.problems = [*map(self._tend_missing, missing), *self._misfits()]
        partitions = [
            (name, number)
            for name, (_, topic) in self._wanted.items()
            if topic.use in STATE_USES and not self.lacks_state([name], facts)
            for number in range(topic.partitions)
        ]
        self.starts = self.cluster.first_offsets(partitions)

    def _tend_missing(self, name: str) -> str:
        pipeline, topic = self._wanted[name]
        is_due = time.monotonic() >= self._missing_since[name] + _SECONDS_BEFORE_CREATING
        problem = f"topic {name} was deleted, and {pipeline} waits for it"
        creates = is_due and self._may_create(pipeline, topic)
        if creates and (refusal := self.cluster.inspector.create([topic], rehearse=False).get(name)):
            problem += f" but may not create it ({refusal.str().rstrip('.')})"
        return f"{problem}: create it with {self.cluster.inspector.creation_command(topic)}"

    def _may_create(self, pipeline: str, topic: Wanted) -> bool:
        """A topic that the configuration names is probably someone else's."""
        is_named = getattr(self._config.pipelines[pipeline].topics, topic.use)
        return self._config.kafka.create_topics and (topic.use in STATE_USES or not is_named)

    def _misfits(self) -> Iterator[str]:
        if not self._doubted:
            return
        survey = self.cluster.inspector.survey([self._wanted[name][1] for name in sorted(self._doubted)])
        for topic, found in survey.found:
            settings = self._config.pipelines[self._wanted[topic.name][0]]
            findings = (
                *topic_rules.partitions(topic, found),
                *topic_rules.compaction(topic, found, settings),
            )
            if errors := [finding for finding in findings if finding.level == "error"]:
                yield f"{errors[0].problem}. {errors[0].remedy}"
            else:
                self._doubted.discard(topic.name)
