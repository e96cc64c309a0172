"""Builds the learner of a slot, new or from its bytes."""

from typing import NoReturn, Self

from thalweg.models.core.learner import Columns, Learner, Operations
from thalweg.models.core.state import StateError
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.learners import Embedded, Student
from thalweg.models.registry import LEARNERS
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.programs.predict.slots import Design


class _Absent(Learner):
    """What `model = "none"` has in its slot, so that an embedding can still serve its detector."""

    def reshape(self, columns: Columns, n_classes: int) -> None:
        pass

    def run(self, operations: Operations, explain: bool) -> NoReturn:
        raise TypeError('model = "none" answers nothing')

    def to_bytes(self) -> bytes:
        return b""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls()


def learner_type(model: str) -> type[Learner]:
    if model != "none" and model not in LEARNERS:
        raise StateError(f"this version of Thalweg has no model {model!r}: use the version that wrote it")
    return LEARNERS.get(model, _Absent)


def make_learner(
    design: Design, artifact: Artifact | None, settings: EngineSettings, data: bytes | None
) -> Learner:
    if artifact is not None and artifact.kind == "student":
        return Student(artifact)
    kind = learner_type(design.model)
    if data:
        learner = kind.from_bytes(data)
    else:
        of_pipeline = {"seed": settings.seed}
        if settings.max_model_megabytes is not None:
            of_pipeline["max_bytes"] = settings.max_model_megabytes * 2**20
        defaults = {name: of_pipeline.get(name, value) for name, value in kind.defaults.items()}
        learner = kind(**defaults | design.params)
    return learner if artifact is None else Embedded(artifact, learner)
