"""A producer's accident does a pipeline on Apache Kafka no lasting harm."""

import json

from tests.support.junk import BURST, events, order_number, unlabelled
from tests.support.processes import thalweg


def send(deployment, *sent):
    deployment.send("features", *sent)
    deployment.wait_until_done()


def test_one_event_with_5000_extra_features(deployment):
    """300 rows of that width would not fit in the megabyte."""
    deployment.configure(max_pending_megabytes=1, snapshot_interval="200ms")
    worker = deployment.start_worker()
    send(deployment, *events("before", 300))
    before = deployment.saved_engine().models[None].serving.figures()["model_bytes"]
    send(deployment, *events("burst", 1, lambda _: BURST), *events("after", 300, label=unlabelled))

    engine = deployment.saved_engine()
    model = engine.models[None]
    assert (model.features.names, engine.pending, engine.counters.rows_overflowed) == (
        ["a", "b", "colour"],
        300,
        0,
    )
    assert model.serving.figures()["model_bytes"] < 1.05 * before
    assert (deployment.count("predictions"), deployment.count("dead-letters")) == (601, 0)
    assert "holding back 5,000 new features" in worker.log
    shown = thalweg("model", "show", "-c", deployment.config_file).stdout
    assert "Warning: holding back 5,000 new features ('junk0'" in shown


def test_order_numbers_as_labels(deployment):
    deployment.configure(snapshot_interval="200ms")
    worker = deployment.start_worker()
    send(deployment, *events("before", 500))
    deployment.send("control", {"command": "checkpoint", "name": "clean"})
    deployment.wait_until_done(["control"])
    new_class = events("new", 2, label=lambda *_: "medium")
    send(deployment, *events("junk", 1200, label=order_number), new_class[0])
    assert deployment.events("dead-letters")[-1]["id"] == "new0"
    assert "`thalweg model forget --rare-labels`" in worker.log
    assert "reached max_classes" in worker.log

    outcome = deployment.run("model", "forget", "--rare-labels", "--label", "order-0")
    assert outcome["warnings"] == ["forgot 998 classes ('order-0', 'order-1', 'order-10', …)"]
    after = events("after", 100)
    send(deployment, *after, new_class[1])
    deployment.send("control", {"command": "rollback", "name": "clean"})
    deployment.wait_until_done(["control"])
    send(deployment, *events("last", 1))

    records = deployment.records("predictions")[-103:]
    predictions = [json.loads(record.value()) for record in records[1:]]
    assert len(records[0].value()) > 20_000
    assert max(len(record.value()) for record in records[1:]) < 300
    assert sum(got["label"] == sent["label"] for got, sent in zip(predictions, after, strict=False)) > 90
    assert sorted(predictions[-1]["probabilities"]) == ["high", "low", "medium"]


def test_forgetting_over_several_shards(deployment, tmp_path):
    """Only one shard has the feature, and its first row brought it."""
    deployment.configure(key_field="site", shards=2, snapshot_interval="200ms")
    deployment.start_worker()
    send(deployment, *events("n", 5, lambda _: {"debug": 1}, site="north"), *events("e", 5, site="hills"))
    engines = [deployment.saved_engine(shard) for shard in range(2)]
    assert [len(engine.models) for engine in engines] == [1, 1]

    assert deployment.run("model", "forget", "--features-like", "de*", "--dry-run")["features"] == ["debug"]
    (warning,) = deployment.run("model", "forget", "--feature", "debug")["warnings"]
    assert warning.endswith("forgot 1 feature ('debug')")
    again = thalweg("model", "forget", "--feature", "debug", "-c", deployment.config_file)
    assert (again.returncode, "nothing was forgotten" in again.stderr) == (2, True)
    assert deployment.count("dead-letters") == 0
    deployment.run("record", "--out", tmp_path / "recording")
    assert thalweg("replay", tmp_path / "recording", "--verify").returncode == 0
