"""The pipeline that buys features: it asks a provider for them, and predicts when it has enough."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from thalweg.models.acquisition import learner
from thalweg.models.acquisition.catalogue import stream_of
from thalweg.models.acquisition.learner import Step, case_row, never_asked
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError, spread_arrays
from thalweg.models.drift.watch import watch
from thalweg.schemas.acquisition import Answer, Query
from thalweg.schemas.events import ControlEvent, Prediction
from thalweg.schemas.money import MILLIONTHS, MoneyError, read_money, write_money
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler, Metrics, by_label
from thalweg.workers.engine.core.rows import NO_ANSWER, Origin, Row
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.learning.forgetting import Selection
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.programs.acquire.cases import Case, CaseCounters
from thalweg.workers.engine.programs.acquire.model import AcquisitionModel, AcquisitionShared
from thalweg.workers.engine.programs.acquire.outages import Outages, Record
from thalweg.workers.engine.waiting.aging_map import AgingMap, SavedSegment

_PART = "cases"
_FORMAT = 1
_STALE_DEADLINES = 1024
_money_text = lru_cache(4096)(write_money)


class _Saved(msgspec.Struct):
    counters: CaseCounters
    spent: str  # in millionths, as text because it may pass 64 bits
    open: list[SavedSegment]
    asked_at: int = 0
    kept_labels: dict[str, str] = {}
    outages: dict[str, Record] = {}


class AcquisitionProgram(LabelledProgram[AcquisitionModel]):
    """A case enters the join when it is decided. Until then a label for it waits there as an early one."""

    shared: AcquisitionShared

    def __init__(self, context: Context) -> None:
        super().__init__(AcquisitionShared(context), AcquisitionModel)
        self.counters = CaseCounters()
        self.spent = 0  # in millionths: the price of every query so far
        # For a provider in the same process, which `replay` is: it is told of each case as it starts.
        self.on_start: Callable[[AcquisitionProgram, str, Origin], None] | None = None
        self._open = AgingMap("open", Case)
        self._deadlines: list[tuple[int, int, str]] = []  # a heap, which also has some that no longer hold
        self._outages = Outages(context)
        self._open_bytes = 0
        self._asked_at = 0  # of the latest query; it never falls, although a wall clock may
        self._slack = 0
        self._kept_labels: dict[str, str] = {}  # of open cases, once the join has waited for them in vain
        self.join.claim_unmatched = self._keep_label
        self._tags = context.partitions.tags
        self._possible_repeats: set[str] = set()
        self._read_settings()

    @classmethod
    def compile_kernels(cls) -> None:
        learner.compile_kernels()
        watch.compile_kernels()

    @property
    def open_cases(self) -> int:
        return len(self._open.index)

    @property
    def pending(self) -> int:
        return self.join.pending + self.open_cases

    def counts(self) -> dict[str, int]:
        return msgspec.structs.asdict(self.counters)

    def metrics(self) -> Metrics:
        yield from super().metrics()
        yield from by_label("acquisition_events_total", self.counts())
        yield "acquisition_open_cases", (), self.open_cases
        yield "feature_spend_total", (), self.spent / MILLIONTHS
        yield from self._outages.metrics()

    def figures(self, models: list[AcquisitionModel]) -> dict[str, int]:
        return super().figures(models) | {"spent": self.spent, "open_cases": self.open_cases}

    def configure(self) -> None:
        self.shared.read_settings()
        super().configure()
        self._read_settings()
        self.advance(self.now)  # The wait may have become shorter.

    def follow_upgrade(self) -> None:
        super().follow_upgrade()
        self._read_settings()

    def obey(self, event: ControlEvent) -> str | None:
        warning = super().obey(event)
        for model in self.models.values():
            model.catalogue.learner.freeze(self.shared.frozen)
        return warning

    def advance(self, now: int) -> None:
        """Each timeout happens at its own deadline, so the steps of the clock make no difference."""
        while self._deadlines and self._deadlines[0][0] + self._slack <= now:
            due = heapq.heappop(self._deadlines)
            if (case := self._open.get(due[2])) is not None and self._deadline(due[2], case) == due:
                self.join.advance(max(due[0] + self._slack, self.now))
                self._time_out(due[2], case)
        self.join.advance(now)

    def extend_waits(self, slack: Mapping[str, int]) -> None:
        super().extend_waits(slack)
        self._slack = slack.get("answers", 0)

    def row_handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        if role == "answers":
            return lambda record: self.take_answer(record.event, record.name)
        names = [record.name for record in inputs]
        self._possible_repeats = self.join.possible_repeats(names) | (self._open.index.keys() & names)
        return self._on_features

    def awaited(self, name: str) -> str | None:
        case = self._open.get(name)
        return None if case is None else next(iter(case.awaited))

    def take_answer(self, event: Answer, name: str) -> None:
        entries = self._open.index.get(name)
        if entries is None or event.feature not in (case := entries[name]).awaited:
            self._on_stray_answer(event.feature, name)
            return
        model = self.models[case.key]
        value = model.catalogue.encode_answer(case.awaited[event.feature], event.value)
        model.changed = True
        self.counters.answers += 1
        if value != value:
            self.counters.answers_null += 1
        self._receive(name, case, event.feature, value)

    def keep_only(self, share: Share) -> None:
        super().keep_only(share)
        self._open.keep_only(share.has_name)
        self._kept_labels = {name: it for name, it in self._kept_labels.items() if share.has_name(name)}
        if not share.keeps_history:
            for case in chain.from_iterable(self._open.revise()):
                case.serial -= self.counters.queries  # Queries are numbered anew.
            for record in self._outages.records.values():
                record.answered, record.timeouts, record.skipped = (
                    record.answered - self.counters.queries,
                    0,
                    0,
                )
            self.counters, self.spent = CaseCounters(), 0

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        segments = self._open.save(parts, everything)
        saved = _Saved(
            self.counters, str(self.spent), segments, self._asked_at, self._kept_labels, self._outages.records
        )
        parts[_PART] = pack_state(_PART, _FORMAT, saved)
        return super().save(parts, everything)

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        super().restore(saved, parts)
        mine, _ = unpack_state(parts[_PART], _PART, _FORMAT, _Saved)
        self.counters, self.spent = mine.counters, int(mine.spent)
        self._asked_at, self._kept_labels = mine.asked_at, mine.kept_labels
        self._open.restore(mine.open, parts)
        self._outages.records = mine.outages
        if any(not case.awaited for _, case in self._open.items()):
            for place, case in enumerate(chain.from_iterable(self._open.revise()), -self.open_cases):
                case.awaited, case.serial = {case.read[-1]: case.column}, place
        for _, case in self._open.items():
            self.models[case.key].catalogue.learner.check_case(case.block, list(case.awaited.values()))
            self._open_bytes += len(case.block)
        self._list_deadlines()

    def _waiting_labels(self) -> Iterator[str]:
        carried = (case.label for _, case in self._open.items() if case.label is not None)
        return chain(super()._waiting_labels(), self._kept_labels.values(), carried)

    def _forget(self, chosen: Selection) -> str:
        """A case's draws fit only the model that it began with, so it is decided on what it has."""
        self._kept_labels = {name: it for name, it in self._kept_labels.items() if it not in chosen.labels}
        self.join.drop_labels(chosen.labels)
        for cases in self._open.revise():
            for case in cases:
                case.label = None if case.label in chosen.labels else case.label
        for name, case in [item for item in self._open.items() if item[1].key in chosen.cuts]:
            model = self.models[case.key]
            self._open.pop(name)
            self.counters.cases_cut_short += 1
            row = never_asked(case_row(case.block), case.awaited.values())
            self._decide(name, case, model, row, model.catalogue.learner.predict(row))
        self.model_set.flush()
        return super()._forget(chosen)

    def _read_settings(self) -> None:
        settings = self.context.settings
        given = self._acquisition = settings.acquisition
        usual = milliseconds(given.answer_wait)
        self._waits = defaultdict(
            lambda: usual, {it: milliseconds(wait) for it, wait in given.answer_waits.items()}
        )
        self._outages.keep_only(set(settings.costs))
        self._max_open, self._max_open_bytes = settings.max_pending, settings.max_pending_megabytes * 10**6
        self._list_deadlines()

    def _own_cap(self, given: object) -> int | None:
        if given is None or self._acquisition.pause_after is None:
            return None
        try:
            return read_money(given)
        except MoneyError:
            if str(given).startswith("-"):  # Such as what is left of an allowance that has been passed.
                return 0
            self.shared.warn_once("some cases have a max_cost that is no amount, and get the pipeline's")
            return None

    def _on_features(self, record: Input) -> None:
        event, name, key, origin = record.event, record.name, record.key, record.origin
        known = self.models.get(key)
        model = known or self.model_set.new_model(key)
        label = None if event.label is None else self.checked_label(model, event.label)
        if name in self._possible_repeats:
            if name in self._open.index:
                self.context.counters.rows_repeated += 1
                self.join.correct(name, label, is_open=True)
                return
            if self.join.is_repeat(name, label):
                return
        catalogue = model.catalogue
        given = event.features if catalogue.strict else spread_arrays(event.features)
        raw = self.stage.read(given, key, event.time, self.now) if self.derives else None
        free = raw.features if raw else given
        values = catalogue.encode(free)
        if raw is not None:
            catalogue.offer(self.stage.names)
        # Nothing below refuses the record, and nothing above has changed the state.
        if known is None:
            self.model_set.add(model, free)
        model.changed = True
        if raw is not None:
            derived = zip(self.stage.names, memoryview(self.stage.derive(raw)).cast("d"), strict=True)
            admitted = {name: value for name, value in free.items() if name in catalogue.columns}
            values = catalogue.encode(admitted | dict(derived))
            if self.stage.has_new_definitions:
                self.take_up_definitions()
        if label is not None and self.context.settings.label_settle:
            self.join.add_label(name, label)  # A correction may come while the case is open.
            label = None
        model.watch_free(free, values, origin)
        cap = self._own_cap(event.max_cost)
        block, step = catalogue.learner.start(values, stream_of(name), cap)
        self._open_bytes += len(block)
        case = Case(origin, key, label, block, [], entities=raw.entities if raw else None, max_cost=cap)
        if step[0] and (len(self._open.index) >= self._max_open or self._open_bytes > self._max_open_bytes):
            self.counters.cases_overflowed += 1
            self._decide(name, case, model, values, catalogue.learner.predict(values))
        else:
            self._go_on(name, case, model, step)
        if self.on_start is not None:
            self.on_start(self, name, origin)

    def _on_stray_answer(self, feature: str, name: str) -> None:
        case = self._open.get(name)
        if case is None:
            if not self.join.has_seen(name):
                raise InputError("unasked_answer", "no case of this id has asked for anything")
            self.counters.answers_late += 1
        elif feature in case.timed_out:
            self.counters.answers_late += 1
        elif feature in case.read:
            self.counters.answers_repeated += 1
        else:
            raise InputError(
                "unasked_answer", f"the case asks for {self.awaited(name)!r}, not {feature[:256]!r}"
            )

    def _keep_label(self, name: str, label: str) -> bool:
        if is_open := name in self._open.index:
            self._kept_labels.setdefault(name, label)
        return is_open

    def _time_out(self, name: str, case: Case) -> None:
        feature = min(case.awaited, key=self._waits.__getitem__)
        self.counters.queries_timed_out += 1
        case.timed_out += (feature,)
        self._receive(name, case, feature, math.nan)

    def _receive(self, name: str, case: Case, feature: str, value: float) -> None:
        model, timed_out = self.models[case.key], feature in case.timed_out
        learner = model.catalogue.learner
        self._open.pop(name)
        learner.give(case.block, case.awaited.pop(feature), value)
        if value == value:
            self._outages.note_value(feature, case.serial)
        else:
            self._outages.note_miss(feature, case.serial, timed_out)
            case.incomplete += (feature,)
        if case.awaited:
            self._await(name, case)
            return
        may_end = timed_out or self._acquisition.ask_together
        row = (
            case_row(case.block)
            if may_end and len(case.timed_out) >= self._acquisition.max_timeouts
            else None
        )
        step = learner.go_on(case.block, case.max_cost)
        if step[0] and row is not None:
            self.counters.cases_cut_short += 1
            self._decide(name, case, model, row, learner.predict(row))
        else:
            self._go_on(name, case, model, step)

    def _go_on(self, name: str, case: Case, model: AcquisitionModel, step: Step) -> None:
        catalogue = model.catalogue
        while step[0]:
            # By the pipeline's clock alone, a backlog's queries would time out before anyone saw them.
            now = max(self._asked_at, self.join.now, self.context.sequenced_at)
            wanted = [catalogue.names[column] for column, _ in step[0]]
            if skipped := [it for it in wanted if self._outages.skips(it, now)]:
                self.counters.queries_skipped += len(skipped)
                case.incomplete += tuple(skipped)
                paid = [catalogue.columns[it] for it in case.read]
                catalogue.learner.withdraw(
                    case.block, step[0], [catalogue.columns[it] for it in skipped], paid
                )
            else:
                for feature, order in zip(wanted, step[0], strict=True):
                    self._outages.note_query(feature, now + self._waits[feature])
                    self._ask(case, feature, *order)
            if case.awaited:
                case.asked_at = self._asked_at = now
                self._await(name, case)
                return
            step = catalogue.learner.go_on(case.block, case.max_cost)
        self._decide(name, case, model, case_row(case.block), step[1])

    def _ask(self, case: Case, feature: str, column: int, price: int) -> None:
        case.read.append(feature)
        self.counters.queries += 1
        self.spent += price
        case.awaited[feature], case.serial, case.cost = column, self.counters.queries, case.cost + price
        event_id = f"query{len(case.read)}-{self._tags[case.origin.source]}-{case.origin.offset}"
        self.context.outputs.queries.append(
            Query(event_id, case.origin.id, case.key, feature, _money_text(price))
        )

    def _await(self, name: str, case: Case) -> None:
        self._open.add(name, case)
        if len(self._deadlines) > 2 * len(self._open.index) + _STALE_DEADLINES:
            self._list_deadlines()
        else:
            heapq.heappush(self._deadlines, self._deadline(name, case))

    def _deadline(self, name: str, case: Case) -> tuple[int, int, str]:
        return case.asked_at + min(map(self._waits.__getitem__, case.awaited)), case.serial, name

    def _list_deadlines(self) -> None:
        self._deadlines = sorted(self._deadline(*item) for item in self._open.items())

    def _decide(self, name: str, case: Case, model: AcquisitionModel, values: bytes, decided: int) -> None:
        origin, catalogue = case.origin, model.catalogue
        labels, learned = catalogue.labels, catalogue.learner.n_learned
        probabilities = catalogue.learner.probabilities()
        prediction = Prediction(  # by position, which is quicker
            f"case-{self._tags[origin.source]}-{origin.offset}",
            origin.id,
            case.key,
            catalogue.spell(decided),
            dict(zip(labels, probabilities)),  # noqa: B905 (hot; lengths agree)
            self.shared.version,
            learned,
            learned < model.labels_to_warm_up,
        )
        prediction.read, prediction.cost = case.read, _money_text(case.cost)
        if self._acquisition.pause_after is not None:
            prediction.incomplete = [*case.incomplete, *case.awaited]
        self.context.outputs.predictions.append(prediction)
        self._open_bytes -= len(case.block)
        # An outage must not teach the model that a feature seldom has a value.
        if down := [it for it in case.incomplete if it not in case.read or self._outages.is_paused(it)]:
            values = never_asked(values, [catalogue.columns[it] for it in down if it in catalogue.columns])
        row = Row(origin, case.key, self.join.now, values, decided, entities=case.entities)
        row.served = model.task.pack_one(probabilities)
        if catalogue.terms.error_costs is not None and probabilities:
            row.likeliest = probabilities.index(max(probabilities))
        if decided == len(labels):
            self.counters.cases_referred += 1
            row.answer = NO_ANSWER
        model.observe(row)
        self.join.add_row(name, row, self._kept_labels.pop(name, case.label))
