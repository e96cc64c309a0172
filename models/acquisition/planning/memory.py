"""The labelled rows that the model is fitted to, with NaN for what a case did not know."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from thalweg.models.acquisition.kernels.layout import LABELS, NONE, RECENT, Model
from thalweg.models.acquisition.planning.layout import LEANS, STEP
from thalweg.models.core.compiled import Floats, Integers
from thalweg.models.core.cut import Cut, renumbered

_ROWS_PER_CLASS, _LEAST_ROWS, _MOST_ROWS = 64, 1024, 4096
_LEAST_SPAN = 64  # for each class
# Of each feature and class, one value for so many rows of the span is kept however old.
_SPAN_A_VALUE = 10
# A label moves the class prior more, the shorter the span is.
_LEAST_STEP, _MOST_STEP = 0.002, 0.2
# The next fit is due after this share of the labels remembered, but at the latest after so many.
_FIT_SHARE, LONGEST_PAUSE = 1 / 6, 768
# Under a discount, the rows of this many times 1 / discount labels are kept.
_WINDOW = 1.5


class Memory:
    """The first `n_fitted` rows are behind the model in use. The next fit is due when the arrays are full.

    `span` is how many of the latest rows count. An alarm halves it, and each row lets it grow again.
    """

    def __init__(
        self,
        rows: Floats,
        labels: Integers,
        times: Integers,
        n_fitted: int,
        room: int,
        span: int,
        pulse: Floats,
    ) -> None:
        self.span, self.pulse = span, pulse
        self.n_rows, self.n_fitted = len(labels), n_fitted
        self.rows = np.concatenate([rows, np.full((room, rows.shape[1]), np.nan)])
        self.labels = np.append(labels, np.zeros(room, np.int64))
        self.times = np.append(times, np.zeros(room, np.int64))  # the number of labels learned before each

    @classmethod
    def from_counts(cls, model: Model) -> Self:
        """Rows that agree with what another policy has counted, and in which no features are correlated."""
        learned = (model.counts - model.priors).clip(0)
        sizes = _fair_shares(learned[LABELS].round().astype(np.int64), _capacity(len(model.belief)))
        labels = np.arange(len(sizes)).repeat(sizes)
        rows = np.full((len(labels), len(model.columns)), np.nan)
        for index in range(len(model.columns) if len(labels) else 0):
            order = np.argsort([xxh3_64_intdigest(b"%d" % row, index) for row in range(len(labels))])
            for label, size in enumerate(sizes.tolist()):
                values = _counted_values(model, learned, index, label, size)
                rows[order[labels[order] == label][: len(values)], index] = values
        times, pulse = np.full(len(labels), model.head["n_learned"]), np.zeros(LEANS + len(sizes))
        return cls(rows, labels, times, len(labels), 1, _capacity(len(sizes)), pulse)

    @property
    def room(self) -> int:
        return len(self.labels) - self.n_rows

    def note(self, labels: Integers, time: int) -> None:
        """Take in the rows that have been written after the last one."""
        start, self.n_rows = self.n_rows, self.n_rows + len(labels)
        self.labels[start : self.n_rows], self.times[start : self.n_rows] = (
            labels,
            time + np.arange(len(labels)),
        )

    def widen(self, n_columns: int, n_classes: int) -> None:
        self.pulse = np.append(self.pulse, np.zeros(LEANS + n_classes - len(self.pulse)))
        if extra := n_columns - self.rows.shape[1]:
            self.rows = np.pad(self.rows, ((0, 0), (0, extra)), constant_values=np.nan)

    def renewed(self, model: Model, since: float = 0, is_alarm: bool = False) -> "Memory":
        """With the rows to fit next: the latest of each class, and older ones for seldom bought features."""
        head, labels = model.head, self.labels[: self.n_rows]
        if head["discount"]:
            since = max(since, int(head["n_learned"]) - _WINDOW / float(head["discount"]))
        kept = self.times[: self.n_rows] >= since
        counts = np.bincount(labels[kept], minlength=len(model.belief))
        capacity = _capacity(len(counts))
        span = min(self.span + (self.n_rows - self.n_fitted) // 2, capacity)
        if is_alarm:
            span = min(max(span // 2, _LEAST_SPAN * len(counts)), capacity)
        shares = _fair_shares(counts, span)
        for label in np.flatnonzero(counts - shares).tolist():
            places = np.flatnonzero(kept & (labels == label))[::-1]
            known = np.isfinite(self.rows[places])
            is_needed = (known & (known.cumsum(axis=0) <= span // _SPAN_A_VALUE)).any(axis=1)[shares[label] :]
            kept[places[shares[label] :]] = is_needed & (is_needed.cumsum() <= shares[label])
        remembered = sum((model.counts[LABELS] - model.priors[LABELS]).tolist())
        room = min(
            max(int(remembered * _FIT_SHARE), 1),
            LONGEST_PAUSE if span == capacity else min(span // 2, LONGEST_PAUSE),
        )
        lost = 1 - span / capacity
        self.pulse[STEP] = _LEAST_STEP + _MOST_STEP * lost * lost * lost
        return Memory(*self._select(kept), int(kept.sum()), room, span, self.pulse)

    def current(self, n_classes: int) -> NDArray[np.bool_]:
        """The values that speak for their features. The others of an old row only explain those."""
        labels = self.labels[: self.n_fitted]
        known: NDArray[np.bool_] = np.isfinite(self.rows[: self.n_fitted])
        counts = np.bincount(labels, minlength=n_classes)
        shares = _fair_shares(counts, self.span)
        for label in np.flatnonzero(counts - shares).tolist():
            places = np.flatnonzero(labels == label)[::-1]
            is_latest = known[places].cumsum(axis=0) <= self.span // _SPAN_A_VALUE
            known[places[shares[label] :]] &= is_latest[shares[label] :]
        return known

    def without(self, cut: Cut, n_classes: int) -> "Memory":
        classes = cut.kept_classes(n_classes)
        rows, labels, times = self._select(classes[self.labels[: self.n_rows]])
        columns = cut.kept_columns(rows.shape[1])
        return Memory(
            np.ascontiguousarray(rows[:, columns]),
            renumbered(classes)[labels],
            times,
            len(rows),
            1,
            self.span,
            self.pulse[np.append([True] * LEANS, classes)],
        )

    def _select(self, kept: NDArray[np.bool_]) -> tuple[Floats, Integers, Integers]:
        places = np.flatnonzero(kept)
        return self.rows[places], self.labels[places], self.times[places]


def _capacity(n_classes: int) -> int:
    return min(max(_ROWS_PER_CLASS * n_classes, _LEAST_ROWS), _MOST_ROWS)


def _fair_shares(counts: Integers, total: int) -> Integers:
    """Trim the largest counts to one level, so that all sum to at most `total`."""
    for done, count in enumerate(sorted(counts.tolist())):
        if count > (level := total // (len(counts) - done)):
            return np.minimum(counts, level)
        total -= count
    return counts


def _counted_values(model: Model, learned: Floats, index: int, label: int, most: int) -> Floats:
    column = model.columns[index]
    if column["recent"] != NONE:
        samples = model.recent[column["recent"] :][: min(column["n_values"], RECENT)]
        values: Floats = samples["value"][samples["label"] == label][:most]
        return values
    cells = slice(column["first"], column["first"] + column["size"])
    reached, cuts = learned[cells, label].cumsum(), model.cells["cut"][cells][:-1]
    count = min(round(reached[-1]), most)
    codes = np.searchsorted(reached, (np.arange(count) + 0.5) * reached[-1] / max(count, 1))
    by_code = (
        np.append(cuts, np.nextafter(cuts[-1], np.inf)) if column["numeric"] else np.arange(len(reached))
    )
    return np.asarray(by_code[codes], np.float64)
