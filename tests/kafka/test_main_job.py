"""`thalweg produce` and `thalweg worker` on Apache Kafka give what `thalweg replay` gives."""

import csv
import gzip
import json
from functools import cache

import pytest

from tests.support.processes import thalweg_json, wait_until

ROWS = 82_250


@cache
def replayed(file, delay, *flags):
    return thalweg_json("replay", file, "--label-delay", delay, *flags)


@cache
def labels_of(file):
    with gzip.open(file, "rt") as text:
        return [row["class"] for row in csv.DictReader(text)]


def accuracy(predictions, file):
    labels = labels_of(file)
    return sum(event["label"] == labels[int(event["id"])] for event in predictions) / len(predictions)


@pytest.mark.parametrize(
    ("delay", "backlog", "partitions"),
    [pytest.param(0, False, (4, 3), marks=pytest.mark.long), (500, True, (4, 3))],
)
def test_rialto_on_kafka_equals_its_replay(deployment, data, delay, backlog, partitions):
    file = data / "rialto.csv.gz"
    deployment.create("features", partitions[0])
    deployment.create("labels", partitions[1])
    if not backlog:
        deployment.start_worker()
    sent = deployment.produce(file, "--label-delay", delay)
    assert (sent["rows"], sent["labels"], sent["rejected"]) == (ROWS, ROWS, 0)
    if backlog:
        deployment.start_worker()
    deployment.wait_until_done()

    predictions, drifts = deployment.events("predictions"), deployment.events("drift")
    expected = replayed(file, delay)
    assert [event["id"] for event in predictions] == [str(row) for row in range(ROWS)]
    assert accuracy(predictions, file) == expected["accuracy"]
    assert drifts
    assert [
        (event["kind"], int(event["onset"]["id"]), int(event["detection"]["id"])) for event in drifts
    ] == [(drift["kind"], drift["change_point"], drift["detected_at"]) for drift in expected["drifts"]]


def test_a_killed_worker_loses_no_prediction_and_learns_no_label_twice(deployment, data):
    file = data / "rialto.csv.gz"
    deployment.configure(model="plastic-a", snapshot_interval="500ms", partitions=2)
    deployment.produce(file, "--label-delay", 500)
    for answered in (20_000, 50_000):
        worker = deployment.start_worker()
        wait_until(lambda answered=answered: deployment.count("predictions") > answered, "predictions")
        worker.kill()
    assert len({record.key() for record in deployment.records("predictions")}) < ROWS
    worker = deployment.start_worker()
    assert "serving from journal offset 0 " not in worker.log
    deployment.wait_until_done()

    distinct = {record.value() for record in deployment.records("predictions")}
    predictions = [json.loads(value) for value in distinct]
    assert sorted(int(event["id"]) for event in predictions) == list(range(ROWS))
    assert all(event["labels_learned"] == max(0, int(event["id"]) - 500) for event in predictions)
    assert accuracy(predictions, file) == replayed(file, 500, "--model", "plastic-a")["accuracy"]
    counters = deployment.saved_engine().counters
    assert (counters.rows, counters.labels_learned) == (ROWS, ROWS)
