"""Changes what serves: takes a challenger or an artifact through its trial to promotion, and back."""

from collections.abc import Iterable, Mapping

import msgspec

from thalweg.models.core.state import MAGIC, StateError
from thalweg.models.core.values.reading import InputError
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.external.own_model import OwnModel
from thalweg.schemas.config.settings import MAIN, RETIRING
from thalweg.schemas.events import ControlEvent
from thalweg.schemas.section import suggest
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.learning.model_set import BEFORE_PROMOTION, ModelSet
from thalweg.workers.engine.programs.predict.misfit import describe_misfit
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.saved_rollout import (
    Promotion,
    SavedRollout,
    add_rollout,
    read_rollout,
)
from thalweg.workers.engine.programs.predict.slots import Slot
from thalweg.workers.engine.programs.predict.trial import Trial, doubt_promotion, too_few_found
from thalweg.workers.engine.programs.predict.uploads import Uploads
from thalweg.workers.engine.scoring.evidence import BLOCK_LABELS


def open_artifact(data: bytes) -> Artifact | OwnModel:
    return OwnModel(data) if data.startswith(MAGIC) else Artifact(data)


class Rollout:
    def __init__(self, shared: PredictShared, model_set: ModelSet[PredictModel]) -> None:
        self.promotions = 0
        self.latest_promotion: Promotion | None = None
        self._shared = shared
        self._context = shared.context
        self._model_set = model_set
        self._models = model_set.by_key.values()
        self.uploads = Uploads()
        self._by_checkpoint: dict[str, list[Slot]] = {}
        self._saved_artifacts: set[str] = set()

    def configure(self, now: int) -> None:
        """Bring the slots in line with new settings. The caller then has the models follow."""
        slots, settings = self._shared.slots, self._context.settings
        before = slots.challenger(slots.successor)
        has_nothing_to_lose = not slots.serving.artifact and not any(
            model.labels_learned for model in self._models
        )
        slots.configure(settings, now)
        successor = slots.challenger(slots.successor)
        if successor is not None and has_nothing_to_lose:
            slots.promote(successor, settings, now)
        elif successor is not None and successor != before:
            self._context.outputs.warnings.append(
                f"the model has changed: {slots.serving.design} goes on serving, while {successor.design} "
                f"learns as the challenger {successor.name!r}. That takes over once it is no worse, or with "
                f"`thalweg model promote {successor.name}`"
            )

    def clear_history(self) -> None:
        trials, self.promotions = self._shared.slots.trials, 0
        for number, trial in trials.items():
            trials[number] = Trial(trial.number, trial.started_at)
        if latest := self.latest_promotion:
            latest.trial = Trial(latest.trial.number, latest.trial.started_at)

    def obey(self, event: ControlEvent, now: int) -> str | None:
        self._model_set.flush()
        if event.command == "promote":
            slot = self._challenger(event.name)
            doubt = doubt_promotion(slot.name, self._shared.slots.trials[slot.number], self._context.settings)
            return ". ".join(filter(None, (self._promote(slot, now, automatic=False), doubt))) or None
        if event.command in ("upload", "shadow"):
            self._receive(event, now)
        elif event.command == "drop-shadow":
            if not self._challenger(event.name).is_shadow:
                raise InputError("invalid_command", f"{event.name} is in the configuration: remove it there")
            self._set_shadow(None, now)
        elif event.command == "rollback":
            return self._roll_back(event, now)
        else:
            self._model_set.obey(event, now)
            if event.command == "checkpoint" and event.name:
                self._by_checkpoint[event.name] = self._shared.slots.all
        return None

    def count_label(self, now: int) -> None:
        """Blocks end at a count of labels, so a promotion has its place whatever the batches."""
        slots = self._shared.slots
        for slot in slots.challengers:
            trial = slots.trials[slot.number]
            trial.labels_in_block += 1
            if trial.labels_in_block == BLOCK_LABELS:
                self._model_set.flush()
                trial.end_block()
                if not self._shared.frozen and self._promote_if_earned(slot, trial, now):
                    return

    def keys_not_ready(self, slot: Slot) -> int:
        return sum(not model.is_ready(slot) for model in self._models)

    def save(self, parts: Parts, everything: bool, now: int) -> None:
        shared = self._shared
        self._forget_unused()
        files = shared.artifacts | ({shared.expert.name: shared.expert} if shared.expert else {})
        for name, artifact in files.items():
            is_new = everything or name not in self._saved_artifacts
            parts[f"artifacts/{name}"] = artifact.to_bytes() if is_new else None
        if not everything:
            self._saved_artifacts = set(files)
        uploads = self.uploads.save(parts, everything, now)
        saved = SavedRollout(
            shared.slots, self._by_checkpoint, uploads, self.promotions, self.latest_promotion
        )
        saved.expert = shared.expert.name if shared.expert else None
        add_rollout(parts, saved)

    def restore(self, parts: Mapping[str, bytes], checkpoints: Iterable[str]) -> None:
        """Call it before the models are restored."""
        saved = read_rollout(parts, self._shared.slots.main, checkpoints)
        self._shared.slots, self._by_checkpoint = saved.slots, saved.by_checkpoint
        self._saved_artifacts = set(self._artifacts_in_use())
        for name in self._artifacts_in_use():
            self._shared.artifacts[name] = open_artifact(parts[f"artifacts/{name}"])
        if saved.expert is not None:
            self._shared.expert = OwnModel(parts[f"artifacts/{saved.expert}"])
            self._saved_artifacts.add(saved.expert)
        self.uploads.restore(saved.uploads, parts)
        self.promotions, self.latest_promotion = saved.promotions, saved.latest_promotion

    def _artifacts_in_use(self) -> list[str]:
        earlier = (slot for slots in self._by_checkpoint.values() for slot in slots if not slot.is_shadow)
        return list(
            dict.fromkeys(slot.artifact for slot in (*self._shared.slots.all, *earlier) if slot.artifact)
        )

    def _forget_unused(self) -> None:
        self._by_checkpoint = {name: self._by_checkpoint[name] for name in self._model_set.checkpoints}
        self._shared.artifacts = {name: self._shared.artifacts[name] for name in self._artifacts_in_use()}

    def _receive(self, event: ControlEvent, now: int) -> None:
        if event.name is None or (event.command == "upload") == (event.chunk is None):
            raise InputError("invalid_command", "upload needs a name and a chunk, and shadow only a name")
        if event.chunk is not None:
            self.uploads.add(event.name, event.chunk, now)
            return
        try:
            artifact = open_artifact(self.uploads.take(event.name, now))
        except StateError as error:
            raise InputError("invalid_artifact", f"{event.name} was refused: {error}") from None
        if misfit := describe_misfit(artifact, self._models, self._context.settings):
            self._context.outputs.warnings.append(f"artifact {artifact.name} was refused: {misfit}")
            raise InputError("invalid_artifact", f"artifact {artifact.name} does not fit: {misfit}")
        if artifact.name == self._shared.slots.serving.artifact:
            raise InputError("invalid_command", f"artifact {artifact.name} is serving already")
        # A sender that crashed may repeat itself, and must not restart the trial.
        if self._shared.slots.challenger(artifact.name) is None:
            self._shared.artifacts[artifact.name] = artifact
            self._set_shadow(artifact.name, now)

    def _challenger(self, name: str | None) -> Slot:
        """Without a name, it is the artifact in shadow."""
        slots = self._shared.slots
        if found := slots.shadow if name is None else slots.challenger(name):
            return found
        names = [slot.name for slot in slots.challengers]
        if not names:
            problem = "no model is in shadow: send one with `thalweg model shadow`"
        elif slots.challengers == [slots.shadow]:
            problem = f"the artifact in shadow is {names[0]}, not {name}"
        elif name is None:
            problem = f"no model is in shadow; the challengers are: {', '.join(names)}"
        elif name == slots.serving.name:
            problem = f"{name} is serving already"
        else:
            problem = f"there is no challenger named {name}: {suggest(name, names)}"
        raise InputError("invalid_command", problem)

    def _set_shadow(self, artifact: str | None, now: int) -> None:
        self._shared.slots.set_shadow(artifact, now)
        self._model_set.configure_models()
        self._forget_unused()

    def _promote_if_earned(self, slot: Slot, trial: Trial, now: int) -> bool:
        settings, warnings = self._context.settings, self._context.outputs.warnings
        is_better = trial.wins.is_significant if settings.first_rules else trial.has_lower_loss
        if settings.auto_promote and is_better:
            verdict, judged = "significantly better", trial.totals
        elif slot.name == self._shared.slots.successor and trial.recent.is_no_worse:
            verdict, judged = "no worse", trial.recent
        else:
            return False
        if not settings.first_rules and judged.finds_too_few(settings):
            objection = f"does not take over despite its log loss: {too_few_found(judged)}"
        elif not slot.is_shadow and not all(model.is_ready(slot) for model in self._models):
            objection = f"is {verdict}, but waits to learn more of {self.keys_not_ready(slot):,} keys"
        else:
            warnings.append(f"{slot.name} is {verdict} after {trial.totals.labels:,} labels, and now serves")
            warnings += filter(None, [self._promote(slot, now, automatic=True)])
            return True
        if not trial.held_back:
            warnings.append(f"{slot.name} {objection}. `thalweg model promote {slot.name}` does not wait")
        trial.held_back = True
        return False

    def _promote(self, slot: Slot, now: int, automatic: bool) -> str | None:
        """Return a warning if it has learned too little, or if it cancels another's takeover."""
        slots, not_ready, successor = (
            self._shared.slots,
            self.keys_not_ready(slot),
            self._shared.slots.successor,
        )
        self._model_set.take_checkpoint(BEFORE_PROMOTION, now)
        self._by_checkpoint[BEFORE_PROMOTION] = slots.all
        self.promotions += 1
        self.latest_promotion = Promotion(now, slot.number, automatic, slots.trials[slot.number])
        slots.promote(slot, self._context.settings, now)
        self._model_set.reconfigure()
        if not not_ready:
            return self._note_no_takeover(successor)
        keys = f" for {not_ready:,} of {len(self._models):,} keys" if self._context.settings.key_field else ""
        return f"{slot.name} now serves, but has learned little or nothing{keys}; a rollback undoes this"

    def _roll_back(self, event: ControlEvent, now: int) -> str | None:
        name, slots = event.name or BEFORE_PROMOTION, self._shared.slots
        successor = slots.successor
        if name in self._model_set.checkpoints:
            slots.roll_back(self._by_checkpoint[name], self._context.settings, now)
        elif event.name is None:
            raise InputError(
                "invalid_command", "there is no promotion to undo, so rollback needs the name of a checkpoint"
            )
        self._model_set.obey(msgspec.structs.replace(event, name=name), now)
        if event.name is None:
            self._model_set.delete_checkpoint(name)
        return self._note_no_takeover(successor or (MAIN if slots.serving.name == RETIRING else None))

    def _note_no_takeover(self, name: str | None) -> str | None:
        if self._shared.slots.successor or name in (None, self._shared.slots.serving.name):
            return None
        return f"{name} will not take over by itself: `thalweg model promote {name}` lets it serve"
