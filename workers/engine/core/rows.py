"""What the engine remembers about a feature event, and what it counts."""

from typing import Any

import msgspec

from thalweg.schemas.events import HIGH_IMPACT, DriftEvent

NO_ANSWER = -1
UNDRAWN = -1  # the weight of a row until it is known whether its label is asked for
_MISTYPED_KEPT = 100


class Origin(msgspec.Struct, array_like=True, gc=False):
    """Where a row came from, for the drift event that may name it later."""

    id: str
    source: int  # index into the engine's input partitions
    offset: int
    timestamp: int
    time: str | None


class Row(msgspec.Struct, array_like=True, gc=False):
    """A row as the model saw it, with what was served for it. Answers are the task's targets."""

    origin: Origin
    key: str | None
    arrived: int
    values: bytes
    answer: Any = NO_ANSWER
    majority: Any = NO_ANSWER  # These two are the baselines' answers.
    previous: Any = NO_ANSWER
    rivals: tuple[Any, ...] | None = None  # for each trial: its number, the challenger's label and `served`
    records: dict[int, bytes] | None = None  # by slot, what its learner wants back with the label
    served: bytes | None = None  # what the task needs to score it, such as the probabilities
    likeliest: Any = None  # the learner's own answer, where a decision rule chose `answer`
    entities: bytes | None = None  # the hashes of those whose windows its label goes into
    # These three are for a pipeline that asks for labels.
    weight: int = 1  # how many rows its label stands for in the scores
    is_typical: bool = True  # whether it is of a uniform sample, which tests and the error detector need
    is_asked: bool | None = None  # None if there was no draw for it

    def rival(self, trial: int) -> tuple[Any, ...] | None:
        """What `rivals` has after this trial's number, if the row was answered while the trial ran."""
        if self.rivals is None or trial not in self.rivals:
            return None
        return self.rivals[self.rivals.index(trial) + 1 :]


class Command(msgspec.Struct):
    """A control event that was obeyed, or refused with `error`."""

    at: int
    partition: int
    offset: int
    command: str
    name: str | None
    error: str | None = None
    warning: str | None = None


class Counters(msgspec.Struct):
    """Everything that happened to a shard's input records, since the pipeline was created."""

    rows: int = 0
    labels_learned: int = 0
    labels_while_frozen: int = 0
    labels_early: int = 0
    labels_late: int = 0
    labels_repeated: int = 0
    labels_corrected: int = 0
    labels_unmatched: int = 0
    labels_overflowed: int = 0
    labels_past_class_limit: int = 0
    rows_repeated: int = 0
    rows_expired: int = 0
    rows_defaulted: int = 0
    rows_overflowed: int = 0
    ids_forgotten: int = 0
    categories_overflowed: int = 0
    records_redelivered: int = 0
    records_passed_over: int = 0
    settings_refused: int = 0
    entities_evicted: int = 0
    times_astray: int = 0
    drifts: int = 0
    performance_drifts: int = 0  # among them
    recurring_drifts: int = 0  # likewise
    high_impact_drifts: int = 0  # the new input drifts that have it
    dead_letters: dict[str, int] = {}
    mistyped: dict[str, int] = {}  # among them, by the first few numeric features that got text

    def count_refusal(self, reason: str, mistyped: str | None) -> None:
        self.dead_letters[reason] = self.dead_letters.get(reason, 0) + 1
        if mistyped is not None and (mistyped in self.mistyped or len(self.mistyped) < _MISTYPED_KEPT):
            self.mistyped[mistyped] = self.mistyped.get(mistyped, 0) + 1

    def count_drifts(self, events: list[DriftEvent]) -> None:
        for event in events:
            self.drifts += 1
            if event.kind == "performance":
                self.performance_drifts += 1
            elif event.recurring:
                self.recurring_drifts += 1
            elif (event.impact or 0) >= HIGH_IMPACT:
                self.high_impact_drifts += 1
