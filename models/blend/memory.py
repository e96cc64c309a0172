"""The latest labelled rows, and the draws from them that the experts learn on.

A second, smaller ring keeps the rows of rare classes for longer. Draws from it are made up for by weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, Records, Singles, inner

ALL, RARE = 0, 1
FIRST_ROWS = 64  # The memory doubles from this as it fills.
RING = np.dtype([(name, "<i8") for name in ("start", "size", "filled", "next")])
_MOST_BOOST = 10
_RARE_SHARE = 0.2  # of an even share
_OLDEST_BY_AGE = 20_000


class Memory(NamedTuple):
    rows: Singles
    outputs: NDArray[np.int32]
    amounts: Singles
    rings: Records
    counts: Integers  # by ring and output
    random: NDArray[np.uint64]


@inner
def uniform(random: NDArray[np.uint64]) -> float:
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(np.int64(random[0] >> np.uint64(11))) * 2.0**-53


@inner
def remember(memory: Memory, inputs: Singles, output: int, amount: float) -> None:
    is_rare = memory.counts[ALL, output] * memory.counts.shape[1] < _RARE_SHARE * memory.rings[ALL].filled
    for number in range(1 + is_rare):
        ring = memory.rings[number]
        place = ring.start + ring.next
        if ring.filled == ring.size:
            memory.counts[number, memory.outputs[place]] -= 1
        for column in range(len(inputs)):
            memory.rows[place, column] = inputs[column]
        memory.outputs[place], memory.amounts[place] = output, amount
        memory.counts[number, output] += 1
        ring.filled, ring.next = min(ring.filled + 1, ring.size), (ring.next + 1) % ring.size


@inner
def at_age(memory: Memory, number: int, age: int) -> int:
    ring = memory.rings[number]
    place = ring.next - 1 - age
    return int(ring.start + (place if place >= 0 else place + ring.size))


@inner
def draw(
    memory: Memory, age_offset: float, rare_share: float, into: NDArray[np.int32], boosts: Floats
) -> None:
    """With an `age_offset`, a row's chance is 1 / (age + that); with 0, it is even.

    `boosts` gets how many times too often each class is drawn.
    """
    held, rare = memory.rings[ALL].filled, memory.rings[RARE].filled
    rare_share = min(rare_share, _MOST_BOOST * rare / held)
    for output in range(len(boosts)):
        share = max(memory.counts[ALL, output], 1) / held
        boosts[output] = 1 - rare_share + rare_share * memory.counts[RARE, output] / max(rare, 1) / share
    reach = math.log1p(min(held, _OLDEST_BY_AGE) / age_offset) if age_offset else 0.0
    for place in range(len(into)):
        chance = uniform(memory.random)
        if rare and uniform(memory.random) < rare_share:
            into[place] = at_age(memory, RARE, int(chance * rare))
        else:
            age = age_offset * (math.exp(chance * reach) - 1) if age_offset else chance * held
            into[place] = at_age(memory, ALL, min(int(age), held - 1))
