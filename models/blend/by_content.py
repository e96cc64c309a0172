"""Drives a blend from Python, where a label comes with its row and no id."""

from collections import OrderedDict, deque
from typing import Self

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from thalweg.models.blend.learner import BlendLearner
from thalweg.models.core.learner import PROBE, Answers, Floats, Operations
from thalweg.models.core.vocabulary import stack_rows

_MOST_WAITING_BYTES = 64_000_000
_ENTRY_BYTES = 1000  # what Python spends on a waiting row


class Served(msgspec.Struct, array_like=True, gc=False):
    labels: int  # that had been learned
    record: bytes
    answer: bytes  # the target, and then the probabilities or the interval


class ByContent:
    """A label goes with the oldest answer for an equal row. A row that has none is answered first.

    An answer moves the blend's context. So that asking twice does no harm, an equal row gets the same answer
    until another label has been learned.
    """

    def __init__(self, learner: BlendLearner, waiting: dict[int, list[Served]] | None = None) -> None:
        self.learner = learner
        self._waiting = OrderedDict((key, deque(served)) for key, served in (waiting or {}).items())
        self._count = sum(map(len, self._waiting.values()))

    def answer(self, rows: Floats) -> Floats:
        """Each row's target, and then its probabilities or its interval."""
        keys, labels = _keys(rows), self.learner.labels
        new: dict[int, int] = {}
        for place, key in enumerate(keys):
            if key not in self._waiting or self._waiting[key][-1].labels != labels:
                new.setdefault(key, place)
        records = np.full((len(new), self.learner.record_width), np.nan)
        asked = Operations(rows[list(new.values())], np.full(len(new), np.nan), records, np.arange(len(new)))
        answers = _as_matrix(self.learner.run(asked, explain=False))
        for key, record, answer in zip(new, records, answers, strict=True):
            self._waiting.setdefault(key, deque()).append(Served(labels, record.tobytes(), answer.tobytes()))
        found = stack_rows([self._waiting[key][-1].answer for key in keys], answers.shape[1])
        self._count += len(new)
        while self._count * (_ENTRY_BYTES + records.shape[1] * 8) > _MOST_WAITING_BYTES:
            self._take(next(iter(self._waiting)))
        return found

    def explain(self, row: Floats) -> Answers:
        """It leaves no trace."""
        return self.learner.run(_probes(row), explain=True)

    def probe(self, rows: Floats) -> Floats:
        """Like `answer`, but it leaves no trace."""
        return _as_matrix(self.learner.run(_probes(rows), explain=False))

    def learn(self, rows: Floats, targets: Floats, answer_all: bool) -> Floats:
        """With `answer_all`, return for each row what `answer` would have just before it was learned."""
        kept = [b""] * len(rows) if answer_all or not self._waiting else list(map(self._take, _keys(rows)))
        places = np.arange(len(rows)).repeat([1 if record else 2 for record in kept])
        is_label = np.diff(places, append=len(rows)) > 0
        records = stack_rows(kept, self.learner.record_width)
        operations = Operations(rows[places], np.where(is_label, targets[places], np.nan), records, places)
        return _as_matrix(self.learner.run(operations, explain=False))

    def save(self) -> tuple[bytes, dict[int, list[Served]]]:
        return self.learner.to_bytes(), {key: list(served) for key, served in self._waiting.items()}

    @classmethod
    def restore(cls, kind: type[BlendLearner], saved: tuple[bytes, dict[int, list[Served]]]) -> Self:
        return cls(kind.from_bytes(saved[0]), saved[1])

    def _take(self, key: int) -> bytes:
        if key not in self._waiting:
            return b""
        served = self._waiting[key].popleft()
        self._count -= 1
        if not self._waiting[key]:
            del self._waiting[key]
        return served.record


def _probes(rows: Floats) -> Operations:
    return Operations(rows, np.full(len(rows), np.nan), np.empty((0, 0)), np.full(len(rows), PROBE))


def _keys(rows: Floats) -> list[int]:
    """A row stays the same when features that it lacks are added."""
    is_present = np.isfinite(rows)
    return [
        xxh3_64_intdigest(present.nonzero()[0].tobytes() + row[present].tobytes())
        for row, present in zip(rows, is_present, strict=True)
    ]


def _as_matrix(answers: Answers) -> Floats:
    return np.column_stack(
        [answers.targets, answers.probabilities if answers.intervals is None else answers.intervals]
    )
