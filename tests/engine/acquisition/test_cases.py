"""What becomes of a case, for each thing that a provider can do."""

from decimal import Decimal

import msgspec
import pytest

from tests.support.acquisition_feed import ANSWERS, COSTS, AcquisitionFeed, telling_rows
from thalweg.models import StateError
from thalweg.models.acquisition import storage
from thalweg.schemas.acquisition import SharedCost
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.warm_start import warm_start_frames

ROW = {"a": 0.9, "b": 0.8, "c": "x"}


def eager(acquisition=None, **settings):
    """It knows two classes, and buys everything."""
    feed = AcquisitionFeed(acquisition={"confidence": 1, **(acquisition or {})}, **settings)
    feed.teach(12)
    feed.queries.clear()
    return feed


def reasons(feed):
    return [letter.reason for letter in feed.dead_letters]


def test_it_learns_to_buy_the_feature_that_tells():
    feed = AcquisitionFeed()
    feed.teach(600)
    first, late = feed.predictions[0], feed.predictions[-200:]
    assert (first.label, first.probabilities, first.warming_up, len(first.read)) == (None, {}, True, 1)
    assert (late[-1].warming_up, late[-1].labels_learned) == (False, 599)
    assert sum("a" in prediction.read and "b" not in prediction.read for prediction in late) > 170
    assert feed.engine.scores().accuracy > 0.95
    for prediction in feed.predictions:
        assert Decimal(prediction.cost) == sum(Decimal(str(COSTS[name])) for name in prediction.read)
    assert sum(Decimal(query.cost) for query in feed.queries) * 10**6 == feed.engine.program.spent
    events = feed.queries + feed.predictions
    assert len({event.event_id for event in events}) == len(events)


def test_a_free_value_is_not_bought_and_a_group_is_paid_once():
    shared = SharedCost(cost=5, group="blood", cost_if_group_paid="0.5")
    feed = eager(costs={"a": shared, "b": shared, "c": 1})
    prediction = feed.decide("x", ROW, free={"c": "y", "b": None, "age": 40})
    assert (sorted(prediction.read), prediction.cost) == (["a", "b"], "5.5")
    assert [query.cost for query in feed.queries] == ["5", "0.5"]
    assert msgspec.json.encode(feed.decide("y", {}, free=ROW)).endswith(
        b'"read":[],"cost":"0","incomplete":[]}'
    )


def test_the_cap_holds():
    feed = eager({"max_cost": "1.75"})
    assert (sorted(feed.decide("x", ROW).read), feed.predictions[-1].cost) == (["a", "c"], "1.75")


def test_a_null_is_charged_and_the_case_goes_on():
    feed = eager()
    first = feed.start("x")
    feed.send(ANSWERS, b'{"id": "x", "feature": "%s", "value": NaN}' % first.encode())
    feed.send(ANSWERS, {"id": "x", "feature": feed.queries[-1].feature})
    assert feed.answer("x", feed.queries[-1].feature, None) is None
    assert (feed.predictions[-1].cost, feed.counts["answers_null"], reasons(feed)) == ("3.75", 3, [])


def test_a_timeout_moves_on_and_a_second_one_ends_the_case():
    feed = eager({"answer_wait": "5s"})
    first = feed.start("x")
    feed.wait(4.999)
    assert len(feed.queries) == 1
    feed.wait(0.001)
    assert feed.answer("x", first, ROW[first]) is None
    assert (len(feed.queries), feed.counts["answers_late"], feed.engine.pending) == (2, 1, 1)
    feed.wait(5)
    prediction = feed.predictions[-1]
    assert (prediction.id, prediction.read) == ("x", [query.feature for query in feed.queries])
    assert Decimal(prediction.cost) == sum(Decimal(query.cost) for query in feed.queries)
    assert (feed.counts["queries_timed_out"], feed.counts["cases_cut_short"]) == (2, 1)


def test_each_answer_starts_a_new_wait():
    feed = eager({"answer_wait": "5s"})
    asked = feed.start("x")
    feed.start("silent")
    while asked:
        feed.wait(4)
        asked = feed.answer("x", asked, ROW[asked])
    assert [prediction.id for prediction in feed.predictions[-2:]] == ["silent", "x"]
    assert feed.counts["queries_timed_out"] == 2


def test_repeated_unasked_and_mistyped_answers_leave_the_case_as_it_was():
    feed, untroubled = eager(), eager()
    first = feed.start("x", {"c": "x"})
    (other,) = {"a", "b"} - {first}
    feed.answer("x", other, 0.0)
    feed.answer("nobody", first, 0.0)
    feed.answer("x", first, "high")
    feed.send(ANSWERS, {"id": "x", "value": 1})
    feed.answer("x", first, ROW[first])
    feed.answer("x", first, 0.0)
    feed.start("x")
    feed.answer("x", other, ROW[other])
    feed.answer("x", other, 0.0)
    assert reasons(feed) == ["unasked_answer", "unasked_answer", "wrong_type", "invalid_event"]
    assert [feed.counts[name] for name in ("answers_repeated", "answers_late", "rows_repeated")] == [1, 1, 1]
    assert feed.predictions[-1] == untroubled.decide("x", ROW, free={"c": "x"})
    assert feed.queries == untroubled.queries


def test_a_label_that_comes_while_its_case_is_open_is_learned_after_the_decision():
    feed, unlabelled = eager(), eager()
    asked = feed.start("x")
    feed.label("x", "new")
    while asked:
        asked = feed.answer("x", asked, ROW[asked])
    assert feed.predictions[-1] == unlabelled.decide("x", ROW)
    assert (feed.counters.labels_learned, feed.engine.pending) == (13, 0)
    assert "new" in feed.decide("y", ROW).probabilities


@pytest.mark.parametrize("limit", [{"max_pending": 600}, {"max_pending_megabytes": 1}])
def test_past_the_limit_a_case_is_decided_without_buying(limit):
    feed = eager(**limit)
    asked = [feed.start(number, label=True) for number in range(1300)]
    n_open = feed.engine.program.open_cases
    assert asked.count(None) == feed.counts["cases_overflowed"] == 1300 - n_open > 0
    assert (feed.predictions[-1].read, feed.predictions[-1].cost) == ([], "0")
    feed.wait(1200)
    assert feed.start("later")


def test_keys_have_their_own_models_and_cases():
    feed = AcquisitionFeed(key_field="site")
    asked = [feed.start("x", site=site) for site in "pq"]
    assert [query.key for query in feed.queries] == ["p", "q"]
    feed.answer("x", asked[0], 1)
    feed.answer("x", asked[1], 1, site="q")
    assert (reasons(feed), [prediction.key for prediction in feed.predictions]) == (["missing_key"], ["q"])


def test_a_frozen_model_stands_still_and_a_rollback_leaves_cases_open():
    feed = eager({"threshold_search": "exp3"})
    learner = lambda: feed.engine.models[None].catalogue.learner.to_bytes()  # noqa: E731
    before = learner()
    feed.command("checkpoint", "start")
    feed.command("freeze")
    feed.teach(20, prefix="frozen")
    assert learner() == before
    feed.command("resume")
    feed.teach(200, flipped=True, prefix="flipped")
    asked = feed.start("x")
    feed.command("rollback", "start")
    assert learner() == before
    while asked:
        asked = feed.answer("x", asked, ROW[asked])
    assert (feed.predictions[-1].label, feed.predictions[-1].labels_learned) == ("true", 12)


def test_new_settings_reach_open_cases_and_keep_what_was_learned():
    feed = eager()
    asked = feed.start("x", {"b": 0.8})
    priors = {"d": {"true": {"yes": 9}, "rare": {"no": 9}}}
    feed.configure(
        costs={"a": 7, "c": 7, "d": 1},
        feature_types={"b": "categorical"},
        acquisition={"confidence": 1, "priors": priors},
    )
    while asked:
        asked = feed.answer("x", asked, ROW[asked])
    assert [query.cost for query in feed.queries][1:] == ["7"]
    prediction = feed.decide("y", ROW | {"d": "yes"}, free={"b": "text"}, label="rare")
    assert (prediction.cost, prediction.label, prediction.model_version) == ("15", "true", 2)
    assert (list(prediction.probabilities)[2:], feed.counters.labels_learned, reasons(feed)) == (
        ["rare"],
        13,
        [],
    )


def test_settings_that_would_make_the_model_too_large_are_not_taken(monkeypatch):
    feed = eager()
    monkeypatch.setattr(storage, "MAX_COUNTS", 50)
    feed.configure(costs=COSTS | {"d": 1}, acquisition={"confidence": 1})
    feed.engine = Engine.restore(feed.engine.save(everything=True))
    assert "keeps its earlier costs" in feed.warnings[0]
    assert feed.decide("x", ROW, label="third").cost == "3.75"
    assert feed.counters.labels_past_class_limit == 1


def test_a_warm_start_brings_the_model_and_takes_the_new_prices():
    old, new = AcquisitionFeed(), AcquisitionFeed(costs={"a": 9})
    old.teach(300)
    for _, frame in warm_start_frames(pack_parts(old.engine.save(everything=True)), new.engine.settings):
        new.process(frame)
    prediction = new.decide("x", ROW)
    assert (prediction.label, prediction.cost, prediction.labels_learned) == ("true", "9", 300)


def test_input_drift_is_found_in_free_features_and_not_in_what_is_bought():
    feed = AcquisitionFeed()
    for number, (row, label) in enumerate(telling_rows(1200)):
        free = {"level": row["b"] + 5 * (number >= 900)}
        feed.decide(number, row | {"a": row["a"] + 9 * (400 < number < 420)}, free, label=label)
    found = [(event.onset.id, event.features[0].name) for event in feed.drifts if event.kind == "input"]
    assert found == [("900", "level")]


def test_forgetting_on_drift_recovers_sooner():
    errors = []
    for forgets in (False, True):
        feed = AcquisitionFeed(policy="ec2", acquisition={"forget_on_drift": forgets})
        feed.teach(700)
        feed.teach(400, flipped=True, prefix="after")
        assert [event.kind for event in feed.drifts] == ["performance"]
        scores = feed.engine.scores()
        errors.append(scores.labelled * (1 - scores.accuracy))
    assert errors[1] < 120 < 350 < errors[0]


@pytest.mark.parametrize(
    ("start", "stop", "junk"), [(56, 57, b"\x09"), (-40, None, b"\xff" * 40), (9, None, b"")]
)
def test_a_damaged_open_case_is_refused(start, stop, junk):
    feed = eager({"n_hypotheses": 8})
    feed.start("x")
    feed.engine.program._open.get("x").block[start:stop] = junk
    with pytest.raises(StateError, match="case"):
        Engine.restore(feed.engine.save(everything=True))
