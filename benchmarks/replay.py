"""`thalweg replay` as a user runs it: the share of its time outside the models, its memory, and its start.

Times are CPU seconds of whole processes, the median of a few runs. The models' time is what is spent in
the tree's `run` and the detectors' `update`; importing them and loading their kernels counts as outside.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.support.data import DATA
from tests.support.processes import THALWEG

COVERTYPE = DATA / "covtype.csv.gz"
TIMED_REPLAY = Path(__file__).with_name("timed_replay.py")
REPEATS = 5
# An installation has bytecode, and without it an import costs several times as much.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*command: object) -> Run:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output)


def show_start(small: Path) -> None:
    commands = {
        "import numba, pyarrow": (sys.executable, "-c", "import numba, pyarrow"),
        "thalweg replay, 1,000 rows": (THALWEG, "replay", small),
        "thalweg --help": (THALWEG, "--help"),
    }
    rounds = [[run(*command).seconds for command in commands.values()] for _ in range(REPEATS + 1)][1:]
    seconds = [median(column) for column in zip(*rounds, strict=True)]
    for title, taken in zip(commands, seconds, strict=True):
        print(f"{title:44}{taken:8.2f} s")
    print(f"{'Twice the import, and a second':44}{2 * seconds[0] + 1:8.2f} s")


def show_replay(title: str, repeats: int, *arguments: object) -> None:
    figures = []
    for _ in range(repeats):
        replay = run(sys.executable, TIMED_REPLAY, "replay", *arguments, "--model", "plastic-a", "--json")
        summary, models = map(json.loads, replay.output.splitlines())
        outside = 1 - models / replay.seconds
        figures.append((replay.seconds, models, outside, summary["rows"] / replay.seconds, replay.megabytes))
    total, models, outside, rate, megabytes = map(median, zip(*figures, strict=True))
    print(f"{title:44}{total:8.2f}{models:8.2f}{outside:9.1%}{rate:12,.0f}{megabytes:9.0f}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "small.csv")
        with gzip.open(COVERTYPE) as file:
            small.write_bytes(b"".join(islice(file, 1001)))
        show_start(small)
        print(f"\n{'':44}{'total s':>8}{'models':>8}{'outside':>9}{'rows/CPU-s':>12}{'peak MB':>9}")
        show_replay("Covertype, gzipped CSV", 3, COVERTYPE)
        show_replay("NYC flights, with four columns of text", 1, DATA / "nyc_flights_2013.csv.gz")
        show_replay("The same with --out", 1, DATA / "nyc_flights_2013.csv.gz", "--out", folder)


if __name__ == "__main__":
    main()
