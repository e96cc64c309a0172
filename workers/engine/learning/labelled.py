"""What the programs that learn from late labels share: the join, the models by key, and their commands."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic

import msgspec

from thalweg.models.core.values.reading import as_text
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import ControlEvent, Forgetting
from thalweg.schemas.section import suggest
from thalweg.schemas.wire.codec import EventDecoder
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.core.journal import Chunk
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Handler, Metrics, Program, by_label
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.deriving.stage import FeatureStage
from thalweg.workers.engine.labelling.requester import Requester
from thalweg.workers.engine.learning.clutter import ClutterWatch
from thalweg.workers.engine.learning.forgetting import Selection, forget, select
from thalweg.workers.engine.learning.key_model import TASKS, Shared
from thalweg.workers.engine.learning.model_set import Model, ModelSet
from thalweg.workers.engine.learning.saved_models import SavedModel, windows_in
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.engine.waiting.join import Join

_decode_control = EventDecoder(ControlEvent).decode
_FEW_LABELS, _LABELS_BEFORE_DOUBTS = 20, 1000
_LABELS_WITHOUT_A_RARE_CLASS = 100_000


class LabelledProgram(Program, Generic[Model]):
    def __init__(
        self, shared: Shared, make_model: Callable[[str | None, Any, SavedModel | None], Model]
    ) -> None:
        super().__init__(shared.context)
        self.shared = shared
        self.model_set = ModelSet(shared, make_model)
        self.models = self.model_set.by_key
        self.requester = Requester(self.context, self.model_set, shared.steps.__next__)
        self.join = Join(self.context, self._learn, self.requester)
        self._after_learning: Callable[[Row, str], None] | None = None
        self._next_doubts: float = 0  # a number of rows whose wait has ended, with a label or without
        self._clutter = ClutterWatch(shared, self.models.values(), self.join)
        self._configure_scores()
        self.stage = FeatureStage(self.context)
        self._follow_stage()

    @property
    def now(self) -> int:
        return self.join.now

    @property
    def pending(self) -> int:
        return self.join.pending

    def configure(self) -> None:
        self._configure_scores()
        self.stage.configure()
        self._follow_stage()
        self.model_set.reconfigure()
        self.requester.configure()
        self.join.configure()  # It may let go of labels, so the models must be ready.

    def follow_upgrade(self) -> None:
        self.model_set.configure_models()

    def advance(self, now: int) -> None:
        self.join.advance(now)

    def extend_waits(self, slack: Mapping[str, int]) -> None:
        self.join.extend_wait(slack.get("labels", 0))

    def handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        settings = self.context.settings
        if role == "features" and settings.fields and "labels" in settings.kind.inputs:
            return partial(self._on_change, self.row_handler(role, inputs), self.handler("labels", ()))
        if role != "labels":
            return self.row_handler(role, inputs)
        return (
            self._on_timed_label
            if self.derives and not self.context.settings.label_settle
            else self._on_label
        )

    @abstractmethod
    def row_handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        """Like `handler`, for the roles that bring features."""

    def take_up_definitions(self) -> None:
        """The stage has chosen an entity's standard set."""
        self.model_set.flush()
        self.stage.configure()
        self._follow_stage()
        self.model_set.configure_models()

    def receive_warm_start(self, chunk: Chunk) -> None:
        """What the shard has already, be it models or windows, is left alone."""
        if (upload := self.model_set.receive_chunk(chunk)) is not None:
            self.stage.restore(windows_in(upload), is_own_snapshot=False)
            self._follow_stage()
            self.model_set.add_saved(upload)

    def read_command(self, value: bytes | None) -> ControlEvent:
        return _decode_control(value)

    def obey(self, event: ControlEvent) -> str | None:
        if event.command != "forget":
            self.model_set.obey(event, self.now)
            return None
        chosen = self.select(event.what)
        # Whoever sent it judges that, since another shard may have what this one lacks.
        return self._forget(chosen) if chosen.features or chosen.labels else None

    def select(self, what: Forgetting | None) -> Selection:
        self.model_set.flush()
        return select(what, self.model_set.everyone.values(), self._waiting_labels(), self.context.settings)

    def flush(self) -> None:
        self.context.outputs.label_delays += self.join.flush()
        self.requester.draw()
        self.model_set.publish()
        self.shared.scoreboard.tidy()
        self.context.outputs.warnings += self._clutter.take()
        learned = self.context.counters.labels_learned
        if learned >= _LABELS_BEFORE_DOUBTS and learned + self._silent_rows() >= self._next_doubts:
            self.context.outputs.warnings += self.take_doubts()

    def scorecard(self) -> Scorecard:
        card = self.shared.scoreboard.card()
        card.task, card.labels = self.context.settings.task, self.label_counts()
        return card

    def label_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for model in self.models.values():
            counts.update(model.task.label_counts())
        return counts

    def take_doubts(self, labels_are_over: bool = False) -> list[str]:
        """Say where the configuration's labels and features do not fit the stream's, each thing once."""
        learned = self.context.counters.labels_learned
        if self._next_doubts == math.inf or not ((labels := self.label_counts()) or learned):
            return []
        silent = self._silent_rows()
        # One class alone may be the start of a healthy stream, so it is looked at again.
        self._next_doubts = 2 * (learned + silent) if len(labels) == 1 else math.inf
        doubts = self._find_doubts(labels, silent + self.pending * labels_are_over, labels_are_over)
        new = [doubt for about, doubt in doubts.items() if about not in self._doubted]
        self._doubted.update(doubts)
        return new

    def _silent_rows(self) -> int:
        """A row that still waits is not one, nor is a row whose label came too late."""
        counters = self.context.counters
        return max(0, counters.rows_expired + counters.rows_overflowed - counters.labels_late)

    def _find_doubts(self, labels: Counter[str], silent: int, labels_are_over: bool) -> dict[str, str]:
        settings = self.context.settings
        positive, decision = self.shared.scoreboard.positive, settings.decision
        named = {positive: "positive_label"} if positive else {}
        named |= dict.fromkeys(decision.classes if decision else (), "decision.error_costs")
        rates = {as_text(it.of): name for name, it in settings.derived.items() if not it.of_field}
        classes = named | {label: f"derived.{name}" for label, name in rates.items() if label is not None}
        commonest = [label for label, _ in labels.most_common(20)]
        expects_every_label = settings.default_label is None and settings.labelling is None
        is_mostly_silent = expects_every_label and len(labels) == 1 and _FEW_LABELS <= labels.total() < silent
        may_yet_come = len(labels) == 1 and labels.total() < _LABELS_WITHOUT_A_RARE_CLASS
        doubts = {
            f"class {label}": f"{setting} has {label!r}, which no label has been so far: "
            + suggest(label, commonest)
            for label, setting in classes.items()
            if label not in labels and (labels_are_over or is_mostly_silent or not may_yet_come)
        }
        if is_mostly_silent:
            doubts["silence"] = (
                f"every label so far is {commonest[0]!r}, and most rows have none: if silence means another "
                "class, set default_label"
            )
        if decision and not named and len(labels) > 2:
            doubts["decision"] = (
                f"of {len(labels):,} classes, the decision flags the second commonest, now {commonest[1]!r}: "
                "name the class with positive_label"
            )
        features = {settings.key_field}.union(*(model.features.names for model in self.models.values()))
        return doubts | {
            f"segment {name}": f"segments has {name!r}, which no row has had as a feature so far"
            for name in settings.segments
            if name not in features
        }

    def metrics(self) -> Metrics:
        counters = self.context.counters
        yield from self.requester.metrics(self.now)
        yield "rows_total", (), counters.rows
        yield "keys", (), len(self.models)
        yield "model_version", (), self.shared.version
        yield "frozen", (), self.shared.frozen
        yield "labels_held", (), self.join.labels_held
        if pool := self.stage.pool:
            yield "entities", (), pool.n_entities
            yield "entity_bytes", (), pool.nbytes
        counts = msgspec.structs.asdict(counters).items()
        yield from by_label(
            "join_cases_total", {name: n for name, n in counts if name.startswith(("labels_", "rows_"))}
        )
        yield "drift_events_total", ("input",), counters.drifts - counters.performance_drifts
        yield "drift_events_total", ("performance",), counters.performance_drifts
        new = counters.drifts - counters.performance_drifts - counters.recurring_drifts
        yield "input_drifts_total", ("recurring",), counters.recurring_drifts
        yield "input_drifts_total", ("low_impact",), new - counters.high_impact_drifts
        yield "input_drifts_total", ("high_impact",), counters.high_impact_drifts

    def figures(self, models: list[Model]) -> dict[str, int]:
        """What `thalweg model show` sums over the shards, for these of the models."""
        learned, join = sum(model.labels_learned for model in models), self.join
        waiting = {"pending": join.pending, "labels_held": join.labels_held}
        return {"models": len(models), "labels_learned": learned, **waiting}

    def starting_points(self, settings: EngineSettings) -> list[SavedModel]:
        """The models, for a new pipeline with these settings to start from."""
        return [model.starting_point() for model in self.model_set.everyone.values()]

    def keep_only(self, share: Share) -> None:
        self.model_set.keep_only(share)
        self.join.keep_only(share)
        self.stage.keep_only(share)
        self.requester.keep_only(share)
        if not share.keeps_history:
            self.shared.scoreboard.clear()

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        self.shared.scoreboard.save(parts, everything)
        self.stage.save(parts, everything)
        self.requester.save(parts)
        return {"join": self.join.save(parts, everything), "models": self.model_set.save(parts, everything)}

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        if saved.join is None or saved.models is None:
            raise ValueError("it has no models")
        self.shared.scoreboard.restore(parts)
        self.stage.restore(parts, is_own_snapshot=True)
        self._follow_stage()
        self.requester.restore(parts)
        self.join.restore(saved.join, parts)
        self.model_set.restore(saved.models, parts)

    def checked_label(self, model: Model | None, given: Any) -> Any:
        """Return the label as text, or refuse it."""
        task = model.task if model else TASKS[self.context.settings.task](None, self.shared.scoreboard)
        return given if given in task.targets else task.read(given, self.context.settings)

    def _waiting_labels(self) -> Iterator[str]:
        return self.join.waiting_labels()

    def _forget(self, chosen: Selection) -> str:
        self.requester.forget_classes()
        return forget(chosen, self.model_set, self.join, self.shared)

    def _configure_scores(self) -> None:
        settings = self.context.settings
        self.shared.scoreboard.configure(as_text(settings.positive_label), settings.segments)
        self._doubted: set[str] = set()
        self._next_doubts = 0

    def _follow_stage(self) -> None:
        self.derives, self.shared.derived = self.context.settings.derives, self.stage.names
        self.join.on_joined = self.stage.add_label if self.derives else None

    def _on_change(self, on_row: Handler, on_label: Handler, record: Input) -> None:
        """An update that labels a known row is no new row, even after its wait: it may show the outcome."""
        is_label = record.event.is_update and record.event.label is not None
        (on_label if is_label and self.join.remembers(record.name) else on_row)(record)

    def _on_timed_label(self, record: Input) -> None:
        self.stage.label_time = record.event.time
        try:
            self._on_label(record)
        finally:
            self.stage.label_time = None

    def _on_label(self, record: Input) -> None:
        model, label = self.models.get(record.key), record.event.label
        is_known = model is not None and label in model.task.targets
        self.join.add_label(record.name, label if is_known else self.checked_label(model, label))

    def _learn(self, row: Row, label: str) -> None:
        # A row may have been quarantined while it waited.
        if not (self.context.quarantine and self.context.is_quarantined(row.origin)):
            self.models[row.key].learn(row, label)
            if self._after_learning is not None:
                self._after_learning(row, label)
