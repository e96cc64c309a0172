"""Asks a cluster about its topics, its settings and this account's rights."""

import shlex
import time
from functools import cached_property
from typing import Any, NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigResource, NewTopic  # type: ignore[attr-defined]

from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.topics import TUNING, Wanted, choose_replication, with_topic_config
from thalweg.workers.kafka.clients.connection import Connection
from thalweg.workers.kafka.clients.reading import insist
from thalweg.workers.monitoring.logs import log

_REQUEST_SECONDS = 20
REFUSED_SETTINGS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)

Rights = frozenset[str] | None  # None if the brokers do not tell


class Copies(NamedTuple):
    """The replicas of a partition."""

    assigned: int
    in_sync: int
    has_leader: bool


class Found(NamedTuple):
    partitions: list[Copies]
    rights: Rights
    settings: dict[str, str]  # empty without the right to read them


class Survey(NamedTuple):
    found: list[tuple[Wanted, Found]]
    missing: list[Wanted]
    hidden: list[Wanted]  # The account has no right on them, so they may or may not exist.


class Inspector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin = connection.admin

    def survey(self, wanted: list[Wanted]) -> Survey:
        survey = Survey([], [], [])
        names = [topic.name for topic in wanted]
        settings = self._settings("topic", names)
        requests = self._admin.describe_topics(
            TopicCollection(names), include_authorized_operations=True, request_timeout=_REQUEST_SECONDS
        )
        for topic in wanted:
            try:
                described = requests[topic.name].result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    survey.missing.append(topic)
                elif error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    survey.hidden.append(topic)
                else:
                    raise WorkerError(f"cannot describe {topic.name}: {error.args[0].str()}") from None
                continue
            copies = [Copies(len(p.replicas), len(p.isr), p.leader is not None) for p in described.partitions]
            survey.found.append((topic, Found(copies, _rights(described), settings[topic.name])))
        return survey

    def group_rights(self, group: str) -> Rights:
        """A cluster that is new or has just restarted needs a moment to have a coordinator for the group."""
        deadline = time.monotonic() + _REQUEST_SECONDS
        while time.monotonic() < deadline:
            (request,) = self._admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=_REQUEST_SECONDS
            ).values()
            try:
                return _rights(request.result())
            except KafkaException as error:
                if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                    return frozenset()
            time.sleep(0.25)
        return None

    def may_be_reading(self, group: str, topic: str) -> bool:
        """Whether a member of the group has a partition of this topic, or may be about to get one."""

        def ask() -> Any:
            return self._admin.describe_consumer_groups([group], request_timeout=_REQUEST_SECONDS)[
                group
            ].result()

        described = insist(f"describe group {group}", ask)
        held = {place.topic for member in described.members for place in member.assignment.topic_partitions}
        return topic in held or bool(described.members and described.state != ConsumerGroupState.STABLE)

    @cached_property
    def broker_settings(self) -> dict[str, str]:
        """Empty without the right to read them."""
        brokers = [str(broker) for broker in self._connection.metadata.brokers][:1]
        return self._settings("broker", brokers)[brokers[0]] if brokers else {}

    @cached_property
    def broker_count(self) -> int:
        """A broker that is down is not listed, but still holds replicas."""
        metadata = self._connection.metadata
        partitions = (
            partition for topic in metadata.topics.values() for partition in topic.partitions.values()
        )
        return len(set(metadata.brokers).union(*(partition.replicas for partition in partitions)))

    def create(self, wanted: list[Wanted], *, rehearse: bool) -> dict[str, KafkaError]:
        """Return the refusals by topic. In a rehearsal the brokers only say what they would do."""
        refusals = self._create(wanted, rehearse, is_tuned=True)
        first = {name: error for name, error in refusals.items() if error.code() in REFUSED_SETTINGS}
        if first:
            again = self._create([topic for topic in wanted if topic.name in first], rehearse, is_tuned=False)
            refusals = {name: error for name, error in refusals.items() if name not in first} | again
            for name in [] if rehearse else sorted(first.keys() - again.keys()):
                words = "topic %s was created without Thalweg's tuning, which the brokers refused: %s"
                log.warning(words, name, first[name].str())
        return refusals

    def _create(self, wanted: list[Wanted], rehearse: bool, is_tuned: bool) -> dict[str, KafkaError]:
        factor = self._replication()[0]
        topics = [
            NewTopic(topic.name, topic.partitions, factor, config=self._settings_for(topic, is_tuned))
            for topic in wanted
        ]
        refusals = {}
        requests = self._admin.create_topics(topics, validate_only=rehearse, request_timeout=_REQUEST_SECONDS)
        for name, request in requests.items():
            try:
                request.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    refusals[name] = error.args[0]
        return refusals

    def creation_command(self, topic: Wanted) -> str:
        """What an administrator would run to make the topic as `create` does."""
        kafka, factor = self._connection.kafka, self._replication()[0]
        words = ["kafka-topics.sh --bootstrap-server", shlex.quote(",".join(kafka.addresses))]
        words += ["--command-config admin.properties"] if kafka.tls or kafka.sasl else []
        words += [f"--create --topic {topic.name} --partitions {topic.partitions}"]
        words += [f"--replication-factor {factor}"] if factor > 0 else []
        words += [f"--config {shlex.quote('='.join(item))}" for item in self._settings_for(topic).items()]
        return " ".join(words)

    def _settings_for(self, topic: Wanted, is_tuned: bool = True) -> dict[str, str]:
        ours = topic.settings | self._replication()[1]
        ours = {name: value for name, value in ours.items() if is_tuned or name not in TUNING}
        return with_topic_config(topic, ours, self._connection.kafka.topic_settings)

    def _replication(self) -> tuple[int, dict[str, str]]:
        configured = self._connection.kafka.replication_factor
        return choose_replication(configured, self.broker_count, self.broker_settings)

    def _settings(self, kind: str, names: list[str]) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(kind, name) for name in names]
        requests = self._admin.describe_configs(resources, request_timeout=_REQUEST_SECONDS)
        return {
            resource.name: {}
            if request.exception()
            else {name: entry.value for name, entry in request.result().items() if entry.value is not None}
            for resource, request in requests.items()
        }


def _rights(described: Any) -> Rights:
    operations = described.authorized_operations
    return frozenset(operation.name for operation in operations) if operations else None
