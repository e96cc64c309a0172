"""A regression in the engine: its labels, scores, drift events and challengers."""

import json
import math
import random
from itertools import repeat

import msgspec
import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from tests.engine.test_determinism import random_sizes
from tests.schemas.test_published import validator
from tests.support.feed import FEATURES, LABELS, Feed, threshold_rows
from tests.support.toy_regressor import CellMeans, sloping_rows
from thalweg.models.drift.errors import ErrorSizeDetector
from thalweg.models.registry import REGRESSORS
from thalweg.schemas import ChallengerConfig
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.engine.warm_start import warm_start_frames

TOY = {"task": "regression", "model": "cell-means"}
JUMPY = {"step": 0.9}  # Its squared error is about 1.7 times the default's.


def teach(feed, rows, first=0):
    events = ({"id": n, "features": x, "label": y} for n, (x, y) in enumerate(rows, first))
    feed.apply([feed.record(FEATURES, event) for event in events])
    return feed


def summary(feed):
    return feed.engine.scorecard().summary()


def slots(feed):
    return feed.engine.program.slots(list(feed.engine.models.values()))


def test_a_prediction_has_a_value_and_an_interval_and_a_classifications_has_neither():
    first, *_, last = map(
        json.loads, map(msgspec.json.encode, teach(Feed(**TOY), sloping_rows(300)).predictions)
    )
    assert [first[name] for name in ("value", "lower", "upper", "warming_up")] == [None, None, None, True]
    assert last["lower"] < last["value"] < last["upper"]
    assert (last["label"], last["probabilities"], last["warming_up"]) == (None, {}, False)
    for event in (first, last):
        validator("predictions").validate(event)
    of_classes = teach(Feed(), threshold_rows(5)).predictions[-1]
    assert msgspec.json.encode(of_classes).endswith(b'"warming_up":true}')


@pytest.mark.parametrize(
    ("label", "reason"),
    [
        *((label, "wrong_type") for label in ("late", "", "nan", "-inf", "1_0", "1,5", True, 1e101, "1e999")),
        *((label, "missing_label") for label in (None, math.nan, math.inf)),
        ([1], "invalid_event"),
    ],
)
def test_a_label_that_is_no_finite_number_is_a_dead_letter_and_its_row_goes_on_waiting(label, reason):
    feed = Feed(**TOY)
    feed.features("r")
    feed.label("r", label)
    assert ([letter.reason for letter in feed.dead_letters], feed.engine.pending) == ([reason], 1)
    feed.label("r", " -2.5e1")
    feed.features("s")
    assert feed.predictions[-1].value == -25


def test_silence_and_corrections_give_numbers():
    feed = Feed(**TOY, label_wait="10s", label_settle="1s", default_label=0, params={"step": 1.0})
    feed.features("silent", {"a": 0.1})
    feed.features("corrected", {"a": 0.9})
    for label in (5, "5.0", 7.5):
        feed.label("corrected", label)
    feed.wait(12)
    feed.features("x", {"a": 0.1})
    feed.features("y", {"a": 0.9})
    assert [event.value for event in feed.predictions[2:]] == [0, 7.5]
    assert (feed.counters.labels_corrected, feed.counters.labels_repeated) == (1, 1)


def test_it_warms_up_until_the_labels_differ():
    rows = [(row, 3 if n != 400 else 4) for n, (row, _) in enumerate(sloping_rows(500))]
    assert sum(event.warming_up for event in teach(Feed(**TOY), rows).predictions) == 401


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e12, 0), (1, 1e12), (1e98, 0)])
def test_the_scores_are_scikit_learns_at_any_scale(scale, offset):
    rows = [(x | {"site": "ab"[n % 2]}, scale * y + offset) for n, (x, y) in enumerate(sloping_rows(11_000))]
    feed = teach(Feed(**TOY, segments=["site"], drift="off"), rows)
    found, true = summary(feed), np.array([y for _, y in rows]) - offset
    value, lower, upper = np.array([(e.value, e.lower, e.upper) for e in feed.predictions], float).T - offset
    parts = (
        (found, slice(1, None)),
        (found["recent"], slice(5001, None)),
        (found["segments"]["site"]["b"], slice(1, None, 2)),
    )
    for scores, at in parts:
        assert scores["mae"] == pytest.approx(mean_absolute_error(true[at], value[at]), rel=1e-9, abs=0)
        assert scores["rmse"] == pytest.approx(root_mean_squared_error(true[at], value[at]), rel=1e-9, abs=0)
        assert scores["r2"] == pytest.approx(r2_score(true[at], value[at]), rel=1e-9)
        assert scores["coverage"] == np.mean((lower[at] <= true[at]) & (true[at] <= upper[at]))
    means = true.cumsum()[:-1] / np.arange(1, len(true))
    assert found["constant_mae"] == pytest.approx(mean_absolute_error(true[1:], means), rel=1e-3, abs=0)
    assert found["no_change_mae"] == pytest.approx(np.abs(np.diff(true)).mean(), rel=1e-9, abs=0)
    assert (found["scored"], found["log_loss"], feed.engine.scores().accuracy) == (10_999, None, None)


def keyed_records(sites):
    """Late labels at a scale for each key, which become noisier halfway."""
    maker, generator, timeline = Feed(), random.Random(0), []
    for n, (row, label) in enumerate(sloping_rows(3000) + sloping_rows(3000, seed=1, noise=4)):
        site, delay = generator.randrange(3), generator.randrange(60)
        if site in sites:
            timeline.append((n, FEATURES, {"id": n, "site": site, "features": row}))
            timeline.append((n + delay, LABELS, {"id": n, "site": site, "label": label * 1000**site}))
    return [maker.record(source, event) for _, source, event in sorted(timeline, key=lambda item: item[:2])]


def run_keyed(sizes, restarts=False, sites=(0, 1, 2), **settings):
    feed = Feed(**TOY, key_field="site", segments=["site"], **settings)
    feed.apply_in_pieces(keyed_records(sites), sizes, restarts)
    return feed


def test_nothing_depends_on_batches_or_restores():
    def outcome(*cuts):
        better = {"steady": ChallengerConfig(publish=True)}
        feed = run_keyed(*cuts, params=JUMPY, challengers=better, auto_promote=True)
        assert feed.engine.counts()["promotions"] == 1
        assert {event.key for event in feed.drifts if event.kind == "performance"} == {"0", "1", "2"}
        return feed.predictions, feed.challenger_predictions, feed.drifts, summary(feed), slots(feed)

    whole = outcome(repeat(10**6))
    assert outcome(random_sizes(0, 9)) == whole
    assert outcome(random_sizes(1, 500), True) == whole


def test_the_scores_of_shards_add_up_exactly():
    card = Scorecard()
    for sites in ((2,), (0, 1)):
        card.add(run_keyed(repeat(10**6), sites=sites).engine.scorecard())
    assert card.summary() == summary(run_keyed(repeat(10**6)))


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_a_rise_of_the_errors_gives_one_event(scale):
    rows = sloping_rows(3000) + sloping_rows(3000, seed=1, noise=3)
    feed = teach(Feed(**TOY), [(x, scale * y) for x, y in rows])
    (event,) = (event for event in feed.drifts if event.kind == "performance")
    assert 2950 < event.onset.offset < event.detection.offset < 3200
    assert event.mae_before / scale == pytest.approx(0.85, abs=0.1)
    assert event.mae_after > 2 * event.mae_before
    validator("drift").validate(msgspec.to_builtins(event))


@pytest.mark.parametrize(
    "level",
    [np.ones(50_000), np.zeros(5000), np.geomspace(100, 1, 20_000), np.repeat([np.nan, 9, 3, 1], 2500)],
    ids=["steady", "perfect", "learning", "falling"],
)
def test_errors_that_do_not_rise_give_no_alarm(level):
    heavy_tailed = np.abs(np.random.default_rng(0).standard_t(2, len(level)))
    assert ErrorSizeDetector().update(level * heavy_tailed) == []


@pytest.mark.parametrize("statistic", ["mean", "median"])
@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_only_the_better_challenger_is_promoted(scale, statistic):
    challengers = {
        name: ChallengerConfig(params={"step": x}) for name, x in (("worse", 1.0), ("better", 0.05))
    }
    feed = Feed(**TOY, params=JUMPY | {"statistic": statistic}, challengers=challengers, auto_promote=True)
    teach(feed, [(x, scale * y) for x, y in sloping_rows(6000)])
    (serving,) = slots(feed)["serving"]
    assert (serving["name"], serving["significant"], feed.engine.counts()["promotions"]) == (
        "better",
        True,
        1,
    )
    assert serving["judged_by"] == {"mean": "rmse", "median": "mae"}[statistic]
    assert serving["rmse"] < serving["rival_rmse"]
    assert (serving["accuracy"], serving["log_loss"], serving["rare_labels"]) == (None, None, None)


def test_a_challenger_with_rare_huge_misses_is_not_promoted(monkeypatch):
    class Reckless(CellMeans):
        def run(self, operations, explain):
            answers = super().run(operations, explain)
            answers.targets[operations.rows[operations.wants_answer, 1] < 0.002] = 1e6
            return answers

    monkeypatch.setitem(REGRESSORS, "reckless", Reckless)
    feed = Feed(**TOY, params=JUMPY, challengers={"c": ChallengerConfig(model="reckless")}, auto_promote=True)
    (challenger,) = slots(teach(feed, sloping_rows(8000)))["challengers"]
    assert (challenger["name"], challenger["evidence"] > 100, challenger["significant"]) == ("c", True, False)


@pytest.mark.parametrize(("old", "new", "serves"), [(JUMPY, {}, "main"), ({}, JUMPY, "retiring")])
def test_a_changed_model_takes_over_once_it_is_no_worse(old, new, serves):
    feed = teach(Feed(**TOY, params=old), sloping_rows(500))
    feed.restart(**TOY, params=new)
    teach(feed, sloping_rows(3000, seed=1), first=500)
    assert slots(feed)["serving"][0]["name"] == serves


def test_spelling_out_a_default_keeps_the_model_and_the_task_cannot_change():
    feed = teach(Feed(**TOY), sloping_rows(50))
    feed.restart(task="regression", params={"statistic": "mean"})
    assert (feed.engine.settings.model, slots(feed)["challengers"], feed.warnings) == ("cell-means", [], [])
    feed.restart()
    assert "task = 'regression' (not 'classification')" in feed.warnings[0]


def test_a_warm_start_brings_the_model_and_the_constant_but_no_scores():
    earlier, feed = teach(Feed(**TOY), sloping_rows(1000)), Feed(**TOY)
    for _, frame in warm_start_frames(pack_parts(earlier.engine.save(everything=True)), feed.engine.settings):
        feed.process(frame)
    scores = teach(feed, [({"a": 0.95}, 9.5)]).engine.scores()
    assert (scores.labelled, feed.predictions[0].warming_up) == (1, False)
    assert [scores.rates()[name] for name in ("mae", "constant_mae")] == pytest.approx([0, 4.5], abs=0.5)
