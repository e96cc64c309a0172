"""Outputs depend on the order of the records alone: not on batches, and not on restarts."""

import random

import msgspec
import pytest

from tests.support.feed import CONTROL, FEATURES, LABELS, Feed
from thalweg.models import StateError
from thalweg.schemas.config.settings import ChallengerConfig
from thalweg.workers.engine.core.parts import pack_parts, unpack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.predict import crowd
from thalweg.workers.engine.waiting import aging_map, closed_ids

SETTINGS = {
    "key_field": "site",
    "label_wait": "20s",
    "default_label": "none",
    "max_pending": 200,
    "max_remembered_ids": 500,
    "explain": True,
}


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(aging_map, "_SEGMENT_ENTRIES", 32)
    monkeypatch.setattr(closed_ids, "_SEGMENT_IDS", 64)


def eventful_records():
    """Drift, new features, classes and keys, and labels that are early, late, repeated or absent."""
    generator = random.Random(1)
    feed = Feed()
    timeline = []
    for n in range(6000):
        site = f"s{generator.randrange(2 if n < 5000 else 20)}"
        features = {
            "a": generator.random(),
            "b": generator.gauss(8 * (n > 2500), 1),
            "c": generator.choice("xyz"),
        }
        if n > 1500:
            features["d"] = generator.choice([None, 1.5, 3])
        label = "rare" if n > 2000 and n % 50 == 0 else (features["a"] > 0.5) != (n > 3500)
        timeline.append((n, FEATURES, {"id": n % 4000, "site": site, "features": features}))
        for _ in range(generator.choice([0, 1, 1, 1, 1, 1, 1, 1, 1, 2])):
            delay = generator.choice([-30, 1, 5, 5, 40, 40, 150, 900])
            timeline.append((n + delay, LABELS, {"id": n % 4000, "site": site, "label": label}))
        if n % 500 == 0:
            timeline.append((n, FEATURES, b"{bad"))
    commands = [(1000, "checkpoint"), (1700, "freeze"), (1900, "resume"), (5500, "rollback")]
    timeline += [(n, CONTROL, {"command": command, "name": "early"}) for n, command in commands]
    records = []
    for moment, source, value in sorted(timeline, key=lambda item: item[0]):
        feed.now = 1_000_000 + 20 * moment + 30_000 * (moment // 2000)
        records.append(feed.record(source, value))
    return records


def outcome(feed):
    outputs = [feed.predictions, feed.drifts, feed.dead_letters, feed.counters]
    return [msgspec.json.encode(item) for item in outputs], feed.engine.scores(), feed.engine.pending


def run(records, sizes, between_batches=lambda feed: None, **settings):
    feed, start = Feed(**SETTINGS | settings), 0
    while start < len(records):
        size = next(sizes)
        feed.apply(records[start : start + size])
        between_batches(feed)
        start += size
    return feed


def random_sizes(seed, largest):
    generator = random.Random(seed)
    return iter(lambda: generator.randint(1, largest), None)


@pytest.fixture(scope="module")
def records():
    return eventful_records()


@pytest.fixture
def whole(records):
    return run(records, iter([len(records)]))


def test_the_stream_exercises_every_case(whole):
    assert {event.kind for event in whole.drifts} == {"input", "performance"}
    assert any(prediction.path for prediction in whole.predictions)
    for case in ("labels_early", "labels_late", "labels_repeated", "rows_defaulted", "rows_overflowed"):
        assert getattr(whole.counters, case), case
    outputs = whole.predictions + whole.drifts + whole.dead_letters
    assert len({event.event_id for event in outputs}) == len(outputs)


@pytest.mark.parametrize("largest", [1, 7, 900])
def test_batching_changes_nothing(records, whole, largest):
    assert outcome(run(records, random_sizes(0, largest))) == outcome(whole)


def test_keys_that_run_together_equal_batches(records, monkeypatch):
    settings = {"explain": False, "params": {"max_bytes": 10_000}, "segments": ["c", "d", "site"]}
    settings["challengers"] = {"other": ChallengerConfig(model="hoeffding", publish=True)}
    generator = random.Random(3)

    def restart_now_and_then(feed):
        if generator.random() < 0.03:
            feed.engine = Engine.restore(feed.engine.save(everything=True))

    def state(feed):
        return (
            outcome(feed),
            feed.challenger_predictions,
            feed.engine.program.shared.slots,
            feed.engine.scorecard().summary(),
            [it.learned() for it in feed.engine.models.values()],
        )

    mixed = run(records, random_sizes(3, 120), restart_now_and_then, **settings)
    monkeypatch.setattr(crowd.Crowd, "seat", lambda *_: None)
    assert {event.kind for event in mixed.drifts} == {"input", "performance"}
    assert state(mixed) == state(run(records, iter([len(records)]), **settings))


def test_resuming_from_a_file_equals_never_stopping(records, whole):
    def restart(feed):
        feed.engine = Engine.restore(unpack_parts(pack_parts(feed.engine.save(everything=True))))

    assert outcome(run(records, random_sizes(1, 900), restart)) == outcome(whole)


def test_resuming_from_snapshots_of_what_changed_equals_never_stopping(records, whole):
    generator = random.Random(2)
    stored, reused = {}, set()

    def snapshot(feed):
        parts = feed.engine.save()
        reused.update(name.split("/")[0] for name, data in parts.items() if data is None)
        kept = {name: stored[name] if data is None else data for name, data in parts.items()}
        stored.clear()
        stored.update(kept)
        if generator.random() < 0.3:
            feed.engine = Engine.restore(stored)

    assert outcome(run(records, random_sizes(2, 120), snapshot)) == outcome(whole)
    assert {"waiting", "closed", "checkpoints"} <= reused


def test_only_the_models_that_changed_are_saved_again():
    feed = Feed(key_field="site")
    for n in range(40):
        feed.features(n, site=n)
    feed.engine.save()
    feed.label(39, "x", site=39)
    assert [name for name, data in feed.engine.save().items() if data and "models" in name] == ["models/4"]


def test_damaged_state_is_refused_by_name(whole):
    parts = whole.engine.save(everything=True)
    data = pack_parts(parts)
    with pytest.raises(StateError, match="truncated or altered"):
        unpack_parts(data[:-1])
    with pytest.raises(StateError, match="not a saved pipeline state"):
        unpack_parts(parts["engine"])
    del parts["models/0"]
    with pytest.raises(StateError, match="lacks its part 'models/0'"):
        Engine.restore(parts)
