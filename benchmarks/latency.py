"""The time from producing a feature event to reading its prediction, beside that of an echo worker."""

import argparse
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.cluster import PEERS, Bench, bench, electricity
from tests.support.apache_kafka import SHORT_PAUSES
from tests.support.deployment import Deployment

RATE = 2000
WARM_UP_ROWS = 5 * RATE
BROKER_WARM_UP_SECONDS = 60  # Its compiler needs a core for about that long.


def measure(deployment: Deployment, seconds: int) -> np.ndarray:
    """Send rows and their labels on schedule, and return each row's latency in milliseconds."""
    header, *lines = (line.split(",") for line in electricity())
    producer = deployment.producer(**{"linger.ms": 1})
    consumer = Consumer(
        {"bootstrap.servers": deployment.brokers, "group.id": "timer", "fetch.wait.max.ms": 100}
    )
    consumer.assign([TopicPartition(deployment.topic("predictions"), 0, OFFSET_BEGINNING)])
    rows = WARM_UP_ROWS + seconds * RATE
    sent_at, read_at = np.zeros(rows), np.zeros(rows)
    sent = read = 0
    started = time.perf_counter()
    while read < rows:
        assert time.perf_counter() < started + 2 * rows / RATE + 60, (
            f"only {read} of {rows} rows were answered"
        )
        while sent < min(rows, (time.perf_counter() - started) * RATE):
            *cells, label = lines[sent % len(lines)]
            features = {"id": str(sent), "features": dict(zip(header, map(float, cells), strict=False))}
            sent_at[sent] = time.perf_counter()
            producer.produce(deployment.topic("features"), msgspec.json.encode(features))
            producer.produce(
                deployment.topic("labels"), msgspec.json.encode({"id": str(sent), "label": label})
            )
            sent += 1
        producer.poll(0)
        for message in consumer.consume(1000, 0.001):
            read_at[int(message.key())] = time.perf_counter()
            read += 1
    consumer.close()
    return 1000 * (read_at - sent_at)[WARM_UP_ROWS:]


def run_thalweg(model: str, setting: Bench, seconds: int) -> np.ndarray:
    deployment = setting.deployment(model=model)
    worker = deployment.start_worker()
    latencies = measure(deployment, seconds)
    worker.stop()
    return latencies


def run_echo(setting: Bench, seconds: int) -> np.ndarray:
    echo = setting.deployment()
    for use in ("features", "labels", "predictions"):
        echo.create(use)
    command = [sys.executable, PEERS / "bare_loop.py", setting.brokers, echo.name, echo.name, "0"]
    with subprocess.Popen(command) as process:
        try:
            return measure(echo, seconds)
        finally:
            process.kill()


def cpu_ticks() -> np.ndarray:
    """The machine's ticks by kind, of which the last are those that its host took away (Linux only)."""
    return np.array(Path("/proc/stat").read_text().split()[1:9], int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=90, help="for each worker in each round")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    contenders = {
        "The blend": partial(run_thalweg, "blend"),
        "One tree": partial(run_thalweg, "plastic-a"),
        "Echo worker": run_echo,
    }
    rounds = {title: [] for title in contenders}
    with bench(jvm_options=SHORT_PAUSES) as setting:
        run_echo(setting, BROKER_WARM_UP_SECONDS)
        before = cpu_ticks()
        for _ in range(arguments.rounds):
            for title, contender in contenders.items():
                rounds[title].append(contender(setting, arguments.seconds))
        ticks = cpu_ticks() - before
    print(f"Latency in ms at {RATE:,} rows a second, over {arguments.rounds} rounds of {arguments.seconds} s")
    print(f"{'':14}{'median':>8}{'90%':>8}{'99%':>8}{'most':>8}  99% in each round")
    for title, latencies in rounds.items():
        overall = "".join(f"{value:8.1f}" for value in np.percentile(latencies, [50, 90, 99, 100]))
        print(f"{title:14}{overall}  " + ", ".join(f"{np.percentile(one, 99):.1f}" for one in latencies))
    for (title, ours), (other, theirs) in pairwise(rounds.items()):
        each = ", ".join(
            f"{ratio:.1f}" for ratio in np.percentile(ours, 99, 1) / np.percentile(theirs, 99, 1)
        )
        print(f"99%, {title} / {other}: {np.percentile(ours, 99) / np.percentile(theirs, 99):.1f} ({each})")
    print(f"The host took away {ticks[-1] / ticks.sum():.1%} of the CPU time")


if __name__ == "__main__":
    main()
