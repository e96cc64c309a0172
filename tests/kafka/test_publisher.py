"""What a producer reports as delivered must be in Kafka."""

import pytest

from tests.support.refusing_proxy import RefusingProxy
from thalweg.schemas.kafka import KafkaConfig
from thalweg.workers.kafka.clients import Publisher


@pytest.fixture
def proxy(deployment):
    deployment.create("outputs")
    with RefusingProxy(deployment.brokers, deployment.topic("outputs")) as running:
        yield running


def send_two_batches(send, deployment, proxy):
    send(deployment.topic("outputs"), b"first", None)
    assert proxy.has_first_write.wait(60)
    send(deployment.topic("outputs"), b"second", None)


def stored(deployment):
    return [record.value() for record in deployment.records("outputs")]


@pytest.mark.parametrize("options", [{}, {"gapless": True, "reports_offsets": True, "linger_ms": 0}])
def test_a_first_batch_that_is_refused_is_sent_again_before_the_second(deployment, proxy, options):
    publisher = Publisher(KafkaConfig(brokers=proxy.address), **options)
    send_two_batches(publisher.send_now, deployment, proxy)
    publisher.flush_now()
    assert (proxy.refusals, stored(deployment)) == (1, [b"first", b"second"])


def test_idempotence_alone_loses_it_and_reports_success(deployment, proxy):
    """Once this fails, Kafka or librdkafka is mended, and `Publisher` may send several requests at a time."""
    errors = []
    settings = {"enable.idempotence": True, "on_delivery": lambda error, _: errors.append(error)}
    producer = deployment.producer(**settings, **{"bootstrap.servers": proxy.address})
    send_two_batches(producer.produce, deployment, proxy)
    producer.flush(60)
    assert (errors, stored(deployment)) == ([None, None], [b"second"])
