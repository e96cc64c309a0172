"""The state machine of one shard. Workers, `replay` and the tests all drive this one class."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Self

import msgspec

from thalweg.models.vocabulary import InputError, as_text
from thalweg.schemas.codec import EventError
from thalweg.schemas.config import EngineSettings
from thalweg.schemas.events import DeadLetter, DriftEvent, Prediction
from thalweg.workers.engine import saving
from thalweg.workers.engine.aging_map import Parts
from thalweg.workers.engine.inputs import InputReader, id_text, label_text
from thalweg.workers.engine.join import Join
from thalweg.workers.engine.journal import Frame, Identity
from thalweg.workers.engine.key_model import KeyModel, Shared
from thalweg.workers.engine.model_set import ModelSet
from thalweg.workers.engine.partitions import InputPartition, InputPartitions
from thalweg.workers.engine.rows import Command, Counters, Origin, Row
from thalweg.workers.engine.scores import Scores

_MAX_TIME_LENGTH = 64
_COMMANDS_KEPT = 20


@dataclass
class Outputs:
    predictions: list[Prediction] = field(default_factory=list)
    drifts: list[DriftEvent] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class EngineCrashError(RuntimeError):
    """A fault in the engine itself, after which its state must be discarded."""


class Engine:
    """Outputs depend on the order of the records, never on how they were cut into frames.

    `quarantine` names records, as "topic:partition:offset", that become dead letters unread.
    """

    def __init__(
        self, settings: EngineSettings, quarantine: Collection[str] = (), seen: Iterable[InputPartition] = ()
    ) -> None:
        self._start(settings, Counters(), list(seen), quarantine)

    @classmethod
    def restore(cls, parts: Mapping[str, bytes], quarantine: Collection[str] = ()) -> Self:
        engine = cls.__new__(cls)
        with saving.reading(parts) as saved:
            engine._start(saved.settings, saved.counters, saved.partitions, quarantine)
            engine.commands = saved.commands
            engine._join.restore(saved.join, parts)
            engine.model_set.restore(saved.models, parts)
        return engine

    def _start(
        self,
        settings: EngineSettings,
        counters: Counters,
        seen: list[InputPartition],
        quarantine: Collection[str],
    ) -> None:
        self.counters = counters
        self.partitions = InputPartitions(seen)
        self.commands: list[Command] = []  # the latest ones
        self._shared = Shared(settings, counters, self.partitions)
        self.model_set = ModelSet(self._shared)
        self.models = self.model_set.by_key
        self._join = Join(settings, counters, self._learn)
        self._keyed = settings.key_field is not None
        self._reader = InputReader(settings.key_field)
        self._quarantine = {(t, int(p), int(o)) for t, p, o in (name.split(":") for name in quarantine)}
        self._outputs = Outputs()

    @property
    def settings(self) -> EngineSettings:
        return self._shared.settings

    @property
    def now(self) -> int:
        return self._join.now

    @property
    def pending(self) -> int:
        return self._join.pending

    def scores(self) -> Scores:
        total = Scores()
        for model in self.models.values():
            total.add(model.scores())
        return total

    def save(self, everything: bool = False) -> Parts:
        """Return the state in named parts: all, or else only those that changed since the last such call."""
        parts: Parts = {}
        join, models = self._join.save(parts, everything), self.model_set.save(parts, everything)
        root = saving.SavedEngine(
            self.settings, self.counters, self.partitions.all, self.commands, join, models
        )
        return saving.add_root(parts, root)

    def process(self, frame: Frame) -> Outputs:
        shared = self._shared
        outputs = self._outputs = Outputs(warnings=shared.warnings)
        if frame.settings is not None:
            self._configure(frame.settings)
        if frame.warm_start is not None:
            self.model_set.receive_warm_start(frame.warm_start)
        self._apply_records(frame)
        try:
            if frame.now > self._join.now:
                self._join.advance(frame.now)
            self.model_set.flush()
        except Exception as error:
            raise EngineCrashError(f"the engine failed on {_describe_records(frame)}") from error
        outputs.drifts = [event for _, event in sorted(shared.drifts, key=itemgetter(0))]
        self.counters.drifts += len(outputs.drifts)
        shared.drifts, shared.warnings = [], []
        return outputs

    def _configure(self, settings: EngineSettings) -> None:
        old = self.settings
        # To Python 0 equals False, but they are different labels.
        if settings == old and as_text(settings.default_label) == as_text(old.default_label):
            return
        if differences := Identity.of(old).differences(Identity.of(settings)):
            self.counters.settings_refused += 1
            self._shared.warnings.append(f"ignored new settings: the pipeline was created with {differences}")
            return
        self._shared.settings = settings
        self._join.configure(settings)
        self.model_set.reconfigure()

    def _apply_records(self, frame: Frame) -> None:
        join, records = self._join, frame.records
        partitions = [self.partitions.find(source) for source in frame.sources]
        by_role = {"features": self._on_features, "labels": self._on_label, "control": self._on_control}
        handlers = [by_role[source.role] for source in frame.sources]
        screening = bool(frame.oversized or self._quarantine)
        columns = msgspec.structs.astuple(records)
        for index, (source, offset, timestamp, clock, key, value) in enumerate(zip(*columns, strict=True)):
            partition = partitions[source]
            if offset < partition.next_offset:
                self.counters.records_redelivered += 1
                continue
            partition.next_offset = offset + 1
            try:
                if clock > join.now:
                    join.advance(clock)
                if screening:
                    self._screen(partition, offset, frame.oversized.get(index))
                handlers[source](partition, offset, timestamp, key, value)
            except (EventError, InputError) as refusal:
                self._dead_letter(frame, index, refusal)
            except Exception as error:
                record = f"{partition.topic}:{partition.partition}:{offset}"
                raise EngineCrashError(f"the engine failed on record {record}") from error

    def _is_quarantined(self, partition: InputPartition, offset: int) -> bool:
        return (partition.topic, partition.partition, offset) in self._quarantine

    def _screen(self, partition: InputPartition, offset: int, full_size: int | None) -> None:
        if self._is_quarantined(partition, offset):
            raise EventError("quarantined", "the configuration quarantines this record")
        if full_size is not None:
            limit = self.settings.max_record_bytes
            raise EventError("too_large", f"{full_size} bytes pass the limit of {limit} (max_record_bytes)")

    def _on_features(
        self,
        partition: InputPartition,
        offset: int,
        timestamp: int,
        kafka_key: bytes | None,
        value: bytes | None,
    ) -> None:
        event = self._reader.decode_features(value)
        row_id = id_text(event.id)
        key = self._reader.model_key(event, event.features, kafka_key) if self._keyed else None
        known = self.models.get(key)
        model = known or self.model_set.new_model(key)
        label = None
        if event.label is not None and model.tree is not None:
            label = label_text(event.label)
            self._check_class(model, label)
        name = row_id if key is None else _keyed_name(key, row_id)
        if self._join.is_repeat(name):
            return
        values = model.features.encode(event.features)
        # Nothing below refuses the record, and nothing above has changed the state.
        if known is None:
            self.models[key] = model
        self.counters.rows += 1
        time = None if event.time is None else _time_text(event.time)
        row = Row(Origin(row_id, partition.number, offset, timestamp, time), key, self._join.now, values)
        prediction = model.observe(row, f"prediction-{partition.tag}-{offset}", self.model_set.version)
        if prediction is None:
            self._join.close(name, row.arrived)
        else:
            self._outputs.predictions.append(prediction)
            self._join.add_row(name, row, label)

    def _on_label(
        self,
        partition: InputPartition,
        offset: int,
        timestamp: int,
        kafka_key: bytes | None,
        value: bytes | None,
    ) -> None:
        event = self._reader.decode_label(value)
        row_id = id_text(event.id)
        key = self._reader.model_key(event, None, kafka_key) if self._keyed else None
        label = label_text(event.label)
        model = self.models.get(key)
        if model is not None and label not in model.classes:
            self._check_class(model, label)
        self._join.add_label(row_id if key is None else _keyed_name(key, row_id), label)

    def _on_control(
        self,
        partition: InputPartition,
        offset: int,
        timestamp: int,
        kafka_key: bytes | None,
        value: bytes | None,
    ) -> None:
        event = self._reader.decode_control(value)
        command = Command(self.now, partition.partition, offset, event.command, event.name)
        self.commands = [*self.commands[1 - _COMMANDS_KEPT :], command]
        try:
            self.model_set.obey(event, self.now)
        except InputError as refusal:
            command.error = str(refusal)
            raise

    def _learn(self, row: Row, label: str) -> None:
        origin = row.origin
        if self._quarantine and self._is_quarantined(self.partitions.all[origin.source], origin.offset):
            return  # It was quarantined while it waited.
        self.models[row.key].learn(row, label)

    def _check_class(self, model: KeyModel, label: str) -> None:
        limit = self.settings.max_classes
        if label not in model.classes and len(model.classes) >= limit:
            raise InputError(
                "too_many_classes", f"label {label!r} would pass the limit of {limit} (max_classes)"
            )

    def _dead_letter(self, frame: Frame, index: int, refusal: EventError | InputError) -> None:
        records = frame.records
        source, offset = frame.sources[records.sources[index]], records.offsets[index]
        if source.role == "control" and frame.shard != 0:
            return  # Every shard gets each command, and one dead letter is enough.
        kafka_key, value = records.keys[index], records.values[index]
        unread = refusal.reason in ("quarantined", "too_large")
        row_id, key = (None, None) if unread else self._reader.identify(source.role, kafka_key, value)
        by_reason = self.counters.dead_letters
        by_reason[refusal.reason] = by_reason.get(refusal.reason, 0) + 1
        letter = DeadLetter(
            event_id=f"dead-letter-{self.partitions.find(source).tag}-{offset}",
            id=row_id,
            key=key,
            reason=refusal.reason,
            message=str(refusal),
            topic=source.topic,
            partition=source.partition,
            offset=offset,
            source_key=kafka_key,
            value=value,
            truncated=index in frame.oversized,
        )
        self._outputs.dead_letters.append(letter)


def _keyed_name(key: str, row_id: str) -> str:
    return f"{len(key)}:{key}{row_id}"


def _time_text(time: object) -> str | None:
    return None if isinstance(time, dict | list) else str(as_text(time))[:_MAX_TIME_LENGTH]


def _describe_records(frame: Frame) -> str:
    records = frame.records
    if len(records) != 1:
        return f"one of {len(records)} records" if records else "a row whose wait for a label ended"
    source = frame.sources[records.sources[0]]
    return f"record {source.topic}:{source.partition}:{records.offsets[0]}"
