"""The user's own model on a pipeline's rows: as a learner's expert, or answering alone."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Floats, Learner, Operations
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import as_text
from thalweg.models.external.own_model import OwnModel

_BOOLEANS = {"false": 0.0, "true": 1.0}


def read_number(text: str | None) -> float:
    """To a pipeline booleans are categories, and so may be codes that the model took for numbers."""
    try:
        return _BOOLEANS[text] if text in _BOOLEANS else float(text or "")
    except ValueError:
        return math.nan


class Expert:
    """Gives a model's outputs for rows in a pipeline's columns. A feature that those lack is missing.

    `constants` has the key, which is no column of its own model's rows.
    """

    def __init__(self, model: OwnModel, constants: dict[str, str]) -> None:
        self.model = model
        self._constants = constants

    def reshape(self, columns: Columns, classes: Sequence[str]) -> None:
        self._columns = columns
        self._places = {name: column for column, name in enumerate(columns.names)}
        self._sources = self.model.sources([*self._places, *self._constants])
        own = {label: place for place, label in enumerate(self.model.classes)}
        self._order = [own.get(label, -1) for label in classes] if own else [0]

    def __call__(self, rows: Floats) -> Floats:
        numbers, texts = np.full((len(rows), len(self._sources)), np.nan), {}
        for place, (source, takes_text) in enumerate(zip(self._sources, self.model.takes_text, strict=True)):
            column = None if source is None else self._places.get(source)
            if takes_text:
                texts[place] = self._texts(rows, source)
            elif column is None or self._columns.nominal[column]:
                numbers[:, place] = list(map(read_number, self._texts(rows, source)))
            else:
                numbers[:, place] = rows[:, column]
        numbers[np.isinf(numbers)] = np.nan
        outputs = self.model.predict(numbers, texts)
        # The last column is for the classes that it does not know: 0, or NaN where it has failed.
        return np.hstack((outputs, 0 * outputs[:, :1]))[:, self._order]

    def _texts(self, rows: Floats, source: str | None) -> list[str | None]:
        if source is None or (column := self._places.get(source)) is None:
            return [None if source is None else self._constants[source]] * len(rows)
        cells = rows[:, column].tolist()
        spell = partial(self._columns.category, column) if self._columns.nominal[column] else as_text
        texts = {cell: spell(cell) for cell in set(cells) if math.isfinite(cell)}
        return list(map(texts.get, cells))


class ExpertAlone(Learner):
    """`model = "expert"` passes on what the pipeline's expert says, and learns nothing."""

    takes_expert = True

    def __init__(self) -> None:
        self._expert: Callable[[Floats], Floats] | None = None

    def reshape(self, columns: Columns, n_classes: int) -> None:
        self._n_classes = n_classes

    def consult(self, expert: Callable[[Floats], Floats] | None) -> None:
        self._expert = expert

    def run(self, operations: Operations, explain: bool) -> Answers:
        rows = operations.rows[operations.wants_answer]
        outputs = self._expert(rows) if self._expert else np.full((len(rows), self._n_classes or 1), np.nan)
        if not self._n_classes:
            return Answers(outputs[:, 0], np.empty((len(rows), 0)))
        targets = np.where(np.isnan(outputs[:, 0]), np.nan, outputs.argmax(axis=1))
        return Answers(targets, np.nan_to_num(outputs, nan=1 / self._n_classes))

    def forget(self, cut: Cut) -> bool:
        return True

    def to_bytes(self) -> bytes:
        return pack_state("expert alone", 1, None)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        unpack_state(data, "expert alone", 1, type(None))
        return cls()


class Uploaded(ExpertAlone):
    """Stands in for a slot's learner, as a student does, and answers in the model's own classes."""

    takes_expert = False

    def __init__(self, expert: Expert) -> None:
        self._expert = self._own = expert
        self.fixed_classes = expert.model.classes or None

    def reshape(self, columns: Columns, n_classes: int) -> None:
        self._own.reshape(columns, self._own.model.classes)
        super().reshape(columns, len(self._own.model.classes))
