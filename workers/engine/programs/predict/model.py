"""The model of one key in a pipeline that predicts: a learner for each slot, run on whole batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, repeat
from operator import lt
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from thalweg.models.core.cut import Cut
from thalweg.models.core.learner import Answers, Columns, Learner, answer_only
from thalweg.models.embeddings.artifact import Artifact
from thalweg.models.embeddings.learners import Embedded
from thalweg.models.external.learners import Expert, Uploaded
from thalweg.models.external.own_model import OwnModel
from thalweg.models.trees.learners import Tree
from thalweg.schemas.config.kinds import WATCH
from thalweg.schemas.events import PathStep, Prediction, Reason
from thalweg.workers.engine.learning.drift_watch import Sighting
from thalweg.workers.engine.learning.key_model import WARM_UP_LABELS, Batch, KeyModel, Shared
from thalweg.workers.engine.learning.saved_models import Learned, SavedModel
from thalweg.workers.engine.programs.predict import crowd
from thalweg.workers.engine.programs.predict.deciding import Flagging, cheapest, flag, second_commonest
from thalweg.workers.engine.programs.predict.predictions import make_predictions
from thalweg.workers.engine.programs.predict.slot_learner import SlotLearner, make_learner
from thalweg.workers.engine.programs.predict.slots import Slot, Slots

if TYPE_CHECKING:
    from thalweg.workers.engine.programs.predict.sharing.model import CommonModel


@dataclass
class PredictShared(Shared):
    """The slots and their artifacts are the same for every key. They change only between flushes."""

    slots: Slots = field(init=False)
    artifacts: dict[str, Artifact | OwnModel] = field(default_factory=dict)
    expert: OwnModel | None = None
    common: "CommonModel | None" = None  # with `shared_model`, from the first row on

    def __post_init__(self) -> None:
        self.slots = Slots.start(self.context.settings)
        self.crowd = crowd.Crowd(self)

    def flush(self) -> None:
        self.crowd.flush()
        super().flush()

    def publishes(self, slot: Slot) -> bool:
        configured = self.context.settings.challengers.get(slot.name)
        is_wanted = slot is self.slots.serving or (configured is not None and configured.publish)
        return is_wanted and self.context.wants_predictions

    def add_predictions(self, slot: Slot, steps: Iterable[int], predictions: list[Prediction]) -> None:
        if slot is self.slots.serving and self.context.settings.key_field is None:
            self.context.outputs.predictions += predictions  # They are in order already.
        else:
            queue = self.predictions if slot is self.slots.serving else self.challenger_predictions
            queue += zip(steps, predictions, strict=True)


class PredictModel(KeyModel):
    _shared: PredictShared
    by_slot: dict[int, SlotLearner]  # by the slots' numbers
    _expert: Expert | None = None

    def __init__(self, key: str | None, shared: PredictShared, saved: SavedModel | None) -> None:
        super().__init__(key, shared, saved)
        self.is_busy = False  # whether its latest batch was worth making
        self._load(saved.learned if saved else None)
        self.configure()

    @property
    def serving(self) -> Learner:
        return self.by_slot[self._shared.slots.serving.number].learner

    @property
    def labels_learned(self) -> int:
        return self.by_slot[self._shared.slots.serving.number].labels

    def is_ready(self, slot: Slot) -> bool:
        """Whether that challenger has learned enough of this key to answer for it."""
        mine = self.by_slot[slot.number]
        return _is_trained(mine.learner) or mine.labels >= min(WARM_UP_LABELS, self.labels_learned / 2)

    def configure(self) -> None:
        """Also follow the slots: start the learners of new ones, and drop those of others."""
        self.leave_crowd()
        slots, settings = self._shared.slots.all, self._shared.context.settings
        self.by_slot = {
            slot.number: self.by_slot.get(slot.number) or self._make(slot, None) for slot in slots
        }
        self._watched = None  # the embedding that the detector sees in place of the features
        if settings.drift_on == "embedding" and isinstance(self.serving, Embedded):
            self._watched = self.serving
        self.watch.configure(self._watched.artifact.name if self._watched else None)
        super().configure()
        self.expect_classes(self.serving.fixed_classes or ())
        self._hand_out_expert()
        for mine in self.by_slot.values():
            for label in mine.learner.fixed_classes or ():
                self._shared.scoreboard.place(label)  # now, since the order of flushes varies
            if not (settings.decision and settings.decision.flag_rate):
                mine.flagging = None
            if not settings.shared_model:
                mine.weight = None
        are_trees = all(isinstance(mine.learner, Tree) for mine in self.by_slot.values())
        self._has_plain_trees = are_trees and not (settings.decision or settings.explain)

    def expect_classes(self, labels: Sequence[str]) -> None:
        for label in labels:
            if label not in self.task.targets:
                self._admit(label)

    def learned(self) -> Learned:
        saved = {number: mine.save(self.key) for number, mine in self.by_slot.items()}
        return replace(saved.pop(self._shared.slots.serving.number), challengers=saved)

    def tree_nodes(self) -> Sequence[Any] | None:
        return self.serving.describe(self.task.labels)

    def _load(self, learned: Learned | None) -> None:
        slots, others = self._shared.slots, learned.challengers if learned else {}
        self.by_slot = {slots.serving.number: self._make(slots.serving, learned)}
        for slot in slots.challengers:
            self.by_slot[slot.number] = self._make(slot, others.get(slot.number) or others.get(slot.name))
        for cut in learned.cuts if learned else ():
            self._cut_learners(cut)

    def _forget(self, cut: Cut) -> bool:
        self.features.forget(cut)
        return self._cut_learners(cut)

    def _cut_learners(self, cut: Cut) -> bool:
        is_whole = True
        for slot in self._shared.slots.all:
            if not (mine := self.by_slot[slot.number]).learner.forget(cut):
                is_whole &= not mine.labels
                self.by_slot[slot.number] = self._make(slot, None)
        return is_whole

    def _expected_features(self, names: list[str]) -> set[str | None]:
        shared, expected = self._shared, super()._expected_features(names)
        for trained in (
            shared.expert,
            *(shared.artifacts[it.artifact] for it in shared.slots.all if it.artifact),
        ):
            if trained is not None:
                expected.update(
                    trained.sources(names) if isinstance(trained, OwnModel) else trained.features.names
                )
        return expected

    def _make(self, slot: Slot, saved: Learned | None) -> SlotLearner:
        data, labels = (saved.learner, saved.labels) if saved else (None, 0)
        artifact = self._shared.artifacts[slot.artifact] if slot.artifact else None
        trained = self._as_expert(artifact) if isinstance(artifact, OwnModel) else artifact
        learner = make_learner(slot.design, trained, self._shared.context.settings, data)
        flagging = Flagging(saved.flagging) if saved and saved.flagging else None
        mine = SlotLearner(slot.number, learner, labels, flagging)
        mine.weight = saved.weight if saved else None
        return mine

    def _as_expert(self, model: OwnModel) -> Expert:
        key_field = self._shared.context.settings.key_field
        return Expert(model, {key_field: self.key} if key_field and self.key is not None else {})

    def _hand_out_expert(self) -> None:
        takers = [mine.learner for mine in self.by_slot.values() if mine.learner.takes_expert]
        model = self._shared.expert if takers else None
        self._expert = self._as_expert(model) if model else None
        self.expect_classes(model.classes if model else ())
        for learner in takers:
            learner.consult(self._expert)
        if takers:
            self._reshape()

    def _reshape(self) -> None:
        super()._reshape()
        columns = Columns.of(self.features)
        if self._expert is not None:
            self._expert.reshape(columns, self.task.labels)
        for mine in self.by_slot.values():
            mine.learner.reshape(columns, len(self.task.labels))
        if self._watched is not None:
            names = self._watched.names
            self.watch.reshape(Columns(names, [False] * len(names), columns.category))
        elif self._shared.context.settings.drift_on == "all":
            self.watch.reshape(columns)
        else:
            self.watch.reshape(columns, self.derived_columns.values())  # Windows fill, and calendars turn.

    def _run(self, batch: Batch) -> None:
        shared, found = self._shared, []
        self.is_busy = len(batch.rows) > crowd.FEW_OPERATIONS
        if batch.observed and self.watch.inputs is not None:
            rows = batch.matrix[batch.is_observed]
            found = self.watch.see_rows(self._watched.embed(rows) if self._watched else rows, batch.origins)
            self._add_drifts(found, batch.steps, batch.is_observed)
        if shared.context.settings.kind is WATCH:
            for sighting in found:
                sighting.weigh(None)
        else:
            lesson = batch.without_labels() if shared.frozen else batch
            decided, own = self._answer(shared.slots.serving, batch, lesson, found)
            self.task.note(batch.observed, decided, own, self.serving)
            for slot in shared.slots.challengers:
                decided, _ = self._answer(slot, batch, lesson)
                self._compare(batch, slot, decided)

    def _take_seat(self) -> int | None:
        return self._shared.crowd.seat(self) if self._has_plain_trees and not self.is_busy else None

    def leave_crowd(self) -> None:
        if self.seat is not None:
            self._shared.crowd.flush()
        if (seat := self.seat) is not None:  # The flush may have sent it away.
            self.seat = None
            self._shared.crowd.release(seat)

    def weigh(self, sighting: Sighting) -> None:
        mine = self.by_slot[self._shared.slots.serving.number]
        sighting.weigh(
            partial(answer_only, mine.learner) if self._watched is None else self._watched.answer_embedded
        )

    def _compare(self, batch: Batch, slot: Slot, answers: Answers) -> None:
        """A trial counts only the rows that were answered while it ran."""
        task, trial, learner = (
            self.task,
            self._shared.slots.trials[slot.number],
            self.by_slot[slot.number].learner,
        )
        labels, packed = task.spell(answers, learner), task.pack(answers, learner)
        for row, label, served in zip(batch.observed, labels, packed, strict=True):
            row.rivals = (*(row.rivals or ()), trial.number, label, served)
        labelled = batch.labelled, batch.labelled_targets, batch.constant
        trial.add(task.compare(*labelled, trial.number, self._shared.context.settings))

    def _answer(
        self, slot: Slot, batch: Batch, lesson: Batch, found: Sequence[Sighting] = ()
    ) -> tuple[Answers, Answers]:
        """Return the answers as they were decided, and the learner's own."""
        shared, context, mine = self._shared, self._shared.context, self.by_slot[slot.number]
        publishes, labels_before = shared.publishes(slot), mine.labels
        pauses = [(sighting.place, partial(self.weigh, sighting)) for sighting in found if sighting.notice]
        own = mine.run(lesson, publishes and context.settings.explain, pauses)
        own, warm = shared.common.correct(self, slot, lesson, own) if shared.common else (own, [])
        decided = self._decide(own, mine, batch)
        if not publishes:
            return decided, own
        # What stands before the nth answer, besides n other answers, is the labels that were learned.
        learned = labels_before + lesson.is_observed.nonzero()[0] - np.arange(len(batch.observed))
        predictions = self._predictions(slot, batch, learned.tolist(), decided)
        for prediction in compress(predictions, warm):
            prediction.warming_up = False
        shared.add_predictions(slot, compress(batch.steps, batch.is_observed.tolist()), predictions)
        return decided, own

    def _decide(self, answers: Answers, mine: SlotLearner, batch: Batch) -> Answers:
        rule, positive = self._shared.context.settings.decision, self._shared.scoreboard.positive
        classes = mine.learner.fixed_classes or self.task.labels
        if rule is None or len(classes) < 2 or not batch.observed:
            return answers
        if rule.error_costs is not None:
            return cheapest(answers, classes, rule)
        if positive is None:
            counts = self.task.label_counts()
            positives = second_commonest(classes, counts, self.task.labels, batch.targets, batch.rows)
        elif positive in classes:
            positives = np.full(len(batch.observed), classes.index(positive))
        else:
            return answers
        mine.flagging = mine.flagging or Flagging(None)
        return flag(answers, classes, positives, rule, mine.flagging)

    def _predictions(
        self, slot: Slot, batch: Batch, learned: list[int], answers: Answers
    ) -> list[Prediction]:
        shared, learner = self._shared, self.by_slot[slot.number].learner
        challenger = None if slot is shared.slots.serving else slot.name
        is_warm = _is_trained(learner) or (learner.takes_expert and self._expert is not None)
        is_warming = map(lt, learned, repeat(0 if is_warm else self.labels_to_warm_up))
        predictions = make_predictions(
            shared,
            challenger,
            slot.artifact,
            batch.observed,
            repeat(None),
            [{} for _ in learned],
            learned,
            is_warming,
        )
        self.task.fill(predictions, answers, learner)
        for prediction, path in zip(predictions, answers.paths or (), strict=False):
            prediction.path = [
                PathStep(feature=feature, operator=operator, value=value, missing=missing)
                for feature, operator, value, missing in path
            ]
        if shared.context.settings.explain and shared.context.settings.derives:
            values = batch.matrix[batch.is_observed][:, list(self.derived_columns.values())].tolist()
            for prediction, found in zip(predictions, values, strict=True):
                known = (value if value == value else None for value in found)
                prediction.derived = dict(zip(self.derived_columns, known, strict=True))
        if answers.effects is not None:
            positive = self.task.targets.get(shared.scoreboard.positive or "")
            columns, rows = Columns.of(self.features), batch.matrix[batch.is_observed]
            for prediction, effects, row, target in zip(
                predictions, answers.effects, rows, answers.targets, strict=True
            ):
                if not np.isnan(target):
                    output = int(target) if positive is None else positive
                    strongest = effects.strongest(output if prediction.probabilities else 0, row, columns)
                    prediction.reasons = [Reason(*reason) for reason in strongest]
        return predictions


def _is_trained(learner: Learner) -> bool:
    return bool(learner.fixed_classes) or isinstance(learner, Uploaded)
