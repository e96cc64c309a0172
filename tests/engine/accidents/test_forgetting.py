"""`forget` takes features and classes out of everything that refers to them, and keeps the rest."""

import random

import numpy as np
import pytest

import tests.support.toy_learner  # noqa: F401
from tests.engine.accidents.test_holding_back import columns, send
from tests.engine.test_determinism import random_sizes
from tests.engine.test_rollout import upload
from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed
from tests.support.junk import events, order_number, plain_rows, unlabelled
from thalweg.schemas.config.settings import ChallengerConfig

LEARNERS = ["blend", "plastic-a", "plastic", "efdt", "hoeffding"]
JUNK = {"junk0": 1.0, "junk1": "x", "junk2": 2.0}


def forget(feed, **what):
    feed.send(CONTROL, {"command": "forget", "what": what})


def accuracy(feed, prefix, count=300, **fields):
    """Of rows that teach nothing."""
    send(feed, events(prefix, count, label=unlabelled, **fields))
    pairs = zip(feed.predictions[-count:], plain_rows(count, prefix), strict=True)
    return np.mean([prediction.label == true for prediction, (_, true) in pairs])


def polluted(**settings):
    """The junk comes first, so that every real column and class must move."""
    feed = Feed(**settings)
    send(feed, events("first", 12, lambda _: JUNK, order_number))
    send(feed, events("real", 1500))
    return feed


@pytest.mark.parametrize("model", LEARNERS)
def test_the_rest_is_kept_also_in_challengers_and_checkpoints(model):
    feed = polluted(model=model, challengers={"other": ChallengerConfig(model="efdt", publish=True)})
    feed.command("checkpoint", "dirty")
    send(feed, events("more", 100, label=order_number))
    forget(feed, unused_features=True)
    forget(feed, rare_labels=True)
    for step in ("forgotten", "rollback"):
        feed.restore()
        assert accuracy(feed, step) > 0.9
        assert sorted(feed.predictions[-1].probabilities) == ["high", "low"]
        assert sorted(feed.challenger_predictions[-1].probabilities) == ["high", "low"]
        assert columns(feed) == ["a", "b", "colour"]
        feed.command("rollback", "dirty")
    send(feed, events("then", 500))
    assert (accuracy(feed, "last") > 0.9, feed.dead_letters) == (True, [])


@pytest.mark.parametrize("model", LEARNERS)
def test_a_feature_that_the_model_leans_on(model):
    feed, leaks = Feed(model=model), [true for _, true in plain_rows(1500, "r")]
    send(feed, events("r", 1500, lambda number: {"leak": leaks[number], "hint": len(leaks[number])}))
    forget(feed, features=["leak", "hint"])
    feed.restore()
    send(feed, events("s", 2500))
    assert accuracy(feed, "t") > 0.88


def test_the_blend_is_as_small_as_one_that_was_spared():
    feed, spared = Feed(model="blend"), Feed(model="blend")
    wide = {f"junk{number}": "x" for number in range(50)}
    send(feed, events("r", 1500, lambda n: {} if n else wide, lambda n, true: true if n % 5 else n))
    send(spared, events("r", 1500))
    forget(feed, features_like=["junk*"], labels_like=["[0-9]*"])
    sizes = [either.engine.models[None].serving.nbytes for either in (feed, spared)]
    assert sizes[0] < 1.2 * sizes[1]


def test_a_rare_class_is_boosted_again():
    feed, rows = Feed(model="blend"), list(plain_rows(4000, "r"))
    labels = [f"order-{n}" if 2000 <= n < 2020 else row["a"] > 0.97 for n, (row, _) in enumerate(rows)]
    sent = events("r", 4000, lambda n: JUNK if n < 50 else {}, lambda n, _: labels[n])
    send(feed, sent[:2500])
    forget(feed, rare_labels=True, unused_features=True)
    send(feed, sent[2500:])
    found = [item.label == "true" for item in feed.predictions[2500:]]
    assert np.mean(np.equal(found, labels[2500:])) > 0.99
    assert feed.engine.models[None].serving.shares()["experts"]["boosted trees"] > 0.1


def test_a_regression_forgets_features_and_has_no_classes():
    feed, values = Feed(task="regression"), [10 * row["a"] for row, _ in plain_rows(1500, "r")]
    send(feed, events("r", 1500, lambda n: {} if n else JUNK, lambda n, _: values[n]))
    forget(feed, unused_features=True)
    forget(feed, rare_labels=True)
    feed.features("next", {"a": 0.7, "b": 0.5, "colour": "x"})
    assert (columns(feed), feed.predictions[-1].value) == (["a", "b", "colour"], pytest.approx(7, abs=0.5))
    assert "no classes" in feed.dead_letters[0].message


def test_waiting_rows_shrink_and_are_scored_as_they_were_served():
    settings = {"segments": ["colour"], "challengers": {"other": ChallengerConfig(model="efdt")}}
    feed, spared = polluted(**settings), polluted(**settings)
    for either in (feed, spared):
        send(either, events("w", 3000, label=unlabelled))
        either.restore()
    forget(feed, features_like=["junk?"], labels_like=["order-*"])
    feed.restore()
    assert feed.engine.labelled_program.join._waiting_bytes == 3000 * 3 * 8
    for either in (feed, spared):
        either.apply(
            [either.record(LABELS, {"id": it["id"], "label": it["label"]}) for it in events("w", 3000)]
        )
    cards = [either.engine.scorecard().summary() for either in (feed, spared)]
    assert (sorted(cards[0]["classes"]), len(cards[1]["classes"])) == (["high", "low"], 14)
    assert sorted(cards[0]["segments"]["colour"]["x"]["classes"]) == ["high", "low"]
    assert cards[0]["log_loss"] == cards[1]["log_loss"]
    assert feed.engine.scores().accuracy == spared.engine.scores().accuracy
    assert feed.engine.scores().balanced_accuracy > 0.9 > spared.engine.scores().balanced_accuracy
    trials = [either.engine.program.shared.slots.trials[1].totals for either in (feed, spared)]
    assert trials[0].challenger_loss == trials[1].challenger_loss


def test_scores_since_an_earlier_moment_span_a_forgetting():
    feed = polluted()
    earlier = feed.engine.scores()
    forget(feed, rare_labels=True)
    send(feed, events("s", 50))
    scores = feed.engine.scores()
    scores.subtract(earlier)
    assert scores.labelled == 50


def test_a_new_class_gets_room_and_scores_of_its_own():
    feed = Feed()
    send(feed, events("r", 300) + events("junk", 1200, label=order_number))
    forget(feed, rare_labels=True)
    send(feed, events("new", 5, label=lambda *_: "medium"))
    assert feed.engine.scorecard().summary()["classes"]["medium"]["count"] == 5


@pytest.mark.parametrize("settings", [{}, {"default_label": "low"}, {"label_settle": "1m"}])
def test_labels_that_wait_do_not_bring_a_class_back(settings):
    feed = Feed(label_wait="1h", **settings)
    for name in ("silent", "junk", "real"):
        feed.features(name)
    for name, label in [("junk", "order-1"), ("early", "order-2"), ("real", "high")]:
        feed.label(name, label)
    forget(feed, labels_like=["order-*"])
    feed.restore()
    feed.features("early")
    feed.wait(4000)
    expected = {"high": 1, "low": 2} if "default_label" in settings else {"high": 1}
    assert (feed.engine.scorecard().labels, feed.engine.pending) == (expected, 0)


@pytest.mark.parametrize("model", ["blend", "plastic-a", "nearest-mean"])
def test_a_learner_that_can_keep_nothing_starts_afresh(model):
    feed = Feed(model=model)
    send(feed, events("junk", 30, label=order_number))
    forget(feed, rare_labels=True, features_like=["*"])
    assert feed.warnings[-1].endswith("starts afresh")
    feed.restore()
    send(feed, events("r", 1500))
    assert (feed.predictions[30].label, accuracy(feed, "s") > 0.5) == (None, True)


def test_a_class_that_is_rare_for_one_key_only_stays():
    feed = Feed(key_field="site", positive_label="fraud")
    send(feed, events("n", 50, site="north") + events("s", 1, site="south"))
    feed.features("x", {}, label="order-1", site="south")
    feed.features("y", {}, label="fraud", site="south")
    forget(feed, rare_labels=True)
    assert feed.warnings[-1] == "forgot 1 class ('order-1')"
    assert len(feed.engine.models["south"].task.labels) == 2


@pytest.mark.parametrize("kind", ["student", "embedding"])
def test_a_trained_artifact_answers_as_in_a_pipeline_that_kept_the_junk(kind):
    feed, other, rows = Feed(), Feed(), ring_rows(2300, seed=0)
    sent = [{"id": n, "features": row, "label": label} for n, (row, label) in enumerate(rows)]
    for either in (feed, other):
        either.features("junk", JUNK | rows[0][0], label="order-1")
        either.features("real", rows[0][0], label=rows[0][1])
        upload(either, ring_artifact(kind))
        either.command("promote")
        send(either, sent[:2000])
    forget(feed, features=list(JUNK), labels=["order-1"])
    for either in (feed, other):
        send(either, sent[2000:])
    answers = [[item.label for item in either.predictions[-300:]] for either in (feed, other)]
    assert np.mean(np.equal(*answers)) > 0.98
    assert (columns(feed), feed.predictions[-1].artifact) == (["x", "y", "side"], ring_artifact(kind).name)


def test_the_detector_names_the_right_feature_afterwards():
    feed = polluted()
    forget(feed, unused_features=True)
    shifted = events("s", 1500)
    for event in shifted[1000:]:
        event["features"]["b"] += 3
    send(feed, shifted)
    assert [item.features[0].name for item in feed.drifts if item.kind == "input"] == ["b"]


def test_a_pipeline_that_buys_features():
    feed = AcquisitionFeed(acquisition={"confidence": 1})
    for number, (row, _) in enumerate(telling_rows(10)):
        feed.decide(f"junk{number}", row, JUNK | {"free": 1}, label=f"order-{number}")
    feed.teach(400)
    feed.command("checkpoint", "dirty")
    feed.decide("waiting", {"a": 0.9}, JUNK)
    asked = feed.start("open", label="order-99")
    forget(feed, features_like=["junk*"], rare_labels=True)
    assert (feed.predictions[-1].id, feed.counts["cases_cut_short"]) == ("open", 1)
    feed.restore()
    feed.answer("open", asked, None)
    feed.label("waiting", True)
    for step in ("forgotten", "rollback"):
        found = [
            feed.decide(f"{step}{n}", row, {"free": n}).label for n, (row, _) in enumerate(telling_rows(100))
        ]
        assert np.mean(np.equal(found, [str(true).lower() for _, true in telling_rows(100)])) > 0.9
        assert (columns(feed), len(feed.predictions[-1].probabilities)) == (["a", "b", "c", "free"], 2)
        feed.command("rollback", "dirty")
    feed.teach(300, prefix="later")
    feed.restore()
    assert (feed.engine.scorecard().labels.total(), feed.dead_letters) == (701, [])


def test_a_wish_that_matches_nothing_changes_nothing_and_an_empty_one_is_refused():
    feed = polluted()
    before = feed.engine.models[None].save()
    forget(feed, features=["junk*"], labels=["?"])
    assert (feed.engine.models[None].save(), feed.engine.commands[-1].warning) == (before, None)
    forget(feed)
    feed.command("forget")
    forget(feed, feature=["a"])
    assert [item.reason for item in feed.dead_letters] == ["invalid_command"] * 2 + ["invalid_event"]


def accident_prone_stream(seed, keyed):
    generator, timeline = random.Random(seed), []
    for n, (row, label) in enumerate(plain_rows(1500, seed)):
        head = {"id": n} | ({"site": generator.choice("ns")} if keyed else {})
        if generator.random() < 0.1:
            names = generator.sample(range(40), generator.choice([1, 12]))
            row |= {
                f"junk{name}": f"c{generator.randrange(9)}" if name % 2 else generator.random()
                for name in names
            }
        label = f"order-{generator.randrange(200)}" if generator.random() < 0.15 else label
        timeline += [(n, FEATURES, head | {"features": row})]
        timeline += [(n + generator.randrange(-5, 80), LABELS, head | {"label": label})]
        if n % 100 == 99:
            wishes = {"features": generator.sample(sorted(row), 1)}, {"features_like": ["junk?"]}
            wishes += {"rare_labels": True}, {"labels_like": ["order-*"]}, {"labels": [label]}
            commands = [{"command": "forget", "what": wish} for wish in wishes]
            commands += [{"command": "rollback", "name": "c"}]
            timeline += [
                (
                    n,
                    CONTROL,
                    generator.choice(commands) if n != 299 else {"command": "checkpoint", "name": "c"},
                )
            ]
    maker = Feed()
    return [maker.record(source, event) for _, source, event in sorted(timeline, key=lambda item: item[:2])]


@pytest.mark.parametrize(
    ("model", "keyed", "seed"), [("blend", False, 0), ("plastic-a", True, 1), ("efdt", False, 2)]
)
def test_outputs_depend_on_neither_frames_nor_restarts(model, keyed, seed):
    def run(sizes, restarts):
        rival = {"other": ChallengerConfig(model="hoeffding")}
        feed = Feed(model=model, key_field="site" if keyed else None, challengers=rival, min_feature_rows=5)
        feed.apply_in_pieces(accident_prone_stream(seed, keyed), sizes, restarts)
        assert all(
            sum(item.probabilities.values()) == pytest.approx(1) for item in feed.predictions if item.label
        )
        models = [model.save() for model in feed.engine.models.values()]
        return feed.predictions, feed.drifts, feed.dead_letters, feed.engine.scorecard().summary(), models

    assert run(random_sizes(seed, 120), True) == run(iter([10**6]), False) == run(random_sizes(9, 10), False)
