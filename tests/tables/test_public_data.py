"""Real files, against the counts that were published with them."""

from collections import Counter

import pandas as pd
import pytest

from thalweg.workers.tables import Table

# Rows, numeric features, categorical features.
COUNTS = {
    "ads_campaign_shifted_rows.csv.gz": (1_143, 9, 4),
    "ads_conversion.csv.gz": (1_143, 8, 2),
    "congressional_voting.csv.gz": (435, 0, 16),
    "covtype.csv.gz": (581_012, 54, 0),
    "electricity.csv.gz": (45_312, 8, 0),
    "heart_cleveland.csv.gz": (303, 13, 0),
    "insects_gradual_balanced.csv.gz": (24_150, 33, 0),
    "keystroke.csv.gz": (1_600, 10, 0),
    "led7.csv.gz": (500, 7, 0),
    "mnist_5k.csv.gz": (5_000, 784, 0),
    "noaa_weather.csv.gz": (18_159, 8, 0),
    "nyc_flights_2013.csv.gz": (327_346, 12, 4),
    "occupancy.csv.gz": (20_560, 5, 0),
    "rialto.csv.gz": (82_250, 27, 0),
    "skab_valve1.csv.gz": (18_160, 8, 0),
    "smd_machine_1_6.csv.gz": (23_689, 38, 0),
    "smd_machine_2_1.csv.gz": (23_694, 38, 0),
    "spect_heart.csv.gz": (267, 22, 0),
    "tep/fault01.csv.gz": (960, 52, 0),
    "thyroid_ann.csv.gz": (7_200, 21, 0),
    "wisdm_windows.csv.gz": (5_418, 43, 0),
    "zoo.csv.gz": (101, 1, 15),
    "as_saved/air_quality_bom.csv": (9_357, 13, 0),
    "as_saved/air_quality_semicolon_header.csv": (9_357, 13, 0),
    "as_saved/air_quality_semicolon_no_header.csv": (9_326, 12, 0),
    "as_saved/occupancy_datatest.txt": (2_665, 5, 0),
    "as_saved/processed.cleveland.data": (293, 13, 0),
    "as_saved/skab_other_1.csv": (745, 9, 0),
    "as_saved/airline.arff": (144, 1, 0),
    "as_saved/credit-g.arff": (1_000, 7, 13),
    "as_saved/hepatitis.arff": (155, 6, 13),
    "as_saved/labor.arff": (57, 8, 8),
    "as_saved/medical-train.arff": (333, 0, 1_493),
    "as_saved/penguins.jsonl": (344, 4, 2),
    "as_saved/wine_sales.arff": (187, 6, 0),
}


@pytest.mark.parametrize("name", COUNTS)
def test_every_row_is_read(data, name):
    rows, numeric, categorical = COUNTS[name]
    with Table(data / name) as table:
        counts = [(len(batch.numbers), len(batch.bad_rows)) for batch in table.batches()]
    assert [sum(column) for column in zip(*counts, strict=True)] == [rows, 0]
    assert Counter(table.feature_types.values()) == Counter(numeric=numeric, categorical=categorical)


@pytest.mark.parametrize("name", ["wisdm_windows.csv.gz", "congressional_voting.csv.gz"])
def test_values_agree_with_pandas(read, data, name):
    frame = pd.read_csv(data / name)
    table = read(data / name)
    assert table.labels == frame.pop("class").tolist()
    expected = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert [row.features for row in table.rows] == expected
    assert table.warnings == ""


def test_two_saves_of_one_table_agree(read, data):
    options = {"target": "none", "missing": ("-200",)}
    points = read(data / "as_saved/air_quality_bom.csv", **options)
    commas = read(data / "as_saved/air_quality_semicolon_header.csv", **options)
    assert points.rows == commas.rows
    assert commas.good[-1].time == "2005-04-04T00:00:00"
    assert commas.column("Time")[-1] == 14
    assert None in commas.column("CO(GT)")


def test_shifted_rows_cause_a_warning(read, data):
    warnings = read(data / "ads_campaign_shifted_rows.csv.gz").warnings
    assert "line 763" in warnings
    assert "shifted" in warnings


@pytest.mark.parametrize(
    ("name", "target", "missing"),
    [
        ("labor.arff", None, 326),
        ("hepatitis.arff", None, 167),
        ("wine_sales.arff", "Red", 2),
        ("penguins.jsonl", "species", 19),
    ],
)
def test_missing_values_are_counted_as_published(read, data, name, target, missing):
    table = read(data / "as_saved" / name, target=target)
    assert sum(value is None for row in table.good for value in row.features.values()) == missing


def test_a_date_can_be_the_only_feature(read, data):
    table = read(data / "as_saved/airline.arff", target="passenger_numbers")
    assert table.good[0][2:4] == ({"Date": -7670}, "112")
