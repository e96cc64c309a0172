"""The demo's surroundings: a broker, a configuration and a worker process."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from confluent_kafka import Producer

from thalweg.schemas.config import Config
from thalweg.schemas.config_file import load_config, with_brokers
from thalweg.workers.kafka.cluster import Cluster
from thalweg.workers.kafka.errors import WorkerError

_STOP_SECONDS = 30


class DemoWorker:
    """`thalweg worker`, in a process of its own."""

    def __init__(self, config: Config, config_file: Path) -> None:
        self.config = config
        (self.pipeline,) = config.pipelines
        self._log = config_file.with_name("worker.log")
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "thalweg.cli", "worker", "-c", str(config_file)],
                env=os.environ | {"THALWEG_BROKERS": ",".join(config.kafka.addresses)},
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


@contextmanager
def demo_worker(brokers: str | None) -> Iterator[DemoWorker]:
    """Without `brokers`, use the cluster built into librdkafka, which lives as long as its client."""
    name = f"thalweg-demo-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(prefix="thalweg-demo-") as folder:
        config_file = Path(folder, "demo.toml")
        config_file.write_text(f'[kafka]\ngroup = "{name}"\n\n[pipelines.{name}]\n')
        config = load_config(config_file)
        if brokers is None:
            host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
            for topic in msgspec.structs.astuple(config.topics(name)):
                # Asking that cluster about a topic is the only way to create it.
                (broker,) = host.list_topics(topic, timeout=10).brokers.values()
            brokers = f"{broker.host}:{broker.port}"
        config = with_brokers(config, brokers, "--brokers")
        Cluster(config).prepare_pipeline(name)
        worker = DemoWorker(config, config_file)
        try:
            yield worker
        finally:
            worker.stop()
