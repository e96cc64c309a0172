"""Pipelines that share a worker's clients, and the fetches that they share."""

import struct
import sys
import threading
import time

from tests.incidents.scenes import (
    QUICK,
    assert_learned_once,
    frozen,
    last_words,
    predicted_ids,
    recreate,
    send_rows,
    wait_for_ids,
    work_off,
)
from tests.support.broker_proxy import FETCH, BrokerProxy
from tests.support.deployment import Deployment, as_toml
from thalweg.workers.kafka.driver.fetch_session import BY_ID

_STUCK_LEARNER = """
import asyncio
from thalweg.cli.main import main
from thalweg.workers.kafka import worker
from thalweg.workers.kafka.learner.shard import Shard

apply, worker._STALL_SECONDS = Shard.apply, 25

async def stuck(self, record):
    await (asyncio.Event().wait() if "-other" in self.name else apply(self, record))

Shard.apply = stuck
main()
"""
_SLOW_LEARNER = """
import asyncio
from thalweg.cli.main import main
from thalweg.workers.kafka.driver import fetch_session
from thalweg.workers.kafka.learner.shard import Shard

apply, fetch_session.MAX_MESSAGE_BYTES = Shard.apply, 1

async def slow(self, record):
    await asyncio.sleep(0.1)
    await apply(self, record)

Shard.apply = slow
main()
"""


def add_pipeline(deployment, folder):
    other = Deployment(deployment.brokers, folder, f"{deployment.name}-other")
    other.workers, other._watcher = deployment.workers, deployment._watcher
    deployment.configure(**QUICK)
    with deployment.config_file.open("a") as file:
        file.write(f"[pipelines.{other.name}]\n")
        file.writelines(f"{name} = {as_toml(value)}\n" for name, value in QUICK.items())
    return other


def test_the_loss_of_one_journal_costs_the_pipeline_beside_it_nothing(deployment, tmp_path):
    both = deployment, add_pipeline(deployment, tmp_path)
    worker = deployment.start_worker()
    for pipeline in both:
        work_off(pipeline, 0, 20)
    deployment.delete("journal")
    for pipeline in both:
        send_rows(pipeline, 20, 40)
    worker.wait_for_log("now goes on from the state in memory")
    for pipeline in both:
        work_off(pipeline, 40, 60)
    worker.stop()
    for pipeline in both:
        assert_learned_once(pipeline, 60)
        assert predicted_ids(pipeline) == list(range(60))


def test_a_stuck_learner_holds_up_no_other_pipeline_and_is_noticed(deployment, tmp_path):
    other = add_pipeline(deployment, tmp_path)
    worker = deployment.start_worker(program=[sys.executable, "-c", _STUCK_LEARNER])
    for start in range(0, 50, 10):
        send_rows(other, start, start + 10)
        send_rows(deployment, start, start + 10)
        wait_for_ids(deployment, range(start + 10))
    assert "no progress" in last_words(worker, 1)


def test_a_learner_that_is_slower_than_its_fetches_works_off_a_backlog(deployment):
    """Each fetch brings one frame, and leaves the learner behind."""
    deployment.configure(**QUICK)
    deployment.start_worker(program=[sys.executable, "-c", _SLOW_LEARNER])
    producer = deployment.producer()
    for start in range(40):
        send_rows(deployment, start, start + 1, producer=producer)
        time.sleep(0.03)
    wait_for_ids(deployment, range(40))


def test_a_fetch_by_name_does_not_skip_the_start_of_a_recreated_input(deployment):
    with BrokerProxy(deployment.brokers) as proxy:
        proxy.newest_fetch = 11
        deployment.configure(brokers=proxy.address, session="30s", **QUICK)
        worker = deployment.start_worker()
        work_off(deployment, 0, 10)
        with frozen(worker):
            recreate(deployment, "features")
            send_rows(deployment, 10, 40)
        work_off(deployment, 40, 50)
        worker.stop()
    assert_learned_once(deployment, 50)


def test_fetches_leave_out_what_is_unchanged_and_outlast_a_lost_session(deployment):
    session = struct.Struct(">ii")
    at = 11 + len("thalweg") + 17  # after the header, with the client's name, and the limits
    sizes, is_lost = [], threading.Event()

    def lose_a_session(request):
        if (request.api, request.version) != (FETCH, BY_ID):
            return request.data
        sizes.append(len(request.data))
        number, epoch = session.unpack_from(request.data, at)
        if epoch < 5 or is_lost.is_set():
            return request.data
        is_lost.set()
        return request.data[:at] + session.pack(number ^ 1, epoch) + request.data[at + session.size :]

    with BrokerProxy(deployment.brokers) as proxy:
        proxy.edit_request = lose_a_session
        deployment.configure(brokers=proxy.address, **QUICK)
        deployment.start_worker()
        assert is_lost.wait(60)
        work_off(deployment, 0, 20)
    assert_learned_once(deployment, 20)
    assert min(sizes) == at + session.size + 4  # two empty arrays, no rack and no tags
