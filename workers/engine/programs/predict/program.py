"""The pipeline that predicts each row with a learner and watches for drift, or only watches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from thalweg.models.core.state import StateError
from thalweg.models.drift.watch import watch
from thalweg.models.embeddings import artifact
from thalweg.models.external.own_model import OwnModel
from thalweg.models.registry import LEARNERS
from thalweg.schemas.config.settings import MAIN, EngineSettings
from thalweg.schemas.events import ControlEvent
from thalweg.schemas.training import Example
from thalweg.workers.engine.core.inputs import Input, Shortcut
from thalweg.workers.engine.core.journal import Chunk
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler, Metrics, by_label
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.learning.saved_models import SAVE_IT_AGAIN, Learned, SavedModel
from thalweg.workers.engine.programs.predict import crowd
from thalweg.workers.engine.programs.predict.expert import Doubts, receive_expert
from thalweg.workers.engine.programs.predict.model import PredictModel, PredictShared
from thalweg.workers.engine.programs.predict.rollout import Rollout
from thalweg.workers.engine.programs.predict.row_decoder import decode_rows
from thalweg.workers.engine.programs.predict.sharing.model import CommonModel, make_model
from thalweg.workers.engine.programs.predict.slots import configured_designs
from thalweg.workers.engine.programs.predict.status import describe_slots, figures_of, slot_metrics

# An example must fit in one Kafka record, as this many features always do.
_FEW_FEATURES, _MAX_EXAMPLE_BYTES = 250, 900_000


class PredictProgram(LabelledProgram[PredictModel]):
    _learns = True
    shared: PredictShared

    def __init__(self, context: Context) -> None:
        super().__init__(PredictShared(context), make_model)
        self.rollout = Rollout(self.shared, self.model_set)
        self._doubts = Doubts(self.shared, self.models.values())
        self._possible_repeats: set[str] = set()
        self._choose_extras()

    @classmethod
    def compile_kernels(cls) -> None:
        """Those of every learner, since the state may hold one that the configuration no longer names."""
        for learner in LEARNERS.values() if cls._learns else ():
            learner.compile_kernels()
        if cls._learns:
            crowd.compile_kernels()
        watch.compile_kernels()
        artifact.compile_kernels()

    def configure(self) -> None:
        with self._logging_slots():
            self.rollout.configure(self.now)
        super().configure()
        self._choose_extras()

    def obey(self, event: ControlEvent) -> str | None:
        if event.command == "forget":
            return super().obey(event)
        with self._logging_slots():
            warning = self.rollout.obey(event, self.now)
        self._choose_extras()
        return warning

    @property
    def expert(self) -> OwnModel | None:
        return self.shared.expert

    def receive_expert(self, chunk: Chunk | None) -> None:
        if self._learns:
            receive_expert(chunk, self.now, self.rollout.uploads, self.shared, self.model_set)

    def flush(self) -> None:
        super().flush()
        self.context.outputs.warnings += self._doubts.take()

    def counts(self) -> dict[str, int]:
        return {"promotions": self.rollout.promotions}

    def metrics(self) -> Metrics:
        yield from super().metrics()
        yield from by_label("engine_events_total", self.counts())
        yield from slot_metrics(self.shared, self.models.values())

    def figures(self, models: list[PredictModel]) -> dict[str, int]:
        always = dict.fromkeys(("nodes", "restructurings", "tree_bytes") if self._learns else (), 0)
        return super().figures(models) | always | figures_of(self.shared.slots.serving, models)

    def slots(self, models: list[PredictModel]) -> dict[str, list[dict[str, Any]]]:
        return describe_slots(self.shared, self.rollout, models)

    def starting_points(self, settings: EngineSettings) -> list[SavedModel]:
        """Each configured model starts from the one of its design, whether that served or not."""
        slots, designs = self.shared.slots, configured_designs(settings)
        if slots.serving.artifact is not None:
            raise StateError(
                "its model is behind a trained artifact; send that with `thalweg model shadow` instead"
            )
        bare = [slot for slot in slots.all if slot.artifact is None]
        numbers = {name: s.number for name in designs for s in bare[::-1] if s.design.matches(designs[name])}
        if MAIN not in numbers:
            raise StateError(
                f"it was saved with the model {slots.main}, not {designs[MAIN]}; {SAVE_IT_AGAIN}"
            )
        models = super().starting_points(settings)
        for model in models:
            saved = model.learned.challengers | {slots.serving.number: replace(model.learned, challengers={})}
            by_name: dict[int | str, Learned] = {name: saved[number] for name, number in numbers.items()}
            model.learned = replace(by_name.pop(MAIN), challengers=by_name)
        return models

    def keep_only(self, share: Share) -> None:
        super().keep_only(share)
        if not share.keeps_history:
            self.rollout.clear_history()

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        self.rollout.save(parts, everything, self.now)
        return super().save(parts, everything)

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        self.rollout.restore(parts, saved.models.checkpoints if saved.models else ())
        super().restore(saved, parts)
        self._choose_extras()

    def shortcut(self, role: str) -> Shortcut | None:
        if role != "features" or self.derives or not self.models:
            return None
        return partial(decode_rows, key_field=self.context.settings.key_field, models=self.models)

    def row_handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        self._possible_repeats = self.join.possible_repeats([record.name for record in inputs])
        return self._on_features

    def _on_features(self, record: Input) -> None:
        event, name, key, join = record.event, record.name, record.key, self.join
        known = self.models.get(key)
        model = known or self.model_set.new_model(key)
        label = None
        if event.label is not None and self._learns:
            label = self.checked_label(model, event.label)
        if name in self._possible_repeats and join.is_repeat(name, label):
            return
        values: Any = event.features
        raw = self.stage.read(values, key, event.time, join.now) if self.derives else None
        if raw is not None:
            values = model.features.encode(raw.features)
        elif type(values) is dict:
            values = model.features.encode(values)
        elif len(values) < model.row_bytes:
            values = model.features.widen(values)  # An earlier row of this frame brought a feature.
        row = Row(record.origin, key, join.now, values)
        # Nothing below refuses the record, and nothing above has changed the state.
        if known is None:
            self.model_set.add(model, event.features)
        if raw is not None:
            row.values, row.entities = model.put_derived(values, self.stage.derive(raw)), raw.entities
        if self._shares:
            self._common().observe_for(model, row)
        model.observe(row)
        if self.stage.has_new_definitions:
            self.take_up_definitions()
        if self._learns:
            join.add_row(name, row, label)
        else:
            join.close(name, row.arrived)

    def _common(self) -> CommonModel:
        """It is made no sooner than it is needed, since a warm start may bring one."""
        if (common := self.shared.common) is None:
            common = self.model_set.common = CommonModel(self.shared, None)
        return common

    @contextmanager
    def _logging_slots(self) -> Iterator[None]:
        slots = self.shared.slots
        before, known = slots.all, {slot.number for slot in slots.all}
        yield
        if slots.all != before:
            serving, *others = (f"{slot}{'' if slot.number in known else ', new'}" for slot in slots.all)
            self.context.outputs.notes.append(f"serving {serving}; challengers {'; '.join(others) or 'none'}")

    def _choose_extras(self) -> None:
        """Most pipelines have neither a trainer nor a challenger, and are spared a call for each label."""
        self._shares = self.context.settings.shared_model
        wanted = self.context.settings.training is not None or self.shared.slots.challengers or self._shares
        self._after_learning = self._pass_on if wanted else None

    def _pass_on(self, row: Row, label: str) -> None:
        if self.context.settings.shared_model and not self.shared.frozen:
            self._common().learn_for(self.models[row.key], row, label)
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
        self.rollout.count_label(self.now)


class WatchProgram(PredictProgram):
    """Its rows reach the detector alone."""

    _learns = False
