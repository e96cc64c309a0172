"""The outages that take minutes. `make soak` runs them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.incidents.scenes import QUICK, assert_learned_once, work_off
from tests.incidents.test_clock import Traffic
from tests.support.apache_kafka import ApacheKafka
from tests.support.broker_proxy import FETCH, PRODUCE, SYNC_GROUP, BrokerProxy
from tests.support.deployment import Deployment
from thalweg.workers.kafka.driver.fetch_session import BY_ID


def test_every_label_joins_after_the_broker_was_down_for_twice_the_wait(tmp_path):
    """Row 33."""
    with ApacheKafka(tmp_path) as kafka, closing(Deployment(kafka.address, tmp_path)) as deployment:
        deployment.configure(model="hoeffding", label_wait="60s", default_label="no")
        worker, traffic = deployment.start_worker(), Traffic(deployment)
        traffic.run(5)
        kafka.kill()
        traffic.run(120)
        with ThreadPoolExecutor() as pool:
            pool.submit(kafka.start)
            traffic.run(30)
        traffic.assert_that_every_label_joins()
        assert "label_wait is longer for a while, because its inputs were not read" in worker.log


def test_a_slow_link_under_steady_load_is_not_taken_for_a_learner_that_is_behind(deployment):
    def delay(request):
        if request.api == PRODUCE and deployment.topic("predictions").encode() in request.data:
            time.sleep(0.1)
        return request.data

    with BrokerProxy(deployment.brokers) as proxy:
        proxy.edit_request = delay
        deployment.configure(brokers=proxy.address, model="hoeffding", snapshot_interval="1m")
        worker, traffic = deployment.start_worker(), Traffic(deployment)
        traffic.run(25)
        worker.stop()
    assert (deployment.count("predictions") > 400, "published late" in worker.log) == (True, False)


def test_every_label_joins_when_only_its_producer_stalls(deployment):
    with BrokerProxy(deployment.brokers) as proxy:
        deployment.configure(model="hoeffding", label_wait="5s", default_label="no")
        worker, traffic = deployment.start_worker(), Traffic(deployment, proxy.address)
        traffic.run(15)
        with proxy.cut():
            traffic.run(20)
        traffic.run(2)
        traffic.assert_that_every_label_joins()
        assert "a steady producer has fallen silent" in worker.log


def test_a_worker_outlasts_an_outage_that_begins_while_its_sequencer_starts(deployment):
    deployment.configure(**QUICK)
    first = deployment.start_worker()
    work_off(deployment, 0, 10)
    first.stop()
    has_joined, is_over = threading.Event(), threading.Event()

    def stall_the_journal(request):
        if request.api == SYNC_GROUP:
            has_joined.set()
        if has_joined.is_set() and request.api == FETCH and request.version > BY_ID:  # librdkafka's
            is_over.wait(90)
        return request.data

    with BrokerProxy(deployment.brokers) as proxy:
        proxy.edit_request = stall_the_journal
        deployment.configure(brokers=proxy.address, **QUICK)
        deployment.start_worker(wait=False).wait_for_log("trying again")
        is_over.set()
        work_off(deployment, 10, 20)
    assert_learned_once(deployment, 20)
