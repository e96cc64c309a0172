"""One pipeline on the test broker, seen from outside through plain Kafka clients."""

import json
import logging
import uuid
from contextlib import suppress

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.processes import Worker, thalweg_json, wait_until
from thalweg.workers.engine.engine import Engine
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots


def read_topic(brokers, topic):
    """Yield every record that the topic holds now."""
    settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": brokers, "fetch.wait.max.ms": 10, **settings})
    unread = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
    while unread:
        for message in consumer.consume(10_000, 0.05):
            if message.error() is None:
                yield message
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(message.error())
    consumer.close()


def as_toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f"{json.dumps(name)} = {as_toml(item)}" for name, item in value.items()) + "}"


class Deployment:
    def __init__(self, brokers, folder, name=None):
        self.name = name or f"p{uuid.uuid4().hex[:8]}"
        self.brokers = brokers
        self.config_file = folder / "thalweg.toml"
        self._client = {"bootstrap.servers": brokers, "logger": logging.getLogger("test clients")}
        self.admin = AdminClient(self._client)
        self.workers = []
        self.renamed = {}  # by use, the topics that are not named after the pipeline
        self._watcher = Consumer(self._client | {"group.id": self.name, "enable.auto.commit": False})
        self.configure()

    def configure(self, kafka="", session="4s", brokers=None, group=None, **settings):
        lines = "".join(f"{name} = {as_toml(value)}\n" for name, value in settings.items())
        self.config_file.write_text(
            f'[kafka]\nbrokers = "{brokers or self.brokers}"\ngroup = "{group or self.name}"\n'
            f'session_timeout = "{session}"\n'
            f"{kafka}\n[pipelines.{self.name}]\n{lines}"
        )

    def topic(self, use):
        return self.renamed.get(use) or f"{self.name}.{use}"

    def create(self, use, partitions=1, **settings):
        topic = self.topic(use)
        self.admin.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result()
        wait_until(lambda: self.ends(use) is not None, f"topic {topic}")

    def delete(self, use):
        topic = self.topic(use)
        self.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in self.admin.list_topics(timeout=30).topics, f"the end of {topic}")

    def truncate(self, use, offset, partition=0):
        (request,) = self.admin.delete_records([TopicPartition(self.topic(use), partition, offset)]).values()
        request.result()

    def start_worker(self, wait=True, **options):
        log_file = self.config_file.with_name(f"worker-{len(self.workers)}.log")
        self.workers.append(Worker(self.config_file, log_file, **options))
        return self.workers[-1].wait_for_log("ready") if wait else self.workers[-1]

    def run(self, *arguments):
        """Run a command with this configuration, and return its JSON."""
        return thalweg_json(*arguments, "-c", self.config_file)

    def produce(self, file, *flags):
        return self.run("produce", file, *flags)

    def producer(self, **settings):
        return Producer({**self._client, "message.max.bytes": 1_040_000, **settings})

    def send(self, use, *values, producer=None, **options):
        producer = self.producer() if producer is None else producer
        for value in values:
            encoded = json.dumps(value).encode() if isinstance(value, dict) else value
            producer.produce(self.topic(use), encoded, **options)
        assert producer.flush(60) == 0

    def each_record(self, use):
        return read_topic(self.brokers, self.topic(use))

    def records(self, use):
        return list(self.each_record(use))

    def events(self, use):
        return [json.loads(record.value()) for record in self.records(use)]

    def ends(self, use):
        """Return each partition's end offset, or None while the topic is not ready."""
        topic = self.topic(use)
        try:
            partitions = self.admin.list_topics(timeout=30).topics[topic].partitions
            return {
                p: self._watcher.get_watermark_offsets(TopicPartition(topic, p), 30)[1] for p in partitions
            }
        except KeyError:
            return None
        except KafkaException:
            with suppress(KafkaException):  # An idle client does not hear that a leader has moved.
                self._watcher.list_topics(topic, timeout=5)
            return None

    def count(self, use):
        return sum((self.ends(use) or {}).values())

    def committed(self, use):
        partitions = [TopicPartition(self.topic(use), partition) for partition in self.ends(use) or ()]

        def ask():
            with suppress(KafkaException):  # while the coordinator moves
                return self._watcher.committed(partitions, 60)

        found = wait_until(ask, "the group's offsets") if partitions else []
        return {item.partition: item.offset for item in found if item.offset >= 0}

    def wait_until_done(self, inputs=("features", "labels"), **patience):
        """Wait as an operator would: until the group has no lag on the inputs."""

        def done():
            assert any(worker.process.poll() is None for worker in self.workers), self.workers[-1].log
            return all(self.committed(use) == self.ends(use) for use in inputs)

        wait_until(done, "the inputs to be committed", **patience)

    def table(self):
        entries = {record.key(): record.value() for record in self.records("snapshots")}
        return {key: value for key, value in entries.items() if value is not None}

    def saved_engine(self, shard=0):
        snapshots = ShardSnapshots(self.table(), shard)
        return Engine.restore(snapshots.read(snapshots.offsets()[0])[1])

    def close(self):
        for worker in self.workers:
            worker.kill()
        self._watcher.close()
