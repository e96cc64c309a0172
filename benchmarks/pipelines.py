"""Input records per CPU-second of each kind of pipeline on Apache Kafka, and what the metrics cost."""

import argparse
import statistics
import sys
import threading
import time
from contextlib import suppress
from urllib.error import URLError
from urllib.request import urlopen

from benchmarks.acquisition_backlog import acquisition_backlog
from benchmarks.budget_backlog import budget_backlog
from benchmarks.cluster import Bench, bench, work_off
from tests.support.apache_kafka import free_port

FEW_RECORDS = 200


def tree_backlog(setting: Bench, size: int):
    deployment = setting.backlog(size // 2, model="plastic-a")

    def check() -> None:
        assert (
            deployment.run("model", "show")["labels_learned"] == deployment.count("predictions") == size // 2
        )

    return deployment, ("features", "labels"), size, check


BACKLOGS = {
    "Tree": tree_backlog,
    "UFODT, 12 features": acquisition_backlog,
    "ω*-UCB, 10 arms": budget_backlog,
}


def cost(setting: Bench, make_backlog, size: int) -> tuple[float, int]:
    deployment, uses, records, check = make_backlog(setting, size)
    seconds, _ = work_off(deployment, deployment.start_worker(), uses)
    check()
    return seconds, records


def compare_kinds(setting: Bench, size: int, rounds: int) -> None:
    starts = {title: cost(setting, make, FEW_RECORDS)[0] for title, make in BACKLOGS.items()}
    rates = {title: [] for title in BACKLOGS}
    for _ in range(rounds):
        for title, make in BACKLOGS.items():
            seconds, records = cost(setting, make, size)
            rates[title].append(records / (seconds - starts[title]))
    print(f"Input records a CPU-second after the start: the median of {rounds} backlogs of about {size:,}")
    for title, found in rates.items():
        ratio = statistics.median(found) / statistics.median(rates["Tree"])
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"{title:20}{statistics.median(found):10,.0f}{ratio:6.2f} of the tree  ({spread})")


def cost_of_metrics(setting: Bench, size: int) -> None:
    """Noise between two runs would hide a few percent, so one worker times its own metrics code."""
    deployment, uses, _, check = tree_backlog(setting, size)
    port, program = free_port(), (sys.executable, "-m", "benchmarks.timed_metrics_worker")
    worker = deployment.start_worker(flags=("--metrics-port", port), program=program)

    def scrape() -> None:
        with suppress(URLError, ConnectionError):
            while True:
                urlopen(f"http://127.0.0.1:{port}/metrics").read()
                time.sleep(1)

    threading.Thread(target=scrape, daemon=True).start()
    work_off(deployment, worker, uses)
    check()
    print(f"With a scrape every second: {worker.log.splitlines()[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=800_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with bench() as setting:
        compare_kinds(setting, arguments.records, arguments.rounds)
        cost_of_metrics(setting, arguments.records)


if __name__ == "__main__":
    main()
