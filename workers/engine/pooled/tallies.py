"""The class counts and the baselines of many keys. The kernels do what `Classification` does for a batch."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Integers, entry
from thalweg.models.core.seats import make_room
from thalweg.workers.engine.scoring.served import MOST_IN_FULL

MOST_CLASSES = 32

_MAJORITY, _PREVIOUS, _N_CLASSES, _COUNTS = range(4)
_PLACES = _COUNTS + 1  # Counts and places take turns, so that a few classes need only one line of the cache.


class Tally(NamedTuple):
    majority: int
    previous: int
    counts: list[int]


class Tallies:
    def __init__(self) -> None:
        self._table = np.zeros((0, _COUNTS + 2 * MOST_CLASSES), np.int64)

    @staticmethod
    def can_take(places: list[int]) -> bool:
        """Whether a key whose classes have these places on the scoreboard fits in."""
        return len(places) <= MOST_CLASSES and max(places, default=0) < MOST_IN_FULL

    def put(self, seat: int, tally: Tally, places: list[int]) -> None:
        make_room(self._table, seat)
        by_class = [number for pair in zip(tally.counts, places, strict=True) for number in pair]
        self._table[seat, : _COUNTS + len(by_class)] = tally.majority, tally.previous, len(places), *by_class

    def get(self, seat: int) -> Tally:
        row = self._table[seat].tolist()
        return Tally(row[_MAJORITY], row[_PREVIOUS], row[_COUNTS::2][: row[_N_CLASSES]])

    def follow(
        self, seats: Integers, classes: NDArray[np.int32], weights: Integers
    ) -> tuple[Integers, Floats]:
        """Return the two baselines' answers before each row, and what the constant made of each label.

        A class of -1 marks a row that is answered. `weights` has an entry for each of the others.
        """
        baselines, constant = np.empty((2, len(seats)), np.int64), np.empty(len(weights))
        _follow(self._table, seats, classes, weights, baselines, constant)
        return baselines, constant

    def places(self, seats: Integers, classes: Integers) -> Integers:
        """Where these classes are on the scoreboard. -1 stays."""
        return np.where(classes < 0, classes, self._table[seats, _PLACES + 2 * classes])

    def pack(self, seats: Integers, probabilities: Floats) -> list[bytes]:
        """What `served.pack` makes of each row."""
        served, ends = np.empty(len(seats) * MOST_IN_FULL), np.zeros(len(seats) + 1, np.int64)
        _pack(self._table, seats, probabilities, served, ends)
        data = served[: ends[-1]].tobytes()
        return [data[start:stop] for start, stop in pairwise((8 * ends).tolist())]


def compile_kernels() -> None:
    tallies, nothing = Tallies(), np.zeros(0, np.int64)
    tallies.follow(nothing, np.zeros(0, np.int32), nothing)
    tallies.pack(nothing, np.zeros((0, 0)))


@entry
def _follow(
    table: Integers,
    seats: Integers,
    classes: NDArray[np.int32],
    weights: Integers,
    baselines: Integers,
    constant: Floats,
) -> None:
    label = 0
    for at in range(len(seats)):
        tally, target = table[seats[at]], classes[at]
        baselines[0, at], baselines[1, at] = tally[_MAJORITY], tally[_PREVIOUS]
        if target < 0:
            continue
        total, count = 0, _COUNTS + 2 * target
        for known in range(tally[_N_CLASSES]):
            total += tally[_COUNTS + 2 * known]
        constant[label] = (tally[count] + 0.5) / (total + max(tally[_N_CLASSES], 2) / 2)
        tally[count] += weights[label] if weights[label] else 1
        tally[_PREVIOUS] = target
        if tally[_MAJORITY] < 0 or tally[count] > tally[_COUNTS + 2 * tally[_MAJORITY]]:
            tally[_MAJORITY] = target
        label += 1


@entry
def _pack(table: Integers, seats: Integers, probabilities: Floats, served: Floats, ends: Integers) -> None:
    for at in range(len(seats)):
        tally, start, end = table[seats[at]], ends[at], ends[at]
        for known in range(tally[_N_CLASSES]):
            place = start + tally[_PLACES + 2 * known]
            while end <= place:
                served[end] = 0.0
                end += 1
            served[place] += probabilities[at, known]
        ends[at + 1] = end
