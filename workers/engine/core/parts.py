"""An engine's state as named parts, which a snapshot stores one by one and `replay` in a single file."""

from collections.abc import MutableMapping

from thalweg.models.core.state import pack_state, unpack_state

# None stands for "the same as in the last snapshot".
Parts = MutableMapping[str, bytes | None]

_FORMAT = 1


def pack_parts(parts: Parts) -> bytes:
    return pack_state("pipeline state", _FORMAT, parts)


def unpack_parts(data: bytes) -> dict[str, bytes]:
    return unpack_state(data, "pipeline state", _FORMAT, dict[str, bytes])[0]
