"""Starts, feeds and stops a worker's sequencers and learners as the group hands out partitions."""

import asyncio
import os
from collections.abc import Collection, Iterator, Mapping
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
        self.running: dict[Stage, list[Partition]] = {}
        self._watch = watch
        self._locks: dict[Stage, asyncio.Lock] = {}
        self._unmoved: set[Stage] = set()  # since progress was last noted

    def add(self, stage: Stage) -> None:
        self._locks[stage] = asyncio.Lock()

    @property
    def kinds(self) -> list[type[Stage]]:
        """They start and stop in the order in which they were added, and the stages of one kind together."""
        return list(dict.fromkeys(map(type, self._locks)))

    @contextmanager
    def fatal_errors(self) -> Iterator[None]:
        """Faust would log the error, restart the agent and skip the message."""
        try:
            yield
        except Exception as error:
            abort(error)

    async def start(self, assigned: set[Partition], membership: Membership) -> dict[Partition, int]:
        owned = {stage: sorted(at for at in assigned if at[0] in stage.topics) for stage in self._locks}
        for stage, own in owned.items():
            if not own:
                stage.let_go()
        offsets = {}
        for kind in self.kinds:
            starting = [stage for stage, own in owned.items() if own and type(stage) is kind]
            starts = await asyncio.gather(*(stage.start(owned[stage], membership) for stage in starting))
            for stage, taken in zip(starting, starts, strict=True):
                offsets.update(taken)
                self.running[stage] = list(taken)
        self.health.note_start(offsets)
        self.note_turn(None)
        log.info("ready: %s", ", ".join(stage.name for stage in self.running) or "standing by")
        return offsets

    def note_turn(self, stage: Stage | None) -> None:
        """The worker makes progress only while every stage does, as the others outrun one that is stuck."""
        self._unmoved -= {stage}
        if not self._unmoved:
            self._unmoved = {stage for stage, own in self.running.items() if own}
            self.health.note_progress()

    def seemingly_replaced_topics(self) -> set[str]:
        return self._replaced(self._watch.facts or {})

    async def topics_are_unchanged(self, topics: Collection[str]) -> bool:
        """Ask the brokers until they answer."""
        while (facts := await self._watch.ask(topics)) is None:
            pass
        return not self._replaced(facts)

    def _replaced(self, facts: Mapping[str, TopicFacts]) -> set[str]:
        ids = (item for stage in self.running for item in stage.topic_ids.items())
        return {topic for topic, known in ids if topic in facts and facts[topic].id != known}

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
                self.note_turn(stage)

    async def stop(self) -> None:
        running, self.running, self._unmoved = self.running, {}, set()
        self.term += 1
        self.health.note_stop()
        for stage in running:
            stage.is_due_to_stop = True
        for kind in self.kinds:
            await asyncio.gather(*(self._stop(stage) for stage in running if type(stage) is kind))

    async def _stop(self, stage: Stage) -> None:
        async with self._locks[stage]:
            with self.fatal_errors():
                await stage.stop()
        stage.is_due_to_stop = False
        self.health.note_progress()
