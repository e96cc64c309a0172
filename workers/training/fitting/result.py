"""What a training job found. Accuracies are shares of the rows, and a loss is the trials' log loss."""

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
from thalweg.workers.engine.scoring.curves import Curve
from thalweg.workers.engine.scoring.evidence import EVIDENCE_NEEDED, LEAST_PROBABILITY, Evidence, bounded_loss
from thalweg.workers.training.rows.examples import Split


class Score(NamedTuple):
    hits: np.ndarray  # for each row, whether it was predicted right
    given: Floats  # and the probability of its label
    brier: float

    @classmethod
    def of(cls, probabilities: Floats, labels: Classes) -> Self:
        given = probabilities[np.arange(len(labels)), labels]
        squared = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * given + 1
        return cls(probabilities.argmax(1) == labels, given, float(squared.mean()))

    def evidence_against(self, rival: "Score") -> Evidence:
        """The test of a promotion, over the rows in their order."""
        pairs = zip(rival.given.tolist(), self.given.tolist(), strict=True)
        return Evidence.of(bounded_loss(theirs) - bounded_loss(mine) for theirs, mine in pairs)

    def curve(self, is_positive: np.ndarray) -> Curve:
        """There must be two classes."""
        return Curve.of(np.where(is_positive, self.given, 1 - self.given), is_positive)

    @property
    def losses(self) -> Floats:
        return -np.log(np.maximum(self.given, LEAST_PROBABILITY))

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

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
            "positive_label": None if (rare := self.split.rarer_class) is None else artifact.classes[rare],
            "significant": artifact.scores["evidence"] >= EVIDENCE_NEEDED,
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
    return {
        "validation_accuracy": score.accuracy,
        "validation_loss": score.brier,
        "validation_log_loss": score.loss,
    }
