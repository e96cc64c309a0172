"""A set of dead letters' event ids. One wrong setting can make a letter of every record, for days."""

import re

_NUMBERED = re.compile(r"(.*-)(0|[1-9][0-9]{0,18})")
_BLOCK = 1024


class LetterIds:
    """An id ends in its record's offset, so the letters of neighbouring records take a bit each."""

    def __init__(self) -> None:
        self._blocks: dict[tuple[str, int], int] = {}

    def __contains__(self, event_id: str) -> bool:
        block, bit = _locate(event_id)
        return bool(self._blocks.get(block, 0) & bit)

    def add(self, event_id: str) -> bool:
        """Return whether it is new."""
        block, bit = _locate(event_id)
        bits = self._blocks.get(block, 0)
        self._blocks[block] = bits | bit
        return not bits & bit

    def remove(self, event_id: str) -> None:
        block, bit = _locate(event_id)
        self._blocks[block] &= ~bit


def _locate(event_id: str) -> tuple[tuple[str, int], int]:
    if (numbered := _NUMBERED.fullmatch(event_id)) is None:
        return (event_id, -1), 1
    block, place = divmod(int(numbered[2]), _BLOCK)
    return (numbered[1], block), 1 << place
