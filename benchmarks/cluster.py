"""What the benchmarks on Apache Kafka share: a broker, backlogs of Electricity, and CPU accounting."""

import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from tests.support.apache_kafka import ApacheKafka
from tests.support.data import DATA
from tests.support.deployment import Deployment
from tests.support.processes import Worker
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.kafka.driver import record_batches

PEERS = Path(__file__).with_name("peers")
ELECTRICITY_ROWS = 45_312
FEW_ROWS = 100


@cache
def electricity() -> list[str]:
    """The file's lines, the header first."""
    file = DATA / "electricity.csv.gz"
    if not file.exists():
        sys.exit(f"{file} is missing: set THALWEG_DATA to the folder of the public streams")
    return gzip.decompress(file.read_bytes()).decode().splitlines()


class Bench(ExitStack):
    def __init__(self, brokers: str, folder: Path) -> None:
        super().__init__()
        self.brokers = brokers
        self.folder = folder

    def deployment(self, **settings: Any) -> Deployment:
        deployment = Deployment(self.brokers, Path(tempfile.mkdtemp(dir=self.folder)))
        deployment.configure(session="10s", **settings)
        return self.enter_context(closing(deployment))

    def backlog(self, rows: int, site: Callable[[int], int] | None = None, **settings: Any) -> Deployment:
        deployment = self.deployment(**settings)
        self.send(deployment, rows, site)
        return deployment

    def send(
        self, to: Deployment, rows: int, site: Callable[[int], int] | None = None, prefix: str = "r"
    ) -> None:
        """Send Electricity over and over under fresh ids, each label right after its features."""
        header, *lines = (line.split(",") for line in electricity())
        table = [(dict(zip(header, map(float, cells), strict=False)), label) for *cells, label in lines]
        for use in ("features", "labels"):
            if to.ends(use) is None:
                to.create(use)
        producer, encode = to.producer(**{"queue.buffering.max.messages": 0}), msgspec.json.encode
        features_topic, labels_topic = to.topic("features"), to.topic("labels")
        for n in range(rows):
            features, label = table[n % len(table)]
            head = {"id": f"{prefix}{n}"} | ({"site": f"s{site(n)}"} if site else {})
            producer.produce(features_topic, encode(head | {"features": features}), head["id"])
            producer.produce(labels_topic, encode(head | {"label": label}), head["id"])
            if n % 10_000 == 0:
                producer.poll(0)
        assert producer.flush(300) == 0


@contextmanager
def bench(**broker_options: Any) -> Iterator[Bench]:
    electricity()
    prepare_kernels()
    record_batches.compile_kernels()
    with (
        tempfile.TemporaryDirectory() as folder,
        ApacheKafka(folder, **broker_options) as kafka,
        Bench(kafka.address, Path(folder)) as it,
    ):
        yield it


def cpu_seconds_at_exit(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{process.args} ended with status {process.returncode}"
    return usage.ru_utime + usage.ru_stime


def work_off(deployment: Deployment, worker: Worker, inputs: tuple[str, ...]) -> tuple[float, float]:
    """Let a worker clear its backlog and stop it. Return its CPU seconds and peak megabytes (Linux only)."""
    deployment.wait_until_done(inputs, seconds=1800, pause=1)
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    worker.process.terminate()
    return cpu_seconds_at_exit(worker.process), int(status.partition("VmHWM:")[2].split()[0]) / 1000


def finish(deployment: Deployment, worker: Worker, rows: int) -> tuple[float, float]:
    """Like `work_off`, for a tree pipeline that must then have learned and answered every row."""
    figures = work_off(deployment, worker, ("features", "labels"))
    assert deployment.run("model", "show")["labels_learned"] == deployment.count("predictions") == rows
    return figures
