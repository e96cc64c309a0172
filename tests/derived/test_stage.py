"""The feature stage inside a pipeline: what it keeps, forgets, refuses and says."""

import itertools
import random

import pytest

from tests.derived.stream import DAY, HOUR, MINUTE, START, DerivingFeed, definitions, raw_events, window
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.feed import Feed
from thalweg.models.core.state import StateError
from thalweg.schemas import TrainingConfig
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.warm_start import warm_start_frames

COUNT = {"n": window("count")}
RATE = {"rate": window("label_rate")}


def entities_of(feed):
    return {name: value for name, _, value in feed.engine.program.metrics()}.get("entities", 0)


def test_a_refused_or_repeated_row_is_in_no_window():
    feed = DerivingFeed(COUNT)
    feed.row(0, card="a", amount=1)
    feed.features("0", {"card": "a"}, time=START)
    feed.features("text", {"card": "a", "amount": "much"}, time=START)
    feed.features("list", {"card": ["a"]}, time=START)
    for time in ("yesterday", True, {"at": 1}, "2024-13-01", "nan", 1e300):
        feed.features(str(time), {"card": "a"}, time=time)
    assert [letter.reason for letter in feed.dead_letters] == ["wrong_type"] * 2 + ["invalid_time"] * 6
    assert feed.row(1, card="a") == {"n": 1}


def test_a_number_and_its_text_are_one_entity_and_no_entity_gives_missing_values():
    feed = DerivingFeed(COUNT)
    assert [feed.row(0, card=card)["n"] for card in (7, "7", 7.0, None, 2**60, 2**60 + 1)] == [
        0,
        1,
        2,
        None,
        0,
        0,
    ]


def test_without_times_the_windows_run_on_the_pipelines_clock():
    feed = DerivingFeed(COUNT | RATE)
    feed.features("1", {"card": "a"})
    feed.wait(50 * MINUTE)
    feed.label("1", 1)
    feed.features("2", {"card": "a"})
    feed.wait(50 * MINUTE)
    feed.features("3", {"card": "a"})
    assert feed.derived[1:] == [{"n": 1, "rate": 1}] * 2


def test_a_label_counts_from_its_time_but_never_before_the_latest_row():
    feed = DerivingFeed({"labels": window("label_count")})
    for _ in range(3):
        feed.row(0, card="a")
    feed.row(5 * HOUR, card="b")
    feed.label("0", 1, time=START)
    feed.label("1", 1, time=START + 5.5 * HOUR)
    feed.label("2", 1, time="soon")
    feed.label("1", 1)
    assert [feed.row(hours * HOUR, card="a")["labels"] for hours in (5.9, 6.2, 6.5)] == [3, 1, 0]
    assert "time that cannot be read" in feed.warnings[0]


def test_a_label_counts_when_it_comes_even_if_it_is_learned_later_and_silence_when_its_wait_ends():
    feed = DerivingFeed(RATE, default_label="ok", positive_label="fraud", label_wait="1m")
    feed.row(0, card="a")
    feed.row(1, card="a")
    feed.label("1", "fraud")
    assert (feed.row(2, card="a"), feed.counters.labels_learned) == ({"rate": 1}, 0)
    feed.wait(MINUTE)
    assert feed.row(62, card="a") == {"rate": pytest.approx(1 / 3)}


@pytest.mark.parametrize("first", ["ok", "fraud"])
def test_a_label_rate_is_that_of_the_rarer_class(first):
    feed = DerivingFeed(RATE)
    for label in [first, *(["ok"] * 9 + ["fraud"]) * 10]:
        feed.row(0, label, card="a")
    assert feed.row(0, card="a")["rate"] == pytest.approx(0.1, abs=0.01)
    feed.row(0, "other", card="a")
    assert "positive_label" in feed.warnings[-1]


def test_an_added_definition_starts_as_missing_and_the_others_keep_their_state():
    feed = DerivingFeed(COUNT)
    for card in "aab":
        feed.row(0, card=card)
    feed.redefine({"renamed": window("count"), "longer": window("count", "2h")})
    assert feed.row(10, card="a") == {"renamed": 2, "longer": None}
    assert feed.row(20, card="a") == {"renamed": 3, "longer": 1}
    assert feed.row(3 * HOUR, card="b") == {"renamed": 0, "longer": 0}
    feed.redefine({})
    assert (feed.row(3 * HOUR, card="b"), entities_of(feed)) == (None, 0)
    feed.redefine(COUNT)
    assert feed.row(9 * HOUR, card="b") == {"n": None}


def test_a_pipeline_can_begin_to_derive_while_rows_wait():
    feed = DerivingFeed()
    feed.row(0, card=5)
    feed.redefine(COUNT | RATE)
    feed.label("0", 1)
    assert [feed.row(1, 1, card=5), feed.row(2, card=5)] == [{"n": None, "rate": None}, {"n": 1, "rate": 1}]
    assert feed.counters.labels_learned == 2


def test_idle_entities_expire_and_a_wild_time_takes_no_history_with_it():
    feed = DerivingFeed(COUNT)
    for minute in range(1940):
        feed.row(minute * MINUTE, card=f"once{minute}" if minute % 2 else "regular")
        if minute % 100 == 50:
            feed.row(9000 * DAY, card="regular" if minute > 100 else "wild")
    assert feed.row(1940 * MINUTE, card="regular") == {"n": 29}
    assert entities_of(feed) < 420
    assert feed.row(9000 * DAY, card="wild") == {"n": 0}
    assert feed.counters.times_astray == 19
    assert len(feed.warnings) == 1


@pytest.mark.parametrize("days_off", [-400, 400])
def test_a_burst_of_mistimed_rows_takes_no_history_with_it(days_off):
    feed = DerivingFeed({"n": window("count", "1d"), "all": window("count", "1d", by=[])})
    for second in range(3000):
        is_off = 1500 <= second < 1900
        feed.row(second + is_off * days_off * DAY, card="idle" if second < 5 else f"c{second % 9}")
    assert feed.row(3000, card="idle") == {"n": 5, "all": 2600}


def test_a_definition_cannot_close_a_cycle_with_the_standard_set():
    feed = DerivingFeed({"card_price_mean_1d": {"ratio": ["card_price_ratio", "price"]}}, entities=["card"])
    derived = [feed.row(n * MINUTE, card=n % 10, price=n) for n in range(120)]
    assert "card_count_1d" in derived[-1]
    assert "card_price_ratio" not in derived[-1]


def test_a_class_that_never_comes_and_a_feature_that_goes_are_named():
    feed = DerivingFeed({"rate": window("label_rate", of="Fraud")})
    feed.row(0, "fraud", card="a")
    assert "derived.rate has 'Fraud'" in feed.engine.program.take_doubts(labels_are_over=True)[0]
    feed.redefine(COUNT)
    assert "no longer derived, and so missing: rate" in feed.warnings


def test_the_cap_evicts_the_longest_idle_and_says_so():
    feed = DerivingFeed(COUNT, max_entity_megabytes=1, max_categories=10)
    rows = ({"card": f"c{n}" if n % 100 else "busy"} for n in range(20_000))
    feed.apply(feed.records({"id": n, "time": START, "features": row} for n, row in enumerate(rows)))
    assert feed.counters.entities_evicted == 19_801 - entities_of(feed)
    assert 875_000 < feed.engine.program.stage.pool.nbytes < 1_020_000
    assert [feed.row(1, card=card)["n"] for card in ("busy", "c19999", "c1")] == [200, 1, 0]
    assert ["max_entity_megabytes" in warning for warning in feed.warnings] == [True]


def test_a_snapshot_writes_only_the_entities_that_changed():
    feed = DerivingFeed(COUNT)
    feed.apply(feed.records({"id": n, "time": START, "features": {"card": n}} for n in range(20_000)))
    sizes = []
    for _ in range(2):
        parts = feed.engine.save().items()
        sizes.append(sum(len(data) for name, data in parts if data and name.startswith("entities")))
        feed.row(1, card=5)
    assert sizes[1] < sizes[0] / 8


def test_a_warm_start_brings_each_shard_the_windows_of_its_keys():
    derived = {"n": window("count", by=["card", "bank"]), "all": window("count", by="bank")}
    settings = {"key_field": "bank", "explain": True, "model": "plastic-a", "derived": definitions(**derived)}
    old = Feed(**settings)
    for n in range(40):
        old.features(n, {"card": "a"}, time=START, bank=f"b{n % 8}")
    shards = [Feed(**settings, shards=2) for _ in range(2)]
    for shard, frame in warm_start_frames(pack_parts(old.engine.save(True)), shards[0].engine.settings):
        shards[shard].process(frame)
    assert list(map(entities_of, shards)) == [8, 8]
    with pytest.raises(StateError, match=r"the pipeline lacks \(n, all\)"):
        warm_start_frames(pack_parts(old.engine.save(True)), EngineSettings(key_field="bank"))
    for bank in ("b0", "b4"):
        feed = shards[shard_of(bank, 2)]
        feed.restore()
        feed.features("next", {"card": "a"}, time=START + 1, bank=bank)
        assert feed.predictions[0].derived == {"n": 5, "all": 5}


def test_derived_features_reach_reasons_and_examples_and_a_blend_learns_from_them():
    feed = DerivingFeed({"n": window("count", "10m")}, model="blend", training=TrainingConfig())
    generator, seen, events = random.Random(0), {}, []
    for n in range(3000):
        card = generator.randrange(20)
        is_again, seen[card] = n - seen.get(card, -99) < 10, n
        events.append({"id": n, "time": START + n * MINUTE, "features": {"card": card}, "label": is_again})
    feed.apply(feed.records(events))
    last = list(zip(feed.predictions, events, strict=True))[-200:]
    assert all(prediction.label == str(event["label"]).lower() for prediction, event in last)
    assert {prediction.reasons[0].feature for prediction, _ in last if prediction.label == "true"} == {"n"}
    assert feed.examples[-1].features["n"] == feed.derived[-1]["n"]


@pytest.mark.parametrize(("drift_on", "named"), [("features", set()), ("all", {"n"})])
def test_the_detector_leaves_them_out_unless_asked(drift_on, named):
    feed, generator = DerivingFeed(COUNT, drift="pca", drift_on=drift_on), random.Random(0)
    times = itertools.accumulate(generator.expovariate(1 / (60 if n < 2000 else 6)) for n in range(4000))
    rows = (
        {"card": generator.randrange(30), "a": generator.random(), "b": generator.random()}
        for _ in range(4000)
    )
    feed.apply(
        feed.records({"id": n, "time": START + t, "features": next(rows)} for n, t in enumerate(times))
    )
    assert {event.features[0].name for event in feed.drifts} == named


def test_for_ufodt_they_are_free_and_its_labels_reach_them():
    feed, generator = AcquisitionFeed(derived=definitions(**RATE), positive_label="bad"), random.Random(0)
    for n in range(600):
        card, noise = f"c{n % 4}-{n // 40}", {name: generator.random() for name in "abc"}
        last = feed.decide(n, noise, {"card": card}, time=START + n, label="bad" if n % 4 else "good")
        if n == 300:
            feed.restore()
    assert "rate" in feed.engine.models[None].catalogue.names
    assert [item.label for item in feed.predictions[-8:]] == ["good", "bad", "bad", "bad"] * 2
    assert last.read == []


@pytest.mark.parametrize(
    ("seconds_a_row", "cards", "windows"),
    [(0.01, 5, ("10s", "5m", "1h")), (60, 10, ("1h", "3h", "1d")), (10, 5000, ("1d", "7d", "30d"))],
)
def test_the_standard_set_suits_the_pace(seconds_a_row, cards, windows):
    feed, generator = DerivingFeed(entities=["card"], task="regression"), random.Random(0)
    rows = [
        {
            "card": generator.randrange(cards),
            "age": generator.random(),
            "price": generator.random(),
            "time_hour": 1,
        }
        for _ in range(1100)
    ]
    events = ({"id": n, "time": START + n * seconds_a_row, "features": row} for n, row in enumerate(rows))
    feed.apply_in_pieces(feed.records(events), itertools.repeat(330), restarts=True)
    wanted = {f"card_{aggregate}_{length}" for aggregate in ("count", "label_mean") for length in windows}
    assert wanted | {"card_price_ratio", "card_since_last", "time_weekday"} <= feed.derived[-1].keys()
    assert not {"time_hour", "card_age_ratio"} & feed.derived[-1].keys()


def test_the_standard_set_does_not_depend_on_batches():
    feeds = [DerivingFeed(entities=["card", "shop"], model="blend", drift="pca") for _ in range(2)]
    feeds[0].apply(feeds[0].records(raw_events(1)))
    feeds[1].apply_in_pieces(feeds[1].records(raw_events(1)), itertools.cycle([1, 45]), restarts=True)
    assert feeds[0].predictions == feeds[1].predictions
    assert feeds[0].derived[-1]


def test_fields_that_never_come_hold_text_or_clash_are_named_once():
    feed = DerivingFeed({"n": window("mean", of="note"), "m": window("count", by="crad")})
    row = {"card": "a", "note": "hello", "n": 1}
    feed.apply(feed.records({"id": n, "time": START, "features": row} for n in range(1100)))
    assert len(feed.warnings) == 3
    for warning, name in zip(feed.warnings, ("'n'", "'note'", "derived.m reads 'crad'"), strict=True):
        assert name in warning


def test_settings_without_derived_features_save_no_part_for_them():
    assert not EngineSettings().derives
    assert "windows" not in Feed().engine.save()
