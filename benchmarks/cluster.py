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

from tests.support.apache_kafka import ApacheKafka
from tests.support.data import DATA
from tests.support.deployment import Deployment
from tests.support.processes import Worker
from thalweg.workers.engine.kernels import prepare_kernels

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
        """Send Electricity over and over under fresh ids, with a column `site` if there is a rule for it."""
        header, *lines = electricity()
        file = self.folder / "rows.csv"
        with file.open("w") as text:
            text.write(f"{'site,' if site else ''}{header}\n")
            text.writelines(f"{f's{site(n)},' if site else ''}{lines[n % len(lines)]}\n" for n in range(rows))
        assert to.produce(file, "--id-prefix", prefix)["rows"] == rows


@contextmanager
def bench() -> Iterator[Bench]:
    electricity()
    prepare_kernels()
    with (
        tempfile.TemporaryDirectory() as folder,
        ApacheKafka(folder) as kafka,
        Bench(kafka.address, Path(folder)) as it,
    ):
        yield it


def cpu_seconds_at_exit(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{process.args} ended with status {process.returncode}"
    return usage.ru_utime + usage.ru_stime


def finish(deployment: Deployment, worker: Worker, rows: int) -> tuple[float, float]:
    """Let a worker clear its backlog and stop it. Return its CPU seconds and peak megabytes (Linux only)."""
    deployment.wait_until_done(seconds=1800, pause=1)
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    worker.process.terminate()
    seconds = cpu_seconds_at_exit(worker.process)
    assert deployment.run("model", "show")["labels_learned"] == deployment.count("predictions") == rows
    return seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1000
