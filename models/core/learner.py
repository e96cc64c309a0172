"""What a pipeline needs of a model that learns from labels. `models/registry.py` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.vocabulary import FeatureSpace

Floats = NDArray[np.float64]
Operator = Literal["<=", ">", "==", "!="]

PROBE = -1  # the place of a row that is no part of the stream: answering it must change nothing
_REASONS = 5


class Columns(NamedTuple):
    """The features that a learner's rows hold. A nominal column holds codes, counted from 0."""

    names: list[str]
    nominal: list[bool]
    category: Callable[[int, float], str | None]  # the text of a column's code, if it has one

    @classmethod
    def of(cls, features: FeatureSpace) -> "Columns":
        return cls(features.names.copy(), features.nominal.copy(), features.category)


class Operations(NamedTuple):
    """Rows to answer and rows to learn, interleaved in the order of the stream.

    A row that is answered may be learned later in the same batch. So operation `i` has its record at
    `records[places[i]]`: the learner writes it when it answers, and reads it when it learns. NaN stands
    for whatever it has not written, as for a row that another model answered, or a record that was shorter.
    """

    rows: Floats  # NaN and infinity are missing values
    targets: Floats  # NaN asks for an answer; anything else is the class number, or the number, to learn
    records: Floats
    places: NDArray[np.intp]

    @property
    def wants_answer(self) -> NDArray[np.bool_]:
        return np.isnan(self.targets)


class Effects(NamedTuple):
    """For some columns of a row, how much lower each probability, or the value, would be without it."""

    columns: NDArray[np.intp]
    changes: Floats

    def strongest(
        self, output: int, row: Floats, names: Columns
    ) -> list[tuple[str, float | str | None, float]]:
        """The largest changes of one output, each after its feature and the feature's value."""
        changes = self.changes[:, output]
        places = np.argsort(-np.abs(changes), kind="stable")[:_REASONS]
        found = zip(self.columns[places].tolist(), changes[places].tolist(), strict=True)
        return [
            (names.names[at], names.category(at, row[at]) if names.nominal[at] else float(row[at]), change)
            for at, change in found
            if abs(change) > 0
        ]


class Answers(NamedTuple):
    """One entry for each row that was answered, in order."""

    targets: Floats  # the class numbers or the values; NaN while nothing has been learned
    probabilities: Floats  # A regression has no columns here.
    paths: Sequence[Sequence[tuple[str, Operator, float | str, bool]]] | None = None  # see `PathStep`
    intervals: Floats | None = None  # of a regression: the lower ends in one column, the upper in the other
    effects: Sequence[Effects] | None = None  # if it was asked to explain, and can

    @classmethod
    def joined(cls, pieces: Sequence["Answers"]) -> "Answers":
        def join(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], np.ndarray):
                return np.concatenate(parts)
            return None if parts[0] is None else [item for part in parts for item in part]

        return cls(*map(join, zip(*pieces, strict=True)))


class Learner(ABC):
    """Its answers depend on the order of the operations alone, and never on batches or restores.

    The constructor takes the keys of `defaults`, and raises a `ValueError` that begins with the name of a
    wrong one. Those named `seed` and `max_bytes` default to the pipeline's settings.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    takes_expert: ClassVar[bool] = False  # whether it has `consult`
    record_width = 0  # how many numbers to keep with a waiting row; `reshape` may raise it
    fixed_classes: Sequence[str] | None = None  # of a trained model that learns nothing, and answers in these

    @abstractmethod
    def reshape(self, columns: Columns, n_classes: int) -> None:
        """Columns and classes are only ever appended. It is also called after a start, a restore or a cut.

        A regression has no classes.
        """

    @abstractmethod
    def run(self, operations: Operations, explain: bool) -> Answers:
        """It must leave the rows and the targets as they are."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @classmethod
    @abstractmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, parameters and all, or raise a `StateError`."""

    @classmethod  # noqa: B027
    def compile_kernels(cls) -> None:
        """Compile all that it can call, so that no row waits for the compiler."""

    def consult(self, expert: Callable[[Floats], Floats] | None) -> None:
        """Take the user's own model as one more expert, or stop. It is not saved: call this after a restore.

        Given rows, it returns a probability for each of the present classes, or one column of values.
        A row on which the model fails has NaN throughout.
        """
        raise NotImplementedError

    def forget(self, cut: Cut) -> bool:
        """Take out columns and classes, or return False to be replaced by a new learner.

        It may come straight after `from_bytes`. The rows that are waiting lose their records.
        """
        return False

    def figures(self) -> dict[str, int]:
        """Sizes and counts for `thalweg model show`, which sums them over the keys."""
        return {}

    def shares(self) -> dict[str, dict[str, float]]:
        """The weights of its `experts` and the `importance` of its features, if it has such."""
        return {}

    def describe(self, classes: Sequence[str]) -> Sequence[Any] | None:
        """The nodes of its tree, as `trees.export.describe` gives them, if it has one."""
        return None


def answer_only(learner: Learner, rows: Floats) -> Answers:
    """Ask about rows that are no part of the stream. It leaves the learner as it was."""
    targets, places = np.full(len(rows), np.nan), np.full(len(rows), PROBE, np.intp)
    return learner.run(Operations(rows, targets, np.full((1, learner.record_width), np.nan), places), False)
