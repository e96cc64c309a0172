"""The state machine of one shard. Workers, `replay` and the tests all drive this one class."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Self

import msgspec

from thalweg.models.vocabulary import InputError, as_text
from thalweg.schemas.codec import EventError
from thalweg.schemas.config import EngineSettings
from thalweg.schemas.events import DeadLetter
from thalweg.workers.engine import saving
from thalweg.workers.engine.aging_map import Parts
from thalweg.workers.engine.inputs import InputReader, Refusal
from thalweg.workers.engine.journal import Frame, Identity
from thalweg.workers.engine.key_model import KeyModel
from thalweg.workers.engine.known_schemas import KnownSchemas
from thalweg.workers.engine.labelled import LabelledProgram
from thalweg.workers.engine.model_set import ModelSet
from thalweg.workers.engine.outputs import Outputs
from thalweg.workers.engine.partitions import InputPartition, InputPartitions
from thalweg.workers.engine.program import Context
from thalweg.workers.engine.programs import PROGRAMS
from thalweg.workers.engine.rows import Command, Counters
from thalweg.workers.engine.scores import Scores

_COMMANDS_KEPT = 20
_NO_STEPS = repeat(None)


class EngineCrashError(RuntimeError):
    """A fault in the engine itself, after which its state must be discarded."""


class Engine:
    """Outputs depend on the order of the records, never on how they were cut into frames.

    It drops repeated records, decodes the others for the pipeline's program, and writes the dead letters.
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
            engine.schemas.restore(parts)
            engine.program.restore(saved, parts)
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
        records = {(t, int(p), int(o)) for t, p, o in (name.split(":") for name in quarantine)}
        self._context = Context(settings, counters, self.partitions, records)
        self.schemas = KnownSchemas()
        self._reader = InputReader(settings, self.schemas)
        self.program = PROGRAMS[settings.family](self._context)

    @property
    def settings(self) -> EngineSettings:
        return self._context.settings

    @property
    def now(self) -> int:
        return self.program.now

    @property
    def pending(self) -> int:
        return self.program.pending

    @property
    def model_set(self) -> ModelSet[KeyModel]:
        """A pipeline that spends a budget has none."""
        assert isinstance(self.program, LabelledProgram)
        return self.program.model_set

    @property
    def models(self) -> Mapping[str | None, KeyModel]:
        return self.model_set.by_key if isinstance(self.program, LabelledProgram) else {}

    def scores(self) -> Scores:
        total = Scores()
        for model in self.models.values():
            total.add(model.scores())
        return total

    def counts(self) -> dict[str, int]:
        """Return every counter but the dead letters, which are counted by reason."""
        counts = msgspec.structs.asdict(self.counters)
        del counts["dead_letters"]
        return counts | self.program.counts()

    def save(self, everything: bool = False, parts: Parts | None = None) -> Parts:
        """Return the state in named parts: all, or else only those that changed since the last such call."""
        parts = {} if parts is None else parts
        self.schemas.save(parts, everything)
        fields = self.program.save(parts, everything)
        root = saving.SavedEngine(self.settings, self.counters, self.partitions.all, self.commands, **fields)
        return saving.add_root(parts, root)

    def process(self, frame: Frame) -> Outputs:
        self._context.shard, self._context.sequenced_at = frame.shard, frame.sequenced_at
        if frame.settings is not None:
            self._configure(frame.settings)
        if frame.without_registry:
            self.schemas.clear()  # The sequencer can no longer find the shard of a record that needs one.
        if frame.schema is not None:
            self.schemas.add(frame.schema)
        if frame.warm_start is not None:
            self.model_set.receive_warm_start(frame.warm_start)
        try:
            if frame.records:
                self._apply_records(frame)
            if frame.now > self.now:
                self.program.advance(frame.now)
            self.program.flush()
        except EngineCrashError:
            raise
        except Exception as error:
            raise EngineCrashError(f"the engine failed on {_describe_records(frame)}") from error
        outputs, self._context.outputs = self._context.outputs, Outputs()
        self.counters.drifts += len(outputs.drifts)
        self.counters.performance_drifts += sum(event.kind == "performance" for event in outputs.drifts)
        return outputs

    def _configure(self, settings: EngineSettings) -> None:
        old = self.settings
        # To Python 0 equals False, but they are different labels.
        if settings == old and as_text(settings.default_label) == as_text(old.default_label):
            return
        if differences := Identity.of(old).differences(Identity.of(settings)):
            self.counters.settings_refused += 1
            warning = f"ignored new settings: the pipeline was created with {differences}"
            self._context.outputs.warnings.append(warning)
            return
        self._context.settings = settings
        self._reader = InputReader(settings, self.schemas)
        self.program.configure()

    def _apply_records(self, frame: Frame) -> None:
        """Whatever needs no state is done for the whole frame first, which is much quicker."""
        refused: dict[int, Refusal] = {}
        steps = self._plan(frame, refused)
        now, advance = self.now, self.program.advance
        for place, (clock, step) in enumerate(zip(frame.records.clocks, steps, strict=True)):
            if step is not None:
                try:
                    if clock > now:
                        advance(now := clock)
                    next(step)
                except (EventError, InputError) as refusal:
                    refused[place] = refusal
                except Exception as error:
                    raise EngineCrashError(f"the engine failed on {_name_record(frame, place)}") from error
        for place in sorted(refused):
            self._dead_letter(frame, place, refused[place])

    def _plan(self, frame: Frame, refused: dict[int, Refusal]) -> list[Iterator[object] | None]:
        """Return for each record the iterator whose next step applies it, or None if it is a repeat."""
        records = frame.records
        partitions = [self.partitions.find(source) for source in frame.sources]
        numbers = [partition.number for partition in partitions]
        steps: list[Iterator[object] | None] = [None] * len(records)
        for role, places in self._new_places(frame, partitions).items():
            if frame.oversized or self._context.quarantine:
                places = [place for place in places if self._screen(frame, place, refused)]
            if role == "control":
                step: Iterator[object] = map(self._on_control, repeat(frame), places)
            else:
                inputs = self._reader.read(
                    role, records, places, numbers, refused, self.program.shortcut(role)
                )
                step = self.program.steps(role, inputs)
            for place in places:
                steps[place] = step
        for place in refused:
            steps[place] = _NO_STEPS  # It still moves the clock.
        return steps

    def _new_places(self, frame: Frame, partitions: list[InputPartition]) -> dict[str, list[int]]:
        by_role: dict[str, list[int]] = {source.role: [] for source in frame.sources}
        by_source = [by_role[source.role] for source in frame.sources]
        records = frame.records
        for place, (source, offset) in enumerate(zip(records.sources, records.offsets, strict=True)):
            partition = partitions[source]
            if offset >= partition.next_offset:
                partition.next_offset = offset + 1
                by_source[source].append(place)
        self.counters.records_redelivered += len(records) - sum(map(len, by_role.values()))
        return by_role

    def _screen(self, frame: Frame, place: int, refused: dict[int, Refusal]) -> bool:
        source = frame.sources[frame.records.sources[place]]
        if (source.topic, source.partition, frame.records.offsets[place]) in self._context.quarantine:
            refused[place] = EventError("quarantined", "the configuration quarantines this record")
        elif place in frame.oversized:
            size, limit = frame.oversized[place], self.settings.max_record_bytes
            message = f"{size} bytes pass the limit of {limit} (max_record_bytes)"
            refused[place] = EventError("too_large", message)
        return place not in refused

    def _on_control(self, frame: Frame, place: int) -> None:
        records = frame.records
        event = self.program.read_command(records.values[place])
        partition = frame.sources[records.sources[place]].partition
        command = Command(self.now, partition, records.offsets[place], event.command, event.name)
        if event.command != "upload":  # An artifact's chunks would crowd out the rest.
            self.commands = [*self.commands[1 - _COMMANDS_KEPT :], command]
        try:
            self.program.obey(event)
        except InputError as refusal:
            command.error = str(refusal)
            raise

    def _dead_letter(self, frame: Frame, place: int, refusal: Refusal) -> None:
        records = frame.records
        source, offset = frame.sources[records.sources[place]], records.offsets[place]
        kafka_key, value = records.keys[place], records.values[place]
        unread = refusal.reason in ("quarantined", "too_large")
        if source.role == "control" and frame.shard != (0 if unread else self.program.reporting_shard(value)):
            return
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
            truncated=place in frame.oversized,
        )
        self._context.outputs.dead_letters.append(letter)


def _name_record(frame: Frame, place: int) -> str:
    source = frame.sources[frame.records.sources[place]]
    return f"record {source.topic}:{source.partition}:{frame.records.offsets[place]}"


def _describe_records(frame: Frame) -> str:
    if len(frame.records) == 1:
        return _name_record(frame, 0)
    return f"one of {len(frame.records)} records" if frame.records else "a row whose wait ended"
