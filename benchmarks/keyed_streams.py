"""Streams with keys that begin at different times. A row is its key, its features and its label."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from tests.support.data import DATA

KeyedRow = tuple[str, dict[str, Any], Any]
_ROWS = 20_000


class Stream(NamedTuple):
    task: str
    rows: Callable[[], list[KeyedRow]]


def _staggered(rows: list[KeyedRow]) -> list[KeyedRow]:
    """Each key loses its rows before a random point in the first half."""
    generator = random.Random(0)
    starts = {key: generator.randrange(len(rows) // 2) for key in sorted({row[0] for row in rows})}
    return [row for number, row in enumerate(rows) if number >= starts[row[0]]]


def _public(name: str, key: str, label: str, *ignored: str) -> list[KeyedRow]:
    table = pd.read_csv(DATA / f"{name}.csv.gz", nrows=_ROWS).dropna(subset=label)
    if name == "covtype":
        soils = table.filter(like="soil_type")
        table = table.drop(columns=soils.columns).assign(soil=soils.idxmax(axis=1))
    records = table.drop(columns=[key, label, *ignored]).to_dict("records")
    features = [{name: value for name, value in row.items() if value == value} for row in records]
    return _staggered(list(zip(map(str, table[key]), features, table[label].tolist(), strict=True)))


def _simulated(task: str, unlike: float, n_keys: int = 40, level: float = 0) -> list[KeyedRow]:
    """Of the keys that are `unlike` the rest, half have the opposite concept and half one of their own."""
    generator, usual, rows = random.Random(1), [2, -1.5, 1, 0, 0], []
    concepts = []
    for number in range(n_keys):
        other = [-weight for weight in usual] if number % 2 else [generator.gauss(0, 1.5) for _ in usual]
        concepts.append(
            (other if number < n_keys * unlike else usual, generator.gauss(0, 1 if unlike else 0))
        )
    for _ in range(_ROWS):
        key, values = generator.randrange(n_keys), [generator.gauss(0, 1) for _ in usual]
        weights, offset = concepts[key]
        signal = level + offset + sum(weight * value for weight, value in zip(weights, values, strict=True))
        is_yes = generator.random() < 1 / (1 + math.exp(-signal))
        label = is_yes if task == "classification" else signal + generator.gauss(0, 1)
        rows.append((f"k{key}", dict(zip("abcde", values, strict=True)), label))
    return _staggered(rows)


_CLASSES, _NUMBERS = "classification", "regression"
_DELAYS = ("arr_delay", "time", "landed", "severe")
STREAMS = {
    "flights by destination": Stream(_CLASSES, partial(_public, "nyc_flights_2013", "dest", "class")),
    "covertype by soil": Stream(_CLASSES, partial(_public, "covtype", "soil", "class")),
    "alike keys": Stream(_CLASSES, partial(_simulated, _CLASSES, 0)),
    "unlike keys": Stream(_CLASSES, partial(_simulated, _CLASSES, 0.4)),
    "500 keys, a rare class": Stream(_CLASSES, partial(_simulated, _CLASSES, 0, 500, -6.5)),
    "bikes by hour": Stream(_NUMBERS, partial(_public, "bike_hourly", "hour", "count")),
    "unlike keys, numbers": Stream(_NUMBERS, partial(_simulated, _NUMBERS, 0.4)),
    # These were held out when the combination was chosen.
    "alike keys, numbers": Stream(_NUMBERS, partial(_simulated, _NUMBERS, 0)),
    "electricity by period": Stream(_CLASSES, partial(_public, "electricity", "period", "class", "date")),
    "delays by destination": Stream(_NUMBERS, partial(_public, "flights_timed", "dest", *_DELAYS)),
}
