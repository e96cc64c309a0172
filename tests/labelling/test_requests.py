"""Which labels an engine asks for, what it pays, and what it makes of those that come."""

import json
import random
from collections import Counter
from itertools import cycle

import pytest

from tests.support.acquisition_feed import AcquisitionFeed, telling_rows
from tests.support.feed import FEATURES, LABELS, SOURCES, Feed
from thalweg.schemas import ChallengerConfig, DecisionConfig, LabellingConfig
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records
from thalweg.workers.engine.engine import Engine

TENTH = LabellingConfig(rate=0.1)
HOUR = 3_600_000


def rows(size, seed=0, cut=0.5):
    """The label is `a` > `cut`, but for noise near there."""
    generator = random.Random(seed)
    for _ in range(size):
        a, b = generator.random(), generator.random()
        yield {"a": a, "b": b}, a + generator.gauss(0, 0.05) > cut


def review(feed, stream, first=0, step=50, gap=0, keys=None):
    """Send rows, and after every `step` the labels that were asked for. Return the records and the truth."""
    stream, records, truth = list(stream), [], {}
    for start in range(0, len(stream), step):
        seen, batch = len(feed.label_requests), []
        for number, (features, label) in enumerate(stream[start : start + step], first + start):
            feed.now += gap
            truth[str(number)] = label
            key = {"shop": f"s{number % keys}"} if keys else {}
            batch.append(feed.record(FEATURES, {"id": number, "features": features, **key}))
        feed.apply(batch)
        labels = [
            feed.record(LABELS, {"id": it.id, "label": truth[it.id], "shop": it.key})
            for it in feed.label_requests[seen:]
        ]
        if labels:
            feed.apply(labels)
        records += batch + labels
    return records, truth


def asked(feed):
    return [int(request.id) for request in feed.label_requests]


def money(feed):
    return feed.engine.program.requester.money(feed.engine.now)


@pytest.fixture(scope="module")
def reviewed():
    feed = Feed(labelling=TENTH, challengers={"other": ChallengerConfig(model="hoeffding")})
    stream = list(rows(12_000, cut=0.85))
    return feed, stream, review(feed, stream)[1]


def test_it_asks_near_the_boundary_and_never_passes_its_rate(reviewed):
    feed, stream, _ = reviewed
    assert all(nth <= 0.1 * (number + 1) + 1e-6 for nth, number in enumerate(asked(feed), 1))
    assert len(asked(feed)) > 0.085 * len(stream)
    near = [abs(stream[number][0]["a"] - 0.85) < 0.1 for number in asked(feed)]
    assert sum(near) > 0.45 * len(near)  # A fifth of all rows are.


def test_the_propensities_add_up_to_the_rows_and_make_the_scores_honest(reviewed):
    feed, stream, truth = reviewed
    right = {event.id: event.label == json.dumps(truth[event.id]) for event in feed.predictions}
    accuracy, scores, card = sum(right.values()) / len(right), feed.engine.scores(), feed.engine.scorecard()
    assert sum(1 / request.propensity for request in feed.label_requests) == pytest.approx(scores.labelled)
    assert scores.labelled == pytest.approx(len(stream), rel=0.12)
    assert scores.accuracy == pytest.approx(accuracy, abs=0.015)
    assert sum(right[str(number)] for number in asked(feed)) / len(asked(feed)) < accuracy - 0.05
    assert card.summary()["positive_rate"] == pytest.approx(0.15, abs=0.03)
    assert card.labels["true"] / card.labels.total() == pytest.approx(0.15, abs=0.03)


def test_a_trial_and_the_error_detector_see_only_the_random_share(reviewed):
    feed, stream, _ = reviewed
    at_random, model = feed.engine.counts()["requests_at_random"], feed.engine.models[None]
    (trial,) = feed.engine.program.slots([model])["challengers"]
    assert at_random == pytest.approx(TENTH.random_share * 0.1 * len(stream), rel=0.15)
    assert trial["labels"] == model.watch.errors.rows_seen == at_random
    assert trial["rare_labels"] / at_random == pytest.approx(0.15, abs=0.06)


@pytest.mark.parametrize("change", ["inputs", "labels"])
def test_it_asks_for_more_after_a_drift(change):
    feed = Feed(labelling=TENTH, drift="pca" if change == "inputs" else "off")
    review(feed, rows(5000))
    assert feed.engine.counts()["requests_after_drift"] == 0
    shifted = [(row | {"b": row["b"] + 5}, label) for row, label in rows(2500, seed=1)]
    flipped = [(row, not label) for row, label in rows(2500, seed=1)]
    review(feed, shifted if change == "inputs" else flipped, first=5000)
    assert sum(5000 <= number < 5800 for number in asked(feed)) > 1.3 * 0.1 * 800
    assert len(asked(feed)) <= 0.1 * 7500


@pytest.mark.parametrize(
    "settings",
    [
        {"labelling": LabellingConfig(budget=60, cost="0.5", renew_interval="10s")},
        {"key_field": "shop", "max_pending": 30, "decision": DecisionConfig(threshold=0.3)},
        {"label_settle": "1s", "label_wait": "2s", "max_pending": 60},
        {"default_label": False, "label_wait": "2s"},
        {"task": "regression"},
    ],
    ids=["paced", "crowded keys", "settling", "default", "regression"],
)
def test_requests_and_scores_do_not_depend_on_frames_or_restores(settings):
    settings = {"labelling": LabellingConfig(rate=0.3), "challengers": {"c": ChallengerConfig()}} | settings
    stream = [({"a": x["a"], "b": x["b"] + 5 * (n > 900)}, y) for n, (x, y) in enumerate(rows(1400))]
    if "task" in settings:
        stream = [(features, features["a"] * features["b"]) for features, _ in stream]
    first = Feed(**settings)
    records, _ = review(first, stream, gap=20, keys=3 if "key_field" in settings else None)
    assert len(first.label_requests) > 100

    def outcome(feed):
        engine = feed.engine
        slots = engine.program.slots(list(engine.models.values()))
        scores = engine.scorecard().summary(), engine.scores(), engine.counts(), money(feed), slots
        return feed.label_requests, feed.predictions, feed.drifts, scores

    whole, pieces = Feed(**settings), Feed(**settings)
    whole.apply(records)
    pieces.apply_in_pieces(records, cycle([1, 7, 230, 64]), restarts=True)
    assert outcome(whole) == outcome(first) == outcome(pieces)


def test_a_budget_is_spent_to_the_last_label_and_no_further():
    labelling = LabellingConfig(budget=10, cost="0.3")
    feed = Feed(labelling=labelling)
    records, _ = review(feed, rows(1000))
    assert (len(asked(feed)), money(feed)["spent"]) == (33, 9_900_000)
    assert sum("label budget is spent" in warning for warning in feed.warnings) == 1

    feed.apply(records)  # as after the sequencer's crash
    feed.restart(model="plastic-a")
    feed.restart(model="plastic-a", labelling=labelling)
    review(feed, rows(300), first=1000)
    assert len(asked(feed)) == 33

    feed.restart(model="plastic-a", labelling=LabellingConfig(budget=12, cost="0.3"))
    review(feed, rows(500), first=2000)
    assert (len(asked(feed)), money(feed)["left"]) == (40, 0)


def test_a_row_that_is_sent_twice_is_charged_once():
    feed = Feed(labelling=LabellingConfig(rate=1, budget=10, cost=1))
    feed.features("r")
    feed.features("r")
    assert [(it.id, it.propensity) for it in feed.label_requests] == [("r", 1)]
    assert money(feed)["spent"] == 1_000_000


def test_shards_share_one_budget():
    feed = Feed(labelling=LabellingConfig(budget=50, cost=1), key_field="shop", shards=3)
    engines, requests = [Engine(feed.engine.settings) for _ in range(3)], Counter()
    events = ({"id": n, "features": row, "shop": f"s{n % 12}"} for n, (row, _) in enumerate(rows(2000)))
    records = Records(*map(list, zip(*(feed.record(FEATURES, event) for event in events), strict=True)))
    for shard, frame in Framer(feed.engine.settings, SOURCES).frames(records, feed.now):
        requests[shard] += len(engines[shard].process(frame).label_requests)
    assert requests == {0: 16, 1: 16, 2: 16}


def test_a_renewed_budget_lasts_its_period():
    feed = Feed(labelling=LabellingConfig(budget=300, cost=2, renew_interval="1h"))
    feed.now = 5 * HOUR - 1
    review(feed, rows(9000), gap=1200)
    by_hour, by_half = (Counter(number // size for number in asked(feed)) for size in (3000, 1500))
    assert all(135 <= by_hour[hour] <= 150 for hour in range(3)), by_hour
    assert all(55 <= by_half[half] <= 90 for half in range(6)), by_half
    assert feed.engine.counts()["rows_without_chance"] < 0.08 * 9000
    assert money(feed)["ever"] == len(asked(feed)) * 2_000_000


def test_a_nightly_batch_gets_its_budget_from_the_second_night():
    feed = Feed(labelling=LabellingConfig(budget=100, cost=1, renew_interval="1d"), drift="off")
    for night in range(3):
        feed.now = (24 * night + 2) * HOUR
        review(feed, rows(1000, night), first=1000 * night, step=250, gap=30)
        feed.restore()
    by_half = Counter(number // 500 for number in asked(feed))
    assert all(85 <= by_half[half] + by_half[half + 1] <= 100 for half in (2, 4)), by_half
    assert all(by_half[half] >= 35 for half in range(2, 6)), by_half


def test_labels_that_come_unasked_are_learned_but_not_scored():
    feed = Feed(labelling=TENTH)
    _, truth = review(feed, rows(500))
    before = feed.engine.scores()
    others = [name for name in truth if int(name) not in asked(feed)]
    feed.apply([feed.record(LABELS, {"id": name, "label": truth[name]}) for name in others])
    assert (feed.counters.labels_learned, feed.engine.counts()["labels_unasked"]) == (500, len(others))
    assert feed.engine.scores() == before


def test_a_label_that_is_there_already_is_not_bought():
    feed = Feed(labelling=LabellingConfig(rate=1))
    feed.features("carried", label=True)
    feed.label("early", False)
    feed.features("early")
    assert (feed.label_requests, feed.engine.scores().labelled) == ([], 2)


def test_unasked_rows_make_room_for_those_that_were_paid_for():
    feed = Feed(labelling=TENTH, max_pending=600, label_wait="1h")
    review(feed, rows(5000), step=5000)
    counts = feed.engine.counts()
    assert counts["labels_learned"] == counts["labels_requested"] > 400
    assert (counts["rows_overflowed"], counts["unasked_rows_dropped"]) == (0, 4400)

    feed.apply([feed.record(FEATURES, {"id": f"x{n}", "features": {"a": 0.5}}) for n in range(100)])
    feed.wait(3601)
    assert (
        feed.engine.counts()["requests_unanswered"] == len(feed.label_requests) - counts["labels_learned"] > 0
    )


def test_with_a_default_label_every_row_is_scored_once():
    feed = Feed(labelling=TENTH, default_label=False, label_wait="1m")
    review(feed, rows(500))
    feed.wait(61)
    assert (feed.engine.scores().labelled, len(asked(feed)) > 30) == (500, True)


def test_a_regression_weighs_its_errors():
    generator, feed = random.Random(0), Feed(labelling=LabellingConfig(rate=0.2), task="regression")
    stream = [(row, generator.gauss(0, 0.1 + 3 * (row["a"] > 0.8))) for row, _ in rows(5000)]
    _, truth = review(feed, stream)
    errors = {it.id: abs(it.value - truth[it.id]) for it in feed.predictions if it.value is not None}
    mae, bought = sum(errors.values()) / len(errors), [errors.get(str(n), 0) for n in asked(feed)]
    assert sum(bought) / len(bought) > 1.2 * mae
    assert feed.engine.scorecard().summary()["mae"] == pytest.approx(mae, rel=0.1)


def test_a_regression_asks_for_rows_unlike_those_that_it_has():
    feed = Feed(labelling=TENTH, task="regression", drift="off")
    stream = [(row | {"b": row["b"] + 3 * (n % 100 == 7)}, row["a"]) for n, (row, _) in enumerate(rows(3000))]
    review(feed, stream)
    assert sum(number % 100 == 7 for number in asked(feed)) >= 9  # At random, it would be three of the 30.


def test_ufodt_asks_when_it_has_decided_whatever_the_frames():
    settings = {"labelling": LabellingConfig(rate=0.4), "acquisition": {"forget_on_drift": True}}
    feed = AcquisitionFeed(**settings)
    for number, (row, label) in enumerate(telling_rows(2400)):
        feed.decide(number, row)
        if feed.label_requests and feed.label_requests[-1].id == str(number):
            feed.label(number, label if number < 1600 else number % 2 == 0)
    assert 800 < feed.counters.labels_learned == len(feed.label_requests) <= 960
    assert feed.counters.performance_drifts
    other = AcquisitionFeed(**settings)
    other.apply_in_pieces(feed.log, cycle([500, 3, 41]), restarts=True)
    assert (other.label_requests, other.predictions) == (feed.label_requests, feed.predictions)
