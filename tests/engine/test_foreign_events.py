"""Events in a shape of their own, and in the Schema Registry's wire format."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.acquisition_feed import ANSWERS, AcquisitionFeed, telling_rows
from tests.support.budget_feed import OUTCOMES, REQUESTS, BudgetFeed
from tests.support.feed import BAD_VALUES, FEATURES, LABELS, SOURCES, Feed
from thalweg.schemas import FieldPaths, RegistryConfig, TrainingConfig
from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.fields import Reshaper
from thalweg.schemas.wire.registered import RegisteredSchema, SchemaBook, schema_ids
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.engine import Engine

FLAT = FieldPaths(id="@key", features=".", label="outcome.late", time="at", ignore=["crew.names", ["a.b"]])


def record_type(name="R", **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def avro(schema, event):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema, event)
    return b"\x00\x00\x00\x00\x07" + data.getvalue()


def book_of(schema, kind="AVRO"):
    book = SchemaBook()
    book.add(RegisteredSchema(7, kind, [json.dumps(schema)]))
    return book


def test_a_flat_event_gives_all_but_its_id_time_label_and_ignored_fields_as_features():
    feed = Feed(fields=FLAT, training=TrainingConfig())
    event = {"at": 5, "wind": 3, "crew": {"size": 4, "names": ["x"]}, "a.b": 1, "outcome": {"late": None}}
    feed.send(FEATURES, event, key=b"f1")
    feed.send(LABELS, {"outcome": {"late": True}}, key=b"f1")
    feed.send(FEATURES, {"wind": 9, "outcome": {"late": False}}, key=b"f2")
    assert [(item.id, item.features, item.label) for item in feed.examples] == [
        ("f1", {"wind": 3, "crew.size": 4}, "true"),
        ("f2", {"wind": 9}, "false"),
    ]


def test_an_event_that_lacks_a_path_is_a_dead_letter_with_its_own_bytes():
    feed = Feed(fields=FLAT)
    feed.send(FEATURES, {"wind": 1})
    feed.send(FEATURES, {"x": {"y": 1}, "x.y": 2}, key=b"k")
    feed.send(FEATURES, b"[1]", key=b"k")
    feed.send(LABELS, {"outcome": 1}, key=b"k")
    causes = ["no @key, which is its id", "both named 'x.y'", "Expected `object`", "no outcome.late"]
    assert all(cause in item.message for cause, item in zip(causes, feed.dead_letters, strict=True))
    assert feed.dead_letters[0].value == b'{"wind": 1}'


def test_bad_values_are_refused_for_the_same_reasons_as_in_our_shape():
    feed = Feed(fields=FieldPaths())
    feed.features("first")
    for value, _ in BAD_VALUES:
        feed.send(FEATURES, value)
    assert [letter.reason for letter in feed.dead_letters] == [reason for _, reason in BAD_VALUES]


def test_what_goes_out_in_the_configured_shape_comes_back_the_same():
    reshaper = Reshaper(FieldPaths(id="head.id", key="head.site", features="body.values"), "site")
    event = {"id": "r1", "site": "north", "features": {"a.b": 1.5, "c": None}}
    shaped = reshaper.outward("features", json.dumps(event).encode())
    assert json.loads(shaped)["head"] == {"id": "r1", "site": "north"}
    assert json.loads(reshaper.inward("features", None, shaped)) == event


@pytest.mark.parametrize(
    "paths", [{"id": "."}, {"label": "@key"}, {"id": "a..b"}, {"id": []}, {"label": "id"}]
)
def test_a_path_that_cannot_work_is_refused(paths):
    with pytest.raises(ValueError, match=next(iter(paths))):
        FieldPaths(**paths)


def test_avro_times_stay_numbers_and_the_schema_survives_a_snapshot():
    cells = record_type(
        "Cells",
        at={"type": "long", "logicalType": "timestamp-millis"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        size={"type": "enum", "name": "Size", "symbols": ["S", "L"]},
        other=["null", "Size"],
        gust="double",
    )
    schema = record_type(id="string", features=cells, label="int")
    feed = Feed(training=TrainingConfig())
    feed.process(
        Framer(feed.engine.settings, SOURCES).schema_frame(RegisteredSchema(7, "AVRO", [json.dumps(schema)]))
    )
    stored = feed.engine.save()
    assert feed.engine.save()["schemas"] is None
    feed.engine = Engine.restore(stored)
    row = {"at": datetime.fromtimestamp(2, UTC), "price": Decimal("1.25"), "size": "L", "other": "S"}
    feed.send(FEATURES, avro(schema, {"id": "r", "features": row | {"gust": float("nan")}, "label": 0}))
    assert feed.examples[0].features == {"at": 2000, "price": 1.25, "size": "L", "other": "S"}


@pytest.mark.parametrize(
    ("book", "cause"),
    [
        (SchemaBook(), "has no such schema"),
        (book_of("x", "XML"), "it is XML"),
        (book_of(record_type(next=["null", "R"])), "contains itself"),
        (book_of(record_type(items={"type": "array", "items": record_type("E", n="null")})), "take no bytes"),
        (book_of(record_type(a="Undefined")), "Undefined"),
        (book_of(record_type(a="string")), "does not follow"),
        (book_of(record_type(a="boolean")), "is longer"),
    ],
)
def test_a_record_that_its_schema_cannot_read_says_why(book, cause):
    with pytest.raises(EventError, match=cause):
        book.to_json(b"\x00\x00\x00\x00\x07\xfe\xff\xff\xff\xff\x7f")


@given(st.binary(max_size=40))
def test_any_bytes_give_json_or_a_refusal(data):
    book = book_of(
        record_type(a=["null", "string"], b={"type": "map", "values": {"type": "array", "items": "int"}})
    )
    try:
        assert json.loads(book.to_json(b"\x00\x00\x00\x00\x07" + data)).keys() == {"a", "b"}
    except EventError as error:
        assert error.reason == "invalid_avro"  # noqa: PT017 (either outcome is right)


def test_a_row_whose_flat_names_would_not_fit_in_a_record_is_learned_but_gives_no_example():
    feed = Feed(fields=FieldPaths(), training=TrainingConfig(), drift="off")
    feed.features("wide", {"p" * 240: {f"f{n}": 1 for n in range(4000)}}, label=1)
    feed.features("narrow", label=1)
    assert (feed.counters.labels_learned, [item.id for item in feed.examples]) == (2, ["narrow"])


def test_a_case_with_nothing_free_goes_out_with_its_empty_features():
    reshaper = Reshaper(FieldPaths(features="body.values"), None)
    event = {"id": "r1", "features": {}}
    shaped = reshaper.outward("features", json.dumps(event).encode())
    assert json.loads(reshaper.inward("features", None, shaped)) == event


def test_a_column_that_is_no_feature_does_not_go_out():
    reshaper = Reshaper(FieldPaths(features=".", ignore=["crew", ["a.b"]]), None)
    columns = {"wind": 1, "label": "not the target", "crew.size": 4, "crewed": 1, "a.b": 2}
    shaped = reshaper.outward("features", json.dumps({"id": "r1", "features": columns}).encode())
    assert json.loads(shaped) == {"id": "r1", "wind": 1, "crewed": 1}


@pytest.mark.parametrize("path", ["note", "body", "head.note"])
def test_an_ignored_path_outside_the_features_is_refused(path):
    with pytest.raises(ValueError, match="from the top of the event, such as 'body"):
        FieldPaths(features="body", ignore=["body.note", path])


def test_a_kafka_key_that_is_the_id_does_not_stand_in_for_the_model_key():
    feed = Feed(fields=FieldPaths(id="@key"), key_field="site")
    feed.send(FEATURES, {"features": {"a": 1}}, key=b"r0")
    feed.send(FEATURES, {"features": {"a": 1, "site": "north"}}, key=b"r1")
    feed.send(LABELS, {"label": 1}, key=b"r1")
    feed.send(LABELS, {"label": 1, "site": "north"}, key=b"r1")
    assert [letter.reason for letter in feed.dead_letters] == ["missing_key"] * 2
    assert (list(feed.engine.models), feed.counters.labels_learned) == (["north"], 1)


def test_a_long_name_is_refused_before_it_is_repeated_for_each_feature_under_it():
    event = {"id": 1, "n" * 5000: dict.fromkeys(map(str, range(100)), 1)}
    with pytest.raises(EventError, match="too long"):
        Reshaper(FieldPaths(features="."), None).inward("features", None, json.dumps(event).encode())


def test_only_ids_that_a_registry_can_have_are_looked_up():
    values = [b"\x00\x7f\xff\xff\xffx", b"\x00\x80\x00\x00\x00x", b"\x01\x00\x00\x00\x07", b"\x00\x07", None]
    assert schema_ids(values) == {2**31 - 1}


def test_a_schema_that_uses_its_types_many_times_over_is_checked_once_for_each():
    schema = record_type("T0", a="int")
    for level in range(1, 29):
        schema = record_type(f"T{level}", a=schema, b=f"T{level - 1}", c=f"T{level - 1}")
    with pytest.raises(EventError, match="does not follow"):
        book_of(schema).to_json(b"\x00\x00\x00\x00\x07")


@pytest.mark.parametrize("key", [{}, {"site": "north"}])
def test_flat_events_buy_features(key):
    fields = FieldPaths(id="case", features=".", feature="test.name", value="test.result", label="ill")
    feed = AcquisitionFeed(fields=fields, key_field=next(iter(key), None), acquisition={"confidence": 1})
    for n, (row, label) in enumerate(telling_rows(20)):
        answered = len(feed.queries)
        feed.send(FEATURES, {"case": n, **key})
        while answered < len(feed.queries):
            name, answered = feed.queries[answered].feature, answered + 1
            feed.send(ANSWERS, {"case": n, "test": {"name": name, "result": row[name]}, **key})
        feed.send(LABELS, {"case": n, "ill": label, **key})
    assert (feed.dead_letters, feed.counters.labels_learned) == ([], 20)
    assert feed.counts["answers"] == len(feed.queries) > 0


@pytest.mark.parametrize("keyed", [False, True])
def test_events_of_their_own_shape_spend_a_budget(keyed):
    fields = {"id": "bid", "feedback_id": "for.bid", "reward": "clicked", "cost": "bill.total"}
    keys = {"key_field": "site", "shards": 2, "fields": fields | {"key": "page.site"}}
    feed = BudgetFeed(**keys if keyed else {"fields": fields})
    feed.send(REQUESTS, {"bid": 1, "page": {"site": "north"}})
    feed.send(
        OUTCOMES, {"for": {"bid": 1}, "clicked": True, "bill": {"total": 0.25}, "page": {"site": "north"}}
    )
    assert (feed.reasons, feed.money("north" if keyed else None)) == ([], (10, 0.25, 0))


def test_an_empty_registry_url_is_named():
    with pytest.raises(ValueError, match="url holds ''"):
        RegistryConfig(url="")
