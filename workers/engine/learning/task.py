"""What is being predicted: how a label is read, what a prediction says, and how it is judged."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Learner
from thalweg.models.drift.errors import ErrorDetector
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import Prediction
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.scoring.served import Likeliest
from thalweg.workers.engine.scoring.values import Terms

ANSWER = math.nan  # the target of a row that is to be answered, not learned


class Comparison(NamedTuple):
    """For each label, how the serving model, a challenger and a baseline did."""

    errors: list[tuple[bool, bool, bool]]  # whether each was wrong
    losses: list[tuple[int, int, int]]  # bounded; a model that gave no answer has the baseline's
    # A regression adds the score that its losses stand for, and the first two's terms where both answered.
    judged_by: str | None = None
    terms: tuple[Sequence[Terms], Sequence[Terms]] = ((), ())


class Task(Protocol):
    """One key's labels. A label is text, and its target is the number that a learner is given for it.

    The constructor takes what `save` returned, as plain data, or None; and the shard's scoreboard.
    """

    error_detector: ClassVar[type[ErrorDetector]]  # what watches the result of `score`
    targets: dict[str, Any]  # of the labels that need no `admit`
    labels: list[str]  # one for each output of a learner

    def read(self, given: object, settings: EngineSettings) -> str:
        """Return an event's label, or refuse it with an `InputError`."""

    def is_novel(self, label: str) -> bool:
        """Whether admitting this label would change `labels` or `has_varied`."""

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
        """How often each of `labels` has come, by the weights of its rows."""

    def labels_of(self, targets: list[Any]) -> list[Any]:
        """Turn targets back into labels, as a user would write them."""

    def pack(self, answers: Answers, learner: Learner) -> list[bytes]:
        """What a waiting row needs to keep of each answer, for it to be scored."""

    def note(self, rows: list[Row], decided: Answers, own: Answers, learner: Learner) -> None:
        """Keep with each row the answer that was served, which a decision made of the learner's own."""

    def spell(self, answers: Answers, learner: Learner) -> list[str | None]:
        """Give each answer as a label."""

    def fill(self, predictions: list[Prediction], answers: Answers, learner: Learner) -> None:
        """Put the answers into their events."""

    def error(self, row: Row, label: str) -> float:
        """Whether, or by how much, the answer to this row missed a label. NaN if there was no answer."""

    def doubt(self, row: Row) -> tuple[float, Likeliest]:
        """How unsure the answer to this row was, from 0 upwards, and between which classes."""

    def note_asked(self) -> None:
        """The label of the row that `doubt` was last given has been asked for."""

    def score(self, rows: list[Row], targets: list[Any], constant: list[float]) -> NDArray[Any]:
        """Score labelled rows by their weights, and return whether, or by how much, each was missed."""

    def compare(
        self, rows: list[Row], targets: list[Any], constant: list[float], trial: int, settings: EngineSettings
    ) -> Comparison:
        """Cover those of the labelled rows that were answered during this trial. Call it before `score`."""

    def forget(self, cut: Cut) -> None:
        """Take out classes, and follow the scoreboard, which has renumbered its own."""

    def scores(self) -> Scores: ...

    def save(self, with_scores: bool) -> Any: ...
