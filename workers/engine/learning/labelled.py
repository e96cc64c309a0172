"""What the programs that learn from late labels share: the join, the models by key, and their commands."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic

import msgspec

from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import ControlEvent
from thalweg.schemas.wire.codec import EventDecoder
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Handler, Metrics, Program, by_label
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.key_model import TASKS, Shared
from thalweg.workers.engine.learning.model_set import Model, ModelSet
from thalweg.workers.engine.learning.saved_models import SavedModel
from thalweg.workers.engine.waiting.join import Join

_decode_control = EventDecoder(ControlEvent).decode


class LabelledProgram(Program, Generic[Model]):
    def __init__(
        self, shared: Shared, make_model: Callable[[str | None, Any, SavedModel | None], Model]
    ) -> None:
        super().__init__(shared.context)
        self.shared = shared
        self.model_set = ModelSet(shared, make_model)
        self.models = self.model_set.by_key
        self.join = Join(self.context.settings, self.context.counters, self._learn)
        self._after_learning: Callable[[Row, str], None] | None = None

    @property
    def now(self) -> int:
        return self.join.now

    @property
    def pending(self) -> int:
        return self.join.pending

    def configure(self) -> None:
        self.join.configure(self.context.settings)
        self.model_set.reconfigure()

    def advance(self, now: int) -> None:
        self.join.advance(now)

    def handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        return self._on_label if role == "labels" else self.row_handler(role, inputs)

    @abstractmethod
    def row_handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        """Like `handler`, for the roles that bring features."""

    def read_command(self, value: bytes | None) -> ControlEvent:
        return _decode_control(value)

    def obey(self, event: ControlEvent) -> str | None:
        self.model_set.obey(event, self.now)
        return None

    def flush(self) -> None:
        self.context.outputs.label_delays += self.join.flush()
        self.model_set.publish()

    def metrics(self) -> Metrics:
        counters = self.context.counters
        yield "rows_total", (), counters.rows
        yield "keys", (), len(self.models)
        yield "model_version", (), self.shared.version
        yield "frozen", (), self.shared.frozen
        counts = msgspec.structs.asdict(counters).items()
        yield from by_label(
            "join_cases_total", {name: n for name, n in counts if name.startswith(("labels_", "rows_"))}
        )
        yield "drift_events_total", ("input",), counters.drifts - counters.performance_drifts
        yield "drift_events_total", ("performance",), counters.performance_drifts

    def figures(self, models: list[Model]) -> dict[str, int]:
        """What `thalweg model show` sums over the shards, for these of the models."""
        learned = sum(model.labels_learned for model in models)
        return {"models": len(models), "labels_learned": learned, "pending": self.join.pending}

    def starting_points(self, settings: EngineSettings) -> list[SavedModel]:
        """The models, for a new pipeline with these settings to start from."""
        return [model.starting_point() for model in self.models.values()]

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        return {"join": self.join.save(parts, everything), "models": self.model_set.save(parts, everything)}

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        if saved.join is None or saved.models is None:
            raise ValueError("it has no models")
        self.join.restore(saved.join, parts)
        self.model_set.restore(saved.models, parts)

    def checked_label(self, model: Model | None, given: Any) -> Any:
        """Return the label as text, or refuse it."""
        task = TASKS[self.context.settings.task](None) if model is None else model.task
        return given if given in task.targets else task.read(given, self.context.settings)

    def _on_label(self, record: Input) -> None:
        self.join.add_label(record.name, self.checked_label(self.models.get(record.key), record.event.label))

    def _learn(self, row: Row, label: str) -> None:
        # A row may have been quarantined while it waited.
        if not (self.context.quarantine and self.context.is_quarantined(row.origin)):
            self.models[row.key].learn(row, label)
            if self._after_learning is not None:
                self._after_learning(row, label)
