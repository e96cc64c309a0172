"""What is being predicted: how a label is read, what a prediction says, and how it is judged."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from thalweg.models.core.learner import Answers, Learner
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.scores import Scores

ANSWER = math.nan  # the target of a row that is to be answered, not learned


class Task(Protocol):
    """One key's labels. A label is text, and its target is the number that a learner is given for it.

    The constructor takes what `save` returned, as plain data, or None; and the shard's scoreboard.
    """

    targets: dict[str, Any]  # of the labels that need no `admit`
    labels: list[str]  # one for each output of a learner

    def read(self, given: object, settings: EngineSettings) -> str:
        """Return an event's label, or refuse it with an `InputError`."""

    def admit(self, label: str, settings: EngineSettings) -> float | None:
        """Return the target of a new label, which may add to `labels`; None if there is no room for it."""

    @property
    def has_varied(self) -> bool:
        """Whether the labels so far differ at all."""

    def follow(self, rows: list[Row], targets: list[Any]) -> list[float]:
        """Note the baselines' answers on the rows to be answered, and let them learn the others.

        Return, for each of the others, what a constant model made of its label.
        """

    def label_counts(self) -> dict[str, int]:
        """How often each of `labels` has come."""

    def pack(self, answers: Answers, learner: Learner) -> list[bytes]:
        """What a waiting row needs to keep of each answer, for it to be scored."""

    def note(self, rows: list[Row], decided: Answers, own: Answers, learner: Learner) -> None:
        """Keep with each row the answer that was served, which a decision made of the learner's own."""

    def spell(self, answers: Answers, learner: Learner) -> list[str | None]:
        """Give each answer as a label."""

    def fill(self, predictions: list[Prediction], answers: Answers, learner: Learner) -> None:
        """Put the answers into their events."""

    def score(self, rows: list[Row], targets: list[Any], constant: list[float]) -> NDArray[np.uint8]:
        """Add labelled rows to the scores, and return for each whether the learner's answer was wrong."""

    def errors(self, row: Row, rival: str | None, target: Any) -> tuple[bool, bool, bool]:
        """Whether the answer served was wrong, a challenger's, and a baseline's."""

    def losses(
        self, row: Row, rival: str | None, rival_served: bytes, target: Any, constant: float
    ) -> tuple[int, int, int]:
        """The bounded losses of the same three. A model that gave no answer has the baseline's."""

    def scores(self) -> Scores: ...

    def save(self, with_scores: bool) -> Any: ...
