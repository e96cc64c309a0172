"""The values of derived features, against pandas."""

import copy
import itertools
import random

import numpy as np
import pandas as pd
import pytest

from tests.derived.stream import DAY, HOUR, START, DerivingFeed, raw_events, window

OF_ROWS = {
    "count": len,
    "sum": lambda rows: rows.amount.sum(),
    "mean": lambda rows: rows.amount.mean(),
    "std": lambda rows: rows.amount.std(),
    "min": lambda rows: rows.amount.min(),
    "max": lambda rows: rows.amount.max(),
    "distinct": lambda rows: rows.shop.nunique(),
    "since_last": lambda rows: rows.age.min(),
}
OF_LABELS = {
    "label_count": len,
    "label_rate": lambda labels: (labels.label == 1).mean(),
    "label_mean": lambda labels: labels.label.mean(),
}
FIELDS = dict.fromkeys(("sum", "mean", "std", "min", "max"), "amount") | {"distinct": "shop", "label_rate": 1}
SHAPES = [(["card"], "30m"), (["card"], "6h"), (["card", "shop"], "1d"), ([], "2h")]
SECONDS = {"30m": HOUR / 2, "6h": 6 * HOUR, "1d": DAY, "2h": 2 * HOUR}
EVERYTHING = {
    f"{'_'.join(by)}_{aggregate}_{length}": window(aggregate, length, by, of=FIELDS.get(aggregate))
    for by, length in SHAPES
    for aggregate in OF_ROWS | OF_LABELS
}


def with_pandas(events):
    table = pd.DataFrame(
        {"id": event["id"], "time": event["time"], "label": event.get("label")} | event.get("features", {})
        for event in events
    )
    is_row = table.label.isna()
    rows = table[is_row]
    labels = table.loc[~is_row, ["id", "time", "label"]].join(rows.set_index("id")[["card", "shop"]], on="id")
    for place, row in rows.iterrows():
        expected = {}
        for (by, length), (earlier, aggregates) in itertools.product(
            SHAPES, [(rows, OF_ROWS), (labels, OF_LABELS)]
        ):
            earlier = earlier.assign(age=row.time - earlier.time)
            is_inside = earlier.age.between(0, SECONDS[length], "left")
            inside = earlier[(earlier.index < place) & is_inside & (earlier[by] == row[by]).all(axis=1)]
            for name, compute in aggregates.items():
                expected[f"{'_'.join(by)}_{name}_{length}"] = (
                    np.nan if row[by].isna().any() else compute(inside)
                )
        yield expected


def derive(events, derived=EVERYTHING, sizes=(10**6,), restarts=False):
    feed = DerivingFeed(derived)
    feed.apply_in_pieces(feed.records(events), itertools.cycle(sizes), restarts)
    assert not feed.dead_letters
    return feed.derived


@pytest.mark.parametrize(("seed", "disorder"), [pytest.param(1, 0, marks=pytest.mark.long), (2, 0), (3, 3)])
def test_every_aggregate_equals_pandas(seed, disorder):
    events = raw_events(seed, 250, disorder=disorder)
    found, expected = (
        pd.DataFrame(derive(events), dtype=float),
        pd.DataFrame(with_pandas(events), dtype=float),
    )
    assert (expected.nunique() > 1).all()
    pd.testing.assert_frame_equal(found, expected, check_like=True, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_no_later_event_or_label_changes_an_earlier_value(seed):
    events, generator = raw_events(seed, 900, cards=2), random.Random(seed)
    cut, changed = generator.randrange(300, 1500), copy.deepcopy(events)
    for event in changed[cut:]:
        event["time"] -= generator.randrange(DAY)
        if "label" in event:
            event["label"] = 1 - event["label"]
        else:
            event["features"] = {"card": "c0", "shop": 99, "amount": 5.0}
    before, after, rows = derive(events), derive(changed), sum("features" in event for event in events[:cut])
    assert before[:rows] == after[:rows]
    assert before[rows + 20] != after[rows + 20]


def test_batches_and_restores_change_nothing_in_crowded_windows():
    events = raw_events(4, 1500, cards=2, disorder=20)
    longer = {name: fields | {"window": "9d"} for name, fields in EVERYTHING.items() if name.endswith("6h")}
    assert derive(events, EVERYTHING | longer) == derive(
        events, EVERYTHING | longer, (1, 7, 300), restarts=True
    )


def test_a_crowded_window_reaches_back_at_most_a_64th_too_far_in_bounded_memory():
    generator = np.random.default_rng(0)
    times, amounts = np.cumsum(generator.integers(1, 12, 30_000)), generator.normal(50, 9, 30_000)
    feed = DerivingFeed(
        {
            "hour": window("count", "1h"),
            "day": window("count", "1d"),
            "std": window("std", "1d", of="amount"),
            "shops": window("distinct", "1d", of="shop"),
            "last": window("since_last", "1d"),
        }
    )
    rows = [{"card": "c", "amount": amount, "shop": n // 2} for n, amount in enumerate(amounts.tolist())]
    feed.apply(
        feed.records({"id": n, "time": START + int(times[n]), "features": rows[n]} for n in range(30_000))
    )
    found, places = pd.DataFrame(feed.derived), np.arange(30_000)
    for name, length in ("hour", HOUR), ("day", DAY):
        least, most = (places - np.searchsorted(times, times - length * x, "right") for x in (1, 65 / 64))
        assert ((least <= found[name]) & (found[name] <= most)).all()
        assert (least < found[name]).any()
    assert found["std"].iloc[-1] == pytest.approx(amounts[-least[-1] - 1 : -1].std(ddof=1), rel=0.002)
    assert (found["last"][1:] == np.diff(times)).all()
    errors = (found["shops"] / (least / 2))[1000:] - 1
    assert errors.abs().median() < 0.15  # two deviations, for this one sample
    assert found["shops"][400] == 200
    assert feed.engine.program.stage.pool.nbytes < 180_000


def test_calendar_parts_follow_the_zone_and_arithmetic_follows_its_operands():
    parts = ("minute", "hour", "weekday", "day", "month", "day_of_year")
    feed = DerivingFeed(
        {"z": {"ratio": ["gap", "b"]}, "gap": {"difference": ["a", "hour"]}, "utc": {"calendar": "hour"}}
        | {part: {"calendar": part, "zone": "America/New_York"} for part in parts}
    )
    feed.features("1", {"a": 30, "b": 4}, time="2024-03-01T03:07:00Z")
    feed.features("2", {"a": 30, "b": 0}, time="2024-07-01 05:07+02:00")
    feed.features("3", {"b": 1}, time=1709262420_000)
    winter, summer, in_milliseconds = feed.derived
    assert winter == dict(zip(parts, (7, 22, 3, 29, 2, 60), strict=True)) | {"utc": 3, "gap": 8, "z": 2}
    assert (summer["hour"], summer["weekday"], summer["z"]) == (23, 6, None)
    assert in_milliseconds == winter | {"gap": None, "z": None}
