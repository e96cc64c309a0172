"""Performance drift: finds where the error rate of served predictions rose.

Errors are counted in blocks. Every split of the recent blocks is weighed with Bernstein's bound, whose
variance comes from the blocks themselves, so errors that come in runs count as fewer.
"""

import math
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.compiled import kernel
from thalweg.models.state import StateError, pack_state, unpack_state

_KIND = "error detector"
_FORMAT = 1
_BLOCK = 16
_WINDOW = 2000
_BLOCKS = _WINDOW // _BLOCK
_LEAST_BLOCKS_BEFORE = 10
_LEAST_BLOCKS_AFTER = 2
_THRESHOLD = 11.0
# A rise that begins within this many rows of the last one's detection is the same rise going on.
_SETTLING_ROWS = 400


class ErrorAlarm(NamedTuple):
    """A rise. `severity` is its size in deviations of one prediction's error before it."""

    detected_at: int
    change_point: int
    rate_before: float
    rate_after: float
    severity: float


class _Saved(msgspec.Struct):
    rows_seen: int
    regime_start: int
    rising_until: int


class ErrorDetector:
    """Raises one alarm for each rise of the error rate. A fall silently becomes the new baseline."""

    look_back = _WINDOW

    def __init__(self) -> None:
        self.rows_seen = 0
        self._regime_start = 0
        self._rising_until = 0
        # Two rings in one array: row r is at r % _WINDOW, and the blocks' error counts follow.
        self._rings = np.zeros(_WINDOW + _BLOCKS, np.uint8)

    def update(self, errors: NDArray[np.uint8]) -> list[ErrorAlarm]:
        """Take one value a labelled row, 1 if its prediction was wrong, and return the alarms."""
        if errors.ndim != 1:
            raise ValueError(f"expected one error flag a row, got shape {errors.shape}")
        # A fresh copy always has the one array type that the kernel is compiled for.
        errors = errors.astype(np.uint8)
        alarms = []
        while len(errors):
            taken, direction = _scan(errors, self._rings, self.rows_seen, self._regime_start)
            self.rows_seen += taken
            if direction and (alarm := self._restart(direction)):
                alarms.append(alarm)
            errors = errors[taken:]
        return alarms

    def to_bytes(self) -> bytes:
        saved = _Saved(self.rows_seen, self._regime_start, self._rising_until)
        return pack_state(_KIND, _FORMAT, saved, {"errors": np.packbits(self._rings[:_WINDOW])})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved, arrays = unpack_state(data, _KIND, _FORMAT, _Saved)
        if not 0 <= saved.regime_start <= saved.rows_seen < 2**62:
            raise StateError(f"the saved {_KIND} is damaged: its positions contradict each other")
        detector = cls()
        detector.rows_seen, detector._regime_start, detector._rising_until = msgspec.structs.astuple(saved)
        errors = np.unpackbits(arrays.take("errors", np.uint8, (_WINDOW // 8,)))
        detector._rings[:_WINDOW] = errors
        detector._rings[_WINDOW:] = errors.reshape(_BLOCKS, _BLOCK).sum(axis=1)
        return detector

    def _restart(self, direction: int) -> ErrorAlarm | None:
        """Start a regime where the rate moved, and return an alarm if that was a new rise."""
        first = max(self._regime_start, self.rows_seen - _WINDOW)
        totals = self._rings[np.arange(first, self.rows_seen) % _WINDOW].cumsum(dtype=np.float64)
        rows = len(totals)
        sizes = np.arange(1, rows)
        shortfall = direction * (sizes * totals[-1] / rows - totals[:-1])
        split = int((shortfall / np.sqrt(sizes * (rows - sizes))).argmax()) + 1
        self._regime_start = first + split
        is_new = self._regime_start >= self._rising_until
        self._rising_until = self.rows_seen + _SETTLING_ROWS if direction > 0 else 0
        if direction < 0 or not is_new:
            return None
        before = float(totals[split - 1] / split)
        after = float((totals[-1] - totals[split - 1]) / (rows - split))
        severity = (after - before) / math.sqrt(before * (1 - before) + 1 / split)
        return ErrorAlarm(self.rows_seen - 1, self._regime_start, before, after, severity)


@kernel
def _scan(errors: NDArray[np.uint8], rings: NDArray[np.uint8], position: int, start: int) -> tuple[int, int]:
    """Take errors until the rate moves. Returns how many, and 1 for a rise, -1 for a fall or 0."""
    for taken in range(len(errors)):
        at = position % _WINDOW
        rings[at] = errors[taken] != 0
        position += 1
        if position % _BLOCK == 0:
            count = 0
            for row in range(at + 1 - _BLOCK, at + 1):
                count += rings[row]
            rings[_WINDOW + at // _BLOCK] = count
            blocks = position // _BLOCK - (start + _BLOCK - 1) // _BLOCK
            direction = _movement(rings, at // _BLOCK, blocks if blocks < _BLOCKS else _BLOCKS)
            if direction:
                return taken + 1, direction
    return len(errors), 0


@kernel
def _movement(rings: NDArray[np.uint8], newest: int, blocks: int) -> int:
    """Weigh the splits of the last `blocks` blocks, more densely towards the newest."""
    everything = 0.0
    for age in range(blocks):
        everything += rings[_WINDOW + (newest - age + _BLOCKS) % _BLOCKS]
    independent = everything / blocks * (1 - everything / (blocks * _BLOCK))
    total = squares = steps = previous = 0.0
    strongest, direction, next_split = _THRESHOLD, 0, blocks - _LEAST_BLOCKS_BEFORE
    for n1 in range(1, blocks - _LEAST_BLOCKS_AFTER + 1):
        n2 = blocks - n1
        count = float(rings[_WINDOW + (newest - n2 + _BLOCKS) % _BLOCKS])
        total += count
        squares += count * count
        steps += (count - previous) ** 2 if n1 > 1 else 0.0
        previous = count
        if n2 > next_split:
            continue
        next_split = n2 - 1 - n2 // 5
        gap = (everything - total) / n2 - total / n1
        variance = (squares - total * total / n1) / (n1 - 1)
        # With lag-one autocorrelation r, (1 + r) / (1 - r) blocks are worth one independent block.
        span = 4 * variance * (n1 - 1) / steps - 1 if steps > 0 else 1.0
        variance *= span if span > 1 else 1.0
        variance = variance if variance > independent else independent
        run = variance / independent
        evidence = gap * gap / (2 * (variance / n1 + (variance + run * abs(gap) / 3) / n2))
        if evidence > strongest:
            strongest, direction = evidence, 1 if gap > 0 else -1
    return direction
