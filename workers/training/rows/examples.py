"""Labelled rows in the order of their stream, and their split by time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.labels import MAX_CLASSES
from thalweg.models.core.values.reading import MAX_LABEL_LENGTH, InputError
from thalweg.models.core.vocabulary import FeatureSpace, SavedFeatures, stack_rows
from thalweg.models.embeddings.preprocessing import most_inputs
from thalweg.models.embeddings.products import Classes, Floats
from thalweg.models.embeddings.readout import signed_targets
from thalweg.schemas.training import MIN_ROWS
from thalweg.workers.training.terms import MAX_CELLS, MAX_INPUTS, TrainingError

_HELD_OUT = 0.15  # for validation, and as much again for the test


def encode_example(space: FeatureSpace, features: Mapping[str, Any], label: str) -> tuple[bytes, str]:
    if len(label) > MAX_LABEL_LENGTH:
        raise InputError("too_long", f"its label passes {MAX_LABEL_LENGTH} characters")
    return space.encode(features), label


@dataclass(frozen=True)
class Examples:
    features: SavedFeatures
    classes: list[str]
    rows: Floats
    labels: Classes
    moments: NDArray[np.int64] | None = None  # of a timed table: when each row came, and when its label

    @classmethod
    def of(cls, space: FeatureSpace, labelled: Sequence[tuple[bytes, str]]) -> Self:
        """From rows that `space` has encoded."""
        numbers: dict[str, int] = {}
        labels = np.array([numbers.setdefault(label, len(numbers)) for _, label in labelled], np.int32)
        rows = stack_rows([row for row, _ in labelled], len(space.names))
        return cls(space.save(), list(numbers), rows, labels)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, positions: slice | np.ndarray) -> Self:
        moments = None if self.moments is None else self.moments[positions]
        return replace(self, rows=self.rows[positions], labels=self.labels[positions], moments=moments)

    def known_before(self, later: "Examples") -> NDArray[np.bool_]:
        """For each row, whether its label has come when the `later` rows begin."""
        if self.moments is None or later.moments is None:
            return np.ones(len(self), bool)
        known: NDArray[np.bool_] = self.moments[:, 1] < later.moments[0, 0]
        return known

    @property
    def nominal(self) -> list[bool]:
        return [categories is not None for categories in self.features.categories]

    @property
    def targets(self) -> Floats:
        return signed_targets(self.labels, len(self.classes))

    @property
    def sorted_by_label(self) -> bool:
        return int(np.count_nonzero(np.diff(self.labels))) + 1 == len(self.classes) > 1

    def without(self, names: Iterable[str]) -> Self:
        dropped, (all_names, categories) = set(names), (self.features.names, self.features.categories)
        kept = [column for column, name in enumerate(all_names) if name not in dropped]
        features = SavedFeatures([all_names[i] for i in kept], [categories[i] for i in kept], [])
        return replace(self, features=features, rows=self.rows.take(kept, axis=1) if dropped else self.rows)


class Split(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples

    @classmethod
    def of(cls, examples: Examples, width: int) -> Self:
        """Hold out the latest rows. Drop the oldest if a matrix `width` wide would pass `MAX_CELLS`."""
        if len(examples) < MIN_ROWS:
            raise TrainingError(f"there are {len(examples)} labelled rows, and training needs {MIN_ROWS}")
        if len(examples.classes) > min(MAX_CLASSES, len(examples) // 2):
            raise TrainingError(
                f"the label takes {len(examples.classes):,} values in {len(examples):,} rows, and the "
                f"limit is {MAX_CLASSES:,} or half the rows: is it a quantity or an id?"
            )
        check_features(len(examples.features.names))
        inputs = most_inputs(examples.features.categories)
        examples = examples[-(MAX_CELLS // max(width, inputs, len(examples.classes))) :]
        held = round(_HELD_OUT * len(examples))
        split = cls(examples[: -2 * held], examples[-2 * held : -held], examples[-held:])
        if not (known := split.training.known_before(split.test)).all():
            if known.mean() < 0.5:
                raise TrainingError(
                    f"only {known.sum():,} of the first {len(known):,} rows have their label when the test "
                    "rows begin: give a longer table, or shorten the delay"
                )
            split = split._replace(training=split.training[known])
        if len(np.unique(split.training.labels)) < 2:
            raise TrainingError(
                f"the first {len(split.training):,} rows, on which the model is fitted, all have the label "
                f"{examples.classes[examples.labels[0]]!r}: give rows with two classes or more"
            )
        return split

    @property
    def n_rows(self) -> int:
        return sum(map(len, self))

    @property
    def rarer_class(self) -> int | None:
        """If there are two."""
        return (
            int(np.sum(self.training.labels) * 2 <= len(self.training))
            if len(self.training.classes) == 2
            else None
        )

    def without(self, names: Iterable[str]) -> "Split":
        return Split(*(part.without(names) for part in self))


def check_features(count: int) -> None:
    if count > MAX_INPUTS:
        raise TrainingError(f"there are {count:,} features, and the limit is {MAX_INPUTS:,}: leave some out")
