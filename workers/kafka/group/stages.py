"""Starts, feeds and stops a worker's sequencers and learners as the group hands out partitions."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.admin.watch import TopicWatch
from thalweg.workers.kafka.group.claims import Verdict
from thalweg.workers.kafka.group.health import Health
from thalweg.workers.kafka.group.stage import Membership, Partition, Run, Stage
from thalweg.workers.monitoring.logs import log


def abort(error: BaseException) -> NoReturn:
    """End the process at once: an orderly stop would snapshot and commit a state that may be broken."""
    explained = isinstance(error, SetupError | WorkerError)
    log.critical("%s", error, exc_info=error.__cause__ if explained else error)
    os._exit(2 if isinstance(error, SetupError) else 1)


class Stages:
    def __init__(self, health: Health, watch: TopicWatch) -> None:
        self.health = health
        self.term = 0  # rises at each stop
        self.membership: Membership | None = None
        self.partitions: list[Partition] = []
        self.header_names: dict[str, Collection[str]] = {}  # by topic
        self._watch = watch
        self._heard_at: dict[Partition, int] = {}
        self._doubted: set[Partition] = set()
        self._locks: dict[Stage, asyncio.Lock] = {}
        self._running: dict[Stage, list[Partition]] = {}

    def add(self, stage: Stage) -> None:
        """Stages start and stop in the order in which they were added."""
        self._locks[stage] = asyncio.Lock()
        self.header_names |= dict.fromkeys(stage.topics, stage.header_names)

    @contextmanager
    def fatal_errors(self) -> Iterator[None]:
        """Faust would log the error, restart the agent and skip the message."""
        try:
            yield
        except Exception as error:
            abort(error)
        self.health.note_progress()

    async def start(self, assigned: set[Partition], membership: Membership) -> dict[Partition, int]:
        offsets = {}
        for stage in self._locks:
            if own := sorted(partition for partition in assigned if partition[0] in stage.topics):
                taken = await stage.start(own, membership)
                offsets.update(taken)
                self._running[stage] = list(taken)
        self.membership, self.partitions = membership, list(offsets)
        self.health.note_start(offsets)
        log.info("ready: %s", ", ".join(stage.name for stage in self._running) or "standing by")
        return offsets

    def divide(self, runs: Mapping[Partition, Run]) -> list[dict[Partition, Run]]:
        """Give each stage its partitions of one fetch together, so that it can merge them."""
        return [{partition: runs[partition] for partition in own} for own in self._running.values() if own]

    def may_be_of_other_topics(self, runs: Mapping[Partition, Run]) -> bool:
        """A fetch names a topic, but not which one of that name, and would skip the start of a new one."""
        for stage, own in self._running.items():
            for partition in own:
                run = runs[partition]
                unheard_ms = run.heard_at - self._heard_at.get(partition, 0)
                self._heard_at[partition] = run.heard_at
                if unheard_ms > stage.quickest_refill_ms(run.position - len(run.records.values)):
                    self._doubted.add(partition)
        has_doubted_records = any(runs[partition].records.values for partition in self._doubted)
        return has_doubted_records or self._differ(self._watch.facts or {})

    async def topics_are_unchanged(self, is_wanted: Callable[[], bool]) -> bool:
        """Ask the brokers until they answer. If the answer is no longer wanted, it is no."""
        topics = {topic for stage in self._running for topic in stage.topic_ids}
        while is_wanted():
            if (facts := await self._watch.ask(topics)) is not None:
                self._doubted.clear()
                return not self._differ(facts)
        return False

    def _differ(self, facts: Mapping[str, TopicFacts]) -> bool:
        ids = (item for stage in self._running for item in stage.topic_ids.items())
        return any(topic in facts and facts[topic].id != known for topic, known in ids)

    def note_verdict(self, verdict: Verdict) -> None:
        """The group's leader has compared the workers' configurations."""
        if verdict.refusal is not None:
            abort(SetupError(verdict.refusal))
        self.health.note_disagreement(verdict.disagreement)

    async def handle(self, stage: Stage, term: int, runs: Mapping[Partition, Run]) -> None:
        async with self._locks[stage]:
            # What was fetched before a rebalance is fetched again by whoever owns it now.
            if term == self.term:
                with self.fatal_errors():
                    await stage.handle(runs)

    async def stop(self) -> None:
        running, self._running = self._running, {}
        self.membership, self.partitions = None, []
        self.term += 1
        self._heard_at, self._doubted = {}, set()
        self.health.note_stop()
        for stage in running:
            async with self._locks[stage]:
                with self.fatal_errors():
                    await stage.stop()

    def full_partitions(self) -> set[Partition]:
        return {partition for stage in self._running for partition in stage.full_partitions()}

    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        if held.start <= offset <= held.stop:
            return offset  # A broker that was no longer the leader denied it.
        stage = next(stage for stage, own in self._running.items() if partition in own)
        return stage.offset_is_gone(partition, offset, held)
