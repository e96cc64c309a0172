"""Lost topics, in the variants that take too long for every run: `pytest tests/incidents/slow_topics.py`."""

import random
import threading
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import NewPartitions

from tests.incidents.scenes import (
    QUICK,
    SHARDED,
    assert_learned_once,
    frozen,
    last_words,
    predicted_ids,
    recreate,
    send_rows,
    set_cleanup_policy,
    start_watched,
    wait_for_answer,
    work_off,
)
from tests.support.apache_kafka import ApacheKafka
from tests.support.deployment import Deployment
from tests.support.processes import probe, wait_until


def start_two_workers(deployment, **settings):
    deployment.configure(**SHARDED | settings)
    workers = [start_watched(deployment), start_watched(deployment)]
    workers[0].wait_for_log("ready", 2)
    return workers


def is_calm(workers):
    logs = [worker.log for worker in workers]
    time.sleep(3)
    assert [worker.process.poll() for worker in workers] == [None] * len(workers)
    is_serving = all(probe(worker.port, "/readyz")[0] == 200 for worker in workers)
    return is_serving and logs == [worker.log for worker in workers]


def grow_old():
    """A producer waits for a missing topic only while it is younger than 30 s."""
    time.sleep(31)


def restart_and_count(deployment, workers, count, shards):
    for worker in workers:
        worker.kill()
    deployment.start_worker()
    work_off(deployment, count, count + 24)
    assert_learned_once(deployment, count + 24, shards)


@pytest.mark.parametrize("uses", ["snapshots", "journal", "journal snapshots", "features", "labels"])
def test_workers_create_a_deleted_topic_again_and_lose_no_state(deployment, uses):
    """Rows 35 and 36."""
    workers = start_two_workers(deployment)
    work_off(deployment, 0, 200)
    deployment.truncate("journal", 1)
    if uses not in ("features", "labels"):
        grow_old()
    for use in uses.split():
        deployment.delete(use)
    if uses != "features":
        send_rows(deployment, 200, 300)
    for worker in workers:
        wait_for_answer(worker, "/healthz", 503, f"topic {deployment.topic(use)} was deleted")
    for worker in workers:
        wait_for_answer(worker, "/readyz", 200)
    if uses == "features":
        send_rows(deployment, 200, 300)
    work_off(deployment, 300, 400)
    restart_and_count(deployment, workers, 400, shards=2)
    assert predicted_ids(deployment) == list(range(424))


def test_a_deleted_output_topic_is_created_again(deployment):
    deployment.configure(**QUICK)
    worker = start_watched(deployment)
    work_off(deployment, 0, 10)
    grow_old()
    deployment.delete("predictions")
    for start in range(10, 100, 10):
        send_rows(deployment, start, start + 10)
        time.sleep(0.5)
    work_off(deployment, 100, 110)
    assert predicted_ids(deployment) == list(range(10, 110))
    wait_for_answer(worker, "/healthz", 200)


def test_a_worker_that_may_not_create_topics_keeps_its_state_until_someone_does(deployment):
    """Row 36. That takes longer than a rebalance may."""
    deployment.configure(**QUICK)
    deployment.start_worker().stop()
    deployment.configure("create_topics = false", **QUICK)
    worker = start_watched(deployment)
    work_off(deployment, 0, 100)
    grow_old()
    for use in ("snapshots", "journal"):
        deployment.delete(use)
    send_rows(deployment, 100, 200)
    time.sleep(75)
    wait_for_answer(worker, "/healthz", 503, f"--create --topic {deployment.topic('snapshots')}")
    deployment.create("snapshots", **{"cleanup.policy": "compact"})
    deployment.create("journal")
    work_off(deployment, 200, 300)
    restart_and_count(deployment, [worker], 300, shards=1)
    assert predicted_ids(deployment) == list(range(324))


@pytest.mark.parametrize("use", ["features", "snapshots"])
def test_a_topic_is_recreated_while_the_worker_is_frozen_out_of_its_group(deployment, use):
    deployment.configure(**QUICK)
    worker = deployment.start_worker()
    work_off(deployment, 0, 300)
    deployment.truncate("journal", 1)
    with frozen(worker):
        recreate(deployment, use)
        send_rows(deployment, 300, 1300)
        time.sleep(7)
    work_off(deployment, 1300, 1400)
    restart_and_count(deployment, [worker], 1400, shards=1)
    assert predicted_ids(deployment) == list(range(1424))


def test_snapshots_that_are_recreated_in_the_middle_of_a_rebalance_are_written_again(deployment):
    """Row 36. A frozen member holds the rebalance open."""
    deployment.configure(session="60s", **QUICK)
    owner = start_watched(deployment)
    work_off(deployment, 0, 100)
    deployment.truncate("journal", 1)
    slow, leaving = deployment.start_worker(), deployment.start_worker()
    wait_until(lambda: is_calm([owner]), "the workers to settle")
    with frozen(slow):
        leaving.stop()
        wait_for_answer(owner, "/readyz", 503, "rebalancing")
        time.sleep(3)  # for its last snapshot
        recreate(deployment, "snapshots")
    owner.wait_for_log("the whole state was written again")
    work_off(deployment, 100, 110)
    assert_learned_once(deployment, 110)


def test_a_worker_that_the_group_has_evicted_does_not_move_its_state_to_a_new_journal(deployment):
    """Another worker may have gone further meanwhile."""
    deployment.configure(**QUICK)
    worker = deployment.start_worker()
    work_off(deployment, 0, 100)
    with frozen(worker):
        recreate(deployment, "journal")
        time.sleep(7)
    words = last_words(worker, 1)
    assert "the journal was deleted and created again" in words
    assert "thalweg restore" in words


@pytest.mark.parametrize("seed", [1, 2])
def test_the_journal_and_the_snapshots_are_recreated_again_and_again_under_load(deployment, seed):
    workers, rng, count = start_two_workers(deployment, session="10s"), random.Random(seed), 5000
    work_off(deployment, 0, 100)
    grow_old()

    def send():
        producer = deployment.producer()
        for start in range(100, count, 10):
            send_rows(deployment, start, start + 10, producer=producer)
            time.sleep(0.1)

    sender = threading.Thread(target=send)
    sender.start()
    while sender.is_alive():
        use = rng.choice(["journal", "snapshots"])
        deployment.delete(use)
        time.sleep(rng.choice([0, 2]))
        deployment.create(use, 2, **{"cleanup.policy": "compact" if use == "snapshots" else "delete"})
        # One that came in mid-rebalance could find the state with no worker.
        wait_until(lambda: is_calm(workers), "the workers to settle", 90)
    work_off(deployment, count, count + 24)
    assert [worker.process.poll() for worker in workers] == [None, None]
    restart_and_count(deployment, workers, count + 24, shards=2)
    assert predicted_ids(deployment) == list(range(count + 48))


def test_a_journal_that_loses_frames_before_they_are_applied_stops_the_worker(deployment):
    workers = start_two_workers(deployment, session="30s")
    (learner,) = (worker for worker in workers if "sequencer" not in worker.log.rpartition("ready")[2])
    work_off(deployment, 0, 100)
    with frozen(learner):
        send_rows(deployment, 100, 200)
        end = deployment.count("journal")
        wait_until(lambda: deployment.count("journal") > end + 6, "more frames")
        for shard in (0, 1):
            deployment.truncate("journal", -1, shard)
    words = last_words(learner, 1)
    assert "frames are lost" in words
    assert "thalweg restore" in words


class CreatingKafka(ApacheKafka):
    """As Kafka is by default, it creates any topic that a client asks for, with one partition."""

    def settings(self):
        return super().settings() | {"auto.create.topics.enable": "true"}


@pytest.mark.broker
def test_a_journal_that_the_brokers_create_again_too_small_is_named(tmp_path):
    with CreatingKafka(tmp_path) as kafka, closing(Deployment(kafka.address, tmp_path)) as deployment:
        deployment.configure(**SHARDED)
        worker = start_watched(deployment)
        work_off(deployment, 0, 100)
        grow_old()
        journal = deployment.topic("journal")
        deployment.admin.delete_topics([journal])[journal].result()
        send_rows(deployment, 100, 200)
        wait_for_answer(worker, "/healthz", 503, f"topic {journal} has 1 partition")
        deployment.admin.create_partitions([NewPartitions(journal, 2)])[journal].result()
        work_off(deployment, 200, 300)
        wait_for_answer(worker, "/healthz", 200)
        restart_and_count(deployment, [worker], 300, shards=2)


def test_snapshots_that_lose_only_what_compaction_removes_are_not_written_again(deployment):
    deployment.create("snapshots", **{"cleanup.policy": "compact"})
    deployment.send("snapshots", b"old", None, key=b"0/chunk/0/old")
    deployment.configure(**QUICK)
    worker = deployment.start_worker()
    work_off(deployment, 0, 10)
    set_cleanup_policy(deployment, "snapshots", "delete")  # A compacted topic cannot be truncated.
    deployment.truncate("snapshots", 2)
    worker.stop()
    assert "written again" not in worker.log
    assert_learned_once(deployment, 10)
