"""How a shard's slots and their history are stored. Each artifact has a part of its own."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.schemas.config.settings import MAIN
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.learning.saved_models import OLD_SHADOW_SLOT
from thalweg.workers.engine.programs.predict.slots import Design, Slot, Slots
from thalweg.workers.engine.programs.predict.trial import BlockWins, Totals, Trial
from thalweg.workers.engine.programs.predict.uploads import SavedUpload

_PART = "rollout"
_FORMAT = 2


class Promotion(msgspec.Struct):
    at: int
    slot: int
    automatic: bool
    trial: Trial


class SavedRollout(msgspec.Struct):
    slots: Slots
    by_checkpoint: dict[str, list[Slot]]  # those that there were, the serving one first
    uploads: dict[str, SavedUpload] = {}
    promotions: int = 0
    latest_promotion: Promotion | None = None
    expert: str | None = None  # which is stored as an artifact is


def add_rollout(parts: Parts, saved: SavedRollout) -> None:
    parts[_PART] = pack_state(_PART, _FORMAT, saved)


def read_rollout(parts: Mapping[str, bytes], main: Design, checkpoints: Iterable[str]) -> SavedRollout:
    """In format 1 every model had the design `main`, and a state without artifacts might lack this part."""

    def into_slots(old: dict[str, Any]) -> SavedRollout:
        trial = _trial(old["trial"]) if "trial" in old else Trial(0, 0)
        slots = Slots(
            Slot(0, MAIN, main, old.get("serving")), main, last_number=max(trial.number, OLD_SHADOW_SLOT)
        )
        if shadow := old.get("shadow"):
            slots.challengers, slots.trials = (
                [Slot(OLD_SHADOW_SLOT, shadow, main, shadow)],
                {OLD_SHADOW_SLOT: trial},
            )
        saved = SavedRollout(slots, {}, msgspec.convert(old.get("uploads", {}), dict[str, SavedUpload]))
        for name in checkpoints:
            slots.last_number += 1
            artifact = old.get("by_checkpoint", {}).get(name)
            saved.by_checkpoint[name] = [Slot(slots.last_number, MAIN, main, artifact)]
        saved.promotions = old.get("promotions", 0)
        if (last := old.get("latest_promotion")) and last["artifact"] == slots.serving.artifact:
            saved.latest_promotion = Promotion(last["at"], 0, last["automatic"], _trial(last["trial"]))
        return saved

    if _PART not in parts:
        return into_slots({})
    return unpack_state(parts[_PART], _PART, _FORMAT, SavedRollout, {1: into_slots})[0]


def _trial(old: dict[str, Any]) -> Trial:
    trial, labels = msgspec.convert(old, Trial), old["labels"]
    trial.totals = Totals(labels, labels - old["serving_hits"], labels - old["shadow_hits"])
    trial.wins = BlockWins(old["blocks_won"], old["blocks_lost"], old["lead_before_block"])
    return trial
