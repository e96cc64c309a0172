"""What a worker asks of its group between two rebalances. The calls run in the consumer's thread."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from typing import Any, Generic, TypeVar

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from thalweg.workers.kafka.group.stage import Commit, Partition

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")


class _Together(Generic[_Question, _Answer]):
    """Makes one request of what the stages ask at the same moment, or while another request is under way."""

    def __init__(self, ask: Callable[[list[_Question]], Awaitable[list[_Answer]]]) -> None:
        self._ask = ask
        self._turn = asyncio.Lock()
        self._questions: list[_Question] = []

    async def __call__(self, question: _Question) -> _Answer:
        if not (index := len(self._questions)):
            self._next = asyncio.create_task(self._ask_all())
        self._questions.append(question)
        return (await asyncio.shield(self._next))[index]

    async def _ask_all(self) -> list[_Answer]:
        async with self._turn:
            questions, self._questions = self._questions, []
            return await self._ask(questions)


class Generation:
    def __init__(self, consumer: AIOKafkaConsumer, number: int, partitions: set[Partition]) -> None:
        self.number = number
        self.partitions = partitions
        self._consumer = consumer
        self._commits, self._lookups = _Together(self._commit_all), _Together(self._look_up_all)

    async def commit(self, offsets: Mapping[Partition, Commit]) -> bool:
        return await self._commits(offsets)

    async def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]:
        return await self._lookups(partitions)

    async def log_range(self, partition: Partition) -> range:
        tp = TopicPartition(*partition)
        start = await in_thread_of(self._consumer, self._consumer.beginning_offsets([tp]))
        end = await in_thread_of(self._consumer, self._consumer.end_offsets([tp]))
        return range(start[tp], end[tp])

    async def _commit_all(self, asked: list[Mapping[Partition, Commit]]) -> list[bool]:
        commits = {TopicPartition(*at): OffsetAndMetadata(*it) for own in asked for at, it in own.items()}
        is_taken = await in_thread_of(self._consumer, self._commit(commits))
        if is_taken or len(asked) == 1:
            return [is_taken] * len(asked)
        # One stage's topic may have been deleted.
        return [(await self._commit_all([own]))[0] for own in asked]

    async def _commit(self, commits: dict[TopicPartition, OffsetAndMetadata]) -> bool:
        if self._consumer._coordinator.generation != self.number:
            return False
        try:
            await self._consumer.commit(commits)
        except (CommitFailedError, IllegalStateError):
            return False
        return True

    async def _look_up_all(self, asked: list[Collection[Partition]]) -> list[dict[Partition, Commit]]:
        wanted = list({TopicPartition(*partition) for own in asked for partition in own})
        found = await in_thread_of(
            self._consumer, self._consumer._coordinator.fetch_committed_offsets(wanted)
        )
        commits = {tp: Commit(it.offset, it.metadata or "") for tp, it in found.items() if it.offset >= 0}
        return [{at: commits[at] for at in own if at in commits} for own in asked]


async def in_thread_of(consumer: AIOKafkaConsumer, call: Coroutine[Any, Any, _Answer]) -> _Answer:
    """Faust's own way there makes several tasks for each call, and runs only two calls at a time."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, consumer._loop))
