"""Turns a state that `replay` saved into journal frames from which a new pipeline takes its models."""

from collections import defaultdict

from thalweg.models.core.state import StateError
from thalweg.schemas.config.pipelines import EngineSettings
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.journal import Chunk, Frame, Identity
from thalweg.workers.engine.core.parts import unpack_parts
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.model_set import pack_models
from thalweg.workers.engine.programs.predict.program import TreeProgram

_CHUNK_BYTES = 512_000


def warm_start_frames(state: bytes, settings: EngineSettings) -> list[tuple[int, Frame]]:
    """Return each frame with its shard. Only models carry over: no scores, detectors or waiting rows."""
    engine = Engine.restore(unpack_parts(state))
    identity = Identity.of(settings)
    if differences := Identity.of(engine.settings).differences(identity, ignore="shards"):
        raise StateError(
            f"it was saved with {differences}; save it with `thalweg replay -c` and this pipeline"
        )
    if isinstance(engine.program, TreeProgram) and engine.program.shared.serving is not None:
        raise StateError(
            "its model is behind a trained artifact; send that with `thalweg model shadow` instead"
        )
    by_shard = defaultdict(list)
    for key, model in engine.models.items():
        by_shard[shard_of(key, settings.shards)].append(model.starting_point())
    frames = []
    for shard, models in by_shard.items():
        data = pack_models(models)
        starts = range(0, len(data), _CHUNK_BYTES)
        for index, start in enumerate(starts):
            chunk = Chunk(index, len(starts), data[start : start + _CHUNK_BYTES])
            frames.append((shard, Frame(identity, now=0, warm_start=chunk)))
    return frames
