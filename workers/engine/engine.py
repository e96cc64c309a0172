"""The state machine of one shard. Workers, `replay` and the tests all drive this one class."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Self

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
from thalweg.workers.engine.partitions import InputPartition, InputPartitions
from thalweg.workers.engine.rows import Counters, Origin, Row
from thalweg.workers.engine.scores import Scores

_MAX_TIME_LENGTH = 64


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

    def __init__(self, settings: EngineSettings, quarantine: Collection[str] = ()) -> None:
        self._start(saving.SavedEngine(settings), quarantine)

    @classmethod
    def restore(cls, parts: Mapping[str, bytes], quarantine: Collection[str] = ()) -> Self:
        engine = cls.__new__(cls)
        with saving.reading(parts) as (saved, models):
            engine._start(saved, quarantine)
            engine._join.restore(saved.join, parts)
            engine.models = {model.key: KeyModel(model.key, engine._shared, model) for model in models}
        return engine

    def _start(self, saved: saving.SavedEngine, quarantine: Collection[str]) -> None:
        self.models: dict[str | None, KeyModel] = {}
        self.counters: Counters = saved.counters
        self.partitions = InputPartitions(saved.partitions)
        self._model_version = saved.model_version
        self._shared = Shared(saved.settings, self.counters, self.partitions)
        self._join = Join(saved.settings, self.counters, self._learn)
        self._reader = InputReader(saved.settings.key_field)
        self._quarantine = {(t, int(p), int(o)) for t, p, o in (name.split(":") for name in quarantine)}
        self._outputs = Outputs()

    @property
    def settings(self) -> EngineSettings:
        return self._shared.settings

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
        join = self._join.save(parts, everything)
        saved = saving.SavedEngine(
            self.settings, self._model_version, self.counters, self.partitions.all, join
        )
        saving.write(parts, saved, list(self.models.values()), everything)
        return parts

    def process(self, frame: Frame) -> Outputs:
        shared = self._shared
        outputs = self._outputs = Outputs(warnings=shared.warnings)
        if frame.settings is not None:
            self._configure(frame.settings)
        self._apply_records(frame)
        try:
            if frame.now > self._join.now:
                self._join.advance(frame.now)
            for model in shared.busy:
                model.flush()
        except Exception as error:
            raise EngineCrashError(f"the engine failed on one of {_describe_records(frame)}") from error
        outputs.drifts = [event for _, event in sorted(shared.drifts, key=itemgetter(0))]
        self.counters.drifts += len(outputs.drifts)
        shared.busy, shared.drifts, shared.warnings = {}, [], []
        return outputs

    def _configure(self, settings: EngineSettings) -> None:
        if settings == self.settings and as_text(settings.default_label) == as_text(
            self.settings.default_label
        ):
            return
        if differences := Identity.of(self.settings).differences(Identity.of(settings)):
            self.counters.settings_refused += 1
            self._shared.warnings.append(
                f"new settings were ignored: the pipeline was created with {differences}"
            )
            return
        self._shared.settings = settings
        self._model_version += 1
        self._join.configure(settings)
        for model in self.models.values():
            model.configure()
            model.changed = True

    def _apply_records(self, frame: Frame) -> None:
        join, records = self._join, frame.records
        partitions = [self.partitions.find(source) for source in frame.sources]
        handlers = [
            self._on_features if source.role == "features" else self._on_label for source in frame.sources
        ]
        screening = bool(frame.oversized or self._quarantine)
        columns = (
            records.sources,
            records.offsets,
            records.timestamps,
            records.clocks,
            records.keys,
            records.values,
        )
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

    def _screen(self, partition: InputPartition, offset: int, full_size: int | None) -> None:
        if (partition.topic, partition.partition, offset) in self._quarantine:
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
        key = self._reader.model_key(event, kafka_key)
        known = self.models.get(key)
        model = known or self._new_model(key)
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
        prediction = model.observe(row, f"prediction-{partition.tag}-{offset}", self._model_version)
        if prediction is None:
            self._join.remember(name)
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
        key = self._reader.model_key(event, kafka_key)
        label = label_text(event.label)
        model = self.models.get(key)
        if model is not None and label not in model.classes:
            self._check_class(model, label)
        self._join.add_label(row_id if key is None else _keyed_name(key, row_id), label)

    def _learn(self, row: Row, label: str) -> None:
        self.models[row.key].learn(row, label)

    def _new_model(self, key: str | None) -> KeyModel:
        if len(self.models) >= self.settings.max_keys:
            limit = self.settings.max_keys
            raise InputError("too_many_keys", f"a new key would pass the limit of {limit} a shard (max_keys)")
        return KeyModel(key, self._shared)

    def _check_class(self, model: KeyModel, label: str) -> None:
        limit = self.settings.max_classes
        if label not in model.classes and len(model.classes) >= limit:
            raise InputError(
                "too_many_classes", f"label {label!r} would pass the limit of {limit} (max_classes)"
            )

    def _dead_letter(self, frame: Frame, index: int, refusal: EventError | InputError) -> None:
        records = frame.records
        source, offset = frame.sources[records.sources[index]], records.offsets[index]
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
    offsets: dict[int, list[int]] = {}
    for source, offset in zip(frame.records.sources, frame.records.offsets, strict=True):
        offsets.setdefault(source, []).append(offset)
    spans = (
        f"{frame.sources[source].topic}:{frame.sources[source].partition}:{found[0]} to {found[-1]}"
        for source, found in offsets.items()
    )
    return f"the records {', '.join(spans)}" if offsets else "the rows whose wait for a label ended"
