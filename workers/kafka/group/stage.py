"""What the driver and the agents expect of each other. It keeps Faust out of the agents' logic."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from thalweg.schemas.wire.headers import Headers

Partition = tuple[str, int]


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


class Fetched(NamedTuple):
    """Records of one partition, as parallel columns. `runs` and `numbers` are those of `send_order`."""

    offsets: NDArray[np.int64]
    timestamps: NDArray[np.int64]
    runs: NDArray[np.int64]
    numbers: NDArray[np.int64]
    keys: list[bytes | None]
    values: list[bytes | None]
    headers: Sequence[Headers | None] = ()  # empty if no record has one that is wanted

    def each(self) -> list[Record]:
        return list(map(Record, self.offsets.tolist(), self.keys, self.values))


NOTHING_FETCHED = Fetched(*np.zeros((4, 0), np.int64), [], [])  # type: ignore[call-arg]


class Run(NamedTuple):
    """What one fetch learned about one partition. It may hold no records."""

    records: Fetched
    position: int  # the next offset to read, past any aborted records and transaction markers
    caught_up_at: int | None  # in ms since 1970; None if it lags, and 0 if an open transaction blocks it
    end: int | None = None  # past open transactions too; None if the brokers have not said lately
    heard_at: int = 0  # when a broker last answered for it, in ms since 1970


def all_caught_up(runs: Mapping[Partition, Run]) -> bool:
    return all(run.caught_up_at is not None for run in runs.values())


class Commit(NamedTuple):
    offset: int
    note: str = ""


class Membership(Protocol):
    """The worker's place in the consumer group, for one generation."""

    async def commit(self, offsets: Mapping[Partition, Commit]) -> bool:
        """Return False if the group has moved on without this worker."""

    async def committed(self, partitions: Collection[Partition]) -> dict[Partition, Commit]: ...

    async def log_range(self, partition: Partition) -> range:
        """Return the offsets that the brokers still hold."""


class Beat:
    """Comes once a second, and for all stages of a kind at once, so that their chores can share requests."""

    def __init__(self, phase: float) -> None:
        self._phase = phase
        self._second = self._now() // 1

    def has_come(self) -> bool:
        """Whether it has, since the last call."""
        last, self._second = self._second, self._now() // 1
        return self._second != last

    async def wait(self) -> None:
        while not self.has_come():
            await asyncio.sleep(1 - self._now() % 1)

    def _now(self) -> float:
        return time.monotonic() - self._phase


class Stage(ABC):
    """The work of one agent. The driver never runs two of its coroutines at once."""

    beat_phase: ClassVar[float] = 0.0  # in seconds
    pace_seconds: ClassVar[float] = 0.0  # Once it has caught up, records gather for so long between fetches.
    name: str
    topics: list[str]
    is_due_to_stop = False  # It may then leave the rest of a fetch, which will be fetched again.
    header_names: Collection[str] = ()  # those that it wants of its records
    # By name, the ids of the topics that it reads, as they were at its start. None for one that was missing.
    topic_ids: Mapping[str, str | None]

    @abstractmethod
    async def start(self, partitions: Collection[Partition], membership: Membership) -> dict[Partition, int]:
        """Take over the partitions, and return the offsets to read from. It may leave some out."""

    @abstractmethod
    async def handle(self, runs: Mapping[Partition, Run]) -> None:
        """Process one fetch. While nothing arrives, it is still called at each `Beat`."""

    @abstractmethod
    async def stop(self) -> None:
        """Make durable what can be, and forget the partitions."""

    @abstractmethod
    def offset_is_gone(self, partition: Partition, offset: int, held: range) -> int:
        """Return where to go on when the brokers lack `offset`, or raise a `WorkerError`."""

    def let_go(self) -> None:  # noqa: B027
        """The group has given it nothing, so it should free what it kept at its stop."""

    @property
    def is_waiting(self) -> bool:
        """Whether it has records that only time can release, so that it should be called more often."""
        return False

    def quickest_refill_ms(self, offset: int) -> float:
        """Return a time that is too short for one of its topics to be recreated and filled up to there."""
        return 200

    def full_partitions(self) -> Collection[Partition]:
        """Return the partitions that should not be fetched for now."""
        return ()
