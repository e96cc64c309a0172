"""A whole regressor in one module, with its registration, and a stream that it can learn."""

import math
import random

import msgspec
import numpy as np

from thalweg.models.core.learner import Answers, Learner
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.registry import REGRESSORS

_CELLS = 10


class _Saved(msgspec.Struct):
    step: float
    statistic: str
    means: dict[int, float] = {}
    latest: float | None = None
    error: float = 0.0
    errors: int = 0


class CellMeans(Learner):
    """Answers with a moving mean for each tenth of the first feature, and an interval from its errors."""

    defaults = {"step": 0.05, "statistic": "mean"}
    record_width = 1

    def __init__(self, step, statistic):
        if type(step) is not float or not 0 < step <= 1:
            raise ValueError(f"step must be above 0 and at most 1, not {step!r}")
        if statistic not in ("mean", "median"):  # It only chooses how challengers are judged.
            raise ValueError(f"statistic must be mean or median, not {statistic!r}")
        self._saved = _Saved(step, statistic)

    def reshape(self, columns, n_classes):
        assert n_classes == 0

    def run(self, operations, explain):
        saved, answers = self._saved, []
        for row, target, place in zip(
            operations.rows.tolist(), operations.targets.tolist(), operations.places, strict=True
        ):
            cell = int(row[0] * _CELLS) if row and 0 <= row[0] < 1 else -1
            if math.isnan(target):
                value = saved.means.get(cell, math.nan if saved.latest is None else saved.latest)
                answers.append((value, value - 2.06 * saved.error, value + 2.06 * saved.error))
                operations.records[place] = value
                continue
            mean = saved.means.get(cell, target)
            saved.means[cell], saved.latest = mean + saved.step * (target - mean), target
            if not math.isnan(served := float(operations.records[place, 0])):
                saved.errors = min(saved.errors + 1, 200)
                saved.error += (abs(served - target) - saved.error) / saved.errors
        columns = np.reshape(answers, (-1, 3))
        return Answers(columns[:, 0], np.empty((len(answers), 0)), intervals=columns[:, 1:])

    def to_bytes(self):
        return pack_state("cell means", 1, self._saved)

    @classmethod
    def from_bytes(cls, data):
        saved, _ = unpack_state(data, "cell means", 1, _Saved)
        learner = cls(saved.step, saved.statistic)
        learner._saved = saved
        return learner


def sloping_rows(count, seed=0, noise=1.0):
    """Rows with `a` and `b` uniform on [0, 1], each with the label 10 a plus normal noise."""
    generator = random.Random(seed)
    rows = [{"a": generator.random(), "b": generator.random()} for _ in range(count)]
    return [(row, 10 * row["a"] + generator.gauss(0, noise)) for row in rows]


REGRESSORS["cell-means"] = CellMeans

if __name__ == "__main__":
    from thalweg.cli.main import main

    main()
