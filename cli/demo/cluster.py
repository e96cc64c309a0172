"""The demo's surroundings: a broker, a configuration and a worker process."""

import math
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from thalweg.schemas.acquisition import Query
from thalweg.schemas.budget import Decision
from thalweg.schemas.config.file import load_config, with_brokers
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.settings import input_uses, output_uses
from thalweg.schemas.events import DriftEvent, Prediction
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.clients.publisher import Publisher, client_settings

# The embedded cluster drops old records in silence once a partition holds about 5 MB.
MAX_IN_FLIGHT = 2000
_STOP_SECONDS = 30
_SILENCE_SECONDS = 120
_EVENTS = {"predictions": Prediction, "queries": Query, "decisions": Decision, "drift": DriftEvent}

Say = Callable[[str], None]


class DemoClient:
    """Sends events to a worker, and reads some of its topics from their beginning, as any client would."""

    def __init__(
        self, config: Config, worker: subprocess.Popen[bytes], log: Path, uses: tuple[str, ...]
    ) -> None:
        self.config = config
        (self.pipeline,) = config.pipelines
        self.answered = 0  # predictions and decisions
        self._asked = 0
        self._worker, self._log = worker, log
        self._topics, self._publisher = config.topics(self.pipeline), Publisher(config.kafka)
        self._types = {getattr(self._topics, use): _EVENTS[use] for use in uses}
        self._seen: set[str] = set()
        self._heard_at = self._due_at = time.monotonic()
        settings = {
            "group.id": f"{self.pipeline}-reader",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 50,
        }
        self._consumer = Consumer(client_settings(config.kafka) | settings)
        topics = Cluster(config).describe(list(self._types)).items()
        places = [(name, number) for name, topic in topics for number in range(topic.partitions)]
        self._consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in places])

    def due(self, per_second: int, most_open: int, total: float = math.inf) -> Iterator[int]:
        """Yield the numbers of the rows or requests that are to be sent now."""
        room = most_open if self.answered else 1  # The worker may still be joining its group.
        self._due_at = max(self._due_at, time.monotonic() - 0.1)
        while self._due_at < time.monotonic() and self._asked < min(self.answered + room, total):
            yield self._asked
            self._asked += 1
            self._due_at += 1 / per_second

    def send(self, use: str, event: msgspec.Struct) -> None:
        self._publisher.send_now(getattr(self._topics, use), msgspec.json.encode(event), None, partition=0)

    def flush(self) -> None:
        self._publisher.flush_now()

    def read(self, seconds: float) -> Iterator[Any]:
        """Yield each event once, or raise if the worker has stopped or fallen silent."""
        messages = [message for message in self._consumer.consume(1000, seconds) if message.error() is None]
        if self._worker.poll() is not None:
            raise self._failure("the demo's worker stopped")
        self._publisher.check()
        if messages:
            self._heard_at = time.monotonic()
        elif time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            raise self._failure(f"the demo's worker has not answered for {_SILENCE_SECONDS} s")
        for message in messages:
            event: Any = msgspec.json.decode(message.value() or b"", type=self._types[message.topic()])
            if event.event_id not in self._seen:
                self._seen.add(event.event_id)
                self.answered += isinstance(event, Prediction | Decision)
                yield event

    def close(self) -> None:
        self._consumer.close()

    def _failure(self, problem: str) -> WorkerError:
        last_lines = self._log.read_text(errors="replace").splitlines()[-5:]
        return WorkerError(f"{problem}. The worker's log ends: {' | '.join(last_lines)}")


@contextmanager
def demo_pipeline(brokers: str | None, settings: str, say: Say, *uses: str) -> Iterator[DemoClient]:
    """Run a pipeline with `settings`, which are TOML, and yield a client that reads the topics for `uses`.

    Without `brokers`, use the cluster built into librdkafka, which lives as long as its client.
    """
    name = f"thalweg-demo-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(prefix="thalweg-demo-") as folder:
        config_file, log = Path(folder, "demo.toml"), Path(folder, "worker.log")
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
        with (
            _worker(config, config_file, log) as worker,
            closing(DemoClient(config, worker, log, uses)) as client,
        ):
            yield client
    if brokers is not None:
        say(f"The topics {name}.* are left for you to inspect.")


@contextmanager
def _worker(config: Config, config_file: Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """`thalweg worker`, in a process of its own."""
    command = [sys.executable, "-m", "thalweg.cli", "worker", "-c", str(config_file)]
    env = os.environ | {"THALWEG_BROKERS": ",".join(config.kafka.addresses), "THALWEG_LOG_FORMAT": "text"}
    with log.open("wb") as file:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
