"""The origins of the latest rows that a detector saw. Only an alarm reads them, so they are kept packed."""

import msgspec

from thalweg.workers.engine.core.rows import Origin

pack_origin = _encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Origin]).decode
_LONG_ARRAY = b"\xdd"  # MessagePack's mark for an array with a length of four bytes


class RecentOrigins(msgspec.Struct, array_like=True):
    count: int = 0
    items: bytearray = msgspec.field(default_factory=bytearray)  # a MessagePack array without its header

    def extend(self, origins: list[Origin], keep: int) -> None:
        """Afterwards at least the last `keep` are there."""
        if self.count + len(origins) > 2 * keep:
            origins = origins if len(origins) >= keep else self.unpack() + origins
            origins, self.count, self.items = origins[-keep:], 0, bytearray()
        header_size = 1 if len(origins) < 2**4 else 3 if len(origins) < 2**16 else 5
        self.items += _encode(origins)[header_size:]
        self.count += len(origins)

    def add_packed(self, count: int, items: bytes) -> None:
        """Take what `pack_origin` made of so many. Only `extend` drops old ones."""
        self.items += items
        self.count += count

    def unpack(self) -> list[Origin]:
        return _decode(_LONG_ARRAY + self.count.to_bytes(4) + self.items)
