"""The consumer group's offsets on a pipeline's input topics.

An offset is committed once the learners have delivered the outputs of the records before it, so the
group's lag is the pipeline's lag. The commit's note says how far the journal is ahead of that, which
is where a sequencer resumes.
"""

from collections import deque
from typing import NamedTuple

import msgspec

from thalweg.workers.engine.core.journal import Source
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.group.stage import Commit, Membership, Partition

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
    def __init__(self, journal: str, journal_id: str, sources: list[Source], membership: Membership) -> None:
        self.is_new = True  # no sequencer has ever committed for this journal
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

    async def load(self) -> list[int]:
        """Return where to read each source. One that is new to the group is read from its beginning."""
        committed = await self._membership.committed(self._partitions)
        positions = []
        for source, partition in zip(self._sources, self._partitions, strict=True):
            commit = committed.get(partition)
            note = None if commit is None else _read_note(commit.note)
            if commit is None or (
                note and (note.topic_id != source.topic_id or note.journal != self._journal)
            ):
                commit, note = Commit((await self._membership.log_range(partition)).start), None
            if note is not None and note.journal_id != self._journal_id:
                raise WorkerError(
                    f"topic {self._journal} was deleted and created again, so what the pipeline learned is "
                    "lost. To start afresh, give the pipeline a new name or use a new group"
                )
            self.is_new &= note is None
            self._done.append(commit.offset)
            positions.append(commit.offset if note is None else note.journaled)
        return positions

    def note_frame(self, shard: int, offset: int) -> None:
        self._frames[self._journal, shard] = offset + 1

    async def commit(self, journaled: list[int]) -> None:
        """Everything before the offsets `journaled` must have been delivered to the journal."""
        if journaled != self._journaled:
            self._journaled = journaled
            if len(self._marks) == _MAX_MARKS:
                self._marks.pop()
            self._marks.append(_Mark(dict(self._frames), journaled))
        if self._marks:
            learned = await self._membership.committed(list(self._frames))
            while self._marks and all(
                shard in learned and learned[shard].offset >= end
                for shard, end in self._marks[0].frames.items()
            ):
                self._done = self._marks.popleft().offsets
        offsets = {
            partition: Commit(done, self._write_note(source, position))
            for source, partition, done, position in zip(
                self._sources, self._partitions, self._done, journaled, strict=True
            )
        }
        if offsets != self._committed and await self._membership.commit(offsets):
            self._committed = offsets

    def _write_note(self, source: Source, journaled: int) -> str:
        return msgspec.json.encode(
            _Note(1, self._journal, self._journal_id, source.topic_id, journaled)
        ).decode()


def _read_note(text: str) -> _Note | None:
    try:
        return msgspec.json.decode(text, type=_Note)
    except msgspec.DecodeError:
        return None  # Someone else committed this offset, to skip ahead for instance.
