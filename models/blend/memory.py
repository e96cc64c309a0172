"""The latest labelled rows, and the draws from them that the experts learn on.

A second, smaller ring keeps the rows of rare classes for longer. Draws from it are made up for by weights.
Of two classes, it also keeps some rows of the common one, which only the boosted trees learn from.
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
    tilts: Singles  # by how much the way in which a row was kept raises the log odds of the second class
    rings: Records
    counts: Integers  # by ring and output
    random: NDArray[np.uint64]


@inner
def uniform(random: NDArray[np.uint64]) -> float:
    random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(np.int64(random[0] >> np.uint64(11))) * 2.0**-53


@inner
def is_rare(memory: Memory, output: int) -> bool:
    return bool(memory.counts[ALL, output] * memory.counts.shape[1] < _RARE_SHARE * memory.rings[ALL].filled)


@inner
def remember(memory: Memory, inputs: Singles, output: int, amount: float, tilt: float) -> None:
    if math.isnan(tilt):
        is_kept, tilt = is_rare(memory, output), 0.0
    else:
        is_kept = uniform(memory.random) < math.exp(tilt if output else -tilt)
    for number in range(1 + is_kept):
        ring = memory.rings[number]
        place = ring.start + ring.next
        if ring.filled == ring.size:
            memory.counts[number, memory.outputs[place]] -= 1
        for column in range(len(inputs)):
            memory.rows[place, column] = inputs[column]
        memory.outputs[place], memory.amounts[place], memory.tilts[place] = output, amount, tilt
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
    # The commonest class's rows in the second ring are no fair sample of it.
    common = 0
    for output in range(len(boosts)):
        common = output if memory.counts[ALL, output] > memory.counts[ALL, common] else common
    usable = rare - memory.counts[RARE, common]
    rare_share = min(rare_share, _MOST_BOOST * usable / held)
    for output in range(len(boosts)):
        share = max(memory.counts[ALL, output], 1) / held
        of_usable = (output != common) * memory.counts[RARE, output] / max(usable, 1)
        boosts[output] = 1 - rare_share + rare_share * of_usable / share
    reach = math.log1p(min(held, _OLDEST_BY_AGE) / age_offset) if age_offset else 0.0
    for place in range(len(into)):
        chance = uniform(memory.random)
        if usable and uniform(memory.random) < rare_share:
            into[place] = at_age(memory, RARE, int(chance * rare))
            while memory.outputs[into[place]] == common:
                into[place] = at_age(memory, RARE, int(uniform(memory.random) * rare))
        else:
            age = age_offset * (math.exp(chance * reach) - 1) if age_offset else chance * held
            into[place] = at_age(memory, ALL, min(int(age), held - 1))
