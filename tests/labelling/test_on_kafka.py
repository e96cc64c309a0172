"""A label budget on Apache Kafka, with the example reviewer and workers that are killed."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.data import ROOT
from tests.support.feed import threshold_rows
from tests.support.processes import thalweg, thalweg_json, wait_until

ROWS = 1500  # of each part of the stream


@pytest.mark.parametrize("kills", [1, pytest.param(5, marks=pytest.mark.long)])
def test_kills_neither_overspend_the_budget_nor_change_a_request(deployment, tmp_path, kills):
    rows, labels = threshold_rows(ROWS * (kills + 1)), 100 * (kills + 1)
    (tmp_path / "labels.csv").write_text("class\n" + "".join(f"{label}\n" for _, label in rows))
    # The rate leaves room for the shard with the fewer keys to spend its half too.
    labelling = {"rate": 0.15, "budget": labels * 2.5, "cost": 2.5}
    deployment.configure(key_field="shop", shards=2, labelling=labelling, snapshot_interval="5m")
    flags = tmp_path / "labels.csv", "--brokers", deployment.brokers, "--pipeline", deployment.name
    worker = deployment.start_worker()
    command = [sys.executable, ROOT / "examples/reviewer.py", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as reviewer:
        try:
            for part in range(kills + 1):
                numbers, before = range(part * ROWS, (part + 1) * ROWS), deployment.count("predictions")
                events = ({"id": n, "features": rows[n][0], "shop": f"s{n % 10}"} for n in numbers)
                deployment.send("features", *events)
                wait_until(lambda least=before + ROWS // 2: deployment.count("predictions") > least, "rows")
                if part < kills:
                    worker.kill()
                    worker = deployment.start_worker()
            wait_until(lambda: deployment.count("labels") >= labels, "the labels")
            deployment.wait_until_done()
        finally:
            reviewer.terminate()
        reviewed = json.loads(reviewer.stdout.read())["reviewed"]

    copies = Counter(record.value() for record in deployment.records("label-requests"))
    assert len({json.loads(value)["id"] for value in copies}) == len(copies) == reviewed == labels
    print(f"{copies.total() - len(copies)} requests were published again")
    shown = deployment.run("model", "show")
    assert (shown["labels_bought"], shown["labels_learned"]) == (labels, labels)
    assert (float(shown["labelling"]["spent"]), shown["labelling"]["left"]) == (labels * 2.5, "0")
    assert "Budget for labels" in thalweg("model", "show", "-c", deployment.config_file).stdout
    assert any("the label budget is spent" in worker.log for worker in deployment.workers)

    deployment.run("record", "--out", tmp_path / "recording")
    replayed = thalweg_json("replay", tmp_path / "recording", "--verify")
    assert (replayed["verification"]["passed"], replayed["labels_bought"]) == (True, labels)
    assert replayed["verification"]["matched"] >= len(rows) + labels
