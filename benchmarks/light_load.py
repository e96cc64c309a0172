"""What a worker costs and how soon it answers when it has caught up, in a rebalance and over a long link.

A row is a feature event and, right after it, its label. Contenders take turns, since the machine's speed
wanders. CPU time is read from /proc, so this runs on Linux only.
"""

import argparse
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.cluster import Bench, bench, electricity
from tests.support.apache_kafka import SHORT_PAUSES
from tests.support.broker_proxy import BrokerProxy
from tests.support.deployment import Deployment
from tests.support.processes import Worker
from tests.support.release import COMMIT, install_release
from thalweg.workers.engine.core.framing import shard_of

WARM_UP_SECONDS = 5
DELAY_SECONDS = 0.02
SHARDS, KEYS = 4, 200
TREE = "plastic-a"


class Traffic(threading.Thread):
    """Sends rows on schedule, to each pipeline in turn, and notes when their predictions are read."""

    def __init__(self, deployment: Deployment, pipelines: list[str], rate: float, keys: int = 0) -> None:
        super().__init__(daemon=True)
        self.sent_at: list[float] = []
        self.read_at: dict[int, float] = {}
        self.stopping = threading.Event()
        self._pipelines, self._rate, self._keys = pipelines, rate, keys
        self._producer = deployment.producer()
        self._consumer = Consumer({"bootstrap.servers": deployment.brokers, "group.id": "timer"})
        topics = deployment.admin.list_topics(timeout=30).topics
        outputs = [topics[f"{name}.predictions"] for name in pipelines]
        self._consumer.assign(
            [TopicPartition(it.topic, number, OFFSET_BEGINNING) for it in outputs for number in it.partitions]
        )

    def run(self) -> None:
        header, *lines = (line.split(",") for line in electricity())
        started = time.perf_counter()
        while not self.stopping.is_set() or len(self.read_at) < len(self.sent_at):
            row = len(self.sent_at)
            if not self.stopping.is_set() and row < (time.perf_counter() - started) * self._rate:
                *cells, label = lines[row % len(lines)]
                self._send(row, dict(zip(header, map(float, cells), strict=False)), label)
            elif message := self._consumer.poll(0.001):
                self.read_at.setdefault(int(message.key()), time.perf_counter())
        self._consumer.close()

    def _send(self, row: int, features: dict[str, float], label: str) -> None:
        pipeline = self._pipelines[row % len(self._pipelines)]
        head = {"id": str(row)} | ({"site": f"s{row % self._keys}"} if self._keys else {})
        self.sent_at.append(time.perf_counter())
        self._producer.produce(f"{pipeline}.features", msgspec.json.encode(head | {"features": features}))
        self._producer.produce(f"{pipeline}.labels", msgspec.json.encode(head | {"label": label}))
        self._producer.poll(0)

    def latencies(self, since: float) -> dict[int, float]:
        """In milliseconds, by row."""
        return {row: 1000 * (self.read_at[row] - at) for row, at in enumerate(self.sent_at) if at >= since}


@contextmanager
def flowing(traffic: Traffic) -> Iterator[Traffic]:
    traffic.start()
    time.sleep(WARM_UP_SECONDS)
    yield traffic
    traffic.stopping.set()
    traffic.join(60)
    assert not traffic.is_alive(), f"only {len(traffic.read_at)} of {len(traffic.sent_at)} rows were answered"


class Figures(NamedTuple):
    cores: float
    threads: int
    median: float
    tail: float


def threads_of(worker: Worker) -> list[Path]:
    return list(Path(f"/proc/{worker.process.pid}/task").iterdir())


def cpu_seconds(worker: Worker) -> float:
    return time.clock_gettime(~worker.process.pid << 3 | 2)  # what clock_getcpuclockid gives


def steady(
    setting: Bench,
    seconds: int,
    rate: float,
    pipelines: int = 1,
    program: list[str] | None = None,
    brokers: str | None = None,
    partitions: int = 1,
) -> Figures:
    deployment = setting.deployment(model=TREE, brokers=brokers)
    deployment.create("predictions", partitions)
    names = [deployment.name, *(f"{deployment.name}-{n}" for n in range(1, pipelines))]
    with deployment.config_file.open("a") as file:
        file.writelines(f'[pipelines.{name}]\nmodel = "{TREE}"\n' for name in names[1:])
    worker = deployment.start_worker(program=program)
    with flowing(Traffic(deployment, names, rate)) as traffic:
        started, spent = time.perf_counter(), cpu_seconds(worker)
        time.sleep(seconds)
        cores = (cpu_seconds(worker) - spent) / (time.perf_counter() - started)
    threads = len(threads_of(worker))
    worker.stop()
    return Figures(cores, threads, *np.percentile(list(traffic.latencies(started).values()), [50, 99]))


def compare(title: str, contenders: dict[str, Callable[[], Figures]], rounds: int) -> None:
    """Print each one's medians over the rounds, and the last one's ratios to the first."""
    found = np.array([[contender() for contender in contenders.values()] for _ in range(rounds)])
    print(f"{title:44}{'cores':>8}{'threads':>8}{'median':>8}{'99%':>8}  (latency in ms)")
    for name, (cores, threads, median, tail) in zip(contenders, np.median(found, 0), strict=True):
        print(f"  {name:42}{cores:8.3f}{threads:8.0f}{median:8.1f}{tail:8.1f}")
    for ratios in found[:, -1] / found[:, 0]:
        print(
            f"  {'Last / first, in one round':42}" + "".join(f"{ratio:8.2f}" for ratio in ratios), flush=True
        )


def many_pipelines(setting: Bench, seconds: int, rounds: int) -> None:
    contenders = {
        "One pipeline": lambda: steady(setting, seconds, 10),
        "Thirty pipelines": lambda: steady(setting, seconds, 10, pipelines=30),
    }
    compare("Ten rows a second in all", contenders, rounds)


def against_the_release(setting: Bench, seconds: int, rounds: int) -> None:
    release = install_release(setting.folder)
    contenders = {
        f"Release {COMMIT}": lambda: steady(setting, seconds, 500, program=release),
        "This version": lambda: steady(setting, seconds, 500),
    }
    compare("500 rows a second", contenders, rounds)


def long_link(setting: Bench, seconds: int, rounds: int) -> None:
    with BrokerProxy(setting.brokers, DELAY_SECONDS) as proxy:
        contenders = {
            "One partition of predictions": lambda: steady(setting, seconds, 500, brokers=proxy.address),
            "Twelve": lambda: steady(setting, seconds, 500, brokers=proxy.address, partitions=12),
        }
        compare(f"500 rows a second, {1000 * DELAY_SECONDS:.0f} ms from the broker", contenders, rounds)


def second_worker(setting: Bench, seconds: int, rounds: int) -> None:
    pauses = []
    for _ in range(rounds):
        deployment = setting.deployment(model=TREE, key_field="site", shards=SHARDS)
        first = deployment.start_worker()
        with flowing(Traffic(deployment, [deployment.name], 500, KEYS)) as traffic:
            time.sleep(seconds)
            started = time.perf_counter()
            second = deployment.start_worker()
            time.sleep(WARM_UP_SECONDS)
        moved = {shard for shard in range(SHARDS) if f"shard {shard}: serving" in second.log}
        longest = dict.fromkeys((False, True), 0.0)
        for row, latency in traffic.latencies(started).items():
            has_moved = shard_of(f"s{row % KEYS}", SHARDS) in moved
            longest[has_moved] = max(longest[has_moved], latency)
        assert all(longest.values()), second.log
        pauses.append(longest)
        for worker in (second, first):
            worker.stop()
    print(f"The longest wait of a row in ms, when a second worker joins ({SHARDS} shards, {KEYS} keys)")
    for title, has_moved in (("Shards that stay", False), ("Shards that move", True)):
        print(f"  {title:42}" + "".join(f"{longest[has_moved]:8.0f}" for longest in pauses))


PARTS = {
    "pipelines": many_pipelines,
    "release": against_the_release,
    "join": second_worker,
    "link": long_link,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="for each worker in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    with bench(jvm_options=SHORT_PAUSES) as setting:
        steady(setting, arguments.seconds, 500)  # The broker's compiler needs a while.
        for part in arguments.only:
            PARTS[part](setting, arguments.seconds, arguments.rounds)


if __name__ == "__main__":
    main()
