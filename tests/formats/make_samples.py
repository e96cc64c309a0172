"""Writes a sample of each stored format, with what it must mean, into a new folder under tests/formats.

Run it when a format number rises: python -m tests.formats.make_samples tests/formats/vN. Never change an old
folder, since it stands for what users have stored.
"""

import gzip
import json
import random
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import ConsumerGroupTopicPartitions

from tests.support.apache_kafka import ApacheKafka
from tests.support.deployment import Deployment
from thalweg.models import Abcd, PlasticA


def rows(start, stop):
    for number in range(start, stop):
        generator = random.Random(number)
        features = {"a": round(generator.random(), 2), "b": generator.choice("xy")}
        yield number, features, "high" if features["a"] > 0.5 else "low"


def write_table(path, start, stop):
    lines = (f"{row['a']},{row['b']},north,{label}\n" for _, row, label in rows(start, stop))
    path.write_text("a,b,site,class\n" + "".join(lines))


def run_pipeline(deployment, folder):
    """Leave something in every part of the state: waiting rows, early labels, a checkpoint, a refusal."""
    deployment.start_worker()
    events = ({"id": n, "site": "south", "features": row, "label": label} for n, row, label in rows(0, 450))
    deployment.send("features", *events, {"id": "waiting", "site": "north", "features": {"a": 0.9}}, b"{bad")
    deployment.send("labels", {"id": "early", "site": "north", "label": "low"})
    deployment.wait_until_done()
    deployment.run("model", "checkpoint", "kept")
    deployment.run("record", "--out", folder / "whole.recording")
    (request,) = deployment.admin.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions(deployment.name)]
    ).values()
    stored = {
        "journal": [record.value() for record in deployment.records("journal")],
        "snapshots": list(deployment.table().items()),
        "note": next(item.metadata for item in request.result().topic_partitions if "features" in item.topic),
    }
    (folder / "topics.msgpack.gz").write_bytes(gzip.compress(msgspec.msgpack.encode(stored), mtime=0))
    (folder / "shown.json").write_text(json.dumps(deployment.run("model", "show"), indent=1) + "\n")

    deployment.truncate("journal", deployment.committed("journal")[0])
    deployment.send("labels", {"id": "waiting", "site": "north", "label": "high"})
    deployment.wait_until_done()
    deployment.run("record", "--out", folder / "from-snapshot.recording")


def main(folder):
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ApacheKafka(scratch) as kafka,
        closing(Deployment(kafka.address, Path(scratch))) as deployment,
    ):
        table = Path(scratch, "history.csv")
        write_table(table, 0, 450)
        deployment.configure(key_field="site")
        deployment.run("replay", table, "--save-state", folder / "replay.state")
        deployment.configure(key_field="site", warm_start=str((folder / "replay.state").resolve()))
        run_pipeline(deployment, folder)
    tree, detector = PlasticA(), Abcd()
    for _, row, label in rows(0, 450):
        tree.learn_one(row, label)
    detector.update_many(np.random.default_rng(0).normal(size=(450, 2)))
    (folder / "plastic-a.model").write_bytes(tree.to_bytes())
    (folder / "abcd.model").write_bytes(detector.to_bytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
