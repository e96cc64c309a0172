"""Whether the topics are there, and whether this account may use them."""

from collections.abc import Iterator, Mapping

from confluent_kafka import KafkaError

from thalweg.workers.kafka.admin.findings import Finding
from thalweg.workers.kafka.admin.inspection import REFUSED_SETTINGS, Inspector, Survey
from thalweg.workers.kafka.admin.topics import Wanted


def topic_rights(survey: Survey) -> Iterator[Finding]:
    for topic in survey.hidden:
        problem = f"this account has no rights on topic {topic.name}, and cannot tell if it exists"
        yield topic.error("rights", problem, _grant(topic.rights or {"WRITE"}, "topic"))
    for topic, found in survey.found:
        if found.rights is not None and (lacking := topic.rights - found.rights):
            problem = f"this account may not {' or '.join(sorted(lacking)).lower()} topic {topic.name}"
            yield topic.error("rights", problem, _grant(lacking, "topic"))


def group_rights(inspector: Inspector, group: str) -> Iterator[Finding]:
    rights = inspector.group_rights(group)
    if rights is None:
        problem = f"the brokers did not say whether this account may join consumer group {group}"
        yield Finding(
            "warning", "rights", None, problem, "Make sure that all are up, and that it has READ there"
        )
    elif "READ" not in rights:
        remedy = f"{_grant({'READ'}, 'group')}, or set group in [kafka] to one that it may use"
        yield Finding("error", "rights", None, f"this account may not join consumer group {group}", remedy)


def refused_creations(
    inspector: Inspector, missing: list[Wanted], refusals: Mapping[str, KafkaError]
) -> Iterator[Finding]:
    for topic in missing:
        if (refusal := refusals.get(topic.name)) is None:
            continue
        problem = f"topic {topic.name} is missing, and cannot be created: {refusal.str().rstrip('.')}"
        command = inspector.creation_command(topic)
        if refusal.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
            remedy = f"{_grant({'CREATE'}, 'topic')}, or have it created with {command}"
            yield topic.error("rights", problem, remedy)
        elif refusal.code() == KafkaError.INVALID_REPLICATION_FACTOR:
            remedy = "Set replication_factor in [kafka] to at most the number of brokers"
            yield topic.error("replication", problem, remedy)
        elif refusal.code() in REFUSED_SETTINGS:
            remedy = 'Give that setting another value in topic_config in [kafka], or "" to leave it out'
            yield topic.error("topics", problem, f"{remedy}. Or create it yourself, like {command}")
        else:
            yield topic.error("topics", problem, f"Create it with {command}")


def _grant(rights: set[str] | frozenset[str], resource: str) -> str:
    return f"Grant the account {' and '.join(sorted(rights))} on that {resource}"
