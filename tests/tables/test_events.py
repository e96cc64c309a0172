"""Files of feature and label events, bare or as `kcat -J` prints them."""

import pytest

from tests.tables.writers import json_lines, kcat
from thalweg.workers.tables import TableError


def features(row_id, envelope=(), **values):
    return {"id": row_id, "features": values, **dict(envelope)}


def test_labels_join_by_id_from_anywhere_and_the_first_counts(read):
    events = [
        {"id": 2, "label": 1.0},
        features("1", a=1),
        features("2", a=2),
        features("3", {"label": False, "time": "noon"}, a=3),
        features("4", a=4),
        {"id": "1", "label": "late"},
        {"id": "1", "label": "again"},
        {"id": "9", "label": "lost"},
    ]
    table = read(json_lines(events))
    assert [(row.id, row.label, row.time, row.line) for row in table.rows] == [
        ("1", "late", None, 2),
        ("2", "1", None, 3),
        ("3", "false", "noon", 4),
        ("4", None, None, 5),
    ]
    assert "repeat an id are skipped: 1." in table.warnings
    assert "without a feature event are skipped: 1, the first on line 8" in table.warnings


def test_values_mean_what_they_mean_to_a_worker(read):
    early = [features(n, id="007", zone="NA", day="2024-01-31") for n in range(1500)]
    table = read(json_lines([*early, features("last", label=2.5)]))
    assert table.good[0].features == {"id": "007", "zone": "NA", "day": "2024-01-31", "label": None}
    assert (table.good[-1].id, table.good[-1].features["label"], table.target) == ("last", 2.5, None)


@pytest.mark.parametrize(
    ("event", "problem"),
    [
        ({"features": {"a": 1}}, "no id"),
        (features("1", a=5), "the same id"),
        (features("x", a=["y"]), "only an array of numbers"),
        (features("x", a="big"), "'big' is not a number"),
        ({"event_id": "prediction-0-1", "id": "1", "label": "p"}, "neither a feature event nor a label"),
    ],
)
def test_an_event_that_cannot_be_used_is_a_bad_row(read, event, problem):
    table = read(json_lines([features("1", a=1), event, features("2", a=2)]))
    assert [(row.line, problem in row.problem) for row in table.bad] == [(2, True)]
    assert (table.column("a"), table.labels) == ([1, 2], [None, None])


def test_a_dump_is_put_in_order_of_time_and_may_give_the_key(read):
    records = [
        kcat(features("1", a=2), 2000, "north"),
        kcat(features("1", a=1), 1000, "south"),
        kcat({"id": "1", "label": "p"}, 3000, "north"),
        kcat(None, 4000) | {"payload": None},
    ]
    table = read(json_lines(records), key="kafka_key")
    assert [(row.key, row.label, row.time) for row in table.good] == [
        ("south", None, "1970-01-01T00:00:01+00:00"),
        ("north", "p", "1970-01-01T00:00:02+00:00"),
    ]
    assert "tombstone" in table.bad[0].problem


def test_labels_alone_are_refused(read):
    with pytest.raises(TableError, match="no features"):
        read(json_lines([{"id": "1", "label": "p"}]))


def test_labels_that_were_taken_for_a_table_are_refused_at_the_first_feature_event(read):
    labels = [{"id": n, "site": "north", "label": "p"} for n in range(1000)]
    with pytest.raises(TableError, match=r"line 1001 is a feature event.*put the feature events before"):
        read(json_lines([*labels, features(0, a=1)]))
