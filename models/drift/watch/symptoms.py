"""Describes what a column's channel has found: since when, what kind of change, and its figures."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records
from thalweg.models.drift.watch import diagnosis, layout
from thalweg.models.drift.watch.changes import Change, Share
from thalweg.models.drift.watch.diagnosis import Profile, share_severity
from thalweg.models.drift.watch.judging import CALM
from thalweg.models.drift.watch.layout import ABOVE, BELOW, BLOCK, GAP, LEVEL, MISSING, NOVEL, SPREAD, STUCK
from thalweg.models.drift.watch.memory import Memory
from thalweg.models.drift.watch.units import gross_growth, is_steady, rests, with_unit

LEAST_AFTER = 16
_RENAMED_WITHIN = 64
_LEAST_GROWTH = math.log(4 / 3)


class Symptom(NamedTuple):
    """A fault leaves `is_new` to the column's habits. Faults whose marks lie within `tolerance` are alike."""

    change: Change
    mark: float = 0.0
    tolerance: float = 0.0
    is_new: bool | None = None
    growth: float | None = None  # the logarithm of the factor, if it may be a change of unit


def known_sentinels(column: Any) -> list[float]:
    is_known = column["is_open"][BELOW:NOVEL] * column["stray_repeats"] >= layout.SENTINEL_REPEATS
    return [float(value) for value in column["stray"][is_known]]


def comes_and_goes(column: Any, share: float) -> bool:
    """Whether it is often missing, and ordinary blocks have been this empty."""
    reference = column["reference"][MISSING, 0]
    return bool(
        reference[layout.MEAN] > 0.05 and reference[layout.HIGHEST] >= share > reference[layout.LOWEST] + 0.3
    )


def rough_mark(column: Any, channel: int) -> float | None:
    """What faults have in common if their exact value does not matter."""
    if channel in (BELOW, ABOVE):  # Strays are alike if they reach about as far.
        return float(math.frexp(column["stray"][channel - BELOW] - (column["low"] + column["high"]) / 2)[1])
    return layout.LARGEST if channel == STUCK else None


def _find_growth(column: Any, before: Profile, after: Profile) -> float | None:
    """Of a steady column whose steps have grown or shrunk along with its mean."""
    # The column's own mean step has taken in the latest block already.
    steps = column["reference"][SPREAD, 0]
    is_scaled = steps[layout.COUNT] and after.step and before.mean * after.mean > 0 and not rests(column)
    if not (is_steady(column) and is_scaled and abs(before.mean) > before.deviation / 2):
        return None
    growth = math.log(abs(after.mean)) - math.log(abs(before.mean))
    stretch = math.log(after.step) - float(steps[layout.MEAN])
    return growth if abs(growth) > _LEAST_GROWTH and abs(stretch - growth) < abs(growth) / 2 else None


def _count_changed(figures: Floats, usual: float, now: float) -> int:
    """How many of the latest figures look more like the new one than the usual one."""
    lead = np.cumsum(((figures - (usual + now) / 2) * np.sign(now - usual))[::-1])
    return 1 + int(lead.argmax())


class Block(NamedTuple):
    """The block that has just been judged, which ends at row `end` and is the last of `recent`."""

    columns: Records
    nominal: NDArray[np.bool_]
    recent: Floats
    end: int
    memory: Memory

    def since(self, onset: int) -> Floats:
        return self.recent[-max(self.end - onset, LEAST_AFTER) :]

    def without_sentinel(self, rows: Floats, index: int) -> Floats:
        """A column's cells, with NaN for a sentinel that is known already."""
        cells = rows[:, index]
        return np.where(np.isin(cells, known_sentinels(self.columns[index])), np.nan, cells)

    def is_still_missing(self, index: int) -> bool:
        """Whether the rows since a gap's end are plainly emptier than they used to be."""
        column = self.columns[index]
        cells = self.recent[int(column["overlong_end"][0]) - self.end :, index]
        usual = column["reference"][MISSING, 0, layout.MEAN]
        return bool(len(cells) >= 8 and (~np.isfinite(cells)).mean() > (1 + usual) / 2)

    def find_onset(self, index: int, channel: int) -> int:
        column = self.columns[index]
        age = int(column["age"][channel])
        if channel >= GAP:
            return self.end - age
        usual, now = column["usual"][channel], column["now"][channel]
        latest = np.arange(self.end // BLOCK - age // BLOCK, self.end // BLOCK) % layout.RING
        age = BLOCK * _count_changed(column["ring"][channel, latest], usual, now)
        if age > len(self.recent) or channel == SPREAD or (channel == NOVEL and not self.nominal[index]):
            return self.end - age
        cells, lower, upper = self.recent[:, index], column["lower_bound"], column["upper_bound"]
        if channel == LEVEL:
            signs = np.where(np.isnan(cells), usual, np.clip(cells, lower, upper))
        elif channel == MISSING:
            signs = ~np.isfinite(cells)
        elif channel == NOVEL:
            is_past_limit = np.isnan(cells) & np.signbit(cells)
            signs = is_past_limit | (cells >= diagnosis.known_codes(self.columns, index))
        else:
            signs = cells < lower if channel == BELOW else cells > upper
        return self.end - _count_changed(signs, usual, now)

    def describe(self, index: int, channel: int, onset: int) -> Symptom:
        if channel in (GAP, MISSING):
            return self._of_missing(index, channel, onset)
        if self.nominal[index]:
            return self._of_categories(index, channel, onset)
        column = self.columns[index]
        before = diagnosis.profile(column["sample"].reshape(-1, 1), self.columns[index : index + 1], 0)
        level = column["reference"][LEVEL, 0]
        mean = float(level[layout.MEAN]) if level[layout.COUNT] else before.mean
        # The sample's rows are not neighbours, so they show neither steps nor runs.
        before = before._replace(
            values=max(before.values, 1), mean=mean, step=float(column["step"]), longest_run=math.inf
        )
        rows = self.since(onset)
        cells = self.without_sentinel(rows, index) if channel in (LEVEL, SPREAD) else rows[:, index].copy()
        after = diagnosis.profile(cells.reshape(-1, 1), self.columns[index : index + 1], 0)
        after = after if after.values else before
        moved = diagnosis.level_severity(before, after)
        shift = Change(index, "level", before.mean, after.mean, moved, 0.0, before.mean, after.mean)
        if channel == STUCK:
            value = float(column["stuck_at"])
            change = shift._replace(kind="stuck", before=before.step, after=0.0, severity=max(moved, 1.0))
            # A slow column rests at one ordinary value or another, and that is one habit.
            is_ordinary = column["low"] <= value <= column["high"]
            return Symptom(change._replace(value=value), layout.LARGEST if is_ordinary else value)
        if channel in (BELOW, ABOVE):
            symptom = self._of_strays(shift, channel, before, after, onset)
        else:
            symptom = self._of_shift(shift, channel, before, after, onset)
        change = with_unit(symptom.change, column["sample"], cells)
        growth = gross_growth(change, column) or _find_growth(column, before, after)
        return symptom._replace(change=change, growth=growth)

    def _of_missing(self, index: int, channel: int, onset: int) -> Symptom:
        column = self.columns[index]
        usual, now = float(column["reference"][MISSING, 0, layout.MEAN]), float(column["now"][channel])
        if channel == GAP:
            now = 1.0
        elif column["age"][channel] == BLOCK:
            now = max(now, float((~np.isfinite(self.recent[onset - self.end :, index])).mean()))
        is_heir = (self.nominal == self.nominal[index]) & (self.columns["blocks"] > 0)
        is_heir &= np.abs(self.columns["first_row"] - onset) <= _RENAMED_WITHIN
        is_heir &= self.columns["first_row"] > column["first_row"]
        heir = int(is_heir.argmax()) if is_heir.sum() == 1 else None
        change = Change(index, "missing", usual, now, share_severity(usual, now), partner=heir)
        return Symptom(change, is_new=False if channel == MISSING and comes_and_goes(column, now) else None)

    def _of_strays(self, shift: Change, channel: int, before: Profile, after: Profile, onset: int) -> Symptom:
        column = self.columns[shift.column]
        stray, low, high = (
            float(column["stray"][channel - BELOW]),
            float(column["low"]),
            float(column["high"]),
        )
        # A column that holds its values repeats its own extremes too.
        is_alien = not rests(column) or stray < 0 <= low or stray > high + 100 * (high - low)
        shares = float(column["usual"][channel]), float(column["now"][channel])
        strays = shift._replace(kind="range", before=shares[0], after=shares[1])
        if column["stray_repeats"][channel - BELOW] >= layout.SENTINEL_REPEATS and high > low and is_alien:
            return Symptom(strays._replace(value=stray), stray)
        change = diagnosis.diagnose_numbers(shift.column, before, after)._replace(value=None)
        change = strays if change.kind in ("relation", "stuck") else change
        is_wont = rests(column) or (self.memory.is_restless(shift.column) and not after.far)
        if is_wont and not self._is_new_state(shift, before, after, onset):
            return Symptom(change, is_new=False)
        return Symptom(change, rough_mark(column, channel) or 0.0, 2.0)

    def _of_shift(self, shift: Change, channel: int, before: Profile, after: Profile, onset: int) -> Symptom:
        index, memory = shift.column, self.memory
        column = self.columns[index]
        usual, now = float(column["usual"][channel]), float(column["now"][channel])
        change = diagnosis.diagnose_numbers(index, before, after)
        if channel == SPREAD and change.kind != "range":
            before, after = before._replace(step=math.exp(usual)), after._replace(step=math.exp(now))
            severity = math.expm1(min(abs(now - usual), 300))
            change = shift._replace(kind="spread", before=before.step, after=after.step, severity=severity)
        elif change.kind == "relation" or (change.kind == "spread" and channel == LEVEL):
            change = shift
        if channel == NOVEL:
            return Symptom(change, after.mean, before.deviation)
        is_new = memory.is_new_shift(index, channel, usual, now)
        # ABCD may have seen this too, or the column may be one that goes everywhere.
        if memory.has_told(change, onset, False) or memory.is_restless(index) or rests(column):
            is_new &= self._is_new_state(change, before, after, onset)
        return Symptom(change, is_new=is_new)

    def _is_new_state(self, change: Change, before: Profile, after: Profile, onset: int) -> bool:
        times = self.memory.times_told(change.column)
        return diagnosis.is_new_state(self.columns, change, before, after, onset, self.end, times)

    def _of_categories(self, index: int, channel: int, onset: int) -> Symptom:
        column = self.columns[index]
        before = {code: share for code, share in enumerate(column["code_share"].tolist()) if share}
        if channel == STUCK:
            code = max(-1, int(column["stuck_at"]))  # -1 is any category past the limit
            share = Share(code, before.get(code, 0.0), 1.0)
            return Symptom(
                Change(index, "stuck", share.before, 1.0, share_severity(*share[1:]), shares=(share,)),
                layout.LARGEST,
            )
        known = diagnosis.known_codes(self.columns, index)
        after = diagnosis.shares_of(self.since(onset)[:, index])[0]
        # Among many categories only what is certain is named, as a few rows misjudge most of the shares.
        named = {code for code in after if code >= known}
        if column["strength"][layout.VANISHED] >= CALM:
            named.add(int(column["vanished"]))
        if len(before) <= 4:
            named.update(before)
        before = {code: share for code, share in before.items() if code in named and code < known}
        after = {code: share for code, share in after.items() if code in named}
        change = diagnosis.diagnose_categories(index, before, after, known)
        if not change.shares:  # They are past the limit of categories.
            usual, now = float(column["usual"][channel]), float(column["now"][channel])
            change = Change(index, "category", usual, now, share_severity(usual, now))
        commonest = max(after, key=after.__getitem__, default=known)
        return Symptom(change, float(column["vanished"] if channel == layout.VANISHED else commonest))
