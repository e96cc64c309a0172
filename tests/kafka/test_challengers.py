"""A live pipeline on Apache Kafka changes its model."""

import gzip
import json
import sys
from itertools import islice

import pytest

from tests.support import toy_learner
from tests.support.data import ROOT
from tests.support.processes import Worker, thalweg, thalweg_json, wait_until
from thalweg.models.registry import LEARNERS
from thalweg.schemas import load_config
from thalweg.workers.errors import SetupError
from thalweg.workers.kafka.remote.stored import StoredPipeline

ROWS = 3000  # of each part of the stream
SMALL = {"model": "plastic", "params": {"max_depth": 4, "grace_period": 50}}


@pytest.fixture
def covertype(tmp_path):
    """Yields one part of the stream after another, as the arguments of `thalweg produce`."""

    def parts():
        with gzip.open(ROOT / "cli" / "data" / "covertype.csv.gz", "rt") as lines:
            header = next(lines)
            for number in range(6):
                (file := tmp_path / f"part{number}.csv").write_text(header + "".join(islice(lines, ROWS)))
                yield file, "--label-delay", 100, "--id-prefix", f"{number}-"

    return parts()


def verify(deployment, tmp_path, *flags):
    deployment.run("record", "--out", tmp_path / "recording")
    return thalweg_json("replay", tmp_path / "recording", "--verify", *flags)


def test_a_pipeline_gains_a_challenger_is_killed_promotes_it_and_rolls_back(deployment, covertype, tmp_path):
    def feed():
        deployment.produce(*next(covertype))
        deployment.wait_until_done()
        return deployment.run("model", "show")

    deployment.configure(model="plastic-a")
    worker = deployment.start_worker()
    assert feed()["challengers"] == []
    worker.stop()
    assert deployment.ends("challenger-predictions") is None

    deployment.configure(challengers={"small": SMALL | {"publish": True}}, snapshot_interval="5m")
    worker = deployment.start_worker()
    deployment.produce(*next(covertype))
    wait_until(lambda: deployment.count("challenger-predictions") > ROWS // 2, "the challenger")
    worker.kill()
    deployment.start_worker()
    (small,) = feed()["challengers"]
    assert (small["name"], small["params"], small["labels"]) == ("small", SMALL["params"], 2 * ROWS)
    assert 0.5 < small["accuracy"] != small["rival_accuracy"]

    refused = thalweg("model", "promote", "smal", "-c", deployment.config_file)
    assert (refused.returncode, "did you mean 'small'" in refused.stderr) == (2, True)
    assert "warnings" not in deployment.run("model", "promote", "small")
    shown = feed()
    assert (shown["model"], shown["labels_learned"]) == ("plastic", 3 * ROWS)
    assert [(item["name"], item["labels"]) for item in shown["challengers"]] == [("main", ROWS)]
    words = thalweg("model", "show", "-c", deployment.config_file).stdout
    assert "Serving: plastic (max_depth = 4, grace_period = 50), small\nChallenger main: plastic-a" in words

    deployment.run("model", "rollback")
    shown = feed()
    assert (shown["model"], shown["labels_learned"]) == ("plastic-a", 4 * ROWS)
    served = {event["id"]: event for event in deployment.events("predictions")}
    assert len(served) == 5 * ROWS
    assert [served[f"{part}-0"]["model_version"] for part in range(5)] == [1, 2, 2, 3, 4]
    published = {event["id"]: event["challenger"] for event in deployment.events("challenger-predictions")}
    assert ({name[0] for name in published}, set(published.values())) == ({"1", "2", "4"}, {"small"})

    deployment.configure()  # The recording still covers what the challenger published.
    verdict = verify(deployment, tmp_path)["verification"]
    assert verdict["passed"]
    assert verdict["matched"] >= 8 * ROWS


def test_a_changed_model_takes_over_when_it_is_no_worse(deployment, covertype, tmp_path):
    deployment.configure(model="hoeffding", leaves="majority")
    worker = deployment.start_worker()
    deployment.produce(*next(covertype))
    deployment.wait_until_done()
    worker.stop()

    deployment.configure(model="plastic-a")
    worker = deployment.start_worker().wait_for_log("the model has changed")
    deployment.produce(*next(covertype))
    deployment.wait_until_done()
    worker.wait_for_log("main is no worse")
    assert deployment.run("model", "show")["model"] == "plastic-a"
    assert min(event["labels_learned"] for event in deployment.events("predictions")[ROWS:]) > 1000
    assert verify(deployment, tmp_path)["verification"]["passed"]


def test_parameters_are_checked_against_the_model_that_a_pipeline_has_kept(deployment, covertype):
    deployment.configure(model="efdt")
    worker = deployment.start_worker()
    deployment.produce(*next(covertype))
    deployment.wait_until_done()
    worker.stop()
    deployment.configure(params={"reach": 3})
    worker = deployment.start_worker(wait=False)
    assert worker.process.wait(120) != 0
    assert "params.reach is no parameter of efdt" in worker.log


def test_a_toy_learner_runs_in_a_worker_as_a_challenger_and_in_model_show(
    deployment, covertype, tmp_path, monkeypatch
):
    def run(*arguments):
        log = tmp_path / "command.log"
        command = Worker(deployment.config_file, log, arguments[1:], program, arguments[0])
        assert command.process.wait(280) == 0, command.log
        return command.log

    program = [sys.executable, toy_learner.__file__]
    deployment.configure(model="nearest-mean", challengers={"slow": {"params": {"step": 0.01}}})
    deployment.start_worker(program=program)
    run("produce", *next(covertype))
    deployment.wait_until_done()
    program.append("model")
    shown = json.loads(run("show", "--json"))
    (slow,) = shown["challengers"]
    assert (shown["model"], slow["model"], slow["labels"]) == ("nearest-mean", "nearest-mean", ROWS)
    assert 0 < shown["surprises"] != slow["figures"]["surprises"]
    assert f"surprises: {shown['surprises']:,}" in run("show")
    assert sum(event["label"] is not None for event in deployment.events("predictions")) == ROWS - 101
    config = load_config(deployment.config_file)
    monkeypatch.delitem(LEARNERS, "nearest-mean")
    with pytest.raises(SetupError, match="has no model 'nearest-mean'"):
        StoredPipeline(config, deployment.name).engine(0)
