"""What a pipeline has stored in Kafka, as `thalweg record` and `thalweg model` read it."""

from collections.abc import Iterator
from importlib.metadata import version

from thalweg.models.core.state import StateError, UnknownModelError
from thalweg.schemas.config.pipelines import Config, in_its_group
from thalweg.schemas.config.settings import output_uses
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import SetupError, WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.topics import input_roles
from thalweg.workers.kafka.clients.output_format import OutputReader
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots
from thalweg.workers.kafka.learner.stored_shard import StoredShard
from thalweg.workers.replay import recording
from thalweg.workers.replay.verification import Digests

_DIGESTS_PER_ENTRY = 50_000


class StoredPipeline:
    def __init__(self, config: Config, pipeline: str) -> None:
        self._config = in_its_group(config, pipeline)
        self._name = pipeline
        self._settings = config.pipelines[pipeline]
        self._topics = config.topics(pipeline)
        self._cluster = Cluster(config)
        self._cluster.require_started(pipeline)

    def engine(self, shard: int) -> Engine:
        """Return a shard as of its newest valid snapshot."""
        with TopicReader(self._config.kafka) as reader:
            snapshots = ShardSnapshots(reader.table(self._topics.snapshots, shard), shard)
        problem = "it has no snapshot yet, or has lost it: `thalweg check` tells which"
        for offset in snapshots.offsets():
            try:
                return Engine.restore(snapshots.read(offset)[1])
            except StateError as error:
                problem = f"its snapshot is unusable: {error}"
                if isinstance(error, UnknownModelError):
                    break
        raise SetupError(f"{self._name} shard {shard}: {problem}")

    def recording_entries(self) -> Iterator[recording.Entry]:
        """Yield as much of the journal as can be replayed, up to its present end."""
        journal, shards = self._topics.journal, self._settings.shards
        inputs = self._cluster.describe(list(input_roles(self._config, self._name)))
        with TopicReader(self._config.kafka) as reader:
            done = {
                f"{topic}:{partition}": reader.committed(topic, partition)
                for topic, facts in inputs.items()
                for partition in range(facts.partitions)
            }
            yield recording.Header(self._name, version("thalweg"), shards, self._settings.quarantine, done)
            facts = self._cluster.existing([journal, self._topics.snapshots])
            for shard in range(shards):
                stored = StoredShard(reader, self._topics, shard, facts)
                # Kafka forgets the offsets of a group that has been idle, but a snapshot says as much.
                published_before = reader.committed(journal, shard) or max(
                    stored.snapshots.offsets(), default=0
                )
                start, parts = (0, {}) if stored.begins_with_pipeline() else self._oldest_start(stored, shard)
                yield recording.ShardStart(shard, start, published_before)
                yield from (recording.Part(name, data) for name, data in parts.items())
                for message in reader.read(journal, shard, range(start, reader.held(journal, shard).stop)):
                    if _was_applied(data := message.value() or b"", facts[journal].id):
                        yield recording.JournalFrame(message.offset() or 0, data)
        yield from map(recording.Published, self.published_digests())

    def published_digests(self) -> Iterator[bytes]:
        digests = Digests()
        uses = {getattr(self._topics, use): use for use in output_uses(self._settings)}
        # The journal may reach back to settings that published there, and have since left the configuration.
        for optional in ("challenger_predictions", "label_requests"):
            if (topic := getattr(self._topics, optional)) in self._cluster.connection.metadata.topics:
                uses[topic] = optional
        with TopicReader(self._config.kafka) as reader:
            for topic, facts in self._cluster.describe(list(uses)).items():
                to_json = OutputReader(self._config, self._name, uses[topic]).to_json
                for partition in range(facts.partitions):
                    for message in reader.read(topic, partition):
                        digests.add_record(to_json(message.value()))
                        if len(digests) == _DIGESTS_PER_ENTRY:
                            yield digests.to_bytes()
                            digests = Digests()
        yield digests.to_bytes()

    def _oldest_start(self, stored: StoredShard, shard: int) -> tuple[int, dict[str, bytes]]:
        snapshots, held = stored.snapshots, stored.held
        for offset in reversed(snapshots.offsets()):
            if offset >= held.start:
                try:
                    return offset, dict(snapshots.read(offset)[1])
                except StateError:
                    continue
        raise WorkerError(
            f"{self._name} shard {shard}: the journal starts at offset {held.start}, and there is no usable "
            "snapshot from then on to start a recording from"
        )


def _was_applied(data: bytes, journal_id: str) -> bool:
    try:
        return decode_frame(data).belongs_to(journal_id)
    except StateError:
        return True  # The replay says what is wrong with it.
