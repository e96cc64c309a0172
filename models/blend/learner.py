"""The blend as a learner: its tree and the user's model answer a batch first, and then the kernel."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from thalweg.models.blend import growth, inputs, layout, mixer, stream
from thalweg.models.blend.forgetting.whole import without
from thalweg.models.blend.reasons import run_with_probes
from thalweg.models.blend.settings import BlendSettings
from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Floats, Learner, Operations
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.trees import export
from thalweg.models.trees.learners import Tree, tree_learner
from thalweg.models.trees.settings import defaults_of

_FORMAT = 1
_OWN_DEFAULTS = msgspec.structs.asdict(BlendSettings())
_FOR_REGRESSION = ("statistic", "coverage")
_PlasticA = tree_learner("plastic-a")


class _Saved(msgspec.Struct):
    settings: BlendSettings
    size: layout.Size


class BlendLearner(Learner):
    """Besides its own parameters, it takes those of the tree."""

    defaults: ClassVar[dict[str, Any]] = defaults_of("plastic-a") | {
        name: value for name, value in _OWN_DEFAULTS.items() if name not in _FOR_REGRESSION
    }
    takes_expert = True
    is_regression: ClassVar[bool] = False
    _kind: ClassVar[str] = "blend"

    def __init__(self, **parameters: Any) -> None:
        own = {name: parameters.pop(name) for name in _OWN_DEFAULTS if name in parameters}
        settings, tree = BlendSettings(**own), None
        if not self.is_regression:
            tree = _PlasticA(**parameters, max_bytes=int(layout.TREE_SHARE * settings.max_bytes))
        self._start(settings, growth.empty(settings, self.is_regression), tree)
        self._reset_weights(has_expert=False)

    def _start(self, settings: BlendSettings, arrays: layout.Arrays, tree: Tree | None) -> None:
        self.settings, self.tree = settings, tree
        self._arrays, self._state = arrays, layout.as_state(arrays)
        self._expert: Callable[[Floats], Floats] | None = None

    @property
    def labels(self) -> int:
        return int(self._arrays["head"]["labels"][0])

    @property
    def _has_expert(self) -> bool:
        return bool(self._arrays["mixer head"]["has_yours"][0])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values()) + (
            self.tree.inner.nbytes if self.tree else 0
        )

    def reshape(self, columns: Columns, n_classes: int) -> None:
        self.expect(columns, n_classes)
        if n_classes > layout.size_of(self._arrays).outputs:
            self._grow(np.empty(0), False, n_classes)

    def expect(self, columns: Columns, n_classes: int) -> None:
        """Like `reshape`, but a class counts only from its first label."""
        self._columns, self._n_outputs = columns, max(n_classes, 1)
        self._n_classes = n_classes
        singles = stream.RECORD_HEAD + growth.most_inputs(self.settings, columns.nominal, self._n_outputs)
        singles += mixer.KEPT_FOR_OUTPUT * min(self._n_outputs, mixer.KEPT_CLASSES)
        self.record_width = (singles + 1) // 2
        if self.tree is not None:
            self.tree.reshape(columns, n_classes)

    def consult(self, expert: Callable[[Floats], Floats] | None) -> None:
        self._expert = expert
        if self._has_expert != (expert is not None):
            self._reset_weights(expert is not None)

    def run(self, operations: Operations, explain: bool) -> Answers:
        if explain:
            return run_with_probes(self._run, operations, self._column_gains)
        return self._run(operations, False)

    def forget(self, cut: Cut) -> bool:
        arrays = without(self._arrays, self.settings, cut) if self.labels else None
        if arrays is None or (self.tree is not None and not self.tree.forget(cut)):
            return False
        self._arrays, self._state = arrays, layout.as_state(arrays)
        return True

    def to_bytes(self) -> bytes:
        tree = np.frombuffer(self.tree.to_bytes() if self.tree else b"", np.uint8)
        saved = _Saved(self.settings, layout.size_of(self._arrays))
        return pack_state(self._kind, _FORMAT, saved, layout.as_bytes(self._arrays) | {"tree": tree})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved, arrays = unpack_state(data, cls._kind, _FORMAT, _Saved)
        tree = (
            None
            if cls.is_regression
            else _PlasticA.from_bytes(arrays.take("tree", np.uint8, (None,)).tobytes())
        )
        learner = cls.__new__(cls)
        learner._start(
            saved.settings,
            layout.load(arrays, saved.settings, saved.size, cls.is_regression),
            tree,
        )
        return learner

    @classmethod
    def compile_kernels(cls) -> None:
        _PlasticA.compile_kernels()
        learner = cls()
        learner.reshape(Columns([], [], lambda column, code: None), 0)
        learner.run(Operations(np.empty((0, 0)), np.empty(0), np.empty((0, 0)), np.empty(0, np.intp)), False)

    def figures(self) -> dict[str, int]:
        own = {"model_bytes": self.nbytes, "rows_kept": int(self._arrays["rings"]["filled"].sum())}
        return (self.tree.figures() if self.tree else {}) | own

    def shares(self) -> dict[str, dict[str, float]]:
        weights = dict(zip(mixer.EXPERTS, self._arrays["mix"].tolist(), strict=True))
        is_boosted = self._arrays["mixer head"]["has_boosted"][0]
        optional = {
            mixer.TREE: not self.is_regression,
            mixer.BOOSTED: is_boosted,
            mixer.YOURS: self._has_expert,
        }
        absent = [mixer.EXPERTS[expert] for expert, is_there in optional.items() if not is_there]
        gains = self._column_gains()
        importance = zip(self._columns.names, (gains / (gains.sum() or 1)).tolist(), strict=True)
        return {
            "experts": {name: weight for name, weight in weights.items() if name not in absent},
            "importance": {name: share for name, share in importance if share},
        }

    def describe(self, classes: Sequence[str]) -> list[export.Node] | None:
        return self.tree.describe(classes) if self.tree else None

    def _reset_weights(self, has_expert: bool) -> None:
        """With the user's model, the blend starts as that model, and departs from it only as labels bid."""
        weights = np.ones(len(mixer.EXPERTS)) * (not has_expert)
        weights[mixer.TREE] *= not self.is_regression
        weights[mixer.BOOSTED], weights[mixer.YOURS] = 0, has_expert
        self._arrays["mix"][:] = weights / weights.sum()
        self._arrays["mixer head"][0] = 0, 0, has_expert, False

    def _column_gains(self) -> Floats:
        specs = self._arrays["inputs"]
        gains = self._arrays["gains"] * (specs["kind"] < inputs.LATEST_LABELS)
        n_columns = len(self._columns.names)
        return np.bincount(specs["column"], gains, n_columns)[:n_columns].astype(np.float64)

    def _grow(self, row: Floats, is_labelled: bool, n_outputs: int) -> None:
        nominal = self._columns.nominal
        self._arrays = growth.grown(self._arrays, self.settings, nominal, row, is_labelled, n_outputs)
        self._state = layout.as_state(self._arrays)

    def _run(self, operations: Operations, with_paths: bool) -> Answers:
        rows, targets = (np.require(part, np.float64, ("C", "W")) for part in operations[:2])
        wants_answer = np.isnan(targets)
        others = np.full((int(wants_answer.sum()), 2, self._n_outputs), np.nan)
        paths = None
        if self.tree is not None:
            by_tree = self.tree.run(operations, with_paths)
            has_answer, paths = ~np.isnan(by_tree.targets), by_tree.paths
            others[has_answer, 0, : self._n_classes] = by_tree.probabilities[has_answer]
        if self._expert is not None and len(others):
            found = self._expert(rows[wants_answer])
            others[:, 1] = np.where(np.isfinite(found), found, np.nan)
        answers = np.full((len(others), 3), np.nan) if self.is_regression else np.zeros(others.shape[::2])
        records = (
            operations.records.view(np.float32) if operations.records.size else np.zeros((1, 0), np.float32)
        )
        batch = stream.Batch(
            rows, targets, records, np.require(operations.places, np.intp, ("C", "W")), others, answers
        )
        at, answered = stream.run_rows(self._state, batch, 0, 0)
        while at < len(rows):
            is_class = not (wants_answer[at] or self.is_regression)
            self._grow(rows[at], not wants_answer[at], int(targets[at]) + 1 if is_class else 1)
            at, answered = stream.run_rows(self._state, batch, at, answered)
        if self.is_regression:
            return Answers(answers[:, 0], answers[:, :0], intervals=answers[:, 1:])
        classes = np.where(answers.any(axis=1), answers.argmax(axis=1), np.nan)
        return Answers(classes, answers[:, : self._n_classes], paths)


class BlendRegressorLearner(BlendLearner):
    """It has no PLASTIC tree, which only tells classes apart."""

    defaults: ClassVar[dict[str, Any]] = _OWN_DEFAULTS
    is_regression = True
    _kind = "blend regressor"
