"""Finds how much each feature moved an answer, by answering the row again without it."""

from collections.abc import Callable

import numpy as np

from thalweg.models.core.learner import PROBE, Answers, Effects, Floats, Operations

_MOST_PROBES = 64  # for a row. In a wider one, they go to the features that have mattered most.
_CELLS_AT_ONCE = 1_000_000


def run_with_probes(
    run: Callable[[Operations, bool], Answers], operations: Operations, importance: Callable[[], Floats]
) -> Answers:
    width = operations.rows.shape[1]
    # The importance must be that of the row's own moment, whatever the batch.
    size = 1 if width > _MOST_PROBES else _CELLS_AT_ONCE // (width + 1) ** 2
    pieces = []
    for start in range(0, max(1, len(operations.rows)), size):
        part = slice(start, start + size)
        rows, targets, places = operations.rows[part], operations.targets[part], operations.places[part]
        is_probed = np.isfinite(rows) & np.isnan(targets)[:, None]
        if width > _MOST_PROBES and is_probed.any():
            is_probed[
                0, np.argsort(np.where(is_probed[0], -importance(), np.inf), kind="stable")[_MOST_PROBES:]
            ] = False
        pieces.append(_probe(run, Operations(rows, targets, operations.records, places), is_probed))
    return Answers.joined(pieces)


def _probe(
    run: Callable[[Operations, bool], Answers], operations: Operations, is_probed: np.ndarray
) -> Answers:
    """A row's probes come just before it, and so meet the state that it meets."""
    sources, columns = np.column_stack([is_probed, np.ones(len(is_probed), bool)]).nonzero()
    is_probe, rows = columns < is_probed.shape[1], operations.rows[sources]
    rows[is_probe, columns[is_probe]] = np.nan
    places = np.where(is_probe, PROBE, operations.places[sources])
    expanded = Operations(rows, operations.targets[sources], operations.records, places)
    found, is_answer = run(expanded, True), expanded.wants_answer
    real, columns = np.flatnonzero(~is_probe[is_answer]), columns[is_answer]
    outputs = found.probabilities if found.intervals is None else found.targets[:, None]
    spans = zip([0, *(real + 1).tolist()], real.tolist(), strict=False)
    return Answers(
        found.targets[real],
        found.probabilities[real],
        None if found.paths is None else [found.paths[place] for place in real.tolist()],
        None if found.intervals is None else found.intervals[real],
        [Effects(columns[first:own], outputs[own] - outputs[first:own]) for first, own in spans],
    )
