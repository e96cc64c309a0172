"""Tables with faults put into them, and the watch that a pipeline runs, for the tests and the benchmark."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tests.models.drift.streams import FAULT_ROW, table
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.drift.watch.watch import InputWatch
from thalweg.schemas.config.drift import DriftParams

DEFAULT_FALSE_ALARMS = DriftParams().false_alarms_per_million
WITHIN = 1000  # rows in which a fault must be found


class Stream(NamedTuple):
    """Rows as a pipeline encodes them."""

    rows: np.ndarray
    names: list[str]
    nominal: list[bool]

    @classmethod
    def of(cls, rows, nominal=()):
        width = rows.shape[1]
        return cls(rows, list(map(str, range(width))), [column in nominal for column in range(width)])

    def take(self, places):
        return self._replace(rows=self.rows[places].copy())

    def recoded(self):
        """With the categories numbered in order of appearance."""
        import pandas as pd

        rows = self.rows.copy()
        for column in np.flatnonzero(self.nominal):
            codes = pd.factorize(rows[:, column])[0]
            rows[:, column] = np.where(codes < 0, np.nan, codes)
        return self._replace(rows=rows)


@cache
def recorded(name):
    import pandas as pd

    frame = table(name)
    nominal = [not pd.api.types.is_numeric_dtype(frame[column]) for column in frame]
    columns = [
        pd.factorize(frame[column])[0] if is_text else frame[column]
        for column, is_text in zip(frame, nominal, strict=True)
    ]
    return Stream(np.column_stack(columns).astype(float), list(frame), nominal)


def new_watch(nominal, false_alarms=DEFAULT_FALSE_ALARMS):
    watch = InputWatch(InputDetector(DetectorSettings()), false_alarms)
    watch.reshape(nominal)
    return watch


def notices(stream, false_alarms=DEFAULT_FALSE_ALARMS):
    stream = stream if isinstance(stream, Stream) else Stream.of(stream)
    return new_watch(stream.nominal, false_alarms).update(stream.rows)


class Fault(NamedTuple):
    """`spoil` is given the column's cells from the fault's first row on, and a random generator."""

    title: str
    feature: str
    change: str
    spoil: Callable

    def put(self, stream, start, seed=0):
        column, rows = stream.names.index(self.feature), stream.rows.copy()
        if self.title == "renamed":
            moved = np.where(np.arange(len(rows)) < start, np.nan, rows[:, column])
            rows, names = np.column_stack((rows, moved)), [*stream.names, f"{self.feature}_2"]
            stream = Stream(rows, names, [*stream.nominal, stream.nominal[column]])
        rows[start:, column] = self.spoil(rows[start:, column], np.random.default_rng(seed))
        return stream._replace(rows=rows).recoded()


def empty(feature, title="empty"):
    return Fault(title, feature, "missing", lambda cells, random: np.nan)


def sometimes(feature, share, value):
    def spoil(cells, random):
        return np.where(random.random(len(cells)) < share, value, cells)

    if np.isnan(value):
        return Fault(f"{share:.0%} missing", feature, "missing", spoil)
    return Fault(f"{share:.0%} of it {value:g}", feature, "range", spoil)


def times(feature, factor, change):
    return Fault(f"times {factor:g}", feature, change, lambda cells, random: cells * factor)


def stuck(feature):
    return Fault("stuck", feature, "stuck", lambda cells, random: cells[np.isfinite(cells)][0])


def recoded_atlanta():
    code = list(table("nyc_flights_2013")["dest"].unique()).index("ATL")
    return Fault("ATL renamed", "dest", "category", lambda cells, random: np.where(cells == code, 1e6, cells))


def shuffled_flight_faults():
    return [
        sometimes("temp", 0.3, np.nan),
        sometimes("temp", 0.02, -999),
        empty("humid", "renamed"),
        times("precip", 25.4, "range"),
        recoded_atlanta(),
    ]


ORDERED_FLIGHT_FAULTS = [
    times("distance", 1.609, "level"),
    stuck("distance"),
    times("distance", 1000, "range"),
]


def shuffled(stream, rows, seed):
    return stream.take(np.random.default_rng(seed).permutation(len(stream.rows))[:rows])


def after_normal_running(fault):
    """A run of the plant whose fault begins at row 1,460.

    Before its own normal rows come the fault-free run and the normal rows of three other runs.
    """
    others = [recorded(f"tep/fault{number:02}").rows[:FAULT_ROW] for number in (1, 4, 6)]
    run = recorded(f"tep/fault{fault:02}")
    return run._replace(rows=np.vstack([np.vstack(others)[:340], recorded("tep/fault00").rows, run.rows]))
