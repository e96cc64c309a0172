"""Turns the alarms of ABCD and of the relations into notices: what changed, and whether that is new."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.compiled import Floats, Records
from thalweg.models.drift.alarms import Alarm, moments
from thalweg.models.drift.watch import diagnosis
from thalweg.models.drift.watch.changes import MOST_NAMED, Change, Notice
from thalweg.models.drift.watch.episodes import SETTLING
from thalweg.models.drift.watch.layout import (
    BLOCK,
    LARGEST,
    LEVEL,
    ORDINARY,
    REGIMES,
    STUCK,
    VARIANCE,
)
from thalweg.models.drift.watch.memory import Memory
from thalweg.models.drift.watch.relations import FAR, PAIR_BLOCKS, Relations
from thalweg.models.drift.watch.symptoms import known_sentinels
from thalweg.models.drift.watch.units import gross_growth, with_unit

_ROWS_BEFORE = 256
_LONG_REFERENCE = 128  # blocks
_MANY_COLUMNS = 4

_LEAST_PAIR_CHANGE = 0.4
# A column with this score would have raised ABCD's alarm alone.
_SUFFICIENT = 12.0


def sort_alarm(
    alarm: Alarm,
    rows: Floats,
    columns: Records,
    nominal: NDArray[np.bool_],
    memory: Memory,
    judged: int,
) -> Notice | None:
    """`rows` end with the one that raised the alarm. None if it says nothing that needs saying."""
    split, onset = len(rows) - (alarm.detected_at + 1 - alarm.change_point), alarm.change_point
    before, after = rows[max(0, split - _ROWS_BEFORE) : split], rows[split:]
    top = alarm.columns[0].score
    if top < _SUFFICIENT and _has_presence_changed(before, after):
        return None  # A column that stops or resumes moves the loss, and others get the blame.
    found: list[tuple[Change, bool | None]] = []
    new_units = []
    for index, score, mean_before, mean_after in alarm.columns[:MOST_NAMED]:
        if nominal[index]:
            (old, n_old), (new, n_new) = (diagnosis.shares_of(side[:, index]) for side in (before, after))
            if len(old) > 0.9 * n_old and len(new) > 0.9 * n_new:
                continue  # an id that has not been recognised yet
            change = diagnosis.diagnose_categories(index, old, new, diagnosis.known_codes(columns, index))
            is_new = diagnosis.is_new_mix(columns, change, max(n_new, 1), onset, judged)
        else:
            sides = diagnosis.profile(before, columns, index), diagnosis.profile(after, columns, index)
            if not (sides[0].values and sides[1].values):
                continue
            if not (sides[0].deviation or sides[1].deviation) and sides[0].mean == sides[1].mean:
                continue
            change = diagnosis.diagnose_numbers(index, *sides)
            change = with_unit(change, before[:, index], after[:, index])
            is_new = None
            if change.kind != "relation":
                is_new = diagnosis.is_new_state(
                    columns, change, *sides, onset, judged, memory.times_told(index)
                )
            if _is_known_sentinel(change, columns[index]):
                is_new = False
            elif change.factor is not None:
                verdict = _is_new_unit(change, columns, memory, onset)
                is_new = is_new if verdict is None else verdict
                new_units += [index] if verdict else []
                mean_after = change.mean_after or mean_after
        found.append((change._replace(score=score, mean_before=mean_before, mean_after=mean_after), is_new))
    if not found:
        return None
    # No other test will report a change of unit once it is counted, so it leads whatever its score.
    found.sort(key=lambda item: item[0].column not in new_units)
    leaders = [(change, is_new) for change, is_new in found if change.score >= found[0][0].score / 2]
    if len(leaders) == 1 and _can_wait(found[0][0], columns):
        return None
    if all(is_new is None for _, is_new in leaders):
        found[0] = _explain_jointly(
            found[0][0], [change for change, _ in found], before, after, nominal, memory
        )
        leaders[0] = found[0]
        # If no column accounts for the move of the loss, that is chance or a column that wanders.
        if found[0][0].partner is None and memory.has_told_missing(onset - _ROWS_BEFORE * 2):
            return None
        is_vague = found[0][0].partner is None and top < _SUFFICIENT
        if is_vague and (_wanders(columns).any() or (alarm.severity < 1 and not alarm.localised)):
            return None
    if _is_new_regime([change.column for change, _ in found], before, after, columns, nominal, memory):
        found = [(change, True) for change, _ in found]
        leaders = found[: len(leaders)]
    is_news = any(is_new for _, is_new in leaders)
    memory.returns += not is_news
    if all(
        memory.has_told(change, onset, bool(is_new)) for change, is_new in leaders if is_new or not is_news
    ):
        return None
    if not is_news and _is_fault(found[0][0], columns):
        return None  # The column's own watch knows its habits, and says when the fault has ended.
    found.sort(key=lambda item: not (is_news and item[1]))
    changes = [_plainly(change, found[0][0]) for change, _ in found]
    for change, (_, is_new) in zip(changes, found, strict=True):
        memory.tell(change, alarm.detected_at, is_news and is_new is not False)
    if is_news and len(alarm.columns) >= _MANY_COLUMNS and alarm.localised:
        memory.upheaval = alarm.detected_at
    return Notice(alarm.detected_at, onset, changes, not is_news, before, after, alarm.localised)


def _is_known_sentinel(change: Change, column: Any) -> bool:
    """It comes in bursts by chance, and the column's own watch says if it has truly grown commoner."""
    return change.kind == "range" and change.value in known_sentinels(column)


def _is_new_unit(change: Change, columns: Records, memory: Memory, onset: int) -> bool | None:
    """None unless it is a gross change of unit that has not been found yet."""
    growth = gross_growth(change, columns[change.column])
    if growth is None or memory.has_unit(change.column, growth, onset):
        return None
    memory.rescaled[change.column] = onset
    return memory.is_new_unit(change.column, growth, onset)


def _can_wait(change: Change, columns: Records) -> bool:
    """Over millions of rows ABCD's weakest alarms are chance. If not, a long reference soon shows it."""
    column = columns[change.column]
    is_known_well = column["valued_blocks"] >= _LONG_REFERENCE and not _wanders(columns)[change.column]
    would_show = change.kind == "level" or (change.kind == "spread" and change.severity > 0.6)
    is_weak = change.score < 2 * _SUFFICIENT and not gross_growth(change, column)
    return bool(is_known_well and would_show and is_weak)


def _wanders(columns: Records) -> NDArray[np.bool_]:
    """Those that move more from block to block than within one."""
    return np.asarray(columns["reference"][:, LEVEL, 0, VARIANCE] > columns["variance"])


def _is_fault(change: Change, columns: Records) -> bool:
    column = columns[change.column]
    return bool(change.value is not None or column["is_open"][STUCK] or known_sentinels(column))


def _is_new_regime(
    named: list[int],
    before: Floats,
    after: Floats,
    columns: Records,
    nominal: NDArray[np.bool_],
    memory: Memory,
) -> bool:
    """Whether the columns' levels are new together, though each may have had its own before."""
    if memory.regimes >= REGIMES or memory.is_cyclic:
        return False
    regimes, count = columns["regimes"], memory.regimes
    (_, old, old_variance), (values, new, variance) = (
        moments(np.clip(side, -LARGEST, LARGEST)) for side in (before, after)
    )
    regimes[:, count], regimes[:, count + 1] = old, new
    memory.regimes += 2
    # A slow column is elsewhere each time, and so counts only if it is named.
    counts = columns["step"] ** 2 > columns["variance"] / 4
    counts[named] = True
    counts &= ~nominal & (values > 1) & (columns["role"] == ORDINARY)
    scale = np.sqrt(np.maximum(variance, old_variance) + columns["variance"])[counts, None] + 1e-150
    gaps = np.minimum(np.abs(regimes[counts, : count + 1] - new[counts, None]) / scale, 1e6)
    distances = (np.maximum(gaps - 2.5 / np.sqrt(values[counts, None]), 0) ** 2).sum(axis=0)
    return len(named) > 1 and bool(distances.min() > distances[-1] / 25 + 0.01)


def _has_presence_changed(before: Floats, after: Floats) -> bool:
    return bool(np.abs(np.isnan(before).mean(axis=0) - np.isnan(after).mean(axis=0)).max() > 0.25)


def _explain_jointly(
    leader: Change,
    named: list[Change],
    before: Floats,
    after: Floats,
    nominal: NDArray[np.bool_],
    memory: Memory,
) -> tuple[Change, bool]:
    """No column has clearly changed by itself, so look for a correlation of the leader's that has."""
    others = [change.column for change in named[1:]] + list(range(min(len(nominal), 64)))
    moves = [
        (
            other,
            diagnosis.correlate(before, leader.column, other),
            diagnosis.correlate(after, leader.column, other),
        )
        for other in dict.fromkeys(others)
        if other != leader.column and not (nominal[other] or nominal[leader.column])
    ]
    # Only a correlation that was or has become strong can be told from chance in a few rows.
    moves = [move for move in moves if np.abs(move[1:]).max() > 0.7]
    other, old, new = max(moves, key=lambda move: abs(move[2] - move[1]), default=(0, 0.0, 0.0))
    if abs(new - old) < _LEAST_PAIR_CHANGE:
        return leader, not (leader.column in memory.told or memory.is_cyclic)
    change = leader._replace(before=old, after=new, partner=other, severity=_pair_severity(old, new))
    is_new = memory.is_new_correlation(leader.column, other, old, new)
    # A few rows say little of a column that is always on the move. The long reference judges that one.
    return change, is_new and not memory.is_restless(leader.column)


def _plainly(change: Change, leader: Change) -> Change:
    """A column with no relation to show is given by its means."""
    if change.kind != "relation" or change.partner is not None:
        return change
    if change.column == leader.partner:
        return change._replace(before=leader.before, after=leader.after, partner=leader.column)
    return change._replace(kind="level")


def _pair_severity(before: float, after: float) -> float:
    return abs(after - before) / math.sqrt(max(1 - before * before, 1e-6))


def _is_changing(column: Any) -> bool:
    """Or has just settled in a new state, so that its rows count in the relations again."""
    has_just_settled = column["valued_blocks"] < min(2 * PAIR_BLOCKS, column["blocks"] - SETTLING // BLOCK)
    return bool(column["is_open"].any() or has_just_settled)


def sort_relation(
    relations: Relations, verdict: int, recent: Floats, columns: Records, memory: Memory, end: int
) -> Notice | None:
    head = relations.head[0]
    if verdict == FAR:
        onset, blamed = end - BLOCK, relations.blame(recent[-BLOCK:])
        old, new = math.exp(head["usual"]), float(head["peak"])
        changes = [Change(index, "relation", old, new, new / old - 1, score) for index, score in blamed]
        is_new = memory.is_new_distance([index for index, _ in blamed], new)
        # A column that has been everywhere has no usual relations to leave.
        is_new &= not (memory.is_restless(blamed[0][0]) and _wanders(columns)[blamed[0][0]])
    else:
        onset = end - PAIR_BLOCKS * BLOCK
        pair = relations.chosen[[int(head["first"]), int(head["second"])]].tolist()
        old, new = float(head["pair_before"]), float(head["pair_after"])
        changes = [
            Change(index, "relation", old, new, _pair_severity(old, new), abs(new - old), partner=other)
            for index, other in (pair, pair[::-1])
        ]
        is_new = memory.is_new_correlation(pair[0], pair[1], old, new) and not head["pair_was_seen"]
    # A column that has changed by itself breaks its relations too.
    if memory.is_aftermath(end) or any(
        _is_changing(columns[change.column]) or memory.has_told(change, onset - 2 * BLOCK, is_new)
        for change in changes
    ):
        return None
    if verdict == FAR:
        # A change of unit in a block's last rows shows here first.
        scaled = (with_unit(it, columns["sample"][it.column], recent[-BLOCK:, it.column]) for it in changes)
        if units := [it for it in scaled if gross_growth(it, columns[it.column])]:
            changes, is_new = units, True in [_is_new_unit(it, columns, memory, onset) for it in units]
    for change in changes:
        memory.tell(change, end - 1, is_new)
    sample = np.ascontiguousarray(columns["sample"].T)
    return Notice(end - 1, onset, changes, not is_new, sample, recent[-BLOCK:].copy())
