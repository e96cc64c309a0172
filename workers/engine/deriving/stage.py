"""Computes a row's derived features, and keeps the windows up to date with rows and labels."""

import math
from collections.abc import Mapping
from datetime import datetime
from statistics import median_high
from typing import Any

import msgspec

from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.vocabulary import as_category
from thalweg.models.derived.cells import distinct_cell, pack_cell
from thalweg.models.derived.thinning import REACH
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.derived_rules import fields_read
from thalweg.schemas.events import MAX_LABEL_SIZE, label_number
from thalweg.schemas.times import read_time
from thalweg.schemas.wire.codec import EventError
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.deriving.group import Group, SavedGroup
from thalweg.workers.engine.deriving.plan import Plan
from thalweg.workers.engine.deriving.rarer_class import RarerClass
from thalweg.workers.engine.deriving.standard import Survey

_PART, _FORMAT = "windows", 1
_ROWS_A_TIDYING, _ROWS_AHEAD, _ROWS_BEFORE_DOUBTS = 64, 8, 1000
_NUMBERS = (float, int)
_TRUTHS = {"true": 1.0, "false": 0.0}


class Derived(msgspec.Struct, gc=False):
    features: dict[str, Any]  # the event's own
    values: list[float]  # one for each of the stage's names
    time: float
    entities: tuple[str | None, ...]  # by group
    fields: dict[str, Any]  # what the definitions can read: the features, the key and the calendar


class _State(msgspec.Struct):
    latest: float | None = None  # the time of the row that came last
    clock: float | None = None  # the median time of some recent rows, which a wild one cannot move
    recent: list[float] = []
    surveys: dict[str, Survey] = {}
    standard: dict[str, dict[str, Definition]] = {}  # by entity, once its survey has ended
    rarer: RarerClass = msgspec.field(default_factory=RarerClass)


class FeatureStage:
    """`look` changes nothing, so its row can still be refused. `add` then lets later rows see it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = _State()
        self.groups: list[Group] = []  # Waiting rows refer to them by place, so none is removed.
        self.label_time: Any = None  # as the label event in hand gives it
        self.configure()

    def configure(self) -> None:
        settings, state = self._context.settings, self._state
        state.standard = {name: state.standard[name] for name in settings.entities if name in state.standard}
        surveyed = [name for name in settings.entities if name not in state.standard]
        state.surveys = {name: state.surveys.get(name) or Survey() for name in surveyed}
        standard = {name: item for each in state.standard.values() for name, item in each.items()}
        plan = self._plan = Plan(standard | settings.derived, settings)
        for by in [*((name,) for name in settings.entities), *plan.windows]:
            if all(group.by != list(by) for group in self.groups):
                self.groups.append(Group(len(self.groups), list(by)))
        is_running = state.latest is not None or self._context.counters.rows > 0
        for group in self.groups:
            group.define(plan.windows.get(tuple(group.by), {}), is_running)
            if not group.names:
                group.forget_all()
        # In the order in which they are computed.
        self.names = [name for parts in plan.calendars.values() for name, _ in parts]
        self.names += [name for group in self.groups for name in group.names]
        self.names += [name for name, *_ in plan.formulas]
        self._places = {name: place for place, name in enumerate(self.names)}
        self._of_labels = [(place, group) for place, group in enumerate(self.groups) if group.of_labels]
        self._key_field = settings.key_field
        self._unseen, self._rows, self._warned = fields_read(settings), 0, set[str]()

    def look(self, features: dict[str, Any], key: str | None, stamp: Any, now: int) -> Derived:
        """`stamp` is the event's `time`. Without one, the row goes by `now`, the pipeline's clock."""
        plan, places = self._plan, self._places
        time = float(now or self._state.latest or 0) if stamp is None or stamp == "" else read_time(stamp)
        if not places.keys().isdisjoint(features):
            name = next(name for name in features if name in places)
            self._warn(f"the events have a feature {name!r}, which the derived one replaces: rename one")
            features = {name: value for name, value in features.items() if name not in places}
        fields = features if self._key_field is None else features | {self._key_field: key}
        values: list[float] = []
        if plan.calendars:
            for zone, parts in plan.calendars.items():
                moment = datetime.fromtimestamp(time // 1000, zone)
                values += [part(moment) for _, part in parts]
            fields = fields | dict(zip(self.names, values, strict=False))  # Windows may go by them.
        entities = []
        for group in self.groups:
            entities.append(entity := group.entity_of(fields))
            values += group.read(entity, time)
        if self._state.rarer.first_is_rarer:
            for name in plan.rates_of_rarer:
                values[places[name]] = 1 - values[places[name]]
        for _, operate, left, right in plan.formulas:
            values.append(operate(self._number(left, fields, values), self._number(right, fields, values)))
        return Derived(features, values, time, tuple(entities), fields)

    def add(self, row: Derived) -> bool:
        """Return whether there are new definitions, for `configure` to take up."""
        state, time, fields = self._state, row.time, row.fields
        for group, entity in zip(self.groups, row.entities):  # noqa: B905 (hot; lengths agree)
            if group.has_new_series:
                group.start_series(time)
            if entity is None:
                continue
            cells = b""
            for series, source, field in group.of_rows:
                if field is None:
                    cells += pack_cell(time, series, 1, 0.0, 0.0, 0.0, 0.0)
                elif source == "distinct":
                    value = row.values[self._places[field]] if field in self._places else fields.get(field)
                    if (text := as_category(value)) is not None:
                        cells += distinct_cell(time, series, text)
                elif (number := self._number(field, fields, row.values)) == number:
                    cells += pack_cell(time, series, 1, number, 0.0, number, number)
            if cells:
                group.add(entity, time, cells, state.clock)
        state.latest = time
        state.recent.append(time)
        if len(state.recent) == _ROWS_A_TIDYING + _ROWS_AHEAD:
            self._tidy()
        if self._unseen:
            self._look_for_fields(fields)
        return bool(state.surveys) and self._survey(row)

    def add_label(self, row: Row, label: str, now: int) -> None:
        state, entities, time = self._state, row.entities, self._state.latest
        if not entities or time is None:
            return
        if not row.origin.time:
            time = max(time, float(now))
        if self.label_time is not None:
            try:
                time = max(time, read_time(self.label_time))
            except EventError:
                self._warn("some labels have a time that cannot be read, and count at the latest row's")
        if self._plan.rates_of_rarer and state.rarer.add(label):
            self._warn("with over two classes, label rates lump classes together: name one in positive_label")
        for place, group in self._of_labels:
            if (
                place >= len(entities) or (entity := entities[place]) is None
            ):  # It may be older than the group.
                continue
            cells = b""
            for series, source, named in group.of_labels:
                if source == "label_mean":
                    number = self._label_number(label)
                else:
                    number = label != state.rarer.first if named is None else label == named
                if number == number:
                    cells += pack_cell(time, series, 1, number, 0.0, number, number)
            if cells:
                group.add(entity, time, cells, state.clock)

    def take_doubts(self) -> list[str]:
        """At the end of a stream, say what it was too short for."""
        return [
            f"the entity {name!r} got no features, as {survey.rows:,} rows are too few to choose its windows"
            for name, survey in self._state.surveys.items()
        ]

    def save(self, parts: Parts, everything: bool, shard: tuple[int, int] | None = None) -> None:
        """`shard` is a shard's number and the number of shards, to save only the entities of its keys."""
        if not self.groups and self._state.latest is None:
            return
        key_field, saved = self._context.settings.key_field, []
        for group in self.groups:
            keeps = None
            if shard is not None and shard[1] > 1 and key_field is not None and key_field in group.by:
                names = group.entities.index
                keeps = {it for it in names if shard_of(group.value_in(it, key_field), shard[1]) == shard[0]}
            saved.append(group.save(parts, everything, keeps))
        parts[_PART] = pack_state(_PART, _FORMAT, (self._state, saved))

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """It leaves alone a stage that has seen a row."""
        if _PART not in parts or self._state.latest is not None:
            return
        (self._state, saved), _ = unpack_state(parts[_PART], _PART, _FORMAT, tuple[_State, list[SavedGroup]])
        self.groups = [Group(number, group.by) for number, group in enumerate(saved)]
        for group, its_saved in zip(self.groups, saved, strict=True):
            group.restore(its_saved, parts)
        self.configure()

    def _number(self, field: str, fields: Mapping[str, Any], values: list[float]) -> float:
        value = values[self._places[field]] if field in self._places else fields.get(field)
        if isinstance(value, _NUMBERS):
            return float(value) if -MAX_LABEL_SIZE < value < MAX_LABEL_SIZE else math.nan
        if isinstance(value, str) and value.lower() in _TRUTHS:
            return _TRUTHS[value.lower()]
        if value is not None:
            self._warn(f"derived features need numbers in {field!r}, so its text counts as missing")
        return math.nan

    def _label_number(self, label: str) -> float:
        try:
            return _TRUTHS[label] if label in _TRUTHS else label_number(label)
        except ValueError:
            self._warn("label_mean leaves out the labels that are no numbers: for classes, use label_rate")
            return math.nan

    def _survey(self, row: Derived) -> bool:
        state, settings, has_ended = self._state, self._context.settings, False
        for name, survey in state.surveys.items():
            entity = row.entities[[group.by for group in self.groups].index([name])]
            if survey.add(row.time, entity, row.features):
                state.standard[name] = survey.standard_set(name, settings, row.features)
                self._context.outputs.notes.append(f"derived for {name!r}: {', '.join(state.standard[name])}")
                has_ended = True
        return has_ended

    def _look_for_fields(self, fields: Mapping[str, Any]) -> None:
        self._unseen = {name: setting for name, setting in self._unseen.items() if fields.get(name) is None}
        self._rows += 1
        if self._rows == _ROWS_BEFORE_DOUBTS:
            for name, setting in self._unseen.items():
                self._warn(
                    f"{setting} reads {name!r}, which none of {self._rows:,} rows has had as a feature"
                )
            self._unseen = {}

    def _tidy(self) -> None:
        state, counters = self._state, self._context.counters
        times, state.recent = state.recent[:_ROWS_A_TIDYING], state.recent[_ROWS_A_TIDYING:]
        first, last = -math.inf if state.clock is None else state.clock, median_high(state.recent)
        slack = max((group.reach for group in self.groups), default=0) * (1 - 1 / REACH)
        if slack and (astray := sum(not first - slack <= time <= last + slack for time in times)):
            counters.times_astray += astray
            self._warn(
                "some rows' times are far from those around them, so their windows may lack events: "
                "check the producers' clocks, and the order of the events"
            )
        state.clock = median_high(times)
        for group in self.groups:
            group.expire(state.clock, max(times + state.recent))
        limit = self._context.settings.max_entity_megabytes * 1_000_000
        while sum(group.nbytes for group in self.groups) > limit:
            oldest = [
                (it[1].latest, n, it[0]) for n, g in enumerate(self.groups) if (it := g.entities.oldest())
            ]
            _, number, name = min(oldest)
            self.groups[number].drop(name)
            counters.entities_evicted += 1
            self._warn(
                "the windows pass max_entity_megabytes, so the longest idle entities lose their history"
            )

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._context.outputs.warnings.append(warning)
