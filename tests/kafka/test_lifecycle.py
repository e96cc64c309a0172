"""Workers that start, stop, share the work and meet damaged topics, on Apache Kafka."""

import json
import signal

import pytest
from confluent_kafka.admin import ConfigResource, NewPartitions

from tests.support.feed import threshold_rows
from tests.support.processes import thalweg, wait_until


def send_rows(deployment, start, stop, **options):
    rows = threshold_rows(stop)
    events = (
        {"id": n, "site": f"s{n % 12}", "features": rows[n][0], "label": rows[n][1]}
        for n in range(start, stop)
    )
    deployment.send("features", *events, **options)


def run_once(deployment, start, stop):
    worker = deployment.start_worker()
    send_rows(deployment, start, stop)
    wait_until(lambda: deployment.count("predictions") >= stop, "predictions")
    worker.stop()
    return worker


def refusal(deployment, status):
    worker = deployment.start_worker(wait=False)
    assert worker.process.wait(120) == status, worker.log
    assert "Traceback" not in worker.log
    return worker.log


def test_clean_restarts_repeat_nothing_and_keep_two_snapshots_and_a_base(deployment):
    for start in range(0, 900, 300):
        run_once(deployment, start, start + 300)
        assert deployment.committed("features") == {0: start + 300}

    assert [event["labels_learned"] for event in deployment.events("predictions")] == list(range(900))
    assert sum(b"manifest" in key for key in deployment.table()) == 3
    (request,) = deployment.admin.describe_configs(
        [ConfigResource("topic", deployment.topic("snapshots"))]
    ).values()
    assert request.result()["cleanup.policy"].value == "compact"


def test_settings_change_through_the_journal_unless_they_are_fixed(deployment):
    run_once(deployment, 0, 10)
    deployment.configure(key_field="site")
    assert "created with key_field = None (not 'site')" in refusal(deployment, 2)
    deployment.configure(explain=True)
    run_once(deployment, 10, 11)
    *_, old, new = deployment.events("predictions")
    assert (old["model_version"], "path" in old) == (1, False)
    assert (new["model_version"], new["path"], new["labels_learned"]) == (2, [], 10)


def test_two_workers_share_the_shards_and_one_takes_over_from_a_frozen_one(deployment):
    deployment.configure(key_field="site", shards=4, partitions=3)
    first = deployment.start_worker()
    send_rows(deployment, 0, 1200)
    second = deployment.start_worker()
    assert second.log.count("serving from") == 2
    send_rows(deployment, 1200, 2400)
    first.process.send_signal(signal.SIGSTOP)
    second.wait_for_log("ready", times=2)
    send_rows(deployment, 2400, 3600)
    first.process.send_signal(signal.SIGCONT)
    second.wait_for_log("ready", times=3)
    deployment.wait_until_done()

    predictions = [
        json.loads(value) for value in {record.value() for record in deployment.records("predictions")}
    ]
    assert sorted(int(event["id"]) for event in predictions) == list(range(3600))
    engines = [deployment.saved_engine(shard) for shard in range(4)]
    assert sorted(key for engine in engines for key in engine.models) == sorted(f"s{n}" for n in range(12))
    assert sum(engine.counters.labels_learned for engine in engines) == 3600


def test_a_damaged_snapshot_falls_back_to_the_one_before(deployment):
    run_once(deployment, 0, 100)
    run_once(deployment, 100, 200)
    newest = max(
        (key for key in deployment.table() if b"manifest" in key), key=lambda key: int(key.split(b"/")[2])
    )
    deployment.send("snapshots", b"THWG and then nonsense", key=newest)
    worker = deployment.start_worker()
    send_rows(deployment, 200, 201)
    deployment.wait_until_done()

    assert "is unusable" in worker.log
    assert len({record.value() for record in deployment.records("predictions")}) == 201
    assert deployment.events("predictions")[-1]["labels_learned"] == 200


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        (["journal"], "the journal was deleted and created again"),
        (["journal", "snapshots"], "was deleted, and there is no snapshot"),
        (["snapshots", "start"], "there is no snapshot, and the journal has lost its first 1 frames"),
    ],
)
def test_lost_state_stops_the_worker(deployment, lost, cause):
    run_once(deployment, 0, 10)
    for loss in lost:
        deployment.truncate("journal", 1) if loss == "start" else deployment.delete(loss)
    log = refusal(deployment, 1)
    assert cause in log
    assert "new name" in log


def test_inputs_lost_to_retention_are_reported(deployment):
    run_once(deployment, 0, 10)
    send_rows(deployment, 10, 30)
    deployment.truncate("features", 25)
    worker = deployment.start_worker()
    deployment.wait_until_done()
    assert (
        f"15 offsets of partition 0 of {deployment.topic('features')} (10 to 24) were deleted" in worker.log
    )
    assert deployment.count("predictions") == 15


def test_a_new_partition_and_a_recreated_topic_are_read_from_their_beginning(deployment):
    worker = deployment.start_worker()
    send_rows(deployment, 0, 10)
    topic = deployment.topic("features")
    deployment.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: len(deployment.ends("features") or ()) == 2, "the new partition")
    send_rows(deployment, 10, 20, partition=1)
    deployment.wait_until_done()
    worker.stop()
    deployment.delete("features")
    run_once(deployment, 20, 30)

    predictions = deployment.events("predictions")
    assert [int(event["id"]) for event in predictions] == list(range(30))
    assert len({event["event_id"] for event in predictions}) == 30


def test_silence_ends_the_wait_for_a_label(deployment):
    deployment.configure(label_wait="1s", default_label="no click", snapshot_interval="200ms")
    deployment.start_worker()
    deployment.send("features", {"id": "shown", "features": {"a": 1}})
    deployment.wait_until_done()
    wait_until(lambda: deployment.saved_engine().counters.rows_defaulted, "the wait to end")
    deployment.send("features", {"id": "next", "features": {"a": 1}})
    deployment.wait_until_done()
    assert [event["label"] for event in deployment.events("predictions")] == [None, "no click"]


def test_a_pipeline_without_a_model_only_watches_for_drift(deployment):
    deployment.configure(model="none")
    deployment.start_worker()
    rows = [
        {"a": row["a"] + 5 * (n >= 1000), "b": row["b"]} for n, (row, _) in enumerate(threshold_rows(1500))
    ]
    deployment.send("features", *({"id": n, "features": row} for n, row in enumerate(rows)))
    deployment.wait_until_done(["features"])

    (drift,) = deployment.events("drift")
    assert (drift["onset"]["offset"], drift["features"][0]["name"]) == (1000, "a")
    assert deployment.ends("labels") is deployment.ends("predictions") is None


def test_topics_that_cannot_serve_are_refused(deployment):
    deployment.configure(kafka="create_topics = false")
    assert f"create_topics is false: {deployment.topic('features')}" in refusal(deployment, 2)
    deployment.configure()
    deployment.create("snapshots")
    assert "set cleanup.policy=compact" in refusal(deployment, 2)


def test_the_demo_runs_on_a_given_broker(brokers):
    result = thalweg("demo", "--brokers", brokers, "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["predictions"] == 20_000
