"""How a worker scales with events and keys, what a second worker adds, and how soon it takes over."""

import argparse
import gc
import random
import statistics
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks.cluster import ELECTRICITY_ROWS, FEW_ROWS, Bench, bench, electricity, finish
from benchmarks.end_to_end import run_quix, run_release, run_thalweg
from tests.support.feed import FEATURES, Feed
from tests.support.processes import wait_until
from tests.support.release import COMMIT
from thalweg.workers.engine.learning.key_model import IDLE_SNAPSHOTS
from thalweg.workers.kafka.learner.shelf import Shelf

KEYS, MOST_KEYS, SIZED_KEYS = 10_000, 100_000, 200
KEYED = {"key_field": "site", "model": "plastic-a"}
SHARDED = {"key_field": "site", "shards": 4}


def more_events(setting: Bench, rows: int) -> None:
    """The machine's speed wanders, so small runs stand on both sides of the large one."""

    def after_start(count: int) -> tuple[float, float]:
        backlog = setting.backlog(count, model="plastic-a")
        worker = backlog.start_worker(wait=False)
        wait_until(lambda: "ready" in worker.log, "the start", pause=0.01)
        start = int(Path(f"/proc/{worker.process.pid}/schedstat").read_text().split()[0]) / 1e9
        cpu, memory = finish(backlog, worker, count)
        return cpu - start, memory

    first, second, (more_cpu, more_memory), *rest = map(after_start, (rows, rows, 10 * rows, rows, rows))
    small = [first, second, *rest]
    cpu, memory = map(statistics.mean, zip(*small, strict=True))
    each = ", ".join(f"{seconds:.1f}" for seconds, _ in small)
    print(f"{rows:,} rows: {cpu:.1f} CPU s after the start ({each}), {memory:.0f} MB peak")
    print(f"Ten times as many: {more_cpu:.1f} CPU s ({more_cpu / cpu:.1f} times), ", end="")
    print(f"{more_memory:.0f} MB ({more_memory / memory:.2f} times)")


def many_keys(setting: Bench, rows: int) -> None:
    """Each row has another key than the last. All costs are less those of a run on a few rows.

    The machine's speed wanders, so Thalweg's runs stand before, between and after those of the others.
    """
    rows *= 10
    few, one = setting.backlog(FEW_ROWS, lambda n: 0), setting.backlog(rows)
    many = setting.backlog(rows, lambda n: n % KEYS)
    contenders = {
        "one key": (partial(run_thalweg, None, model="plastic-a"), one),
        "many keys": (partial(run_thalweg, None, **KEYED), many),
        "many keys without drift detection": (partial(run_thalweg, None, **KEYED, drift="off"), many),
        "Quix Streams": (run_quix, many),
        COMMIT: (partial(run_release, **KEYED), many),
    }
    ours, costs, peaks = ["one key", "many keys"], defaultdict(list), {}
    print(f"{rows:,} rows; many keys are {KEYS:,}, with {rows / KEYS:.0f} rows each")
    for title in (*ours, "Quix Streams", *ours, COMMIT, *ours, "many keys without drift detection"):
        contender, backlog = contenders[title]
        start, _ = contender(setting, few, FEW_ROWS)
        cpu, peaks[title] = contender(setting, backlog, rows)
        costs[title].append((cpu - start) / (rows - FEW_ROWS) * 1e6)
        peak = f", {peaks[title]:.0f} MB peak" if peaks[title] else ""
        print(f"{title}: {costs[title][-1]:.1f} µs a row{peak}", flush=True)
    cost = {title: statistics.median(found) for title, found in costs.items()}
    print(f"By the medians, many keys cost {cost['many keys'] / cost['one key']:.2f} times one,", end=" ")
    print(f"handle {cost['Quix Streams'] / cost['many keys']:.2f} times the rows of Quix Streams,", end=" ")
    print(f"and need {peaks['many keys'] / peaks[COMMIT]:.2f} times the memory of {COMMIT}")


def key_sizes(*_: object) -> None:
    """What the engine's models allocate. An idle key's detectors are on a shelf, as in a large worker."""
    header, *lines = (line.split(",") for line in electricity())
    for per_key in (20, 226, 4000):
        tracemalloc.start()
        feed = Feed(**KEYED, max_remembered_ids=1)
        feed.engine.context.keep, feed.engine.context.wants_predictions = Shelf(0).keep, False
        order = iter(random.Random(0).choices(lines, k=SIZED_KEYS * per_key))
        for turn in range(per_key):
            events = (
                {
                    "id": f"r{turn}",
                    "site": key,
                    "features": dict(zip(header, map(float, cells), strict=False)),
                    "label": label,
                }
                for key, (*cells, label) in zip(range(SIZED_KEYS), order, strict=False)
            )
            feed.apply([feed.record(FEATURES, event) for event in events])
        sizes = []
        for snapshots in (1, IDLE_SNAPSHOTS):
            for _ in range(snapshots):
                feed.engine.save()
            feed.engine.program.shared.scoreboard.clear()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0] / SIZED_KEYS / 1000)
        tracemalloc.stop()
        print(f"A key after {per_key:,} rows: {sizes[0]:.0f} kB, and {sizes[1]:.0f} kB once it is idle")


def most_keys(setting: Bench, rows: int) -> None:
    rows *= 10
    backlog = setting.backlog(rows, lambda n: n % MOST_KEYS, **KEYED)
    cpu, memory = finish(backlog, backlog.start_worker(), rows)
    print(f"{MOST_KEYS:,} keys, {rows:,} rows: {cpu:.0f} CPU s, {memory:.0f} MB peak", flush=True)
    started = time.monotonic()
    worker = backlog.start_worker(wait=False)
    wait_until(lambda: "ready" in worker.log, "the recovery", 900)
    print(f"Recovery, from the start of the process to serving: {time.monotonic() - started:.1f} s")
    worker.stop()


def more_workers(setting: Bench, rows: int) -> None:
    for count in (1, 2):
        backlog = setting.backlog(3 * rows, lambda n: n % 16, **SHARDED)
        workers = [backlog.start_worker(wait=False) for _ in range(count)]
        for worker in workers:
            worker.wait_for_log("ready")
        before, started = backlog.count("predictions"), time.monotonic()
        wait_until(lambda it=backlog: it.count("predictions") >= 3 * rows, "the backlog", 900, pause=0.25)
        rate = (3 * rows - before) / (time.monotonic() - started)
        print(f"{count} worker(s), 16 keys in 4 shards: {rate:,.0f} rows a second by the wall clock")
        for worker in workers:
            worker.stop()


def takeover(setting: Bench, _: int) -> None:
    deployment = setting.backlog(20_000, lambda n: n % 16, **SHARDED)
    first = deployment.start_worker()
    second = deployment.start_worker()
    deployment.wait_until_done()
    answered = deployment.count("predictions")
    first.kill()
    started = time.monotonic()
    deployment.send("features", *({"id": "after", "site": f"s{n}", "features": {}} for n in range(16)))
    wait_until(lambda: deployment.count("predictions") >= answered + 16, "every key to be served")
    seconds = time.monotonic() - started
    assert sum(record.key() == b"after" for record in deployment.records("predictions")) == 16
    print(f"Every key is served again {seconds:.1f} s after a kill, with a session timeout of 10 s")
    second.stop()


def main() -> None:
    parts = {
        part.__name__: part for part in (more_events, many_keys, key_sizes, most_keys, more_workers, takeover)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--repeats", type=float, default=5, help="the small runs' size, in copies of Electricity"
    )
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with bench() as setting:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](setting, round(arguments.repeats * ELECTRICITY_ROWS))


if __name__ == "__main__":
    main()
