"""Topics that are recreated, deleted or truncated under a running worker, on Apache Kafka."""

import json

from confluent_kafka.admin import NewTopic

from tests.incidents.scenes import (
    QUICK,
    SHARDED,
    assert_learned_once,
    assert_replay_agrees,
    frozen,
    last_words,
    metric,
    predicted_ids,
    recreate,
    row_events,
    send_rows,
    set_cleanup_policy,
    start_watched,
    wait_for_answer,
    wait_for_ids,
    work_off,
)
from tests.support.processes import thalweg, wait_until


def test_an_input_that_is_recreated_and_filled_behind_a_paused_worker_is_read_once(deployment):
    """Row 35."""
    deployment.configure(session="30s", **QUICK)
    worker = start_watched(deployment)
    work_off(deployment, 0, 300)
    with frozen(worker):
        recreate(deployment, "features")
        send_rows(deployment, 300, 1300)
    wait_for_ids(deployment, range(1300))
    assert metric(worker, "sequencer_events_total", "inputs_recreated") == 1
    assert f"{deployment.topic('features')} was recreated" in worker.log

    topic, producer = deployment.topic("features"), deployment.producer()
    late_rows = [json.dumps(event).encode() for event in row_events(1300, 2700)]
    with frozen(worker):  # as briefly as the broker allows
        deployment.admin.delete_topics([topic])[topic].result()
        deployment.admin.create_topics([NewTopic(topic, 1)])[topic].result()
        deployment.send("features", *late_rows, producer=producer)
    wait_for_ids(deployment, range(2700))
    worker.stop()

    deployment.start_worker()
    work_off(deployment, 2700, 2701)
    assert predicted_ids(deployment) == list(range(2701))
    assert_learned_once(deployment, 2701)


def test_snapshots_that_are_recreated_or_truncated_are_written_again(deployment):
    """Row 36. The journal has lost its start, so only the snapshots can bring the state back."""
    deployment.configure(session="30s", **QUICK)
    worker = start_watched(deployment)
    work_off(deployment, 0, 200)
    deployment.truncate("journal", 1)
    with frozen(worker):
        recreate(deployment, "snapshots", **{"cleanup.policy": "delete"})
    worker.wait_for_log("the whole state was written again")
    assert_learned_once(deployment, 200)
    wait_for_answer(worker, "/healthz", 503, "cleanup.policy=compact")
    assert metric(worker, "topics_recreated_total") == 1

    deployment.truncate("snapshots", -1)
    worker.stop()  # sooner than its next look at the topics
    set_cleanup_policy(deployment, "snapshots", "compact")
    deployment.start_worker()
    work_off(deployment, 200, 201)
    assert_learned_once(deployment, 201)


def test_a_recreated_journal_goes_on_from_the_state_in_memory(deployment):
    deployment.configure(session="30s", **SHARDED)
    worker = deployment.start_worker()
    work_off(deployment, 0, 200)
    send_rows(deployment, 200, 400)
    with frozen(worker):
        recreate(deployment, "journal", 2)
        send_rows(deployment, 400, 600)
    worker.wait_for_log("goes on from the state in memory", 2)
    work_off(deployment, 600, 700)
    worker.stop()

    deployment.start_worker()
    work_off(deployment, 700, 720)
    assert predicted_ids(deployment) == list(range(720))
    assert_learned_once(deployment, 720, shards=2)
    assert_replay_agrees(deployment)


def test_a_journal_that_is_truncated_past_the_last_snapshot_gets_another(deployment):
    deployment.configure(**QUICK | {"snapshot_interval": "5m"})
    worker = deployment.start_worker()
    work_off(deployment, 0, 100)
    saved_at = deployment.committed("journal")[0]
    # Idle frames are no reason for a snapshot.
    wait_until(lambda: deployment.count("journal") >= saved_at + 2, "two more frames")
    deployment.truncate("journal", saved_at + 1)
    wait_until(lambda: deployment.committed("journal")[0] > saved_at, "another snapshot", 30)
    worker.kill()
    assert "truncated past the last snapshot" in worker.log
    assert deployment.run("check")["passed"]


def test_a_recreated_output_topic_is_reported_and_written_to(deployment):
    deployment.configure(session="30s", **QUICK)
    worker = start_watched(deployment)
    work_off(deployment, 0, 10)
    deployment.delete("predictions")
    send_rows(deployment, 10, 20)
    wait_for_answer(worker, "/healthz", 503, f"--create --topic {deployment.topic('predictions')}")
    deployment.create("predictions")
    wait_for_ids(deployment, range(10, 20))
    wait_for_answer(worker, "/healthz", 200)
    assert "the records that it held are gone" in worker.log


def test_check_loads_the_newest_snapshot(deployment):
    deployment.configure(**QUICK)
    worker = deployment.start_worker()
    send_rows(deployment, 0, 100)
    wait_for_ids(deployment, range(100))
    worker.stop()
    assert deployment.run("check")["passed"]

    for key in deployment.table():
        if b"/chunk/" in key:
            deployment.send("snapshots", b"nonsense", key=key)
    checked = thalweg("check", "-c", deployment.config_file)
    assert checked.returncode == 2
    assert "error (state)" in checked.stdout
    assert "does not match its checksum" in checked.stdout
    assert "thalweg restore" not in checked.stdout  # The journal alone still gives the state.

    deployment.truncate("journal", 1)
    assert "thalweg restore" in thalweg("check", "-c", deployment.config_file).stdout
    assert "thalweg restore" in last_words(deployment.start_worker(wait=False), 1)
