"""Keys that run together, or sleep while idle, give what each would give alone."""

import random

import msgspec
import pytest

from tests.engine.test_determinism import outcome, random_sizes
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed, threshold_rows
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.settings import ChallengerConfig
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.learning.drift_watch import SleepingWatch
from thalweg.workers.engine.learning.key_model import IDLE_SNAPSHOTS
from thalweg.workers.engine.learning.recent_origins import RecentOrigins
from thalweg.workers.engine.programs.predict.crowd import Crowd

KEYED = {"key_field": "site", "model": "plastic-a"}


def unlike_keys():
    """Both detectors alarm, and the keys pass each size that a seat has room for."""
    generator, feed, timeline = random.Random(0), Feed(), []
    for n in range(3600):
        site = ("plain", "long ids", "many classes", 7, "plain", "wide" if n % 60 == 5 else 7)[n % 6]
        features = {"a": generator.random(), "b": generator.gauss(8 * (n > 2000), 1)}
        features |= {"c": generator.choice("xyz")} if site == "plain" else {}
        features |= {f"x{column}": 1.0 for column in range(n // 12)} if site == "wide" else {}
        label = n // 90 if site == "many classes" else (features["a"] > 0.5) != (n > 2600)
        event = {"id": f"{n}{'.' * 950 * (site == 'long ids' and n % 5 == 0)}", "site": site}
        timeline.append((n, FEATURES, event | {"features": features}))
        timeline.append((n + generator.choice([0, 3, 80]), LABELS, event | {"label": label}))
    forget = {"command": "forget", "what": {"features": ["c"], "labels": ["3"]}}
    commands = {700: {"command": "freeze"}, 800: {"command": "resume"}, 3300: forget}
    timeline += [(n, CONTROL, command) for n, command in commands.items()]
    records = []
    for moment, source, value in sorted(timeline, key=lambda item: item[0]):
        feed.now = 1_000_000 + 20 * moment
        records.append(feed.record(source, value))
    return records


@pytest.fixture(scope="module")
def records():
    return unlike_keys()


def everything(feed):
    models = [model.save() for model in feed.engine.models.values()]
    for model in models:  # How many origins are kept beyond those needed depends on the batches.
        model.watch.input_origins = model.watch.error_origins = None
        model.is_idle = False
    others = feed.challenger_predictions, feed.label_requests, feed.engine.scorecard().summary()
    return outcome(feed), others, list(map(msgspec.msgpack.encode, models))


@pytest.mark.parametrize(
    "settings",
    [
        {"labelling": LabellingConfig(rate=0.5)},
        {"shared_model": True, "challengers": {"other": ChallengerConfig(model="efdt", publish=True)}},
        {"bare_alarms": True},
        {"drift": "off"},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_keys_in_the_crowd_equal_keys_alone(records, settings, monkeypatch):
    def run(sizes):
        feed = Feed(**KEYED, min_feature_rows=1, **settings)
        feed.apply_in_pieces(records, sizes)
        return feed

    seat, seats = Crowd.seat, set()
    monkeypatch.setattr(Crowd, "seat", lambda *given: seats.add(found := seat(*given)) or found)
    together = run(random_sizes(0, 150))
    assert {None, 0, 1, 2, 3} <= seats
    assert not together.dead_letters
    kinds = {event.kind for event in together.drifts}
    assert kinds == (set() if "drift" in settings else {"input", "performance"})
    monkeypatch.setattr(Crowd, "seat", lambda *_: None)
    assert everything(together) == everything(run(iter([len(records)])))


def sleepers(feed):
    return {key for key, model in feed.engine.models.items() if isinstance(model._watch, SleepingWatch)}


def test_idle_keys_sleep_through_restarts_and_new_settings_and_lose_nothing(records):
    def run(idle_snapshots):
        feed = Feed(**KEYED)
        feed.apply(records[:3900])
        feed.restore()
        for _ in range(idle_snapshots):
            feed.snapshot()
        asleep = [sleepers(feed)]
        feed.restart(**KEYED, label_wait="2h")
        asleep.append(sleepers(feed))
        feed.apply(records[3900:])
        return feed, asleep

    (slept, asleep), (never, none_asleep) = run(IDLE_SNAPSHOTS), run(0)
    assert asleep == [slept.engine.models.keys()] * 2
    assert none_asleep == [set(), set()]
    assert not sleepers(slept)
    assert {event.kind for event in slept.drifts} == {"input", "performance"}
    assert everything(slept) == everything(never)


def test_a_key_with_rows_stays_awake():
    feed = Feed(**KEYED)
    feed.features("once", site="idle")
    for n in range(IDLE_SNAPSHOTS):
        feed.features(n, site="busy")
        feed.snapshot()
    assert sleepers(feed) == {"idle"}


def test_a_detector_lets_go_of_old_rows_after_an_older_sequencer_has_taken_its_watch_away():
    feed = Feed()
    rows = [feed.record(FEATURES, {"id": n, "features": it[0]}) for n, it in enumerate(threshold_rows(6000))]
    feed.apply(rows[:500])
    feed.configure(model="plastic-a", bare_alarms=True)
    feed.apply(rows[500:])
    assert feed.engine.models[None].watch.inputs.history.first > 3000


@pytest.mark.parametrize("size", [1, 8, 90, 500])
def test_enough_origins_are_kept_and_not_many_more(size):
    origins, recent = [Origin(f"row {n}", 0, n, n, None) for n in range(4000)], RecentOrigins()
    for start in range(0, len(origins), size):
        recent.extend(origins[start : start + size], keep=400)
        recent = RecentOrigins(recent.save()) if start == 2000 else recent
    kept = recent.unpack()
    assert 400 <= len(kept) < 900
    assert kept == origins[-len(kept) :]
