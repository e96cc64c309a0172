"""The four trees as learners for a pipeline."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Learner, Operations
from thalweg.models.trees import export
from thalweg.models.trees.forgetting import saved_without
from thalweg.models.trees.learner import TreeLearner, compile_kernels
from thalweg.models.trees.settings import Kind, TreeSettings, defaults_of


class Tree(Learner):
    kind: ClassVar[Kind]

    def __init__(self, **parameters: Any) -> None:
        self.inner = TreeLearner(_settings(self.kind, parameters))

    def reshape(self, columns: Columns, n_classes: int) -> None:
        self._columns = columns
        self.inner.reshape(columns.nominal, n_classes)

    def run(self, operations: Operations, explain: bool) -> Answers:
        classes = np.fmax(operations.targets, -1).astype(np.int32)  # The tree takes -1 for NaN.
        found = self.inner.run(operations.rows, classes, explain=explain)
        paths = None
        if found.paths is not None:
            paths = [[export.name_step(step, self._columns) for step in path] for path in found.paths]
        return Answers(np.where(found.classes < 0, np.nan, found.classes), found.probabilities, paths)

    def forget(self, cut: Cut) -> bool:
        if data := saved_without(self.inner.model, self.inner.settings, cut):
            self.inner = TreeLearner.from_bytes(data)
        return data is not None

    def to_bytes(self) -> bytes:
        return self.inner.to_bytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        learner = cls.__new__(cls)
        learner.inner = TreeLearner.from_bytes(data)
        return learner

    @classmethod
    def compile_kernels(cls) -> None:
        compile_kernels()

    def figures(self) -> dict[str, int]:
        tree = self.inner
        return {"nodes": tree.n_nodes, "restructurings": tree.n_restructurings, "tree_bytes": tree.nbytes}

    def describe(self, classes: Sequence[str]) -> list[export.Node]:
        return export.describe(self.inner, self._columns, classes)


_shared_settings = lru_cache(maxsize=64, typed=True)(TreeSettings)


def _settings(kind: Kind, parameters: dict[str, Any]) -> TreeSettings:
    """The trees of many keys are spared checking the same ones. A list or a table is refused anyway."""
    is_plain = all(isinstance(value, str | int | float) for value in parameters.values())
    return (_shared_settings if is_plain else TreeSettings)(kind=kind, **parameters)


def tree_learner(kind: Kind) -> type[Tree]:
    return type(kind, (Tree,), {"kind": kind, "defaults": defaults_of(kind)})
