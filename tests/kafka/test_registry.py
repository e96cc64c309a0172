"""Existing topics: Avro and JSON Schema from Confluent's serializers, in a shape of their own."""

import json
import time

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.feed import Feed, threshold_rows
from tests.support.processes import thalweg_json, wait_until
from tests.support.registry import ACCOUNT, StandInRegistry
from thalweg.schemas import RegistryConfig
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.kafka.clients.registry import Registry, check_registry

FORMATS = ("json", "avro", "json-schema")
FIELDS = {
    "id": "order",
    "feedback_id": "about.order",
    "features": ".",
    "label": "outcome",
    "ignore": ["note"],
}
SENSORS = {"type": "record", "name": "Sensors", "fields": [{"name": n, "type": "double"} for n in "ab"]}
ABOUT = {"type": "record", "name": "About", "fields": [{"name": "order", "type": "long"}]}
AVRO_FIELDS = {
    "features": {"order": "long", "sensors": "Sensors", "note": ["null", "string"], "site": "string"},
    "labels": {"about": ABOUT, "outcome": "boolean", "site": "string"},
}


def account_at(registry):
    return {"url": registry.url, "username": "reader", "password_env": "REGISTRY_PASSWORD"}


def section_for(registry):
    return "[schema_registry]\n" + "".join(
        f'{name} = "{text}"\n' for name, text in account_at(registry).items()
    )


def serializers(registry, use):
    client = SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": ACCOUNT})
    client.register_schema("sensors", Schema(json.dumps(SENSORS), "AVRO"))
    fields = [{"name": name, "type": kind} for name, kind in AVRO_FIELDS[use].items()]
    record = json.dumps({"type": "record", "name": use.capitalize(), "fields": fields})
    avro = Schema(record, "AVRO", [SchemaReference("Sensors", "sensors", 1)])
    naming = {"subject.name.strategy.type": "TOPIC"}
    return {
        "json": lambda event, _: json.dumps(event).encode(),
        "avro": AvroSerializer(client, avro, conf=naming),
        "json-schema": JSONSerializer(json.dumps({"title": use, "type": "object"}), client, conf=naming),
    }


def test_each_format_gives_the_predictions_of_json_after_an_outage_and_replays_without_a_registry(
    deployment, monkeypatch, tmp_path
):
    monkeypatch.setenv("REGISTRY_PASSWORD", ACCOUNT.partition(":")[2])
    rows, start = threshold_rows(300), int(time.time() * 1000) - 10_000
    with StandInRegistry() as registry:
        account, section = account_at(registry), section_for(registry)
        deployment.configure(kafka=section, key_field="site", shards=2, fields=FIELDS)
        producer = deployment.producer()
        for use in ("features", "labels"):
            deployment.create(use)
            writers, context = serializers(registry, use), SerializationContext(use, MessageField.VALUE)
            for n, (row, label) in enumerate(rows):
                event = {"order": n, "sensors": row, "note": f"n{n}"}
                event = event if use == "features" else {"about": {"order": n}, "outcome": label}
                for site, write in writers.items():
                    value = write(event | {"site": site}, context)
                    producer.produce(deployment.topic(use), value, timestamp=start + n)
        deployment.send("features", b"\x00\x00\x00\x03\xe7junk", producer=producer)
        registry.is_down = True
        worker = deployment.start_worker().wait_for_log("gives no schema (HTTP 503)")
        wait_until(lambda: deployment.committed("journal"), "a snapshot during the outage")
        assert (deployment.count("predictions"), deployment.count("dead-letters")) == (0, 0)
        registry.is_down = False
        deployment.wait_until_done()

        assert check_registry(RegistryConfig(**account)) is None
        assert "HTTP 404" in check_registry(RegistryConfig(**account | {"url": f"{registry.url}/wrong"}))
        assert "refuses the account" in check_registry(RegistryConfig(url=registry.url))

    feed = Feed()
    for n, (row, label) in enumerate(rows):
        feed.features(n, {f"sensors.{name}": value for name, value in row.items()}, label=label)
    expected = [(item.id, item.probabilities) for item in feed.predictions]
    predictions = deployment.events("predictions")
    for site in FORMATS:
        assert [
            (item["id"], item["probabilities"]) for item in predictions if item["key"] == site
        ] == expected
    assert [(item["reason"], "999" in item["message"]) for item in deployment.events("dead-letters")] == [
        ("unknown_schema", True)
    ]
    deployment.run("record", "--out", tmp_path / "recording")
    verdict = thalweg_json("replay", tmp_path / "recording", "--verify")["verification"]
    assert (verdict["passed"], verdict["matched"]) == (True, 901)
    assert "s3cret" not in worker.log
    assert not any(b"s3cret" in (record.value() or b"") for record in deployment.records("journal"))


def test_once_the_registry_is_taken_away_no_record_is_served_by_another_shard(deployment, monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", ACCOUNT.partition(":")[2])
    settings = {"key_field": "site", "shards": 2, "fields": FIELDS}
    site = next(name for name in "abcdefgh" if shard_of(name, 2) == 1)
    deployment.create("features")
    with StandInRegistry() as registry:
        section = section_for(registry)
        write, context = (
            serializers(registry, "features")["avro"],
            SerializationContext("f", MessageField.VALUE),
        )
        for order, kafka in enumerate([section, ""]):
            deployment.configure(kafka=kafka, **settings)
            event = {"order": order, "sensors": {"a": 1, "b": 2}, "note": None, "site": site}
            deployment.send("features", write(event, context))
            worker = deployment.start_worker()
            deployment.wait_until_done(["features"])
            worker.stop()
    assert [item["id"] for item in deployment.events("predictions")] == ["0"]
    assert [item["reason"] for item in deployment.events("dead-letters")] == ["unknown_schema"]
    assert not deployment.saved_engine(0).models


def test_a_reference_to_a_schema_that_is_gone_is_no_outage(monkeypatch):
    monkeypatch.setenv("REGISTRY_PASSWORD", ACCOUNT.partition(":")[2])
    with StandInRegistry() as registry:
        reference = {"name": "Sensors", "subject": "deleted", "version": 1}
        registry.schemas.append({"schema": '["Sensors"]', "references": [reference]})
        config = RegistryConfig(**account_at(registry))
        assert "the registry lacks" in Registry(config).fetch(1).problem
