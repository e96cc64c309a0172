"""Drift detection: what it finds, how often it is wrong, and its speed beside CapyMOA's ABCD.

Every detector has its default parameters. Speeds are the best of a few runs with the rows in memory, on one
thread, in CPU seconds, and include all training.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from benchmarks import alarms as pipeline_alarms
from tests.models.drift.streams import (
    DIGIT_CHANGES,
    FAULT_ROW,
    digits,
    match,
    naming_quality,
    noise,
    table,
)
from tests.support.data import DATA, require_data
from thalweg.models.drift.abcd import Abcd
from thalweg.models.drift.errors import ErrorDetector
from thalweg.models.drift.watch.watch import compile_kernels

PEER = Path(__file__).with_name("peers") / "capymoa_abcd.py"
ENCODERS = ["pca", "kpca", "autoencoder"]
WIDTHS = [24, 100, 784]
REPEATS = 3
RECORDED = [
    "electricity",
    "rialto",
    "noaa_weather",
    "insects_gradual_balanced",
    "occupancy",
    "skab_valve1",
    "smd_machine_1_6",
    "smd_machine_2_1",
    "wisdm_windows",
]


def show_digits() -> None:
    def show(title: str, X: np.ndarray, changes=DIGIT_CHANGES, **options: str) -> None:
        delays, false_alarms = match(Abcd(**options).update_many(X), changes)
        shuffled = len(Abcd(**options).update_many(np.random.default_rng(0).permutation(X)))
        print(f"{title:48}{len(delays):10}{false_alarms:7}{np.mean(delays):12.0f}{shuffled:17}")

    print(f"\n{'Digits in order':48}{'found of 9':>10}{'false':>7}{'mean delay':>12}{'alarms, shuffled':>17}")
    show("MNIST, raw pixels", digits())
    show("MNIST, raw pixels × 0.001", digits() * 0.001)
    for method in ("improved", "published"):
        for encoder in ENCODERS:
            for width in WIDTHS:
                title = f"MNIST / 255, d = {width}, {method}, {encoder}"
                show(title, digits(width) / 255, method=method, encoder=encoder)
    X, y = load_digits(return_X_y=True)
    show("scikit-learn's, 180 rows a digit", X[y.argsort(kind="stable")], np.bincount(y).cumsum()[:-1])


def show_generated() -> None:
    print(
        "\n24 Gaussian features: alarms in 60,000 stationary rows, and the features named when 6 shift by 4"
    )
    print(f"{'autocorrelation':16}{'most in one of 20 runs':>23}{'all 20':>8}{'precision':>11}{'recall':>8}")
    for r in (0, 0.9, 0.99):
        alarms = [len(Abcd().update_many(noise(60_000, 24, r, seed))) for seed in range(20)]
        precision, recall = naming_quality(Abcd, r)
        print(f"{r:<16}{max(alarms):23}{sum(alarms):8}{precision:11.2f}{recall:8.2f}")

    print("\nError rate, 20 runs: alarms in 50,000 rows at a rate of 0.16, and a rise from it at row 5,000")
    print(f"{'autocorrelation':16}{'all 20':>8}{'rise to':>9}{'found':>7}{'median delay':>14}")
    for r, cut, rate in ((0, 0.5, 0.31), (0, -1, 0.84), (0.9, -1, 0.84), (0.99, -1, 0.84)):
        causes = [noise(50_000, 1, r, seed)[:, 0] for seed in range(20)]
        alarms = sum(len(ErrorDetector().update(cause > 1)) for cause in causes)
        risen = [ErrorDetector().update(cause[:7000] > np.repeat([1, cut], [5000, 2000])) for cause in causes]
        delays = [delay for found in risen for delay in match(found, [5000])[0]]
        print(f"{r:<16}{alarms:8}{rate:9}{len(delays):7}{np.median(delays):14.0f}")


def show_plant() -> None:
    print(f"\nTennessee Eastman: faults begin at row {FAULT_ROW}, and fault 0 is none")
    print(f"{'fault':6}{'alarms':>7}{'first at':>10}{'change point':>14}  first feature")
    for file in sorted(DATA.glob("tep/fault*.csv.gz")):
        drifts = Abcd().update_many(table(f"tep/{file.name[:7]}"))
        first = (
            f"{drifts[0].detected_at:10}{drifts[0].change_point:14}  {drifts[0].features[0]}"
            if drifts
            else ""
        )
        print(f"{int(file.name[5:7]):<6}{len(drifts):7}{first}")


def show_recorded() -> None:
    print(f"\n{'Recorded streams':28}{'rows':>9}{'features':>10}{'alarms':>8}{'alarms, shuffled':>18}")
    for name in RECORDED:
        X = table(name)
        counts = [len(Abcd().update_many(rows)) for rows in (X, X.sample(frac=1, random_state=0))]
        print(f"{name:28}{len(X):9,}{X.shape[1]:10}{counts[0]:8}{counts[1]:18}", flush=True)


def our_seconds(X: np.ndarray, encoder: str = "pca") -> float:
    start = time.process_time()
    Abcd(encoder=encoder).update_many(X)
    return time.process_time() - start


def peer_seconds(python: str, X: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "rows.npy"), X)
        one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        return float(subprocess.check_output([python, PEER, file], env=one_thread).split()[-1])


def show_speed(python: str | None) -> None:
    columns = [*ENCODERS, "CapyMOA", "pca is"] if python else ENCODERS
    print(f"\n{'Rows per CPU-second':24}" + "".join(f"{column:>13}" for column in columns))
    streams = {f"MNIST / 255, d = {width}": digits(width) / 255 for width in WIDTHS}
    streams["Electricity, d = 8"] = table("electricity").to_numpy(float)
    for title, X in streams.items():
        ours = [min(our_seconds(X, encoder) for _ in range(REPEATS)) for encoder in ENCODERS]
        line = f"{title:24}" + "".join(f"{len(X) / seconds:13,.0f}" for seconds in ours)
        if python and X.shape[1] in (24, 784):
            theirs = min(peer_seconds(python, X) for _ in range(REPEATS))
            line += f"{len(X) / theirs:13,.0f}{theirs / ours[0]:12,.0f}×"
        print(line, flush=True)
    if not python:
        print("CapyMOA was not run: give --capymoa-python.")


def parts(capymoa_python: str | None, river_python: str | None) -> dict:
    of_abcd = {
        "digits": show_digits,
        "generated": show_generated,
        "plant": show_plant,
        "recorded": show_recorded,
    }
    return of_abcd | {"speed": lambda: show_speed(capymoa_python)} | pipeline_alarms.parts(river_python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capymoa-python", metavar="PATH", help="a Python with capymoa, to run its ABCD")
    parser.add_argument("--river-python", metavar="PATH", help="one with River, if that is another")
    parser.add_argument("--only", nargs="+", choices=parts(None, None))
    arguments = parser.parse_args()
    require_data()
    compile_kernels()
    python = arguments.capymoa_python
    with threadpool_limits(1):
        for name, show in parts(python, arguments.river_python or python).items():
            if arguments.only is None or name in arguments.only:
                show()


if __name__ == "__main__":
    main()
