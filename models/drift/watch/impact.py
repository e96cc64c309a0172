"""How much a change moves a model's answers to the new rows, from what they are with the change undone."""

from collections.abc import Callable

import numpy as np

from thalweg.models.core.compiled import Floats
from thalweg.models.core.learner import Answers
from thalweg.models.drift.watch.changes import Change, Notice
from thalweg.models.drift.watch.layout import LARGEST

# Answers rows without learning anything.
Ask = Callable[[Floats], Answers]

_ROWS = 256
_ROWS_IF_RECURRING = 32


def find_impact(notice: Notice, ask: Ask | None) -> float:
    """From 0 to 1. Without a model that answers, it is the size of the largest change."""
    rows = notice.rows_after[-(_ROWS_IF_RECURRING if notice.recurring else _ROWS) :]
    if ask is not None and len(rows):
        undone = rows.copy()
        for change in notice.changes:
            _undo(change, notice.rows_before, undone)
        answers = ask(np.vstack((rows, undone)))
        is_answered = np.isfinite(answers.targets.reshape(2, -1)).all(axis=0)
        if is_answered.any():
            return _distance(answers, np.tile(is_answered, 2))
    return max(map(_size, notice.changes))


def _distance(answers: Answers, kept: np.ndarray) -> float:
    if answers.probabilities.shape[1]:
        now, undone = np.split(answers.probabilities[kept], 2)
        return min(1.0, float(np.abs(now - undone).sum(axis=1).mean() / 2))
    now, undone = np.split(answers.targets[kept], 2)
    moved, usual = float(np.abs(now - undone).mean()), float(np.abs(undone - undone.mean()).mean())
    return moved / (moved + usual) if moved else 0.0


def _size(change: Change) -> float:
    if change.kind == "stuck":
        return 1.0
    if change.kind in ("missing", "range", "category"):
        return abs(change.after - change.before)
    return change.severity / (change.severity + 2)


def _undo(change: Change, before: Floats, rows: Floats) -> None:
    """Give the column its earlier distribution, and move each value as little as that allows."""
    cells, earlier = rows[:, change.column], before[:, change.column]
    is_there, known = np.isfinite(cells), earlier[np.isfinite(earlier)]
    if not len(known):
        return
    if change.kind == "missing":
        cells[~is_there] = np.resize(earlier, len(cells))[~is_there]
    elif change.shares:
        lost = [share.code for share in change.shares if share.after < share.before]
        stand_ins = known[np.isin(known, lost)] if np.isin(known, lost).any() else known
        for code, old, new in change.shares:
            places = (cells == code).nonzero()[0]
            surplus = places[: round(len(places) * (1 - old / new))] if new > old else places[:0]
            cells[surplus] = np.resize(stand_ins, len(surplus))
    elif change.kind == "range" and change.value is not None:
        cells[cells == change.value] = np.resize(known, np.count_nonzero(cells == change.value))
    elif change.kind == "relation":
        _copy_from_nearest(change, before, rows)
    elif change.kind == "stuck" or change.mean_before is None:
        cells[is_there] = np.resize(known, np.count_nonzero(is_there))
    else:
        order = is_there.nonzero()[0][np.argsort(cells[is_there], kind="stable")]
        cells[order] = np.sort(known)[(2 * np.arange(len(order)) + 1) * len(known) // (2 * len(order) or 1)]


def _copy_from_nearest(change: Change, before: Floats, rows: Floats) -> None:
    """From the earlier row that is most alike in the partner, or else in the first of the other columns."""
    others = [column for column in range(min(rows.shape[1], 64)) if column != change.column]
    distances = np.zeros((len(rows), len(before)))
    for column in others if change.partner is None else [change.partner]:
        gaps = np.abs(
            np.subtract.outer(*(np.clip(it[:, column], -LARGEST, LARGEST) for it in (rows, before)))
        )
        typical = np.nan_to_num(gaps).mean()
        distances += np.nan_to_num(gaps / typical, nan=1.0) if typical else 0.0
    rows[:, change.column] = before[distances.argmin(axis=1), change.column]
