"""Avro schemas that Java's library takes, and stricter ones refuse."""

import json

import pytest
from confluent_kafka.schema_registry import Schema

from thalweg.schemas.wire.codec import EventError

ONE_AND_A_HALF = b"\x00\x00\x00\x00\x00\x00\xf8\x3f"
DECIMAL = {"type": "bytes", "logicalType": "decimal"}
FIXED = {"type": "fixed", "name": "F", "size": 2, "logicalType": "decimal"}
SIZES = {"type": "enum", "name": "Size", "symbols": ["S", "L"]}
NUMBERS = {"type": "array", "name": "numbers", "items": "int"}


def record(name, *types):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": f"f{n}", "type": t} for n, t in enumerate(types)],
    }


def register(client, schema):
    return b"\x00" + client.register_schema("s", Schema(json.dumps(schema), "AVRO")).to_bytes(4)


@pytest.mark.parametrize(
    ("field", "data", "value"),
    [
        ({"type": "string", "default": None}, b"\x02a", "a"),
        ({"type": {"type": "double"}, "default": 0}, ONE_AND_A_HALF, 1.5),
        ({"type": "double", "default": float("nan")}, ONE_AND_A_HALF, 1.5),
        ({"type": ["null", "int"], "default": "null"}, b"\x02\x04", 2),
        ({"type": "int", "aliases": "old", "order": "any"}, b"\x04", 2),
        ({"type": {"type": "string", "avro.java.string": "String"}, "default": 0}, b"\x02a", "a"),
        ({"type": DECIMAL | {"precision": 2, "scale": 5}}, b"\x02\x2a", 0.00042),
        ({"type": DECIMAL | {"precision": 2, "scale": 1}}, b"\x04\x30\x39", 1234.5),
        ({"type": DECIMAL | {"precision": 9, "scale": -2}}, b"\x02\xfe", -200),
        ({"type": DECIMAL | {"scale": "2"}}, b"\x02\x2a", 0.42),
        ({"type": FIXED | {"precision": 38, "scale": 2}}, b"\x30\x39", 123.45),
        ({"type": {"type": "double", "logicalType": "decimal", "scale": 3}}, ONE_AND_A_HALF, 1.5),
        ({"type": SIZES | {"default": "XL"}}, b"\x02", "L"),
        ({"type": SIZES | {"symbols": ["klein", "groß"]}}, b"\x02", "groß"),
        ({"type": record("Two", SIZES, {"type": "Size"})}, b"\x00\x02", {"f0": "S", "f1": "L"}),
        ({"type": record("Two", NUMBERS, NUMBERS)}, b"\x00\x02\x02\x00", {"f0": [], "f1": [1]}),
        ({"type": record("Failure", "int") | {"type": "error", "namespace": None}}, b"\x02", {"f0": 1}),
    ],
)
def test_it_is_read(client, read, field, data, value):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "x"} | field]}
    assert read(register(client, schema) + data) == {"x": value}


def doubling(depth):
    return record(f"R{depth}", doubling(depth - 1), f"R{depth - 1}") if depth else record("R0", "null")


@pytest.mark.parametrize(
    ("schema", "data", "cause"),
    [
        (doubling(40), b"", "more than 1,000 values that take no bytes"),
        (record("R", DECIMAL | {"scale": 1}), b"\xd0\x0f" + b"\x01" * 1000, "a decimal passes 500 bytes"),
        ({"type": "record", "name": "R"}, b"", "no valid schema"),
    ],
    ids=range(3),
)
def test_what_cannot_be_read_is_refused_at_once(client, read, schema, data, cause):
    with pytest.raises(EventError, match=cause):
        read(register(client, schema) + data)
