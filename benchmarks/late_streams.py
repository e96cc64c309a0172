"""Public streams with the times of their labels, and the contenders that answer them."""

import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd

from tests.support.data import DATA
from thalweg.models.core.learner import Columns, Operations
from thalweg.models.registry import LEARNERS, REGRESSORS

DELAY = 500
WEEK = 7 * 86_400
_BATCH = 4096


class Stream(NamedTuple):
    names: list[str]
    nominal: list[bool]
    rows: np.ndarray
    labels: np.ndarray  # class numbers, or the numbers of a regression; NaN if there is none
    n_classes: int  # 0 for a regression
    times: np.ndarray
    label_times: np.ndarray  # A label is known to the rows that come strictly later.

    @classmethod
    def of(cls, features: pd.DataFrame, labels: pd.Series, is_regression=False, times=None, label_times=None):
        nominal = [not pd.api.types.is_numeric_dtype(kind) for kind in features.dtypes]
        columns = [
            _codes(features[name]) if text else features[name]
            for name, text in zip(features, nominal, strict=True)
        ]
        targets = labels.to_numpy(float) if is_regression else _codes(labels)
        times = np.arange(len(labels), dtype=float) if times is None else times
        n_classes = 0 if is_regression else int(np.nanmax(targets)) + 1
        label_times = np.where(
            np.isnan(targets), np.nan, times + DELAY if label_times is None else label_times
        )
        return cls(
            list(features),
            nominal,
            np.column_stack(columns).astype(float),
            targets,
            n_classes,
            times,
            label_times,
        )

    def with_context(self) -> "Stream":
        """Add each number's difference from its moving mean, as the blend does for itself."""
        numbers = pd.DataFrame(self.rows[:, ~np.array(self.nominal)])
        context = (numbers - numbers.ewm(alpha=1 / 50).mean().shift()).to_numpy()
        return self._replace(
            rows=np.hstack([self.rows, context]), nominal=self.nominal + [False] * context.shape[1]
        )


def _codes(values: pd.Series) -> np.ndarray:
    return np.where(values.isna(), np.nan, pd.factorize(values)[0])


def public(name: str, rows: int | None = 50_000, is_regression=False) -> Stream:
    table = pd.read_csv(DATA / f"{name}.csv.gz", nrows=rows)
    return Stream.of(table.iloc[:, :-1], table.iloc[:, -1], is_regression)


def seconds_of(column: pd.Series) -> np.ndarray:
    return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def flights(target: str, with_weekday=False) -> Stream:
    table = pd.read_csv(DATA / "flights_timed.csv.gz")
    features = table.drop(columns=["time", "landed", "arr_delay", "severe"])
    if with_weekday:
        features["weekday"] = pd.to_datetime(table["time"]).dt.weekday
    return Stream.of(
        features, table[target], target == "arr_delay", seconds_of(table["time"]), seconds_of(table["landed"])
    )


def cards() -> Stream:
    table = pd.read_csv(DATA / "cards.csv.gz", dtype={"card": str, "terminal": str})
    times = seconds_of(table["time"])
    return Stream.of(table[["card", "terminal", "amount"]], table["fraud"], False, times, times + WEEK)


def run_thalweg(model: str, stream: Stream, expert=None, **params) -> tuple[np.ndarray, float]:
    """Like the others, return the probabilities, or the values and intervals, and the CPU seconds."""
    kind = (LEARNERS if stream.n_classes else REGRESSORS)[model]
    kind.compile_kernels()
    learner, count = kind(**kind.defaults | params), len(stream.rows)
    learner.reshape(Columns(stream.names, stream.nominal, lambda column, code: None), stream.n_classes)
    if expert is not None:
        learner.consult(expert)
    labelled = np.flatnonzero(np.isfinite(stream.label_times))
    order = np.argsort(np.concatenate([stream.times, stream.label_times[labelled]]), kind="stable")
    places = np.concatenate([np.arange(count), labelled])[order]
    targets, records = (
        np.where(order < count, np.nan, stream.labels[places]),
        np.full((count, learner.record_width), np.nan),
    )
    found, start = [], time.process_time()
    for top in range(0, len(places), _BATCH):
        part = places[top : top + _BATCH]
        answers = learner.run(
            Operations(stream.rows[part], targets[top : top + _BATCH], records, part), explain=False
        )
        found.append(
            answers.probabilities
            if stream.n_classes
            else np.column_stack([answers.targets, answers.intervals])
        )
    return np.concatenate(found), time.process_time() - start


def fit_lightgbm(
    stream: Stream, known: np.ndarray, rounds: int, params: dict, weights=None
) -> lightgbm.Booster:
    task = {0: {"objective": "regression"}, 2: {"objective": "binary"}}.get(stream.n_classes)
    task = task or {"objective": "multiclass", "num_class": stream.n_classes}
    nominal = np.flatnonzero(stream.nominal).tolist()
    data = lightgbm.Dataset(
        stream.rows[known], stream.labels[known], weight=weights, categorical_feature=nominal
    )
    return lightgbm.train(task | {"num_threads": 1, "verbose": -1} | params, data, rounds)


def answer_lightgbm(model: lightgbm.Booster, stream: Stream, rows: np.ndarray) -> np.ndarray:
    found = model.predict(rows, num_threads=1).reshape(len(rows), -1)
    return np.hstack([1 - found, found]) if stream.n_classes == 2 else found


def run_lightgbm(
    stream: Stream, refits, rounds: int, params: dict, span=np.inf, by_age=False
) -> tuple[np.ndarray, float]:
    """It is refitted at each of these times, on the labels known by then of the rows within `span`."""
    found, start = np.full((len(stream.rows), max(stream.n_classes, 1)), np.nan), time.process_time()
    for now, then in zip(refits, [*refits[1:], np.inf], strict=True):
        known = np.flatnonzero((stream.label_times < now) & (stream.label_times >= now - span))
        served = (stream.times >= now) & (stream.times < then)
        if served.any() and len(known) > 1:
            weights = (np.arange(len(known))[::-1] + 100) ** -0.5 if by_age else None
            model = fit_lightgbm(
                stream, known, rounds, params, None if weights is None else weights / weights.mean()
            )
            found[served] = answer_lightgbm(model, stream, stream.rows[served])
    return found, time.process_time() - start


def run_moa(python: str, ensemble: str, stream: Stream) -> tuple[np.ndarray, float]:
    def values(count):
        return "{" + ",".join(map(str, range(count))) + "}"

    kinds = [
        values(int(np.nanmax(cells)) + 1) if text else "numeric"
        for cells, text in zip(stream.rows.T, stream.nominal, strict=True)
    ]
    lines = [
        "@relation stream",
        *(f"@attribute x{n} {kind}" for n, kind in enumerate([*kinds, values(stream.n_classes)])),
    ]
    cells = pd.DataFrame(np.column_stack([stream.rows, stream.labels]))
    text = "\n".join(
        [*lines, "@data", cells.to_csv(header=False, index=False, na_rep="?", float_format="%.17g")]
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stream.arff").write_text(text)
        script = Path(__file__).with_name("peers") / "moa_ensembles.py"
        printed = subprocess.check_output(
            [python, script, ensemble, "stream.arff", str(DELAY), "votes.npy"], cwd=folder
        )
        votes = np.nan_to_num(np.load(Path(folder, "votes.npy")), posinf=0)
    return votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-300), float(printed.split()[-1])
