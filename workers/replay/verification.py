"""Compares the outputs of a replay with those that the workers published, by digest."""

from array import array
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

# An event id is KIND-TAG-OFFSET, where TAG stands for the input partition.
_DIGEST = np.dtype([("series", "<u8"), ("offset", "<u8"), ("content", "<u8")])
_NAME = np.dtype((np.void, 16))
_EXAMPLES = 5
# The kinds that an input record causes at once. A `performance` event names a row that came long before,
# and so do a case's later queries and its prediction.
_IMMEDIATE_KINDS = (
    *("prediction", "dead-letter", "decision", "overcharge", "query1", "label-request"),
    *("input", "input.2", "input.3", "input.4", "input.5"),
)


class _Output(msgspec.Struct):
    event_id: str


_decode_output = msgspec.json.Decoder(_Output).decode


class Digests:
    """24 bytes for each output."""

    def __init__(self) -> None:
        self.series: dict[int, str] = {}
        self._words = array("Q")

    def __len__(self) -> int:
        return len(self._words) // 3

    def add(self, event_id: str, value: bytes) -> None:
        series, _, offset = event_id.rpartition("-")
        number = xxh3_64_intdigest(series.encode())
        self._words.fromlist([number, int(offset), xxh3_64_intdigest(value)])
        self.series[number] = series

    def add_record(self, value: bytes | None) -> None:
        """A record that is no output of Thalweg's is passed over."""
        try:
            self.add(_decode_output(value or b"").event_id, value or b"")
        except (ValueError, OverflowError, RecursionError):
            return

    def to_bytes(self) -> bytes:
        return np.array(self._words, "<u8").tobytes()


def compare(
    due: Digests, not_yet_due: Digests, published: bytes, covered: Mapping[str, range]
) -> dict[str, Any]:
    """Count the outputs. One that was not yet due at the time of recording is not `missing`.

    `covered` has, by tag, the input offsets of which the replay saw every record.
    """
    replayed = np.frombuffer(due.to_bytes() + not_yet_due.to_bytes(), _DIGEST)
    found = np.frombuffer(published, _DIGEST)
    series = due.series | not_yet_due.series
    order = np.argsort(_names(replayed))
    places = np.searchsorted(_names(replayed)[order], _names(found))
    known = places < len(order)
    known[known] = _names(replayed)[order[places[known]]] == _names(found)[known]
    twins = order[places[known]]
    copies = np.bincount(twins, minlength=len(replayed))
    different = np.unique(twins[replayed["content"][twins] != found["content"][known]])
    missing = np.flatnonzero(copies[: len(due)] == 0)
    strays, unexpected = found[~known], []
    for tag, offsets in covered.items():
        challengers = {
            name.removesuffix(f"-{tag}") for name in series.values() if name.startswith("challenger.")
        }
        for kind in (*_IMMEDIATE_KINDS, *sorted(challengers)):
            mine = strays["offset"][strays["series"] == xxh3_64_intdigest(f"{kind}-{tag}".encode())]
            unexpected += [f"{kind}-{tag}-{n}" for n in np.unique(mine).tolist() if n in offsets]

    def examples(problem: str, indices: NDArray[Any]) -> list[str]:
        return [f"{problem}: {series[s]}-{offset}" for s, offset, _ in replayed[indices[:_EXAMPLES]].tolist()]

    distinct = int(np.count_nonzero(copies))
    matched, not_yet_published = distinct - len(different), int(np.count_nonzero(copies[len(due) :] == 0))
    faults = {"missing": len(missing), "different": len(different), "unexpected": len(unexpected)}
    compared_nothing = not_yet_published and not matched
    return {
        "passed": not (any(faults.values()) or compared_nothing),
        "matched": matched,
        "repeats": len(twins) - distinct,
        **faults,
        "not_yet_published": not_yet_published,
        "examples": examples("missing", missing)
        + examples("different", different)
        + [f"unexpected: {name}" for name in unexpected[:_EXAMPLES]],
    }


def _names(digests: NDArray[Any]) -> NDArray[Any]:
    return np.column_stack((digests["series"], digests["offset"])).view(_NAME).ravel()
