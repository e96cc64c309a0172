"""Decides where a shard starts: at its newest valid snapshot, at the journal's start, or not at all."""

from collections.abc import Collection

from thalweg.models.core.state import StateError, UnknownModelError
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import WorkerError
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots, Snapshot
from thalweg.workers.monitoring.logs import log

REMEDY = "Restore the topics from a backup, or give the pipeline a new name to start afresh"


def recover(
    name: str, snapshots: ShardSnapshots, journal_id: str, held: range, quarantine: Collection[str]
) -> tuple[Snapshot, Engine] | None:
    """`held` is what the journal still has. None means: read it from its first frame."""
    problems = []
    for offset in snapshots.offsets():
        try:
            snapshot, parts = snapshots.read(offset)
            engine = Engine.restore(parts, quarantine)
        except UnknownModelError as error:
            raise WorkerError(f"{name}: {error}") from None
        except StateError as error:
            problems.append(f"the snapshot at offset {offset} is unusable: {error}")
            log.warning("%s: %s", name, problems[-1])
            continue
        if snapshot.journal_id != journal_id:
            raise WorkerError(
                f"{name}: the journal was deleted and created again after the snapshot. {REMEDY}"
            )
        if not held.start <= offset <= held.stop:
            raise missing_frames(name, offset, held)
        return snapshot, engine
    if held.start > 0:
        cause = "; ".join(problems) or "there is no snapshot"
        raise WorkerError(
            f"{name}: {cause}, and the journal has lost its first {held.start} frames. {REMEDY}"
        )
    return None


def missing_frames(name: str, offset: int, held: range) -> WorkerError:
    if offset < held.start:
        gap = f"starts at {held.start}: {held.start - offset} frames are lost (see journal_retention)"
    else:
        gap = f"ends at {held.stop}: it was truncated by {offset - held.stop} frames"
    return WorkerError(f"{name}: the state reaches journal offset {offset}, but the journal {gap}. {REMEDY}")
