"""Shards that have been multiplied go on as the old ones would have."""

import json
import random
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, Source
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.engine import Engine
from thalweg.workers.kafka.backup.file import PipelineBackup
from thalweg.workers.kafka.backup.growing import with_shards

ROLES = ("features", "labels", "control", "answers", "requests", "outcomes")
SOURCES = [Source(role, role, role, 0) for role in ROLES]
KEYS = [f"{number}:k" for number in range(13)]
ARMS = {"a": {"max_cost": 1}, "b": {"max_cost": 2}}


class Shards:
    def __init__(self, **settings):
        settings = msgspec.convert({"key_field": "site", "shards": 2} | settings, EngineSettings)
        self.engines = [Engine(settings) for _ in range(2)]
        self.now, self.offsets, self.outputs, self.asked = 10**9, Counter(), [], []

    def send(self, role, **event):
        self.now, self.offsets[role] = self.now + 100, self.offsets[role] + 1
        record = ROLES.index(role), self.offsets[role], self.now, self.now, None, json.dumps(event).encode()
        framer = Framer(self.engines[0].settings, SOURCES)
        self.process(framer.frames(Records(*([cell] for cell in record)), self.now))

    def process(self, frames):
        for shard, frame in frames:
            outputs = self.engines[shard].process(frame)
            self.outputs += (msgspec.json.encode(it) for _, events in outputs.by_use() for it in events)
            self.asked += outputs.queries

    def grow(self, count):
        saved, self.engines = [engine.save(everything=True) for engine in self.engines], []
        for share in (Share(number, len(saved), count) for number in range(count)):
            heir = Engine.restore(saved[share.parent])
            heir.keep_only(share)
            self.engines.append(Engine.restore(heir.save(everything=True)))

    def totals(self):
        idle = Framer(self.engines[0].settings, SOURCES).idle_frame(self.now)
        self.process((shard, idle) for shard in range(len(self.engines)))
        counts = sum((Counter(engine.counts()) for engine in self.engines), Counter())
        counts["pending"] = sum(engine.pending for engine in self.engines)
        counts["scored"] = sum(engine.scorecard().overall.count for engine in self.engines)
        counts["keys"] = sum(
            it[2] for engine in self.engines for it in engine.program.metrics() if it[0] == "keys"
        )
        return counts


def value(number):
    return random.Random(number).random()


def about(number):
    return {"id": number, "site": KEYS[number * 7 % len(KEYS)]}


def predicting(shards, number):
    shards.send("features", **about(number), features={"a": value(number), "card": f"c{number % 3}"})
    for other in [number - 40] * (number % 5 > 0) + [number + 9] * (number % 11 == 0):
        shards.send("labels", **about(other), label=value(other) > 0.5)
    if number in (200, 500):
        shards.send("control", command="checkpoint" if number == 200 else "rollback", name="before")


def buying(shards, number):
    shards.send("features", **about(number), features={})
    shards.asked.sort(key=lambda query: query.event_id)
    for query in [it for it in shards.asked if int(it.id) < number - 5]:
        shards.asked.remove(query)
        if int(query.id) % 40:
            shards.send(
                "answers", id=query.id, site=query.key, feature=query.feature, value=value(int(query.id))
            )
    shards.send("labels", **about(number - 30), label=value(number - 30) > 0.5)


def spending(shards, number):
    shards.send("requests", **about(number))
    shards.send("outcomes", **about(number - 20), cost=0.5)
    shards.send("outcomes", **about(number - (10 if number % 2 else 40)), reward=value(number) // 0.5)


WINDOW = {"by": ["site", "card"], "window": "1m", "aggregate": "label_rate", "of": True}
TREE = {"model": "plastic", "label_wait": "12s", "explain": True}
KINDS = {
    "windows": (
        predicting,
        TREE | {"derived": {"rate": WINDOW}, "challengers": {"old": {"model": "efdt", "publish": True}}},
    ),
    "silence": (predicting, TREE | {"default_label": False, "label_settle": "2s"}),
    "ufodt": (buying, {"model": "ufodt", "costs": {"a": 1, "b": 2}, "acquisition": {"answer_wait": "9s"}}),
    "budget": (spending, {"model": "omega-ucb", "budget": 25, "arms": ARMS}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_and_totals_are_those_of_shards_that_stay(kind):
    step, settings = KINDS[kind]
    staying, growing = Shards(**settings), Shards(**settings)
    for number in range(600):
        for shards in (staying, growing):
            step(shards, number)
        if number == 300:
            growing.grow(6)
            assert growing.totals() == staying.totals()
    assert sum(bool(engine.pending) for engine in growing.engines) > 2
    assert growing.totals() == staying.totals()
    assert sorted(growing.outputs) == sorted(staying.outputs)


def test_a_budget_for_labels_is_not_spent_again():
    shards = Shards(**TREE, labelling={"budget": 60, "cost": 1, "rate": 0.15})
    for number in range(900):
        shards.send("features", **about(number), features={"a": value(number)})
        if number == 300:
            assert 20 < shards.totals()["labels_requested"] < 50
            shards.grow(4)
    assert 55 < shards.totals()["labels_requested"] <= 60


def test_a_total_budget_that_one_heir_has_passed_is_refused():
    shards = Shards(model="omega-ucb", budget=100, arms=ARMS, spending={"total_budget": 40})
    for number in range(10):
        shards.send("requests", id=number, site="only")
    with pytest.raises(ValueError, match=r"have taken \d+ of total_budget, which is more than its part of 5"):
        shards.grow(8)


def test_a_quarantined_record_after_the_snapshot_stays_unread():
    engine = Engine(EngineSettings(model="plastic", key_field="site"))
    value = json.dumps(about(1) | {"features": {"a": 1}}).encode()
    frames = Framer(engine.settings, SOURCES).frames(Records([0], [7], [1], [1], [None], [value]), 1)
    shard = SimpleNamespace(
        number=0, landmarks={}, parts=lambda: engine.save(everything=True), tail=lambda: dict(frames).values()
    )
    _, (outputs,) = with_shards(PipelineBackup("", {}, [shard]), 2, ["features:0:7"])
    assert (outputs.predictions, [it.reason for it in outputs.dead_letters]) == ([], ["quarantined"])
