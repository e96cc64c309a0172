"""Turns a state that `replay` saved into journal frames from which a new pipeline takes its models."""

from collections import defaultdict

from thalweg.models.core.state import StateError
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer, shard_of
from thalweg.workers.engine.core.journal import Frame, Identity, chunks_of
from thalweg.workers.engine.core.parts import Parts, unpack_parts
from thalweg.workers.engine.engine import Engine, inheriting_model
from thalweg.workers.engine.learning.saved_models import SAVE_IT_AGAIN, pack_models


def warm_start_frames(state: bytes, given: EngineSettings) -> list[tuple[int, Frame]]:
    """Return each frame with its shard. Only models and windows carry over: no scores or waiting rows."""
    engine = Engine.restore(unpack_parts(state))
    identity, settings = Identity.of(given), inheriting_model(given, engine.settings)
    if differences := Identity.of(engine.settings).differences(identity, ignore="shards"):
        raise StateError(f"it was saved with {differences}; {SAVE_IT_AGAIN}")
    saved, kept = engine.settings, {*settings.entities, *settings.derived}
    if lacking := [name for name in (*saved.entities, *saved.derived) if name not in kept]:
        raise StateError(
            f"it was saved with entities or derived features that the pipeline lacks ({', '.join(lacking)}): "
            f"add them, or {SAVE_IT_AGAIN}"
        )
    by_shard = defaultdict(list)
    for model in engine.labelled_program.starting_points(settings):
        key = model.learned.key  # Each shard starts from the model that the keys shared, which has none.
        for shard in range(settings.shards) if key is None else [shard_of(key, settings.shards)]:
            by_shard[shard].append(model)
    frames = []
    if settings.model != given.model:
        frames += [(shard, Framer(settings, []).settings_frame()) for shard in range(settings.shards)]
    for shard, models in by_shard.items():
        windows: Parts = {}
        if settings.derives:
            engine.labelled_program.stage.save(windows, True, (shard, settings.shards))
        chunks = chunks_of(pack_models(models, windows))
        frames += [(shard, Frame(identity, now=0, warm_start=chunk)) for chunk in chunks]
    return frames
