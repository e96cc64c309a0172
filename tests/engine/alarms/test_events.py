"""Drift events as a pipeline publishes them: their words, their impact and their settings."""

import json
from itertools import islice, repeat

import msgspec
import pytest

from tests.engine.test_determinism import random_sizes
from tests.engine.test_rollout import upload
from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.alarm_rows import events, mishaps, records
from tests.support.artifacts import ring_artifact, ring_rows
from tests.support.data import ROOT
from tests.support.feed import Feed
from thalweg.schemas.config.drift import DriftParams
from thalweg.workers.tables import Table


def run(sent, **settings):
    feed = Feed(**settings)
    feed.apply(records(feed, sent))
    return feed


def inputs(feed):
    return [event for event in feed.drifts if event.kind == "input"]


def from_row(start, change):
    return lambda number, features: change(features) if number >= start else None


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda row: row.pop("b"), "missing", "b is missing in 100% of the rows, from 0%."),
        (lambda row: row.update(c=row.pop("b")), "missing", "may have been renamed to c."),
        (lambda row: row.update(b=0.5), "stuck", "b is stuck at 0.5, and used to move by 0.3"),
        (
            lambda row: row.update(b=-999 if row["b"] < 0.1 else row["b"]),
            "range",
            "b is -999, out of its range",
        ),
        (lambda row: row.update(b=row["b"] + 0.6), "level", "b rose from 0."),
        (
            lambda row: row.update(b=0.45 + row["b"] / 10),
            "spread",
            "b varies less: its step from row to row fell",
        ),
        (lambda row: row.update(shop=row["shop"].replace("p", "P")), "category", "'P' from "),
    ],
)
def test_an_event_says_what_changed(change, kind, words):
    (event,) = inputs(run(events(2500, from_row(1500, change)), model="none"))
    assert (event.features[0].change, event.recurring) == (kind, False)
    assert words in event.summary
    assert abs(event.features[0].after - event.features[0].before) > 0.03
    assert bool(event.features[0].categories) == (kind == "category")
    assert {"summary", "recurring", "impact"} <= json.loads(msgspec.json.encode(event)).keys()


def test_a_stuck_feature_is_not_said_to_have_moved_by_nothing():
    with Table(ROOT / "cli/data/departures.csv.gz") as table:
        rain = [row.features["precip"] for row in islice(table, 10_000)]
    sent = events(len(rain), lambda number, features: features.update(precip=rain[number]))
    stuck = [it for it in inputs(run(sent, model="none")) if it.features[0].change == "stuck"]
    assert [(it.features[0].before, it.summary) for it in stuck] == [(0, "precip is stuck at 0.")]


def test_severity_does_not_saturate():
    def severity(size):
        sent = events(900, lambda number, row: row.update(c=10 + size * (number >= 700)))
        return inputs(run(sent, model="none"))[0].severity

    assert [severity(size) for size in (1, 100, 10_000)] == pytest.approx([0.1, 10, 1000])


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"model": "plastic-a"}, lambda row: row["a"] > 0.5),
        ({"model": "blend"}, lambda row: row["a"] > 0.5),
        ({"task": "regression"}, lambda row: 10 * row["a"]),
    ],
)
@pytest.mark.parametrize("fault", ["shift", "gap"])
def test_impact_follows_what_the_model_relies_on_before_any_label(settings, label, fault):
    def impact(name):
        change = (
            (lambda row: row.pop(name)) if fault == "gap" else lambda row: row.update({name: row[name] + 0.4})
        )
        sent = events(1800, from_row(1500, change), label=label)
        for event in sent[1500:]:
            del event["label"]
        (event,) = inputs(run(sent, **settings))
        return event.impact

    assert impact("a") > 0.2 > 0.1 > impact("b")


@pytest.mark.parametrize("drift_on", ["features", "embedding"])
def test_a_model_behind_an_embedding_is_asked_too(drift_on):
    def impact(has_learned):
        feed, artifact = Feed(drift_on=drift_on), ring_artifact("embedding")
        upload(feed, artifact)
        feed.command("promote", artifact.name)
        # A model that has met one class gives the same answer to any row.
        rows = [(row, label if has_learned else "in") for row, label in ring_rows(2300, seed=0)]
        sent = [{"id": n, "features": row, "label": label} for n, (row, label) in enumerate(rows)]
        for event in sent[2000:]:
            del event["label"]
            event["features"] |= {name: event["features"][name] / 5 for name in "xy"}
        feed.apply(records(feed, sent))
        assert feed.predictions[-1].artifact == artifact.name
        return inputs(feed)[0].impact

    assert impact(True) > 0.15 > 0.02 > impact(False)


def test_a_pipeline_that_buys_features_watches_the_free_ones():
    feed = AcquisitionFeed(costs={"dear": 1})
    feed.apply(records(feed, events(2700, mishaps)))
    found = [(event.features[0].change, event.impact) for event in inputs(feed) if not event.recurring]
    assert [change for change, _ in found] == ["level", "missing", "category"]
    assert found[1][1] > 0.99
    assert "'P' from 0%" in inputs(feed)[-1].summary


@pytest.mark.parametrize("model", ["blend", "plastic-a"])
def test_neither_batches_nor_restores_change_events_and_asking_changes_no_answer(model):
    sent = events(2700, mishaps)
    whole, pieces = run(sent, model=model), Feed(model=model)
    pieces.apply_in_pieces(
        records(pieces, sent), random_sizes(0, 200) if model != "blend" else repeat(333), True
    )
    assert len(inputs(whole)) == 5
    assert pieces.drifts == whole.drifts
    assert whole.predictions == run(sent, model=model, drift="off").predictions
    assert (whole.counters.recurring_drifts, whole.counters.high_impact_drifts) == (2, 1)


def test_events_of_one_row_have_ids_of_their_own():
    def spoil(number, row):
        row.pop("a" if 1000 <= number < 1300 else "b" if number >= 1300 else "", None)

    _, start, end = inputs(run(events(1500, spoil), model="none"))
    assert (start.detection, end.ended) == (end.detection, True)
    assert start.event_id != end.event_id


def test_an_ignored_feature_raises_nothing_and_stays_with_the_model():
    sent = events(2700, mishaps)
    feed = run(sent, drift_params=DriftParams(ignore=["a", "b"]))
    assert [event.features[0].name for event in inputs(feed)] == ["shop"]
    assert feed.predictions == run(sent).predictions


def test_the_detector_takes_its_parameters_and_a_new_sensitivity_keeps_it():
    feed = run(events(500), drift_params=DriftParams(window=400, encoder="kpca"))
    feed.restart(drift_params=DriftParams(window=400, encoder="kpca", false_alarms_per_million=5))
    detector = feed.engine.models[None].watch.inputs
    assert (detector.settings.window, detector.settings.encoder, detector.rows_seen) == (400, "kpca", 500)
    feed.restart(drift_params=DriftParams(window=600))
    assert feed.engine.models[None].watch.inputs.rows_seen == 0


def test_a_counter_is_named_once_for_all_keys():
    sent = events(3000, lambda number, row: row.update(serial=number))
    feed = run([event | {"site": event["id"] % 2} for event in sent], key_field="site")
    assert ["'serial' only runs forward" in warning for warning in feed.warnings] == [True]


def test_many_values_that_repeat_are_not_called_new_in_every_row():
    (warning,) = run(events(1500, lambda number, row: row.update(card=f"c{number % 500}x"))).warnings
    assert "'card' had a new value in nearly all of its first rows" in warning
    assert "not watched for drift while most are new" in warning


@pytest.mark.parametrize("values", [80, 10**9])
def test_a_column_past_max_categories_is_missed_only_when_it_goes(values):
    def spoil(number, row):
        if number < 3000:
            row["card"] = f"c{number * 7919 % values}"

    (event,) = inputs(run(events(3300, spoil), model="none", max_categories=50 if values == 80 else 1500))
    assert (event.features[0].name, event.features[0].change, event.onset.id) == ("card", "missing", "3000")


@pytest.mark.parametrize("max_categories", [300, 10_000])
def test_an_id_that_sticks_is_reported_even_past_max_categories(max_categories):
    sent = events(1300, lambda number, row: row.update(order=f"o{number}" if number < 1000 else "unknown"))
    (event,) = inputs(run(sent, model="none", max_categories=max_categories))
    assert (event.features[0].name, event.features[0].change, event.onset.id) == ("order", "stuck", "1000")
    assert ("'unknown'" if max_categories > 1000 else "max_categories") in event.summary
