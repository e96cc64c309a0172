"""Trained artifacts as learners: an embedding wraps another learner, and a student stands in for one."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Floats, Learner, Operations, answer_only
from thalweg.models.embeddings.artifact import Artifact

_CELLS_AT_ONCE = 1_000_000


class _Trained(Learner):
    """An artifact has columns and category codes of its own, to which it translates a pipeline's rows.

    A feature that the pipeline lacks, or has under another type, is missing.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._codes: dict[int, Floats] = {}  # by source, the artifact's code for each of the pipeline's

    def reshape(self, columns: Columns, n_classes: int) -> None:
        known = {name: column for column, name in enumerate(columns.names)}
        wanted = self.artifact.features
        self._columns = columns
        self._sources = {
            target: known[name]
            for target, (name, categories) in enumerate(zip(wanted.names, wanted.categories, strict=True))
            if name in known and columns.nominal[known[name]] == (categories is not None)
        }

    @classmethod
    def from_bytes(cls, data: bytes) -> NoReturn:
        raise TypeError("an artifact is stored once for all keys, so make this learner from it")

    def forget(self, cut: Cut) -> bool:
        self._codes = {}
        return True

    def _translate(self, matrix: Floats) -> Floats:
        rows = np.full((len(matrix), len(self.artifact.features.names)), np.nan)
        rows[:, list(self._sources)] = matrix[:, list(self._sources.values())]
        for target, source in self._sources.items():
            if self._columns.nominal[source]:
                present = ~np.isnan(rows[:, target])
                codes = rows[present, target].astype(np.intp)
                rows[present, target] = self._recoding(source, target, codes.max(initial=-1) + 1)[codes]
        return rows

    def _recoding(self, source: int, target: int, n_codes: int) -> Floats:
        codes = self._codes.get(source, np.empty(0))
        if len(codes) < n_codes:
            known = {name: code for code, name in enumerate(self.artifact.features.categories[target] or [])}
            names = (self._columns.category(source, code) or "" for code in range(len(codes), n_codes))
            codes = self._codes[source] = np.append(codes, [known.get(name, len(known)) for name in names])
        return codes


class Student(_Trained):
    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        self.fixed_classes = artifact.classes

    def run(self, operations: Operations, explain: bool) -> Answers:
        probabilities = self.artifact.probabilities(self._translate(operations.rows[operations.wants_answer]))
        return Answers(probabilities.argmax(axis=1).astype(float), probabilities)

    def to_bytes(self) -> bytes:
        return b""


class Embedded(_Trained):
    """The embedding's columns come before the raw ones, since columns can only be appended to."""

    def __init__(self, artifact: Artifact, inner: Learner) -> None:
        super().__init__(artifact)
        self.names = [f"embedding[{column}]" for column in range(artifact.width)]
        self._inner = inner

    def reshape(self, columns: Columns, n_classes: int) -> None:
        super().reshape(columns, n_classes)
        width, kept = self.artifact.width, slice(None if self.artifact.keeps_raw else 0)

        def category(column: int, code: float) -> str | None:
            return None if column < width else columns.category(column - width, code)

        widened = Columns(self.names + columns.names[kept], [False] * width + columns.nominal[kept], category)
        self._inner.reshape(widened, n_classes)
        self.record_width = self._inner.record_width

    def forget(self, cut: Cut) -> bool:
        columns = [self.artifact.width + column for column in cut.columns if self.artifact.keeps_raw]
        return super().forget(cut) and self._inner.forget(Cut(columns, cut.classes))

    def embed(self, rows: Floats) -> Floats:
        return self.artifact.transform(self._translate(rows))

    def answer_embedded(self, embedded: Floats) -> Answers:
        """Ask about rows that are embedded already. Any raw columns beside those count as missing."""
        raw = np.full((len(embedded), len(self._columns.names) * self.artifact.keeps_raw), np.nan)
        return answer_only(self._inner, np.hstack((embedded, raw)))

    def run(self, operations: Operations, explain: bool) -> Answers:
        size, pieces = max(1, _CELLS_AT_ONCE // self.artifact.width), []
        for start in range(0, max(1, len(operations.rows)), size):
            part = slice(start, start + size)
            raw = operations.rows[part]
            rows = np.hstack((self.embed(raw), raw)) if self.artifact.keeps_raw else self.embed(raw)
            piece = Operations(rows, operations.targets[part], operations.records, operations.places[part])
            pieces.append(self._inner.run(piece, explain))
        return Answers.joined(pieces)._replace(effects=None)  # Its columns are not the pipeline's.

    def to_bytes(self) -> bytes:
        return self._inner.to_bytes()

    def figures(self) -> dict[str, int]:
        return self._inner.figures()

    def shares(self) -> dict[str, dict[str, float]]:
        return self._inner.shares()

    def describe(self, classes: Sequence[str]) -> Sequence[object] | None:
        return self._inner.describe(classes)
