"""The origins of the latest rows that a detector saw. Only an alarm reads them, so they are kept packed."""

import msgspec
from cramjam import lz4

from thalweg.workers.engine.core.rows import Origin

pack_origin = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Origin]).decode
_LONG_ARRAY = b"\xdd"  # MessagePack's mark for an array with a length of four bytes
_BYTES_TO_SEAL = 2400


class SavedOrigins(msgspec.Struct, array_like=True):
    count: int = 0
    items: bytes = b""  # a MessagePack array without its header


class RecentOrigins:
    """It holds at least the last `keep`."""

    __slots__ = ("_count", "_items", "_sealed")

    def __init__(self, saved: SavedOrigins | None = None) -> None:
        self._sealed: list[tuple[int, bytes]] = []  # the older ones, as counts with compressed items
        self._count, self._items = (saved.count, bytearray(saved.items)) if saved else (0, bytearray())

    def extend(self, origins: list[Origin], keep: int) -> None:
        if len(origins) >= keep:
            self._sealed, self._count, self._items = [], keep, bytearray(_without_header(origins[-keep:]))
        elif origins:
            self.add_packed(len(origins), _without_header(origins), keep)

    def add_packed(self, count: int, items: bytes, keep: int) -> None:
        """Take what `pack_origin` made of so many. The `keep` before them stay too."""
        if len(self._items) >= _BYTES_TO_SEAL:
            self._sealed.append((self._count, bytes(lz4.compress_block(self._items))))
            self._count, self._items = 0, bytearray()
            while sum(number for number, _ in self._sealed[1:]) >= keep:
                del self._sealed[0]
        self._items += items
        self._count += count

    def save(self) -> SavedOrigins:
        older = [bytes(lz4.decompress_block(items)) for _, items in self._sealed]
        return SavedOrigins(
            self._count + sum(number for number, _ in self._sealed), b"".join([*older, self._items])
        )

    def unpack(self) -> list[Origin]:
        saved = self.save()
        return _decode(_LONG_ARRAY + saved.count.to_bytes(4) + saved.items)


def _without_header(origins: list[Origin]) -> bytes:
    return msgspec.msgpack.encode(origins)[1 if len(origins) < 2**4 else 3 if len(origins) < 2**16 else 5 :]
