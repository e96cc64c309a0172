"""A table that is replayed, and the same table produced in each wire format, give the same predictions."""

import csv
import json
import random
from datetime import date, timedelta

import msgspec
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.feed import FEATURES, SOURCES, Feed
from tests.support.protobuf import message_classes
from tests.support.registry import ACCOUNT, StandInRegistry
from tests.values.test_files import run
from thalweg.schemas import FieldPaths, RegistryConfig
from thalweg.schemas.wire.registered import schema_ids
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.kafka.clients.registry import Registry

# By kind of column: how to draw a value, and its type in Avro and in Protobuf.
KINDS = {
    "real": (lambda dice: dice.gauss(0, 10.0 ** dice.randint(-8, 8)), "double", "double"),
    "whole": (lambda dice: dice.choice([0, dice.randint(-(2**40), 2**40)]), "long", "int64"),
    "word": (lambda dice: dice.choice(["north", "Süd", 'a "b", c', "007x"]), "string", "string"),
    "truth": (lambda dice: dice.random() < 0.3, "boolean", "bool"),
    "money": (lambda dice: f"{dice.uniform(-100, 100):.2f}", "string", "string"),
    "day": (lambda dice: str(date(2024, 1, 1) + timedelta(dice.randrange(900))), "string", "string"),
}
DECLARED = ("money", "day")


@pytest.fixture(scope="module")
def registry():
    with StandInRegistry() as server, pytest.MonkeyPatch.context() as patch:
        username, _, password = ACCOUNT.partition(":")
        patch.setenv("PASSWORD", password)
        client = SchemaRegistryClient({"url": server.url, "basic.auth.user.info": ACCOUNT})
        yield client, Registry(RegistryConfig(url=server.url, username=username, password_env="PASSWORD"))


def draw_table(kinds, seed):
    """The label depends on every column, so that a misread one would show."""
    dice, rows = random.Random(seed), []
    for number in range(400):
        row = {f"c{n}": KINDS[kind][0](dice) if dice.random() < 0.9 else None for n, kind in enumerate(kinds)}
        votes = sum(str(value) > str(rows[0][name]) for name, value in row.items()) if rows else 0
        rows.append({"id": f"r{number}", **row, "label": "ab"[2 * votes > len(kinds)]})
    return rows


def serializers(kinds, client):
    types = {
        "id": KINDS["word"],
        **{f"c{n}": KINDS[kind] for n, kind in enumerate(kinds)},
        "label": KINDS["word"],
    }
    fields = [{"name": name, "type": ["null", kind[1]]} for name, kind in types.items()]
    lines = [f"optional {kind[2]} {name} = {n};" for n, (name, kind) in enumerate(types.items(), 1)]
    message = message_classes({"row.proto": f'syntax = "proto3"; message Row {{ {" ".join(lines)} }}'})("Row")
    options = {"subject.name.strategy.type": "TOPIC"}
    avro = AvroSerializer(
        client, json.dumps({"type": "record", "name": "Row", "fields": fields}), conf=options
    )
    protobuf = ProtobufSerializer(message, client, options)
    return {
        "JSON": lambda row: json.dumps(row).encode(),
        "Avro": lambda row: avro(row, SerializationContext("avro", MessageField.VALUE)),
        "Protobuf": lambda row: protobuf(message(**row), SerializationContext("proto", MessageField.VALUE)),
    }


def essentials(predictions):
    return [(it["id"], it["label"], it["probabilities"], it.get("reasons")) for it in predictions]


@settings(max_examples=6, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=8), st.integers(0, 2**32))
def test_a_table_and_its_records_in_each_format_give_the_same_predictions(
    registry, tmp_path_factory, kinds, seed
):
    kinds, folder = [*kinds, *KINDS][: max(len(kinds), 7)], tmp_path_factory.mktemp("table")
    rows = draw_table(kinds, seed)
    with (folder / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    flags = ["--id", "id", "--time", "none", "--model", "blend", "--explain", "--out", folder]
    run("replay", folder / "table.csv", *flags)
    replayed = essentials(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))
    assert len({str(item[2]) for item in replayed}) > 300

    declared = {f"c{n}": "numeric" for n, kind in enumerate(kinds) if kind in DECLARED}
    for name, write in serializers(kinds, registry[0]).items():
        feed = Feed(model="blend", explain=True, fields=FieldPaths(features="."), feature_types=declared)
        values = list(map(write, rows))
        for number in schema_ids(values):
            feed.process(Framer(feed.engine.settings, SOURCES).schema_frame(registry[1].fetch(number)))
        feed.apply([feed.record(FEATURES, value) for value in values])
        assert essentials(msgspec.to_builtins(feed.predictions)) == replayed, name
