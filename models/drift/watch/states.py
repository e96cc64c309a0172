"""Remembers the levels and spreads that a numeric column has had, as a few spans of each."""

import math
from typing import Any

from thalweg.models.core.compiled import Floats, Records, entry, inner
from thalweg.models.drift.watch.layout import (
    BLOCK,
    NOISE,
    OF_LEVEL,
    OF_SPREAD,
    SPANS,
    STRETCH,
    STRETCHES,
)
from thalweg.models.drift.watch.sums import LARGEST_STEP, RAW_TOTAL, STEP_TOTAL, VALUES, of_stretch

_PER_BLOCK = BLOCK // STRETCH
_DOUBT = 2.5  # standard errors of a stretch's figure that are put down to chance


@inner
def _distance(column: Any, kind: int, figure: float) -> tuple[float, int]:
    """To the nearest span, and which that is."""
    least, nearest = math.inf, 0
    for span in range(column.n_spans[kind]):
        distance = max(column.spans[kind, span, 0] - figure, figure - column.spans[kind, span, 1], 0.0)
        if distance < least:
            least, nearest = distance, span
    return least, nearest


@inner
def _remember(column: Any, kind: int, figure: float, doubt: float) -> None:
    distance, nearest = _distance(column, kind, figure)
    if not distance > doubt:
        return
    spans, count = column.spans[kind], column.n_spans[kind]
    if distance < 2 * doubt:
        spans[nearest, 0] = min(spans[nearest, 0], figure + doubt)
        spans[nearest, 1] = max(spans[nearest, 1], figure - doubt)
        return
    place = count
    while place and spans[place - 1, 0] > figure:
        spans[place, 0], spans[place, 1] = spans[place - 1, 0], spans[place - 1, 1]
        place -= 1
    spans[place, 0] = spans[place, 1] = figure
    if count < SPANS:
        column.n_spans[kind] += 1
        return
    # There is no room, so the two that lie closest become one.
    closest = 0
    for span in range(1, SPANS):
        if spans[span + 1, 0] - spans[span, 1] < spans[closest + 1, 0] - spans[closest, 1]:
            closest = span
    spans[closest, 1] = spans[closest + 1, 1]
    for span in range(closest + 1, SPANS):
        spans[span, 0], spans[span, 1] = spans[span + 1, 0], spans[span + 1, 1]


@inner
def _commit(column: Any, place: int) -> None:
    noise = column.stretches[place, NOISE]
    if noise > 0:
        for kind in range(NOISE):
            _remember(column, kind, column.stretches[place, kind], _DOUBT * noise)
        column.stretches[place, NOISE] = 0.0


@inner
def note_stretches(sums: Floats, column: Any, block: int) -> None:
    for part in range(_PER_BLOCK):
        place = (block * _PER_BLOCK + part) % STRETCHES
        _commit(column, place)
        count = of_stretch(sums, part, VALUES)
        if count >= 4:
            spread = of_stretch(sums, part, STEP_TOTAL) / count
            column.stretches[place, OF_LEVEL] = of_stretch(sums, part, RAW_TOTAL) / count
            column.stretches[place, OF_SPREAD] = spread
            # A stretch with one great leap lies between two states, so its level is in doubt.
            leap = of_stretch(sums, part, LARGEST_STEP) - 4 * spread
            column.stretches[place, NOISE] = max(spread / math.sqrt(count), leap / 2, 1e-300)


@entry
def recall(
    columns: Records, index: int, kind: int, before: float, after: float, onset: int, judged: int
) -> float:
    """How far `after` lies from all that was seen before row `onset`. Then both figures are remembered.

    The stretches up to row `judged` have been noted.
    """
    column = columns[index]
    for stretch in range(max(0, judged // STRETCH - STRETCHES), min(onset, judged) // STRETCH):
        _commit(column, stretch % STRETCHES)
    _remember(column, kind, before, 0.0)
    distance = _distance(column, kind, after)[0]
    _remember(column, kind, after, 0.0)
    return distance
