"""Protobuf from Confluent's serializer, with its schema registered as a descriptor or as text."""

import random
from datetime import UTC, datetime

import msgspec
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.protobuf import message_classes
from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.registered import RegisteredSchema, SchemaBook

PLACE = 'syntax = "proto3"; package geo; message Place { string city = 1; double height = 2; }'
ORDER = """
syntax = "proto3";
package shop;
import "geo/place.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/type/date.proto";
message Unrelated { Unrelated next = 1; }
message Events {
  map<string, int32> counts = 1;  // Its entry counts among the nested types.
  message Order {
    enum Size { SMALL = 0; LARGE = 1; }
    int64 order_id = 1;
    int32 items = 2;
    optional double discount = 3;
    Size size = 4;
    geo.Place place = 5;
    google.protobuf.Timestamp at = 6;
    google.protobuf.DoubleValue weight = 7;
    confluent.type.Decimal price = 8;
    map<string, double> extras = 9;
    repeated float embedding = 10;
    oneof payer { string card = 11; bool cash = 12; }
    google.protobuf.Struct free = 13;
    google.type.Date day = 14;
  }
}
"""
UNSET = dict.fromkeys(("discount", "place", "at", "weight", "price", "card", "cash", "free", "day"))


@pytest.fixture(scope="module")
def classes():
    return message_classes({"geo/place.proto": PLACE, "order.proto": ORDER})


def register(client, text, **references):
    listed = [SchemaReference(name, subject, 1) for name, subject in references.items()]
    return b"\x00" + client.register_schema("s", Schema(text, "PROTOBUF", listed)).to_bytes(4)


@pytest.mark.parametrize("as_text", [False, True])
def test_values_are_read_as_numbers_and_text_and_a_zero_is_no_missing_value(
    classes, client, server, read, as_text
):
    order = classes("shop.Events.Order")
    serializer = ProtobufSerializer(order, client, {"subject.name.strategy.type": "TOPIC"})
    full = order(order_id=2**60, items=3, discount=0, size="LARGE", place={"city": "Ulm"}, cash=False)
    full.MergeFrom(order(weight={"value": 0}, price={"value": b"\xfe\x0c", "scale": 2}, embedding=[0.5, 1]))
    full.MergeFrom(order(extras={"z": 1, "a": 2}, day={"year": 1970, "month": 1, "day": 11}))
    full.at.FromDatetime(datetime.fromtimestamp(2.5, UTC))
    full.free.update({"n": 0, "none": None, "list": [False]})
    values = [serializer(it, SerializationContext("orders", MessageField.VALUE)) for it in (full, order())]
    if as_text:  # as Confluent's own registry gives them back
        for subject, text in (("geo/place.proto", PLACE), ("orders-value", ORDER)):
            server.schemas[server.subjects[subject][0] - 1]["schema"] = text
    assert read(values[0]) == {
        "order_id": 2**60,
        "items": 3,
        "discount": 0,
        "size": "LARGE",
        "card": None,
        "cash": False,
        "place": {"city": "Ulm", "height": 0},
        "at": 2500,
        "weight": 0,
        "price": -5,
        "day": 10,
        "extras": {"a": 2, "z": 1},
        "embedding": [0.5, 1],
        "free": {"n": 0, "none": None, "list": [False]},
    }
    assert list(read(values[0])["extras"]) == ["a", "z"]
    assert read(values[1]) == UNSET | {"order_id": 0, "items": 0, "size": "SMALL", "extras": {}}


def test_a_record_that_does_not_follow_its_schema_says_why(classes, client, read):
    prefix = register(client, 'syntax = "proto3"; message Link { Link next = 1; double x = 2; }')
    deep = link = classes("shop.Unrelated")()
    for _ in range(70):
        link = link.next
    link.SetInParent()
    for data, cause in {
        b"": "indexes of a message type",
        b"\xff" * 9: "indexes of a message type",
        b"\x02\x06": r"message type \[3\]",
        b"\x00\x11\x01": "cannot be decoded",
        b"\x00\x10\x01": "field x holds a value of another type",
        b"\x00" + deep.SerializeToString(): "more than 64 deep",
    }.items():
        with pytest.raises(EventError, match=cause):
            read(prefix + data)
    assert read(prefix + b"\x00\x18\x01") == {"next": None, "x": 0}  # A later version's field is passed over.
    chance, outcomes = random.Random(0), set()
    for _ in range(3000):
        try:
            outcomes.add(tuple(read(prefix + b"\x00" + chance.randbytes(chance.randrange(12)))))
        except EventError as error:
            outcomes.add(error.reason)
    assert outcomes == {("next", "x"), "invalid_protobuf"}


def test_a_few_bytes_cannot_stand_for_a_huge_event(client, read):
    wide = " ".join(f"int32 {'f' * 100}{n} = {n};" for n in range(1, 1000))
    text = f'syntax = "proto3"; message All {{ repeated Wide all = 1; }} message Wide {{ {wide} }}'
    with pytest.raises(EventError, match="names pass 4,000,000"):
        read(register(client, text) + b"\x00" + b"\x0a\x00" * 100_000)


def test_the_options_of_kafka_connects_converter_compile(client, read):
    text = """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Value {
          option (confluent.message_meta) = { doc: "A row" };
          confluent.type.Decimal amount = 1 [(confluent.field_meta) = { params: [{ key: "scale" }] }];
        }"""
    assert read(register(client, text) + b"\x00\x0a\x05\x0a\x01\x2a\x18\x02") == {"amount": 0.42}


def test_a_journal_from_before_protobuf_was_read_gives_the_dead_letter_that_it_gave():
    book = SchemaBook()
    book.add(msgspec.convert({"id": 7, "kind": "PROTOBUF", "texts": [], "problem": None}, RegisteredSchema))
    with pytest.raises(EventError, match="it is PROTOBUF, and only Avro and JSON Schema are read"):
        book.to_json(b"\x00\x00\x00\x00\x07\x00", "features")


def test_proto2_defaults_count_only_where_they_are_declared(client, read):
    text = "message Old { optional int32 a = 1 [default = 7]; optional int32 b = 2; }"
    assert read(register(client, text) + b"\x00") == {"a": 7, "b": None}


@pytest.mark.parametrize(
    ("text", "references", "cause"),
    [
        ('syntax = "proto3"; message A { B b = 1; }', {}, '"B" is not defined'),
        ('syntax = "proto3"; import "other.proto";', {}, "other.proto"),
        ("message A {}", {"../place.proto": "place"}, "no plain relative path"),
        ("message A {}", {"place.proto": "gone"}, r"the registry lacks \(subject gone\)"),
        ("message A {" * 500 + "}" * 500, {}, "protoc refuses it"),
        ("// " + "x" * 500_000, {}, "limit of 500,000 bytes"),
        ("AAAA", {}, "neither a .proto file"),
        ("message A { optional B b = 1; }", {}, 'refuses it: the schema:1:22: "B" is not defined'),
        ("message A {}", {"é" * 150: "place"}, "no plain relative path"),
    ],
    ids=range(9),
)
def test_a_schema_that_cannot_be_compiled_says_why(client, read, text, references, cause):
    client.register_schema("place", Schema(PLACE, "PROTOBUF"))
    with pytest.raises(EventError, match=cause) as refusal:
        read(register(client, text, **references) + b"\x00")
    assert refusal.value.reason == "unusable_schema"
