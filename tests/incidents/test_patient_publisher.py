"""The learners' producer, when a topic that it has known for long is deleted."""

import threading
import time

from thalweg.schemas import load_config
from thalweg.workers.kafka.clients import publisher as module
from thalweg.workers.kafka.clients.patient import PatientPublisher


def test_records_wait_for_their_topic_and_keep_their_partition(deployment, monkeypatch):
    """Row 36."""
    monkeypatch.setitem(module.LOSSLESS, "topic.metadata.propagation.max.ms", 1)  # as if it were old
    topic = deployment.topic("snapshots")
    deployment.create("snapshots", 3)
    publisher = PatientPublisher(load_config(deployment.config_file).kafka, placed=[topic])
    publisher.send_now(topic, b"lost with the topic", b"0", partition=0)
    publisher.flush_now()
    deployment.delete("snapshots")
    wanted = {(b"%d" % n, None if n == 4 else b"value", n % 3) for n in range(9)}

    def write():
        for key, value, partition in sorted(wanted):
            publisher.send_now(topic, value, key, partition=partition)
            time.sleep(0.1)
        publisher.flush_now()

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    writer.join(2)
    assert writer.is_alive()
    deployment.create("snapshots", 3)
    writer.join(60)
    found = {(record.key(), record.value(), record.partition()) for record in deployment.records("snapshots")}
    assert found == wanted
