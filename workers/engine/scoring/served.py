"""The probabilities that a waiting row keeps, by the places of their classes on the scoreboard.

They are plain doubles. To bound a row's size, one with many classes has their number, then the places of the
likeliest, then the probabilities of those. The other classes share the rest evenly.
"""

from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.vocabulary import stack_rows
from thalweg.workers.engine.scoring.curves import Floats

Likeliest = list[tuple[float, int]]  # probabilities, each with its place

_LIKELIEST = 32
MOST_IN_FULL = 2 * _LIKELIEST


def pack(probabilities: Floats, places: list[int]) -> list[bytes]:
    if not places:
        return [b""] * len(probabilities)
    if places != list(range(len(places))):
        given, probabilities = probabilities, np.zeros((len(probabilities), max(places) + 1))
        np.add.at(probabilities.T, places, given.T)
    if (width := probabilities.shape[1]) > MOST_IN_FULL:
        likeliest = np.argsort(-probabilities, kind="stable")[:, :_LIKELIEST]
        kept = np.take_along_axis(probabilities, likeliest, axis=1)
        probabilities = np.column_stack((np.full(len(kept), width), likeliest, kept))
    rows = np.ascontiguousarray(probabilities, np.float64)
    packed: list[bytes] = rows.view(f"V{8 * rows.shape[1]}").ravel().tolist()
    return packed


def pack_one(probabilities: list[float], places: list[int]) -> bytes:
    if (width := max(places) + 1 if places else 0) > MOST_IN_FULL:
        return pack(np.array([probabilities]), places)[0]
    row = [0.0] * width
    for at, place in enumerate(places):
        row[place] += probabilities[at]
    return array("d", row).tobytes()


def unpack(packed: Sequence[bytes], n_classes: int) -> Floats:
    """A class that a row's model did not know had no chance."""
    rows = packed if n_classes <= MOST_IN_FULL else list(map(_in_full, packed))
    probabilities: Floats = np.fmax(stack_rows(rows, n_classes), 0)
    return probabilities


def narrow(packed: Sequence[bytes | None], kept: NDArray[np.bool_]) -> list[bytes | None]:
    """Leave out the other places. What has no probabilities stays as it is."""
    probabilities = unpack([row or b"" for row in packed], len(kept))[:, kept]
    narrowed = pack(probabilities, list(range(probabilities.shape[1])))
    return [old and new for old, new in zip(packed, narrowed, strict=True)]


def probability_of(packed: bytes, place: int) -> float:
    probabilities = memoryview(_in_full(packed)).cast("d")
    return probabilities[place] if place < len(probabilities) else 0.0


def two_likeliest(packed: bytes) -> Likeliest:
    """The higher comes last. There are fewer if the row's model knew fewer."""
    probabilities = memoryview(_in_full(packed)).cast("d")
    return sorted((p, place) for place, p in enumerate(probabilities) if p == p)[-2:]


def _in_full(packed: bytes) -> bytes:
    if len(packed) <= 8 * MOST_IN_FULL:
        return packed
    (width,), places, kept = np.split(np.frombuffer(packed), [1, 1 + _LIKELIEST])
    row = np.full(int(width), max(1 - sum(kept.tolist()), 0) / (width - _LIKELIEST))
    row[places.astype(np.intp)] = kept
    return row.tobytes()
