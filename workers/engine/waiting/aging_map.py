"""A map in order of arrival that is saved as append-only segments."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Generic, TypeVar

import msgspec

from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.workers.engine.core.parts import Parts

Entry = TypeVar("Entry")

_SEGMENT_ENTRIES = 2048
_FORMAT = 1


class SavedSegment(msgspec.Struct, array_like=True):
    number: int
    present: bytes | None  # a flag for each entry of the saved part; None if all are still there


@dataclass
class _Segment(Generic[Entry]):
    number: int
    entries: dict[str, Entry] = field(default_factory=dict)
    written: list[str] | None = None  # the names in its saved part, once no more can be added
    may_pass: bool = True  # the test of `oldest_that`


class AgingMap(Generic[Entry]):
    """Only the newest segment takes entries, so a snapshot need not write the older ones again.

    A full segment is rewritten only when over half of its saved entries are gone.
    """

    def __init__(self, name: str, entry_type: type[Entry]) -> None:
        self._name = name
        self._entry_type = entry_type
        self._segments: list[_Segment[Entry]] = [_Segment(0)]
        self._newest = self._segments[-1].entries
        # Read directly for membership and size, which are the hot path.
        self.index: dict[str, dict[str, Entry]] = {}
        self._oldest: list[tuple[str, Entry]] = []
        self._oldest_that_pass: list[tuple[str, Entry]] = []

    def get(self, name: str) -> Entry | None:
        entries = self.index.get(name)
        return None if entries is None else entries[name]

    def items(self) -> Iterator[tuple[str, Entry]]:
        return (item for segment in self._segments for item in segment.entries.items())

    def add(self, name: str, entry: Entry) -> None:
        """Append an entry under a name that is not in the map."""
        if len(self._newest) >= _SEGMENT_ENTRIES:
            self._start_segment()
        self._newest[name] = entry
        self.index[name] = self._newest

    def pop(self, name: str) -> Entry | None:
        entries = self.index.pop(name, None)
        return None if entries is None else entries.pop(name)

    def keep_only(self, is_kept: Callable[[str], bool]) -> None:
        for name in [name for name in self.index if not is_kept(name)]:
            self.pop(name)

    def revise(self) -> Iterator[list[Entry]]:
        """Yield all entries, a segment at a time, to be changed in place. They will be saved anew."""
        for segment in self._segments:
            if segment.entries:
                segment.written = None
                yield list(segment.entries.values())

    def oldest(self) -> tuple[str, Entry] | None:
        # Asking a dict for its first item rescans every deleted slot, hence the reversed copy.
        while self.index:
            while self._oldest:
                name, entry = self._oldest[-1]
                if self.get(name) is entry:
                    return name, entry
                self._oldest.pop()
            while not self._segments[0].entries:
                del self._segments[0]
            self._oldest = list(reversed(self._segments[0].entries.items()))
        return None

    def oldest_that(self, test: Callable[[Entry], bool]) -> tuple[str, Entry] | None:
        """It must always be the same test, and an entry that has failed it must never pass it again."""
        passed = self._oldest_that_pass
        while passed and not (self.get(passed[-1][0]) is passed[-1][1] and test(passed[-1][1])):
            passed.pop()
        for segment in () if passed else self._segments:
            if segment.may_pass:
                passed += [item for item in reversed(segment.entries.items()) if test(item[1])]
                if passed:
                    break
                segment.may_pass = segment.entries is self._newest
        return passed[-1] if passed else None

    def pop_oldest(self) -> tuple[str, Entry]:
        oldest = self.oldest()
        assert oldest is not None
        self.pop(oldest[0])
        return oldest

    def save(self, parts: Parts, everything: bool) -> list[SavedSegment]:
        """Add the segments to `parts`, and return what `restore` needs besides them."""
        saved = []
        for segment in self._segments:
            entries, written = segment.entries, segment.written
            if not entries:
                continue
            present = None
            if everything or written is None or 2 * len(entries) < len(written):
                parts[self._part(segment.number)] = pack_state("join segment", _FORMAT, entries)
                if not everything and entries is not self._newest:
                    segment.written = list(entries)
            else:
                parts[self._part(segment.number)] = None
                if len(entries) < len(written):
                    present = bytes(map(entries.__contains__, written))
            saved.append(SavedSegment(segment.number, present))
        return saved

    def restore(self, saved: list[SavedSegment], parts: Mapping[str, bytes]) -> None:
        """Fill an empty map."""
        entries_type = dict[str, self._entry_type]  # type: ignore[name-defined]
        for item in saved:
            entries, _ = unpack_state(parts[self._part(item.number)], "join segment", _FORMAT, entries_type)
            written = list(entries)
            if item.present is not None:
                if len(item.present) != len(written):
                    raise StateError(f"{self._part(item.number)} does not belong to this snapshot")
                entries = dict(compress(entries.items(), item.present))
            self._segments.append(_Segment(item.number, entries, written))
            self.index.update(dict.fromkeys(entries, entries))
        self._start_segment()

    def _start_segment(self) -> None:
        newest: _Segment[Entry] = _Segment(self._segments[-1].number + 1)
        self._segments = [*(segment for segment in self._segments if segment.entries), newest]
        self._newest = newest.entries

    def _part(self, number: int) -> str:
        return f"{self._name}/{number}"
