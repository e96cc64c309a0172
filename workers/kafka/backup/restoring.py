"""Writes a backup into a pipeline's journal and snapshots, from which the next worker starts as usual."""

import time
from collections.abc import Iterator

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config, engine_settings, in_its_group
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.journal import NO_GROUP, Frame, Identity, Writer, encode_frame
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import LostStateError, SetupError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import worker_topics
from thalweg.workers.kafka.backup.file import PipelineBackup, ShardBackup
from thalweg.workers.kafka.backup.growing import with_shards
from thalweg.workers.kafka.backup.placing import Placer, Reach
from thalweg.workers.kafka.clients.output_format import as_json, output_encoders
from thalweg.workers.kafka.clients.publisher import Publisher
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.shard import kafka_keys
from thalweg.workers.kafka.learner.stored_shard import StoredShard


class Restoration:
    """Making one checks the backup, and `inspect` the cluster. Only `write` changes anything."""

    def __init__(self, config: Config, name: str, backup: PipelineBackup) -> None:
        self._config, self._name, self._backup = in_its_group(config, name), name, backup
        self._topics = config.topics(name)
        self._clocks = []
        configured = Identity.of(engine_settings(config.pipelines[name]))
        self._unpublished: list[Outputs] = []
        if configured.shards != len(backup.shards):
            self._grow(configured.shards)
        for shard in self._backup.shards:
            engine = Engine.restore(shard.parts())
            self._identity = Identity.of(engine.settings)
            if differences := self._identity.differences(configured):
                raise SetupError(f"the backup has {differences}, which cannot change: set that for {name}")
            self._clocks.append(max([engine.now, *(frame.now for frame in shard.tail())]))
        self._living: set[int] = set()  # the shards that a worker could load as they are

    def _grow(self, count: int) -> None:
        before, name = len(self._backup.shards), self._name
        if count % before:
            raise SetupError(
                f"the backup has shards = {before}, which can only be multiplied: set {before}, "
                f"{2 * before} or another multiple for {name}, not {count}"
            )
        try:
            quarantine = self._config.pipelines[name].quarantine
            self._backup, self._unpublished = with_shards(self._backup, count, quarantine)
        except StateError:
            raise
        except ValueError as error:
            raise SetupError(f"{name} cannot have {count} shards: {error}") from None

    def inspect(self, cluster: Cluster) -> None:
        name, topics, kafka = self._name, self._topics, self._config.kafka
        facts = cluster.existing([topics.journal, topics.snapshots])
        # The topics may still be those of fewer shards.
        shards = self._backup.shards[: min((it.partitions for it in facts.values()), default=None)]
        with TopicReader(kafka) as reader:
            for shard in shards:
                try:
                    if StoredShard(reader, topics, shard.number, facts).load(name, lambda _: None):
                        self._living.add(shard.number)
                except LostStateError:
                    continue
        if len(self._living) == len(shards):
            raise SetupError(
                f"pipeline {name} is alive here, and a restore would discard what it has learned. Restore "
                f"under another name, or take a backup of it, stop its workers and delete the topics "
                f"{topics.journal} and {topics.snapshots}"
            )
        # The group lists a worker that was killed until its session ends.
        deadline = time.monotonic() + milliseconds(kafka.session_timeout) / 1000 + 2
        while cluster.inspector.may_be_reading(kafka.group, topics.journal):
            if time.monotonic() > deadline:
                raise SetupError(
                    f"workers of group {kafka.group} are running pipeline {name}: stop them first"
                )
            time.sleep(0.5)

    def write(self, cluster: Cluster) -> tuple[bool, list[str]]:
        """Return whether the journal still has everything since the backup, and notes for the user."""
        cluster.prepare_pipeline(self._name)
        facts = cluster.describe([topic.name for topic in worker_topics(self._config, self._name)])
        journal_id = facts[self._topics.journal].id
        is_same_journal = journal_id == self._backup.journal_id
        publisher = Publisher(self._config.kafka, gapless=True)
        with TopicReader(self._config.kafka) as reader:
            stored = {
                shard.number: StoredShard(reader, self._topics, shard.number, facts)
                for shard in self._backup.shards
                if not (is_same_journal and shard.number in self._living)
            }
            starts = {number: self._backup.shards[number].offset for number in stored}
            rewound = [
                number
                for number, start in starts.items()
                if not (is_same_journal and stored[number].held.start <= start <= stored[number].held.stop)
            ]
            placer = Placer(self._config, self._name, facts, reader)
            reaches = placer.place(self._backup, self._clocks) if rewound else []
        self._publish(publisher)
        # Frames first: a restore that is cut short then leaves no shard that looks new, and can be run again.
        for shard in self._backup.shards if rewound else ():
            frames = [Frame(self._identity, 0)]
            if shard.number in rewound:
                starts[shard.number] = stored[shard.number].held.stop
                frames += self._frames(shard, reaches[shard.number])
            for frame in frames:
                frame.writer = Writer(NO_GROUP, journal_id)
                publisher.send_now(self._topics.journal, encode_frame(frame), None, partition=shard.number)
        publisher.flush_now()
        for number, start in starts.items():
            parts, clock = self._backup.shards[number].parts(), self._clocks[number]
            for entries in stored[number].snapshots.replacement(start, journal_id, clock, parts):
                for key, value in entries.items():
                    publisher.send_now(
                        self._topics.snapshots, None if value is None else bytes(value), key, partition=number
                    )
                publisher.flush_now()
        return not rewound, placer.notes

    def _publish(self, publisher: Publisher) -> None:
        encoders = output_encoders(self._config, self._name) if self._unpublished else as_json
        for use, events in (item for outputs in self._unpublished for item in outputs.by_use()):
            for key, event in zip(kafka_keys(use, events), events, strict=True):
                publisher.send_now(getattr(self._topics, use), encoders(use)(event), key)

    def _frames(self, shard: ShardBackup, reach: Reach) -> Iterator[Frame]:
        slack = {}
        for frame in shard.tail():
            slack = frame.slack
            yield frame
        # Nothing could arrive from the backup's clock on, which the sequencer learns from `heard_at`.
        yield Frame(self._identity, 0, heard_at=self._clocks[shard.number], slack=slack, reached=reach)
