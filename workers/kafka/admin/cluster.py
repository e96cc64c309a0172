"""Topic administration: creates a pipeline's topics, and checks that those in place can be used."""

from typing import Any, NamedTuple

from confluent_kafka import TopicCollection

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import Config, PipelineConfig, engine_settings
from thalweg.workers.engine.core.journal import Identity, decode_frame
from thalweg.workers.errors import RemediableError, SetupError
from thalweg.workers.kafka.admin import access, topic_rules
from thalweg.workers.kafka.admin.findings import refuse_errors
from thalweg.workers.kafka.admin.inspection import Inspector, Survey
from thalweg.workers.kafka.admin.topics import Wanted, producer_topics, trainer_topics, worker_topics
from thalweg.workers.kafka.clients.connection import Connection
from thalweg.workers.kafka.clients.reading import TopicReader, insist

_REQUEST_SECONDS = 30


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
            refuse_errors(access.group_rights(self.inspector, self._config.kafka.group))
        existing = self._ensure(worker_topics(self._config, pipeline)).found
        self.check_identity(pipeline)
        for topic, found in existing:
            refuse_errors(topic_rules.compaction(topic, found, self._config.pipelines[pipeline]))
            refuse_errors(topic_rules.partitions(topic, found))

    def check_identity(self, pipeline: str) -> None:
        """Refuse a configuration that changes what was fixed when the pipeline was created."""
        journal = self._config.topics(pipeline).journal
        with TopicReader(self._config.kafka) as reader:
            last = next(reader.read(journal, 0, reader.held(journal, 0)[-1:]), None)
        if last is not None:
            try:
                created = decode_frame(last.value()).identity
            except StateError as error:
                problem = f"the last record of topic {journal}: {error}"
                raise RemediableError(problem, "Otherwise give the pipeline a new name") from None
            require_identity(pipeline, created, self._config.pipelines[pipeline])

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
                    f"pipeline {pipeline} has never run here (no topic {topic.name}): start a worker"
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


def require_identity(pipeline: str, created: Identity, configured: PipelineConfig) -> None:
    if differences := created.differences(Identity.of(engine_settings(configured))):
        raise RemediableError(
            f"pipeline {pipeline} was created with {differences}, and that cannot change",
            "Restore the setting, or give the pipeline a new name",
        )
