"""What the engine puts out for one frame."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, get_args, get_type_hints

from thalweg.schemas.acquisition import Query
from thalweg.schemas.budget import Alert, Decision
from thalweg.schemas.events import DeadLetter, DriftEvent, LabelRequest, Prediction
from thalweg.schemas.training import Example
from thalweg.workers.engine.core.rows import Row

_USES = (
    "predictions",
    "challenger_predictions",
    "queries",
    "label_requests",
    "decisions",
    "alerts",
    "examples",
    "drift",
    "dead_letters",
)


@dataclass
class Outputs:
    predictions: list[Prediction] = field(default_factory=list)
    challenger_predictions: list[Prediction] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    label_requests: list[LabelRequest] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    drifts: list[DriftEvent] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # for the log
    notes: list[str] = field(default_factory=list)  # for a worker's log, where nothing is amiss
    label_delays: list[int] = field(default_factory=list)  # in milliseconds, for the metrics
    # These two are filled only if the context `wants_labels`.
    answered: list[Row] = field(default_factory=list)
    labelled: list[tuple[Row, str | float]] = field(default_factory=list)

    def by_use(self) -> Iterator[tuple[str, list[Any]]]:
        """Yield the events that there are, each list with its field of `TopicNames`."""
        for use in _USES:
            if events := getattr(self, _field_for(use)):
                yield use, events


def event_type(use: str) -> type:
    found: type = get_args(get_type_hints(Outputs)[_field_for(use)])[0]
    return found


def _field_for(use: str) -> str:
    return "drifts" if use == "drift" else use
