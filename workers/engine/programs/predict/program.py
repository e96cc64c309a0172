"""The pipeline that predicts each row with a tree and watches for drift, or only watches."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from thalweg.schemas.events import ControlEvent
from thalweg.schemas.training import Example
from thalweg.workers.engine.core.inputs import Input, Shortcut
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.programs.predict.model import TreeModel, TreeShared
from thalweg.workers.engine.programs.predict.rollout import Rollout
from thalweg.workers.engine.programs.predict.row_decoder import decode_rows

# An example must fit in one Kafka record, as this many features always do.
_FEW_FEATURES, _MAX_EXAMPLE_BYTES = 250, 900_000


class TreeProgram(LabelledProgram[TreeModel]):
    def __init__(self, context: Context) -> None:
        self.shared = TreeShared(context)
        super().__init__(self.shared, TreeModel)
        self.rollout = Rollout(self.shared, self.model_set)
        self._learns = context.settings.model != "none"
        self._possible_repeats: set[str] = set()
        self._choose_extras()

    def configure(self) -> None:
        super().configure()
        self._choose_extras()

    def obey(self, event: ControlEvent) -> None:
        self.rollout.obey(event, self.now)
        self._choose_extras()

    def counts(self) -> dict[str, int]:
        return {"promotions": self.rollout.promotions}

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        self.rollout.save(parts, everything, self.now)
        return super().save(parts, everything)

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        self.rollout.restore(parts)
        super().restore(saved, parts)
        self._choose_extras()

    def shortcut(self, role: str) -> Shortcut | None:
        model = self.models.get(None)
        return partial(decode_rows, features=model.features) if model and role == "features" else None

    def row_handler(self, role: str, inputs: list[Input]) -> Handler:
        self._possible_repeats = self.join.possible_repeats([record.name for record in inputs])
        return self._on_features

    def _on_features(self, record: Input) -> None:
        event, name, key, join = record.event, record.name, record.key, self.join
        known = self.models.get(key)
        model = known or self.model_set.new_model(key)
        label = None
        if event.label is not None and self._learns:
            label = self.checked_label(model, event.label)
        if name in self._possible_repeats and join.is_repeat(name):
            return
        values: Any = event.features
        if type(values) is dict:
            values = model.features.encode(values)
        elif len(values) < model.row_bytes:
            values = model.features.widen(values)  # An earlier row of this frame brought a feature.
        row = Row(record.origin, key, join.now, values)
        # Nothing below refuses the record, and nothing above has changed the state.
        if known is None:
            self.models[key] = model
        model.observe(row)
        if self._learns:
            join.add_row(name, row, label)
        else:
            join.close(name, row.arrived)

    def _choose_extras(self) -> None:
        """Most pipelines have neither a trainer nor a shadow, and are spared a call for each label."""
        wanted = self.context.settings.training is not None or self.shared.shadow is not None
        self._after_learning = self._pass_on if wanted else None

    def _pass_on(self, row: Row, label: str) -> None:
        if self.context.settings.training is not None and not self.shared.frozen:
            features = self.models[row.key].features.decode(row.values)
            if len(features) <= _FEW_FEATURES or len(msgspec.json.encode(features)) <= _MAX_EXAMPLE_BYTES:
                origin, partitions = row.origin, self.context.partitions
                example = Example(
                    event_id=partitions.event_id("example", origin),
                    id=origin.id,
                    key=row.key,
                    features=features,
                    label=label,
                    arrived=row.arrived,
                    partition=partitions.all[origin.source].partition,
                    offset=origin.offset,
                )
                self.context.outputs.examples.append(example)
        if self.shared.shadow is not None:
            self.rollout.count_label(self.now)
