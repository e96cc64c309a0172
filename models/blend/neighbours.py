"""The vote of the most alike among the latest rows, which is the quickest expert to follow a change."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.memory import ALL, Memory, at_age
from thalweg.models.core.compiled import Floats, Singles, inner

ROWS, VOTES = 1000, 20
# Of so many older rows, so many must be nearer than the latest rows' fifth nearest. Were they all alike, one
# or two would be.
_OLDER_ROWS, _CONVINCING_ROWS, _RIVALS = 250, 10, 5


class Neighbours(NamedTuple):
    columns: Singles  # the latest rows by input, so that distances add up side by side
    choices: NDArray[np.int32]  # the inputs that it compares
    distances: Singles
    nearest: NDArray[np.int32]
    weighted_scales: Singles  # by input


@inner
def remember(neighbours: Neighbours, inputs: Singles, labels: int) -> None:
    choices = neighbours.choices
    for place in range(len(choices)):
        neighbours.columns[place, (labels - 1) % neighbours.columns.shape[1]] = inputs[choices[place]]


@inner
def _find(neighbours: Neighbours, inputs: Singles, scales: Singles, memory: Memory, labels: int) -> int:
    """Fill `distances` and `nearest`, and return how many the latter has."""
    size, distances, nearest = neighbours.columns.shape[1], neighbours.distances, neighbours.nearest
    choices, held = neighbours.choices, min(memory.rings[ALL].filled, size)
    for row in range(held):
        distances[row] = 0
    for place in range(len(choices)):
        column, value, scale = neighbours.columns[place], inputs[choices[place]], scales[choices[place]]
        if scale > 0:
            for row in range(held):
                distances[row] += min(abs(column[row] - value) * scale, np.float32(4))
    found, worst, newest = 0, np.float32(np.inf), (labels - 1) % size
    for age in range(held):
        row = newest - age if age <= newest else newest - age + size
        if distances[row] < worst:
            rank = min(found, len(nearest) - 1)
            while rank and distances[nearest[rank - 1]] > distances[row]:
                nearest[rank] = nearest[rank - 1]
                rank -= 1
            nearest[rank], found = row, min(found + 1, len(nearest))
            if found == len(nearest):
                worst = distances[nearest[-1]]
    return int(found)


@inner
def answer(
    neighbours: Neighbours, inputs: Singles, scales: Singles, memory: Memory, labels: int, into: Floats
) -> None:
    size, nearest, total = neighbours.columns.shape[1], neighbours.nearest, 0.0
    found, newest = _find(neighbours, inputs, scales, memory, labels), (labels - 1) % size
    for output in range(len(into)):
        into[output] = 0
    for rank in range(found):
        place = at_age(memory, ALL, (newest - nearest[rank]) % size)
        into[memory.outputs[place]] += memory.amounts[place] / (rank + 1)
        total += 1 / (rank + 1)
    for output in range(len(into)):
        into[output] /= total


@inner
def recall(
    neighbours: Neighbours,
    inputs: Singles,
    scales: Singles,
    gains: Floats,
    memory: Memory,
    labels: int,
    output: int,
    into: Floats,
) -> bool:
    """After `answer`, let in a class that the latest rows lack, if its older rows are clearly more alike.

    Otherwise a class would be ruled out for having been quiet. One whose place another has taken stays out.
    """
    size, choices = neighbours.columns.shape[1], neighbours.choices
    if into[output] > 0 or memory.rings[ALL].filled <= size:
        return False
    for age in range(size):
        if memory.outputs[at_age(memory, ALL, age)] == output:
            return False
    # Many inputs of noise would hide the few that tell the classes apart.
    weighted, most = neighbours.weighted_scales, 1e-300
    for choice in choices:
        most = max(most, gains[choice])
    for choice in choices:
        weighted[choice] = scales[choice] * gains[choice] / most
    _find(neighbours, inputs, weighted, memory, labels)
    limit, tried, nearer = neighbours.distances[neighbours.nearest[_RIVALS - 1]], 0, 0
    for age in range(size, memory.rings[ALL].filled):
        place = at_age(memory, ALL, age)
        if memory.outputs[place] == output:
            distance = np.float32(0)
            for choice in choices:
                gap = abs(memory.rows[place, choice] - inputs[choice])
                distance += min(gap * weighted[choice], np.float32(4))
            tried, nearer = tried + 1, nearer + (distance < limit)
            if tried == _OLDER_ROWS:
                break
    if nearer < _CONVINCING_ROWS:
        return False
    for other in range(len(into)):
        into[other] = (nearer if other == output else _RIVALS * into[other]) / (nearer + _RIVALS)
    return True
