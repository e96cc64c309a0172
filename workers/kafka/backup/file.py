"""A backup: each shard's newest snapshot, the frames after it, and where that left each input."""

from collections.abc import Iterator, Mapping

import msgspec
from xxhash import xxh3_64_intdigest

from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.workers.engine.core.journal import Frame, decode_frame
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots

MAGIC = b"THWB"
_FORMAT = 1


class Landmark(msgspec.Struct, array_like=True):
    """The last record that was read of a partition, by which to find the place in a copy of it."""

    offset: int
    timestamp: int
    digest: int


class ShardBackup(msgspec.Struct):
    number: int
    offset: int
    table: dict[bytes, bytes]
    frames: list[bytes]
    landmarks: dict[str, Landmark]  # by the tag of the input partition

    def parts(self) -> Mapping[str, bytes]:
        return ShardSnapshots(self.table, self.number).read(self.offset)[1]

    def tail(self) -> Iterator[Frame]:
        return map(decode_frame, self.frames)


class PipelineBackup(msgspec.Struct):
    journal_id: str
    inputs: dict[str, str]  # the topics, by role
    shards: list[ShardBackup]


class Backup(msgspec.Struct):
    taken_at: int
    pipelines: dict[str, PipelineBackup]

    def to_bytes(self) -> bytes:
        return MAGIC + pack_state("backup", _FORMAT, self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Backup":
        if not data.startswith(MAGIC):
            raise StateError("this is not a file that `thalweg backup` wrote")
        return unpack_state(data[len(MAGIC) :], "backup", _FORMAT, cls)[0]


def digest_of(key: bytes | None, value: bytes | None) -> int:
    return xxh3_64_intdigest(msgspec.msgpack.encode([key, value]))
