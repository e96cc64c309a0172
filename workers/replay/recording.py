"""A recording: a pipeline's journal, the snapshots that it starts from, and digests of what was published.

After the magic bytes and a format number comes one gzip stream of entries, each a length and MessagePack:
a `Header`; for each shard a `ShardStart`, its `Part`s and its `JournalFrame`s; any `Published`; and `End`.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec

from thalweg.models.core.state import StateError

FORMAT = 1
MAGIC = b"THWR"
_READ_BYTES = 2**20


class Header(msgspec.Struct, tag=True):
    pipeline: str
    version: str  # of Thalweg, since only that one is sure to reproduce the outputs
    shards: int
    quarantine: list[str]
    done: dict[str, int]  # by "topic:partition", an input offset before which every shard has its records
    # Like the version, these are the recorder's. The journal has the workers', beside their settings.
    cpu: str = ""
    c_library: str = ""


class ShardStart(msgspec.Struct, tag=True):
    shard: int
    offset: int
    published_before: int  # the outputs of later frames may not have been delivered when this was recorded


class Part(msgspec.Struct, tag=True):
    name: str
    data: bytes


class JournalFrame(msgspec.Struct, tag=True):
    offset: int
    data: bytes


class Published(msgspec.Struct, tag=True):
    digests: bytes


class End(msgspec.Struct, tag=True):
    pass


Entry = Header | ShardStart | Part | JournalFrame | Published | End

_decode = msgspec.msgpack.Decoder(Entry).decode


def is_recording(path: Path) -> bool:
    """Pipes are not looked at, because a table that comes through one can be read only once."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def write_recording(file: BinaryIO, entries: Iterable[Entry]) -> None:
    file.write(MAGIC + bytes([FORMAT]))
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as stream:
        for data in map(msgspec.msgpack.encode, chain(entries, [End()])):
            stream.write(len(data).to_bytes(8) + data)


def read_recording(file: BinaryIO) -> Iterator[Entry]:
    """Yield the entries before `End`, or raise a `StateError` where the file is damaged."""
    prefix = file.read(len(MAGIC) + 1)
    if prefix[:-1] != MAGIC:
        raise StateError("this is not a recording")
    if prefix[-1] != FORMAT:
        raise StateError(
            f"the recording has format {prefix[-1]}, and this version of Thalweg reads format {FORMAT}: "
            "use the version that wrote it, or a later one"
        )
    try:
        with gzip.GzipFile(fileobj=file) as stream:
            while not isinstance(entry := _decode(_read(stream, int.from_bytes(_read(stream, 8)))), End):
                yield entry
            stream.read(1)  # Reaching the end makes gzip check its checksum.
    except (EOFError, gzip.BadGzipFile, zlib.error, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StateError(f"the recording is truncated or damaged ({error}): record it again") from None


def _read(stream: gzip.GzipFile, size: int) -> bytearray:
    """Read piece by piece, so that a damaged length cannot ask for all the memory."""
    data = bytearray()
    while len(data) < size:
        if not (piece := stream.read(min(size - len(data), _READ_BYTES))):
            raise EOFError("it ends early")
        data += piece
    return data
