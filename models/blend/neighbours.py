"""The vote of the most alike among the latest rows, which is the quickest expert to follow a change."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.blend.memory import ALL, Memory, at_age
from thalweg.models.core.compiled import Floats, Singles, inner

ROWS, VOTES = 1000, 20


class Neighbours(NamedTuple):
    columns: Singles  # the latest rows by input, so that distances add up side by side
    choices: NDArray[np.int32]  # the inputs that it compares
    distances: Singles
    nearest: NDArray[np.int32]


@inner
def remember(neighbours: Neighbours, inputs: Singles, labels: int) -> None:
    choices = neighbours.choices
    for place in range(len(choices)):
        neighbours.columns[place, (labels - 1) % neighbours.columns.shape[1]] = inputs[choices[place]]


@inner
def answer(
    neighbours: Neighbours, inputs: Singles, scales: Singles, memory: Memory, labels: int, into: Floats
) -> None:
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
    total = 0.0
    for output in range(len(into)):
        into[output] = 0
    for rank in range(found):
        place = at_age(memory, ALL, (newest - nearest[rank]) % size)
        into[memory.outputs[place]] += memory.amounts[place] / (rank + 1)
        total += 1 / (rank + 1)
    for output in range(len(into)):
        into[output] /= total
