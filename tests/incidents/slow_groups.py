"""Groups in conflict, in the variants that take too long for every run."""

import time

from tests.incidents.scenes import (
    QUICK,
    frozen,
    last_words,
    predicted_ids,
    send_rows,
    start_watched,
    wait_for_answer,
    wait_for_ids,
    work_off,
)
from tests.support.broker_proxy import BrokerProxy
from tests.support.processes import probe, wait_until


def test_a_group_that_wakes_to_find_another_running_its_pipeline_stops(deployment):
    """Row 42. The name of the one that slept would win a tie."""
    deployment.configure(**QUICK)
    first = deployment.start_worker()
    work_off(deployment, 0, 100)
    with frozen(first):
        deployment.configure(group=f"z-{deployment.name}", **QUICK)
        second = deployment.start_worker()
        send_rows(deployment, 100, 200)
        wait_for_ids(deployment, range(200))
        time.sleep(3)
    wait_until(lambda: {first.process.poll(), second.process.poll()} != {None}, "one to stop", 60)
    stopped, running = (first, second) if first.process.poll() else (second, first)
    assert "is being run by group" in last_words(stopped, 2)
    send_rows(deployment, 200, 300)
    wait_for_ids(deployment, range(300))
    running.stop()
    assert predicted_ids(deployment) == list(range(300))
    assert deployment.saved_engine().counts()["labels_learned"] == 300


def test_of_two_groups_that_start_together_one_stops(deployment):
    """Row 42."""
    for use in ("features", "labels", "control", "predictions", "drift", "dead-letters", "journal"):
        deployment.create(use)
    deployment.create("snapshots", **{"cleanup.policy": "compact"})
    for group in "ab":
        deployment.config_file = deployment.config_file.with_name(f"{group}.toml")
        deployment.configure(group=f"{group}-{deployment.name}", **QUICK)
        deployment.start_worker(wait=False)
    workers = deployment.workers
    (stopped,) = wait_until(lambda: [each for each in workers if each.process.poll()], "one to stop", 60)
    assert "is being run by group" in last_words(stopped, 2)
    send_rows(deployment, 0, 100)
    wait_for_ids(deployment, range(100))


def test_a_lasting_disagreement_makes_the_workers_unhealthy(deployment):
    deployment.configure('stall_timeout = "3s"', **QUICK)
    older = start_watched(deployment)
    deployment.configure('stall_timeout = "3s"', label_wait="1h", **QUICK)
    deployment.start_worker()
    wait_for_answer(older, "/readyz", 200)  # A rolling change is not held up.
    wait_for_answer(older, "/healthz", 503, "give all workers the same configuration")


def test_a_minute_without_the_brokers_with_the_default_patience(deployment):
    """Row 42."""
    with BrokerProxy(deployment.brokers) as proxy:
        deployment.configure(session="10s", brokers=proxy.address, **QUICK)
        worker = start_watched(deployment)
        work_off(deployment, 0, 10)
        with proxy.cut():
            time.sleep(13)
            assert [probe(worker.port, path)[0] for path in ("/readyz", "/healthz")] == [503, 200]
            time.sleep(50)
            for path in ("/readyz", "/healthz"):
                status, text = probe(worker.port, path)
                assert (status, "the brokers do not answer" in text) == (503, True)
        wait_for_answer(worker, "/readyz", 200)
        work_off(deployment, 10, 20)
