"""Asking for labels: chosen ones against random ones, and the weighted live scores against the truth.

Each stream is cut to 20,000 rows and run through `replay`'s engine. A label comes 20 rows after its row.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tests.support.data import DATA, require_data
from thalweg.workers.replay.from_table import replay_table, start_engine
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table, TableOptions

ROWS = 20_000
# Each with whether it is shuffled. The defaults were chosen on the first five.
TUNED_ON = {
    "thyroid_ann": True,
    "mnist_5k": True,
    "covtype": True,
    "noaa_weather": False,
    "insects_gradual_balanced": False,
}
HELD_OUT = {
    "electricity": False,
    "rialto": False,
    "nyc_flights_2013": False,
    "occupancy": False,
    "wisdm_windows": True,
    "smd_machine_1_6": True,
}
QUIET = Reporter(lambda text: None, lambda place, problem: None, lambda fraction, rows: None)


def run(name: str, is_shuffled: bool, folder: Path, seed: int, delay: int, **flags) -> tuple[dict, list]:
    """Return the replay's summary, and its predictions."""
    with gzip.open(DATA / f"{name}.csv.gz", "rt") as file:
        header, *lines = file
    lines = random.Random(seed).sample(lines, min(ROWS, len(lines))) if is_shuffled else lines[:ROWS]
    (folder / "table.csv").write_text(header + "".join(lines))
    with Table(folder / "table.csv", TableOptions()) as table:
        engine = start_engine(Variant("", flags | {"seed": seed}), table, None, QUIET)
        result = replay_table(table, engine, delay, QUIET, folder)
    return result, list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))


def class_figures(result: dict, predictions: list[dict]) -> list[float]:
    late = predictions[len(predictions) // 2 :]
    sizes = Counter(event["true_label"] for event in late)
    hits = Counter(event["label"] for event in late if event["label"] == event["true_label"])
    second_half = np.mean([hits[label] / size for label, size in sizes.items()])
    error = result["labelling"]["live_scores"]["accuracy"] - result["accuracy"]
    bought = result["labels_bought"] / result["rows"]
    return [100 * x for x in (result["balanced_accuracy"], second_half, abs(error), error, bought)]


def show_classes(title: str, streams: dict[str, bool], model: str, folder: Path, arguments) -> None:
    print(f"\n{model}, {title}: percentages, as means of {arguments.seeds} seeds")
    groups = ("balanced accuracy", "on the second half", "live accuracy off by", "and signed", "labels")
    print(f"{'':26}" + "".join(f"{group:>22}" for group in groups))
    print(f"{'':26}" + f"{'random':>15}{'chosen':>7}" * len(groups))
    found = {}
    for name, is_shuffled in streams.items():
        by_policy = [
            [
                class_figures(*run(name, is_shuffled, folder, seed, arguments.delay, model=model, **flags))
                for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
            ]
            for flags in policies(arguments.rate)
        ]
        found[name] = np.mean(by_policy, axis=1)
        show_line(name, found[name])
    show_line("mean", np.mean(list(found.values()), axis=0))


def show_line(name: str, figures: np.ndarray) -> None:
    print(f"{name:26}" + "".join(f"{random:15.1f}{chosen:7.1f}" for random, chosen in figures.T), flush=True)


def show_regression(folder: Path, arguments) -> None:
    print(f"\nblend, bike_hourly (tuned on): mean absolute errors, as means of {arguments.seeds} seeds")
    for flags in policies(arguments.rate):
        results = [
            run("bike_hourly", False, folder, seed, arguments.delay, task="regression", **flags)[0]
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        ]
        true, live = np.array([(it["mae"], it["labelling"]["live_scores"]["mae"]) for it in results]).T
        policy = flags["labelling"]["policy"]
        print(f"{policy:10} {true.mean():.1f}; the live one is off by {np.abs(live - true).mean():.1f}")


def policies(rate: float) -> list[dict]:
    return [{"labelling": {"rate": rate, "policy": policy}} for policy in ("random", "uncertain")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["blend", "plastic-a"])
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--delay", type=int, default=20, help="in rows")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100, help="lower ones were used for tuning")
    arguments, _ = parser.parse_known_args()  # `make bench` gives it the flags of `acquisition` too.
    require_data()
    with tempfile.TemporaryDirectory() as folder:
        for model in arguments.models:
            show_classes("the streams that it was tuned on", TUNED_ON, model, Path(folder), arguments)
            show_classes("held-out streams", HELD_OUT, model, Path(folder), arguments)
        show_regression(Path(folder), arguments)


if __name__ == "__main__":
    main()
