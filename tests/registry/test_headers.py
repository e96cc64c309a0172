"""Schema ids in headers, as Confluent's serializers write them."""

import json

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.feed import FEATURES, SOURCES, Feed
from tests.support.protobuf import message_classes
from thalweg.schemas import FieldPaths, TrainingConfig
from thalweg.schemas.wire.headers import KEY_SCHEMA_ID, VALUE_SCHEMA_ID
from thalweg.schemas.wire.registered import schemas_named
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.kafka.clients.registry import Registry

IN_HEADER = {"subject.name.strategy.type": "TOPIC", "schema.id.serializer": header_schema_id_serializer}
PROTO = 'syntax = "proto3"; message First {} message Row { double x = 1; int32 label = 2; }'
FIELDS = [{"name": "x", "type": "double"}, {"name": "label", "type": "int"}]


def test_keys_and_values_of_each_format_are_read_also_after_a_snapshot(client, account):
    row = message_classes({"row.proto": PROTO})("Row")
    writers = [
        (
            AvroSerializer(
                client, json.dumps({"type": "record", "name": "R", "fields": FIELDS}), conf=IN_HEADER
            ),
            dict,
        ),
        (JSONSerializer('{"title": "R"}', client, conf=IN_HEADER), dict),
        (ProtobufSerializer(row, client, IN_HEADER), row),  # Its zeros take no bytes at all.
    ]
    write_key = AvroSerializer(client, '"long"', conf=IN_HEADER)
    feed = Feed(fields=FieldPaths(id="@key", features=".", decode_key=True), training=TrainingConfig())
    for number, (write, make) in enumerate(writers):
        headers = {}
        key = write_key(number, SerializationContext("rows", MessageField.KEY, headers))
        value = write(make(x=0.0, label=0), SerializationContext("rows", MessageField.VALUE, headers))
        names = schemas_named([key], [headers], KEY_SCHEMA_ID) | schemas_named(
            [value], [headers], VALUE_SCHEMA_ID
        )
        for name in names:
            feed.process(Framer(feed.engine.settings, SOURCES).schema_frame(Registry(account).fetch(name)))
        feed.restore()
        feed.apply([(*feed.record(FEATURES, value, key), headers)])
    assert [(item.id, item.features, item.label) for item in feed.examples] == [
        (n, {"x": 0}, "0") for n in "012"
    ]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b"\x01" + bytes(16), "names schema 00000000-0000-0000-0000-000000000000, but"),
        (b"\x00\x00\x00\x00\x09", "names schema 9, but"),
        (b"\x01\x02", "names no schema"),
        (b"", "names no schema"),
    ],
)
def test_a_header_that_leads_nowhere_is_named_unless_the_record_is_json(header, cause):
    feed, values = Feed(), (b"\x02a", {"id": 1, "features": {}})
    feed.apply([(*feed.record(FEATURES, value), {VALUE_SCHEMA_ID: header}) for value in values])
    assert [(item.reason, cause in item.message) for item in feed.dead_letters] == [("unknown_schema", True)]
    assert len(feed.predictions) == 1


def test_a_header_takes_the_place_of_a_prefix():
    values = [b"\x00\x00\x00\x00\x01", b"\x00\x00\x00\x00\x02"]
    headers = [{VALUE_SCHEMA_ID: b"\x00\x00\x00\x00\x03"}, None]
    assert schemas_named(values, headers, VALUE_SCHEMA_ID) == {2, 3}
