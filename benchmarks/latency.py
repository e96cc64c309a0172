"""The time from producing a feature event to reading its prediction, beside that of an echo worker."""

import argparse
import subprocess
import sys
import time

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.cluster import PEERS, bench, electricity
from tests.support.deployment import Deployment

RATE = 2000
WARM_UP_ROWS = 5 * RATE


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30)
    seconds = parser.parse_args().seconds
    with bench() as setting:
        ours, echo = setting.deployment(), setting.deployment()
        worker = ours.start_worker()
        latencies = {"Thalweg": measure(ours, seconds)}
        worker.stop()
        for use in ("features", "labels", "predictions"):
            echo.create(use)
        command = [sys.executable, PEERS / "bare_loop.py", setting.brokers, echo.name, echo.name, "0"]
        with subprocess.Popen(command) as process:
            try:
                latencies["Echo worker"] = measure(echo, seconds)
            finally:
                process.kill()
    print(
        f"Latency in ms at {RATE:,} rows a second for {seconds} s\n{'':14}{'median':>8}{'99%':>8}{'most':>8}"
    )
    for title, values in latencies.items():
        print(f"{title:14}" + "".join(f"{value:8.1f}" for value in np.percentile(values, [50, 99, 100])))
    ours_99, echo_99 = (np.percentile(values, 99) for values in latencies.values())
    print(f"Ratio of the 99th percentiles: {ours_99 / echo_99:.1f}")


if __name__ == "__main__":
    main()
