"""Replays a recording, one shard after another: as it happened, or as other settings would have had it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from thalweg.models.core.state import StateError
from thalweg.models.external.own_model import OwnModel
from thalweg.schemas.config.kinds import SPEND, kind_of
from thalweg.schemas.config.settings import MAIN, EngineSettings, input_uses
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Frame, Identity, decode_frame
from thalweg.workers.engine.core.machine import Machine, this_machine
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.engine.programs.predict.slots import configured_designs
from thalweg.workers.errors import UsageError
from thalweg.workers.own_model import expert_frames
from thalweg.workers.replay import recording
from thalweg.workers.replay.budgets.estimate import estimate
from thalweg.workers.replay.budgets.log import ShardLog
from thalweg.workers.replay.interrupts import uninterrupted
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.results import Results
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.variant import Variant
from thalweg.workers.replay.verification import Digests, compare

_encode = msgspec.json.Encoder().encode


def read_header(path: Path) -> recording.Header:
    with path.open("rb") as file:
        header = next(recording.read_recording(file), None)
    if not isinstance(header, recording.Header):
        raise StateError("the recording has no header")
    return header


class ShardReplay:
    """Starts from a snapshot's `parts`, or else empty. `adapt` turns recorded settings into those to use."""

    def __init__(
        self,
        parts: dict[str, bytes],
        first_settings: EngineSettings | None,
        quarantine: list[str],
        adapt: Callable[[EngineSettings], EngineSettings],
        warn: Callable[[str], None],
    ) -> None:
        self._adapt, self._warn = adapt, warn
        self._has_other_expert = False
        saved = Engine.restore(parts, quarantine) if parts else None
        recorded = saved.settings if saved else first_settings
        if recorded is None:
            raise StateError("a shard begins with neither a snapshot nor its settings")
        settings = self._settings(recorded)
        prepare_kernels(settings)
        if saved is not None and self._same_model:
            self.engine = saved
            saved.process(Framer(settings, []).settings_frame())
        else:
            self.engine = Engine(settings, quarantine, seen=saved.partitions.all if saved else [])
            if saved is not None:
                # The journal may not bring these again.
                for schema in saved.schemas.by_id.values():
                    self.engine.schemas.add(schema)
                self._send_expert(saved.program.expert)
                warn("the snapshot is of another model, so this one starts empty")
        self.offsets_before = self.offsets()

    def replace_expert(self, expert: OwnModel | None) -> None:
        """The recorded ones are passed over from now on."""
        self._has_other_expert = True
        self._send_expert(expert)

    def process(self, frame: Frame) -> Outputs:
        if self._has_other_expert:
            frame.expert, frame.without_expert = None, False
        frame.settings = frame.settings and self._settings(frame.settings)
        if self._same_model:
            return self.engine.process(frame)
        if frame.warm_start is not None and frame.warm_start.index == 0:
            self._warn("the warm start is of another model, so this one starts empty")
        frame.warm_start = None
        return self.engine.process(_only_from(input_uses(self.engine.settings), frame))

    def offsets(self) -> dict[str, int]:
        return {item.tag: item.next_offset for item in self.engine.partitions.all}

    def _send_expert(self, expert: OwnModel | None) -> None:
        if expert is None:
            self.engine.program.receive_expert(None)
        for frame in expert_frames(expert, self.engine.settings) if expert else ():
            for warning in self.engine.process(frame).warnings:
                self._warn(warning)

    def _settings(self, recorded: EngineSettings) -> EngineSettings:
        wanted = self._adapt(recorded)
        is_alike = configured_designs(recorded)[MAIN].matches(configured_designs(wanted)[MAIN])
        self._same_model = is_alike and not Identity.of(recorded).differences(Identity.of(wanted))
        return wanted


class RecordingReplay:
    def __init__(self, path: Path, variant: Variant, verifying: bool, reporter: Reporter) -> None:
        self._reporter = reporter
        self.header = read_header(path)
        self.last_engine: Engine | None = None
        self._path = path
        self._variant = variant
        self._verifying = verifying
        self._has_doubted_labels = False
        self._start = recording.ShardStart(0, 0, 0)
        self._parts: dict[str, bytes] = {}
        self._shard: ShardReplay | None = None  # from its first frame until it is finished
        self._due, self._not_yet_due = Digests(), Digests()
        self._done: dict[str, int] = {}
        self._published: list[bytes] = []
        self._machines: list[Machine] = []
        self._spans: list[tuple[dict[str, int], dict[str, int]]] = []
        # A budget is replayed as it was recorded, and other settings are estimated from its logs.
        self._logs: list[ShardLog] = []

    def run(self, out: Path | None, story: Story | None = None) -> dict[str, Any]:
        size = self._path.stat().st_size
        with self._path.open("rb") as file, Results(self._reporter, out, story) as results:
            for entry in recording.read_recording(file):
                with uninterrupted():
                    self._take(entry, results)
                rows = self._shard.engine.counters.rows if self._shard else 0
                self._reporter.progress(file.tell() / size, results.rows + rows)
        self._finish(results)
        summary = results.summary(results.rows)
        if self._logs and not results.interrupted:
            try:
                summary["estimate"] = estimate(self._logs, self._other_budget(self._logs[-1].engine.settings))
            except UsageError as refusal:
                raise UsageError(f"{self._variant.title}: {refusal}") from None
        return summary

    def verdict(self, published: Iterable[bytes] | None) -> dict[str, Any]:
        """Compare with the digests given, or else with those in the recording."""
        covered = {
            tag: range(
                max(before.get(tag, 0) for before, _ in self._spans),
                max(self._done.get(tag, 0), min(after.get(tag, 0) for _, after in self._spans)),
            )
            for _, seen in self._spans
            for tag in seen
        }
        digests = b"".join(self._published if published is None else published)
        verdict = compare(self._due, self._not_yet_due, digests, covered)
        self._mention_other_machines(may_explain=bool(verdict["different"]))
        return verdict

    def _mention_other_machines(self, may_explain: bool) -> None:
        """If no worker started within the recording, only the recorder's machine is known."""
        recorder = Machine(self.header.version, self.header.cpu, self.header.c_library)
        found = [text for item in self._machines or [recorder] for text in item.differences(this_machine())]
        if found:
            self._reporter.warn(
                ("the workers ran with " if self._machines else "this was recorded with ")
                + ", and with ".join(dict.fromkeys(found))
                + (". That may be why outputs differ, if only in their last digits" if may_explain else "")
            )

    def _take(self, entry: recording.Entry, results: Results) -> None:
        if isinstance(entry, recording.ShardStart):
            self._finish(results)
            self._start = entry
        elif isinstance(entry, recording.Part):
            self._parts[entry.name] = entry.data
        elif isinstance(entry, recording.JournalFrame):
            whole = decode_frame(entry.data)
            if whole.settings is not None:
                self._machines.append(whole.machine or Machine())
            self._shard = self._shard or self._begin(whole.settings, results)
            digests = self._due if entry.offset < self._start.published_before else self._not_yet_due
            for frame in _in_steps(whole, results):
                outputs = self._shard.process(frame)
                results.add_outputs(outputs)
                for _, events in outputs.by_use() if self._verifying else ():
                    for event in events:
                        digests.add(event.event_id, _encode(event))
        elif isinstance(entry, recording.Published) and self._verifying:
            self._published.append(entry.digests)

    def _begin(self, first_settings: EngineSettings | None, results: Results) -> ShardReplay:
        extra = self._variant.pipeline.quarantine if self._variant.pipeline else []
        quarantine, parts, self._parts = self.header.quarantine + extra, self._parts, {}
        shard = ShardReplay(parts, first_settings, quarantine, self._settings, self._warn)
        if shard.engine.settings.kind is SPEND and not self._variant.changes_nothing:
            self._other_budget(shard.engine.settings)  # A mistake in them is told before the long part.
            self._logs.append(ShardLog(shard.engine))
        if not self._variant.keeps_expert:
            shard.replace_expert(self._variant.expert(shard.engine.settings, self._warn))
        results.begin_engine(shard.engine, counting_its_past=False)
        return shard

    def _finish(self, results: Results) -> None:
        if self._shard or self._parts:
            shard, self._shard = self._shard or self._begin(None, results), None
            self.last_engine = shard.engine
            results.add_engine(shard.engine, self._start.shard)
            self._spans.append((shard.offsets_before, shard.offsets()))
            # Of a topic that was recreated, only the last life is the one that the offsets speak of.
            latest = {f"{item.topic}:{item.partition}": item.tag for item in shard.engine.partitions.all}
            self._done |= {tag: self.header.done.get(name, 0) for name, tag in latest.items()}

    def _other_budget(self, recorded: EngineSettings) -> EngineSettings:
        settings = self._variant.settings(recorded)
        if (settings.key_field, settings.fields) != (recorded.key_field, recorded.fields):
            raise UsageError(
                "an estimate reads the requests as they were recorded: keep key_field and fields"
            )
        return msgspec.structs.replace(settings, shards=recorded.shards)

    def _warn(self, text: str) -> None:
        self._reporter.warn(f"{self._variant.title}: {text}")

    def _settings(self, recorded: EngineSettings) -> EngineSettings:
        if self._variant.changes_nothing:
            return recorded
        models = recorded.model, self._variant.model(recorded)
        if all(kind_of(model) is SPEND for model in models):
            return recorded
        if any(kind_of(model) is SPEND for model in models):
            raise UsageError(
                "a budget has requests and outcomes in place of rows and labels, so a bandit replays only as "
                "a bandit: give settings of the recording's kind, or try `thalweg simulate`"
            )
        if "ufodt" in models:
            raise UsageError(
                "a recording answers only the queries that were really made, so ufodt replays only as it was "
                "recorded: leave out -c and the settings, or replay a table"
            )
        if recorded.labelling is not None and not self._has_doubted_labels:
            self._has_doubted_labels = True
            self._warn("the recording has the labels that its own model asked for, which biases these scores")
        # A recorded promotion would put a challenger in the place of the model that is asked about.
        is_alone = self._variant.pipeline is None and {"model", "params", "leaves"} & set(self._variant.flags)
        try:
            settings = self._variant.settings(recorded, **({"challengers": {}} if is_alone else {}))
        except UsageError as error:
            if self._variant.pipeline is not None:
                raise
            raise UsageError(f"{error} (flags change the recorded settings, and -c replaces them)") from None
        if recorded.shards > 1 and settings.key_field != recorded.key_field:
            raise UsageError(
                f"the recording is split into shards by {recorded.key_field!r}: keep that key_field"
            )
        return msgspec.structs.replace(settings, shards=recorded.shards)


def _in_steps(frame: Frame, results: Results) -> Iterator[Frame]:
    """Outputs do not depend on where frames are cut."""
    start = 0
    while (stop := start + results.step) < len(frame.records) and not (frame.settings or frame.warm_start):
        yield msgspec.structs.replace(frame.slice(start, stop), now=frame.records.clocks[stop])
        start = stop
    yield frame.slice(start, len(frame.records)) if start else frame


def _only_from(roles: Collection[str], frame: Frame) -> Frame:
    """Leave out the topics that another model would not have read, such as the labels."""
    kept = [index for index, source in enumerate(frame.sources) if source.role in roles]
    places = [place for place, source in enumerate(frame.records.sources) if source in kept]
    records = frame.records.select(places)
    records.sources = [kept.index(source) for source in records.sources]
    oversized = {new: frame.oversized[old] for new, old in enumerate(places) if old in frame.oversized}
    sources = [frame.sources[index] for index in kept]
    return msgspec.structs.replace(frame, sources=sources, records=records, oversized=oversized)
