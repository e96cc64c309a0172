"""Numbers, dates and gaps that are written as text, arrays, and warnings of types that look wrong."""

import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pytest

from tests.support.acquisition_feed import AcquisitionFeed
from tests.support.feed import FEATURES, Feed
from thalweg.models import InputError, PlasticA
from thalweg.models.core.values.reading import MAX_ARRAY_LENGTH
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas import Definition, TrainingConfig
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.stored_settings import load_settings, store_settings
from thalweg.workers.engine.learning.clutter import Clutter
from thalweg.workers.tables import Table, TableOptions

NUMERIC = {"amount": "numeric"}


def amounts(count=300):
    generator = random.Random(1)
    return [round(generator.uniform(0, 100), 2) for _ in range(count)]


def feed_of(values, labels=None, **settings):
    feed = Feed(drift="off", **settings)
    labels = labels or [amount > 50 for amount in amounts(len(values))]
    events = [
        {"id": n, "features": {"amount": value}, "label": label}
        for n, (value, label) in enumerate(zip(values, labels, strict=True))
    ]
    feed.apply([feed.record(FEATURES, event) for event in events])
    return feed


def shown(feed):
    """The warnings of `model show`, which has only a snapshot to go by."""
    feed.restore()
    engine = feed.engine
    clutter = Clutter(engine.settings).add(engine.models.values())
    return clutter.add_shard(engine.counters, engine.program.join).summary()["warnings"]


@pytest.mark.parametrize(
    "text",
    ["67.18", " 67.18 ", "-1e3", "67,18", "1,234.5", "1 234,5", "$5", "12%", "N/A", "", "None", "NaN",
     "2024-01-31", "2024-01-31T12:00:00+02:00", "31.01.2024", "31 Jan 2024", "18:30"],
)  # fmt: skip
def test_a_cell_of_a_file_an_event_and_a_python_row_mean_the_same(text, tmp_path):
    file = tmp_path / "table.csv"
    file.write_text(
        "amount;label\n" + f'"{text}";yes\n' * 3 + "1;no\n" * (text in ("N/A", "", "None", "NaN"))
    )
    with Table(file, TableOptions(header=True)) as table:
        in_file = next(iter(table)).features["amount"]
    expected = {} if in_file is None else {"amount": in_file}
    space = FeatureSpace(NUMERIC)
    assert space.decode(space.encode({"amount": text})) == expected
    assert feed_of([text], feature_types=NUMERIC, training=TrainingConfig()).examples[0].features == expected


def test_declared_numbers_sent_as_text_give_the_predictions_of_the_numbers():
    as_text = feed_of([f"{amount:.2f}" for amount in amounts()], feature_types=NUMERIC)
    assert as_text.predictions == feed_of(amounts()).predictions
    assert (as_text.dead_letters, as_text.warnings, len(as_text.predictions)) == ([], [], 300)


@pytest.mark.parametrize("marker", ["N/A", "", "null", "-", "Infinity"])
def test_a_marker_of_a_missing_value_settles_no_type(marker):
    assert feed_of([marker, *amounts()[1:]]).predictions == feed_of([None, *amounts()[1:]]).predictions


def test_such_a_marker_is_a_category_among_categories():
    feed = feed_of(["EU", "NA"], training=TrainingConfig())
    assert feed.examples[1].features == {"amount": "NA"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,234", "decimals or thousands"),
        ("01/02/2024", "month first"),
        ("1e999", "too large"),
        ("1_0", "got '1_0'"),
    ],
)
def test_text_that_is_in_doubt_is_refused_and_the_feature_is_named_with_its_cure(text, cause):
    feed = feed_of([1, text])
    assert [(letter.reason, cause in letter.message) for letter in feed.dead_letters] == [
        ("wrong_type", True)
    ]
    assert shown(feed) == feed.warnings
    assert 'feature_types.amount = "categorical"' in feed.warnings[0]
    feed.configure(model="plastic-a", drift="off", feature_types={"amount": "categorical"})
    assert shown(feed) == []


@pytest.mark.parametrize(
    ("values", "look", "cure"),
    [
        ([f"{amount:.2f}" for amount in amounts()], "numbers", 'feature_types.amount = "numeric"'),
        ([f"2024-01-{day:02}" for day in range(1, 32)], "dates", 'feature_types.amount = "numeric"'),
        ([f"1/{day}/2024" for day in range(1, 32)], "dates whose order", "send them as 2026-01-31"),
        ([f"G{letter}4=" for letter in "abcdefghijklmn"], "bytes in base64", "decimal.handling.mode"),
    ],
)
def test_categories_that_look_like_something_else_are_named_with_their_cure(values, look, cure):
    feed = feed_of(values)
    (warning,) = feed.warnings
    assert f"the feature 'amount' is read as categories, but the values look like {look}" in warning
    assert cure in warning
    assert shown(feed) == [warning]
    assert feed_of(values, feature_types={"amount": "categorical"}).warnings == []


@pytest.mark.parametrize(
    "values", [[f"{n:05}" for n in range(50)], list("12345"), [f"A{n}" for n in range(999)]]
)
def test_codes_and_grades_pass_in_silence(values):
    assert feed_of(values).warnings == []


def test_declaring_the_type_cures_a_running_pipeline():
    feed = feed_of([f"{amount:.2f}" for amount in amounts()])
    feed.restart(model="plastic-a", drift="off", feature_types=NUMERIC, training=TrainingConfig())
    feed.features("later", {"amount": "3.50"}, label=False)
    assert (feed.examples[-1].features, shown(feed)) == ({"amount": 3.5}, [])


@pytest.mark.parametrize("pair", [("low", "Low"), ("low", "low "), ("1", "1.0"), ("high risk", "High  risk")])
def test_labels_that_differ_only_in_spelling_are_named(pair):
    feed = feed_of([1, 2, 3], [*pair, "other"])
    assert feed.warnings == shown(feed)
    assert f"the labels {pair[0]!r} and {pair[1]!r} count as different classes" in feed.warnings[0]


def test_labels_that_look_like_quantities_are_named_but_the_numbers_of_classes_are_not():
    assert 'task = "regression"' in feed_of(amounts(60), amounts(60)).warnings[0]
    assert feed_of(amounts(60), list(range(30)) * 2).warnings == []
    assert feed_of(amounts(60), amounts(60), task="regression").warnings == []


def test_a_short_array_of_numbers_becomes_features():
    feed = feed_of([[0.5, None, 2], [], ["7", "NaN"]], training=TrainingConfig())
    assert [item.features for item in feed.examples] == [
        {"amount.0": 0.5, "amount.2": 2},
        {},
        {"amount.0": 7},
    ]
    buyer = AcquisitionFeed()
    buyer.features("case", {"taste": [1, 2]})
    assert buyer.engine.models[None].column_names[-2:] == ["taste.0", "taste.1"]


@pytest.mark.parametrize(
    ("features", "reason", "cause"),
    [
        ({"v": [0] * (MAX_ARRAY_LENGTH + 1)}, "too_long", "1,025 items pass the limit of 1,024"),
        ({"v": [1, "x"]}, "wrong_type", "only an array of numbers is read: feature 'v.1'"),
        ({"v": [[1]]}, "wrong_type", "got an array"),
        ({"v": [1], "v.0": 2}, "invalid_event", "both named 'v.0'"),
    ],
)
def test_another_array_is_one_dead_letter_that_names_the_cause(features, reason, cause):
    feed = Feed()
    feed.features("r", features)
    assert [(letter.reason, cause in letter.message) for letter in feed.dead_letters] == [(reason, True)]


def test_python_values_are_read_as_their_cells_would_be():
    space = FeatureSpace()
    row = {
        "price": Decimal("67.18"),
        "day": date(1970, 1, 3),
        "at": datetime(1970, 1, 2, 12, tzinfo=UTC),
        "stamp": np.datetime64("1970-01-02T06:00", "ns"),
        "clock": time(18, 30),
        "wait": timedelta(minutes=1),
        "gap": np.timedelta64(1500, "ms"),
        "v": np.array([3.0]),
        "none": Decimal("NaN"),
        "never": np.datetime64("NaT"),
    }
    assert list(space.decode(space.encode(row)).values()) == [67.18, 2, 1.5, 1.25, 18.5, 60, 1.5, 3]
    assert space.peek(row | {"unknown": ["x"]}) == space.encode(row)
    with pytest.raises(InputError, match="expected a number, got 'high'"):
        PlasticA(feature_types=NUMERIC).learn_one({"amount": "high"}, 1)


def test_windows_read_numbers_and_dates_in_text():
    mean = Definition(by="card", window="1d", aggregate="mean", of="amount")
    feed = Feed(derived={"mean": mean}, feature_types=NUMERIC, explain=True)
    for n, (amount, day) in enumerate(
        [("9.0", "1 Jan 2024"), ("2.50", "3 Jan 2024"), ("1", "03.01.2024 10:00")]
    ):
        feed.features(n, {"card": "c", "amount": amount}, time=day)
    assert (feed.dead_letters, feed.predictions[-1].derived) == ([], {"mean": 2.5})


def test_an_older_journal_is_read_as_it_was_until_an_upgrade_which_keeps_the_version():
    settings = EngineSettings(model="plastic-a", feature_types=NUMERIC)
    stored = {name: it for name, it in store_settings(settings).items() if name != "strict_values"}
    feed = Feed(feature_types=NUMERIC, strict_values=load_settings(stored | {"format": 4}).strict_values)
    rows = [{"amount": "1.5"}, {"v": [1]}, {"note": "N/A"}]
    for n, row in enumerate(rows):
        feed.features(n, row)
    feed.features(2, rows[2], label="repeat")
    assert [letter.message for letter in feed.dead_letters] == [
        "feature 'amount': expected a number, got '1.5'",
        "feature 'v': expected a number, got an array",
    ]
    assert (feed.engine.models[None].features.names, feed.counters.labels_learned) == (["note"], 0)
    feed.configure(model="plastic-a", feature_types=NUMERIC)
    for n, row in enumerate(rows[:2]):
        feed.features(n, row)
    assert [prediction.model_version for prediction in feed.predictions] == [1, 1, 1]
