"""A timed table that is produced to Apache Kafka gives the predictions and scores of its replay."""

import gzip
from itertools import islice

import pytest

from tests.cli.test_timed_replay import replay
from tests.support.processes import thalweg_json

FLAGS = ("--label-time", "landed", "--ignore", "arr_delay")
SCORES = ("auc", "average_precision", "log_loss", "constant_log_loss", "classes", "segments", "recent")
SILENCE = {"default_label": 0, "label_wait": "8h", "decision": {"flag_rate": 0.03}, "partitions": 3}


@pytest.mark.parametrize("settings", [{}, SILENCE], ids=["defaults", "silence"])
def test_the_flights(deployment, data, tmp_path, settings):
    with gzip.open(data / "flights_timed.csv.gz", "rt") as lines:
        (table := tmp_path / "flights.csv").write_text("".join(islice(lines, 15_001)))
    deployment.configure(segments=["origin"], **settings)
    deployment.start_worker()
    deployment.produce(table, *FLAGS)
    expected, predictions, _ = replay(table, *FLAGS, "-c", deployment.config_file)
    deployment.wait_until_done()

    fields = ("id", "label", "probabilities", "labels_learned", "model_version")
    published = sorted(deployment.events("predictions"), key=lambda event: int(event["id"]))
    assert [[e[name] for name in fields] for e in published] == [
        [e[name] for name in fields] for e in predictions
    ]
    shown = deployment.run("model", "show")
    deployment.run("record", "--out", tmp_path / "recording")
    recorded = thalweg_json("replay", tmp_path / "recording", "--verify", "--out", tmp_path / "recorded")
    for name in SCORES:
        assert shown[name] == expected[name] == recorded[name]
    assert len((tmp_path / "recorded" / "labels.jsonl").read_text().splitlines()) == expected["labelled"]
