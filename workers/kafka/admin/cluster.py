"""Topic administration: creates a pipeline's topics, and checks that those in place can be used."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config, PipelineConfig, engine_settings, in_its_group
from thalweg.workers.engine.core.journal import NO_GROUP, Frame, Identity, decode_frame
from thalweg.workers.errors import RemediableError, SetupError, WorkerError
from thalweg.workers.kafka.admin import access, topic_rules
from thalweg.workers.kafka.admin.findings import refuse_errors
from thalweg.workers.kafka.admin.inspection import Inspector, Survey
from thalweg.workers.kafka.admin.topics import Wanted, producer_topics, trainer_topics, worker_topics
from thalweg.workers.kafka.clients.connection import Connection
from thalweg.workers.kafka.clients.reading import TopicReader, insist

_REQUEST_SECONDS = 30
_LAST_FEW = 20
_GLANCE_SECONDS = 2
# A running sequencer appends a frame every second.
_SIGN_OF_LIFE_SECONDS = 3


class TopicFacts(NamedTuple):
    id: str
    partitions: int


class Cluster:
    """Making one connects, or says why it cannot. Its calls block, so agents make them in a thread."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.connection = Connection(config.kafka)
        self.inspector = Inspector(self.connection)
        self._admin = self.connection.admin

    def prepare_inputs(self, pipeline: str) -> None:
        """Make sure that the topics which a producer needs exist."""
        self._ensure(producer_topics(self._config, pipeline))

    def prepare_training(self, pipeline: str) -> None:
        """Make sure that the trainer can use the topics which it needs."""
        self._ensure(trainer_topics(self._config, pipeline))

    def prepare_pipeline(self, pipeline: str) -> None:
        """Make sure that a worker can run the pipeline."""
        if not self.connection.is_embedded:
            refuse_errors(
                access.group_rights(self.inspector, in_its_group(self._config, pipeline).kafka.group)
            )
        existing = self._ensure(worker_topics(self._config, pipeline)).found
        self.refuse_second_group(pipeline, self.check_identity(pipeline))
        for topic, found in existing:
            refuse_errors(topic_rules.compaction(topic, found, self._config.pipelines[pipeline]))
            refuse_errors(topic_rules.partitions(topic, found))

    def check_identity(self, pipeline: str) -> Frame | None:
        """Refuse a change to what was fixed at the pipeline's creation. Return its latest frame, if any."""
        journal = self._config.topics(pipeline).journal
        with TopicReader(self._config.kafka) as reader:
            last = next(reader.read(journal, 0, reader.held(journal, 0)[-1:]), None)
        if last is None:
            return None
        try:
            frame = decode_frame(last.value())
        except StateError as error:
            problem = f"the last record of topic {journal}: {error}"
            raise RemediableError(problem, "Otherwise give the pipeline a new name") from None
        require_identity(pipeline, frame.identity, self._config.pipelines[pipeline])
        return frame

    def refuse_second_group(self, pipeline: str, last: Frame | None) -> None:
        """A pipeline may move to another group, once the first has stopped."""
        group = in_its_group(self._config, pipeline).kafka.group
        if last is None or last.writer is None or last.writer.group in (group, NO_GROUP):
            return
        time.sleep(_SIGN_OF_LIFE_SECONDS)
        latest = self.check_identity(pipeline)
        if latest is not None and latest != last and latest.writer == last.writer:
            raise second_group(pipeline, last.writer.group, group)

    def require_started(self, pipeline: str) -> None:
        """Make sure that a worker has run this pipeline, as it is configured here."""
        self.require_topic(pipeline, "journal", {"READ"})
        self.check_identity(pipeline)

    def require_topic(self, pipeline: str, use: str, rights: set[str]) -> int:
        """Return the number of partitions of a topic that a command needs, and does not create."""
        (topic,) = (topic for topic in worker_topics(self._config, pipeline) if topic.use == use)
        if not self.connection.is_embedded:
            survey = self.inspector.survey([topic._replace(rights=frozenset(rights))])
            refuse_errors(access.topic_rights(survey))
            if survey.missing:
                raise SetupError(
                    f"pipeline {pipeline} has never run here (no topic {topic.name}): start a worker. "
                    "If it has, the topic was lost: run `thalweg check`"
                )
        return self.describe([topic.name])[topic.name].partitions

    def describe(self, topics: list[str]) -> dict[str, TopicFacts]:
        """Ask until the brokers know the topics, since news of a new one takes a moment to spread."""
        if self.connection.is_embedded:
            known = self.connection.metadata.topics
            return {name: TopicFacts("", len(known[name].partitions)) for name in topics}

        def ask() -> dict[str, Any]:
            requests = self._admin.describe_topics(TopicCollection(topics), request_timeout=_REQUEST_SECONDS)
            return {name: request.result() for name, request in requests.items()}

        found = insist(f"describe {', '.join(topics)}", ask, final=())
        return {name: TopicFacts(str(item.topic_id), len(item.partitions)) for name, item in found.items()}

    def existing(self, topics: list[str]) -> dict[str, TopicFacts]:
        """Like `find`, but it insists on an answer."""
        deadline = time.monotonic() + _REQUEST_SECONDS
        while (found := self.find(topics)) is None:
            if time.monotonic() > deadline:
                raise WorkerError(f"cannot describe {', '.join(topics)}: run `thalweg check`")
            time.sleep(0.2)
        return found

    def find(self, topics: list[str]) -> dict[str, TopicFacts] | None:
        """Ask once, and leave out the topics that do not exist. None means that no answer came."""
        if self.connection.is_embedded:
            return self.describe(topics)
        found = {}
        requests = self._admin.describe_topics(TopicCollection(topics), request_timeout=_GLANCE_SECONDS)
        for name, request in requests.items():
            if (error := request.exception()) is None:
                found[name] = TopicFacts(str(request.result().topic_id), len(request.result().partitions))
            elif error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                with suppress(KafkaException):  # The client asks one broker until it hears of another.
                    self._admin.list_topics(timeout=_GLANCE_SECONDS)
                return None
        return found

    def first_offsets(self, partitions: list[tuple[str, int]]) -> dict[tuple[str, int], int]:
        return {place: found.offset for place, found in self._offsets(partitions, "earliest")}

    def last_timestamps(
        self, partitions: list[tuple[str, int]], after: int
    ) -> dict[tuple[str, int], list[int]]:
        """Return those of the last few records, for the partitions that have any record stamped `after`."""
        found = {}
        for place, highest in self._offsets(partitions, "max_timestamp"):
            if highest.timestamp > after:
                with TopicReader(self._config.kafka) as reader:
                    last = reader.read(*place, reader.held(*place)[-_LAST_FEW:])
                    found[place] = [message.timestamp()[1] for message in last]
        return found

    def _offsets(self, partitions: list[tuple[str, int]], kind: str) -> list[tuple[tuple[str, int], Any]]:
        """Leave out the partitions for which no answer comes."""
        if self.connection.is_embedded or not partitions:
            return []
        asked = {TopicPartition(*partition): getattr(OffsetSpec, kind)() for partition in partitions}
        requests = self._admin.list_offsets(asked, request_timeout=_GLANCE_SECONDS).items()
        return [((at.topic, at.partition), done.result()) for at, done in requests if not done.exception()]

    def _ensure(self, wanted: list[Wanted]) -> Survey:
        """Create the topics that are missing, and refuse to go on without the rights to use them all."""
        if self.connection.is_embedded:
            return Survey([], [], [])
        survey = self.inspector.survey(wanted)
        refuse_errors(access.topic_rights(survey))
        if names := [topic.name for topic in survey.missing]:
            if not self._config.kafka.create_topics:
                raise RemediableError(
                    f"these topics are missing, and create_topics is false: {', '.join(names)}",
                    "Create them; `thalweg check` prints the commands",
                )
            refusals = self.inspector.create(survey.missing, rehearse=False)
            refuse_errors(access.refused_creations(self.inspector, survey.missing, refusals))
            self.describe(names)
            survey = self.inspector.survey(wanted)
            refuse_errors(access.topic_rights(survey))
        return survey


def second_group(pipeline: str, running: str, own: str) -> RemediableError:
    return RemediableError(
        f"pipeline {pipeline} is being run by group {running}, so group {own} cannot run it too",
        "Give all its workers the same group in [kafka], or stop the others first",
    )


def require_identity(pipeline: str, created: Identity, configured: PipelineConfig) -> None:
    if differences := created.differences(Identity.of(engine_settings(configured))):
        raise RemediableError(
            f"pipeline {pipeline} was created with {differences}, and that cannot change",
            "Restore the setting, or give the pipeline a new name"
            + (
                "; more shards need `thalweg backup` and `restore`"
                if created.shards < configured.shards
                else ""
            ),
        )
