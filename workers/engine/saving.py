"""The engine's saved form: named parts for snapshots, and all of them in one file for `replay`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from thalweg.models.state import StateError, pack_state, unpack_state
from thalweg.schemas.config import EngineSettings
from thalweg.workers.engine.aging_map import Parts
from thalweg.workers.engine.join import SavedJoin
from thalweg.workers.engine.key_model import KeyModel, SavedModel
from thalweg.workers.engine.partitions import InputPartition
from thalweg.workers.engine.rows import Counters

_FORMAT = 1
# Few enough that one busy key rewrites little, and enough that small models do not flood the table.
_MODELS_PER_PART = 8


class SavedEngine(msgspec.Struct):
    settings: EngineSettings
    model_version: int = 1
    counters: Counters = msgspec.field(default_factory=Counters)
    partitions: list[InputPartition] = []
    join: SavedJoin = msgspec.field(default_factory=lambda: SavedJoin(0, []))
    model_parts: int = 0


def write(parts: Parts, saved: SavedEngine, models: list[KeyModel], everything: bool) -> None:
    for start in range(0, len(models), _MODELS_PER_PART):
        group = models[start : start + _MODELS_PER_PART]
        data = None
        if everything or any(model.changed for model in group):
            data = pack_state("model group", _FORMAT, [model.save() for model in group])
        parts[f"models/{saved.model_parts}"] = data
        saved.model_parts += 1
    if not everything:
        for model in models:
            model.changed = False
    parts["engine"] = pack_state("engine", _FORMAT, saved)


@contextmanager
def reading(parts: Mapping[str, bytes]) -> Iterator[tuple[SavedEngine, Iterator[SavedModel]]]:
    """Whatever goes wrong while the parts are put together becomes a `StateError`."""
    try:
        saved, _ = unpack_state(parts["engine"], "engine", _FORMAT, SavedEngine)
        groups = (parts[f"models/{number}"] for number in range(saved.model_parts))
        yield (
            saved,
            (
                model
                for data in groups
                for model in unpack_state(data, "model group", _FORMAT, list[SavedModel])[0]
            ),
        )
    except KeyError as error:
        raise StateError(f"the saved engine lacks its part {error}") from None
    except StateError:
        raise
    except ValueError as error:
        raise StateError(f"the parts of the saved engine do not fit together: {error}") from None


def pack_parts(parts: Parts) -> bytes:
    return pack_state("pipeline state", _FORMAT, parts)


def unpack_parts(data: bytes) -> dict[str, bytes]:
    return unpack_state(data, "pipeline state", _FORMAT, dict[str, bytes])[0]
