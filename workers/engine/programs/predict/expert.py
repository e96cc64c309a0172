"""The expert that a pipeline's configuration names: how it arrives, goes, and is doubted."""

from collections.abc import Collection

from thalweg.models.core.state import StateError, UnknownModelError
from thalweg.models.core.values.reading import InputError
from thalweg.models.external.own_model import OwnModel, name_of
from thalweg.schemas.config.settings import EXPERT_ALONE
from thalweg.schemas.events import ArtifactChunk
from thalweg.workers.engine.core.journal import Chunk
from thalweg.workers.engine.learning.model_set import ModelSet
from thalweg.workers.engine.programs.predict.misfit import own_misfits
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.uploads import Uploads

_UPLOAD = "the expert"  # The space keeps it apart from the uploads of users.
_RECORDS_PER_LOOK = 20  # for each key; a feature may be null in the first few rows


def receive_expert(
    chunk: Chunk | None, now: int, uploads: Uploads, shared: PredictShared, model_set: ModelSet[PredictModel]
) -> None:
    """None says that there is none. A sequencer sends the file at each start, so it mostly is known."""
    outputs, old, new = shared.context.outputs, shared.expert, None
    if chunk is not None:
        try:
            uploads.add(_UPLOAD, ArtifactChunk(index=chunk.index, data=chunk.data), now)
            if chunk.index < chunk.count - 1:
                return
            data = uploads.take(_UPLOAD, now)
            if old is not None and old.name == name_of(data):
                return
            new = OwnModel(data)
            if misfits := own_misfits(new, model_set.by_key.values(), shared.context.settings):
                raise StateError("; ".join(misfits.values()))
        except UnknownModelError:
            raise  # A worker that has the runtime would take the file, and must not differ from this one.
        except (StateError, InputError) as error:
            goes_on = f"expert {old.name} stays" if old else "the pipeline has none"
            outputs.warnings.append(f"the new expert was refused, and {goes_on}: {error}")
            return
    elif old is None or shared.slots.serving.design.model == EXPERT_ALONE:
        return  # A model that is being replaced serves until its successor is ready.
    shared.expert = new
    outputs.notes.append(f"the expert is {new.name} ({new.method})" if new else "the expert has gone")
    if model_set.by_key:
        model_set.reconfigure()


class Doubts:
    """Tells the log, once for each cause, what the stream shows to be wrong with a user's own model."""

    def __init__(self, shared: PredictShared, models: Collection[PredictModel]) -> None:
        self._shared = shared
        self._models = models
        self._said: set[tuple[str, str]] = set()
        self._looked_at = 0

    def take(self) -> list[str]:
        shared, counters, doubts = self._shared, self._shared.context.counters, {}
        running = (shared.artifacts[slot.artifact] for slot in shared.slots.all if slot.artifact)
        records = counters.rows + counters.labels_learned
        looks = records >= self._looked_at + _RECORDS_PER_LOOK * max(len(self._models), 1)
        self._looked_at = records if looks else self._looked_at
        serving = shared.slots.serving
        if looks and serving.design.model == EXPERT_ALONE and not (shared.expert or serving.artifact):
            doubts["", "absent"] = f'the model "{EXPERT_ALONE}" serves, but there is no expert to answer'
        for model in (shared.expert, *running):
            if not isinstance(model, OwnModel):
                continue
            title = f"{'expert' if model is shared.expert else 'model'} {model.name}"
            if model.failure is not None:
                doubts[model.name, "failure"] = f"{title} has no answer for rows it fails on: {model.failure}"
            misfits = own_misfits(model, self._models, shared.context.settings) if looks else {}
            for cause, misfit in misfits.items():
                doubts[model.name, cause] = f"{title} does not fit the stream so far: {misfit}"
        new = [doubt for about, doubt in doubts.items() if about not in self._said]
        self._said.update(doubts)
        return new
