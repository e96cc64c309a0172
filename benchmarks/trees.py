"""The trees on public streams: accuracy, speed beside MOA and River, and growth over a long stream.

Every run is test-then-train in file order, with the data in memory, on one thread, timed in CPU seconds.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from river.tree import HoeffdingTreeClassifier

from tests.support.data import DATA, require_data
from thalweg.models import Efdt, HoeffdingTree, Plastic, PlasticA
from thalweg.models.trees.learner import TreeLearner, compile_kernels
from thalweg.models.trees.settings import TreeSettings

# The defaults were chosen on the first five. Covertype counts with its first 100,000 rows.
STREAMS = ["electricity", "noaa_weather", "insects_gradual_balanced", "rialto", "covtype"]
OTHER_STREAMS = ["nyc_flights_2013", "keystroke", "wisdm_windows", "occupancy", "smd_machine_2_1"]
TREES = [HoeffdingTree, Efdt, Plastic, PlasticA]
LABEL_DELAY = 500


@cache
def read(name: str, whole: bool = False) -> tuple[Any, NDArray[np.int64]]:
    table = pd.read_csv(DATA / f"{name}.csv.gz", nrows=100_000 if name == "covtype" and not whole else None)
    labels = pd.factorize(table.pop("class"))[0]
    is_numeric = all(map(pd.api.types.is_numeric_dtype, table.dtypes))
    return np.ascontiguousarray(table.to_numpy(float)) if is_numeric else table, labels


def timed(run: Callable[[], object], repeats: int = 3) -> float:
    """The CPU seconds of the fastest of a few runs."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        run()
        seconds.append(time.process_time() - start)
    return min(seconds)


def show(title: str, values: Sequence[float], form: str, mean: Callable[..., float] = fmean) -> None:
    print(f"{title:<38}" + "".join(f"{value:>12{form}}" for value in [*values, mean(values)]), flush=True)


def heading(title: str, names: Sequence[str], last: str = "mean") -> None:
    print(f"\n{title:<38}" + "".join(f"{name.split('_')[0]:>12}" for name in [*names, last]))


def accuracy(model: Any, name: str) -> float:
    X, y = read(name)
    return 100 * float(np.mean(model.test_then_train(X, y) == y))


def delayed_accuracy(settings: TreeSettings, name: str) -> float:
    X, y = read(name)
    learner = TreeLearner(settings)
    learner.reshape([False] * X.shape[1], y.max() + 1)
    order = np.argsort(np.concatenate([np.arange(len(y)), np.arange(len(y)) + LABEL_DELAY + 0.5]))
    rows = order % len(y)
    return 100 * float(np.mean(learner.run(X[rows], np.where(order < len(y), -1, y[rows])).classes == y))


def show_accuracy() -> None:
    for names in (STREAMS, OTHER_STREAMS):
        heading("Accuracy, %", names)
        for leaves in ("majority", "adaptive"):
            for tree in TREES:
                show(f"{tree.__name__}, {leaves}", [accuracy(tree(leaves=leaves), n) for n in names], ".1f")
    heading(f"Accuracy, labels {LABEL_DELAY} rows late", STREAMS)
    for leaves in ("majority", "adaptive"):
        settings = TreeSettings(leaves=leaves)
        show(f"PlasticA, {leaves}", [delayed_accuracy(settings, name) for name in STREAMS], ".1f")


def as_dictionaries(name: str) -> list[tuple[dict[str, Any], int]]:
    X, y = read(name)
    names = list(map(str, range(X.shape[1])))
    return [
        (dict(zip(names, row, strict=True)), label) for row, label in zip(X.tolist(), y.tolist(), strict=True)
    ]


def row_by_row(model: Any, rows: Sequence[tuple[dict[str, Any], int]]) -> None:
    for x, y in rows:
        model.predict_one(x)
        model.learn_one(x, y)


def river_tree() -> HoeffdingTreeClassifier:
    return HoeffdingTreeClassifier(delta=1e-3, max_depth=20)  # its other defaults equal Thalweg's


def batch_speed(tree: type, name: str, repeats: int = 3) -> float:
    X, y = read(name)
    return len(y) / timed(lambda: tree().test_then_train(X, y), repeats)


def run_moa(python: str, name: str) -> dict[str, float]:
    X, y = read(name)
    header = ["@relation stream", *(f"@attribute x{column} numeric" for column in range(X.shape[1]))]
    header += [f"@attribute class {{{','.join(map(str, range(y.max() + 1)))}}}", "@data"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stream.arff")
        np.savetxt(path, np.column_stack([X, y]), "%.17g", ",", header="\n".join(header), comments="")
        command = [python, Path(__file__).with_name("peers") / "moa_trees.py", path]
        return json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])


def show_speed(moa_python: str | None) -> None:
    results: dict[str, list[float]] = {}
    for name in STREAMS:  # the sides of a ratio run close together, so that they meet the same machine load
        rows = as_dictionaries(name)
        ours, rivers = 0.0, 0.0
        for _ in range(5):
            ours = max(ours, batch_speed(HoeffdingTree, name, repeats=1))
            rivers = max(rivers, len(rows) / timed(partial(row_by_row, river_tree(), rows), 1))
        speeds = {
            "River's Hoeffding tree": rivers,
            "HoeffdingTree.test_then_train": ours,
            "HoeffdingTree / River": ours / rivers,
            **{
                f"{tree.__name__}.test_then_train": batch_speed(tree, name)
                for tree in (Efdt, PlasticA, Plastic)
            },
        }
        if moa_python:
            moa = run_moa(moa_python, name)
            speeds["MOA's PLASTIC"] = len(rows) / moa["seconds"]
            speeds["Plastic / MOA"] = speeds["Plastic.test_then_train"] / speeds["MOA's PLASTIC"]
            speeds["MOA's accuracy, %"] = moa["accuracy"]
        for title, speed in speeds.items():
            results.setdefault(title, []).append(speed)
    heading("Rows per CPU-second", STREAMS, "geomean")
    for title, values in results.items():
        show(title, values, ",.0f" if min(values) > 1000 else ".1f", geometric_mean)
    if not moa_python:
        print("MOA was not run: give --capymoa-python.")


def call_times(make: Callable[[], Any], rows: Sequence[tuple[dict[str, Any], int]]) -> list[float]:
    model = make()

    def learn() -> None:
        for x, y in rows:
            model.learn_one(x, y)

    def predict() -> None:
        for x, _ in rows:
            model.predict_one(x)

    return [timed(step, 1) for step in (learn, predict, partial(row_by_row, make(), rows))]


def show_calls(rounds: int = 7) -> None:
    """The two trees take turns, and each one's best round counts."""
    ours, rivers = [], []
    for name in STREAMS:
        rows = as_dictionaries(name)[:20_000]
        times = [[call_times(make, rows) for make in (HoeffdingTree, river_tree)] for _ in range(rounds)]
        for side, best in zip((ours, rivers), np.min(times, axis=0) / len(rows) * 1e6, strict=True):
            side.append(best)
    heading("Row by row from Python", STREAMS, "geomean")
    for place, title in enumerate(("learn_one", "predict_one", "both in turn")):
        show(f"{title}, µs", list(np.array(ours)[:, place]), ".2f", geometric_mean)
        show(f"{title} / River", list((np.array(ours) / rivers)[:, place]), ".2f", geometric_mean)


def show_scaling() -> None:
    X, y = read("covtype", whole=True)
    titles = ["rows", "µs a row", "accuracy", "nodes", "MB", "peak MB"]
    print("\nCovertype".ljust(17) + "".join(f"{title:>10}" for title in titles))
    for tree in TREES:
        for n_rows in (58_000, len(y)):
            seconds = timed(
                lambda tree=tree, n=n_rows: tree().test_then_train(X[:n], y[:n]), 3 if n_rows < len(y) else 1
            )
            model, hits, peak = tree(), 0, 0
            for start in range(0, n_rows, 1000):
                part = slice(start, min(start + 1000, n_rows))
                hits += np.sum(model.test_then_train(X[part], y[part]) == y[part])
                peak = max(peak, model.nbytes)
            print(
                f"{tree.__name__:<16}{n_rows:>10,}{1e6 * seconds / n_rows:>10.2f}{100 * hits / n_rows:>10.1f}"
                f"{model.n_nodes:>10,}{model.nbytes / 2**20:>10.2f}{peak / 2**20:>10.2f}",
                flush=True,
            )
    print(f"The cap is {TreeSettings().max_bytes / 2**20:g} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capymoa-python", metavar="PATH", help="a Python with capymoa, to run MOA")
    parser.add_argument("--only", choices=["accuracy", "speed", "calls", "scaling"])
    arguments = parser.parse_args()
    require_data()
    compile_kernels()
    if arguments.only in (None, "accuracy"):
        show_accuracy()
    if arguments.only in (None, "speed"):
        show_speed(arguments.capymoa_python)
    if arguments.only in (None, "calls"):
        show_calls()
    if arguments.only in (None, "scaling"):
        show_scaling()


if __name__ == "__main__":
    main()
