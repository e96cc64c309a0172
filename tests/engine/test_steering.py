"""Freezing, checkpoints, rollback and warm starts."""

import pytest

from tests.support.feed import CONTROL, FEATURES, Feed, threshold_rows
from thalweg.models import StateError
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.warm_start import warm_start_frames

PROBES = [row for row, _ in threshold_rows(50, seed=9)]


def teach(feed, prefix, flip=False, count=1000, **fields):
    events = (
        {"id": f"{prefix}{n}", "features": row, "label": label != flip, **fields}
        for n, (row, label) in enumerate(threshold_rows(count))
    )
    feed.apply([feed.record(FEATURES, event) for event in events])


def answers(feed, **fields):
    for row in PROBES:
        feed.features(f"probe{len(feed.predictions)}", row, **fields)
    return [(prediction.label, prediction.probabilities) for prediction in feed.predictions[-len(PROBES) :]]


def test_a_frozen_model_is_scored_but_does_not_learn():
    feed = Feed()
    teach(feed, "good")
    before = answers(feed)
    feed.command("freeze")
    teach(feed, "wrong", flip=True)
    assert answers(feed) == before
    assert (feed.counters.labels_learned, feed.counters.labels_while_frozen) == (1000, 1000)
    assert feed.engine.scores().accuracy == pytest.approx(0.5, abs=0.03)
    feed.command("resume")
    teach(feed, "more", flip=True)
    assert answers(feed) != before


def test_a_rollback_restores_the_models_and_nothing_else():
    feed = Feed(key_field="site")
    teach(feed, "good", site="old")
    before = answers(feed, site="old")
    feed.command("checkpoint", "monday")
    teach(feed, "wrong", flip=True, site="old")
    teach(feed, "wrong", flip=True, site="new")
    feed.features("waiting", {"a": 0.9, "unseen": "x"}, site="old")
    scores = feed.engine.scores()
    feed.command("rollback", "monday")

    assert answers(feed, site="old") == before
    assert (feed.predictions[-1].model_version, feed.predictions[-1].labels_learned) == (2, 1000)
    assert answers(feed, site="new") == [(None, {})] * len(PROBES)
    assert feed.engine.scores() == scores
    feed.label("waiting", True, site="old")
    assert feed.engine.models["old"].labels_learned == 1001


def test_a_command_that_cannot_be_obeyed_is_a_dead_letter():
    feed = Feed()
    for number in range(10):
        feed.command("checkpoint", f"c{number}")
    feed.command("checkpoint", "c0")
    feed.command("checkpoint", "c10")
    feed.command("delete-checkpoint", "c0")
    feed.command("rollback", "c0")
    feed.command("rollback")
    feed.command("checkpoint", "a/b")
    feed.send(CONTROL, {"command": "explode"})
    causes = ["exists", "limit is 10", "no checkpoint 'c0'", "needs the name", "$.name", "explode"]
    assert all(cause in letter.message for cause, letter in zip(causes, feed.dead_letters, strict=True))
    assert len(feed.engine.labelled_program.model_set.checkpoints) == 9


def test_a_warm_start_brings_models_but_no_scores_and_survives_a_crash(monkeypatch):
    monkeypatch.setattr("thalweg.workers.engine.core.journal._CHUNK_BYTES", 500)
    trained = Feed()
    teach(trained, "r")
    frames = [
        frame for _, frame in warm_start_frames(pack_parts(trained.engine.save(True)), EngineSettings())
    ]
    feed = Feed()
    for frame in frames[:2] + frames:
        feed.process(frame)
        feed.engine = Engine.restore(feed.engine.save(everything=True))

    assert answers(feed) == answers(trained)
    assert (feed.engine.scores().labelled, feed.predictions[0].warming_up) == (0, False)
    teach(feed, "more")
    for frame in frames:
        feed.process(frame)
    assert feed.engine.models[None].labels_learned == 2000


def test_a_warm_start_must_be_of_the_same_kind():
    with pytest.raises(StateError, match="saved with the model plastic-a, not efdt"):
        warm_start_frames(pack_parts(Feed().engine.save(True)), EngineSettings(model="efdt"))
