"""`thalweg check`. Its findings on connections and rights are tested with security."""

import re

from confluent_kafka.admin import NewTopic

from tests.support.apache_kafka import free_port
from tests.support.forked import Command
from tests.support.processes import wait_until
from thalweg.schemas import load_config
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.journal import Frame, Identity, encode_frame
from thalweg.workers.kafka.admin.cluster import Cluster


def check(deployment, status):
    result = Command("check", "-c", deployment.config_file, "--json").json(status)
    assert result["passed"] == (status == 0)
    assert all(finding["remedy"] for finding in result["findings"])
    return {
        (found["level"], found["check"], (found["topic"] or "").removeprefix(f"{deployment.name}.")): found
        for found in result["findings"]
    }


def add_settings(deployment, text):
    deployment.config_file.write_text(deployment.config_file.read_text() + text)


def topics_of(deployment):
    return {name for name in deployment.admin.list_topics(timeout=30).topics if deployment.name in name}


def test_it_creates_nothing_and_passes_the_topics_that_thalweg_creates(deployment):
    deployment.configure(label_wait="30d", journal_retention="30d")
    findings = check(deployment, 0)
    assert {level for level, _, _ in findings} == {"note"}, findings
    assert not topics_of(deployment)

    Cluster(load_config(deployment.config_file)).prepare_pipeline(deployment.name)
    assert (
        Command("check", "-c", deployment.config_file).wait().stdout
        == "The check passed (errors: 0, warnings: 0).\n"
    )
    assert deployment.name not in [
        group.group_id for group in deployment.admin.list_consumer_groups().result().valid
    ]


def test_the_commands_that_it_prints_for_missing_topics_cure_them(deployment):
    deployment.configure("create_topics = false", key_field="k", shards=3)
    add_settings(deployment, "training = {}")
    found = check(deployment, 2)
    assert {("error", "topics", use) for use in ("features", "examples", "jobs", "snapshots")} < set(found)

    for finding in found.values():
        name, count = re.search(r"--topic (\S+) --partitions (\d+)", finding["remedy"]).groups()
        settings = dict(re.findall(r"--config (\S+)=(\S+)", finding["remedy"]))
        deployment.admin.create_topics([NewTopic(name, int(count), config=settings)])[name].result()
    wait_until(lambda: len(topics_of(deployment)) == len(found), "the topics")
    assert check(deployment, 0) == {}


def test_each_wrong_setting_of_a_topic_is_found_with_its_remedy(deployment):
    deployment.configure(key_field="k", shards=2)
    deployment.create("features", **{"retention.ms": "3600000", "max.message.bytes": "5000000"})
    deployment.create("labels", **{"cleanup.policy": "compact"})
    deployment.create("control", **{"retention.ms": "60000"})
    deployment.create("predictions", **{"max.message.bytes": "100000"})
    deployment.create("drift", **{"retention.ms": "60000"})
    deployment.create("dead-letters", **{"cleanup.policy": "compact,delete"})
    deployment.create("journal", 1, **{"retention.bytes": "1000000"})
    deployment.create("snapshots", 2, **{"max.message.bytes": "500000"})
    found = check(deployment, 2)

    expected = {
        ("error", "retention", "features"): "set retention.ms=21600000, or shorten label_wait",
        ("warning", "message_size", "features"): "keep below",
        ("warning", "compaction", "labels"): "cleanup.policy=delete",
        ("error", "message_size", "predictions"): "max.message.bytes=1048588",
        ("error", "compaction", "dead-letters"): "cleanup.policy=delete",
        ("error", "topics", "journal"): "one partition for each shard",
        ("error", "retention", "journal"): "retention.bytes=-1",
        ("error", "compaction", "snapshots"): "cleanup.policy=compact",
        ("warning", "compaction", "snapshots"): "segment.bytes",
        ("error", "message_size", "snapshots"): "max.message.bytes=1048588",
    }
    assert set(found) == set(expected)
    assert all(words in found[key]["remedy"] for key, words in expected.items())
    assert 'for 1h, less than label_wait = "6h"' in found["error", "retention", "features"]["problem"]


def test_retention_is_held_against_the_waits_of_each_family(deployment):
    for use in ("outcomes", "answers", "features", "journal"):
        deployment.create(use, **{"retention.ms": "7200000"})

    def retention(settings, status):
        deployment.configure()
        add_settings(deployment, settings)
        return {(level, use) for level, kind, use in check(deployment, status) if kind == "retention"}

    bandit = 'model = "omega-ucb"\nbudget = 1\narms = { a = { max_cost = 1 } }\n'
    assert retention("", 2) == {("error", "features"), ("error", "journal")}
    assert retention(bandit, 0) == {("warning", "journal")}
    longer = f'{bandit}journal_retention = "2h"\nspending = {{ outcome_wait = "3h" }}'
    assert retention(longer, 2) == {("error", "outcomes"), ("warning", "journal")}
    ufodt = 'model = "ufodt"\ncosts = { a = 1 }\nlabel_wait = "1h"\nacquisition = { answer_wait = "3h" }'
    assert retention(ufodt, 2) == {("error", "answers"), ("warning", "journal")}
    assert retention('model = "none"\njournal_retention = "2h"', 0) == set()


def test_settings_that_the_cluster_would_refuse_are_found(deployment):
    deployment.create("departures")
    deployment.create("journal")
    deployment.send("journal", encode_frame(Frame(Identity.of(EngineSettings(model="none")), now=0)))
    deployment.configure("replication_factor = 3", session="50m")
    add_settings(deployment, f'topics = {{ features = "{deployment.topic("departure")}" }}')
    found = check(deployment, 2)

    assert "session_timeout" in found["error", "connection", ""]["problem"]
    assert "replication_factor" in found["error", "replication", "labels"]["remedy"]
    assert "model = 'none'" in found["error", "topics", "journal"]["problem"]
    assert (
        f"did you mean {deployment.topic('departures')}?" in found["warning", "topics", "departure"]["remedy"]
    )


def test_a_schema_registry_that_does_not_answer_is_found(deployment):
    url = f"http://127.0.0.1:{free_port()}"
    deployment.configure(f'[schema_registry]\nurl = "{url}"')
    assert url in check(deployment, 2)["error", "connection", ""]["problem"]


def test_the_printed_command_names_the_brokers_and_keeps_the_replication(deployment):
    deployment.configure("create_topics = false\nreplication_factor = 3")
    remedy = check(deployment, 2)["error", "topics", "snapshots"]["remedy"]
    brokers = load_config(deployment.config_file).kafka.brokers
    assert f"kafka-topics.sh --bootstrap-server {brokers} --create" in remedy
    assert "--replication-factor 3" in remedy
    assert "--config min.insync.replicas=2" in remedy
