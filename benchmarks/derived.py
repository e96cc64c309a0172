"""Derived features: what `--entity` achieves beside LightGBM on engineered windows, and what windows cost."""

import argparse
import gc
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from benchmarks import late_streams as streams
from benchmarks.late_labels import CARDS_SCORED_FROM, CARDS_WEEKLY, FLIGHTS_SCORED_FROM, show_ranking, weekly
from benchmarks.late_streams import Stream
from tests.derived.stream import DAY, HOUR, START, definitions, window
from tests.support.data import DATA, require_data
from tests.support.feed import FEATURES, LABELS, SOURCES
from thalweg.schemas import Prediction
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Frame, Records
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.kinds import prepare_kernels

TWELVE = definitions(
    **{
        f"{by}_{aggregate}_{length}": window(
            aggregate, length, by, of="amount" if aggregate == "mean" else None
        )
        for by, aggregate in [("card", "count"), ("card", "mean"), ("shop", "count"), ("shop", "label_rate")]
        for length in ("1d", "7d", "30d")
    }
)
_BATCH = 2000


def replay(file: str, *flags: str) -> tuple[np.ndarray, float]:
    """Return the values, or the probabilities, and the CPU seconds of the whole command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "thalweg.cli", "replay", DATA / file, *flags, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        events = map(json.loads, Path(out, "predictions.jsonl").read_text().splitlines())
        found = np.array([it.get("value", it["probabilities"].get("1", 0)) for it in events], float)
    return np.column_stack([1 - found, found]), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def count_and_mean(stream: Stream, by: str | None, length: float, of: str | None) -> list[np.ndarray]:
    """Of a feature in the earlier rows, or else of the labels that have come."""
    values = stream.labels if of is None else stream.rows[:, stream.names.index(of)]
    times = stream.label_times if of is None else stream.times
    entity = 0 if by is None else stream.rows[:, stream.names.index(by)] * 1e10  # It keeps them far apart.
    order = np.argsort(entity + times, kind="stable")[: np.isfinite(times).sum()]
    known, sums = (entity + times)[order], np.concatenate([[0], np.cumsum(values[order])])
    start, stop = (np.searchsorted(known, entity + stream.times - back) for back in (length, 0))
    return [stop - start, (sums[stop] - sums[start]) / np.where(stop > start, stop - start, np.nan)]


def with_columns(stream: Stream, columns: list[np.ndarray], dropping: int = 0) -> Stream:
    rows = np.column_stack([stream.rows[:, dropping:], *columns])
    return stream._replace(rows=rows, nominal=stream.nominal[dropping:] + [False] * len(columns))


def engineered_cards() -> Stream:
    cards = streams.cards()
    moments = pd.to_datetime(cards.times, unit="s")
    columns = [moments.hour, moments.weekday]
    for days in (1, 7, 30):
        count, habit = count_and_mean(cards, "card", days * DAY, "amount")
        columns += [count, habit, *count_and_mean(cards, "terminal", days * DAY, None)]
    return with_columns(cards, [*columns, cards.rows[:, 2] / np.maximum(habit, 0.01)], dropping=2)


def engineered_flights(target: str) -> Stream:
    flights = streams.flights(target, with_weekday=True)
    shapes = [(None, HOUR), (None, DAY), ("origin", 3 * HOUR), ("carrier", 3 * HOUR)]
    return with_columns(flights, [count_and_mean(flights, *shape, None)[1] for shape in shapes])


def show_scores() -> None:
    print(f"\n{'':44}{'AUC':>10}{'AP':>10}{'log loss':>10}{'calibr.':>10}{'CPU s':>8}")
    cards, scored = engineered_cards(), slice(CARDS_SCORED_FROM, None)
    flags = "--entity", "card", "--entity", "terminal", "--label-delay", "7d"
    show_ranking("Cards: replay with two entities", cards, *replay("cards.csv.gz", *flags), scored)
    show_ranking("Cards: LightGBM weekly, engineered", cards, *weekly(cards, 100, CARDS_WEEKLY), scored)
    flights, scored = engineered_flights("severe"), slice(FLIGHTS_SCORED_FROM, None)
    flags = "flights_timed.csv.gz", "--entity", "origin", "--entity", "carrier", "--label-time", "landed"
    show_ranking(
        "Flights: replay with two entities", flights, *replay(*flags, "--ignore", "arr_delay"), scored
    )
    show_ranking("Flights: LightGBM weekly, engineered", flights, *weekly(flights), scored)
    delays, regression = engineered_flights("arr_delay"), ("--target", "arr_delay", "--task", "regression")
    for title, (found, _) in {
        "replay with two entities": replay(*flags, *regression, "--ignore", "severe"),
        "LightGBM weekly, engineered": weekly(delays),
    }.items():
        error = np.sqrt(np.nanmean((found[scored, -1] - delays.labels[scored]) ** 2))
        print(f"RMSE of the delay: {title:32}{error:.2f}", flush=True)


def frames(engine: Engine, rows: int, cards: int, shops: int, days: int):
    """Rows whose cards come in turn, each followed by the label of the row a hundred before it."""
    random, framer = np.random.default_rng(0), Framer(engine.settings, SOURCES)
    for top in range(0, rows, _BATCH):
        records = []
        for n, amount, shop in zip(
            range(top, rows),
            random.exponential(50, _BATCH),
            random.integers(shops, size=_BATCH),
            strict=False,
        ):
            features = {"card": f"c{n * 7919 % cards}", "shop": f"s{shop}", "amount": round(amount, 2)}
            row = {"id": n, "time": START + n * days * DAY // rows, "features": features}
            records.append((FEATURES, n, 0, 1, None, json.dumps(row).encode()))
            label = {"id": n - 100, "label": int(n % 97 == 0)}
            records += [(LABELS, n, 0, 1, None, json.dumps(label).encode())] * (n >= 100)
        yield from (frame for _, frame in framer.frames(Records(*map(list, zip(*records, strict=True))), 1))


def start(derived: dict, **more) -> Engine:
    engine = Engine(
        EngineSettings(
            model="plastic-a", derived=derived, max_remembered_ids=1, max_entity_megabytes=10**5, **more
        )
    )
    prepare_kernels(engine.settings)
    gc.freeze()  # as in a worker
    gc.set_threshold(100_000)
    return engine


def with_features(frame: Frame, predictions: list[Prediction]) -> Frame:
    """The same records, as a second system that had computed the windows would send them."""
    derived = {event.id: event.derived for event in predictions}
    events = [json.loads(value) for value in frame.records.values]
    for event in events:
        if "features" in event:
            event["features"] |= derived[str(event["id"])]
    return replace(frame, records=replace(frame.records, values=[json.dumps(it).encode() for it in events]))


def show_cost(rows: int = 200_000) -> None:
    """A tree runs on the raw events, on events that bring twelve more features, and on twelve windows."""
    print(f"\n{'µs a row, with its label':34}{'raw':>8}{'sent':>8}{'derived':>8}")
    for cards, shops in (5000, 10_000), (20, 20):
        source, engines, spent = (
            start(TWELVE, explain=True),
            [start({}), start({}), start(TWELVE)],
            np.zeros(3),
        )
        for frame in frames(source, rows, cards, shops, 40):
            sent = with_features(frame, source.process(frame).predictions)
            for number, given in enumerate(
                (frame, sent, frame)
            ):  # in turns, since the machine's speed wanders
                before = time.process_time()
                engines[number].process(given)
                spent[number] += (time.process_time() - before) / rows * 1e6
        print(
            f"{f'{cards:,} cards and {shops:,} shops':34}" + "".join(f"{cost:8.1f}" for cost in spent),
            flush=True,
        )


def measure_scale(entities: int) -> str:
    engine, rows, spent = start(TWELVE), 2 * entities, 0.0
    empty = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for number, frame in enumerate(frames(engine, rows, entities * 9 // 10, entities // 10, 20)):
        before = time.process_time()
        engine.process(frame)
        spent += time.process_time() - before
        if number % 200 == 0:
            engine.save()
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - empty) * 1024
    figures = {name: value for name, _, value in engine.program.metrics()}
    memory = f"{grown / 1e6:12.0f}{figures['entity_bytes'] / 1e6:12.0f}"
    return f"{figures['entities']:<12,}{spent / rows * 1e6:10.1f}{memory}"


def show_scale() -> None:
    print(f"\n{'Entities':12}{'µs a row':>10}{'grew by MB':>12}{'counted MB':>12}")
    for entities in (100_000, 1_000_000):
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as fresh:
            print(fresh.submit(measure_scale, entities).result(), flush=True)


def main() -> None:
    parts = {"scale": show_scale, "cost": show_cost, "scores": show_scores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    names = [name for name in parts if name in parser.parse_args().only]  # A child inherits the peak memory.
    require_data()
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
