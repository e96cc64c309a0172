"""The kernels that Python calls on a model's block of bytes, apart from `step_case`."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition.kernels import bayes
from thalweg.models.acquisition.kernels.layout import NONE, entry, view_case, view_model
from thalweg.models.acquisition.kernels.questions import step_case
from thalweg.models.acquisition.kernels.views import view
from thalweg.models.core.compiled import Floats

# In a table, a value that has no code yet.
NOVEL = -np.inf
_NO_STREAM = cast(int, np.int64(NONE))  # numba would compile the callee once more for a plain constant


@entry
def learn_row(model_block: bytearray, row: bytes, label: int) -> None:
    bayes.learn(view_model(model_block), view(row, 0, np.float64, (len(row) // 8,)), label)


@entry
def predict_row(model_block: bytearray, row: bytes) -> int:
    return bayes.posterior(view_model(model_block), view(row, 0, np.float64, (len(row) // 8,)))


@entry
def forget(model_block: bytearray, labels_kept: float) -> None:
    model = view_model(model_block)
    labels = bayes.remembered(model)
    if labels > labels_kept:
        bayes.fade(model, labels_kept / labels)


@entry
def case_is_sound(case_block: bytearray, column: int) -> bool:
    """Whether all that the kernels use as an index is in range, in a case whose arrays have their sizes."""
    case = view_case(case_block)
    n_alive = case.head["n_alive"]
    if not (0 <= n_alive <= len(case.weights) and 0 <= column < len(case.slots)):
        return False
    sound: bool = case.head["asking"] == column
    for index in range(len(case.slots)):
        slot = case.slots[index]
        sound &= slot["size"] >= 2 and 0 <= slot["first"] <= len(case.theta) - slot["size"]
        for alive in range(n_alive):
            sound &= case.hypotheses[alive, index] < slot["size"] and 0 <= case.decisions[alive] < len(
                case.belief
            )
    return sound


@entry
def play_rows(
    model_block: bytearray,
    case_block: bytearray,
    rows: Floats,
    offered: NDArray[np.bool_],
    labels: NDArray[np.int64],
    first_stream: int,
    decided: NDArray[np.int32],
    costs: NDArray[np.int64],
    asked: NDArray[np.bool_],
) -> int:
    """Decide each row by buying from it, then learn its label. Return how many rows were done.

    It stops, with the model untouched by that row, at a class that it lacks or on buying a NOVEL value.
    """
    model = view_model(model_block)
    case = view_case(case_block)
    values = case.values
    for row in range(len(rows)):
        if not 0 <= labels[row] < len(model.belief):
            return row
        for index in range(len(values)):
            values[index] = np.nan if offered[index] else np.inf
        column, result = step_case(model_block, case_block, np.nan, first_stream + row)
        while column != NONE:
            if rows[row, column] == NOVEL:
                return row
            column, result = step_case(model_block, case_block, rows[row, column], _NO_STREAM)
        decided[row], costs[row] = result, case.head["spent"]
        for index in range(len(values)):
            values[index] = values[index] if offered[index] else np.nan
            asked[row, index] = not math.isnan(values[index])
        bayes.learn(model, values, labels[row])
    return len(rows)
