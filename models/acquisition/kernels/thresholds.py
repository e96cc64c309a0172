"""Places a numeric feature's thresholds, from the values that labelled cases had.

They are quantiles of the latest values, with every class weighing about the same, so that a rare class
gets thresholds too. They follow the data until `RECENT` values have come, and then stay, unless the values
move so far that they crowd into one bin.
"""

import math
from typing import Any

import numpy as np

from thalweg.models.acquisition.kernels.layout import MAX_THRESHOLDS, NONE, RECENT, Model
from thalweg.models.core.compiled import Floats, Records, inlined, inner

_WARM_UP_STEP = 16
_CHECK_EVERY = RECENT // 2
# Thresholds are stale if their fullest bin holds this much more of the weight than new ones' would.
_STALE_SHARE = 0.2
# A class with this many values gets half the weight of a common one.
_FEW_VALUES = 4


@inlined
def cell_of(cells: Records, column: Any, value: float) -> int:
    """The cell that a value falls in, or NONE if it is missing."""
    if not math.isfinite(value):
        return NONE
    first: int = column["first"]
    if not column["numeric"]:
        return first + int(value) if 0 <= value < column["size"] else NONE
    cell = first
    for below in range(first, first + column["size"] - 1):
        cell += value > cells[below]["cut"]
    return cell


@inner
def keep_value(model: Model, column: Any, value: float, label: int) -> None:
    """Note a value that has just been counted, and move the thresholds if that is due."""
    sample = model.recent[column["recent"] + column["n_values"] % RECENT]
    sample["value"], sample["fading"], sample["label"] = value, model.head["fading"], label
    column["n_values"] += 1
    n_values = column["n_values"]
    warming_up = n_values <= RECENT
    if n_values < _WARM_UP_STEP or n_values % (_WARM_UP_STEP if warming_up else _CHECK_EVERY) == 0:
        _review(model, column, warming_up)


@inner
def _review(model: Model, column: Any, warming_up: bool) -> None:
    samples, weights = model.ordered[: min(column["n_values"], RECENT)], model.by_class
    _sort(model.recent[column["recent"] :], samples)
    weights[:] = _FEW_VALUES
    for sample in samples:
        weights[sample["label"]] += 1
    total = 0.0
    for label in range(len(weights)):
        total += 1 - _FEW_VALUES / weights[label]
    for label in range(len(weights)):
        weights[label] = 1 / (weights[label] * total)
    first, room = column["first"], column["room"]
    new = model.by_bin[: _quantiles(samples, weights, model.by_bin[: room - 1])]
    if not warming_up:
        old = model.by_bin[MAX_THRESHOLDS : MAX_THRESHOLDS + column["size"] - 1]
        for index in range(len(old)):
            old[index] = model.cells[first + index]["cut"]
        if _fullest(samples, weights, old) < _fullest(samples, weights, new) + _STALE_SHARE:
            return
    column["size"] = len(new) + 1
    for index in range(room):
        cell = first + index
        model.cells[cell]["cut"], model.cells[cell]["score"] = new[min(index, len(new) - 1)], 0.0
        for label in range(len(weights)):
            model.counts[cell, label] = model.priors[cell, label]
    for sample in samples:
        weight = math.exp(model.head["fading"] - sample["fading"])
        model.counts[cell_of(model.cells, column, sample["value"]), sample["label"]] += weight


@inner
def _sort(source: Records, ordered: Records) -> None:
    for count in range(len(ordered)):
        place = count
        while place > 0 and ordered[place - 1]["value"] > source[count]["value"]:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place] = source[count]


@inner
def _quantiles(samples: Records, weights: Floats, cuts: Floats) -> int:
    """Fill `cuts` with the gaps between values that lie nearest to even shares, and return how many."""
    n_gaps = 0
    for index in range(1, len(samples)):
        n_gaps += samples[index]["value"] > samples[index - 1]["value"]
    if n_gaps == 0:
        # Any other value, lower or higher, must fall in another bin than this constant.
        n_cuts = min(2, len(cuts))
        cuts[0] = np.nextafter(samples[0]["value"], -np.inf)
        cuts[n_cuts - 1] = samples[0]["value"]
        return n_cuts
    # A gap takes the quantiles from the middle of the values just below it to the middle of those above.
    n_cuts, n_passed, below, start = 0, 0, 0.0, 0
    while start < len(samples):
        value, stop, weight = samples[start]["value"], start, 0.0
        while stop < len(samples) and samples[stop]["value"] == value:
            weight += weights[samples[stop]["label"]]
            stop += 1
        if start > 0:
            reach = 1.0 if stop == len(samples) else below + weight / 2
            n_reached = min(int(reach * (len(cuts) + 1)), len(cuts))
            if n_reached > n_passed or n_gaps <= len(cuts):
                lower = samples[start - 1]["value"]
                middle = lower / 2 + value / 2
                cuts[n_cuts] = middle if lower <= middle < value else lower
                n_cuts, n_passed = n_cuts + 1, n_reached
        below, start = below + weight, stop
    return n_cuts


@inner
def _fullest(samples: Records, weights: Floats, cuts: Floats) -> float:
    """The largest share of the weight that one bin holds."""
    most, held, index = 0.0, 0.0, 0
    for sample in samples:
        while index < len(cuts) and sample["value"] > cuts[index]:
            held, index = 0.0, index + 1
        held += weights[sample["label"]]
        most = max(most, held)
    return most
