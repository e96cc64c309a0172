"""Takes a trained artifact from its upload, through shadow, to serving, and back again."""

from collections.abc import Mapping

import msgspec

from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.core.vocabulary import InputError
from thalweg.models.embeddings.artifact import Artifact
from thalweg.schemas.events import ControlEvent
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.learning.model_set import BEFORE_PROMOTION, ModelSet
from thalweg.workers.engine.programs.predict.artifact_view import describe_misfit
from thalweg.workers.engine.programs.predict.model import TreeModel, TreeShared
from thalweg.workers.engine.programs.predict.trial import BLOCK_LABELS, Trial
from thalweg.workers.engine.programs.predict.uploads import SavedUpload, Uploads

_FORMAT = 1
_PART = "rollout"


class Promotion(msgspec.Struct):
    at: int
    artifact: str
    automatic: bool
    trial: Trial


class _SavedRollout(msgspec.Struct):
    """Artifacts go by their names, and each has a part of its own."""

    serving: str | None
    shadow: str | None
    by_checkpoint: dict[str, str]
    trial: Trial
    uploads: dict[str, SavedUpload]
    promotions: int
    latest_promotion: Promotion | None


class Rollout:
    def __init__(self, shared: TreeShared, model_set: ModelSet[TreeModel]) -> None:
        self.promotions = 0
        self.latest_promotion: Promotion | None = None
        self._shared = shared
        self._model_set = model_set
        self._uploads = Uploads()
        self._by_checkpoint: dict[str, Artifact] = {}  # what served when the checkpoint was taken
        self._saved_names: set[str] = set()

    def obey(self, event: ControlEvent, now: int) -> None:
        self._model_set.flush()
        if event.command in ("upload", "shadow"):
            self._receive(event, now)
        elif event.command in ("promote", "drop-shadow"):
            self._require_shadow(event.name)
            if event.command == "promote":
                self._promote(now, automatic=False)
            else:
                self._set_shadow(None, now)
        elif event.command == "rollback":
            self._roll_back(event, now)
        else:
            self._model_set.obey(event, now)
            if event.command == "checkpoint" and event.name:
                self._note_checkpoint(event.name)
            elif event.command == "delete-checkpoint" and event.name:
                self._by_checkpoint.pop(event.name, None)

    def count_label(self, now: int) -> None:
        """Blocks end at a count of labels, so a promotion has its place whatever the batches."""
        shared, trial = self._shared, self._shared.trial
        trial.labels_in_block += 1
        if trial.labels_in_block == BLOCK_LABELS:
            self._model_set.flush()
            trial.end_block()
            if shared.context.settings.auto_promote and trial.is_significant and not shared.frozen:
                self._promote(now, automatic=True)

    def save(self, parts: Parts, everything: bool, now: int) -> None:
        shared = self._shared
        artifacts = {
            item.name: item for item in (shared.serving, shared.shadow, *self._by_checkpoint.values()) if item
        }
        for name, artifact in artifacts.items():
            is_new = everything or name not in self._saved_names
            parts[f"artifacts/{name}"] = artifact.to_bytes() if is_new else None
        if not everything:
            self._saved_names = set(artifacts)
        saved = _SavedRollout(
            shared.serving.name if shared.serving else None,
            shared.shadow.name if shared.shadow else None,
            {name: artifact.name for name, artifact in self._by_checkpoint.items()},
            shared.trial,
            self._uploads.save(parts, everything, now),
            self.promotions,
            self.latest_promotion,
        )
        parts[_PART] = pack_state("rollout", _FORMAT, saved)

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Call it before the models are restored. A state from before artifacts has no such part."""
        if _PART not in parts:
            return
        saved, _ = unpack_state(parts[_PART], "rollout", _FORMAT, _SavedRollout)
        self._saved_names = set(filter(None, (saved.serving, saved.shadow, *saved.by_checkpoint.values())))
        artifacts = {name: Artifact.from_bytes(parts[f"artifacts/{name}"]) for name in self._saved_names}
        shared = self._shared
        shared.serving, shared.shadow = artifacts.get(saved.serving or ""), artifacts.get(saved.shadow or "")
        shared.trial = saved.trial
        self._by_checkpoint = {name: artifacts[artifact] for name, artifact in saved.by_checkpoint.items()}
        self._uploads.restore(saved.uploads, parts)
        self.promotions, self.latest_promotion = saved.promotions, saved.latest_promotion

    def _receive(self, event: ControlEvent, now: int) -> None:
        if event.name is None or (event.command == "upload") == (event.chunk is None):
            raise InputError("invalid_command", "upload needs a name and a chunk, and shadow only a name")
        if event.chunk is not None:
            self._uploads.add(event.name, event.chunk, now)
            return
        try:
            artifact = Artifact.from_bytes(self._uploads.take(event.name, now))
        except StateError as error:
            raise InputError("invalid_artifact", f"{event.name} was refused: {error}") from None
        shared = self._shared
        if misfit := describe_misfit(artifact, self._model_set.by_key.values(), shared.context.settings):
            shared.context.outputs.warnings.append(f"artifact {artifact.name} was refused: {misfit}")
            raise InputError("invalid_artifact", f"artifact {artifact.name} does not fit: {misfit}")
        if shared.serving and artifact.name == shared.serving.name:
            raise InputError("invalid_command", f"artifact {artifact.name} is serving already")
        # A sender that crashed may repeat itself, and must not restart the trial.
        if shared.shadow is None or artifact.name != shared.shadow.name:
            self._set_shadow(artifact, now)

    def _require_shadow(self, name: str | None) -> None:
        shadow = self._shared.shadow
        if shadow is None:
            raise InputError("invalid_command", "no model is in shadow: send one with `thalweg model shadow`")
        if name not in (None, shadow.name):
            raise InputError("invalid_command", f"the artifact in shadow is {shadow.name}, not {name}")

    def _set_shadow(self, artifact: Artifact | None, now: int) -> None:
        shared = self._shared
        shared.shadow, shared.trial = artifact, Trial(shared.trial.number + 1, now)
        for model in self._model_set.by_key.values():
            model.restart_shadow()

    def _promote(self, now: int, automatic: bool) -> None:
        shared = self._shared
        assert shared.shadow is not None
        self._model_set.take_checkpoint(BEFORE_PROMOTION, now)
        self._note_checkpoint(BEFORE_PROMOTION)
        self.promotions += 1
        self.latest_promotion = Promotion(now, shared.shadow.name, automatic, shared.trial)
        shared.serving = shared.shadow
        shared.version += 1
        for model in self._model_set.by_key.values():
            model.promote_shadow()
        self._set_shadow(None, now)

    def _roll_back(self, event: ControlEvent, now: int) -> None:
        name, shared = event.name or BEFORE_PROMOTION, self._shared
        if name in self._model_set.checkpoints:
            shared.serving = self._by_checkpoint.get(name)
        elif event.name is None:
            raise InputError(
                "invalid_command", "there is no promotion to undo, so rollback needs the name of a checkpoint"
            )
        self._model_set.obey(msgspec.structs.replace(event, name=name), now)
        if event.name is None:
            self._model_set.delete_checkpoint(name)
            self._by_checkpoint.pop(name, None)
        # The shadow has learned the same labels, and has been compared with another model.
        self._set_shadow(shared.shadow, now)

    def _note_checkpoint(self, name: str) -> None:
        if self._shared.serving is None:
            self._by_checkpoint.pop(name, None)
        else:
            self._by_checkpoint[name] = self._shared.serving
