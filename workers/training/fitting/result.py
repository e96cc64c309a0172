"""What a training job found. Accuracies are shares of the rows, and a loss is the Brier score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.diagnostics import Spectrum
from thalweg.models.embeddings.layers import Layer
from thalweg.models.embeddings.preprocessing import Scaling
from thalweg.models.embeddings.products import Classes, Floats
from thalweg.schemas.training import Method
from thalweg.workers.training.rows.examples import Split


class Score(NamedTuple):
    hits: np.ndarray  # for each row, whether it was predicted right
    loss: float

    @classmethod
    def of(cls, probabilities: Floats, labels: Classes) -> Self:
        truth = probabilities[np.arange(len(labels)), labels]
        loss = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * truth + 1
        return cls(probabilities.argmax(1) == labels, float(loss.mean()))

    @property
    def accuracy(self) -> float:
        return float(self.hits.mean())


@dataclass
class Candidate:
    """One method on one scaling, scored by a tree behind it or by a teacher on it."""

    method: Method
    scaling: Scaling
    layers: list[Layer]  # from raw cells to the embedding
    validation: Score


class Student(NamedTuple):
    """One student that was tried."""

    strength: float  # λ / A
    noise: float
    validation: Score
    checks: list[tuple[int, float, float]]  # the step, and the squared errors in training and validation


@dataclass
class Outcome:
    """The chosen model, before it is packed."""

    chosen: Candidate
    candidates: Sequence[Candidate]  # the best of each method
    layers: list[Layer]
    validation: Score
    test: Score
    output: str = "probabilities"  # of a student; an embedding gives "features" or "class scores"
    keeps_raw: bool = False
    teacher_test: Score | None = None
    students: Sequence[Student] = ()

    @property
    def student(self) -> Student | None:
        """The chosen one."""
        return min(self.students, key=lambda student: student.validation.loss, default=None)


@dataclass
class Result:
    artifact: Artifact
    outcome: Outcome
    split: Split
    plain_tree_test: Score
    spectra: dict[Method, Spectrum]
    warnings: list[str]

    def summary(self) -> dict[str, Any]:
        artifact, outcome = self.artifact, self.outcome
        return {
            "artifact": artifact.name,
            "kind": artifact.kind,
            "embedding": artifact.method,
            "scaling": outcome.chosen.scaling,
            "output": outcome.output,
            "width": artifact.width,
            "keeps_raw": artifact.keeps_raw,
            "bytes": len(artifact.to_bytes()),
            "features": len(artifact.features.names),
            "classes": artifact.classes,
            "rows": self.split.n_rows,
            **{f"{name}_rows": len(part) for name, part in self.split._asdict().items()},
            **artifact.scores,
            "candidates": [
                {
                    "embedding": candidate.method,
                    "scaling": candidate.scaling,
                    **_on_validation(candidate.validation),
                    "complexity": self.spectra[candidate.method].complexity,
                }
                for candidate in outcome.candidates
            ],
            "students": [
                {"lambda": student.strength, "noise": student.noise, **_on_validation(student.validation)}
                for student in outcome.students
            ],
            "warnings": self.warnings,
        }


def _on_validation(score: Score) -> dict[str, float]:
    return {"validation_accuracy": score.accuracy, "validation_loss": score.loss}
