"""Kernels that walk over all of a pool's entities."""

from thalweg.models.core.compiled import Integers, Records, entry


@entry
def list_entities(entities: Records, top: int, into: Integers) -> int:
    """Write the places of those that have a history, and return how many, or -1 if the walk goes astray."""
    place, found = 1, 0
    while place < top:
        entity = entities[place]
        if not 0 <= entity.count <= entity.room < top - place or (entity.count and found == len(into)):
            return -1
        if entity.count:
            into[found] = place
            found += 1
        place += 1 + entity.room
    return found


@entry
def pack_entities(
    cells: Records, entities: Records, places: Integers, into: Records, as_entities: Records, spares: bool
) -> int:
    """Copy them end to end, and return where they stop. With `spares`, `into` may be the pool itself."""
    top = 1
    for place in places:
        count, room = entities[place].count, entities[place].room
        for cell in range(1 + count):
            into[top + cell] = cells[place + cell]
        as_entities[top].room = min(room, count + 2 + count // 4) if spares else count
        top += 1 + as_entities[top].room
    return top


@entry
def fill_table(entities: Records, places: Integers, table: Integers) -> None:
    mask = len(table) - 1
    for place in places:
        slot = int(entities[place].name >> 1) & mask
        while table[slot]:
            slot = (slot + 1) & mask
        table[slot] = place
