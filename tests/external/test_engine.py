"""The user's own model in the engine: in shadow, alone and as an expert."""

import sys

import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

import tests.support.toy_learner  # noqa: F401
from tests.engine.test_determinism import random_sizes
from tests.engine.test_rollout import upload
from tests.external.models import (
    NUMBERS,
    as_file,
    booster,
    categorical,
    events,
    shop,
    start_sequencer,
    teach,
    train,
)
from tests.external.test_onnx import pipeline
from tests.support.feed import FEATURES, LABELS, Feed
from thalweg.models import StateError
from thalweg.models.external.own_model import OwnModel
from thalweg.schemas import ChallengerConfig
from thalweg.workers.engine.core import journal
from thalweg.workers.own_model import expert_frames


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(journal, "_CHUNK_BYTES", 10_000)


def own(rounds=20, features=(), classes=()):
    return OwnModel.from_file(as_file(booster(rounds)), features, classes)


def answers_alone(feed, rounds=20, positive="1", **options):
    X, predictions = teach(feed, 30, **options)
    given = [item.probabilities.get(positive) for item in predictions]
    return given == booster(rounds).predict(categorical(X)).tolist()


def test_in_shadow_it_changes_nothing_then_serves_alone_and_is_rolled_back():
    feed, plain, model = Feed(), Feed(), own()
    teach(feed, 100), teach(plain, 100)
    upload(feed, model)
    feed.restore()
    assert teach(feed, 300)[1] == teach(plain, 300)[1]
    (shadow,) = feed.engine.program.slots([])["artifacts"]
    assert (shadow["name"], shadow["method"], shadow["labels"]) == (model.name, "lightgbm", 300)
    assert shadow["log_loss"] < shadow["rival_log_loss"]
    feed.command("promote")
    feed.restore()
    assert answers_alone(feed)
    assert feed.predictions[-1].artifact == model.name
    feed.command("rollback")
    assert not answers_alone(feed)
    assert feed.dead_letters == []


X, VALUE = shop()
MISFITS = [
    (lambda: own(features=["wind", "load", "town", "gate", "open"]), "the stream lacks: 'wind'"),
    (lambda: own(features=["town", "load", "wind speed", "gate", "open"]), "the stream has text: 'town'"),
    (lambda: own(classes=["no", "yes"]), "the stream has the labels '1', '2'"),
    (own, "its classes are '0', '1', but the stream has the labels '2'"),
    (lambda: OwnModel.from_file(as_file(train(categorical(X), VALUE, objective="l2"))), "a regression model"),
]


@pytest.mark.parametrize(("misfit", "cause"), MISFITS)
def test_a_misfit_is_refused_by_cause_and_the_old_model_goes_on(misfit, cause):
    feed, old = Feed(model="expert"), own(5, classes=["1", "2"])
    start_sequencer(feed, old)
    teach(feed, 50, labels="12")
    upload(feed, misfit())
    (letter,) = feed.dead_letters
    assert (letter.reason, cause in letter.message) == ("invalid_artifact", True)
    start_sequencer(feed, misfit())
    assert f"expert {old.name} stays" in feed.warnings[-1]
    assert cause in feed.warnings[-1]
    assert answers_alone(feed, 5, positive="2", labels="12")
    assert feed.predictions[-1].model_version == 1


@pytest.mark.parametrize(("misfit", "cause"), MISFITS[:-1])
def test_on_a_new_stream_the_log_names_a_misfit_once(misfit, cause):
    feed = Feed(model="expert")
    start_sequencer(feed, misfit())
    for _ in range(3):
        teach(feed, 30, labels="12")
    assert sum(cause in warning for warning in feed.warnings) == 1


def test_a_learner_answers_from_the_first_row_and_follows_a_change_and_a_removal():
    feed = Feed(model="advised", challengers={"alone": ChallengerConfig(model="expert", publish=True)})

    def consulted():
        feed.restore()
        teach(feed, 40, labels=("no", "yes"))
        return feed.challenger_predictions[-1].probabilities.get("yes"), feed.predictions[-1].model_version

    def expected(rounds):
        return booster(rounds).predict(categorical(shop(40, len(feed.predictions) - 39)[0]))[-1]

    for rounds, version in ((20, 1), (20, 1), (5, 2)):
        start_sequencer(feed, own(rounds, classes=["no", "yes"]))
        assert consulted() == (expected(rounds), version)
    first, alone = feed.predictions[0], feed.challenger_predictions[0]
    assert (first.label, first.warming_up, first.labels_learned) == (alone.label, False, 0)
    assert first.probabilities["yes"] == pytest.approx((0.5 + alone.probabilities["yes"]) / 2)
    start_sequencer(feed, None)
    assert consulted() == (None, 3)
    assert feed.predictions[-1].warming_up
    assert not any(name.startswith("artifacts/") for name in feed.engine.save(everything=True))
    assert feed.warnings == []


def test_it_keeps_serving_while_its_successor_learns():
    feed = Feed(model="expert")
    start_sequencer(feed, own())
    teach(feed, 30)
    feed.restart(model="plastic")
    start_sequencer(feed, None)
    assert answers_alone(feed)


def test_keys_share_one_copy_which_is_saved_once_and_the_key_is_a_feature():
    feed, model, rows = Feed(model="expert", key_field="town"), own(), shop(60, 1)[0]
    start_sequencer(feed, model)
    for n, row in enumerate(events(rows)):
        feed.send(FEATURES, {"id": n, "town": row.pop("town"), "features": row})
    assert [item.probabilities["1"] for item in feed.predictions] == booster().predict(
        categorical(rows)
    ).tolist()
    assert [name for name, data in feed.engine.save().items() if data and b"Tree=0" in data] == [
        f"artifacts/{model.name}"
    ]
    start_sequencer(feed, model)
    assert feed.engine.save()[f"artifacts/{model.name}"] is None
    assert feed.warnings == []


def test_outputs_depend_on_neither_batches_nor_restores():
    def run(sizes, restarts):
        feed, records = Feed(model="advised"), []
        start_sequencer(feed, own())
        upload(feed, own(5))
        for n, row in enumerate(events(X[:150])):
            features = {name: row[name] for name in row if n > 20 or name != "town"}
            records.append(feed.record(FEATURES, {"id": n, "features": features}))
            if n >= 10:
                label = "new" if n == 90 else int(VALUE[n - 10] > 0)
                records.append(feed.record(LABELS, {"id": n - 10, "label": label}))
        feed.apply_in_pieces(records, sizes, restarts)
        return feed.predictions, feed.engine.program.slots([])

    whole = run(iter([10**6]), False)
    assert whole[0][-1].probabilities.keys() == {"0", "1", "new"}
    assert run(random_sizes(0, 30), True) == whole


def test_a_sequencer_that_dies_while_sending_changes_nothing_and_a_restore_may_come_midway():
    feed = Feed(model="expert")
    start_sequencer(feed, own(5))
    frames = expert_frames(own(), feed.engine.settings)
    for frame in frames[:-1]:
        feed.process(frame)
    assert answers_alone(feed, 5)
    for frame in frames:
        feed.process(frame)
        feed.restore()
    assert answers_alone(feed)


def test_a_failure_is_logged_once_and_gives_no_answer():
    known = X.drop(columns="open").astype(dict.fromkeys(NUMBERS, "float32"))
    exported = to_onnx(pipeline(LogisticRegression(), unknown="error").fit(known, 1 * (VALUE > 0)), known[:1])
    feed = Feed(model="expert")
    start_sequencer(feed, OwnModel.from_file(exported.SerializeToString()))
    for _ in range(2):
        rows, predictions = teach(feed, 30, edit=lambda rows: rows.replace({"town": {"Aue": "a new town"}}))
        assert [item.label is None for item in predictions] == (rows["town"] == "Aue").tolist()
    assert ["has no answer for rows" in warning for warning in feed.warnings] == [True]


def test_a_worker_without_the_library_refuses_a_shadow_and_stops_at_an_expert(monkeypatch):
    feed, model = Feed(model="advised"), own()
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    upload(feed, model)
    assert "needs lightgbm" in feed.dead_letters[0].message
    with pytest.raises(StateError, match="needs lightgbm"):
        start_sequencer(feed, model)
