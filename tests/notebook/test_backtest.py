"""`backtest`, as a notebook uses it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.support.processes import thalweg_json
from thalweg.workers import backtest

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def payments(count=1500):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=count, freq="min")})
    table["amount"], table["noise"] = random.normal(size=(2, count))
    table["shop"] = pd.Categorical(random.integers(20, size=count))
    table["fraud"] = ((table["amount"] > 0) & (table["shop"].astype(int) % 2 == 0)).astype(int)
    table.loc[1000:, "noise"] += 6
    return table.set_axis(table.index[::-1] + 7)


def test_it_gives_what_the_command_does_on_the_same_table(tmp_path):
    table = payments()
    table.to_csv(tmp_path / "table.csv", index=False)
    flags = [
        "--time",
        "at",
        "--categorical",
        "shop",
        "--label-delay",
        "30m",
        "--entity",
        "shop",
        "--param",
        "max_depth=4",
    ]
    expected = thalweg_json("replay", tmp_path / "table.csv", *flags)
    with pytest.warns(UserWarning, match="shop"):
        found = backtest(
            table, time="at", label_delay=timedelta(minutes=30), entities="shop", params={"max_depth": 4}
        )
    drifts = expected.pop("drifts")
    assert {**expected, "rows_per_second": 0} == {**found.scores, "rows_per_second": 0, "interrupted": False}
    assert [event["summary"] for event in found.drifts] == [event["summary"] for event in drifts]
    assert found.drifts[0]["features"][0]["name"] == "noise"
    assert repr(found).startswith("<Backtest rows=1500 rejected=0 accuracy=0.")


@pytest.mark.parametrize("delay", [10, np.int64(10), "10", " +1_0 ", "9m30s", timedelta(seconds=570)])
def test_a_label_delay_is_spelled_as_for_the_command_or_as_a_python_value(delay):
    found = backtest(payments(40), time="at", model="plastic", label_delay=delay)
    is_duration = delay in ("9m30s", timedelta(seconds=570))
    assert found.predictions["label"].isna().sum() == (10 if is_duration else 11)


def test_predictions_line_up_with_the_table_and_keep_the_type_of_its_labels():
    table = payments()
    found = backtest(table, time="at", model="plastic", label_delay=10, positive_label=1)
    assert (found.predictions["true_label"] == table["fraud"]).all()
    assert found.predictions["label"].isna().sum() == 11
    right = (found.predictions["label"] == table["fraud"]).sum()
    assert right / (1500 - 11) == pytest.approx(found.scores["accuracy"], abs=0.01)
    assert ((found.predictions["probability_1"] > 0.5) == found.predictions["label"])[11:].all()


@pytest.mark.parametrize("kind", [pa.Table, pl.DataFrame])
def test_other_libraries_get_their_own_tables_back(kind):
    table = payments(400).astype({"shop": str}).reset_index(drop=True)
    given = pa.table(table) if kind is pa.Table else pl.from_pandas(table).cast({"shop": pl.Categorical})
    found, expected = (backtest(each, time="at", categorical="shop", explain=True) for each in (given, table))
    assert isinstance(found.predictions, kind)
    assert np.array_equal(
        found.predictions["probability_0"], expected.predictions["probability_0"], equal_nan=True
    )


def test_a_regression_from_a_configuration_with_the_time_as_index(tmp_path):
    (tmp_path / "thalweg.toml").write_text('[pipelines.amounts]\ntask = "regression"\n')
    table = payments(400).set_index("at")
    found = backtest(table, target="amount", time="at", config=tmp_path / "thalweg.toml").predictions
    assert "label" not in found
    assert (found["true_label"] == table["amount"]).all()
    assert (found["lower"] <= found["upper"])[1:].all()


def test_a_row_that_cannot_be_used_is_named_and_has_no_prediction():
    table = payments(200).assign(order=[None if row == 50 else f"o{row}" for row in range(200)])
    with pytest.warns(UserWarning, match="1 rows could not be used.*its id is missing"):
        found = backtest(table, time="at", id="order", model="plastic")
    assert len(found.rejected) == 1
    assert found.predictions["id"].equals(table["order"].dropna())


def test_it_runs_in_any_thread_and_leaves_the_limit_on_threads_as_it_was():
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        before = {it["filepath"]: it["num_threads"] for it in threadpool_info()}
        assert pool.submit(backtest, payments(50), time="at", model="plastic").result().scores["rows"] == 50
        assert {it["filepath"]: it["num_threads"] for it in threadpool_info()}.items() >= before.items()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (payments(20), {"entity": "shop"}, "no option 'entity'.*entities"),
        (payments(20), {"target": "frad"}, "^[^/]*'frad'.*fraud"),
        (payments(20), {"model": "blnd"}, "blend"),
        (payments(20), {"label_delay": -1}, "label_delay is -1"),
        (payments(20), {"label_delay": 5, "label_time": "at"}, "give one of them"),
        (payments(20), {"pipeline": "cards"}, "give that as config"),
        (payments(20)[:0], {}, "the table is empty"),
        (pd.DataFrame({"mixed": [1, "a"], "y": [0, 1]}), {}, "one type.*mixed"),
        ("table.csv", {}, "not a str"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        backtest(table, **options)
