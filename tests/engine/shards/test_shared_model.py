"""The keys of a shard share a model, which each key's own corrects."""

import json
import random

import msgspec
import pytest

from tests.engine.shards.test_more_shards import Shards
from tests.engine.test_determinism import eventful_records, outcome, random_sizes
from tests.support.feed import CONTROL, FEATURES, LABELS, Feed, threshold_rows
from thalweg.schemas.config.decision import DecisionConfig
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.rules import check_settings
from thalweg.schemas.config.settings import ChallengerConfig, EngineSettings
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.warm_start import warm_start_frames

ON = {"key_field": "site", "shared_model": True, "drift": "off"}
TREE = {"model": "plastic-a"}
YES, NO = {"a": 0.9, "b": 0.5}, {"a": 0.1, "b": 0.5}


def teach(feed, site, count=400, label=lambda row, is_high: is_high):
    records = []
    for row, is_high in threshold_rows(count, seed=len(feed.predictions)):
        event = {"id": len(feed.predictions) + len(records), "site": site}
        records += [feed.record(FEATURES, event | {"features": row})]
        records += [feed.record(LABELS, event | {"label": label(row, is_high)})]
    feed.apply(records)
    return feed


def ask(feed, site, row=YES):
    feed.features(f"asked {len(feed.predictions)}", row, site=site)
    return feed.predictions[-1]


def shown(feed, role="serving"):
    return feed.engine.program.slots(list(feed.engine.models.values()))[role][0]


@pytest.mark.parametrize("model", ["plastic-a", "blend"])
def test_a_new_key_is_answered_from_its_first_row(model):
    feed = teach(Feed(**ON, model=model), "old")
    high, low = ask(feed, "new"), ask(feed, "new", dict(reversed(NO.items())))
    assert (high.label, low.label, high.warming_up, high.labels_learned) == ("true", "false", False, 0)
    assert sum(high.probabilities.values()) == pytest.approx(1)
    assert ask(teach(Feed(key_field="site", model=model), "old"), "new").label is None
    assert ask(teach(Feed(**ON, model=model), "old", 150), "new").warming_up
    assert (feed.counters.rows, feed.counters.labels_learned, len(feed.engine.models)) == (402, 400, 2)
    assert shown(feed)["labels_learned"] == shown(feed)["shared_model"]["labels_learned"] == 400


def test_a_key_with_the_opposite_concept_outweighs_the_shared_model():
    feed = Feed(**ON)
    for _ in range(20):
        teach(teach(feed, "odd", 3, lambda row, is_high: not is_high), "old", 30)
    assert [ask(feed, site).label for site in ("old", "odd", "new")] == ["true", "false", "true"]


def test_a_shared_tree_never_splits_on_the_key():
    feed = Feed(**ON, explain=True)
    for site in "ababab":
        teach(feed, site, 150, lambda row, _, label=site: label)
    assert all(step.feature != "site" for step in ask(feed, "new").path)


def test_a_regression_starts_from_the_shared_value_and_moves_to_its_own():
    feed = teach(Feed(**ON, task="regression"), "old", 1500, lambda row, _: 10 * row["a"])
    first = ask(feed, "new")
    assert first.lower <= first.value == pytest.approx(9, abs=1)
    teach(feed, "new", 100, lambda row, _: -500)
    assert ask(feed, "new").value == pytest.approx(-500, rel=0.1)


def test_keys_may_differ_in_columns_categories_types_and_classes():
    feed = Feed(**ON, max_classes=3)
    for n in range(300):
        colour = ("red", "green")[n % 2]
        feed.features(n, {"size": 1.0, "colour": colour}, site="old", label=colour.upper())
    assert ask(feed, "new", {"colour": "green", "other": 3}).label == "GREEN"
    assert ask(feed, "odd", {"size": "large", "colour": "red"}).label == "RED"
    assert "'odd'" in feed.warnings[0]
    assert "feature 'size'" in feed.warnings[0]
    feed.features("x", {"colour": "blue"}, site="odd", label="BLUE")
    assert set(ask(feed, "old", {"colour": "red"}).probabilities) == {"RED", "GREEN", "BLUE"}
    assert not feed.dead_letters


def test_a_key_without_room_for_the_shared_classes_answers_in_its_own():
    settings = ON | TREE | {"max_classes": 2}
    feed = teach(Feed(**settings | {"shared_model": False}), "full", 50, lambda row, high: "xy"[high])
    feed.restart(**settings)
    assert ask(teach(feed, "other"), "full").probabilities.keys() == {"x", "y"}
    assert feed.predictions[-1].label == "y"


def test_freeze_checkpoint_and_rollback_cover_the_shared_model():
    feed = teach(Feed(**ON), "old")
    feed.command("checkpoint", "good")
    before = ask(feed, "first").probabilities
    feed.command("freeze")
    teach(feed, "bad", 100, lambda row, is_high: not is_high)
    assert ask(feed, "second").probabilities == before
    feed.command("resume")
    teach(feed, "bad", 100, lambda row, is_high: not is_high)
    assert ask(feed, "third").probabilities != before
    feed.restore()
    feed.command("rollback", "good")
    assert ask(feed, "fourth").probabilities == before
    assert feed.engine.program.model_set.checkpoints["good"].labels_learned == 400


@pytest.mark.parametrize("model", ["plastic-a", "blend"])
def test_what_is_forgotten_leaves_the_shared_model_and_its_checkpoints(model):
    feed = teach(Feed(**ON, model=model), "old")
    feed.features("slip", {"secret": 1.0} | YES, site="bad", label="typo")
    feed.features("waits", YES, site="old")
    feed.command("checkpoint", "early")
    feed.send(CONTROL, {"command": "forget", "what": {"features": ["secret"], "labels": ["typo"]}})
    feed.label("waits", True, site="old")
    feed.command("rollback", "early")
    prediction = ask(feed, "new")
    assert (prediction.label, set(prediction.probabilities)) == ("true", {"true", "false"})
    assert feed.engine.program.shared.common.features.names == ["site", "a", "b"]
    assert not feed.dead_letters


def test_it_can_be_turned_on_and_off_in_a_running_pipeline():
    off = ON | TREE | {"shared_model": False}
    feed, plain = teach(Feed(**off), "old"), teach(Feed(**off), "old")
    feed.restart(**ON | TREE)
    teach(feed, "other", 20, lambda row, is_high: not is_high)
    assert ask(feed, "old").probabilities == pytest.approx(ask(plain, "old").probabilities, abs=0.02)
    assert ask(feed, "new").label == "false"
    feed.command("checkpoint", "on")
    feed.restart(**off)
    assert ask(feed, "old").probabilities == plain.predictions[-1].probabilities
    assert ask(feed, "newer").label is None
    assert "shared_model" not in shown(feed)
    feed.restart(**ON | TREE)
    assert ask(feed, "newest").label is None
    feed.command("rollback", "on")
    assert ask(feed, "newest").label == "false"


def test_a_challenger_has_a_shared_model_of_its_own_and_takes_it_along():
    feed = teach(Feed(**ON, challengers={"rival": ChallengerConfig(model="blend", publish=True)}), "old")
    ask(feed, "new")
    rival = feed.challenger_predictions[-1]
    assert (rival.label, rival.warming_up) == ("true", False)
    assert rival.probabilities != feed.predictions[-1].probabilities
    feed.command("promote", "rival")
    assert ask(feed, "newer").probabilities == pytest.approx(rival.probabilities, abs=0.02)
    assert shown(feed)["shared_model"]["figures"]["rows_kept"] >= 400


def test_a_reason_is_what_the_mixed_score_would_lose_without_the_feature():
    def taught():
        feed = teach(Feed(**ON, model="blend", explain=True, positive_label=True), "old", 300)
        return teach(feed, "young", 30)

    for site in ("young", "new"):
        whole, without = ask(taught(), site), ask(taught(), site, {"b": 0.5})
        assert whole.reasons[0].feature == "a"
        change = whole.probabilities["true"] - without.probabilities["true"]
        assert whole.reasons[0].contribution == pytest.approx(change, abs=1e-4)


def test_a_new_key_gets_the_shared_path_and_the_decision():
    feed = Feed(**ON, explain=True, positive_label=True, decision=DecisionConfig(threshold=1e-9))
    prediction = ask(teach(feed, "old", 2000), "new", NO)
    assert (prediction.path[0].feature, prediction.label) == ("a", "true")
    assert prediction.probabilities["true"] < 0.1


def test_a_warm_start_brings_the_shared_model_to_every_shard():
    trained, settings = teach(Feed(**ON), "old"), ON | TREE | {"shards": 3}
    feeds = [Feed(**settings) for _ in range(3)]
    for shard, frame in warm_start_frames(pack_parts(trained.engine.save(True)), EngineSettings(**settings)):
        feeds[shard].process(frame)
    assert [shown(feed)["shared_model"]["labels_learned"] for feed in feeds] == [400] * 3
    assert sum(len(feed.engine.models) for feed in feeds) == 1


def test_each_of_more_shards_inherits_the_shared_model_and_its_checkpoint():
    shards = Shards(shared_model=True)
    for n, (row, label) in enumerate(threshold_rows(400)):
        shards.send("features", id=n, site=n % 8, features=row, label=label)
    shards.send("control", command="checkpoint", name="before")
    shards.grow(4)
    shards.send("control", command="rollback", name="before")
    shards.outputs.clear()
    for n in range(20):
        shards.send("features", id=n, site=f"new {n}", features=YES)
    assert [json.loads(output)["label"] for output in shards.outputs] == ["true"] * 20
    assert sum(it.program.model_set.checkpoints["before"].labels_learned for it in shards.engines) == 400


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"key_field": None}, "needs a key_field"),
        ({"model": "none", "drift": "pca"}, "shared_model does not go with"),
        ({"decision": DecisionConfig(threshold=0.2)}, "needs a positive_label"),
    ],
)
def test_what_cannot_share_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        check_settings(EngineSettings(**ON | settings))


def unruly_records(is_regression):
    """Keys come late and differ in everything, labels come out of order, and commands fall between."""
    generator, timeline = random.Random(2), []
    for n in range(1200):
        site = generator.randrange(2 + n // 100)
        features = {"a": generator.random(), f"only {site % 3}": generator.choice("xyz"), "junk": n}
        features["mixed"] = "text" if site % 2 else generator.random()
        label = f"class {site}" if n % 40 == 0 else (features["a"] > 0.5) != (site == 3)
        label = site * features["a"] if is_regression else label
        timeline.append((n, FEATURES, {"id": n, "site": site, "features": features}))
        timeline.append(
            (n + generator.choice([-3, 0, 5, 90]), LABELS, {"id": n, "site": site, "label": label})
        )
    forgotten = {"features": ["junk"], "labels": [] if is_regression else ["class 1"]}
    timeline += [
        (300, CONTROL, {"command": "checkpoint", "name": "early"}),
        (400, CONTROL, {"command": "freeze"}),
        (450, CONTROL, {"command": "resume"}),
        (600, CONTROL, {"command": "forget", "what": forgotten}),
        (750, CONTROL, {"command": "promote", "name": "rival"}),
        (900, CONTROL, {"command": "rollback", "name": "early"}),
    ]
    feed = Feed()
    return [feed.record(source, value) for _, source, value in sorted(timeline, key=lambda item: item[0])]


def assert_order_is_all(records, settings, seed):
    whole, cut = Feed(**settings), Feed(**settings)
    whole.apply(records)
    generator, start = random.Random(seed), 0
    for size in random_sizes(seed, 40):
        cut.apply(records[start : (start := start + size)])
        if generator.random() < 0.15:
            cut.restore()
        if start >= len(records):
            break
    assert outcome(cut) == outcome(whole)
    for name in ("challenger_predictions", "label_requests"):
        assert msgspec.json.encode(getattr(cut, name)) == msgspec.json.encode(getattr(whole, name))
    return whole


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 5))])
@pytest.mark.parametrize(
    "settings",
    [
        {
            "labelling": LabellingConfig(rate=0.3),
            "positive_label": True,
            "decision": DecisionConfig(flag_rate=0.2),
        },
        pytest.param({"model": "blend", "explain": True, "entities": ["only 1"]}, marks=pytest.mark.long),
        {"task": "regression", "explain": True},
    ],
)
def test_neither_frames_nor_restores_change_an_output(settings, seed):
    rival = {"rival": ChallengerConfig(model="blend", params={"seed": 1}, publish=True)}
    records = unruly_records("task" in settings)
    whole = assert_order_is_all(records, ON | settings | {"challengers": rival, "drift": "pca"}, seed)
    assert not whole.dead_letters
    assert whole.engine.program.rollout.promotions == 1


@pytest.mark.long
def test_nor_do_they_with_drift_and_default_labels():
    settings = ON | {"drift": "pca", "label_wait": "20s", "default_label": "none", "max_pending": 200}
    assert assert_order_is_all(eventful_records(), settings, 0).drifts


def test_nor_when_it_is_turned_on_and_off_among_many_keys():
    source, records, rows = Feed(), [], threshold_rows(1200)
    for n, (row, _) in enumerate(rows):
        records.append(source.record(FEATURES, {"id": n, "site": n % 30, "features": row}))
        if (due := n - 45) >= 0:
            records.append(source.record(LABELS, {"id": due, "site": due % 30, "label": rows[due][1]}))
    whole, cut = Feed(key_field="site"), Feed(key_field="site")
    for turn, start in enumerate(range(0, len(records), 600)):
        for feed in (whole, cut):
            feed.configure(key_field="site", shared_model=turn % 2 == 1)
        whole.apply(records[start : start + 600])
        cut.apply_in_pieces(records[start : start + 600], random_sizes(turn, 200), restarts=True)
    assert outcome(cut) == outcome(whole)
    assert shown(whole)["shared_model"]["labels_learned"] == len(records[1800:]) // 2 + 1
