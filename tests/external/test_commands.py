"""The user's own model through the commands, with and without Apache Kafka."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from tests.external.models import NUMBERS, as_file, booster, categorical, shop, train
from tests.external.test_onnx import pipeline
from tests.support.processes import thalweg, thalweg_json, wait_until


def write_table(file, count=300, seed=1):
    X, value = shop(count, seed)
    X.assign(late=np.where(value > 0, "yes", "no")).to_csv(file, index=False)
    return X


def served(folder, label):
    lines = (folder / "predictions.jsonl").read_text().splitlines()
    return [json.loads(line)["probabilities"][label] for line in lines]


@pytest.fixture
def folder(tmp_path):
    write_table(tmp_path / "rows.csv")
    (tmp_path / "model.txt").write_bytes(as_file(booster()))
    return tmp_path


def test_a_model_of_the_first_month_of_flights_gives_the_probabilities_of_its_library(data, tmp_path):
    flights = pd.read_csv(data / "flights_timed.csv.gz", nrows=40_000)
    X = flights.drop(columns=["severe", "arr_delay", "landed", "time"])
    X = X.astype(dict.fromkeys(("carrier", "origin", "dest"), "category"))
    first = flights["time"] < "2013-02"
    known = first & flights["severe"].notna()
    trained = train(X[known], flights["severe"][known], rounds=100)
    trained.save_model(tmp_path / "model.txt")
    flights[~first].to_csv(tmp_path / "later.csv", index=False)
    flags = ["--target", "severe", "--label-time", "landed", "--ignore", "arr_delay", "--out", tmp_path]
    result = thalweg_json(
        "replay", tmp_path / "later.csv", *flags, "--model", "expert", "--expert", tmp_path / "model.txt"
    )
    assert (result["unanswered"], result["artifacts"][0]["role"]) == (0, "expert")
    np.testing.assert_allclose(served(tmp_path, "1"), trained.predict(X[~first]), atol=1e-12, rtol=0)


def test_a_configuration_finds_the_file_beside_it_and_a_state_needs_none(folder):
    config, state = folder / "thalweg.toml", folder / "state"
    config.write_text('[pipelines.p]\nmodel = "expert"\nexpert = "model.txt"\nexpert_classes = ["no", "yes"]')
    assert (
        "Expert: your model "
        in thalweg("replay", folder / "rows.csv", "-c", config, "--save-state", state).stdout
    )
    (folder / "model.txt").unlink()
    X = write_table(folder / "rows.csv", seed=2)
    thalweg_json("replay", folder / "rows.csv", "--load-state", state, "--out", folder)
    assert served(folder, "yes") == booster().predict(categorical(X)).tolist()


def test_replay_says_what_it_assumes_and_what_does_not_fit(folder):
    X, value = shop()
    trained = train(X[NUMBERS].to_numpy(), value > 0)
    trained.save_model(folder / "unnamed.txt")
    X[NUMBERS].assign(late=value > 0).to_csv(folder / "two.csv", index=False)
    result = thalweg("replay", folder / "two.csv", "--model", "expert", "--expert", folder / "unnamed.txt")
    assert "gets the table's in order: wind speed, load" in result.stderr
    assert "the stream has the labels 'false', 'true'" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model plastic --expert model.txt", 'expert does not go with model = "plastic"'),
        ("--model expert", "needs your model file"),
        ("--expert-classes no,yes", "there is no expert"),
        ("--model expert --expert absent.txt", "absent.txt: cannot read it"),
        ("--model expert --expert model.pkl", "model.pkl: this is a pickle"),
        ("--model expert --expert model.txt --ignore load", "the stream lacks: 'load'"),
        ("--model expert --expert model.txt --expert-classes a,b,c", "2 classes, but there are 3 names"),
    ],
)
def test_replay_refuses_by_cause(folder, flags, cause):
    (folder / "model.pkl").write_bytes(pickle.dumps(booster()))
    result = thalweg(
        "replay", folder / "rows.csv", *(folder / flag if "." in flag else flag for flag in flags.split())
    )
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_shadow_refuses_another_kind_of_file_before_it_connects(folder):
    (folder / "thalweg.toml").write_text('[kafka]\nbrokers = "127.0.0.1:1"\n[pipelines.p]')
    result = thalweg("model", "shadow", folder / "rows.csv", "-c", folder / "thalweg.toml")
    assert (result.returncode, "is not an artifact from" in result.stderr) == (2, True)


def test_a_worker_without_such_a_model_loads_neither_runtime():
    script = "import sys, thalweg.workers.kafka.worker, thalweg.models.external.learners; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "thalweg.models.external.onnx_graph" in loaded.split()
    assert {"onnx", "onnxruntime"}.isdisjoint(loaded.split())


@pytest.mark.long
def test_on_kafka_the_file_outlasts_a_kill_and_its_loss_and_gives_way_to_a_shadow(deployment, tmp_path):
    def produce(part):
        X = write_table(tmp_path / "rows.csv", seed=part)
        deployment.produce(tmp_path / "rows.csv", "--label-delay", 20, "--id-prefix", f"{part}-")
        return X

    def answers(part):
        deployment.wait_until_done()
        by_id = {event["id"]: event["probabilities"]["yes"] for event in deployment.events("predictions")}
        return [by_id[f"{part}-{n}"] for n in range(300)]

    X, value = shop(3000)
    large, file = (
        train(categorical(X), value + np.sin(np.arange(3000)) > 0, rounds=400),
        tmp_path / "model.txt",
    )
    large.save_model(file)
    assert file.stat().st_size > 1_100_000
    settings = {"model": "expert", "expert": file.name, "expert_classes": ["no", "yes"]}
    deployment.configure(**settings, snapshot_interval="5m")
    worker = deployment.start_worker()
    first = produce(1)
    wait_until(lambda: deployment.count("predictions") > 100, "predictions")
    wait_until(lambda: deployment.committed("features"), "a commit")
    worker.kill()
    file.write_bytes(as_file(large)[:5000])
    worker = deployment.start_worker().wait_for_log("model.txt was refused: the LightGBM model is damaged")
    for part, rows in ((1, first), (2, produce(2))):
        assert answers(part) == large.predict(categorical(rows)).tolist()
    worker.stop()

    file.write_bytes(as_file(booster()))
    deployment.start_worker()
    assert booster().predict(categorical(produce(3))).tolist() == answers(3)
    refused = thalweg("model", "shadow", file, "-c", deployment.config_file)
    assert (refused.returncode, "--classes of `model shadow`" in refused.stderr) == (2, True)
    X = X.drop(columns="open").astype(dict.fromkeys(NUMBERS, np.float32))
    linear = pipeline(LogisticRegression()).fit(X, np.where(value > 0, "yes", "no"))
    (tmp_path / "model.onnx").write_bytes(to_onnx(linear, X[:1]).SerializeToString())
    name = deployment.run("model", "shadow", tmp_path / "model.onnx")["name"]
    shown = thalweg("model", "show", "-c", deployment.config_file).stdout
    assert f"Shadow: your model {name} (onnx)\nExpert: your model " in shown
    deployment.run("model", "promote")
    np.testing.assert_allclose(linear.predict_proba(produce(4))[:, 1], answers(4), atol=1e-6)
    deployment.run("model", "rollback")
    assert booster().predict(categorical(produce(5))).tolist() == answers(5)

    file.rename(tmp_path / "moved.txt")
    deployment.run("record", "--out", recording := tmp_path / "recording")
    verdict = thalweg_json("replay", recording, "--verify")["verification"]
    assert (verdict["passed"], verdict["matched"] >= 1500) == (True, True)
    flags = "--expert", tmp_path / "moved.txt", "--expert-classes", "no,yes", "--out", tmp_path / "out"
    thalweg_json("replay", recording, *flags)
    assert served(tmp_path / "out", "yes")[:300] == booster().predict(categorical(first)).tolist()
