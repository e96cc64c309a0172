"""A pipeline that buys features as its users meet it: the example's provider, faults and the demo."""

import gzip
import json
import subprocess
import sys
import tomllib
from contextlib import closing
from decimal import Decimal
from itertools import islice

import pytest

from tests.faults.acquisition_stream import AcquisitionStream
from tests.faults.harness import Harness
from tests.support.data import ROOT
from tests.support.processes import thalweg, thalweg_json, wait_until


def test_the_example_provider_answers_from_a_table(deployment, tmp_path):
    example = tomllib.loads((ROOT / "examples/survey.toml").read_text())["pipelines"]["survey"]
    deployment.configure(**example, snapshot_interval="200ms")
    table = tmp_path / "rows.csv"
    with gzip.open(ROOT / "cli/data/covertype.csv.gz", "rt") as rows:
        table.write_text("".join(islice(rows, 601)))
    flags = ["--brokers", deployment.brokers, "--pipeline", deployment.name]
    deployment.start_worker()
    command = [sys.executable, ROOT / "examples/feature_provider.py", table, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as provider:
        try:
            for prefix, rate in (("", 200), ("unknown-", 5000)):
                deployment.produce(table, "--rate", rate, "--id-prefix", prefix)
            wait_until(lambda: deployment.count("predictions") == 1200, "the predictions")
        finally:
            provider.terminate()
        bill = json.loads(provider.stdout.read())

    predictions, answers = deployment.events("predictions"), deployment.events("answers")
    assert not any(set(event["features"]) & set(example["costs"]) for event in deployment.events("features"))
    assert all((answer["value"] is None) == answer["id"].startswith("unknown") for answer in answers)
    assert Decimal(bill["bill"]) == sum(Decimal(event["cost"]) for event in predictions)
    assert bill["queries"] == len(answers) == sum(len(event["read"]) for event in predictions) > 1200
    assert max(Decimal(event["cost"]) for event in predictions) <= 10
    assert deployment.count("dead-letters") == 0

    deployment.wait_until_done(("features", "answers", "labels"))
    deployment.run("record", "--out", tmp_path / "recording")
    refused = thalweg("replay", tmp_path / "recording", "--policy", "ig")
    assert (refused.returncode, "as it was recorded" in refused.stderr) == (2, True)


@pytest.mark.long
def test_no_fault_changes_a_query_or_a_bill(kafka, tmp_path):
    with closing(Harness(kafka, tmp_path, AcquisitionStream, seed=0, rate=150, backlog_rows=0)) as harness:
        for name in ("kill before manifest", "join", "kill"):
            harness.inject(name)
        figures = harness.check()
    for name in ("identical repeats", "answers_null", "queries_timed_out", "labels sent and joined"):
        assert figures[name] > 0, name


def test_the_demo_is_accurate_for_a_fraction_of_the_price():
    result = thalweg_json("demo", "--show", "ufodt")
    assert result["accuracy"] > 0.9
    assert Decimal(result["cost"]) < Decimal(result["cost_of_everything"]) / 2
    assert result["performance_drifts"] >= 1
