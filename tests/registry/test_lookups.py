"""What a registry's answer means: a schema, a dead letter, or a wait."""

import asyncio
import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference

from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.registered import SchemaBook
from thalweg.workers.kafka.clients.registry import Registry, SchemaLookups, check_registry

FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}


def look_up(account, *wants):
    """Return the book that the journal would bring, or None if the pipeline waits."""

    async def run():
        lookups, book = SchemaLookups("p", Registry(account)), SchemaBook()
        for want in wants:
            lookups.want(*want)
        while lookups.is_waiting and not lookups.failures:
            await asyncio.sleep(0.01)
            for schema in lookups.take_found():
                book.add(schema)
        return None if lookups.failures else book

    return asyncio.run(run())


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (FORBIDDEN, "HTTP 403: it has no such schema, or this account may not read it"),
        ((404, {"message": "No content with this id"}), "has no such schema"),
        ((422, {"error_code": 42201, "message": "Invalid id"}), "has no such schema"),
    ],
)
def test_an_id_that_the_registry_refuses_is_a_dead_letter_and_passes_the_check(
    server, account, answer, cause
):
    server.unknown_id = answer
    with pytest.raises(EventError, match=cause) as refusal:
        look_up(account, ([9], "features", "orders-value")).to_json(b"\x00\x00\x00\x00\x09", "features")
    assert refusal.value.reason == "unknown_schema"
    assert check_registry(account) is None


def test_a_registry_that_forbids_everything_is_waited_for(server, account):
    server.answer = lambda *_: FORBIDDEN
    assert look_up(account, ([9], "features", "orders-value")) is None
    assert "refuses the account (HTTP 403)" in check_registry(account)


def test_junk_cannot_fill_the_state_with_forbidden_ids(server, account, caplog):
    server.unknown_id = FORBIDDEN
    assert len(look_up(account, (range(1, 110),)).by_id) == len(caplog.records) == 100


def test_one_id_names_another_schema_in_each_context(client, account):
    """A reference's subject is that of its own context, too."""
    for context, topic, name in (("", "other", "a"), (":.shop:", "orders", "b"), (":.bank:", "refunds", "c")):
        client.register_schema(f"{context}part", Schema(record("Part", **{name: "int"}), "AVRO"))
        schema = Schema(record("Whole", **{topic: "Part"}), "AVRO", [SchemaReference("Part", "part", 1)])
        assert client.register_schema(f"{context}{topic}-value", schema) == 2
    subjects = {"features": "orders-value", "labels": "refunds-value", "answers": "unregistered-value"}
    book = look_up(account, *(([2], role, subject) for role, subject in subjects.items()))
    assert [json.loads(book.to_json(b"\x00\x00\x00\x00\x02\x02", role)) for role in subjects] == [
        {"orders": {"b": 1}},
        {"refunds": {"c": 1}},
        {"other": {"a": 1}},
    ]
