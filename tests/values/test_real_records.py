"""What Kafka Connect and Debezium themselves write.

The files in debezium/ are from Debezium 3.2.0's embedded engine on PostgreSQL 15, with the JsonConverter.
Order 1 was in the snapshot. Order 2 was inserted, marked as fraud and deleted. Then came a truncation.
"""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.apache_kafka import jar_folder, missing_tools
from tests.support.feed import FEATURES, Feed
from thalweg.schemas import FieldPaths, PipelineConfig, TrainingConfig
from thalweg.workers.tables import Table, TableOptions

HERE = Path(__file__).parent
AFTER = FieldPaths(id="after.order_id", features="after", label="after.fraud", time="after.placed_at")
FLAT = FieldPaths(id="order_id", features=".", label="fraud", time="placed_at", ignore=["__deleted"])
ORDERS = [
    (
        "1",
        {"amount": 67.18, "rate": 0.125, "due": 20498, "shop": "north", "taste.0": 0.5, "taste.1": 2},
        "false",
    ),
    ("2", {"amount": -1234.5, "rate": 19.99, "shop": "south", "taste.0": 1, "taste.1": -1}, "true"),
]


def feed_of(name, **settings):
    feed = Feed(training=TrainingConfig(), **settings)
    for line in (HERE / "debezium" / f"{name}.jsonl").read_text().splitlines():
        key, value = (text and text.encode() for text in map(json.loads(line).get, ("key", "payload")))
        feed.send(FEATURES, value, key)
    return feed


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("with_schemas", {"fields": AFTER}),
        ("unwrapped", {"fields": FLAT}),
        ("without_schemas", {"fields": AFTER, "feature_types": {"amount": "numeric", "rate": "numeric"}}),
    ],
)
def test_debeziums_records_are_learned(name, settings):
    feed = feed_of(name, **settings)
    assert [(item.id, item.features, item.label) for item in feed.examples] == ORDERS
    assert (len(feed.predictions), feed.dead_letters) == (2, [])


def test_without_its_schema_only_a_decimal_that_carries_its_scale_can_be_read():
    features = feed_of("base64", fields=AFTER).examples[0].features
    assert (features["rate"], features["amount"]) == (0.125, "Gj4=")


@pytest.mark.parametrize(("name", "paths"), [("with_schemas", AFTER), ("unwrapped", FLAT)])
@pytest.mark.parametrize("is_configured", [True, False])
def test_a_dump_of_them_gives_the_same_rows(name, paths, is_configured):
    pipeline = PipelineConfig(fields=paths) if is_configured else None
    with Table(HERE / "debezium" / f"{name}.jsonl", TableOptions(), pipeline) as table:
        rows = [
            (row.id, {k: v for k, v in row.features.items() if v is not None}, row.label) for row in table
        ]
    assert (rows, table.paths, table.target) == (ORDERS, paths, "fraud")


@pytest.mark.broker  # for its jars
def test_the_json_converters_logical_types_are_read():
    if missing := missing_tools():
        pytest.skip(f"Kafka Connect needs Java 17 and Maven; not found: {', '.join(missing)}")
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{jar_folder()}/*", HERE / "Convert.java"]
    lines = subprocess.run(java, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    assert [b'"amount":"5cI="' in line for line in lines] == [False, True, False, False]
    expected = {"amount": -67.18, "huge": 12_000, "day": 2, "clock": 1500, "at": 1_700_000_000_000}
    expected |= {"prices.0": 0.5, "prices.1": 12.8, "fees.card": 1.5}
    for key, value in zip(lines[::2], lines[1::2], strict=True):
        feed = Feed(fields=FieldPaths(id="@key.id", features="."), training=TrainingConfig())
        feed.send(FEATURES, value, key)
        assert [(item.id, item.features) for item in feed.examples] == [("9007199254740993", expected)]
