"""Takes one row or label: reads the windows of its entities, and then adds it to their histories."""

import math
from typing import Any

from thalweg.models.core.compiled import Floats, Integers, Records, entry, spliced
from thalweg.models.derived.layout import CLOCK, LEVELS, ROUTE, TIME, TURNED
from thalweg.models.derived.thinning import thin
from thalweg.models.derived.windows import read_windows

_FEW_CELLS = 8
_LARGEST = 1e100


@entry
def take_event(
    cells: Records,
    entities: Records,
    table: Integers,
    head: Records,
    groups: Records,
    windows: Records,
    feeds: Records,
    formulas: Records,
    series: Records,
    names: Records,
    numbers: Floats,
    is_row: bool,
) -> int:
    """Return 0, or else how many free cells it needs, having changed no history.

    `names` has the event's entity in each group, or 0. `numbers` has its inputs, and gets a row's outputs.
    """
    for number in range(len(groups)):
        group = groups[number]
        group.place = 0
        if names[number] and (group.end_feed > group.first_feed or (is_row and group.end > group.first)):
            wanted = _find_room(cells, entities, table, head[0], group, names[number])
            if wanted:
                return int(wanted)
    for number in range(len(groups) if is_row else 0):
        group = groups[number]
        own = cells[group.place + 1 : group.place + 1 + entities[group.place].count]
        read_windows(own, numbers[TIME], windows[group.first : group.end], series, numbers)
        for place in range(group.first, group.end):
            output = windows[place].output
            if not names[number]:
                numbers[output] = math.nan
            elif windows[place].turns and numbers[TURNED]:
                numbers[output] = 1 - numbers[output]
    for number in range(len(formulas)):
        formula = formulas[number]
        left, right = numbers[formula.left], numbers[formula.right]
        result = left / right if formula.is_ratio else left - right
        numbers[formula.output] = result if abs(result) < _LARGEST else math.nan
    for number in range(len(groups)):
        group = groups[number]
        if group.place:
            _add(cells, entities[group.place], head[0], group, number, windows, feeds, series, numbers)
    return 0


@spliced
def _find_room(cells: Records, entities: Records, table: Integers, head: Any, group: Any, name: Any) -> Any:
    """Set the group's `place` to the entity, which is made or moved if it has no room for this event."""
    mask = len(table) - 1
    slot = int(name >> 1) & mask
    while table[slot] and entities[table[slot]].name != name:
        slot = (slot + 1) & mask
    old = group.place = table[slot]
    count = entities[old].count
    needed = count + group.end_feed - group.first_feed
    if needed <= entities[old].room:
        return 0
    room = needed + (2 + needed // 4 if count else 0)
    if head.top + 1 + room > len(cells) or 2 * head.slots >= mask:
        return 1 + room
    group.place = table[slot] = head.top
    head.top += 1 + room
    head.slots += old == 0
    for place in range(1 + count):
        cells[group.place + place] = cells[old + place]
    entities[group.place].name, entities[group.place].room, entities[old].count = name, room, 0
    return 0


@spliced
def _add(
    cells: Records,
    entity: Any,
    head: Any,
    group: Any,
    number: int,
    windows: Records,
    feeds: Records,
    series: Records,
    numbers: Floats,
) -> None:
    time, before, own = numbers[TIME], entity.count, cells[group.place + 1 :]
    for place in range(group.first_feed, group.end_feed):
        feed = feeds[place]
        if not math.isnan(numbers[feed.input]):
            _insert(
                own, entity.count, time, feed.series, numbers[feed.input], series[feed.series].is_distinct
            )
            entity.count += 1
    if entity.count == before:
        return
    if before == 0:
        entity.latest, entity.group, entity.route, entity.thin_at = time, number, numbers[ROUTE], _FEW_CELLS
    if entity.count >= entity.thin_at:
        clock = time if math.isnan(numbers[CLOCK]) else numbers[CLOCK]
        entity.count = thin(own[: entity.count], time, clock, windows[group.first : group.end], series)
        entity.thin_at = entity.count + max(_FEW_CELLS, entity.count // 8)
    head.entities += before == 0
    head.cells += entity.count - before
    head.changes += 1
    entity.latest, entity.used = max(entity.latest, time), head.changes


@spliced
def _insert(cells: Records, count: int, time: float, series: int, value: float, is_distinct: int) -> None:
    place = count
    while place > 0 and cells[place - 1].time > time:
        cells[place] = cells[place - 1]
        place -= 1
    new = cells[place]
    new.time, new.series, new.count = time, series, 1
    new.total, new.spread, new.least, new.greatest = value, 0.0, value, value
    if not is_distinct:
        return
    new.least = math.inf
    while new.spread < LEVELS - 1 and not int(value) >> int(new.spread) & 1:
        new.spread += 1
    for other in range(count, -1, -1):
        same = cells[other]
        if other != place and same.total == value and same.series == series:
            if other < place:
                same.least = time
                break
            new.least = same.time
