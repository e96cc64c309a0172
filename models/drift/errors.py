"""Performance drift: finds where the error rate of served predictions rose.

Errors are counted in blocks, and splits of the recent blocks are weighed with Bernstein's bound.
Errors often come in runs. So the detector learns, at several scales and across regimes, how much more
this stream's counts swing than independent errors would, and counts rows as that many times fewer.
"""

import math
import sys
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, kernel
from thalweg.models.core.state import pack_state, unpack_state

_KIND = "error detector"
_FORMAT = 1
_BLOCK = 16
_WINDOW = 2000
_BLOCKS = _WINDOW // _BLOCK
_LEAST_BLOCKS_BEFORE = 8
# Swings are measured between spans of 2, 4, 8, 16 and 32 blocks.
_SCALES = 5
_THRESHOLD = 10.0
# A rise that begins within this many rows of the last one's detection is the same rise going on. A
# slow rise is given longer, and one that shows within `_ABRUPT_ROWS` always counts as new.
_SETTLING_ROWS = 300
_ABRUPT_ROWS = 48
_SIZES_KIND = "error size detector"
_LARGE_SHARE = 0.2
_ROWS_BETWEEN_LIMITS = 8 * _BLOCK

Flags = NDArray[np.uint8]


class ErrorAlarm(NamedTuple):
    """A rise. `severity` is its size in deviations of one prediction's error before it."""

    detected_at: int
    change_point: int
    rate_before: float
    rate_after: float
    severity: float
    size_before: float | None = None  # the mean of a regression's errors
    size_after: float | None = None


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
        # For each scale, the dispersion (1 for independent errors) and how many swings it rests on.
        self._swings = np.array([[1.0] * _SCALES, [0.0] * _SCALES])

    def update(self, errors: NDArray[Any]) -> list[ErrorAlarm]:
        """Take one value a labelled row, 1 if its prediction was wrong, and return the alarms."""
        if errors.ndim != 1:
            raise ValueError(f"expected one error flag a row, got shape {errors.shape}")
        # A fresh copy always has the one array type that the kernel is compiled for.
        errors = errors.astype(np.uint8)
        alarms = []
        while len(errors):
            taken, direction = _scan(errors, self._rings, self._swings, self.rows_seen, self._regime_start)
            self.rows_seen += taken
            if direction and (alarm := self._restart(direction)):
                alarms.append(alarm)
            errors = errors[taken:]
        return alarms

    @property
    def quiet_rows(self) -> int:
        """So many further flags cannot raise an alarm."""
        return _BLOCK - 1 - self.rows_seen % _BLOCK

    def to_bytes(self) -> bytes:
        saved = _Saved(self.rows_seen, self._regime_start, self._rising_until)
        return pack_state(
            _KIND, _FORMAT, saved, {"errors": np.packbits(self._rings[:_WINDOW]), "swings": self._swings}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        saved, arrays = unpack_state(data, _KIND, _FORMAT, _Saved)
        arrays.require(0 <= saved.regime_start <= saved.rows_seen < 2**62, "it contradicts itself")
        detector = cls()
        detector.rows_seen, detector._regime_start, detector._rising_until = msgspec.structs.astuple(saved)
        detector._fill_rings(np.unpackbits(arrays.take("errors", np.uint8, (_WINDOW // 8,))))
        detector._swings = arrays.take("swings", np.float64, (2, _SCALES))
        return detector

    @property
    def _first_row(self) -> int:
        """The oldest that is both remembered and of this regime."""
        return max(self._regime_start, self.rows_seen - _WINDOW)

    def _fill_rings(self, errors: Flags) -> None:
        self._rings[:_WINDOW] = errors
        self._rings[_WINDOW:] = errors.reshape(_BLOCKS, _BLOCK).sum(axis=1)

    def _restart(self, direction: int) -> ErrorAlarm | None:
        """Start a regime where the rate moved, and return an alarm if that was a new rise."""
        first = self._first_row
        totals = self._rings[np.arange(first, self.rows_seen) % _WINDOW].cumsum(dtype=np.float64)
        rows = len(totals)
        sizes = np.arange(1, rows)
        shortfall = direction * (sizes * totals[-1] / rows - totals[:-1])
        split = int((shortfall / np.sqrt(sizes * (rows - sizes))).argmax()) + 1
        self._regime_start, delay = first + split, rows - split
        is_new = self._regime_start >= self._rising_until or delay <= _ABRUPT_ROWS
        self._rising_until = self.rows_seen + _SETTLING_ROWS + 3 * delay if direction > 0 else 0
        if direction < 0 or not is_new:
            return None
        before = float(totals[split - 1] / split)
        after = float((totals[-1] - totals[split - 1]) / delay)
        severity = (after - before) / math.sqrt(before * (1 - before) + 1 / split)
        return ErrorAlarm(self.rows_seen - 1, self._regime_start, before, after, severity)


class ErrorSizeDetector(ErrorDetector):
    """For a regression. An error counts as wrong if it is among the largest fifth of its regime's.

    When that limit is set anew, the remembered errors are judged again. Otherwise a limit that follows an
    improving model downwards would look like a rise.
    """

    def __init__(self) -> None:
        super().__init__()
        self._limit = sys.float_info.max
        self._sizes = np.empty(0)
        self._end = 0  # the row after the last of `_sizes`, which is ahead of `rows_seen` during an update

    def update(self, errors: NDArray[Any]) -> list[ErrorAlarm]:
        """Take the size of each labelled row's error. NaN stands for no answer, which counts as wrong."""
        alarms = []
        while len(errors):
            room = _ROWS_BETWEEN_LIMITS - self.rows_seen % _ROWS_BETWEEN_LIMITS
            sizes, errors = errors[:room], errors[room:]
            self._sizes, self._end = np.append(self._sizes[-_WINDOW:], sizes), self.rows_seen + len(sizes)
            alarms += super().update(~(sizes <= self._limit))
            if len(sizes) == room:
                self._set_limit()
        return alarms

    def to_bytes(self) -> bytes:
        return pack_state(
            _SIZES_KIND, 1, (super().to_bytes(), self._limit), {"sizes": self._sizes[-_WINDOW:]}
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        (flags, limit), arrays = unpack_state(data, _SIZES_KIND, 1, tuple[bytes, float])
        detector = super().from_bytes(flags)
        detector._limit, detector._end = limit, detector.rows_seen
        detector._sizes = arrays.take("sizes", np.float64, (min(detector.rows_seen, _WINDOW),))
        return detector

    def _set_limit(self) -> None:
        if len(known := self._known(self._first_row, self.rows_seen)):
            self._limit = float(np.sort(known)[int(len(known) * (1 - _LARGE_SHARE))])
            sizes, flags = self._sizes[-_WINDOW:], np.zeros(_WINDOW, np.uint8)
            flags[np.arange(self.rows_seen - len(sizes), self.rows_seen) % _WINDOW] = ~(sizes <= self._limit)
            self._fill_rings(flags)

    def _restart(self, direction: int) -> ErrorAlarm | None:
        first = self._first_row
        if (alarm := super()._restart(direction)) is None:
            return None
        spans = self._known(first, alarm.change_point), self._known(alarm.change_point, self.rows_seen)
        before, after = (math.fsum(sizes) / len(sizes) if len(sizes) else None for sizes in spans)
        return alarm._replace(size_before=before, size_after=after)

    def _known(self, start: int, stop: int) -> Floats:
        shift = len(self._sizes) - self._end
        sizes: Floats = self._sizes[start + shift : stop + shift]
        return sizes[~np.isnan(sizes)]


@kernel
def _scan(errors: Flags, rings: Flags, swings: Floats, position: int, start: int) -> tuple[int, int]:
    """Take errors until the rate moves. Returns how many, and 1 for a rise, -1 for a fall or 0."""
    # The errors in the newest 0, 1, 2, ... blocks.
    newest, dispersions = np.zeros(_BLOCKS + 1), np.zeros(_SCALES)
    for taken in range(len(errors)):
        at = position % _WINDOW
        rings[at] = errors[taken] != 0
        position += 1
        if position % _BLOCK:
            continue
        block, count = at // _BLOCK, 0
        for row in range(at + 1 - _BLOCK, at + 1):
            count += rings[row]
        rings[_WINDOW + block] = count
        count = 0
        for age in range(_BLOCKS):
            count += rings[_WINDOW + block - age + (_BLOCKS if age > block else 0)]
            newest[age + 1] = count
        in_regime = position // _BLOCK - (start + _BLOCK - 1) // _BLOCK
        _learn_swings(newest, position // _BLOCK, in_regime, swings)
        _accumulate_dispersions(swings, dispersions)
        direction = _movement(newest, min(in_regime, _BLOCKS), dispersions)
        if direction:
            return taken + 1, direction
    return len(errors), 0


@kernel
def _learn_swings(newest: Floats, blocks: int, in_regime: int, swings: Floats) -> None:
    """Average the squared z-score between neighbouring spans, leaving out the span under test."""
    for scale in range(_SCALES):
        span = 2 << scale
        # Short spans learn from every swing, lest each run of errors be excused as a change.
        if 3 * span > (blocks if span <= 8 else in_regime):
            break
        later, earlier = newest[2 * span] - newest[span], newest[3 * span] - newest[2 * span]
        # Chance swings both ways alike. Falls are left out, because learning causes them too.
        if later > earlier:
            swing = (later - earlier) ** 2 / (
                (later + earlier) * (1 - (later + earlier) / (2 * span * _BLOCK))
            )
            mean, count = swings[0, scale], swings[1, scale]
            if scale and not count:
                mean = swings[0, scale - 1]
            # Past this count, old swings fade. Successive ones overlap, so longer spans need more.
            count = min(count + 1, 100.0 + 32 * span)
            # The cap keeps one real rise from teaching that rises are usual.
            swings[0, scale] = mean + (min(swing, 9 * max(mean, 1.0)) - mean) / (span + count)
            swings[1, scale] = count


@kernel
def _accumulate_dispersions(swings: Floats, dispersions: Floats) -> None:
    """Write how many times the binomial variance a span of each scale has."""
    below = 1.0
    for scale in range(_SCALES):
        # Until a scale has seen many swings, it is taken to be no calmer than the one below.
        is_young = swings[1, scale] < 12 << scale
        dispersions[scale] = below = max(below, swings[0, scale]) if is_young else swings[0, scale]
    # A span varies against its neighbour, and then together with it.
    for scale in range(_SCALES - 2, -1, -1):
        dispersions[scale] = (dispersions[scale] + dispersions[scale + 1]) / 2


@kernel
def _movement(newest: Floats, blocks: int, dispersions: Floats) -> int:
    """Weigh geometrically spaced splits of the newest `blocks` blocks."""
    rate = newest[blocks] / (blocks * _BLOCK)
    strongest, direction = _THRESHOLD, 0
    after, scale = 2, 0
    while after <= blocks - _LEAST_BLOCKS_BEFORE:
        scale += scale < _SCALES - 1 and 2 << scale < after
        n1, n2 = (blocks - after) * _BLOCK, after * _BLOCK
        gap = newest[after] / n2 - (newest[blocks] - newest[after]) / n1
        # Bernstein's bound on one error is how far its distribution reaches out on the side of the gap.
        skew = (1 - 2 * rate) * (1 / n2 - 1 / n1) * gap
        noise = rate * (1 - rate) * (1 / n1 + 1 / n2) + (skew / 3 if skew > 0 else 0.0)
        evidence = gap * gap / (2 * noise * max(dispersions[scale], 1.0))
        if evidence > strongest:
            strongest, direction = evidence, 1 if gap > 0 else -1
        after += 1 + after // 5
    return direction
