"""Workers on Apache Kafka, with records from Confluent's serializers and with Avro outputs."""

import json
import time

from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.apicurio import apicurio
from tests.support.feed import Feed, threshold_rows
from tests.support.processes import thalweg_json, wait_until
from tests.support.protobuf import message_classes
from tests.support.secured_kafka import make_certificates

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
SENSORS = 'syntax = "proto3"; package plant; message Sensors { double a = 1; double b = 2; }'
ROW = 'syntax = "proto3"; import "sensors.proto"; message Row { int64 id = 1; plant.Sensors features = 2; }'
LABEL = {
    "type": "record",
    "name": "Label",
    "fields": [{"name": "id", "type": "long"}, {"name": "label", "type": "boolean"}],
}
ROWS = threshold_rows(300)
STRAY = b"\x00\x00\x00\x03\xe7junk"


def row_class():
    return message_classes({"sensors.proto": SENSORS, "row.proto": ROW})("Row")


def send_rows(deployment, write_row, write_label):
    """Each writer takes the row's number, the event and a context."""
    producer = deployment.producer()
    for number, (row, label) in enumerate(ROWS):
        events = {"features": (write_row, {"features": row}), "labels": (write_label, {"label": label})}
        for use, (write, event) in events.items():
            context = SerializationContext(deployment.topic(use), MessageField.VALUE, {})
            value = write(number, {"id": number} | event, context)
            producer.produce(
                context.topic, value, headers=context.headers, timestamp=deployment.began + number
            )
    deployment.send("features", STRAY, producer=producer)


def prepare(deployment, section, **settings):
    deployment.configure(f"[schema_registry]\n{section}", model="plastic-a", output_format="avro", **settings)
    for use in ("features", "labels"):
        deployment.create(use)
    deployment.began = int(time.time() * 1000) - 10_000


def assert_served_as_json_would_be(deployment, client, folder):
    feed, read = Feed(), AvroDeserializer(client, conf=BY_TOPIC)
    for number, (row, label) in enumerate(ROWS):
        feed.features(number, row, label=label)
    context = SerializationContext(deployment.topic("predictions"), MessageField.VALUE)
    served = [read(record.value(), context) for record in deployment.records("predictions")]
    assert [(it["id"], it["probabilities"]) for it in served] == [
        (it.id, it.probabilities) for it in feed.predictions
    ]
    assert deployment.run("check")["passed"]
    assert deployment.run("dead-letters", "list")["by_reason"] == {"unknown_schema": 1}
    deployment.run("record", "--out", folder / "recording")


def assert_verified(folder):
    verdict = thalweg_json("replay", folder / "recording", "--verify")["verification"]
    assert verdict["passed"]
    assert verdict["matched"] > len(ROWS)


def test_contexts_headers_and_a_forbidden_id_with_a_trainer(deployment, server, account, client, tmp_path):
    """Both topics have an id 2, each in a context of its own."""
    server.unknown_id = 403, {"error_code": 403, "message": "Forbidden"}
    section = f'url = "{server.url}"\nusername = "reader"\npassword_env = "{account.password_env}"'
    prepare(deployment, section, training={})
    row = row_class()

    def in_context(name):
        return {"subject.name.strategy": lambda context, _: f":.{name}:{context.topic}-value"}

    references = {"reference.subject.name.strategy": lambda _, file: f":.plant:{file.name}"}
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    rows = [
        ProtobufSerializer(row, client, in_context("plant") | references | more) for more in ({}, in_header)
    ]
    client.register_schema(":.office:other", Schema('"int"', "AVRO"))
    labels = [
        AvroSerializer(client, json.dumps(LABEL), conf=in_context("office") | more)
        for more in (in_header, {})
    ]
    send_rows(
        deployment,
        lambda number, event, context: rows[number % 2](row(**event), context),
        lambda number, event, context: labels[number % 2](event, context),
    )
    assert server.subjects[f":.plant:{deployment.topic('features')}-value"] == [2]
    assert server.subjects[f":.office:{deployment.topic('labels')}-value"] == [2]
    worker = deployment.start_worker()
    deployment.wait_until_done()
    assert "schema 999 become dead letters: the registry answers HTTP 403" in worker.log
    assert_served_as_json_would_be(deployment, client, tmp_path)
    assert deployment.run("dead-letters", "resend", "--all")["sent"] == 1
    assert deployment.records("features")[-1].value() == STRAY
    deployment.start_worker(command="trainer")
    deployment.run("job", "start")
    done = wait_until(
        lambda: [it for it in deployment.events("jobs") if it.get("state") == "done"], "the job"
    )
    assert done[0]["rows"] == len(ROWS)
    server.is_down = True
    assert_verified(tmp_path)


def test_apicurio_over_tls(deployment, tmp_path):
    """It gives a Protobuf schema back as it was registered: here as text, with a reference."""
    make_certificates(tmp_path, "unused")
    with apicurio(tmp_path) as url:
        prepare(deployment, f'url = "{url}"\ntls = {{ ca_file = "ca.pem" }}')
        client, row = (
            SchemaRegistryClient({"url": url, "ssl.ca.location": str(tmp_path / "ca.pem")}),
            row_class(),
        )
        client.register_schema("sensors", Schema(SENSORS, "PROTOBUF"))
        schema = Schema(ROW, "PROTOBUF", [SchemaReference("sensors.proto", "sensors", 1)])
        prefix = (
            b"\x00"
            + client.register_schema(f"{deployment.topic('features')}-value", schema).to_bytes(4)
            + b"\x00"
        )
        write_label = AvroSerializer(client, json.dumps(LABEL), conf=BY_TOPIC)
        send_rows(
            deployment,
            lambda _, event, __: prefix + row(**event).SerializeToString(),
            lambda _, event, context: write_label(event, context),
        )
        deployment.start_worker()
        deployment.wait_until_done()
        assert_served_as_json_would_be(deployment, client, tmp_path)
    assert_verified(tmp_path)
