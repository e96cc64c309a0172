"""`thalweg replay` with parameters, challengers, and a state that is of another model."""

import json
import subprocess
import sys

import pytest

from tests.support import toy_learner
from tests.support.feed import threshold_rows
from tests.support.processes import thalweg, thalweg_json


@pytest.fixture
def table(tmp_path):
    lines = (f"{row['a']},{row['b']},{label}\n" for row, label in threshold_rows(3000))
    (tmp_path / "table.csv").write_text("a,b,class\n" + "".join(lines))
    return tmp_path / "table.csv"


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "thalweg.toml").write_text(f"[pipelines.p]\n{text}")
        return "-c", tmp_path / "thalweg.toml"

    return write


def test_flags_give_parameters_and_override_those_of_the_configuration(table, config):
    stump = thalweg_json(
        "replay", table, "--model", "plastic", "--param", "max_depth=0", "--param", "leaves = majority"
    )
    assert stump["accuracy"] < 0.55
    assert stump["serving"][0]["params"] == {"max_depth": 0, "leaves": "majority"}
    given = config("leaves = 'majority'\nparams = { max_depth = 0, delta = 0.01 }")
    deeper = thalweg_json("replay", table, *given, "--param", "max_depth=3", "--param", "binary_splits=True")
    assert deeper["serving"][0]["params"] == {
        "leaves": "majority",
        "max_depth": 3,
        "delta": 0.01,
        "binary_splits": True,
    }
    assert deeper["accuracy"] > 0.85


def test_a_parameter_of_ufodt_is_its_flag(table, config):
    given = config("model = 'ufodt'\ncosts = { a = 1, b = 1 }\nacquisition.confidence = 0.99")
    flags = [(), ("--confidence", 0.4), ("--param", "confidence=0.4")]
    usual, by_flag, by_parameter = (thalweg_json("replay", table, *given, *flag)["cost"] for flag in flags)
    assert usual != by_flag == by_parameter


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--param", "max_dept=4"), "did you mean 'max_depth'"),
        (("--param", "delta=7"), "params.delta must be above 0 and below 1"),
        (("--param", "delta=0,01"), "not '0,01'"),
        (("--param", "delta"), "needs a name and a value"),
        (("--model", "plastik"), "did you mean 'plastic'"),
        (("--model", "none", "--param", "delta=0.1"), "it takes none"),
    ],
)
def test_a_wrong_parameter_is_refused(table, flags, cause):
    result = thalweg("replay", table, *flags)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_challengers_are_compared_written_and_reported(table, config, tmp_path):
    params = "params = { max_depth = 0, leaves = 'majority' }"
    given = config(f"challengers.stump = {{ model = 'efdt', {params}, publish = true }}")
    result = thalweg_json("replay", table, *given, "--out", tmp_path, "--report", tmp_path / "report.html")
    (stump,) = result["challengers"]
    assert (stump["labels"], stump["rival_accuracy"]) == (3000, result["accuracy"])
    events = map(json.loads, (tmp_path / "challenger-predictions.jsonl").read_text().splitlines())
    hits = sum(
        event["label"] == str(label).lower()
        for event, (_, label) in zip(events, threshold_rows(3000), strict=True)
    )
    assert hits / 3000 == stump["accuracy"] < 0.55
    assert "max_depth = 0" in (tmp_path / "report.html").read_text()
    assert "Challenger stump: efdt (max_depth = 0" in thalweg("replay", table, *given).stdout


def test_a_state_keeps_its_model_unless_another_is_named_which_then_learns_beside_it(table, config, tmp_path):
    state = tmp_path / "state"
    thalweg_json("replay", table, "--model", "efdt", "--save-state", state)
    kept = thalweg_json("replay", table, *config(""), "--load-state", state)
    assert (kept["serving"][0]["model"], kept["challengers"]) == ("efdt", [])
    changed = thalweg(
        "replay", table, "--param", "max_depth=0", "--leaves", "majority", "--load-state", state
    )
    assert "efdt goes on serving" in changed.stderr
    assert "It takes over once it is no worse" in changed.stdout


def test_a_toy_learner_runs_in_replay(table):
    flags = ["--model", "nearest-mean", "--param", "step=0.01", "--label-delay", "50", "--json"]
    command = [sys.executable, toy_learner.__file__, "replay", table, *flags]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["accuracy"] > 0.9
    assert result["serving"][0]["figures"]["surprises"] == round(3000 * (1 - result["accuracy"])) - 51
