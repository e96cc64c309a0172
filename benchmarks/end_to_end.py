"""Rows per CPU-second of a whole worker process on Apache Kafka, beside the worker one would write by hand.

Each contender works off the same backlog: Electricity, repeated under fresh ids, as one JSON record per
feature event and per label. Each also runs once on a backlog of a few rows, and that cost, its start and
stop, is subtracted.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path

from tests.support.apache_kafka import ApacheKafka
from tests.support.data import DATA
from tests.support.deployment import Deployment
from thalweg.workers.engine.kernels import prepare_kernels

PEERS = Path(__file__).with_name("peers")
FEW_ROWS = 100

# Takes the deployment that holds the backlog and its number of rows; returns the CPU seconds used.
Contender = Callable[[Deployment, int], float]


def cpu_seconds_at_exit(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{process.args} ended with status {process.returncode}"
    return usage.ru_utime + usage.ru_stime


def thalweg(backlog: Deployment, rows: int) -> float:
    worker = backlog.start_worker()
    backlog.wait_until_done(seconds=1800, pause=1)
    worker.process.terminate()
    seconds = cpu_seconds_at_exit(worker.process)
    assert backlog.saved_engine().counters.labels_learned == backlog.count("predictions") == rows
    return seconds


def peer(script: str, python: str = sys.executable) -> Contender:
    def run(backlog: Deployment, rows: int) -> float:
        folder = backlog.config_file.parent
        with closing(Deployment(backlog.brokers, Path(tempfile.mkdtemp(dir=folder)))) as own:
            own.create("predictions")
            command = [python, PEERS / script, backlog.brokers, backlog.name, own.name, str(rows)]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
            seconds = cpu_seconds_at_exit(process)
            assert int(process.stdout.read().split()[-1]) == own.count("predictions") == rows
        return seconds

    return run


def fill_backlog(brokers: str, folder: Path, file: Path, repeats: int) -> tuple[Deployment, int]:
    backlog = Deployment(brokers, Path(tempfile.mkdtemp(dir=folder)))
    return backlog, sum(backlog.produce(file, "--id-prefix", f"{n}-")["rows"] for n in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="how often to send the file")
    repeats = parser.parse_args().repeats
    file = DATA / "electricity.csv.gz"
    if not file.exists():
        sys.exit(f"{file} is missing: set THALWEG_DATA to the folder of the public streams")
    contenders = {"Thalweg": thalweg, "Faust and River": peer("faust_river.py")}
    prepare_kernels()
    with tempfile.TemporaryDirectory() as name, ApacheKafka(name) as kafka:
        folder, few = Path(name), Path(name, "few.csv")
        with gzip.open(file, "rt") as text:
            few.write_text("".join(islice(text, FEW_ROWS + 1)))
        small, _ = fill_backlog(kafka.address, folder, few, 1)
        large, rows = fill_backlog(kafka.address, folder, file, repeats)
        print(f"Electricity {repeats} times: {rows:,} rows")
        print(
            f"{'':24}{'start (s)':>10}{'total (s)':>10}{'µs a row':>10}{'rows/CPU-s':>12}{'Thalweg is':>12}"
        )
        costs = {}
        with closing(small), closing(large):
            for title, contender in contenders.items():
                start, total = contender(small, FEW_ROWS), contender(large, rows)
                cost = costs[title] = (total - start) / (rows - FEW_ROWS)
                figures = f"{start:10.1f}{total:10.1f}{cost * 1e6:10.1f}{1 / cost:12,.0f}"
                print(f"{title:24}{figures}{cost / costs['Thalweg']:11.2f}×", flush=True)


if __name__ == "__main__":
    main()
