"""The demo's surroundings: a broker, a configuration and a worker process."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from thalweg.schemas.config.file import load_config, with_brokers
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.settings import input_uses, output_uses
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.publisher import Publisher, client_settings

# The embedded cluster drops old records in silence once a partition holds about 5 MB.
MAX_IN_FLIGHT = 2000
_STOP_SECONDS = 30
_SILENCE_SECONDS = 120

Say = Callable[[str], None]


class DemoWorker:
    """`thalweg worker`, in a process of its own."""

    def __init__(self, config: Config, config_file: Path) -> None:
        self.config = config
        (self.pipeline,) = config.pipelines
        self._log = config_file.with_name("worker.log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "thalweg.cli", "worker", "-c", str(config_file)],
                env=os.environ
                | {"THALWEG_BROKERS": ",".join(config.kafka.addresses), "THALWEG_LOG_FORMAT": "text"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def check(self) -> None:
        if self._process.poll() is not None:
            raise self.failure("the demo's worker stopped")

    def failure(self, problem: str) -> WorkerError:
        last_lines = self._log.read_text(errors="replace").splitlines()[-5:]
        return WorkerError(f"{problem}. The worker's log ends: {' | '.join(last_lines)}")

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class DemoClient:
    """Sends events to the worker, and reads some of its topics from their beginning, as any client would."""

    def __init__(self, worker: DemoWorker, *uses: str) -> None:
        config = worker.config
        self._worker = worker
        self._topics, self._publisher = config.topics(worker.pipeline), Publisher(config.kafka)
        self._uses = {getattr(self._topics, use): use for use in uses}
        self._heard_at = time.monotonic()
        settings = {
            "group.id": f"{worker.pipeline}-reader",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 50,
        }
        self._consumer = Consumer(client_settings(config.kafka) | settings)
        topics = Cluster(config).describe(list(self._uses)).items()
        self._consumer.assign(
            [
                TopicPartition(name, p, OFFSET_BEGINNING)
                for name, topic in topics
                for p in range(topic.partitions)
            ]
        )

    def send(self, use: str, event: msgspec.Struct) -> None:
        self._publisher.send_now(getattr(self._topics, use), msgspec.json.encode(event), None, partition=0)

    def flush(self) -> None:
        self._publisher.flush_now()

    def read(self, seconds: float) -> list[tuple[str, bytes]]:
        """Return values with their topic's use, or raise if the worker has stopped or fallen silent."""
        messages = [message for message in self._consumer.consume(1000, seconds) if message.error() is None]
        self._worker.check()
        self._publisher.check()
        if messages:
            self._heard_at = time.monotonic()
        elif time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            raise self._worker.failure(f"the demo's worker has not answered for {_SILENCE_SECONDS} s")
        return [(self._uses[message.topic()], message.value() or b"") for message in messages]

    def close(self) -> None:
        self._consumer.close()


@contextmanager
def demo_worker(brokers: str | None, settings: str, say: Say) -> Iterator[DemoWorker]:
    """Run a pipeline with `settings`, which are TOML.

    Without `brokers`, use the cluster built into librdkafka, which lives as long as its client.
    """
    name = f"thalweg-demo-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(prefix="thalweg-demo-") as folder:
        config_file = Path(folder, "demo.toml")
        config_file.write_text(f'[kafka]\ngroup = "{name}"\n\n[pipelines.{name}]\n{settings}')
        config = load_config(config_file)
        pipeline, topics, address = config.pipelines[name], config.topics(name), brokers
        say("Loading the kernels. The first run compiles them, which can take a minute.")
        prepare_kernels(pipeline)
        if address is None:
            host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
            for use in (*input_uses(pipeline), *output_uses(pipeline), "journal", "snapshots"):
                # Asking that cluster about a topic is the only way to create it.
                (broker,) = host.list_topics(getattr(topics, use), timeout=10).brokers.values()
            address = f"{broker.host}:{broker.port}"
        config = with_brokers(config, address, "--brokers")
        Cluster(config).prepare_pipeline(name)
        say(f"Starting a worker on {brokers or 'an embedded broker'}.")
        worker = DemoWorker(config, config_file)
        try:
            yield worker
        finally:
            worker.stop()
    if brokers is not None:
        say(f"The topics {name}.* are left for you to inspect.")
