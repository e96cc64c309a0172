"""Scores of the predictions as they were served, beside the majority and no-change baselines."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from thalweg.workers.engine.scoring.values import ValueSums

FORGOTTEN = "(forgotten)"  # stands for all the classes that are gone


def renamed(confusion: Counter[Any], rename: Callable[[Any], Any], no_answer: Any) -> Counter[Any]:
    """Where classes merge, a wrong answer stays wrong."""
    merged: Counter[Any] = Counter()
    for (true, answer), count in confusion.items():
        would_be_right = true != answer and rename(true) == rename(answer)
        merged[rename(true), no_answer if would_be_right else rename(answer)] += count
    return merged


@dataclass
class Scores:
    """A row that was answered with no prediction counts as wrong. A rate is None before any label."""

    confusion: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # by (true, predicted)
    majority_hits: int = 0
    no_change_hits: int = 0
    values: ValueSums | None = None  # what a regression has in place of the others

    def add(self, other: "Scores") -> None:
        self.confusion.update(other.confusion)
        self.majority_hits += other.majority_hits
        self.no_change_hits += other.no_change_hits
        if other.values is not None:
            self.values = (self.values or ValueSums()).add(other.values)

    def subtract(self, earlier: "Scores") -> None:
        known = {None, *chain(*self.confusion)}
        self.confusion -= renamed(
            earlier.confusion, lambda label: label if label in known else FORGOTTEN, None
        )
        self.majority_hits -= earlier.majority_hits
        self.no_change_hits -= earlier.no_change_hits
        if self.values is not None and earlier.values is not None:
            self.values.add(earlier.values, -1)

    def rates(self) -> dict[str, float | None]:
        mine = {"accuracy": self.accuracy, "balanced_accuracy": self.balanced_accuracy, "kappa": self.kappa}
        baselines = {"majority_accuracy": self.majority_hits, "no_change_accuracy": self.no_change_hits}
        rates = mine | {name: self._rate(hits) for name, hits in baselines.items()}
        return rates if self.values is None else rates | self.values.summary()

    @property
    def labelled(self) -> int:
        return self.confusion.total() if self.values is None else self.values.totals.labels

    @property
    def unanswered(self) -> int:
        if self.values is not None:
            return self.labelled - self.values.totals.scored
        return sum(count for (_, predicted), count in self.confusion.items() if predicted is None)

    @property
    def hits(self) -> int:
        return sum(count for (true, predicted), count in self.confusion.items() if true == predicted)

    @property
    def accuracy(self) -> float | None:
        return self._rate(self.hits)

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that occurred, and have not been forgotten."""
        counts = self._margins()[0].items()
        recalls = [self.confusion[label, label] / count for label, count in counts if label != FORGOTTEN]
        return sum(sorted(recalls)) / len(recalls) if recalls else None

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa; None where chance alone agrees fully."""
        true_counts, predicted_counts = self._margins()
        by_chance = sum(count * predicted_counts[label] for label, count in true_counts.items())
        if self.accuracy is None or by_chance == self.labelled**2:
            return None
        chance = by_chance / self.labelled**2
        return (self.accuracy - chance) / (1 - chance)

    def _margins(self) -> tuple[Counter[str], Counter[str | None]]:
        true_counts: Counter[str] = Counter()
        predicted_counts: Counter[str | None] = Counter()
        for (true, predicted), count in self.confusion.items():
            true_counts[true] += count
            predicted_counts[predicted] += count
        return true_counts, predicted_counts

    def _rate(self, hits: int) -> float | None:
        return hits / self.labelled if self.confusion else None
