"""Computes a row's derived features, and keeps the windows up to date with rows and labels."""

import math
import struct
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from statistics import median_high
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from thalweg.models.core.compiled import Records
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import as_feature
from thalweg.models.core.values.written import read_quantity
from thalweg.models.derived import layout
from thalweg.models.derived.pool import Pool, event_kernel
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.derived_rules import fields_read, following_purchases
from thalweg.schemas.events import MAX_LABEL_SIZE, label_number
from thalweg.schemas.times import read_time
from thalweg.schemas.wire.codec import EventError
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context
from thalweg.workers.engine.core.rows import Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.deriving.plan import NEXT_ROW, Plan, Register
from thalweg.workers.engine.deriving.rarer_class import RarerClass
from thalweg.workers.engine.deriving.saved_pool import PoolSaver, SavedPool
from thalweg.workers.engine.deriving.standard import Survey

_PART, _FORMAT = "windows", 1
_ROWS_A_TIDYING, _ROWS_AHEAD, _ROWS_BEFORE_DOUBTS = 128, 8, 1000
_ENTITIES_SWEPT_A_ROW, _MEDIANS = 4, 9
_NEARLY_FULL, _FULL_AFTER_EVICTING = 15 / 16, 7 / 8
_NUMBERS = (float, int)
_TRUTHS = {"true": 1.0, "false": 0.0}


class RawRow(msgspec.Struct, gc=False):
    """What the stage has read of an event."""

    features: dict[str, Any]  # its own, but for any that has a derived one's name
    key: str | None
    time: float
    entities: bytes  # a hash for each group, or 0
    numbers: list[float]


class _State(msgspec.Struct):
    latest: float | None = None  # the time of the row that came last
    clock: float = math.nan  # the median of `medians`, which a few hundred mistimed rows cannot move
    medians: list[float] = []  # of the rows' times, from each of the last tidyings
    recent: list[float] = []
    rows_since_sweep: int = 0
    register: Register = msgspec.field(default_factory=Register)
    surveys: dict[str, Survey] = {}
    standard: dict[str, dict[str, Definition]] = {}  # by entity, once its survey has ended
    rarer: RarerClass = msgspec.field(default_factory=RarerClass)


class FeatureStage:
    """`read` changes nothing, so its row can still be refused. `derive` then lets later rows see it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = _State()
        self.pool: Pool | None = None  # Most pipelines need neither it nor its kernels.
        self._saver = PoolSaver()
        self.names: list[str] = []
        self.label_time: Any = None  # as the label event in hand gives it
        self.configure()

    def configure(self) -> None:
        settings, state = self._context.settings, self._state
        state.standard = {name: state.standard[name] for name in settings.entities if name in state.standard}
        surveyed = [name for name in settings.entities if name not in state.standard]
        state.surveys = {name: state.surveys.get(name) or Survey() for name in surveyed}
        read = fields_read(settings)
        standard = {
            name: item
            for each in state.standard.values()
            for name, item in each.items()
            if name not in read or settings.derived.keys().isdisjoint(item.fields)  # It might close a cycle.
        }
        is_running = state.latest is not None or self._context.counters.rows > 0
        since = NEXT_ROW if is_running else -math.inf
        bought = following_purchases(settings)
        own = {name: item for name, item in settings.derived.items() if name not in bought}
        plan = self._plan = Plan(standard | own, settings, state.register, since)
        if gone := [name for name in self.names if name not in (*plan.names, *bought)]:
            self._context.outputs.warnings.append(f"no longer derived, and so missing: {', '.join(gone)}")
        self.names, self._own_names = plan.names, frozenset(plan.names)
        self.has_new_definitions = False
        if not settings.derives:
            self.pool, self._saver = None, PoolSaver()
        else:
            self.pool = self.pool or Pool()
            self.pool.expire(-math.inf, math.inf, plan.reaches)

        self._key_field, self._groups = settings.key_field, list(enumerate(state.register.groups))
        self._entities = np.zeros(len(self._groups), np.uint64)
        self._entity_bytes = self._entities.view(np.uint8).data
        self._numbers = np.zeros(plan.first_output + len(plan.names) + len(plan.label_inputs))
        self._inputs = self._numbers.data
        self._outputs = self._numbers[plan.first_output :][: len(plan.names)].data
        self._pack_entities = struct.Struct(f"<{len(self._groups)}Q").pack
        self._put_row = struct.Struct(f"{plan.first_output + len(plan.calendar)}d").pack_into
        self._put_label = struct.Struct(f"{layout.FIRST_INPUT + len(plan.label_inputs)}d").pack_into
        self._no_formulas = plan.formulas[:0]
        self._unseen = {
            name: setting for name, setting in read.items() if name not in (*standard, *settings.costs)
        }
        self._rows, self._warned = 0, set[str]()

    @property
    def reads_labels(self) -> bool:
        return bool(self._plan.label_inputs)

    def read(self, features: dict[str, Any], key: str | None, stamp: Any, now: int) -> RawRow:
        """`stamp` is the event's `time`. Without one, the row goes by `now`, the pipeline's clock."""
        plan = self._plan
        time = (
            float(now or self._state.latest or 0) if stamp is None or stamp == "" else self._read_time(stamp)
        )
        if not self._own_names.isdisjoint(features):
            name = next(name for name in features if name in self._own_names)
            self._warn(f"the events have a feature {name!r}, which the derived one replaces: rename one")
            features = {name: value for name, value in features.items() if name not in self._own_names}
        fields, parts = features if self._key_field is None else features | {self._key_field: key}, {}
        if plan.calendar:
            parts = {
                name: part(datetime.fromtimestamp(time // 1000, zone)) for name, zone, part in plan.calendar
            }
            fields = fields | parts
        entities, numbers = [], []
        for number, by in self._groups:
            value = fields.get(by[0]) if len(by) == 1 else None
            if type(value) is str and len(value) < 100:  # the usual case of `_hash`, which is slower
                entities.append(xxh3_64_intdigest(value.encode(), number))
            else:
                entities.append(_hash(by, fields, number))
        for source, field in plan.inputs:
            value = fields.get(field)
            if source == "distinct":
                numbers.append(_hash([field], fields, 0) >> 11 or math.nan)  # A double holds that exactly.
            elif isinstance(value, _NUMBERS):
                numbers.append(value if -MAX_LABEL_SIZE < value < MAX_LABEL_SIZE else math.nan)
            else:
                numbers.append(self._truth(field, value))
        if parts:
            numbers += parts.values()
        return RawRow(features, key, time, self._pack_entities(*entities), numbers)

    def derive(self, row: RawRow) -> bytes:
        """Return a double for each of `names`."""
        state, plan = self._state, self._plan
        if plan.has_new_series:
            plan.start_series(row.time)
        route = 0 if row.key is None else zlib.crc32(row.key.encode())
        self._put_row(self._inputs, 0, row.time, state.clock, route, state.rarer.first_is_rarer, *row.numbers)
        self._take(row.entities, plan.of_rows, plan.formulas, True)
        state.latest = row.time
        state.recent.append(row.time)
        if len(state.recent) == _ROWS_A_TIDYING + _ROWS_AHEAD:
            self._tidy()
        if self._unseen:
            self._look_for_fields(row)
        if state.surveys:
            self._survey(row)
        return self._outputs.tobytes()

    def add_label(self, row: Row, label: str, now: int) -> None:
        state, plan, time = self._state, self._plan, self._state.latest
        if not (row.entities and plan.label_inputs) or time is None:
            return
        if not row.origin.time:
            time = max(time, now)
        if self.label_time is not None:
            try:
                time = max(time, self._read_time(self.label_time))
            except EventError:
                self._warn("some labels have a time that cannot be read, and count at the latest row's")
        if plan.has_rarer and state.rarer.add(label):
            self._warn("with over two classes, label rates lump classes together: name one in positive_label")
        numbers = []
        for source, named in plan.label_inputs:
            if source == "label_mean":
                numbers.append(self._label_number(label))
            else:
                numbers.append(label != state.rarer.first if named is None else label == named)
        route = 0 if row.key is None else zlib.crc32(row.key.encode())
        self._put_label(self._inputs, 0, time, state.clock, route, 0, *numbers)
        entities = row.entities.ljust(len(self._entity_bytes), b"\0")  # The row may be older than a group.
        self._take(entities, plan.of_labels, self._no_formulas, False)

    def describe_entities(self) -> list[str]:
        """At the end of a stream, say what each got."""
        return [self._describe(name) for name in self._state.standard] + [
            f"the entity {name!r} got no features, as {survey.rows:,} rows are too few to choose its windows"
            for name, survey in self._state.surveys.items()
        ]

    def keep_only(self, share: Share) -> None:
        if (pool := self.pool) is not None:
            places = pool.places()
            pool.forget(places[pool.entities["route"][places] % share.after != share.number])

    def save(self, parts: Parts, everything: bool, shard: tuple[int, int] | None = None) -> None:
        """`shard` is a shard's number and the number of shards, to save only the entities of its keys."""
        if self.pool is not None or self._state.register.groups:
            pool = self.pool and self._saver.save(self.pool, parts, everything, shard)
            parts[_PART] = pack_state(_PART, _FORMAT, (self._state, pool))

    def restore(self, parts: Mapping[str, bytes], is_own_snapshot: bool) -> None:
        """It leaves alone a stage that has seen a row."""
        if _PART not in parts or self._state.latest is not None:
            return
        (self._state, pool), _ = unpack_state(parts[_PART], _PART, _FORMAT, tuple[_State, SavedPool | None])
        register, saver = self._state.register, self._saver if is_own_snapshot else PoolSaver()
        self.pool = (
            None if pool is None else saver.restore(pool, parts, len(register.groups), len(register.series))
        )
        self.configure()

    def _take(self, entities: bytes, fed: tuple[Records, Records], formulas: Records, is_row: bool) -> None:
        pool, plan, (groups, feeds) = self.pool, self._plan, fed
        assert pool is not None
        self._entity_bytes[:], lacking = entities, 0
        while wanted := event_kernel()(
            pool.cells, pool.entities, pool.table, pool.head,
            groups, plan.windows, feeds, formulas, plan.sums, self._entities, self._numbers, is_row,
        ):  # fmt: skip
            lacking += wanted  # Each try may get as far as another group.
            pool.make_room(lacking)

    def _read_time(self, stamp: Any) -> float:
        return read_time(stamp, self._context.settings.strict_values)

    def _truth(self, field: str, value: object) -> float:
        if isinstance(value, str) and value.lower() in _TRUTHS:
            return _TRUTHS[value.lower()]
        if isinstance(value, str) and not self._context.settings.strict_values:
            with suppress(ValueError):
                number = read_quantity(value)
                return number if number is not None and abs(number) < MAX_LABEL_SIZE else math.nan
        if value is not None:
            self._warn(f"derived features need numbers in {field!r}, so its text counts as missing")
        return math.nan

    def _label_number(self, label: str) -> float:
        try:
            return _TRUTHS[label] if label in _TRUTHS else label_number(label)
        except ValueError:
            self._warn("label_mean leaves out the labels that are no numbers: for classes, use label_rate")
            return math.nan

    def _survey(self, row: RawRow) -> None:
        state, entities = self._state, np.frombuffer(row.entities, "<u8").tolist()
        for name, survey in state.surveys.items():
            entity = entities[state.register.group_of([name])]
            if survey.add(row.time, str(entity) if entity else None, row.features):
                state.standard[name] = survey.standard_set(name, self._context.settings, row.features)
                self._context.outputs.notes.append(self._describe(name))
                self.has_new_definitions = True

    def _describe(self, entity: str) -> str:
        return f"derived for {entity!r}: {', '.join(self._state.standard[entity])}"

    def _look_for_fields(self, row: RawRow) -> None:
        unseen = [name for name in self._unseen if row.features.get(name) is None and name != self._key_field]
        self._unseen, self._rows = {name: self._unseen[name] for name in unseen}, self._rows + 1
        if self._rows == _ROWS_BEFORE_DOUBTS:
            for name, setting in self._unseen.items():
                self._warn(f"{setting} reads {name!r}, which none of {self._rows:,} rows has had")
            self._unseen = {}

    def _tidy(self) -> None:
        state, counters, pool, reaches = self._state, self._context.counters, self.pool, self._plan.reaches
        assert pool is not None
        times, state.recent = sorted(state.recent[:_ROWS_A_TIDYING]), state.recent[_ROWS_A_TIDYING:]
        slack = float(reaches.max(initial=0)) * (1 - 1 / layout.REACH)
        first = state.medians[-1] - slack if state.medians else -math.inf
        last = median_high(state.recent) + slack
        if slack and (times[0] < first or times[-1] > last):
            counters.times_astray += sum(time < first or time > last for time in times)
            self._warn(
                "some rows' times are far from those around them, so their windows may lack events: "
                "check the producers' clocks, and the order of the events"
            )
        state.medians = [*state.medians, median_high(times)][-_MEDIANS:]
        state.clock = median_high(state.medians)
        state.rows_since_sweep += _ROWS_A_TIDYING
        limit = self._context.settings.max_entity_megabytes * 1_000_000
        if state.rows_since_sweep * _ENTITIES_SWEPT_A_ROW >= pool.n_entities or pool.nbytes > limit:
            state.rows_since_sweep = 0
            pool.expire(state.clock, max(state.recent + state.medians), reaches)
            if pool.nbytes > limit * _NEARLY_FULL:  # Or else the next sweep would follow at once.
                counters.entities_evicted += pool.evict(int(limit * _FULL_AFTER_EVICTING))
                self._warn(
                    "the windows fill max_entity_megabytes, so the longest idle entities lose their history"
                )

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._context.outputs.warnings.append(warning)


def _hash(names: list[str], fields: Mapping[str, Any], seed: int) -> int:
    """Of these fields' values as categories, or 0 if one is missing."""
    texts = [as_feature(name, fields.get(name), nominal=True) for name in names]
    if None in texts:
        return 0
    return xxh3_64_intdigest(str(texts[0]).encode() if len(texts) == 1 else msgspec.json.encode(texts), seed)
