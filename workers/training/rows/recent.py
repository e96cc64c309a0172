"""A bounded sample of a pipeline's latest examples, in the order in which their features arrived."""

import heapq
from collections.abc import Sequence

import msgspec

from thalweg.models.core.values.reading import InputError
from thalweg.models.core.vocabulary import FeatureSpace
from thalweg.schemas.events import Position
from thalweg.schemas.training import Example
from thalweg.workers.training.rows.examples import encode_example
from thalweg.workers.training.terms import MAX_CELLS, MAX_INPUTS, UNREADABLE

_MAX_BYTES = 256 * 2**20


class HeldExample(msgspec.Struct, order=True, gc=False):
    """The features stay undecoded in `value` until a job needs them."""

    arrived: int
    partition: int
    offset: int
    event_id: str
    value: bytes = b""


_decode_held = msgspec.json.Decoder(HeldExample).decode


class RecentExamples:
    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._heap: list[HeldExample] = []
        self._ids: set[str] = set()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, value: bytes) -> None:
        """Take an `Example` as JSON, or raise one of `UNREADABLE`. A repeat is passed over."""
        held = _decode_held(value)
        if held.event_id in self._ids:
            return
        held.value = value
        heapq.heappush(self._heap, held)
        self._ids.add(held.event_id)
        self._bytes += len(value)
        while len(self._heap) > self._max_rows or self._bytes > _MAX_BYTES:
            oldest = heapq.heappop(self._heap)
            self._ids.remove(oldest.event_id)
            self._bytes -= len(oldest.value)

    def in_order(self) -> list[HeldExample]:
        self._heap.sort()  # which leaves it a heap, and makes the next sort quick
        return list(self._heap)


def since(onset: Position, held: Sequence[HeldExample]) -> Sequence[HeldExample]:
    """The rows from `onset` on. Its own label may never come, so the next row of its partition marks it."""
    for index, row in enumerate(held):
        if row.partition == onset.partition and row.offset >= onset.offset:
            return held[index:]
    return []


def decode_examples(values: Sequence[bytes]) -> tuple[FeatureSpace, list[tuple[bytes, str]], int]:
    """Return the encoded rows with their labels, and how many could not be used.

    The latest row settles a feature's type, and the oldest give way if the rows are too wide to keep all.
    """
    space, labelled, refused = FeatureSpace(), [], 0
    decode = msgspec.json.Decoder(Example).decode
    for value in reversed(values):
        try:
            example = decode(value)
            labelled.append(encode_example(space, example.features, example.label))
        except (InputError, *UNREADABLE):
            refused += 1
        if len(labelled) * min(len(space.names), MAX_INPUTS) >= MAX_CELLS:
            break
    return space, labelled[::-1], refused
