"""What the programs that learn from late labels share: the join, the models by key, and their commands."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Generic

from thalweg.models.core.vocabulary import InputError
from thalweg.schemas.events import ControlEvent
from thalweg.schemas.wire.codec import EventDecoder
from thalweg.workers.engine.core.inputs import Input, label_text
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler, Program
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.key_model import SavedModel, Shared
from thalweg.workers.engine.learning.model_set import Model, ModelSet
from thalweg.workers.engine.waiting.join import Join

_decode_control = EventDecoder(ControlEvent).decode


class LabelledProgram(Program, Generic[Model]):
    def __init__(
        self, shared: Shared, make_model: Callable[[str | None, Any, SavedModel | None], Model]
    ) -> None:
        self.context: Context = shared.context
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

    def handler(self, role: str, inputs: list[Input]) -> Handler:
        return self._on_label if role == "labels" else self.row_handler(role, inputs)

    @abstractmethod
    def row_handler(self, role: str, inputs: list[Input]) -> Handler:
        """Like `handler`, for the roles that bring features."""

    def read_command(self, value: bytes | None) -> ControlEvent:
        return _decode_control(value)

    def obey(self, event: ControlEvent) -> None:
        self.model_set.obey(event, self.now)

    def flush(self) -> None:
        self.context.outputs.label_delays += self.join.flush()
        self.model_set.publish()

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        return {"join": self.join.save(parts, everything), "models": self.model_set.save(parts, everything)}

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        if saved.join is None or saved.models is None:
            raise ValueError("it has no models")
        self.join.restore(saved.join, parts)
        self.model_set.restore(saved.models, parts)

    def checked_label(self, model: Model | None, given: object) -> str:
        label, limit = label_text(given), self.context.settings.max_classes
        if model is not None and label not in model.classes and len(model.classes) >= limit:
            raise InputError(
                "too_many_classes", f"label {label!r} would pass the limit of {limit} (max_classes)"
            )
        return label

    def _on_label(self, record: Input) -> None:
        model, label = self.models.get(record.key), record.event.label
        if model is None or label not in model.classes:
            label = self.checked_label(model, label)
        self.join.add_label(record.name, label)

    def _learn(self, row: Row, label: str) -> None:
        # A row may have been quarantined while it waited.
        if not (self.context.quarantine and self.context.is_quarantined(row.origin)):
            self.models[row.key].learn(row, label)
            if self._after_learning is not None:
                self._after_learning(row, label)
