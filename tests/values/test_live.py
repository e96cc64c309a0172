"""`thalweg check` on the latest records, and `thalweg init` on a topic."""

import json
import tomllib

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.forked import Command
from tests.support.registry import ACCOUNT, StandInRegistry
from tests.values.test_changes import AFTER, change, enveloped, record_type, row
from tests.values.test_text import amounts
from thalweg.schemas import Definition, FieldPaths
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.wire.registered import SchemaBook
from thalweg.workers.engine.core.journal import Records
from thalweg.workers.kafka.clients.reading import TopicReader
from thalweg.workers.kafka.remote.input_check import InputCheck
from thalweg.workers.kafka.remote.sampling import Sample
from thalweg.workers.tables import Table, TableOptions
from thalweg.workers.tables.terms import EventShape

ROWS = [{"id": f"r{n}", "features": {"amount": amount}} for n, amount in enumerate(amounts(20))]


def findings(settings=(), is_whole=False, **events_by_role):
    samples = {}
    for role, events in events_by_role.items():
        values, zeros = [json.dumps(event).encode() for event in events], [0] * len(events)
        records = Records(zeros, list(range(len(events))), zeros, zeros, [None] * len(events), values)
        samples[role] = role, Sample(records, is_whole)
    found = InputCheck(EngineSettings(**dict(settings)), SchemaBook()).findings(samples)
    return [f"{item.level}: {item.problem}. {item.remedy}" for item in found]


def test_clean_records_give_no_finding():
    assert findings(features=ROWS, labels=[{"id": "r3", "label": 1}]) == []
    changes = [change("c", row(1)), change("u", row(1, True)), *[change("d", before=row(1))] * 20]
    assert findings({"fields": AFTER}, features=changes, labels=[]) == []


def test_refusals_are_counted_by_reason_and_do_not_fail_the_check():
    refused, mistyped = findings(features=[*ROWS, {"id": 1, "features": {"amount": "high"}}])
    assert refused.startswith(
        "warning: of the latest 21 records in topic features, 1 would be refused as wrong_type"
    )
    assert "offset 20 of partition 0: feature 'amount'" in refused
    assert 'feature_types.amount = "categorical"' in mistyped
    (hopeless,) = findings({"fields": FieldPaths(id="order")}, features=ROWS)
    assert hopeless.startswith("warning: of the latest 20 records in topic features, 20 would be")
    assert "the event has no order" in hopeless


@pytest.mark.parametrize(
    ("settings", "events", "words"),
    [
        ({}, {"features": [{"id": n, "features": {"a": f"{n}.5"}} for n in range(20)]}, "look like numbers"),
        ({}, {"features": [it | {"label": "lL"[n % 2]} for n, it in enumerate(ROWS)]}, "'l' and 'L'"),
        ({"task": "regression"}, {"features": [ROWS[0] | {"label": "low"}]}, "no finite number"),
        (
            {"derived": {"h": Definition(calendar="hour")}},
            {"features": [ROWS[0] | {"time": "1/2/24"}]},
            "invalid_time",
        ),
        ({"max_record_bytes": 1000}, {"features": [ROWS[0] | {"x": "x" * 1000}]}, "too_large"),
        ({"fields": AFTER}, {"features": [change("u", row(n)) for n in range(10)]}, "correct fields.label"),
        (
            {"model": "omega-ucb"},
            {"requests": [{"id": 1}], "outcomes": [{"id": 1, "cost": "x"}]},
            "invalid_outcome",
        ),
    ],
)
def test_what_looks_wrong_is_a_warning(settings, events, words):
    (found,) = findings(settings, **events)
    assert found.startswith("warning: ")
    assert words in found


@pytest.mark.parametrize(
    ("label_id", "is_whole", "level"),
    [('"r3"', False, "warning"), (3, False, "warning"), ("r999", False, "note"), ("r999", True, "warning")],
)
def test_labels_that_would_not_join_are_told_from_those_of_older_rows(label_id, is_whole, level):
    (found,) = findings(is_whole=is_whole, features=ROWS, labels=[{"id": label_id, "label": 1}])
    assert found.startswith(f"{level}: none of the latest records in topic labels is for a sampled row")


def test_from_a_topic_of_changes_to_a_worker_that_has_learned_it(deployment):
    topic = deployment.renamed["features"] = f"shop.public.{deployment.name}"
    deployment.create("features", 2)
    producer = deployment.producer()
    for number, amount in enumerate(amounts()):
        order = {"order_id": number, "amount": f"{amount:.2f}", "fraud": None}
        events = (
            change("c", order),
            change("u", order | {"fraud": amount > 50}),
            change("d", before=order),
            None,
        )
        for event in events:
            producer.produce(topic, event and json.dumps(event), json.dumps({"order_id": number}))
    assert producer.flush(60) == 0
    text = Command("init", "--topic", topic, "--target", "fraud", "-c", deployment.config_file).wait().stdout
    pipeline = tomllib.loads(text)["pipelines"][deployment.name]
    assert pipeline["fields"] == {"id": "after.order_id", "features": "after", "label": "after.fraud"}
    assert pipeline["feature_types"] == {"amount": "numeric"}

    deployment.config_file.write_text(text.partition(f"[pipelines.{deployment.name}.feature_types]")[0])
    (finding,) = [item for item in deployment.run("check")["findings"] if item["check"] == "records"]
    assert 'feature_types.amount = "numeric"' in finding["problem"]

    deployment.config_file.write_text(text.replace('"blend"', '"plastic-a"'))
    worker = deployment.start_worker()
    deployment.wait_until_done(["features"])
    worker.stop()
    shown = deployment.run("model", "show")
    assert (shown["labels_learned"], shown["counters"]["records_passed_over"]) == (300, 600)
    assert (deployment.count("dead-letters"), shown["vocabulary"]["warnings"]) == (0, [])


@pytest.mark.long
def test_an_avro_key_joins_an_id_in_a_header_once_the_warning_is_followed(deployment, monkeypatch):
    username, _, password = ACCOUNT.partition(":")
    monkeypatch.setenv("PASSWORD", password)
    for use in "features", "labels":
        deployment.create(use)
    with StandInRegistry() as server:
        client = SchemaRegistryClient({"url": server.url, "basic.auth.user.info": ACCOUNT})
        write_key, write_value = (
            AvroSerializer(client, json.dumps(schema), conf={"subject.name.strategy.type": "TOPIC"})
            for schema in (record_type("Key", id="string"), record_type("Row", amount="double"))
        )
        topic, producer = deployment.topic("features"), deployment.producer()
        for number, amount in enumerate(amounts(50)):
            key = write_key({"id": f"r{number}"}, SerializationContext(topic, MessageField.KEY))
            producer.produce(
                topic, write_value({"amount": amount}, SerializationContext(topic, MessageField.VALUE)), key
            )
            label = json.dumps({"label": amount > 50, "order": f"r{number}"})
            producer.produce(deployment.topic("labels"), label, headers={"for": f"r{number}"})
        assert producer.flush(60) == 0
        registry = (
            f'[schema_registry]\nurl = "{server.url}"\nusername = "{username}"\npassword_env = "PASSWORD"'
        )

        fields = {"id": "@key", "feedback_id": "@header.for", "features": ".", "decode_key": True}
        deployment.configure(registry, model="plastic-a", fields=fields)
        (finding,) = [item for item in deployment.run("check")["findings"] if item["check"] == "records"]
        assert '{"id":"r49"}' in finding["problem"]
        flags = "--topic", topic, "--labels-topic", deployment.topic("labels"), "-c", deployment.config_file
        guessed = tomllib.loads(Command("init", *flags).wait().stdout)
        assert guessed["schema_registry"]["password_env"] == "PASSWORD"
        assert guessed["pipelines"][deployment.name]["fields"] == {
            "id": "@key.id",
            "feedback_id": "order",
            "features": ".",
        }

        deployment.configure(registry, model="plastic-a", fields=fields | {"id": "@key.id"})
        deployment.start_worker()
        deployment.wait_until_done()
    assert deployment.run("model", "show")["labels_learned"] == 50


@pytest.mark.parametrize(
    ("settings", "events", "words"),
    [
        ({}, [ROWS[n % 5] for n in range(20)], "15 repeat an id"),
        ({}, [ROWS[0] | {"label": "N/A"}], "'N/A' counts as a class"),
        ({"fields": AFTER}, [change("c", row(1, False)), change("u", row(1, True))], "set label_settle"),
        ({"feature_types": {"Amount": "numeric"}}, ROWS, "Did you mean 'amount'"),
        ({"fields": FieldPaths(features=".", label="Risk")}, [{"id": 1, "risk": 1}], "label names 'Risk'"),
        (
            {"fields": FieldPaths(features=".", ignore=["zipp", "a"])},
            [{"id": 1, "zip": 1, "a": 1, "A": 1}],
            "'zipp'",
        ),
    ],
)
def test_a_configuration_that_would_lose_rows_or_labels_is_a_warning(settings, events, words):
    (found,) = findings(settings, features=events)
    assert words in found


def sampled(tmp_path, records, **options):
    lines = ({"partition": 0, "offset": 0, "topic": "rows"} | record for record in records)
    (file := tmp_path / "sample").write_text("\n".join(map(json.dumps, lines)))
    shape = EventShape(labels_topic="labels", is_topic=True)
    with Table(file, TableOptions(shape=shape, **options)) as table:
        return table.paths, list(table)


def test_the_labels_of_a_full_sample_are_found(tmp_path):
    rows = [{"payload": {"click_id": n, "member": n % 2 > 0}} for n in range(1000)]
    labels = [{"topic": "labels", "payload": {"click_id": n, "bought": n % 3 > 0}} for n in range(1000)]
    paths, found = sampled(tmp_path, rows + labels)
    assert (paths.label, found[-1].label) == ("bought", "false")


def test_a_composite_primary_key_is_the_id_as_a_whole(tmp_path):
    keys = [{"shop_id": n % 3, "order_no": n // 3} for n in range(30)]
    records = [
        {"key": json.dumps(enveloped(key)), "payload": change("c", key | {"fraud": True})} for key in keys
    ]
    paths, found = sampled(tmp_path, records, target="fraud")
    assert (paths.id, paths.decode_key, len(found)) == ("@key", True, 30)
    assert found[1].id == '{"order_no":0,"shop_id":1}'


@pytest.mark.parametrize("garbage", [b"1783}", b"\x90\xff"])
def test_a_note_on_an_offset_is_cut_where_the_client_reads_on(garbage, monkeypatch):
    class Commit:
        metadata = property(lambda _: (b'{"format":1}' + garbage).decode())

    monkeypatch.setattr(TopicReader, "_commit_of", lambda *_: Commit())
    assert TopicReader.__new__(TopicReader).committed_note("rows", 0) == '{"format":1}'
