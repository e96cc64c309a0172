"""A whole learner in one module, with its one registration. Run as a program, it is `thalweg` with it."""

import msgspec
import numpy as np

from thalweg.models.core.learner import Answers, Learner
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.registry import LEARNERS


class _Saved(msgspec.Struct):
    step: float
    labels: int
    surprises: int


class NearestMean(Learner):
    """Answers with the class whose mean is nearest. A row that it had answered wrongly moves a mean twice."""

    defaults = {"step": 0.05}
    record_width = 1

    def __init__(self, step):
        if type(step) is not float or not 0 < step <= 0.5:
            raise ValueError(f"step must be above 0 and at most 0.5, not {step!r}")
        self._saved = _Saved(step, 0, 0)
        self._means = np.empty((0, 0))

    def reshape(self, columns, n_classes):
        new = (0, n_classes - self._means.shape[0]), (0, len(columns.names) - self._means.shape[1])
        self._means = np.pad(self._means, new, constant_values=np.nan)

    def run(self, operations, explain):
        targets, probabilities = [], []
        rows = np.where(np.abs(operations.rows) < 1e100, operations.rows, np.nan)
        for row, target, place in zip(rows, operations.targets, operations.places, strict=True):
            if np.isnan(target):
                weights = 1 / (1e-9 + np.nansum((self._means - row) ** 2, axis=1))
                targets.append(weights.argmax() if self._saved.labels else np.nan)
                probabilities.append(weights / weights.sum())
                operations.records[place] = targets[-1]
            else:
                self._learn(row, int(target), served=operations.records[place, 0])
        return Answers(np.array(targets, float), np.reshape(probabilities, (len(targets), len(self._means))))

    def _learn(self, row, target, served):
        surprised = bool(served >= 0 and served != target)
        mean = self._means[target]
        moved = mean + (1 + surprised) * self._saved.step * (row - mean)
        mean[:] = np.where(np.isnan(mean), row, np.where(np.isnan(row), mean, moved))
        self._saved.labels += 1
        self._saved.surprises += surprised

    def figures(self):
        return {"surprises": self._saved.surprises}

    def to_bytes(self):
        return pack_state("nearest mean", 1, self._saved, {"means": self._means})

    @classmethod
    def from_bytes(cls, data):
        saved, arrays = unpack_state(data, "nearest mean", 1, _Saved)
        learner = cls(saved.step)
        learner._saved, learner._means = saved, arrays.take("means", np.float64, (None, None))
        return learner


class Advised(NearestMean):
    """Gives the mean of its own probabilities and the expert's."""

    takes_expert = True
    _expert = None

    def consult(self, expert):
        self._expert = expert

    def run(self, operations, explain):
        own = super().run(operations, explain)
        if self._expert is None:
            return own
        mixed = (own.probabilities + self._expert(operations.rows[operations.wants_answer])) / 2
        return Answers(mixed.argmax(axis=1).astype(float), mixed)


LEARNERS["nearest-mean"] = NearestMean
LEARNERS["advised"] = Advised

if __name__ == "__main__":
    from thalweg.cli.main import main

    main()
