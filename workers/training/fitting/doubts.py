"""Reasons not to take a job's test scores at face value."""

import math

import numpy as np

from thalweg.workers.training.fitting.result import Outcome, Score
from thalweg.workers.training.rows.examples import Split

# In standard errors. The winner on the validation rows has had luck there, so 2 would be too eager.
_CLEAR_FALL = 2.5


def find_doubts(split: Split, given: int, outcome: Outcome, plain_test: Score) -> list[str]:
    doubts, validation, test = [], outcome.validation.accuracy, outcome.test.accuracy
    if split.n_rows < given:
        reason = "to bound memory, only the latest"
        if split.training.moments is not None:
            reason = "to bound memory, or to fit on no label that comes after the test begins, only"
        doubts.append(f"{reason} {split.n_rows:,} of {given:,} rows were used")
    if unseen := np.count_nonzero(~np.isin(split.test.labels, split.training.labels)):
        doubts.append(
            f"{unseen:,} of the {len(split.test):,} test rows have a class that no training row has"
        )
    if outcome.test.loss > plain_test.loss:
        losses = f"{plain_test.loss:.3f} against {outcome.test.loss:.3f}"
        doubts.append(f"the plain tree won on the test rows, with a log loss of {losses}")
    is_rare = split.test.labels != np.bincount(split.training.labels).argmax()
    if is_rare.any() and not outcome.test.hits[is_rare].any():
        doubts.append(
            f"its likeliest class is right for none of the {is_rare.sum():,} test rows outside the commonest "
            "class, so it needs a [decision] in the configuration to find any"
        )
    both = (validation + test) / 2
    if validation - test > _CLEAR_FALL * math.sqrt(2 * both * (1 - both) / len(split.test)):
        doubts.append(
            f"accuracy fell from {validation:.1%} on the validation rows to {test:.1%} on the test rows, "
            "so the last rows differ from those before them"
        )
    return doubts
