"""Runs ABCD, the watch on each column and the tests of relations over one stream of rows."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Self

import msgspec
import numpy as np
from cramjam import lz4
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records
from thalweg.models.core.state import SavedArrays, pack_state, unpack_state
from thalweg.models.drift.alarms import Alarm
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.detector import compile_kernels as compile_detectors
from thalweg.models.drift.history import History
from thalweg.models.drift.settings import DetectorSettings
from thalweg.models.drift.watch import layout
from thalweg.models.drift.watch.changes import Notice
from thalweg.models.drift.watch.episodes import Ongoing, Review
from thalweg.models.drift.watch.judging import SCRATCH, judge_block
from thalweg.models.drift.watch.layout import BLOCK, COLUMN, GAP, MEAN, MISSING, ORDINARY
from thalweg.models.drift.watch.memory import Memory
from thalweg.models.drift.watch.relations import MOST_COLUMNS, QUIET, Relations
from thalweg.models.drift.watch.symptoms import Block
from thalweg.models.drift.watch.triage import sort_alarm, sort_relation
from thalweg.models.drift.watch.units import GROSS

_KIND = "input watch"
_FORMAT = 1
_RECENT = 2 * BLOCK  # rows kept; ABCD is also fed this many at a time, and learns of roles between them
_LOOK_BACK = 1000
_FOLLOW_EVERY = 2 * BLOCK
_LONGEST_HOLD = 12  # rows
_CHOOSE_EVERY = 16 * BLOCK
# The level's three windows overlap, and give chance fewer tries than three would.
_TRIES = 1.5
_NO_COLUMNS = np.zeros(0, COLUMN)


class _Saved(msgspec.Struct):
    false_alarms: float
    started: int
    memory: Memory
    ongoing: Ongoing
    left_out: list[int]
    announced: list[int]


class InputWatch:
    """Its notices depend on the rows alone: not on batches, nor on saving and loading.

    It can take over a detector that has been running, and then starts its own references at that row.
    """

    def __init__(self, detector: InputDetector, false_alarms: float) -> None:
        self.detector = detector
        self.look_back = max(detector.look_back, _LOOK_BACK)
        self.false_alarms = false_alarms  # in a million rows
        self.recognised: list[tuple[int, int]] = []  # columns with their roles, for the caller to take
        self._started = detector.rows_seen
        self._nominal = np.array(detector.nominal, np.bool_)
        self._ignored = np.zeros(len(self._nominal), np.bool_)
        self._ignores = False
        # Records are made at the first whole block, so that a key with few rows costs little.
        self._records: Records | bytes = _NO_COLUMNS
        self._keep(np.full((self._started - self._oldest(self._started), len(self._nominal)), np.nan))
        self._memory = Memory()
        self._ongoing: Ongoing = {}
        self._relations: Relations | None = None
        self._left_out: list[int] = []
        self._announced: list[int] = []
        self._bar: tuple[float, int, float] = (0.0, 0, 0.0)

    @property
    def rows_seen(self) -> int:
        return self.detector.rows_seen

    @property
    def _columns(self) -> Records:
        if isinstance(self._records, bytes):
            self._records = _unpacked(self._records)
        return self._records

    def rest(self) -> None:
        """Compress the records of the columns until a block needs them. They are mostly zeros."""
        if not isinstance(self._records, bytes) and len(self._records):
            self._records = bytes(lz4.compress_block(self._records.tobytes()))

    def reshape(self, nominal: Sequence[bool], ignored: Sequence[int] = ()) -> None:
        """Columns can only be appended. One that is ignored loses what was known of it."""
        if len(nominal) == len(self._nominal) and not (ignored or self._ignores):
            return
        self.detector.reshape(nominal)
        if len(nominal) != len(self._nominal):
            self._nominal = np.array(nominal, np.bool_)
            if self._history is not None:
                self._history.widen(len(nominal))
        self._ignored = np.zeros(len(nominal), np.bool_)
        self._ignored[list(ignored)] = self._ignores = bool(ignored)
        if stale := {
            index for index in ignored if index < len(self._columns) and self._columns["blocks"][index]
        }:
            self._columns[sorted(stale)] = np.zeros(1, COLUMN)
            self._ongoing = {index: it for index, it in self._ongoing.items() if index not in stale}
            if self._relations is not None and stale.intersection(self._relations.chosen.tolist()):
                self._relations = None

    @property
    def quiet_rows(self) -> int:
        """So many further rows cannot cause a notice."""
        return min(self.detector.quiet_rows, BLOCK - 1 - self.rows_seen % BLOCK)

    def update(self, rows: Floats) -> list[Notice]:
        """Take a matrix of rows, and return the notices that they cause, in order."""
        notices: list[Notice] = []
        start = 0
        while start < len(rows):
            stop = start + _RECENT - self.rows_seen % _RECENT
            self._take(rows[start:stop], notices)
            start = stop
        return notices

    def to_bytes(self) -> bytes:
        """The detector is not in it."""
        columns = _unpacked(self._records) if isinstance(self._records, bytes) else self._records
        arrays: dict[str, NDArray[Any]] = {
            "columns": columns.view(np.uint8).reshape(-1, COLUMN.itemsize),
            "rows": self._recent_rows(self._oldest(self.rows_seen), self.rows_seen),
        }
        arrays |= self._relations.save() if self._relations else {}
        saved = _Saved(
            self.false_alarms, self._started, self._memory, self._ongoing, self._left_out, self._announced
        )
        return pack_state(_KIND, _FORMAT, saved, arrays)

    @classmethod
    def from_bytes(cls, data: bytes, detector: InputDetector) -> Self:
        saved, arrays = unpack_state(data, _KIND, _FORMAT, _Saved)
        watch = cls(detector, saved.false_alarms)
        width, seen = len(watch._nominal), detector.rows_seen
        watch._records = arrays.take("columns", np.uint8, (None, COLUMN.itemsize)).reshape(-1).view(COLUMN)
        watch._keep(arrays.take("rows", np.float64, (seen - watch._oldest(seen), width)))
        _check(saved, watch._columns, arrays, width, seen)
        watch._started, watch._left_out, watch._announced = saved.started, saved.left_out, saved.announced
        watch._memory, watch._ongoing = saved.memory, saved.ongoing
        if "chosen" in arrays:
            watch._relations = Relations.load(arrays, len(watch._columns))
        return watch

    @staticmethod
    def _oldest(position: int) -> int:
        """The first row that the next block's review can ask for."""
        return max(0, position - position % BLOCK + BLOCK - _RECENT)

    def _keep(self, rows: Floats) -> None:
        self._history: History | None = History(
            rows, np.empty(len(rows), np.float32), self.rows_seen - len(rows)
        )

    def _recent_rows(self, start: int, stop: int) -> Floats:
        return (self._history or self.detector.history).rows(start, stop)

    def _share_history(self) -> None:
        """Do without a copy of the rows if the detector has the very same."""
        theirs, span = self.detector.history, (self._oldest(self.rows_seen), self.rows_seen)
        if theirs.first <= span[0] and theirs.rows(*span).tobytes() == self._recent_rows(*span).tobytes():
            self._history = None

    def _take(self, rows: Floats, notices: list[Notice]) -> None:
        first = self.rows_seen
        oldest, hides = self._oldest(first), self._left_out or self._ignores
        if self._history is None and hides:
            self._keep(self._recent_rows(oldest, first).copy())
        elif self._history is not None and not hides and first % BLOCK == 0:
            self._share_history()
        if self._history is not None:
            self._history.append(rows, oldest)
        if hides:
            rows = rows.copy()
            rows[:, self._ignored] = rows[:, self._left_out] = np.nan
        alarms: list[tuple[Alarm, Floats]] = []
        self.detector.update(rows, lambda alarm, around: alarms.append((alarm, around.copy())), oldest)
        for end in range(first - first % BLOCK + BLOCK, self.rows_seen + BLOCK, BLOCK):
            while alarms and alarms[0][0].detected_at < end:
                self._sort(*alarms.pop(0), end - BLOCK, notices)
            if end <= self.rows_seen:
                self._judge(end, notices)

    def _grow(self) -> None:
        if len(self._columns) < len(self._nominal):
            columns = np.zeros(len(self._nominal), COLUMN)
            columns.view(np.uint8)[: self._columns.nbytes] = self._columns.view(np.uint8)
            self._records = columns

    def _sort(self, alarm: Alarm, rows: Floats, judged: int, notices: list[Notice]) -> None:
        self._grow()
        named = [it for it in alarm.columns if not (self._ignored[it.column] or it.column in self._left_out)]
        if not named:
            return
        alarm = alarm._replace(columns=named)
        if notice := sort_alarm(alarm, rows, self._columns, self._nominal, self._memory, judged):
            # ABCD has not seen every column, and the model needs them all.
            start = max(alarm.change_point, self._oldest(alarm.detected_at), self._started)
            after = self._recent_rows(start, alarm.detected_at + 1).copy()
            notices.append(notice._replace(rows_after=after))

    def _judge(self, end: int, notices: list[Notice]) -> None:
        self._grow()
        columns, bar = self._columns, self._find_bar()
        recent = self._recent_rows(self._oldest(end - 1), end)
        rows = recent[-BLOCK:]
        has_news = judge_block(
            rows, columns, self._nominal, self._ignored, end // BLOCK - 1, bar, np.empty(SCRATCH)
        )
        found: list[Notice | None] = []
        if has_news or self._memory.rescaled or (self._ongoing and end % _FOLLOW_EVERY == 0):
            found += Review(Block(columns, self._nominal, recent, end, self._memory), self._ongoing).run()
            self._forget_old_units()
        if end % _RECENT == 0:
            self._leave_out()
            if self._relations is None or end % _CHOOSE_EVERY == 0:
                self._choose_related()
        if self._relations is not None and (verdict := self._relations.judge(rows, columns, bar)) != QUIET:
            found.append(sort_relation(self._relations, verdict, recent, columns, self._memory, end))
        for notice in filter(None, found):
            onset = max(notice.change_point, end - self.look_back, self._started)
            notices.append(notice._replace(change_point=onset))

    def _forget_old_units(self) -> None:
        """Relations that had learned a column in two units would soon blame the others."""
        if self._relations is not None:
            chosen = self._relations.chosen
            renewed = chosen[self._columns["valued_blocks"][chosen] == 1].tolist()
            if any(self._memory.has_had_unit(index, GROSS) for index in renewed):
                self._relations = None

    def _find_bar(self) -> float:
        """The evidence at which the columns' levels together raise the false alarms that were asked for."""
        count = max(1, int(np.count_nonzero(self._columns["blocks"])))
        if self._bar[:2] != (self.false_alarms, count):
            chance = self.false_alarms * 1e-6 * BLOCK / (count * _TRIES)
            self._bar = self.false_alarms, count, round(NormalDist().inv_cdf(chance / 2) ** 2 / 2, 6)
        return self._bar[2]

    def _leave_out(self) -> None:
        roles = self._columns["role"]
        self._left_out = roles.nonzero()[0].tolist()
        for index in self._left_out:
            if index not in self._announced:
                self._announced.append(index)
                self.recognised.append((index, int(roles[index])))

    def _choose_related(self) -> None:
        """Start again only if a column has dropped out, or many have come."""
        columns = self._columns
        width = columns["high"] - columns["low"]
        is_fit = (width > 0) & (columns["role"] == ORDINARY) & (columns["is_open"][:, GAP] == 0)
        is_fit &= (columns["reference"][:, MISSING, 0, MEAN] < 0.05) & ~columns["is_open"][
            :, [MISSING, layout.STUCK]
        ].any(axis=1)
        # One that mostly holds a single value says little of the others, and its rare moves would look vast.
        is_fit &= (
            columns["habit"][:, 1, layout.RUN_SQUARES]
            < _LONGEST_HOLD * columns["habit"][:, 1, layout.RUN_ROWS]
        )
        chosen = is_fit.nonzero()[0][:MOST_COLUMNS]
        old = self._relations
        is_sound = (
            old and not old.is_starved and not columns["role"][old.chosen].any() and width[old.chosen].all()
        )
        if old and is_sound and len(chosen) < 1.2 * len(old.chosen):
            return
        self._relations = None
        if len(chosen) >= 2:
            self._relations = Relations(chosen, columns["low"][chosen] + width[chosen] / 2, width[chosen])


def _unpacked(records: bytes) -> Records:
    return np.frombuffer(bytearray(lz4.decompress_block(records)), COLUMN)


def _check(saved: _Saved, columns: Records, arrays: SavedArrays, width: int, seen: int) -> None:
    """The kernels trust what they index by."""
    named = [*saved.left_out, *saved.ongoing, *saved.memory.rescaled]
    episodes = [(index, it) for index, some in saved.ongoing.items() for it in some]
    holds = 0 < saved.false_alarms <= 1000 and len(columns) <= width and 0 <= saved.started <= seen
    holds = holds and all(0 <= index < len(columns) for index in named)
    holds = holds and all(0 <= it.channel < layout.CHANNELS and it.change.column == at for at, it in episodes)
    holds = holds and saved.memory.regimes in range(0, layout.REGIMES + 1, 2)
    holds = holds and bool(((columns["n_spans"] >= 0) & (columns["n_spans"] <= layout.SPANS)).all())
    arrays.require(holds, "it contradicts itself")


def compile_kernels() -> None:
    """Compile, or load from the cache, every kernel that the watch and the detectors can need."""
    compile_detectors()
    rows = np.random.default_rng(0).normal(size=(1600, 3))
    rows[:, 1] = rows[:, 0] + 0.1 * rows[:, 1]
    rows[1000:, 1] *= -1
    rows[1400:, 2] += 5
    watch = InputWatch(InputDetector(DetectorSettings()), 1.0)
    watch.reshape([False] * 3)
    watch.update(rows)
    assert watch._relations is not None
    watch._relations.blame(rows[:BLOCK])
