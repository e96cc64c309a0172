"""Real files, against the counts that were published with them."""

from collections import Counter

import pandas as pd
import pytest

from thalweg.cli.tables import Row, TableError, open_table

# Rows, numeric features, categorical features.
COUNTS = {
    "ads_campaign_shifted_rows.csv.gz": (1_143, 8, 6),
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
    "as_saved/air_quality_bom.csv": (9_357, 12, 2),
    "as_saved/air_quality_semicolon_header.csv": (9_357, 12, 2),
    "as_saved/air_quality_semicolon_no_header.csv": (9_326, 12, 0),
    "as_saved/occupancy_datatest.txt": (2_665, 5, 1),
    "as_saved/processed.cleveland.data": (293, 13, 0),
    "as_saved/skab_other_1.csv": (745, 9, 1),
}


@pytest.mark.parametrize("name", COUNTS)
def test_every_row_is_read(data, name):
    rows, numeric, categorical = COUNTS[name]
    with open_table(data / name) as table:
        assert Counter(map(type, table)) == {Row: rows}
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
    options = {"target": "none", "ignore": ("date", "time"), "missing": ("-200",)}
    points = read(data / "as_saved/air_quality_bom.csv", **options)
    commas = read(data / "as_saved/air_quality_semicolon_header.csv", **options)
    assert points.rows == commas.rows
    assert None in commas.column("CO(GT)")


def test_shifted_rows_cause_a_warning(read, data):
    warnings = read(data / "ads_campaign_shifted_rows.csv.gz").warnings
    assert "line 763" in warnings
    assert "shifted" in warnings


@pytest.mark.parametrize(("name", "kind"), [("labor.arff", "ARFF"), ("penguins.jsonl", "JSON Lines")])
def test_other_formats_are_named(read, data, name, kind):
    with pytest.raises(TableError, match=kind):
        read(data / "as_saved" / name)
