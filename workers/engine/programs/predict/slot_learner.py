"""The learner that one key has in one slot, with the records that it keeps on waiting rows."""

from collections.abc import Callable, Sequence
from typing import NoReturn, Self

import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Learner, Operations
from thalweg.models.core.state import UnknownModelError
from thalweg.models.core.vocabulary import stack_rows
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.learners import Embedded, Student
from thalweg.models.external.learners import Expert, Uploaded
from thalweg.models.registry import learners_for
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.key_model import Batch
from thalweg.workers.engine.learning.saved_models import Learned
from thalweg.workers.engine.programs.predict.deciding import Flagging
from thalweg.workers.engine.programs.predict.slots import Design

# Each is called when the learner has answered that many rows and one more, before it goes on.
Pauses = Sequence[tuple[int, Callable[[], None]]]

_NO_RECORDS, _NO_PLACES = np.empty((0, 0)), np.empty(0, np.intp)


class SlotLearner:
    __slots__ = ("flagging", "labels", "learner", "number", "weight")

    def __init__(self, number: int, learner: Learner, labels: int, flagging: Flagging | None) -> None:
        self.number = number
        self.learner = learner
        self.labels = labels  # that it has learned
        self.flagging = flagging
        self.weight: float | None = None  # beside the shared model, once both have answered

    def run(self, batch: Batch, explain: bool, pauses: Pauses = ()) -> Answers:
        self.labels += len(batch.labelled)
        if not self.learner.record_width:
            return self._run(
                Operations(batch.matrix, batch.targets, _NO_RECORDS, _NO_PLACES), explain, pauses
            )
        # A row that is both answered and learned in this batch has one record for the two.
        distinct = {id(row): row for row in batch.rows}
        place_of = {identity: place for place, identity in enumerate(distinct)}
        places = np.array([place_of[id(row)] for row in batch.rows], np.intp)
        records = stack_rows(list(map(self._record, distinct.values())), self.learner.record_width)
        answers = self._run(Operations(batch.matrix, batch.targets, records, places), explain, pauses)
        for row, record in zip(batch.observed, records[places[batch.is_observed]], strict=True):
            row.records = (row.records or {}) | {self.number: record.tobytes()}
        return answers

    def save(self, key: str | None) -> Learned:
        flagging = self.flagging.save() if self.flagging else None
        return Learned(key, self.labels, self.learner.to_bytes(), flagging=flagging, weight=self.weight)

    def _run(self, operations: Operations, explain: bool, pauses: Pauses) -> Answers:
        if not pauses:
            return self.learner.run(operations, explain)
        rows, targets, records, places = operations
        ends, pieces, start = operations.wants_answer.nonzero()[0] + 1, [], 0
        for stop, act in [*((ends[answered], act) for answered, act in pauses), (len(rows), None)]:
            if stop > start:
                piece = Operations(rows[start:stop], targets[start:stop], records, places[start:stop])
                pieces.append(self.learner.run(piece, explain))
            if act is not None:
                act()
            start = stop
        return Answers.joined([piece for piece in pieces if len(piece.targets)])

    def _record(self, row: Row) -> bytes:
        return (row.records or {}).get(self.number, b"")[: 8 * self.learner.record_width]


class _Absent(Learner):
    """What `model = "none"` has in its slot, so that an embedding can still serve its detector."""

    def reshape(self, columns: Columns, n_classes: int) -> None:
        pass

    def run(self, operations: Operations, explain: bool) -> NoReturn:
        raise TypeError('model = "none" answers nothing')

    def forget(self, cut: Cut) -> bool:
        return True

    def to_bytes(self) -> bytes:
        return b""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls()


def make_learner(
    design: Design, artifact: Artifact | Expert | None, settings: EngineSettings, data: bytes | None
) -> Learner:
    if isinstance(artifact, Expert):
        return Uploaded(artifact)
    if artifact is not None and artifact.kind == "student":
        return Student(artifact)
    kind = _Absent if design.model == "none" else learners_for(design.task).get(design.model)
    if kind is None:
        raise UnknownModelError(f"this Thalweg has no model {design.model!r}: use the version that saved it")
    if data:
        learner = kind.from_bytes(data)
    else:
        of_pipeline = {"seed": settings.seed}
        if settings.max_model_megabytes is not None:
            of_pipeline["max_bytes"] = settings.max_model_megabytes * 2**20
        defaults = {name: of_pipeline.get(name, value) for name, value in kind.defaults.items()}
        learner = kind(**defaults | design.params)
    return learner if artifact is None else Embedded(artifact, learner)
