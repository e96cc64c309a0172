"""Rows per CPU-second of a whole worker process on Apache Kafka, beside its release and hand-written ones.

Each contender works off the same backlog: Electricity, repeated under fresh ids, as one JSON record per
feature event and per label. Each also runs once on a backlog of a few rows, and that cost, its start and
stop, is subtracted. They take turns, since the machine's speed wanders.
"""

import argparse
import os
import statistics
import subprocess
import sys
from functools import cache, partial
from typing import Any

from benchmarks.cluster import ELECTRICITY_ROWS, FEW_ROWS, PEERS, Bench, bench, cpu_seconds_at_exit, finish
from tests.support.data import ROOT
from tests.support.deployment import Deployment
from tests.support.release import COMMIT, install_release

PEERS_PYTHON = str(ROOT / ".venv-peers/bin/python")
QUIET = os.environ | {"PYTHONWARNINGS": "ignore"}

Cost = tuple[float, float | None]  # CPU seconds, and the peak megabytes if they were measured


def run_thalweg(
    program: list[str] | None, setting: Bench, backlog: Deployment, rows: int, **settings: Any
) -> Cost:
    inputs = {use: backlog.topic(use) for use in ("features", "labels")}
    own = setting.deployment(topics=inputs, **settings)
    own.renamed = inputs
    return finish(own, own.start_worker(program=program), rows)


def run_peer(python: str, script: str, setting: Bench, backlog: Deployment, rows: int) -> Cost:
    own = setting.deployment()
    own.create("predictions")
    command = [python, PEERS / script, setting.brokers, backlog.name, own.name, str(rows)]
    process = subprocess.Popen(command, cwd=setting.folder, stdout=subprocess.PIPE, env=QUIET)
    seconds = cpu_seconds_at_exit(process)
    assert int(process.stdout.read().split()[-1]) == own.count("predictions") == rows
    return seconds, None


def run_release(setting: Bench, backlog: Deployment, rows: int, **settings: Any) -> Cost:
    return run_thalweg(release_in(setting.folder), setting, backlog, rows, **settings)


release_in = cache(install_release)
run_bare = partial(run_peer, sys.executable, "bare_loop.py")
run_quix = partial(run_peer, PEERS_PYTHON, "quix_river.py")
CONTENDERS = {
    "thalweg": ("Thalweg, one tree", partial(run_thalweg, None, model="plastic-a")),
    "blend": ("Thalweg, the blend", partial(run_thalweg, None, model="blend")),
    "release": (f"Release {COMMIT}", partial(run_release, model="plastic-a")),
    "bare": ("Bare confluent-kafka loop", run_bare),
    "quix": ("Quix Streams and River", run_quix),
    "faust": ("Faust and River", partial(run_peer, sys.executable, "faust_river.py")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="how often to send the file")
    parser.add_argument(
        "--rounds", type=int, default=3, help="one is enough for a contender that takes minutes"
    )
    parser.add_argument(
        "--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="the ratios are to the first"
    )
    arguments = parser.parse_args()
    contenders = dict(CONTENDERS[name] for name in arguments.only)
    rows = arguments.repeats * ELECTRICITY_ROWS
    runs = {title: [] for title in contenders}
    with bench() as setting:
        small, large = setting.backlog(FEW_ROWS), setting.backlog(rows)
        for _ in range(arguments.rounds):
            for title, contender in contenders.items():
                if not any(total > 100 for _, total in runs[title]):
                    start = contender(setting, small, FEW_ROWS)[0]
                    runs[title].append((start, contender(setting, large, rows)[0]))
    print(f"End to end, {rows:,} rows of Electricity; medians, then each round")
    print(f"{'':26}{'start (s)':>10}{'total (s)':>10}{'µs a row':>10}{'rows/CPU-s':>12}{'cost ratio':>12}")
    costs = []
    for title, pairs in runs.items():
        start, total = map(statistics.median, zip(*pairs, strict=True))
        cost = (total - start) / (rows - FEW_ROWS)
        costs.append(cost)
        figures = f"{start:10.1f}{total:10.1f}{cost * 1e6:10.1f}{1 / cost:12,.0f}{cost / costs[0]:12.3f}"
        rounds = ", ".join(f"{(total - start) / (rows - FEW_ROWS) * 1e6:.1f}" for _, total in pairs)
        print(f"{title:26}{figures}  {rounds}")


if __name__ == "__main__":
    main()
