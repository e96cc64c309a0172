"""Labels that wait for a correction before they join their rows."""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment


class WaitingLabel(msgspec.Struct, array_like=True, gc=False):
    arrived: int
    label: str
    slack: int = 0  # by how much its row's wait was longer when it came


class SavedSettling(msgspec.Struct):
    first: list[SavedSegment] = []
    corrections: list[SavedSegment] = []


class Settling:
    """A correction keeps its label's place and time, so a run of them cannot put off the end."""

    def __init__(self) -> None:
        self.first = AgingMap("settling", WaitingLabel)
        self._corrections = AgingMap("corrections", str)

    def correct(self, name: str, label: str) -> bool:
        """Return whether that changed the label, which must be in `first`."""
        earlier = self._corrections.pop(name)
        self._corrections.add(name, label)
        return label != (self.first.index[name][name].label if earlier is None else earlier)

    def pop(self, name: str) -> WaitingLabel | None:
        first, corrected = self.first.pop(name), self._corrections.pop(name)
        return first if first is None or corrected is None else replace(first, label=corrected)

    def keep_only(self, share: Share) -> None:
        for labels in (self.first, self._corrections):
            labels.keep_only(share.has_name)

    def labels(self) -> Iterator[tuple[str, str]]:
        return ((name, self._corrections.get(name) or first.label) for name, first in self.first.items())

    def save(self, parts: Parts, everything: bool) -> SavedSettling:
        return SavedSettling(self.first.save(parts, everything), self._corrections.save(parts, everything))

    def restore(self, saved: SavedSettling, parts: Mapping[str, bytes]) -> None:
        self.first.restore(saved.first, parts)
        self._corrections.restore(saved.corrections, parts)
