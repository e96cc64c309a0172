"""Training: what artifacts gain on streams, which claims of the papers hold, and speed beside scikit-learn.

Every recipe has its defaults. Speeds are the best of a few runs, on one thread, in CPU seconds.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.kernel_approximation import Nystroem
from threadpoolctl import threadpool_limits

from tests.models.embeddings.support import shuffled_digits
from tests.models.transfer.comparison import compare_inputs
from tests.support.data import DATA, require_data
from tests.training.support import examples_of, public_stream, served_hits
from thalweg.models.embeddings.artifact import compile_kernels
from thalweg.models.embeddings.feature_maps import gaussian, median_gamma, nystroem, sample
from thalweg.models.embeddings.layers import run_layers
from thalweg.models.trees import learner
from thalweg.schemas.training import Recipe
from thalweg.workers.training.fitting.job import run_job

STREAMS = ["electricity", "noaa_weather", "insects_gradual_balanced", "rialto", "covtype"]
REPEATS = 5


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def show_streams(seed: int, delay: int) -> None:
    print("\nTrained on the first 20%. Accuracy on the rest by a fresh tree, plain and with the artifact,")
    print("and by a plain tree that is warm from the first 20%; then the fresh trees' µs a row")
    print(f"{'':26}{'plain':>7}{'with':>7}{'gain':>7}{'warm':>7}{'µs':>6}{'with':>6}{'job, s':>8}  artifact")
    for name in STREAMS:
        stream = public_stream(name)
        first = len(stream) // 5
        result, job_seconds = timed(run_job, stream[:first], Recipe(seed=seed, label_delay=delay))
        (plain, plain_seconds), (ours, seconds) = (
            timed(served_hits, artifact, stream[first:], delay) for artifact in (None, result.artifact)
        )
        warm, chosen = served_hits(None, stream, delay)[first:], result.summary()
        before, after = 100 * plain.mean(), 100 * ours.mean()
        print(
            f"{name:26}{before:7.1f}{after:7.1f}{after - before:+7.1f}{100 * warm.mean():7.1f}"
            f"{1e6 * plain_seconds / len(plain):6.1f}{1e6 * seconds / len(ours):6.1f}"
            f"{job_seconds:8.0f}  {chosen['embedding']}, {chosen['scaling']}, {chosen['output']}"
            f"{' and raw' if chosen['keeps_raw'] else ''}",
            flush=True,
        )


def show_claims(seed: int) -> None:
    mnist = pd.read_csv(DATA / "mnist_5k.csv.gz").sample(frac=1, random_state=seed).to_numpy(float)
    for title, (X, y) in {"Digits": shuffled_digits(seed), "MNIST": (mnist[:, :-1], mnist[:, -1])}.items():
        found = compare_inputs(X, y, seed)
        print(f"\n{title:26}{'complexity':>11}{'training error':>16}{'predicted':>11}{'test':>8}")
        for name, figures in found.items():
            print("{:26}{:11.2f}{:16.3f}{:11.3f}{:8.3f}".format(name, *figures))
        shuffled, aligned = found.pop("shuffled labels"), found["aligned"]
        embedded = [figures for name, figures in found.items() if name not in ("raw", "centred")]
        claims = {
            "aligned has the lowest complexity": aligned.complexity
            == min(f.complexity for f in found.values()),
            "aligned trains fastest": aligned.training_error == min(f.training_error for f in found.values()),
            "aligned is the most accurate": aligned.test_accuracy
            == max(f.test_accuracy for f in found.values()),
            "embeddings train faster than raw": all(
                f.training_error < found["raw"].training_error for f in embedded
            ),
            "embeddings beat centred rows": all(
                f.test_accuracy > found["centred"].test_accuracy for f in embedded
            ),
            "shuffled labels are 1.5 times as complex": shuffled.complexity > 1.5 * found["raw"].complexity,
        }
        for claim, holds in claims.items():
            print(f"  {'holds' if holds else 'DOES NOT HOLD':15}{claim}", flush=True)


def show_digits(seed: int) -> None:
    print("\nTen digits, test accuracy in three shuffles and in the file's order")
    tables = [examples_of(*shuffled_digits(shuffle)) for shuffle in (seed, seed + 1, seed + 2, None)]
    aligned = [run_job(table, Recipe(embedding="aligned")).artifact.scores for table in tables]
    students = [run_job(table, Recipe(student_width=32)).artifact.scores for table in tables]
    for title, found, score in (
        ("plain tree", aligned, "plain_tree_test_accuracy"),
        ("aligned, then a tree", aligned, "test_accuracy"),
        ("teacher of 512", students, "teacher_test_accuracy"),
        ("student of 32", students, "test_accuracy"),
        ("its λ / A", students, "lambda"),
    ):
        values = [scores[score] for scores in found]
        print(
            f"{title:22}"
            + "".join(f"{value:8.3f}" for value in values)
            + f"   mean of three {np.mean(values[:3]):.3f}"
        )


def show_speed(seed: int) -> None:
    print(f"\n{'Nyström of 256, fit and apply':32}{'ms':>8}{'scikit-learn':>14}{'ratio':>7}")
    for name in ("electricity", "covtype", "mnist_5k"):
        X, random = public_stream(name, 20_000).rows, np.random.default_rng(seed)
        X = (X - X.mean(0)) / (X.std(0) + 1e-9)
        gamma = median_gamma(X, random)

        def ours(X=X, gamma=gamma, random=random):
            return run_layers(nystroem(gaussian(sample(X, 256, random), gamma)), X)

        theirs = Nystroem(gamma=gamma, n_components=256).fit_transform
        mine, peer = np.min([(timed(ours)[1], timed(theirs, X)[1]) for _ in range(REPEATS)], axis=0)
        print(
            f"{f'{name}, {len(X):,} × {X.shape[1]}':32}{1e3 * mine:8.0f}{1e3 * peer:14.0f}{peer / mine:6.2f}×"
        )


def main() -> None:
    parts = {
        "streams": lambda seed: show_streams(seed, arguments.label_delay),
        "claims": show_claims,
        "digits": show_digits,
        "speed": show_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--label-delay", type=int, default=0, metavar="ROWS", help="for the streams")
    arguments = parser.parse_args()
    require_data()
    compile_kernels()
    learner.compile_kernels()
    with threadpool_limits(1):
        for name, show in parts.items():
            if arguments.only in (None, name):
                show(arguments.seed)


if __name__ == "__main__":
    main()
