"""The scores of a set of labelled predictions, as whole-number sums that merge in any order."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from thalweg.workers.engine.scoring.curves import BINS, Curve, Floats, Integers, bins_of
from thalweg.workers.engine.scoring.values import Terms, ValueSums

Name = TypeVar("Name")

LOSS_UNIT = 2**20  # A loss of 1 is summed as this.
_LEAST_PROBABILITY = np.finfo(np.float64).eps  # as in scikit-learn, so that the log losses agree
_LIKELIEST = None  # names the curve of whichever class was likeliest


class Labelled(NamedTuple):
    """Predictions with their labels. A class is a column of `probabilities`."""

    probabilities: Floats
    true: Integers
    decided: Integers
    constant: Floats  # the probability that a constant gave to the true class
    weights: Integers  # how many rows each stands for

    def select(self, rows: Any) -> "Labelled":
        return Labelled(*(column[rows] for column in self))


class Valued(NamedTuple):
    """A regression's predictions with their labels."""

    terms: list[Terms]

    def select(self, rows: Any) -> "Valued":
        return Valued(list(compress(self.terms, rows.tolist())))


@dataclass
class Sheet:
    # The rows, and in `LOSS_UNIT` the log loss, the constant's log loss and the squared error.
    sums: Integers = field(default_factory=lambda: np.zeros(4, np.int64))
    classes: dict[str, Integers] = field(default_factory=dict)  # how often true, decided, and both
    curves: dict[str | None, Integers] = field(default_factory=dict)  # the negatives' bins, then the others'
    values: ValueSums = field(default_factory=ValueSums)  # of a regression, which has only these and the rows
    labels: int = 0  # behind those rows; fewer, where they are weighted

    @property
    def count(self) -> int:
        return int(self.sums[0])

    def add_rows(self, rows: Labelled | Valued, names: Sequence[str], curved: Iterable[int]) -> None:
        """`names` are those of the classes, of which only the `curved` get a curve."""
        if isinstance(rows, Valued):
            self.sums[0] += sum(terms.labels for terms in rows.terms)
            self.labels += len(rows.terms)
            self.values.add_rows(rows.terms)
            return
        probabilities, true, decided, constant, weights = rows
        self.labels += len(true)
        numbers, likeliest = np.arange(len(true)), probabilities.argmax(axis=1)
        given = probabilities[numbers, true]
        squared = (probabilities * probabilities).sum(axis=1) - 2 * given + 1
        losses = np.array(
            [_log_losses(np.maximum(given, _LEAST_PROBABILITY)), _log_losses(constant), squared]
        )
        self.sums += [weights.sum(), *(np.rint(losses * LOSS_UNIT).astype(np.int64) * weights).sum(axis=1)]
        counted = (true, weights), (decided, weights), (true, weights * (true == decided))
        counts = np.array([np.bincount(at, by, len(names)) for at, by in counted], np.int64)
        _add(self.classes, ((names[at], counts[:, at]) for at in np.flatnonzero(counts.any(axis=0)).tolist()))
        self._add_to_curve(_LIKELIEST, probabilities[numbers, likeliest], true == likeliest, weights)
        for place in curved:
            self._add_to_curve(names[place], probabilities[:, place], true == place, weights)

    def add(self, other: "Sheet", times: int = 1) -> Self:
        self.sums += times * other.sums
        self.labels += times * other.labels
        _add(self.classes, ((name, times * counts) for name, counts in other.classes.items()))
        _add(self.curves, ((name, times * counts) for name, counts in other.curves.items()))
        if other.values.totals.labels:
            self.values.add(other.values, times)
        return self

    def curve(self, name: str | None) -> Curve | None:
        """None asks for that of the likeliest class. A class has none unless all its rows were counted."""
        if not self.count or name not in self.curves:
            return None
        negatives, positives = self.curves[name].reshape(2, BINS).copy()
        if name is not None and positives.sum() != self.classes.get(name, [0])[0]:
            return None
        negatives[0] += self.count - negatives.sum() - positives.sum()  # the rows before the class was known
        return Curve(negatives, positives)

    def summary(self, positive: str | None, is_binary: bool) -> dict[str, Any]:
        """Of two classes, the Brier score is that of one. Of more, it is the sum over them."""
        count, log_loss, constant_log_loss, squared = self.sums.tolist()
        classes = {name: self.classes[name].tolist() for name in sorted(self.classes, key=natural_order)}
        constant_squared = count - _ratio(sum(true**2 for true, _, _ in classes.values()), count or 1)
        curve = None if positive is None else self.curve(positive)
        calibrated = curve or self.curve(_LIKELIEST)
        true, decided, _ = classes.get(positive or "", (0, 0, 0))
        return {
            "count": count,
            "log_loss": _ratio(log_loss / LOSS_UNIT, count),
            "constant_log_loss": _ratio(constant_log_loss / LOSS_UNIT, count),
            "unforeseen": sum(int(counts[BINS]) for name, counts in self.curves.items() if name is not None),
            "brier": _ratio(squared / LOSS_UNIT / (1 + is_binary), count),
            "constant_brier": _ratio(constant_squared / (1 + is_binary), count),
            "calibration_error": calibrated and calibrated.calibration_error,
            **_ranking(curve),
            "positive_rate": positive and _ratio(true, count),
            "flag_rate": positive and _ratio(decided, count),
            "mean_score": curve and curve.mean_probability,
            "classes": {
                name: {"precision": _ratio(right, decided), "recall": _ratio(right, true), "count": true}
                | _ranking(self.curve(name))
                for name, (true, decided, right) in classes.items()
                if true > 0 or decided > 0  # A class that is forgotten between two sheets leaves a deficit.
            },
        }

    def _add_to_curve(self, name: str | None, probabilities: Floats, is_true: Any, weights: Integers) -> None:
        if name not in self.curves:
            self.curves[name] = np.zeros(2 * BINS, np.int64)
        np.add.at(self.curves[name], bins_of(probabilities) + BINS * is_true, weights)


def natural_order(name: str) -> tuple[int, str]:
    return len(name) if name.isdecimal() else 0, name


def _log_losses(probabilities: Floats) -> Floats:
    """NumPy's logarithm has other last digits with AVX-512."""
    return -np.fromiter(map(math.log, probabilities.tolist()), np.float64, len(probabilities))


def _add(totals: dict[Name, Integers], more: Iterable[tuple[Name, Integers]]) -> None:
    for name, counts in more:
        totals[name] = totals.get(name, 0) + counts


def _ranking(curve: Curve | None) -> dict[str, Any]:
    return {"auc": curve and curve.auc, "average_precision": curve and curve.average_precision}


def _ratio(part: float, whole: int) -> Any:
    return part / whole if whole else None
