"""Decides where a shard starts: at its newest valid snapshot, at the journal's start, or not at all."""

from collections.abc import Callable, Collection

from thalweg.models.core.state import StateError, UnknownModelError
from thalweg.workers.engine.core.journal import Frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.errors import LostStateError, WorkerError
from thalweg.workers.kafka.learner.snapshots import ShardSnapshots, Snapshot


def recover(
    name: str,
    snapshots: ShardSnapshots,
    journal_id: str,
    held: range,
    quarantine: Collection[str],
    warn: Callable[[str], None],
) -> tuple[Snapshot, Engine] | None:
    """`held` is what the journal still has. None means: read it from its first frame."""
    problems = []
    for offset in snapshots.offsets():
        try:
            snapshot, parts = snapshots.read(offset)
            engine = Engine.restore(parts, quarantine, snapshots.keep)
        except UnknownModelError as error:
            raise WorkerError(f"{name}: {error}") from None
        except StateError as error:
            problems.append(f"the snapshot at offset {offset} is unusable: {error}")
            warn(f"{name}: {problems[-1]}")
            continue
        if snapshot.journal_id != journal_id:
            raise LostStateError(f"{name}: the journal was deleted and created again after the snapshot")
        if not held.start <= offset <= held.stop:
            raise missing_frames(name, offset, held)
        return snapshot, engine
    if held.start > 0:
        cause = "; ".join(problems) or "there is no snapshot"
        raise LostStateError(f"{name}: {cause}, and the journal has lost its first {held.start} frames")
    return None


def is_beginning(frame: Frame, journal_id: str) -> bool:
    """Whether an empty engine may start with this frame."""
    return frame.settings is not None and not frame.continues and frame.belongs_to(journal_id)


def missing_beginning(name: str) -> LostStateError:
    return LostStateError(
        f"{name}: there is no usable snapshot, and the journal does not begin where the pipeline did"
    )


def missing_frames(name: str, offset: int, held: range) -> LostStateError:
    if offset < held.start:
        gap = f"starts at {held.start}: {held.start - offset} frames are lost (see journal_retention)"
    else:
        gap = f"ends at {held.stop}: it was truncated by {offset - held.stop} frames"
    return LostStateError(f"{name}: the state reaches journal offset {offset}, but the journal {gap}")
