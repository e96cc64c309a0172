"""What a shared model gains on a key's first labels and later, and what it costs with many keys."""

import argparse
import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from statistics import fmean
from typing import Any

from benchmarks.keyed_streams import STREAMS, KeyedRow
from tests.support.data import require_data
from tests.support.feed import FEATURES, LABELS, Feed
from thalweg.models.core.values.reading import as_text
from thalweg.schemas.events import Prediction

_DELAY, _UNSCORED, _FIRST_LABELS, _LEAST_PROBABILITY = 100, 1000, 50, 1e-3
_WAYS: dict[str, dict[str, Any]] = {
    "one model": {},
    "a model a key": {"key_field": "key"},
    "shared_model": {"key_field": "key", "shared_model": True},
}


def _records(feed: Feed, rows: list[KeyedRow]) -> Iterator[Any]:
    """A single model gets the key as a feature."""
    for number, (key, features, _) in enumerate(rows):
        given = features if feed.engine.settings.key_field else features | {"key": key}
        yield feed.record(FEATURES, {"id": number, "key": key, "features": given})
        if (due := number - _DELAY) >= 0:
            yield feed.record(LABELS, {"id": due, "key": rows[due][0], "label": rows[due][2]})


def _describe(rows: list[KeyedRow], predictions: list[Prediction], is_value: bool) -> str:
    """A row without an answer is given the mean, or the classes' shares, of all labels so far."""
    by_key, by_class, total = Counter[str](), Counter[Any](), 0.0
    losses: tuple[list[float], list[float]] = [], []
    for number, ((key, _, label), answer) in enumerate(zip(rows, predictions, strict=True)):
        if number >= _UNSCORED:
            if is_value:
                loss = ((total / by_key.total() if answer.value is None else answer.value) - label) ** 2
            else:
                share = answer.probabilities.get(as_text(label) or "", 0)
                share = share if answer.probabilities else by_class[label] / by_key.total()
                loss = -math.log(max(share, _LEAST_PROBABILITY))
            losses[by_key[key] >= _FIRST_LABELS].append(loss)
        if number >= _DELAY:
            key, _, label = rows[number - _DELAY]
            by_key[key] += 1
            by_class[label] += 1
            total += label if is_value else 0
    means = [fmean(part) ** (0.5 if is_value else 1) if len(part) >= 500 else math.nan for part in losses]
    return "".join(f"{mean:9.3f}" for mean in means)


def _accuracy() -> None:
    print(f"Log loss or RMSE, before and after a key has {_FIRST_LABELS} labels")
    print(f"{'':36}", *(f"{way:>18}" for way in _WAYS))
    for name, (task, read) in STREAMS.items():
        rows, is_value = read(), task == "regression"
        for model in ("blend",) if is_value else ("plastic-a", "blend"):
            cells = []
            for settings in _WAYS.values():
                feed = Feed(task=task, model=model, drift="off", **settings)
                feed.apply_in_pieces(list(_records(feed, rows)), repeat(5000))
                cells.append(_describe(rows, feed.predictions, is_value))
            print(f"{name:26}{model:10}", *cells, flush=True)


def _cost() -> None:
    generator, rows = random.Random(0), []
    for number in range(30_000):
        features = {name: generator.random() for name in "abcdefgh"}
        rows.append((f"k{number % 1000}", features, features["a"] > 0.5))
    print("\nMicroseconds of the engine's CPU time for a row and its label, with 1,000 keys in turn")
    for model in ("plastic-a", "blend"):
        for way in list(_WAYS)[1:]:
            feed = Feed(model=model, **_WAYS[way])
            records = list(_records(feed, rows))
            feed.apply_in_pieces(records[:30_000], repeat(1000))
            started, before = time.process_time(), feed.counters.rows
            feed.apply_in_pieces(records[30_000:], repeat(1000))
            cost = (time.process_time() - started) / (feed.counters.rows - before)
            print(f"{model:10}{way:16}{1e6 * cost:8.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("accuracy", "cost"))
    only = parser.parse_args().only
    if only != "cost":
        require_data()
        _accuracy()
    if only != "accuracy":
        _cost()


if __name__ == "__main__":
    main()
