"""Turns a backup into one with more shards."""

from collections.abc import Collection, Mapping
from typing import cast

from thalweg.workers.engine.core.journal import Frame, Identity, encode_frame
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.engine import Engine
from thalweg.workers.kafka.backup.file import PipelineBackup, ShardBackup


class _Heir(ShardBackup):
    state: Mapping[str, bytes]

    def parts(self) -> Mapping[str, bytes]:
        return self.state


def with_shards(
    backup: PipelineBackup, count: int, quarantine: Collection[str]
) -> tuple[PipelineBackup, list[Outputs]]:
    """The frames after each snapshot were cut for the old shards, so they are applied here.

    Also return their outputs, which the workers may not have published.
    """
    heirs: list[ShardBackup] = []
    outputs: list[Outputs] = []
    for shard in backup.shards:
        engine, frames = Engine.restore(shard.parts(), quarantine), list(shard.tail())
        outputs += map(engine.process, frames)
        parts = cast(Mapping[str, bytes], engine.save(everything=True))
        for number in range(shard.number, count, len(backup.shards)):
            heir = Engine.restore(parts)
            heir.keep_only(Share(number, len(backup.shards), count))
            slack = Frame(Identity.of(heir.settings), 0, slack=frames[-1].slack if frames else {})
            state = cast(Mapping[str, bytes], heir.save(everything=True))
            heirs.append(_Heir(number, 0, {}, [encode_frame(slack)], shard.landmarks, state))
    return PipelineBackup("", backup.inputs, sorted(heirs, key=lambda heir: heir.number)), outputs
