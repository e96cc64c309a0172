"""Change data capture, and paths into Kafka keys and headers."""

import base64
import io
import json

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.feed import FEATURES, LABELS, SOURCES, Feed
from thalweg.schemas import Config, FieldPaths, PipelineConfig, TopicNames, TrainingConfig
from thalweg.schemas.wire.codec import EventError
from thalweg.schemas.wire.fields import Reshaper
from thalweg.schemas.wire.registered import RegisteredSchema
from thalweg.workers.engine.core.framing import Framer

AFTER = FieldPaths(id="after.id", features="after", label="after.fraud")
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def change(op, after=None, before=None):
    return {"before": before, "after": after, "source": {"connector": "postgresql"}, "op": op, "ts_ms": 1}


def row(number, fraud=None, **more):
    return {"id": number, "amount": 1.5, "fraud": fraud} | more


def enveloped(payload, **fields):
    schema = {"type": "struct", "fields": [{"field": name} | item for name, item in fields.items()]}
    return {"schema": schema, "payload": payload}


def feed_for(paths=AFTER, **settings):
    return Feed(fields=paths, training=TrainingConfig(), **settings)


def learned(feed):
    return [(item.id, item.label) for item in feed.examples]


def register(feed, number, schema):
    frame = Framer(feed.engine.settings, SOURCES).schema_frame(
        RegisteredSchema(number, "AVRO", [json.dumps(schema)])
    )
    feed.process(frame)

    def write(event):
        data = io.BytesIO()
        fastavro.schemaless_writer(data, schema, event)
        return number.to_bytes(5) + data.getvalue()

    return write


def record_type(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def test_an_update_brings_the_label_and_deletes_are_passed_over():
    feed = feed_for()
    for event in [
        change("r", row(1, False)),
        change("c", row(2)),
        change("u", row(2, amount=9)),
        change("u", row(2, True, amount=99)),
        change("u", row(2, True, amount=100)),
        change("d", before=row(2, True)),
        None,
        {"schema": None, "payload": None},
        {"source": {"connector": "postgresql"}, "op": "t"},
    ]:
        feed.send(FEATURES, event, key=b'{"id":2}')
    assert [(item.id, item.features, item.label) for item in feed.examples] == [
        ("1", {"amount": 1.5}, "false"),
        ("2", {"amount": 1.5}, "true"),  # as it was when it was predicted
    ]
    assert (len(feed.predictions), feed.dead_letters, feed.counters.records_passed_over) == (2, [], 4)


def test_an_update_after_the_wait_is_a_late_label_and_one_of_an_unknown_row_is_a_row():
    feed = feed_for(label_wait="1s")
    feed.send(FEATURES, change("c", row(1)))
    feed.wait(5)
    feed.send(FEATURES, change("u", row(1, True)))
    feed.send(FEATURES, change("u", row(2, True)))
    assert ([item.id for item in feed.predictions], learned(feed)) == (["1", "2"], [("2", "true")])
    assert feed.counters.labels_late == 1


@pytest.mark.parametrize("strict", [True, False])
def test_an_update_without_a_label_is_predicted_after_the_wait_as_it_always_was(strict):
    feed = feed_for(label_wait="1s", strict_values=strict)
    for operation in "cu":
        feed.send(FEATURES, change(operation, row(1)))
    feed.wait(5)
    feed.send(FEATURES, change("u", row(1, amount=7)))
    assert (len(feed.predictions), feed.counters.rows_repeated) == (2, 1)


def test_with_label_settle_an_update_corrects_a_columns_default():
    feed = feed_for(label_settle="1m")
    feed.send(FEATURES, change("c", row(1, False)))
    feed.send(FEATURES, change("u", row(1, True)))
    feed.wait(61)
    assert learned(feed) == [("1", "true")]


def test_a_table_of_labels_may_have_rows_without_one_yet():
    feed = feed_for()
    feed.send(FEATURES, change("c", row(1)))
    for event in change("c", row(1)), change("u", row(1, True)), change("d", before=row(1, True)):
        feed.send(LABELS, event)
    assert (learned(feed), feed.dead_letters) == ([("1", "true")], [])


def test_rows_that_were_taken_out_of_their_change_events_work_alike():
    feed = feed_for(FieldPaths(features=".", label="fraud", ignore=["__deleted"]))
    for event in row(1, __deleted="false"), row(1, True, __deleted="false"), row(2, __deleted="true"):
        feed.send(FEATURES, event)
    assert (learned(feed), len(feed.predictions)) == ([("1", "true")], 1)


@pytest.mark.parametrize(
    ("paths", "event", "label"),
    [
        ({"label": "__deleted"}, {"__deleted": "true"}, "true"),
        ({"label": "op"}, change("d", before=row(1)), "d"),
        ({"label": "before.fraud"}, change("d", before=row(1, True)), "true"),
    ],
)
def test_a_delete_is_read_where_it_brings_the_label(paths, event, label):
    feed = feed_for(FieldPaths(id="@key", **paths))
    feed.send(FEATURES, {"features": {"a": 1}}, key=b"1")
    feed.send(LABELS, event, key=b"1")
    assert learned(feed) == [("1", label)]


def test_a_repeated_row_brings_its_label_to_a_case_that_is_still_open():
    feed = AcquisitionFeed(acquisition={"confidence": 1})
    feed.features("case", {})
    feed.features("case", {}, label="ill")
    feed.wait(3600)
    assert feed.counters.labels_learned == 1


def test_one_topic_may_be_named_for_both_features_and_labels():
    config = Config(pipelines={"p": PipelineConfig(topics=TopicNames(features="rows", labels="rows"))})
    assert (config.topics("p").features, config.topics("p").labels) == ("rows", "p.labels")


@pytest.mark.parametrize("prefix", ["", "payload."])
def test_paths_may_start_at_the_envelope_or_at_its_payload(prefix):
    paths = FieldPaths(id=f"{prefix}after.id", features=f"{prefix}after", label=f"{prefix}after.fraud")
    feed = feed_for(paths)
    after = {"type": "struct", "fields": [{"field": "amount"} | DECIMAL, {"field": "id"} | DECIMAL]}
    feed.send(FEATURES, enveloped(change("c", row("Arw=", True, amount="5cI=")), after=after))
    assert [(item.id, item.features) for item in feed.examples] == [("7", {"amount": -67.18})]


@given(st.integers(-(10**40), 10**40), st.integers(-5, 30))
def test_a_decimal_of_any_scale_is_the_nearest_double(unscaled, scale):
    amount = {"scale": scale, "value": base64.b64encode(unscaled.to_bytes(18, signed=True)).decode()}
    ours = Reshaper(AFTER, None).inward(
        "features", None, json.dumps(change("c", row(1, amount=amount))).encode()
    )
    assert float(json.loads(ours)["features"]["amount"]) == float(f"{unscaled}e{-scale}")


def test_debeziums_decimals_in_avro_are_numbers():
    variable = record_type("VariableScaleDecimal", scale="int", value="bytes")
    schema = record_type("Value", id="int", amount=["null", variable], fraud="boolean")
    feed = feed_for(FieldPaths(features=".", label="fraud"))
    feed.send(FEATURES, register(feed, 1, schema)(row(1, True, amount={"scale": 2, "value": b"\x1a\x3e"})))
    assert feed.examples[0].features == {"amount": 67.18}


def test_an_ordinary_event_is_not_taken_for_a_change():
    feed = feed_for(FieldPaths(features="."))
    feed.send(
        FEATURES, {"id": 1, "op": "d", "source": "web", "risk": {"scale": 5, "value": "high"}, "label": 0}
    )
    assert feed.examples[0].features == {"op": "d", "source": "web", "risk.scale": 5, "risk.value": "high"}


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (enveloped(row(1, amount="not base64!"), amount=DECIMAL), "amount is no decimal in base64"),
        (
            enveloped(row(1, amount="AQ=="), amount=DECIMAL | {"parameters": {"scale": "-999999999"}}),
            "no decimal",
        ),
        (change("c", row(1)), "the row is under `after`"),
    ],
)
def test_a_change_that_cannot_be_read_is_one_dead_letter(event, cause):
    feed = feed_for(FieldPaths(features="."))
    feed.send(FEATURES, event)
    assert [cause in letter.message for letter in feed.dead_letters] == [True]


WORDS = st.sampled_from(
    ["schema", "payload", "type", "fields", "field", "name", "parameters", "scale", "value"]
)
JUNK = st.recursive(
    st.none() | st.integers() | WORDS | st.sampled_from([DECIMAL["name"], "map", "AQ==", "d", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.just("op"), inner, max_size=4),
)


@given(JUNK, JUNK, JUNK)
def test_any_envelope_and_key_give_an_event_or_a_refusal(schema, payload, key):
    value = json.dumps({"schema": {"type": "struct", "scale": 1, "fields": schema}, "payload": payload})
    reshaper = Reshaper(FieldPaths(id="@key.value", features="."), None)
    try:
        assert "features" in json.loads(reshaper.inward("features", json.dumps(key).encode(), value.encode()))
    except EventError as error:
        assert error.reason in ("invalid_event", "invalid_key", "passed_over")  # noqa: PT017 (either is right)


def test_an_older_journal_has_its_dead_letters_and_its_quoted_ids():
    feed = feed_for(FieldPaths(id="@key", features="after"), strict_values=True)
    for event in change("c", row(1)), change("d", before=row(1)), None:
        feed.send(FEATURES, event, key=b'"r0"')
    assert [letter.reason for letter in feed.dead_letters] == ["invalid_event", "empty"]
    assert feed.predictions[0].id == '"r0"'


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ("@key", b'"r1"'),
        ("@key", b'{"schema":{"type":"string"},"payload":"r1"}'),
        ("@key", ("string", "r1")),
        ("@key.id", b'{"id": "r1"}'),
        ("@key.order.id", b'{"order": {"id": "r1"}}'),
        ("@key.id", json.dumps(enveloped({"id": "r1"})).encode()),
        ("@key.payload.id", json.dumps(enveloped({"id": "r1"})).encode()),
        ("@key.id", b"Struct{shop=2,id=r1}"),
        ("@key.id", (record_type("Key", id="string"), {"id": "r1"})),
    ],
)
def test_an_id_in_a_structured_key_joins_its_label(path, key):
    feed = feed_for(FieldPaths(id=path, feedback_id="id", decode_key=path == "@key"))
    feed.send(
        FEATURES, {"features": {"a": 1}}, key=register(feed, 1, key[0])(key[1]) if type(key) is tuple else key
    )
    feed.label("r1", "yes")
    assert learned(feed) == [("r1", "yes")]


@pytest.mark.parametrize("is_avro", [False, True])
def test_an_upgrade_changes_no_id_and_no_models_key_that_is_the_kafka_key(is_avro):
    ids, keys = FieldPaths(id="@key"), FieldPaths(key="@key")
    for settings in {"fields": ids}, {"fields": keys, "key_field": "site"}:
        feed = Feed(strict_values=True, **settings)
        key = register(feed, 1, "string")("r0") if is_avro else b'"r0"'
        feed.send(FEATURES, {"id": 1, "features": {"a": 1}}, key=key)
        feed.configure(model="plastic-a", **settings)
        feed.restore()
        feed.send(LABELS, {"id": 1, "label": "yes"}, key=key)
        assert feed.counters.labels_learned == 1


def test_a_key_without_the_field_is_a_dead_letter():
    feed = feed_for(FieldPaths(id="@key.id"))
    for key in b"r1", b'{"other": 1}', b"\x00\x00\x00\x00\x09\x02", b"\xff":
        feed.send(FEATURES, {"features": {}}, key=key)
    causes = ["no object with fields", "no @key.id", "[schema_registry]", "not UTF-8"]
    assert all(cause in item.message for cause, item in zip(causes, feed.dead_letters, strict=True))


@pytest.mark.parametrize("keyed", [{}, {"key_field": "site"}])
def test_labels_that_find_no_row_are_told_of_long_before_their_wait_ends(keyed):
    feed = feed_for(FieldPaths(id="@key", feedback_id="id"), **keyed)
    for n in range(60):
        feed.send(FEATURES, {"features": {"a": 1}, "site": "s"}, key=b'{"id": "r%d"}' % n)
        feed.label(f"r{n}", 1, site="s")
    (warning,) = feed.warnings
    parts = "most labels have found no row", "'r0'", '{"id": "r0"}', "@key.id", "decode_key"
    assert all(part in warning for part in parts)


def test_what_is_produced_with_headers_and_a_structured_key_comes_back_the_same():
    paths = FieldPaths(id="@header.ce.id", key="@key.site", label="@header.label", features=".")
    reshaper, event = Reshaper(paths, "site"), {"id": "r1", "site": "n", "label": "yes", "features": {"a": 1}}
    value = json.dumps(event).encode()
    key, headers = reshaper.outside("features", value, b"usual")
    assert (key, headers) == (b'{"site":"n"}', {"ce.id": b"r1", "label": b"yes"})
    assert reshaper.header_names == ["ce.id", "label"]
    assert json.loads(reshaper.inward("features", key, reshaper.outward("features", value), headers)) == event


@pytest.mark.parametrize("paths", [{"id": "@header"}, {"features": "@header.x"}, {"reward": "@key.x"}])
def test_a_path_outside_the_value_that_cannot_work_is_refused(paths):
    with pytest.raises(ValueError, match=next(iter(paths))):
        FieldPaths(**paths)
