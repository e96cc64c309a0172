"""How the model of one key is stored, in snapshots, checkpoints and warm starts."""

from typing import Any

import msgspec
import numpy as np

from thalweg.models.core.cut import Cut
from thalweg.models.core.state import SavedArrays, pack_state, unpack_state
from thalweg.models.core.vocabulary import SavedFeatures
from thalweg.workers.engine.core.parts import Parts, pack_parts, unpack_parts
from thalweg.workers.engine.learning.drift_watch import SavedWatch
from thalweg.workers.engine.learning.newcomers import Newcomers, Usage

_FORMAT = 2
SAVE_IT_AGAIN = "save it with `thalweg replay -c` and this pipeline"  # for a warm start that does not fit
OLD_SHADOW_SLOT = 1  # In format 1, the only challenger was the shadow, and it had no number.


class SavedFlagging(msgspec.Struct):
    """What keeps a learner's answers to a flag rate."""

    positive: str | None = None
    scores: bytes = b""  # the latest, as little-endian doubles
    excess: float = 0.0
    part_of_tie: float = 0.0


class Learned(msgspec.Struct):
    """A key's serving learner and its challengers, which is what a checkpoint keeps."""

    key: str | None
    labels: int
    learner: bytes | None = msgspec.field(name="tree")
    challengers: "dict[int | str, Learned]" = {}  # by their slots' numbers; in a warm start, by their names
    flagging: SavedFlagging | None = None
    cuts: list[Cut] = []  # of a checkpoint: what has been forgotten since, to be taken out at a rollback
    weight: float | None = None  # beside the shared model


class SavedModel(msgspec.Struct):
    learned: Learned
    features: SavedFeatures
    task: Any
    first_values: bytes | None
    rows_varied: bool
    watch: SavedWatch = msgspec.field(default_factory=SavedWatch)
    newcomers: Newcomers = msgspec.field(default_factory=Newcomers)
    usage: Usage = msgspec.field(default_factory=Usage)
    is_idle: bool = False


def pack_models(models: list[SavedModel], windows: Parts | None = None) -> bytes:
    """A warm start also brings `windows`, the parts of the feature stage."""
    arrays = {"windows": np.frombuffer(pack_parts(windows), np.uint8)} if windows else {}
    return pack_state("model group", _FORMAT, models, arrays)


def unpack_models(data: bytes) -> list[SavedModel]:
    return _unpack(data)[0]


def windows_in(data: bytes) -> dict[str, bytes]:
    arrays = _unpack(data)[1]
    return unpack_parts(arrays.take("windows", np.uint8, (None,)).tobytes()) if "windows" in arrays else {}


def _unpack(data: bytes) -> tuple[list[SavedModel], SavedArrays]:
    migrations = {1: lambda models: [_separate_task(model) for model in models]}
    return unpack_state(data, "model group", _FORMAT, list[SavedModel], migrations)


def _separate_task(old: dict[str, Any]) -> dict[str, Any]:
    tally = old["tally"]
    challengers = {OLD_SHADOW_SLOT: old["shadow"]} if old.get("shadow") else {}
    return {
        "learned": {
            "key": old["key"],
            "labels": tally["learned"],
            "tree": old["tree"],
            "challengers": challengers,
        },
        "features": old["features"],
        "task": tally | {"confusion": old["confusion"]},
        "first_values": tally["first_values"],
        "rows_varied": tally["varied"],
        "watch": old["watch"],
    }
