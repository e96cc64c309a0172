"""Runs every check of `thalweg check`. Nothing is created, written or committed."""

import difflib
from collections.abc import Iterator

from thalweg.schemas.config.pipelines import Config, engine_settings, in_its_group
from thalweg.schemas.config.settings import input_uses
from thalweg.schemas.section import milliseconds
from thalweg.workers.errors import LostStateError, RemediableError, SetupError, WorkerError
from thalweg.workers.kafka.admin import access, topic_rules
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.admin.findings import Finding
from thalweg.workers.kafka.admin.inspection import Found, Survey
from thalweg.workers.kafka.admin.topics import (
    STATE_USES,
    Wanted,
    trainer_group,
    trainer_topics,
    worker_topics,
)
from thalweg.workers.kafka.clients.output_format import incompatible_outputs
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.clients.registry import check_registry
from thalweg.workers.kafka.learner.stored_shard import StoredShard
from thalweg.workers.kafka.remote.input_check import InputCheck
from thalweg.workers.kafka.remote.sampling import Sampler
from thalweg.workers.kafka.sequencer.input_offsets import refuse_lost_journal

_LEVELS = ("error", "warning", "note")


def check_cluster(config: Config) -> list[Finding]:
    """Return the findings, the gravest first."""
    findings = []
    if config.schema_registry is not None and (problem := check_registry(config.schema_registry)):
        remedy = "Start the registry, or correct the url, account or certificates in [schema_registry]"
        findings.append(Finding("error", "connection", None, problem, remedy))
    for topic in [] if findings else incompatible_outputs(config):
        problem = f"the Schema Registry has a schema for topic {topic} that the outputs' is incompatible with"
        remedy = "Delete that subject's schemas, or give the output another topic"
        findings.append(Finding("error", "topics", topic, problem, remedy))
    try:
        for finding in _Preflight(config).findings():
            if finding not in findings:  # The worker and the trainer share some topics.
                findings.append(finding)
    except RemediableError as error:
        findings.append(Finding("error", "connection", None, error.problem, error.remedy))
    except WorkerError as error:
        remedy = "Check again once all brokers answer"
        findings.append(Finding("error", "connection", None, f"the check was cut short: {error}", remedy))
    return sorted(findings, key=lambda finding: _LEVELS.index(finding.level))


def _is_readable(found: Found) -> bool:
    has_leaders = all(copies.has_leader for copies in found.partitions)
    return has_leaders and (found.rights is None or "READ" in found.rights)


class _Preflight:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._cluster = Cluster(config)
        self._inspector = self._cluster.inspector

    def findings(self) -> Iterator[Finding]:
        yield from self._connection()
        for name, pipeline in self._config.pipelines.items():
            config = in_its_group(self._config, name)
            group_findings = list(access.group_rights(self._inspector, config.kafka.group))
            yield from group_findings
            survey = self._inspector.survey(worker_topics(self._config, name))
            yield from access.topic_rights(survey)
            yield from self._missing(name, survey.missing)
            yield from self._existing(name, survey.found)
            if not group_findings and not self._cluster.connection.unreachable_brokers:
                yield from self._state(name, survey)
                yield from self._records(name, survey)
            if pipeline.training is not None:
                yield from self._trainer(name)

    def _connection(self) -> Iterator[Finding]:
        kafka = self._config.kafka
        for error in self._cluster.connection.unreachable_brokers:
            yield Finding("error", "connection", None, error.problem, error.remedy)
        if kafka.sasl is not None and kafka.tls is None:
            secret = "token" if kafka.sasl.uses_tokens else "password"
            exposed = "the events" if "SCRAM" in kafka.sasl.mechanism else f"the {secret} and the events"
            problem = f"SASL without TLS sends {exposed} unencrypted"
            remedy = "Use a SASL_SSL listener, and add [kafka.tls]"
            yield Finding("warning", "connection", None, problem, remedy)
        if kafka.sasl is not None and (kafka.sasl.token_url or "").lower().startswith("http:"):
            problem = "token_url sends the client secret unencrypted"
            yield Finding("warning", "connection", None, problem, "Give one that starts with https://")
        least, most = (
            self._inspector.broker_settings.get(f"group.{end}.session.timeout.ms") for end in ("min", "max")
        )
        if least and most and not int(least) <= milliseconds(kafka.session_timeout) <= int(most):
            problem = f'the brokers refuse session_timeout = "{kafka.session_timeout}"'
            yield Finding("error", "connection", None, problem, f'Set it between "{least}ms" and "{most}ms"')

    def _trainer(self, pipeline: str) -> Iterator[Finding]:
        survey = self._inspector.survey(trainer_topics(self._config, pipeline))
        group = access.group_rights(self._inspector, trainer_group(self._config))
        for finding in (*group, *access.topic_rights(survey)):
            remedy = f"{finding.remedy}, unless the trainer has an account of its own"
            yield finding._replace(
                level="warning", problem=f"for the trainer, {finding.problem}", remedy=remedy
            )
        yield from self._missing(pipeline, survey.missing)
        yield from self._existing(pipeline, survey.found)

    def _missing(self, pipeline: str, missing: list[Wanted]) -> Iterator[Finding]:
        creates = self._config.kafka.create_topics
        refusals = self._inspector.create(missing, rehearse=True) if creates and missing else {}
        yield from access.refused_creations(self._inspector, missing, refusals)
        settings = self._config.pipelines[pipeline]
        for topic in missing:
            problem = f"topic {topic.name} is missing"
            remedy = f"create it with {self._inspector.creation_command(topic)}"
            # Whoever names an input topic expects it to be there, so its absence suggests a typing error.
            is_named = topic.use in input_uses(settings) and getattr(settings.topics, topic.use)
            if is_named:
                near = difflib.get_close_matches(topic.name, self._cluster.connection.metadata.topics, 1, 0.8)
                remedy = (
                    f"correct topics.{topic.use}{f' (did you mean {near[0]}?)' if near else ''}, or {remedy}"
                )
            remedy = remedy[0].upper() + remedy[1:]
            if not creates:
                yield topic.error("topics", f"{problem}, and create_topics is false", remedy)
            elif is_named:
                yield topic.warning("topics", f"{problem}, so nothing writes to it", remedy)
            elif topic.name not in refusals:
                yield Finding("note", "topics", topic.name, problem, "Thalweg creates it at its first start")

    def _existing(self, pipeline: str, topics: list[tuple[Wanted, Found]]) -> Iterator[Finding]:
        settings = self._config.pipelines[pipeline]
        for topic, found in topics:
            if not found.settings:
                problem = f"the compaction, retention and message size of topic {topic.name} were not checked"
                yield topic.warning("rights", problem, "Grant the account DESCRIBE_CONFIGS on it")
            yield from topic_rules.partitions(topic, found)
            yield from topic_rules.compaction(topic, found, settings)
            yield from topic_rules.segments(topic, found)
            yield from topic_rules.retention(topic, found, settings)
            yield from topic_rules.message_size(topic, found, settings)
            yield from topic_rules.replication(topic, found, self._inspector.broker_count)

    def _state(self, pipeline: str, survey: Survey) -> Iterator[Finding]:
        """Read what a worker would, unless another finding says why that cannot be done."""
        readable = {
            topic.use: topic
            for topic, found in survey.found
            if _is_readable(found) and len(found.partitions) >= topic.partitions
        }
        if "journal" in readable:
            try:
                self._cluster.refuse_second_group(pipeline, self._cluster.check_identity(pipeline))
            except RemediableError as error:
                yield readable["journal"].error("topics", error.problem, error.remedy)
                return
        if {*readable, *(topic.use for topic in survey.missing)} >= set(STATE_USES):
            inputs = input_uses(self._config.pipelines[pipeline])
            yield from self._snapshots(pipeline, [readable[use].name for use in inputs if use in readable])

    def _records(self, pipeline: str, survey: Survey) -> Iterator[Finding]:
        settings = engine_settings(self._config.pipelines[pipeline])
        try:
            sampler = Sampler(in_its_group(self._config, pipeline))
            samples = {
                topic.use: (topic.name, sampler.latest(topic.name, len(found.partitions), topic.use))
                for topic, found in survey.found
                if topic.use in settings.kind.inputs and _is_readable(found)
            }
        except (WorkerError, SetupError) as error:
            problem = f"the latest records of pipeline {pipeline} were not checked: {error}"
            yield Finding("warning", "records", None, problem, "Check again once they can be read")
            return
        yield from InputCheck(settings, sampler.schemas).findings(samples)

    def _snapshots(self, pipeline: str, inputs: list[str]) -> Iterator[Finding]:
        topics = self._config.topics(pipeline)
        facts = self._cluster.existing([topics.journal, topics.snapshots])
        journal_id = facts[topics.journal].id if topics.journal in facts else None
        with TopicReader(in_its_group(self._config, pipeline).kafka) as reader:
            for number in range(self._config.pipelines[pipeline].shards):
                problems: list[str] = []
                remedy = (
                    "A worker would start from an older one, or from the journal, and then write a new one"
                )
                try:
                    has_state = StoredShard(reader, topics, number, facts).load(pipeline, problems.append)
                    if inputs and not has_state:
                        refuse_lost_journal(reader.committed_note(inputs[0], 0), topics.journal, journal_id)
                except LostStateError as error:
                    problems, remedy = [error.problem], error.REMEDY
                yield from (
                    Finding("error", "state", topics.snapshots, text, remedy) for text in problems[:1]
                )
