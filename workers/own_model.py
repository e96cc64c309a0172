"""Reads a user's own model from its file, and makes the frames that bring it to a shard as the expert."""

from collections.abc import Sequence
from pathlib import Path

from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import as_text
from thalweg.models.external.own_model import MAX_FILE_BYTES, OwnModel
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Label
from thalweg.workers.engine.core.journal import Frame, Identity, chunks_of
from thalweg.workers.engine.programs.predict.misfit import own_misfits


def read_own_model(
    path: str | Path, features: Sequence[str], classes: Sequence[Label], settings: EngineSettings
) -> OwnModel:
    """A `StateError` says why it can serve no stream under these settings."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StateError(f"cannot read it: {error.strerror}") from None
    model = OwnModel.from_file(data, features, [as_text(label) or "" for label in classes])
    if misfits := own_misfits(model, [], settings):
        raise StateError("; ".join(misfits.values()))
    return model


def expert_frames(model: OwnModel, settings: EngineSettings) -> list[Frame]:
    return [Frame(Identity.of(settings), now=0, expert=chunk) for chunk in chunks_of(model.to_bytes())]
