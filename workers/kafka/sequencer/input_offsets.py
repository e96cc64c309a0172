"""The consumer group's offsets on a pipeline's input topics.

An offset is committed once the learners have delivered the outputs of the records before it, so the
group's lag is the pipeline's lag. The commit's note says how far the journal is ahead of that, which
is where a sequencer resumes. Without such a note it resumes from the pipeline's own state.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from thalweg.workers.engine.core.journal import Source
from thalweg.workers.errors import LostStateError
from thalweg.workers.kafka.group.stage import Commit, Membership, Partition
from thalweg.workers.kafka.sequencer.resuming import OwnState

_MAX_MARKS = 3600


class _Note(msgspec.Struct):
    format: int
    journal: str
    journal_id: str
    topic_id: str
    journaled: int


class _Mark(NamedTuple):
    """Once the journal is committed up to `frames`, the inputs are done up to `offsets`."""

    frames: dict[Partition, int]
    offsets: list[int]


class InputOffsets:
    def __init__(
        self, journal: str, journal_id: str, shards: int, sources: list[Source], membership: Membership
    ) -> None:
        self.is_new = True  # no sequencer has ever finished its start
        # By shard, when the last frame whose outputs have been delivered was sequenced.
        self._published: dict[Partition, int] = {}
        self._started_at = time.time_ns() // 1_000_000
        self._shards = [(journal, shard) for shard in range(shards)]
        self._journal = journal
        self._journal_id = journal_id
        self._sources = sources
        self._partitions = [(source.topic, source.partition) for source in sources]
        self._membership = membership
        self._frames: dict[Partition, int] = {}
        self._marks: deque[_Mark] = deque()
        self._done: list[int] = []
        self._journaled: list[int] = []
        self._committed: dict[Partition, Commit] = {}

    async def load(
        self, read_state: Callable[[], OwnState], notes_are_current: bool, counts: Counter[str]
    ) -> list[int]:
        """Return where to read each source. The notes are not current if another group has run since."""
        committed = await self._membership.committed(self._partitions)
        positions = []
        state: OwnState | None = None
        for source, partition in zip(self._sources, self._partitions, strict=True):
            commit = committed.get(partition)
            note = None if commit is None else _read_note(commit.note)
            if commit and note and notes_are_current and note == self._note(source, note.journaled):
                self.is_new = False
                self._done.append(commit.offset)
                positions.append(note.journaled)
                continue
            if state is None:
                state = await asyncio.to_thread(read_state)
            if commit and not state.has_snapshots:
                refuse_lost_journal(commit.note, self._journal, self._journal_id)
            self.is_new &= not state.has_read
            held = await self._membership.log_range(partition)
            positions.append(
                state.resume(source, held, commit.offset if commit and not note else None, counts)
            )
            self._done.append(min(positions[-1], commit.offset if commit and not note else held.start))
        await self._ask_learners()  # before the clock moves, lest it pass what they have not published
        return positions

    @property
    def published_up_to(self) -> int:
        return min(self._published.get(shard, self._started_at) for shard in self._shards)

    def note_frame(self, shard: int, offset: int) -> None:
        self._frames[self._journal, shard] = offset + 1

    async def commit(self, journaled: list[int]) -> bool:
        """Return whether the group took it. All before the offsets `journaled` must be in the journal."""
        if journaled != self._journaled and self._frames:
            self._journaled = journaled
            if len(self._marks) == _MAX_MARKS:
                self._marks.pop()
            self._marks.append(_Mark(dict(self._frames), journaled))
        learned = await self._ask_learners()
        while self._marks and all(
            shard in learned and learned[shard].offset >= end for shard, end in self._marks[0].frames.items()
        ):
            self._done = self._marks.popleft().offsets
        offsets = {
            partition: Commit(done, msgspec.json.encode(self._note(source, position)).decode())
            for source, partition, done, position in zip(
                self._sources, self._partitions, self._done, journaled, strict=True
            )
        }
        if offsets != self._committed and await self._membership.commit(offsets):
            self._committed = offsets
        return self._committed == offsets

    async def _ask_learners(self) -> Mapping[Partition, Commit]:
        learned = await self._membership.committed(self._shards)
        for shard, (_, note) in learned.items():
            if note.isdecimal() and int(note):
                self._published[shard] = max(int(note), self._published.get(shard, 0))
        return learned

    def _note(self, source: Source, journaled: int) -> _Note:
        return _Note(1, self._journal, self._journal_id, source.topic_id, journaled)


def refuse_lost_journal(note_text: str, journal: str, journal_id: str | None) -> None:
    """Where there is no snapshot, only the group's note tells a pipeline that was lost from a new one."""
    note = _read_note(note_text)
    if note and note.journal == journal and note.journal_id != journal_id:
        raise LostStateError(
            f"topic {journal} was deleted, and there is no snapshot, so what the pipeline learned is lost"
        )


def _read_note(text: str) -> _Note | None:
    try:
        return msgspec.json.decode(text, type=_Note)
    except msgspec.DecodeError:
        return None  # Someone else committed this offset, to skip ahead for instance.
