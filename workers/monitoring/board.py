"""Where the agents post their figures, and Prometheus's client collects them from another thread."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from thalweg.workers.monitoring.catalogue import METRICS


class Histogram:
    """Takes a batch of observations at once, which the client's own cannot."""

    def __init__(self, name: str) -> None:
        self._divisor = 1000 if name.endswith("_seconds") else 1
        self._bounds = np.array(METRICS[name].buckets, float)
        self.counts_and_sum = np.zeros(len(self._bounds) + 1, np.int64), 0.0  # replaced whole, for the reader

    def observe(self, given: ArrayLike, weight: int = 1) -> None:
        """Times are given in milliseconds."""
        values = np.maximum(given, 0) / self._divisor
        counts, total = self.counts_and_sum
        new = np.bincount(self._bounds.searchsorted(values), minlength=len(counts))
        self.counts_and_sum = counts + weight * new, total + weight * float(values.sum())


class Sample(NamedTuple):
    name: str  # in the catalogue
    value: float | Histogram
    labels: tuple[str, ...] = ()  # those that its source does not set


class Board(Collector):
    def __init__(self) -> None:
        self._sources: dict[tuple[str, ...], Callable[[], Iterable[Sample]]] = {}

    def post(self, labels: tuple[str, ...], source: Callable[[], Iterable[Sample]]) -> None:
        """`source` runs at every scrape, in another thread, so it may only read what is replaced whole."""
        self._sources[labels] = source

    def withdraw(self, labels: tuple[str, ...]) -> None:
        self._sources.pop(labels, None)

    def collect(self) -> Iterator[Metric]:
        by_name = defaultdict(list)
        for labels, source in list(self._sources.items()):
            for sample in source():
                by_name[sample.name].append(([*labels, *sample.labels], sample.value))
        return (_family(name, series) for name, series in by_name.items())


def _family(name: str, series: list[tuple[list[str], Any]]) -> Metric:
    meaning, label_names, buckets = METRICS[name]
    if buckets:
        histogram = HistogramMetricFamily(f"thalweg_{name}", meaning, labels=label_names)
        bounds = [*(str(float(bound)) for bound in buckets), "+Inf"]
        for labels, value in series:
            counts, total = value.counts_and_sum
            histogram.add_metric(labels, list(zip(bounds, counts.cumsum().tolist(), strict=True)), total)
        return histogram
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"thalweg_{name}", meaning, labels=label_names)
    for labels, value in series:
        family.add_metric(labels, value)
    return family


BOARD = Board()
