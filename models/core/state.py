"""The container for saved state: a kind, a format number, plain metadata and typed arrays.

Layout: the magic bytes, a CRC-32 of the rest, then a MessagePack envelope. Nothing in it is code.
"""

import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike, NDArray

Metadata = TypeVar("Metadata")
# By format number, what turns the plain metadata of that format into the next one's.
Migrations = Mapping[int, Callable[[Any], Any]]

MAGIC = b"THWG"
_HEADER_SIZE = len(MAGIC) + 4


class StateError(ValueError):
    """Saved state is damaged, of another kind, or of a format that this version cannot read."""


class UnknownModelError(StateError):
    """The state is sound, so an older copy of it is no remedy."""


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _Envelope(msgspec.Struct):
    kind: str
    format: int
    metadata: msgspec.Raw
    arrays: dict[str, _Array]


class SavedArrays:
    """The arrays of a saved state. Each is checked as it is taken."""

    def __init__(self, kind: str, arrays: Mapping[str, _Array]) -> None:
        self._kind = kind
        self._arrays = arrays

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            raise StateError(f"the saved {self._kind} is damaged: {fault}")

    def take(self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...]) -> NDArray[Any]:
        """Return a writable copy. `None` in `shape` accepts any length."""
        saved = self._arrays.get(name)
        if saved is None:
            raise StateError(f"the saved {self._kind} lacks its array {name!r}")
        fits = len(shape) == len(saved.shape) and all(
            found >= 0 and wanted in (None, found) for wanted, found in zip(shape, saved.shape, strict=True)
        )
        if not fits or saved.dtype != np.dtype(dtype).str:
            raise StateError(
                f"array {name!r} of the saved {self._kind} is {saved.dtype} {saved.shape}, "
                f"not {np.dtype(dtype).str} {shape}"
            )
        try:
            return np.frombuffer(saved.data, dtype).reshape(saved.shape).copy()
        except ValueError as error:
            raise StateError(f"array {name!r} of the saved {self._kind} is damaged: {error}") from None


def pack_state(
    kind: str, version: int, metadata: object, arrays: Mapping[str, NDArray[Any]] | None = None
) -> bytes:
    """Serialise `metadata` (anything that msgspec encodes) and `arrays`."""
    packed = {
        name: _Array(
            array.dtype.str, array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        )
        for name, array in (arrays or {}).items()
    }
    body = msgspec.msgpack.encode(
        _Envelope(kind, version, msgspec.Raw(msgspec.msgpack.encode(metadata)), packed)
    )
    return b"".join((MAGIC, zlib.crc32(body).to_bytes(4, "little"), body))


def unpack_state(
    data: bytes, kind: str, version: int, metadata_type: type[Metadata], migrations: Migrations | None = None
) -> tuple[Metadata, SavedArrays]:
    """Open what `pack_state` wrote, or raise a `StateError` that says why not."""
    if data[: len(MAGIC)] != MAGIC:
        raise StateError(f"this is not a saved {kind}: it does not start like a Thalweg state")
    body = memoryview(data)[_HEADER_SIZE:]
    if not body or zlib.crc32(body).to_bytes(4, "little") != data[len(MAGIC) : _HEADER_SIZE]:
        raise StateError(f"the saved {kind} is truncated or altered: its checksum does not match")
    try:
        envelope = msgspec.msgpack.decode(body, type=_Envelope)
        if envelope.kind != kind:
            raise StateError(f"this is a saved {envelope.kind}, not a saved {kind}")
        if envelope.format == version:
            metadata = msgspec.msgpack.decode(envelope.metadata, type=metadata_type)
        else:
            plain = migrate(
                msgspec.msgpack.decode(envelope.metadata), kind, envelope.format, version, migrations
            )
            metadata = msgspec.convert(plain, metadata_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise StateError(f"the saved {kind} is damaged: {error}") from None
    return metadata, SavedArrays(kind, envelope.arrays)


def migrate(plain: Any, kind: str, found: int, version: int, migrations: Migrations | None) -> Any:
    """Bring plain data from the format `found` up to `version`."""
    if found != version and found not in (migrations or ()):
        raise StateError(
            f"the saved {kind} has format {found}, and this version of Thalweg reads "
            f"format {version}: use the version that wrote it, or a later one"
        )
    for number in range(found, version):
        plain = (migrations or {})[number](plain)
    return plain
