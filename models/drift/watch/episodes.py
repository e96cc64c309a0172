"""Follows each column's faults from start to end, and groups those that come together."""

from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats
from thalweg.models.drift.watch import layout
from thalweg.models.drift.watch.changes import MOST_NAMED, Change, Notice, Share
from thalweg.models.drift.watch.diagnosis import profile
from thalweg.models.drift.watch.judging import CALM
from thalweg.models.drift.watch.layout import (
    ABOVE,
    BELOW,
    BLOCK,
    GAP,
    LEVEL,
    MISSING,
    NOVEL,
    SPREAD,
    STUCK,
    VANISHED,
)
from thalweg.models.drift.watch.symptoms import LEAST_AFTER, Block, comes_and_goes, rough_mark
from thalweg.models.drift.watch.units import rests

# A change in a column's values that has lasted this many rows is the column's new state.
SETTLING = 16 * BLOCK
# Which channel speaks for a column when several open at once.
_PRECEDENCE = (GAP, STUCK, MISSING, BELOW, ABOVE, VANISHED, NOVEL, LEVEL, SPREAD)
_OF_PRESENCE = (GAP, MISSING)
_JOINS_AT = 0.5  # the strength at which a channel opens along with the same one of another column
_CHANCE_GAP = 1e-9
_PAUSE = 8  # rows of one value
_TOGETHER = 8  # rows between the starts of runs

_Group = Literal["new", "recurring", "ended"]


class Episode(msgspec.Struct, array_like=True, eq=False):
    """The time for which one channel of a column is open."""

    channel: int
    onset: int
    opened: int
    change: Change
    share: float  # the highest that has been reported
    mark: float = 0.0
    is_told: bool = False
    is_habit: bool = False
    overdue: int | None = None  # the row at which a habit has lasted so long that it is a fault after all


Ongoing = dict[int, list[Episode]]  # by column


class Review:
    """Brings the ongoing episodes up to date with one block."""

    def __init__(self, block: Block, ongoing: Ongoing) -> None:
        self._block = block
        self._columns, self._memory, self._end = block.columns, block.memory, block.end
        self._ongoing = ongoing
        self._found: dict[_Group, dict[int, tuple[int, Change]]] = {"new": {}, "recurring": {}, "ended": {}}

    def run(self) -> list[Notice]:
        strength, opening = self._columns["strength"], self._opening()
        for index, episodes in list(self._ongoing.items()):
            for episode in episodes.copy():
                if episode not in episodes:
                    continue
                if strength[index, episode.channel] >= (1 if episode.channel >= GAP else CALM):
                    self._follow(episode)
                elif not self._is_running(episode):
                    self._close(episode)
        for channel in _PRECEDENCE if opening.any() else ():
            indices = opening[:, channel].nonzero()[0]
            for index in indices[np.argsort(-strength[indices, channel], kind="stable")].tolist():
                self._open(index, channel)
        self._take_up_units()
        notices = []
        for group, found in self._found.items():
            if found:
                # Faults have come first, and each channel's strongest. The first one gives the onset.
                onsets, changes = zip(*list(found.values())[:MOST_NAMED], strict=True)
                sides = self._columns["sample"].T.copy(), self._block.since(onsets[0]).copy()
                notice = Notice(self._end - 1, onsets[0], list(changes), group != "new", *sides)
                notices.append(notice._replace(ended=group == "ended"))
        return notices

    def _take_up_units(self) -> None:
        """A change of unit that no channel has opened for would leave two scales in one reference."""
        rescaled = self._memory.rescaled
        for index, onset in list(rescaled.items()):
            if self._end - onset >= len(self._block.recent):
                del rescaled[index]
                if index not in self._ongoing and self._columns["blocks"][index]:
                    self._renew(index)
                    self._columns["ring"][index, BELOW:] = np.nan

    def _opening(self) -> NDArray[np.bool_]:
        """By column and channel. Weaker evidence will do where another column has the same fault."""
        strength, is_closed = self._columns["strength"], self._columns["is_open"] == 0
        opening: NDArray[np.bool_] = (strength >= 1) & is_closed
        for index in np.flatnonzero(opening[:, GAP] & ~is_closed[:, MISSING]).tolist():
            # Gaps are longer anyway while much is missing.
            share = next(it.share for it in self._ongoing[index] if it.channel == MISSING)
            opening[index, GAP] = min(share, 0.95) ** self._columns["now"][index, GAP] < _CHANCE_GAP
        for channel in np.flatnonzero(opening.any(axis=0)).tolist():
            if channel in (GAP, STUCK):
                ages = self._columns["age"][:, channel]
                is_along = np.abs(ages - ages[opening[:, channel]].min()) <= _TOGETHER
                opening[:, channel] |= is_along & (strength[:, channel] >= CALM) & is_closed[:, channel]
            elif channel <= ABOVE:
                opening[:, channel] |= (strength[:, channel] >= _JOINS_AT) & is_closed[:, channel]
        return opening

    def _is_running(self, episode: Episode) -> bool:
        """A run that was opened along with others may still be short of its own limit."""
        age = self._columns["age"][episode.change.column, episode.channel]
        return episode.channel in (GAP, STUCK) and self._end - age <= episode.onset

    def _open(self, index: int, channel: int) -> None:
        column, memory = self._columns[index], self._memory
        column["is_open"][channel] = True
        others, now = self._ongoing.setdefault(index, []), float(column["now"][channel])
        if memory.is_aftermath(self._end) and not self._is_plain_fault(column, channel):
            onset, mark = self._end - int(column["age"][channel]), rough_mark(column, channel)
            if mark is not None:
                mark = memory.count_fault(index, channel, mark, 2.0, onset)[0].mark
            others.append(
                Episode(channel, onset, self._end, Change(index, "level", 0.0, 0.0, 0.0), now, mark or 0.0)
            )
            return
        onset = self._block.find_onset(index, channel)
        change, mark, tolerance, is_new, growth = self._block.describe(index, channel, onset)
        change = change._replace(score=float(column["strength"][channel]))
        episode = Episode(channel, onset, self._end, change, now)
        if is_new is None:
            habit, episode.is_habit = memory.count_fault(index, channel, mark, tolerance, onset)
            # A column that pauses anyway has a habit of resting long as soon as it has done so before.
            pauses = rests(column) or column["usual"][STUCK] >= _PAUSE
            episode.is_habit |= bool(channel == STUCK and habit.times > 1 and pauses)
            overdue = onset + 2 * habit.longest + 2 * BLOCK
            is_new = not episode.is_habit or overdue <= self._end
            episode.mark, episode.overdue = habit.mark, None if is_new else overdue
        # What the column's other channels have shown since about the same onset is the same fault.
        since = onset if channel in (GAP, STUCK) else onset - BLOCK
        is_known = any(other.opened > since and change.follows_from(other.change.kind) for other in others)
        # Strays move the level and the spread, which may take longer to show.
        is_known |= channel in (LEVEL, SPREAD) and change.score < 4 and any(map(self._moves_level, others))
        # A long tail can make a level close and open again while another channel shows the same change.
        onsets = [onset, *(other.onset for other in others)]
        is_counted = growth is not None and any(memory.has_unit(index, growth, it) for it in onsets)
        if growth is not None and not (is_known or is_counted):
            is_new |= memory.is_new_unit(index, growth, onset)
        episode.is_told = (is_counted and not is_known) or memory.has_told(change, onset, is_new)
        others.append(episode)
        if not (is_known or episode.is_told):
            is_new = is_new and (change.score >= 1 or bool(self._found["new"]))
            self._report(episode, "new" if is_new else "recurring")

    def _moves_level(self, episode: Episode) -> bool:
        """A sentinel does so only until the blocks from before it was known have left the windows."""
        is_left_out = episode.change.value is not None and self._end - episode.opened > layout.LONGEST * BLOCK
        return episode.channel in (BELOW, ABOVE) and not is_left_out

    @staticmethod
    def _is_plain_fault(column: Any, channel: int) -> bool:
        """One that no change in the world would explain."""
        if channel == STUCK:
            is_at_end = column["high"] > column["low"] and column["stuck_at"] in (
                column["low"],
                column["high"],
            )
            return not (rests(column) or is_at_end)
        if channel in (BELOW, ABOVE):
            return bool(
                column["stray_repeats"][channel - BELOW] >= layout.SENTINEL_REPEATS and not rests(column)
            )
        return channel in _OF_PRESENCE

    def _report(self, episode: Episode, group: _Group) -> None:
        episode.is_told = True
        self._found[group].setdefault(episode.change.column, (episode.onset, episode.change))
        self._memory.tell(episode.change, self._end - 1, group == "new")

    def _follow(self, episode: Episode) -> None:
        index, channel, age = episode.change.column, episode.channel, self._end - episode.opened
        if episode.overdue is not None and episode.overdue <= self._end:
            episode.overdue = None
            if not self._memory.has_told(episode.change, episode.onset, True):
                self._report(episode, "new")
        if channel in (GAP, STUCK):
            return
        column = self._columns[index]
        is_fault = channel == MISSING or (channel <= ABOVE and episode.change.value is not None)
        now = float(column["now"][channel])
        if not is_fault:
            if age >= SETTLING:
                self._settle(episode)
        elif age <= 2 * BLOCK or column["is_open"][GAP]:
            episode.share = max(episode.share, now)
        elif now > 1.5 * episode.share + 0.1:
            episode.change = episode.change._replace(before=episode.share, after=now)
            episode.onset, episode.opened = self._end - int(column["age"][channel]), self._end
            episode.share = now
            self._report(episode, "recurring" if episode.is_habit or comes_and_goes(column, now) else "new")

    def _settle(self, episode: Episode) -> None:
        """Take the column as it now is. Its old range and values stay known, as it may go back to them."""
        index = episode.change.column
        column = self._columns[index]
        if episode.channel == VANISHED:
            column["code_share"][column["code_absent"] >= SETTLING] = 0
        elif self._block.nominal[index]:
            column["codes_seen"][layout.WAITING :] = column["codes_seen"][layout.FRESH]
            column["reference"][NOVEL] = 0  # New categories may go on coming.
        else:
            self._renew(index)
        column["ring"][BELOW:] = np.nan
        for other in self._ongoing[index].copy():
            # Strays that the range has taken in have not gone, so no end may be reported for them.
            is_taken_in = other.channel in (BELOW, ABOVE) and (
                column["low"] <= column["stray"][other.channel - BELOW] <= column["high"]
            )
            if (
                other is episode
                or is_taken_in
                or (NOVEL <= other.channel <= SPREAD and episode.channel != VANISHED)
            ):
                self._drop(other)

    def _renew(self, index: int) -> None:
        """Start a numeric column's references again from its recent rows."""
        column, cells = self._columns[index], self._block.without_sentinel(self._block.recent, index)
        _widen(column, cells)
        column["sample"] = cells[-layout.SAMPLE_ROWS :]
        now = profile(cells.reshape(-1, 1), self._columns[index : index + 1], 0)
        # The figures of a far larger scale would take thousands of blocks to fade.
        if 0 < now.step < column["step"] / 4:
            column["variance"], column["step"] = now.deviation**2, now.step
        column["values"][column["values"] != layout.UNSEEN] = layout.KNOWN
        column["valued_blocks"] = 1
        column["reference"][LEVEL:] = 0

    def _drop(self, episode: Episode) -> None:
        index = episode.change.column
        self._ongoing[index].remove(episode)
        if not self._ongoing[index]:
            del self._ongoing[index]
        self._columns["is_open"][index, episode.channel] = self._columns["strength"][
            index, episode.channel
        ] = 0
        if habit := self._memory.find_habit(index, episode.channel, episode.mark, 0.0):
            habit.longest = max(habit.longest, self._end - episode.onset)

    def _close(self, episode: Episode) -> None:
        channel, change = episode.channel, episode.change
        index, is_of_presence = change.column, channel in _OF_PRESENCE
        column = self._columns[index]
        self._drop(episode)
        # Nothing of the fault may reach the references, or it would hide the next one.
        column["ring"][MISSING if is_of_presence else slice(BELOW, None)] = np.nan
        if channel == NOVEL and not self._block.nominal[index]:
            column["values"][column["values"] != layout.KNOWN] = layout.UNSEEN
        if channel in (BELOW, ABOVE) and change.value is None:
            # Strays that stayed near were the column's own extremes.
            width, stray = column["high"] - column["low"], column["stray"][channel - BELOW]
            if not width or column["low"] - 4 * width < stray < column["high"] + 4 * width:
                _widen(column, np.array([stray]))
        for other in self._ongoing.get(index, []).copy():
            if (other.channel in _OF_PRESENCE) != is_of_presence:
                continue
            if channel in (GAP, STUCK) and other.opened > episode.onset:  # A run's end is known exactly.
                if other.channel == MISSING and self._block.is_still_missing(index):
                    other.is_told |= episode.is_told
                    return
                episode.is_told |= other.is_told
                self._drop(other)
            elif other.opened <= episode.opened + BLOCK:
                # The same fault still shows there, and its end is the one to report.
                if episode.is_told:
                    other.is_told, other.change = True, change
                return
        told = self._memory.told.get(index)
        is_slight = channel in (LEVEL, SPREAD) and change.score < 2  # It has faded rather than ended.
        was_seen_to_return = told and not told.was_new and told.row >= episode.opened + LEAST_AFTER
        if episode.is_told and not is_slight and not (was_seen_to_return and not is_of_presence):
            run_end = int(column["overlong_end"][int(not is_of_presence)])
            onset = run_end if run_end > episode.onset else self._end - BLOCK
            self._found["ended"].setdefault(index, (onset, _reversed(change)))
            self._memory.tell(change, self._end - 1, False)


def _widen(column: Any, values: Floats) -> None:
    values = np.clip(values[np.isfinite(values)], -layout.LARGEST, layout.LARGEST)
    low, high = values.min(initial=column["low"]), values.max(initial=column["high"])
    column["lower_bound"] -= column["low"] - low
    column["upper_bound"] += high - column["high"]
    column["low"], column["high"] = low, high


def _reversed(change: Change) -> Change:
    shares = tuple(Share(code, after, before) for code, before, after in change.shares)
    figures = change.after, change.before, change.severity, change.score
    return Change(change.column, change.kind, *figures, change.mean_after, change.mean_before, shares=shares)
