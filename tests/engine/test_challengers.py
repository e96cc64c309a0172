"""Challengers in the engine, and a model that changes at a restart."""

import random

import pytest

import tests.support.toy_learner  # noqa: F401 (it registers itself)
from tests.engine import test_rollout
from tests.engine.test_determinism import random_sizes
from tests.engine.test_rollout import upload
from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.feed import CONTROL, FEATURES, LABELS, SOURCES, Feed, threshold_rows
from thalweg.models import StateError
from thalweg.schemas import ChallengerConfig
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.programs.predict.trial import Trial
from thalweg.workers.engine.scoring.evidence import BLOCK_LABELS, bounded_loss
from thalweg.workers.engine.warm_start import warm_start_frames

STUMP = {"max_depth": 0, "leaves": "majority"}  # It can only answer with the commonest class.
QUICK = {"grace_period": 50}


def challengers(**params):
    return {name: ChallengerConfig(params=given, publish=True) for name, given in params.items()}


def teach(feed, count, **fields):
    """Return the accuracy of the answers."""
    start = len(feed.predictions)
    rows = [(row, str(label)) for row, label in threshold_rows(count, seed=start)]
    events = (
        {"id": start + n, "features": row, "label": label, **fields} for n, (row, label) in enumerate(rows)
    )
    feed.apply([feed.record(FEATURES, event) for event in events])
    return (
        sum(item.label == label for item, (_, label) in zip(feed.predictions[start:], rows, strict=True))
        / count
    )


def slots(feed):
    program = feed.engine.program
    found = program.slots(list(program.models.values()))
    return found["serving"][0], {item["name"]: item for item in found["challengers"]}


def answers(predictions):
    return [(item.id, item.label, item.probabilities, item.labels_learned) for item in predictions]


def test_a_challenger_answers_as_it_would_alone_and_changes_no_served_answer():
    toy = ChallengerConfig(model="nearest-mean", publish=True)
    quiet = ChallengerConfig(model="efdt")
    feed = Feed(challengers=challengers(quick=QUICK) | {"toy": toy, "quiet": quiet})
    alone = {
        "main": Feed(),
        "quick": Feed(params=QUICK),
        "toy": Feed(model="nearest-mean"),
        "quiet": Feed(model="efdt"),
    }
    accuracy = {name: teach(other, 1500) for name, other in alone.items()}
    teach(feed, 1500)
    assert feed.predictions == alone["main"].predictions != alone["quick"].predictions
    assert (
        len({item.event_id for item in feed.challenger_predictions})
        == len(feed.challenger_predictions)
        == 3000
    )
    for name in ("quick", "toy"):
        published = [item for item in feed.challenger_predictions if item.challenger == name]
        assert answers(published) == answers(alone[name].predictions)
    for name, item in slots(feed)[1].items():
        assert (item["labels"], item["accuracy"], item["rival_accuracy"]) == (
            1500,
            accuracy[name],
            accuracy["main"],
        )


def test_a_new_challenger_learns_the_waiting_rows_but_is_compared_only_on_those_that_it_answered():
    feed = Feed()
    feed.features("old")
    feed.configure(challengers=challengers(small=STUMP))
    feed.features("new")
    feed.label("old", "x")
    feed.label("new", "x")
    small = slots(feed)[1]["small"]
    assert (small["labels_learned"], small["labels"]) == (2, 1)


def test_a_promotion_swaps_the_two_and_outlasts_a_restart_and_a_rollback_undoes_it():
    settings = {"challengers": challengers(quick=QUICK)}
    feed, main, quick = Feed(**settings), Feed(), Feed(params=QUICK)
    for each in (feed, main, quick):
        teach(each, 600)
    feed.command("promote", "quick")
    feed.restart(**settings, label_wait="1h")
    teach(feed, 300), teach(quick, 300)
    assert answers(feed.predictions[600:]) == answers(quick.predictions[600:])
    serving, others = slots(feed)
    assert (serving["name"], list(others), others["main"]["labels_learned"]) == ("quick", ["main"], 900)
    assert (others["main"]["labels"], others["main"]["takes_over"], feed.warnings) == (300, False, [])

    feed.command("rollback")
    for each in (feed, main):
        each.features("probe", {"a": 0.49, "b": 0.5})
    assert answers(feed.predictions[-1:]) == answers(main.predictions[-1:])
    assert (slots(feed)[1]["quick"]["labels_learned"], feed.predictions[-1].model_version) == (600, 4)


def test_a_changed_model_learns_as_a_challenger_and_takes_over_when_it_is_no_worse():
    feed, unchanged = Feed(model="hoeffding"), Feed(model="hoeffding")
    teach(feed, 2000), teach(unchanged, 2000)
    feed.restart(model="plastic", params=QUICK)
    assert "hoeffding goes on serving, while plastic (grace_period = 50) learns" in feed.warnings[0]
    teach(feed, 8000), teach(unchanged, 8000)
    switch = next(n for n, item in enumerate(feed.predictions) if item.model_version == 3)
    assert switch >= 3400
    assert answers(feed.predictions[:switch]) == answers(unchanged.predictions[:switch])
    assert feed.predictions[switch].labels_learned == switch - 2000
    serving, others = slots(feed)
    assert (serving["model"], serving["name"], serving["automatic"], others) == ("plastic", "main", True, {})
    assert "main is no worse" in feed.warnings[1]

    feed.command("rollback")
    feed.restart(model="plastic", params=QUICK, label_wait="1h")
    teach(feed, 5000)
    serving, others = slots(feed)
    assert (serving["model"], others["main"]["no_worse"], others["main"]["takes_over"]) == (
        "hoeffding",
        True,
        False,
    )


def test_a_worse_model_takes_over_only_by_hand_and_a_change_can_be_taken_back():
    feed = Feed()
    teach(feed, 2000)
    feed.restart(params=STUMP)
    teach(feed, 10_000)
    assert slots(feed)[0]["name"] == "retiring"
    feed.restart()
    assert (slots(feed)[0]["name"], slots(feed)[0]["labels_learned"], slots(feed)[1]) == ("main", 12_000, {})
    feed.restart(params=STUMP)
    feed.command("promote", "main")
    assert "learned little or nothing" in feed.engine.commands[-1].warning == feed.warnings[-1]
    assert slots(feed)[0]["params"] == STUMP


def test_a_challenger_that_becomes_the_configured_model_keeps_what_it_has_learned():
    feed = Feed(challengers=challengers(quick=QUICK))
    teach(feed, 500)
    feed.restart(params=QUICK)
    (main,) = slots(feed)[1].values()
    assert (main["name"], main["labels_learned"], main["labels"], main["takes_over"]) == (
        "main",
        500,
        500,
        True,
    )


def test_a_promoted_challenger_that_changes_or_goes_is_succeeded_and_not_emptied():
    for later, successor in [({"quick": {"grace_period": 60}}, "quick"), ({}, "main")]:
        feed = Feed(challengers=challengers(quick=QUICK))
        teach(feed, 300)
        feed.command("promote", "quick")
        feed.restart(challengers=challengers(**later))
        serving, others = slots(feed)
        assert (serving["params"], serving["labels_learned"], others[successor]["takes_over"]) == (
            QUICK,
            300,
            True,
        )


def test_a_twin_keeps_its_name_so_that_a_repeated_promotion_undoes_nothing():
    feed = Feed()
    teach(feed, 1000)
    feed.restart(challengers=challengers(fresh={}))
    teach(feed, 300)
    for _ in range(2):
        feed.command("promote", "fresh")
        assert (slots(feed)[0]["name"], slots(feed)[0]["labels_learned"]) == ("fresh", 300)
    assert ["serving already" in letter.message for letter in feed.dead_letters] == [True]


def test_rolling_back_an_artifact_brings_back_the_model_that_was_to_take_over():
    feed = Feed()
    test_rollout.teach(feed, 300)
    feed.restart(model="efdt")
    test_rollout.teach(feed, 600)
    upload(feed, ring_artifact("student"))
    feed.command("promote")
    feed.restore()
    feed.command("rollback")
    serving, (main,) = slots(feed)[0], slots(feed)[1].values()
    assert (serving["labels_learned"], main["labels_learned"], main["artifact"]) == (900, 600, None)
    assert "main will not take over by itself" in feed.engine.commands[-1].warning


def test_a_takeover_outlasts_a_rollback_of_labels_but_not_the_promotion_of_another():
    settings = {"challengers": challengers(other=STUMP)}
    feed = Feed(**settings)
    teach(feed, 300)
    feed.restart(params=QUICK, **settings)
    feed.command("checkpoint", "c")
    feed.command("rollback", "c")
    assert (slots(feed)[1]["main"]["takes_over"], feed.engine.commands[-1].warning) == (True, None)
    feed.command("promote", "other")
    assert not slots(feed)[1]["main"]["takes_over"]
    assert "main will not take over by itself" in feed.warnings[-1]


def test_taking_a_change_back_leaves_a_promoted_challenger_serving():
    settings = {"challengers": challengers(quick=QUICK)}
    feed = Feed(**settings)
    teach(feed, 300)
    feed.command("promote", "quick")
    feed.restart(model="efdt", **settings)
    assert [name for name, item in slots(feed)[1].items() if item["takes_over"]] == ["quick"]
    feed.restart(model="plastic-a", **settings)
    teach(feed, 4000)
    assert (slots(feed)[0]["name"], slots(feed)[0]["labels_learned"]) == ("quick", 4300)


def test_what_is_no_change_of_model():
    feed = Feed(model="efdt", leaves="majority")
    teach(feed, 10)
    feed.restart(model="efdt", params={"leaves": "majority", "max_depth": 20}, max_model_megabytes=8)
    feed.restart(leaves="majority")  # Without a name, the model stays.
    assert (slots(feed)[0]["model"], slots(feed)[1], feed.warnings) == ("efdt", {}, [])
    feed.restart(params={"reach": 2})
    assert "params.reach is no parameter of efdt" in feed.warnings[0]
    assert (feed.counters.settings_refused, slots(feed)[1]) == (1, {})


def test_a_model_that_has_learned_nothing_is_replaced_at_once():
    feed = Feed()
    feed.features("waiting")
    feed.restart(model="nearest-mean")
    feed.label("waiting", "x")
    assert (slots(feed)[0]["model"], slots(feed)[0]["labels_learned"], slots(feed)[1]) == (
        "nearest-mean",
        1,
        {},
    )


def test_a_key_that_has_been_quiet_holds_back_a_takeover_and_the_log_says_so():
    feed = Feed(key_field="site", params=STUMP)
    teach(feed, 300, site="quiet")
    feed.restart(key_field="site")
    teach(feed, 4000, site="busy")
    assert slots(feed)[1]["main"]["keys_not_ready"] == 1
    assert sum("waits to learn more of 1 keys" in warning for warning in feed.warnings) == 1
    teach(feed, 400, site="quiet")
    assert (slots(feed)[0]["name"], slots(feed)[1]) == ("main", {})


@pytest.mark.parametrize(("frozen", "serving"), [(False, "good"), (True, "main")])
def test_auto_promote_takes_the_challenger_that_is_better(frozen, serving):
    feed = Feed(params=STUMP, auto_promote=True, challengers=challengers(twin=STUMP, good=QUICK))
    teach(feed, 700)
    if frozen:
        feed.command("freeze")
    teach(feed, 4000)
    assert (slots(feed)[0]["name"], len(slots(feed)[1])) == (serving, 2)


def test_commands_name_what_there_is():
    feed = Feed(challengers=challengers(small=STUMP))
    for command, name in [
        ("promote", "smal"),
        ("promote", None),
        ("promote", "main"),
        ("drop-shadow", "small"),
    ]:
        feed.command(command, name)
    causes = ["did you mean 'small'", "the challengers are: small", "serving already", "in the configuration"]
    assert [cause in letter.message for cause, letter in zip(causes, feed.dead_letters, strict=True)] == [
        True
    ] * 4


def test_an_embedding_goes_in_front_of_the_challenger_that_serves():
    feed, artifact = (
        Feed(challengers={"toy": ChallengerConfig(model="nearest-mean")}),
        ring_artifact("embedding"),
    )
    test_rollout.teach(feed, 300)
    feed.command("promote", "toy")
    upload(feed, artifact)
    test_rollout.teach(feed, 300)
    feed.command("promote")
    serving, others = slots(feed)
    assert (serving["name"], serving["artifact"], list(others)) == ("toy", artifact.name, ["main"])
    assert 0 < serving["figures"]["surprises"] < 300


def test_a_served_record_comes_back_with_its_label_after_a_restart():
    feed, rows = Feed(model="nearest-mean"), ring_rows(400, 0)
    for n, (row, _) in enumerate(rows):
        feed.features(n, row)
        if n >= 100:
            feed.label(n - 100, rows[n - 100][1])
        if n % 50 == 0:
            feed.restart(model="nearest-mean")
    wrong = sum(
        item.label not in (None, label)
        for item, (_, label) in zip(feed.predictions[:300], rows, strict=False)
    )
    assert slots(feed)[0]["figures"]["surprises"] == wrong > 0


def test_a_warm_start_brings_its_model_and_its_challengers():
    trained = Feed(model="efdt", challengers=challengers(quick=QUICK, other=STUMP))
    teach(trained, 400)
    trained.command("promote", "quick")
    state, settings = (
        pack_parts(trained.engine.save(True)),
        {"challengers": challengers(other={"delta": 0.1}, quick=QUICK)},
    )
    feed = Feed(**settings)
    for _, frame in warm_start_frames(state, EngineSettings(**settings)):
        feed.process(frame)
    serving, others = slots(feed)
    assert (serving["model"], serving["labels_learned"]) == ("efdt", 400)
    assert {name: item["labels_learned"] for name, item in others.items()} == {"other": 0, "quick": 400}
    assert feed.engine.models[None].serving.to_bytes() != trained.engine.models[None].serving.to_bytes()
    with pytest.raises(StateError, match=r"saved with the model efdt, not efdt \(grace_period = 60\)"):
        warm_start_frames(state, EngineSettings(params={"grace_period": 60}))


def test_neither_batches_nor_restarts_move_a_takeover_or_a_challengers_answers():
    toy = {"toy": ChallengerConfig(model="nearest-mean", publish=True)}
    first = {"key_field": "site", "model": "plastic", "params": STUMP, "challengers": toy, "explain": True}
    second = first | {"params": {}, "challengers": toy | challengers(quick=QUICK)}
    timeline = []
    for n, (row, label) in enumerate(threshold_rows(4500, 0)):
        timeline.append((n, FEATURES, {"id": n, "site": n % 2, "features": row}))
        timeline.append((n + 30, LABELS, {"id": n, "site": n % 2, "label": label}))
    commands = {
        3500: ("checkpoint", "c"),
        3600: ("promote", "toy"),
        3700: ("freeze", None),
        3800: ("resume", None),
    }
    commands |= {3900: ("rollback", None), 4200: ("rollback", "c")}
    timeline += [(n, CONTROL, {"command": command, "name": name}) for n, (command, name) in commands.items()]
    maker = Feed()
    records = [maker.record(source, value) for _, source, value in sorted(timeline, key=lambda item: item[0])]

    def run(sizes, restarts):
        feed = Feed(**first)
        feed.apply_in_pieces(records[:1000], sizes, restarts)
        feed.process(Framer(EngineSettings(**second), SOURCES).settings_frame())
        feed.apply_in_pieces(records[1000:], sizes, restarts)
        return feed.predictions, feed.challenger_predictions, feed.warnings, feed.dead_letters, slots(feed)

    whole = run(iter([10**6] * 2), restarts=False)
    assert list(dict.fromkeys(item.model_version for item in whole[0])) == [1, 2, 3, 4, 5, 6]
    assert run(random_sizes(0, 9), restarts=False) == whole
    assert run(random_sizes(1, 150), restarts=True) == whole


def add_label(trial, *errors):
    trial.totals.add_errors(*errors)
    trial.add_losses(*(bounded_loss(0.1 if is_wrong else 0.9) for is_wrong in errors))


def labels_until_no_worse(generator, serving, challenger, baseline, limit=30_000):
    """Each is a rate of errors. On four rows in five, what is hard for one model is hard for both."""
    trial = Trial(1, 0)
    for labels in range(1, limit + 1):
        hardness = generator.random()
        other = generator.random() if generator.random() < 0.2 else hardness
        add_label(trial, hardness < serving, other < challenger, hardness < baseline)
        if labels % BLOCK_LABELS == 0:
            trial.end_block()
            if trial.recent.is_no_worse:
                return labels
    return None


@pytest.mark.parametrize(
    ("rates", "least", "most"),
    [
        ((0.2, 0.2, 0.5), 40, 40),
        ((0.2, 0.25, 0.5), 0, 0),
        ((0.015, 0.015, 0.03), 30, 40),
        ((0.015, 0.03, 0.03), 0, 0),
    ],
    ids=["equal", "worse", "equal on a rare class", "never finds the rare class"],
)
def test_which_successors_are_found_no_worse(rates, least, most):
    generator = random.Random(0)
    assert least <= sum(labels_until_no_worse(generator, *rates) is not None for _ in range(40)) <= most


def test_a_successor_outgrows_a_bad_start():
    trial = Trial(1, 0)
    for block in range(200):
        errors = (20, 50 if block < 30 else 20, 50)
        for row in range(BLOCK_LABELS):
            add_label(trial, *(row < count for count in errors))
        trial.end_block()
        assert trial.recent.is_no_worse == (block >= 63)


def test_the_log_follows_what_serves_and_what_starts_anew():
    feed = Feed()
    teach(feed, 10)
    settings = EngineSettings(challengers=challengers(quick=QUICK))
    (note,) = feed.engine.process(Framer(settings, []).settings_frame()).notes
    assert note == "serving main: plastic-a; challengers quick: plastic-a (grace_period = 50), new"
