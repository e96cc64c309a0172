"""What a cluster answers while leaders and coordinators move must lose nothing and stop nothing."""

import threading
import time

import pytest
from aiokafka import errors
from aiokafka.protocol import commit, fetch, metadata

from tests.support.broker_proxy import FETCH, METADATA, OFFSET_FETCH, PRODUCE, SYNC_GROUP, BrokerProxy
from thalweg.schemas.config.kafka import KafkaConfig
from thalweg.workers.kafka.clients.publisher import UNORDERED, Publisher
from thalweg.workers.kafka.clients.reading import TopicReader


@pytest.fixture
def proxy(deployment):
    """Workers go through it, and the test's own clients do not."""
    with BrokerProxy(deployment.brokers) as running:
        deployment.brokers, direct = running.address, deployment.brokers
        deployment.configure(label_wait="10s")
        deployment.brokers = direct
        yield running


def is_from_aiokafka(request, api, last_version):
    """librdkafka asks in later versions, which aiokafka's classes cannot read."""
    return request.api == api and request.version <= last_version


def send_rows(deployment, ids):
    deployment.send("features", *({"id": n, "features": {"a": n}, "label": n % 2} for n in ids))


def send_behind_a_refused_batch(send, deployment, proxy):
    """The first batch waits for the second, and then goes to a topic that the broker does not know."""
    deployment.create("outputs")
    topic = deployment.topic("outputs")
    names = topic.encode(), b"x" * len(topic)
    has_first, has_second, refused = threading.Event(), threading.Event(), threading.Event()

    def misaddress(request):
        if request.api != PRODUCE or has_first.is_set():
            return request.data
        has_first.set()
        has_second.wait(60)
        time.sleep(1)  # for the client's own thread to send it, if it will
        return request.data.replace(*names, 1)

    def readdress(request, body):
        if names[1] in body:
            refused.set()
        return body.replace(*reversed(names))

    proxy.edit_request, proxy.edit_response = misaddress, readdress
    send(topic, b"first", None)
    assert has_first.wait(60)
    send(topic, b"second", None)
    has_second.set()
    assert refused.wait(120)


@pytest.mark.parametrize("options", [{}, {"gapless": True, "reports_offsets": True, "linger_ms": 0}])
def test_a_first_batch_that_is_refused_is_sent_again_before_the_second(deployment, proxy, options):
    publisher = Publisher(KafkaConfig(brokers=proxy.address), **options)
    send_behind_a_refused_batch(publisher.send_now, deployment, proxy)
    publisher.flush_now()
    assert [record.value() for record in deployment.records("outputs")] == [b"first", b"second"]


@pytest.mark.long
def test_a_first_batch_of_outputs_that_is_refused_and_overtaken_is_not_lost(deployment, proxy):
    publisher = Publisher(KafkaConfig(brokers=proxy.address), sending=UNORDERED)
    send_behind_a_refused_batch(publisher.send_now, deployment, proxy)
    publisher.flush_now()
    assert [record.value() for record in deployment.records("outputs")] == [b"second", b"first"]


def test_idempotence_alone_loses_it_and_reports_success(deployment, proxy):
    """Once this fails, Kafka or librdkafka is mended, and `Publisher` may send several requests at a time."""
    reports = []
    settings = {"enable.idempotence": True, "on_delivery": lambda error, _: reports.append(error)}
    producer = deployment.producer(**settings, **{"bootstrap.servers": proxy.address})
    send_behind_a_refused_batch(producer.produce, deployment, proxy)
    producer.flush(60)
    assert reports == [None, None]
    assert [record.value() for record in deployment.records("outputs")] == [b"second"]


def test_no_label_expires_while_stale_metadata_hides_its_topic(deployment, proxy):
    producer, long_ago = deployment.producer(), time.time_ns() // 1_000_000 - 600_000
    for use, delay, fields in (("features", 0, {"features": {"a": 1}}), ("labels", 500, {"label": 1})):
        deployment.create(use)
        for n in range(30):
            deployment.send(
                use, {"id": n, **fields}, producer=producer, timestamp=long_ago + 1000 * n + delay
            )
    assigned = threading.Event()

    def hide_labels(request, body):
        if request.api == SYNC_GROUP:
            assigned.set()
        if assigned.is_set() or not is_from_aiokafka(request, METADATA, 5):
            return body
        answer = getattr(metadata, f"MetadataResponse_v{request.version}").decode(body)
        hidden = (errors.UnknownTopicOrPartitionError.errno, deployment.topic("labels"), False, [])
        answer.topics = [hidden if topic[1] == hidden[1] else topic for topic in answer.topics]
        return answer.encode()

    proxy.edit_response = hide_labels
    worker = deployment.start_worker()
    deployment.wait_until_done()
    assert deployment.saved_engine().counters.labels_learned == 30
    assert "waiting for a rebalance" in worker.log


def test_a_coordinator_that_cannot_tell_the_offsets_is_asked_again(deployment, proxy):
    first = deployment.start_worker()
    send_rows(deployment, range(30))
    deployment.wait_until_done(["features"])
    first.stop()
    refusals = [errors.CoordinatorLoadInProgressError, errors.NotCoordinatorError]

    def refuse_the_sequencer(request, body):
        only_inputs = b".features" in request.data and b".journal" not in request.data
        if refusals and only_inputs and is_from_aiokafka(request, OFFSET_FETCH, 3):
            return commit.OffsetFetchResponse_v3(0, [], refusals.pop().errno).encode()
        return body

    proxy.edit_response = refuse_the_sequencer
    deployment.start_worker()
    send_rows(deployment, [30])
    deployment.wait_until_done(["features"])
    assert (deployment.saved_engine().counters.records_redelivered, refusals) == (0, [])


def test_an_offset_that_a_deposed_leader_denies_is_fetched_again(deployment, proxy):
    """The broker poses as one from before Kafka 3.1, so that the worker fetches by name."""
    proxy.newest_fetch = 11
    worker, denied = deployment.start_worker(), threading.Event()

    def deny_once(request, body):
        if denied.is_set() or b".journal" not in request.data or not is_from_aiokafka(request, FETCH, 11):
            return body
        denied.set()
        answer = getattr(fetch, f"FetchResponse_v{request.version}").decode(body)
        answer.topics = [
            (topic, [(part[0], errors.OffsetOutOfRangeError.errno, *part[2:-1], b"") for part in parts])
            for topic, parts in answer.topics
        ]
        return answer.encode()

    proxy.edit_response = deny_once
    assert denied.wait(60)
    send_rows(deployment, range(30))
    deployment.wait_until_done(["features"])
    worker.stop()
    assert deployment.count("predictions") == 30


def test_a_command_finds_the_offsets_after_the_coordinator_has_moved(deployment, proxy):
    deployment.start_worker()
    send_rows(deployment, range(3))
    deployment.wait_until_done(["features"])
    refusals = [errors.CoordinatorLoadInProgressError, errors.NotCoordinatorError]

    def refuse_the_command(request, body):
        if not refusals or request.api != OFFSET_FETCH or request.version < 8:
            return body
        return body[:-4] + refusals.pop().errno.to_bytes(2) + body[-2:]  # two empty lists of tags follow

    proxy.edit_response = refuse_the_command
    with TopicReader(KafkaConfig(brokers=proxy.address, group=deployment.name)) as reader:
        assert (reader.committed(deployment.topic("features"), 0), refusals) == (3, [])


def test_a_read_waits_for_a_leader_whose_end_trails(deployment):
    deployment.create("features")
    deployment.send("features", b"a")
    with TopicReader(KafkaConfig(brokers=deployment.brokers)) as reader:
        messages = reader.read(deployment.topic("features"), 0, range(2))
        assert next(messages).value() == b"a"
        threading.Timer(1, deployment.send, ["features", b"b"]).start()
        assert [message.value() for message in messages] == [b"b"]
