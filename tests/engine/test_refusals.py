import json
import math
from itertools import count

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.feed import BAD_VALUES, FEATURES, LABELS, Feed
from thalweg.models import InputError
from thalweg.workers.engine.engine import Engine, EngineCrashError
from thalweg.workers.engine.learning.key_model import KeyModel
from thalweg.workers.kafka.clients.publisher import MAX_MESSAGE_BYTES

MORE_BAD_VALUES = [
    (b"[]", "invalid_event"),
    (b'{"features": {}}', "invalid_event"),
    (b'{"id": "", "features": {}}', "invalid_event"),
    (b'{"id": true, "features": {}}', "invalid_event"),
    (b'{"id": "r", "features": {"a": true}}', "wrong_type"),
    (b'{"id": "r", "features": {"new": ["x"]}}', "wrong_type"),
    (b'{"id": "r", "features": {"a": 1' + b"0" * 400 + b"}}", "wrong_type"),
    (b'{"id": "\\ud800", "features": {"a": NaN}}', "invalid_json"),
    (b'{"id": "r", "features": {"a": 1}, "label": "' + b"x" * 151 + b'"}', "too_long"),
    (b'{"id": "r", "features": {"' + b"n" * 257 + b'": 1}}', "too_long"),
    (b'{"id": "' + b"i" * 1025 + b'", "features": {}}', "too_long"),
    (b'{"id": "NaN' + b'\\"' * 200_000, "invalid_json"),
]


@pytest.mark.parametrize(("value", "reason"), BAD_VALUES + MORE_BAD_VALUES, ids=lambda item: repr(item)[:40])
def test_a_bad_record_becomes_one_dead_letter_and_leaves_the_model_alone(value, reason):
    feed = Feed()
    feed.features("good", label="x")
    before = msgspec.msgpack.encode(feed.engine.models[None].save())
    feed.send(FEATURES, value, key=b"\xff")

    (letter,) = feed.dead_letters
    assert (letter.reason, letter.topic, letter.partition, letter.offset) == (reason, "p.features", 0, 1)
    assert (letter.source_key, letter.value) == (b"\xff", value and value[:500_000])
    assert len(msgspec.json.encode(letter)) < MAX_MESSAGE_BYTES
    assert msgspec.msgpack.encode(feed.engine.models[None].save()) == before
    assert (len(feed.predictions), feed.counters.dead_letters) == (1, {reason: 1})


def test_a_refused_row_can_be_sent_again_corrected():
    feed = Feed(feature_types={"a": "numeric"})
    feed.features("r", {"a": "high"})
    assert "feature 'a': expected a number, got 'high'" in feed.dead_letters[0].message
    assert feed.engine.models == {}
    feed.features("r", {"a": 9})
    assert len(feed.predictions) == 1


def test_a_dead_letter_has_the_id_of_an_event_that_is_otherwise_wrong():
    feed = Feed()
    feed.features("r", label=[1])
    assert [(letter.id, letter.reason) for letter in feed.dead_letters] == [("r", "invalid_event")]


def test_null_nan_and_absent_are_all_missing_but_text_is_untouched():
    feed = Feed(feature_types={"word": "categorical"})
    feed.features("first", {"a": 1, "word": "NaN"})
    feed.features("NaN", {"a": math.nan, "word": 'say "Infinity"', "b": -math.inf})
    feed.features("null", {"a": None})
    feed.label("first", math.nan)

    assert [prediction.id for prediction in feed.predictions] == ["first", "NaN", "null"]
    assert feed.engine.models[None].features.save().categories == [None, ["NaN", 'say "Infinity"']]
    assert [letter.reason for letter in feed.dead_letters] == ["missing_label"]


def test_brackets_inside_text_are_no_nesting():
    feed = Feed()
    feed.features("r", {"a": "[" * 100})
    assert (len(feed.predictions), feed.dead_letters) == (1, [])


def test_each_limit_has_its_refusal():
    feed = Feed(key_field="k", max_keys=1, max_features=2, max_classes=2)
    feed.features(1, {"a": 1, "b": 1}, k="x", label="p")
    feed.features(2, {"a": 1}, k="x", label="q")
    feed.features(3, {"c": 1}, k="x")
    feed.features(4, {"a": 1}, k="y")
    feed.features(5, {"a": 1}, k="x", label="r")
    feed.label(6, "r", k="x")
    reasons = ["too_many_features", "too_many_keys", "too_many_classes", "too_many_classes"]
    assert [letter.reason for letter in feed.dead_letters] == reasons


def test_an_id_used_as_a_feature_is_named_once_and_stops_growing():
    feed = Feed(max_categories=10)
    for n in range(25):
        feed.features(n, {"order": f"o{n}"})
    (warning,) = feed.warnings
    assert "'order'" in warning
    assert (len(feed.predictions), feed.counters.categories_overflowed) == (25, 15)


def test_declaring_a_type_repairs_a_feature_that_was_mistaken():
    feed = Feed()
    feed.features(1, {"zip": 10115})
    feed.features(2, {"zip": "SW1"})
    feed.configure(feature_types={"zip": "categorical"})
    feed.features(3, {"zip": "SW1"})
    feed.label(1, "x")
    assert [prediction.id for prediction in feed.predictions] == ["1", "3"]
    assert feed.counters.labels_learned == 1


def test_a_crash_names_the_record_and_quarantine_gets_past_it(monkeypatch):
    observe = KeyModel.observe

    def faulty(self, row, *arguments):
        assert row.origin.id != "poison"
        return observe(self, row, *arguments)

    monkeypatch.setattr(KeyModel, "observe", faulty)
    with pytest.raises(EngineCrashError, match=r"p\.features:0:0"):
        Feed().features("poison")
    feed = Feed(quarantine=["p.features:0:0"])
    feed.features("poison")
    feed.features("fine")
    assert ([letter.reason for letter in feed.dead_letters], len(feed.predictions)) == (["quarantined"], 1)


def test_quarantine_also_stops_a_row_that_is_already_waiting():
    feed = Feed(default_label="x", label_wait="1s")
    feed.features("poison")
    feed.engine = Engine.restore(feed.engine.save(everything=True), ["p.features:0:0"])
    feed.wait(1)
    assert (feed.engine.pending, feed.counters.labels_learned) == (0, 0)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
FIELDS = {
    "label": JSON,
    "time": JSON,
    "k": JSON,
    "features": st.dictionaries(st.sampled_from("abk"), JSON) | JSON,
}
EVENTS = st.fixed_dictionaries({"id": st.integers(0, 3) | JSON}, optional=FIELDS)
RECORDS = st.tuples(
    st.sampled_from([FEATURES, LABELS]),
    EVENTS.map(lambda event: json.dumps(event).encode()) | st.binary(max_size=20),
    st.none() | st.binary(max_size=2),
)


@given(st.lists(RECORDS, max_size=12), st.sampled_from([None, "k"]))
def test_every_feature_record_is_answered_refused_or_counted(records, key_field):
    feed = Feed(key_field=key_field)
    for record in records:
        feed.send(*record)
    refused = sum(letter.topic == "p.features" for letter in feed.dead_letters)
    sent = sum(source == FEATURES for source, _, _ in records)
    assert len(feed.predictions) + refused + feed.counters.rows_repeated == sent
    assert json.loads(msgspec.json.encode([feed.predictions, feed.dead_letters]))


@pytest.mark.parametrize("failing_step", range(4))
def test_a_refusal_while_the_clock_moves_leaves_each_record_one_outcome(monkeypatch, failing_step):
    feed, steps = Feed(), count()
    advance = feed.engine.program.advance

    def advance_or_refuse(now):
        if next(steps) == failing_step:
            raise InputError("injected", "a wait went wrong")
        advance(now)

    monkeypatch.setattr(feed.engine.program, "advance", advance_or_refuse)
    records = []
    for value in (
        {"id": "a", "features": {}},
        {"id": "b", "features": {}},
        b"{bad",
        {"id": "c", "features": {}},
    ):
        feed.now += 1000
        records.append(feed.record(FEATURES, value))
    feed.apply(records)
    assert [item.id for item in feed.predictions] == ["a", "b", "c"]
    assert [(letter.offset, letter.reason) for letter in feed.dead_letters] == [(2, "invalid_json")]
    assert feed.warnings == ["a wait could not be ended: a wait went wrong"]
