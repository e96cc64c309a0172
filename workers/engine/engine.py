"""The state machine of one shard. Workers, `replay` and the tests all drive this one class."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, SupportsBytes

import msgspec

from thalweg.models.core.values.reading import InputError, as_text
from thalweg.schemas.config.kinds import ACQUIRE, SPEND
from thalweg.schemas.config.parameters import check_models
from thalweg.schemas.config.purchases import policy_of
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import DeadLetter
from thalweg.schemas.wire.codec import PASSED_OVER, EventError
from thalweg.workers.engine import saving
from thalweg.workers.engine.core.inputs import Input, InputReader, Refusal, unread_input
from thalweg.workers.engine.core.journal import Frame, Identity
from thalweg.workers.engine.core.known_schemas import KnownSchemas
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.core.partitions import InputPartition, InputPartitions
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler
from thalweg.workers.engine.core.rows import Command, Counters
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.core.stored_settings import as_upgraded, load_settings, store_settings
from thalweg.workers.engine.kinds import PROGRAMS
from thalweg.workers.engine.learning.key_model import KeyModel
from thalweg.workers.engine.learning.labelled import LabelledProgram
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.scoring.scorecard import Scorecard

_COMMANDS_KEPT = 20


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
        self._start(inheriting_model(settings, settings), Counters(), list(seen), quarantine)

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        quarantine: Collection[str] = (),
        keep: Callable[[bytes], SupportsBytes] = bytes,
    ) -> Self:
        engine = cls.__new__(cls)
        with saving.reading(parts) as saved:
            engine._start(load_settings(saved.settings), saved.counters, saved.partitions, quarantine)
            engine.commands, engine.context.keep = saved.commands, keep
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
        self.context = Context(settings, counters, self.partitions, records)
        self.schemas = KnownSchemas()
        self._slack: dict[str, int] = {}  # Every frame says it anew, so it is not saved.
        self._reader = InputReader(settings, self.schemas)
        self.program = PROGRAMS[settings.family](self.context)

    @property
    def settings(self) -> EngineSettings:
        return self.context.settings

    @property
    def now(self) -> int:
        return self.program.now

    @property
    def pending(self) -> int:
        return self.program.pending

    @property
    def labelled_program(self) -> LabelledProgram[KeyModel]:
        """A pipeline that spends a budget has none."""
        assert isinstance(self.program, LabelledProgram)
        return self.program

    @property
    def models(self) -> Mapping[str | None, KeyModel]:
        return self.program.models if isinstance(self.program, LabelledProgram) else {}

    def scores(self) -> Scores:
        total = Scores()
        for model in self.models.values():
            total.add(model.task.scores())
        return total

    def scorecard(self) -> Scorecard:
        return self.program.scorecard() if isinstance(self.program, LabelledProgram) else Scorecard()

    def counts(self) -> dict[str, int]:
        """Return every counter but the dead letters, which are counted by reason."""
        counts = msgspec.structs.asdict(self.counters)
        del counts["dead_letters"], counts["mistyped"]
        if isinstance(self.program, LabelledProgram):
            counts |= self.program.requester.counts()
        return counts | self.program.counts()

    def save(self, everything: bool = False, parts: Parts | None = None) -> Parts:
        """Return the state in named parts: all, or else only those that changed since the last such call."""
        parts = {} if parts is None else parts
        self.schemas.save(parts, everything)
        fields = self.program.save(parts, everything)
        settings = store_settings(self.settings)
        root = saving.SavedEngine(settings, self.counters, self.partitions.all, self.commands, **fields)
        return saving.add_root(parts, root)

    def keep_only(self, share: Share) -> None:
        """Become one of the shards that take this one's place. Afterwards it is fit only to be saved."""
        self.context.settings = msgspec.structs.replace(self.settings, shards=share.after)
        self.program.keep_only(share)
        if not share.keeps_history:
            self.counters = Counters()

    def process(self, frame: Frame, events: Sequence[Any] | None = None) -> Outputs:
        """A caller that has the records' events already gives them as `events`, in place of the values."""
        self.context.shard, self.context.sequenced_at = frame.shard, frame.sequenced_at
        self.context.heard_at = frame.heard_at
        if (slack := {role: item.length for role, item in frame.slack.items()}) != self._slack:
            self._slack = slack
            self.program.extend_waits(slack)
        if frame.settings is not None:
            self._configure(frame.settings)
        if frame.without_registry:
            self.schemas.clear()  # The sequencer can no longer find the shard of a record that needs one.
        if frame.schema is not None:
            self.schemas.add(frame.schema)
        if frame.expert is not None or frame.without_expert:
            self.program.receive_expert(frame.expert)
        if frame.warm_start is not None:
            self.labelled_program.receive_warm_start(frame.warm_start)
        try:
            if frame.records:
                self._apply_records(frame, events)
            if frame.now > self.now:
                self._advance(frame.now)
            self.partitions.note_reached(frame.reached)
            self.program.flush()
        except EngineCrashError:
            raise
        except Exception as error:
            raise EngineCrashError(f"the engine failed on {_describe_records(frame)}") from error
        outputs, self.context.outputs = self.context.outputs, Outputs()
        self.counters.count_drifts(outputs.drifts)
        return outputs

    def _configure(self, given: EngineSettings) -> None:
        old = self.settings
        settings = inheriting_model(given, old)
        unchanged = as_upgraded(old, settings)
        if settings == unchanged and _labels_of(settings) == _labels_of(old):
            self.context.settings = unchanged
            if (old.bare_alarms, old.strict_values) != (settings.bare_alarms, settings.strict_values):
                self._reader = InputReader(unchanged, self.schemas)
                self.program.follow_upgrade()
            return
        try:
            if differences := Identity.of(old).differences(Identity.of(given)):
                raise ValueError(f"the pipeline was created with {differences}")
            if settings.model != given.model:  # Its parameters were checked against the default model.
                check_models(settings)
        except ValueError as error:
            self.counters.settings_refused += 1
            self.context.outputs.warnings.append(f"ignored new settings: {error}")
            return
        self.context.settings = settings
        self._reader = InputReader(settings, self.schemas)
        self.program.configure()

    def _apply_records(self, frame: Frame, events: Sequence[Any] | None) -> None:
        """Whatever needs no state is done for the whole frame first, which is much quicker."""
        inputs, handlers = self._read(frame, events)
        records, now = frame.records, self.now
        for place, (item, source, clock) in enumerate(
            zip(inputs, records.sources, records.clocks, strict=True)
        ):
            if item is None:
                continue
            try:
                if clock > now:
                    now = clock
                    self._advance(now)
                if type(item) is not Input:
                    raise item
                handlers[source](item)
            except (EventError, InputError) as refusal:
                value = records.values[place] if events is None else msgspec.json.encode(events[place])
                self._dead_letter(frame, place, value, refusal)
            except Exception as error:
                raise EngineCrashError(f"the engine failed on {_name_record(frame, place)}") from error

    def _advance(self, now: int) -> None:
        try:
            self.program.advance(now)
        except (EventError, InputError) as refusal:  # The record that moved the clock is not to blame.
            self.context.outputs.warnings.append(f"a wait could not be ended: {refusal}")

    def _read(self, frame: Frame, events: Sequence[Any] | None) -> tuple[list[Any], list[Handler]]:
        """Return each record as an `Input`, a refusal, or None for a repeat; and each source's handler."""
        records, reader = frame.records, self._reader
        partitions = [self.partitions.find(source) for source in frame.sources]
        numbers = [partition.number for partition in partitions]
        inputs: list[Input | Refusal | None] = [None] * len(records)
        handlers: dict[str, Handler] = {}
        by_role = self._new_places(frame, partitions)
        for role, places in by_role.items():
            if frame.oversized or self.context.quarantine:
                for place in places:
                    inputs[place] = self._screen(frame, place)
                places = [place for place in places if inputs[place] is None]
            if role == "control":
                read: Sequence[Input | Refusal] = [unread_input(records, place, numbers) for place in places]
                handlers[role] = self._on_control
            else:
                if events is None:
                    # A shortcut encodes rows ahead, and a command among them may take columns away.
                    shortcut = None if by_role.get("control") else self.program.shortcut(role)
                    decoded = reader.decode(role, records, places, shortcut)
                else:
                    decoded = [events[place] for place in places]
                read = reader.name_events(role, decoded, records, places, numbers)
                handlers[role] = self.program.handler(role, (item for item in read if type(item) is Input))
            for place, item in zip(places, read, strict=True):
                inputs[place] = item
        return inputs, [handlers[source.role] for source in frame.sources]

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

    def _screen(self, frame: Frame, place: int) -> EventError | None:
        source = frame.sources[frame.records.sources[place]]
        if (source.topic, source.partition, frame.records.offsets[place]) in self.context.quarantine:
            return EventError("quarantined", "the configuration quarantines this record")
        if place in frame.oversized:
            size, limit = frame.oversized[place], self.settings.max_record_bytes
            return EventError("too_large", f"{size} bytes pass the limit of {limit} (max_record_bytes)")
        return None

    def _on_control(self, record: Input) -> None:
        event, origin = self.program.read_command(record.event), record.origin
        partition = self.partitions.all[origin.source].partition
        command = Command(self.now, partition, origin.offset, event.command, event.name)
        if event.command != "upload":  # An artifact's chunks would crowd out the rest.
            self.commands = [*self.commands[1 - _COMMANDS_KEPT :], command]
        try:
            command.warning = self.program.obey(event)
        except InputError as refusal:
            command.error = str(refusal)
            raise
        if command.warning is not None:
            self.context.outputs.warnings.append(command.warning)

    def _dead_letter(self, frame: Frame, place: int, value: bytes | None, refusal: Refusal) -> None:
        if refusal.reason == PASSED_OVER:
            self.counters.records_passed_over += 1
            return
        records = frame.records
        source, offset = frame.sources[records.sources[place]], records.offsets[place]
        kafka_key, headers = records.keys[place], records.headers_at(place)
        unread = refusal.reason in ("quarantined", "too_large")
        if source.role == "control" and frame.shard != (0 if unread else self.program.reporting_shard(value)):
            return
        row_id, key = (
            (None, None) if unread else self._reader.identify(source.role, kafka_key, value, headers)
        )
        self.counters.count_refusal(refusal.reason, refusal.mistyped if type(refusal) is InputError else None)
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
            headers=headers or msgspec.UNSET,
        )
        self.context.outputs.dead_letters.append(letter)


def inheriting_model(given: EngineSettings, stored: EngineSettings) -> EngineSettings:
    """Settings that name no model keep the one that is there."""
    is_alike = given.kind is stored.kind and given.task == stored.task
    model = stored.model if is_alike and not given.model_is_named else given.model
    spending = given.spending
    if given.kind is SPEND and spending.policy is None:  # So it is with a budget's policy.
        policy = "campaign" if spending.needs_campaign else stored.spending.policy or "campaign"
        spending = msgspec.structs.replace(spending, policy=policy)
    if given.kind is ACQUIRE:
        given = msgspec.structs.replace(given, policy=policy_of(given, stored.policy))
    return msgspec.structs.replace(given, model=model, model_is_named=True, spending=spending)


def _labels_of(settings: EngineSettings) -> list[str | None]:
    """To Python 0 equals False, but they are different labels."""
    classes = (item.of for item in settings.derived.values())
    return [as_text(label) for label in (settings.default_label, settings.positive_label, *classes)]


def _name_record(frame: Frame, place: int) -> str:
    source = frame.sources[frame.records.sources[place]]
    return f"record {source.topic}:{source.partition}:{frame.records.offsets[place]}"


def _describe_records(frame: Frame) -> str:
    if len(frame.records) == 1:
        return _name_record(frame, 0)
    return f"one of {len(frame.records)} records" if frame.records else "a row whose wait ended"
