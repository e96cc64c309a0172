"""One shard as Kafka holds it, read without Faust: its snapshots, and the frames of its journal."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import TopicNames
from thalweg.workers.engine import saving
from thalweg.workers.engine.core.journal import Frame, decode_frame
from thalweg.workers.engine.core.partitions import InputPartitions
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import TopicFacts
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.recovery import is_beginning, missing_beginning, recover
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots, Snapshot


class StoredShard:
    """A topic that `facts` lacks counts as empty."""

    def __init__(
        self, reader: TopicReader, topics: TopicNames, number: int, facts: Mapping[str, TopicFacts]
    ) -> None:
        has_table, has_journal = (
            name in facts and number < facts[name].partitions for name in (topics.snapshots, topics.journal)
        )
        self.snapshots = ShardSnapshots(reader.table(topics.snapshots, number) if has_table else {}, number)
        # Asked after the snapshots, so that it reaches at least as far as they do.
        self.held = reader.held(topics.journal, number) if has_journal else range(0)
        self._reader, self._journal, self._number = reader, topics.journal, number
        self._journal_id = facts[topics.journal].id if has_journal else "missing"

    def load(self, pipeline: str, warn: Callable[[str], None]) -> bool:
        """Do what a worker would, and return whether there is any state. It may raise a `LostStateError`."""
        name = f"{pipeline} shard {self._number}"
        if recover(name, self.snapshots, self._journal_id, self.held, (), warn) is not None:
            return True
        if not self.begins_with_pipeline():
            raise missing_beginning(name)
        return bool(self.held)

    def begins_with_pipeline(self) -> bool:
        """Whether the journal alone gives the state."""
        first = next(self._frames(self.held[:1]), None)
        return self.held.start == 0 and (first is None or is_beginning(first, self._journal_id))

    def follows(self, snapshot: Snapshot) -> bool:
        return (
            snapshot.journal_id == self._journal_id and self.held.start <= snapshot.offset <= self.held.stop
        )

    def frames_after(self, snapshot: Snapshot | None) -> Iterator[Frame]:
        """Yield what a learner would apply next. That is nothing if the journal does not follow on."""
        if self.held.start == 0 if snapshot is None else self.follows(snapshot):
            frames = self._frames(range(0 if snapshot is None else snapshot.offset, self.held.stop))
            yield from (frame for frame in frames if frame.belongs_to(self._journal_id))

    def _frames(self, offsets: range) -> Iterator[Frame]:
        for message in self._reader.read(self._journal, self._number, offsets):
            try:
                yield decode_frame(message.value())
            except StateError as damage:
                raise WorkerError(f"topic {self._journal}, offset {message.offset()}: {damage}") from None

    def reach(self) -> InputPartitions:
        """Return how far its snapshot and its journal together have come in each input partition."""
        for offset in self.snapshots.offsets():
            with suppress(StateError):
                snapshot, parts = self.snapshots.read(offset)
                return reach_of(parts, self.frames_after(snapshot))
        return reach_of({}, self.frames_after(None))


def reach_of(parts: Mapping[str, bytes], frames: Iterator[Frame]) -> InputPartitions:
    partitions = InputPartitions([])
    if parts:
        with saving.reading(parts) as saved:
            partitions = InputPartitions(saved.partitions)
    for frame in frames:
        last = dict(zip(frame.records.sources, frame.records.offsets, strict=True))
        partitions.note_reached((frame.sources[source], offset + 1) for source, offset in last.items())
        partitions.note_reached(frame.reached)
    return partitions
