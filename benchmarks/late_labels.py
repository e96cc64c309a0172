"""The blend beside a refitted LightGBM and MOA's ensembles, when labels are late.

Everything runs on one thread with the data in memory, and is timed in CPU seconds.
"""

import argparse
import time
from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from benchmarks import late_streams as streams
from benchmarks.late_streams import DELAY, WEEK, Stream, run_lightgbm, run_thalweg
from tests.support.data import require_data
from thalweg.models import Blend
from thalweg.workers.engine.scoring.curves import Curve

# The defaults were chosen on the first six, the timed flights, the bikes and the cards.
TUNED = ["electricity", "noaa_weather", "insects_gradual_balanced", "rialto", "covtype", "nyc_flights_2013"]
OTHERS = ["keystroke", "wisdm_windows", "occupancy", "smd_machine_2_1", "thyroid_ann"]
PLAIN = {"num_leaves": 31, "max_bin": 63, "learning_rate": 0.1, "lambda_l2": 1}
REGULARISED = PLAIN | {"extra_trees": True, "feature_fraction": 0.7}
WEEKLY = {"num_leaves": 15, "learning_rate": 0.08, "min_data_in_leaf": 200, "lambda_l2": 10}
CARDS_WEEKLY = {"num_leaves": 31, "learning_rate": 0.05, "min_data_in_leaf": 50, "lambda_l2": 5}
FLIGHTS_SCORED_FROM, CARDS_SCORED_FROM = 24_286, 268_668  # day 28


def refits(stream: Stream, every: int) -> list[int]:
    early = [count for count in (50, 100, 200, 400, 800, 1400) if count < every]
    return [DELAY + count for count in (*early, *range(every, len(stream.rows), every))]


def lightgbm_on_all(stream: Stream):
    return run_lightgbm(stream, refits(stream, 2000), 60, PLAIN)


def lightgbm_regularised(stream: Stream, name: str):
    every, span = (2000, np.inf) if name == "rialto" else (1000, 20_000)  # Rialto repays a long memory.
    return run_lightgbm(stream, refits(stream, every), 60, REGULARISED, span, by_age=True)


def accuracy_and_loss(stream: Stream, probabilities: np.ndarray, start: int) -> tuple[float, float]:
    """A contender without an answer gives every class the same."""
    found, labels = (
        np.nan_to_num(probabilities[start:], nan=1 / stream.n_classes),
        stream.labels[start:].astype(int),
    )
    given = 0.999 * found[np.arange(len(labels)), labels] + 0.001 / stream.n_classes
    return 100 * np.mean(found.argmax(axis=1) == labels), -np.log(given).mean()


def show_table(title: str, by_name: dict[str, Stream], contenders: dict, start: int) -> None:
    print(
        f"\n{title:34}"
        + "".join(f"{name.split('_')[0]:>14}" for name in [*by_name, "mean"])
        + f"{'CPU s':>8}"
    )
    for contender, run in contenders.items():
        results = [run(stream, name) for name, stream in by_name.items()]
        scores = [
            accuracy_and_loss(stream, found, start)
            for stream, (found, _) in zip(by_name.values(), results, strict=True)
        ]
        cells = "".join(
            f"{accuracy:8.1f}/{loss:5.3f}" for accuracy, loss in [*scores, np.mean(scores, axis=0)]
        )
        print(f"{contender:34}{cells}{sum(seconds for _, seconds in results):8.1f}", flush=True)


OURS = {
    "Blend": lambda stream, _: run_thalweg("blend", stream),
    "PlasticA": lambda stream, _: run_thalweg("plastic-a", stream),
}


def show_late(names: list[str], moa_python: str | None) -> None:
    contenders = OURS | {
        "LightGBM, all rows": lambda stream, _: lightgbm_on_all(stream),
        "LightGBM, regularised": lightgbm_regularised,
        "LightGBM, all rows, with context": lambda stream, _: lightgbm_on_all(stream.with_context()),
    }
    for ensemble in ("AdaptiveRandomForestClassifier", "StreamingRandomPatches") if moa_python else ():
        contenders[f"MOA {ensemble}"] = lambda stream, _, it=ensemble: streams.run_moa(moa_python, it, stream)
    show_table(
        f"{DELAY} rows late: accuracy/log loss",
        {name: streams.public(name) for name in names},
        contenders,
        DELAY + 1,
    )


def show_prompt() -> None:
    by_name = {name: streams.public(name, 100_000) for name in TUNED[:5]}
    show_table(
        "Prompt labels", {name: it._replace(label_times=it.times) for name, it in by_name.items()}, OURS, 0
    )


def show_ranking(title: str, stream: Stream, found: np.ndarray, seconds: float, rows: slice) -> None:
    labels, scores = stream.labels[rows], found[rows, 1]
    labels, scores = labels[np.isfinite(labels)] == 1, scores[np.isfinite(labels)]
    figures = [score(labels, scores) for score in (roc_auc_score, average_precision_score, log_loss)]
    cells = "".join(f"{figure:10.4f}" for figure in [*figures, Curve.of(scores, labels).calibration_error])
    print(f"{title:44}{cells}{seconds:8.1f}", flush=True)


def weekly(stream: Stream, rounds: int = 60, params: dict = WEEKLY):
    return run_lightgbm(
        stream, list(np.arange(stream.times[0] + WEEK, stream.times[-1], WEEK)), rounds, params, 90 * 86_400
    )


def show_rare() -> None:
    print(f"\n{'Labels in real time':44}{'AUC':>10}{'AP':>10}{'log loss':>10}{'calibr.':>10}{'CPU s':>8}")
    flights, scored = streams.flights("severe"), slice(FLIGHTS_SCORED_FROM, None)
    for title, run in OURS.items():
        show_ranking(f"Flights: {title}", flights, *run(flights, ""), scored)
    show_ranking(
        "Flights: LightGBM weekly, with the weekday",
        flights,
        *weekly(streams.flights("severe", True)),
        scored,
    )
    cards, scored = streams.cards(), slice(CARDS_SCORED_FROM, None)
    for title, run in OURS.items():
        show_ranking(f"Cards: {title}", cards, *run(cards, ""), scored)
    show_ranking("Cards: LightGBM weekly", cards, *weekly(cards, 100, CARDS_WEEKLY), scored)


def show_expert() -> None:
    whole = streams.flights("severe")
    first = int(np.searchsorted(whole.times, whole.times[0] + 31 * 86_400))
    model = streams.fit_lightgbm(whole, np.flatnonzero(whole.label_times < whole.times[first]), 60, WEEKLY)
    later = whole._replace(
        **{name: getattr(whole, name)[first:] for name in ("rows", "labels", "times", "label_times")}
    )
    expert = partial(streams.answer_lightgbm, model, later)
    print("\nFlights after the first month, on which a LightGBM was fitted")
    for title, run in (
        ("That model", lambda: (expert(later.rows), 0.0)),
        ("Blend with it", partial(run_thalweg, "blend", later, expert)),
    ):
        found, seconds = run()
        show_ranking(f"{title}, first 5,000 rows", later, found, seconds, slice(5000))
        show_ranking(f"{title}, the rest", later, found, seconds, slice(5000, None))


def show_regression() -> None:
    print(f"\n{'Regression':44}{'MAE':>10}{'RMSE':>10}{'coverage':>10}{'CPU s':>8}")
    bikes, delays = streams.public("bike_hourly", is_regression=True), streams.flights("arr_delay")
    peers = {
        "Bikes": (bikes, DELAY + 1, lambda: run_lightgbm(bikes, refits(bikes, 1000), 60, PLAIN, 5000)),
        "Flights": (delays, FLIGHTS_SCORED_FROM, lambda: weekly(streams.flights("arr_delay", True))),
    }
    for name, (stream, start, peer) in peers.items():
        runs = {
            f"Blend, {kind}": partial(run_thalweg, "blend", stream, statistic=kind)
            for kind in ("mean", "median")
        }
        for title, run in (runs | {"LightGBM": peer}).items():
            found, seconds = run()
            kept = np.isfinite(stream.labels + found[:, 0]) & (np.arange(len(found)) >= start)
            labels, (values, *ends) = stream.labels[kept], found[kept].T
            coverage = f"{np.mean((ends[0] <= labels) & (labels <= ends[1])):10.3f}" if ends else " " * 10
            errors = f"{np.abs(values - labels).mean():10.2f}{np.sqrt(np.mean((values - labels) ** 2)):10.2f}"
            print(f"{f'{name}: {title}':44}{errors}{coverage}{seconds:8.1f}", flush=True)


def show_reasons(flagged_share: float = 0.03) -> None:
    """Each row is asked about again as the next of the stream, as a user would check it."""
    flights, random, model = streams.flights("severe"), np.random.default_rng(0), Blend()
    labelled = np.flatnonzero(np.isfinite(flights.labels))
    wins = []
    for part in np.array_split(labelled[:100_000], 20):
        past, rows = part[:-1000], flights.rows[part[-1000:]]
        model.learn_many(flights.rows[past], flights.labels[past])
        scores = model.predict_proba_many(rows)[:, model.classes.index(1)]
        for row in rows[scores >= np.quantile(scores, 1 - flagged_share)]:
            top = int(model.explain_one(row).reasons[0].feature)
            other = random.choice([column for column in np.flatnonzero(np.isfinite(row)) if column != top])
            asked = [np.where(np.arange(len(row)) == column, np.nan, row) for column in (-1, top, other)]
            whole, without_top, without_other = (
                Blend.from_bytes(data).predict_proba_one(x)[1]
                for data, x in zip([model.to_bytes()] * 3, asked, strict=True)
            )
            wins.append(abs(whole - without_top) > abs(whole - without_other))
    print(
        f"\nThe top reason moves a flagged row more than another feature: {np.mean(wins):.1%} of {len(wins)}"
    )


def show_scaling() -> None:
    stream, model = streams.public("covtype", None), Blend()
    print(f"\n{'Covertype, rows so far':34}{'µs a row':>10}{'MB':>8}")
    for top in range(0, 580_000, 58_000):
        start, part = time.process_time(), slice(top, top + 58_000)
        model.test_then_train(stream.rows[part], stream.labels[part])
        print(
            f"{part.stop:<34,}{(time.process_time() - start) / 0.058:10.1f}{model.nbytes / 1e6:8.1f}",
            flush=True,
        )


def main() -> None:
    parts = {
        "late": lambda: show_late(TUNED, arguments.capymoa_python),
        "others": lambda: show_late(OTHERS, arguments.capymoa_python),
        "prompt": show_prompt,
        "rare": show_rare,
        "expert": show_expert,
        "regression": show_regression,
        "reasons": show_reasons,
        "scaling": show_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capymoa-python", metavar="PATH", help="a Python with capymoa, to run MOA")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    require_data()
    for name in arguments.only:
        parts[name]()


if __name__ == "__main__":
    main()
