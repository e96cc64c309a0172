"""Replays a recording, one shard after another: as it happened, or as other settings would have had it."""

from collections.abc import Collection, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from thalweg.models.core.state import StateError
from thalweg.schemas.config.kinds import SPEND, kind_of
from thalweg.schemas.config.settings import MAIN, EngineSettings, input_uses
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Frame, Identity, decode_frame
from thalweg.workers.engine.core.outputs import Outputs
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.programs.predict.slots import configured_designs
from thalweg.workers.errors import UsageError
from thalweg.workers.replay import recording
from thalweg.workers.replay.interrupts import uninterrupted
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.results import Results
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.variant import Variant
from thalweg.workers.replay.verification import Digests, Verdict, compare

_encode = msgspec.json.Encoder().encode


def read_header(path: Path) -> recording.Header:
    with path.open("rb") as file:
        header = next(recording.read_recording(file), None)
    if not isinstance(header, recording.Header):
        raise StateError("the recording has no header")
    return header


class _ShardReplay:
    def __init__(
        self, start: recording.ShardStart, variant: Variant, quarantine: list[str], results: Results
    ) -> None:
        self._results = results
        self.start = start
        self.parts: dict[str, bytes] = {}
        self.engine: Engine | None = None
        self.rows_before, self.scores_before = 0, Scores()
        self.offsets_before: dict[str, int] = {}
        self._variant = variant
        self._quarantine = quarantine
        self._same_model = True

    def process(self, frame: Frame) -> Outputs:
        engine = self.engine or self.begin(frame.settings)
        if frame.settings is not None:
            recorded, frame.settings = frame.settings, self._settings(frame.settings)
            self._same_model = _have_one_model(recorded, frame.settings)
        if frame.warm_start is not None and not self._same_model:
            if frame.warm_start.index == 0:
                self._results.reporter.warn(
                    f"{self._variant.title}: the warm start is of another model, so this one starts empty"
                )
            frame.warm_start = None
        return engine.process(frame if self._same_model else _only_from(input_uses(engine.settings), frame))

    def begin(self, first_settings: EngineSettings | None) -> Engine:
        saved = Engine.restore(self.parts, self._quarantine) if self.parts else None
        recorded = saved.settings if saved else first_settings
        if recorded is None:
            raise StateError(f"shard {self.start.shard} begins with neither a snapshot nor its settings")
        settings = self._settings(recorded)
        prepare_kernels(settings)
        self._same_model = _have_one_model(recorded, settings)
        if saved is not None and self._same_model:
            self.engine = saved
            saved.process(Framer(settings, []).settings_frame())
        else:
            self.engine = Engine(settings, self._quarantine, seen=saved.partitions.all if saved else [])
            if saved is not None:
                # The journal may not bring these again.
                for schema in saved.schemas.by_id.values():
                    self.engine.schemas.add(schema)
                self._results.reporter.warn(
                    f"{self._variant.title}: the snapshot is of another model, so this one starts empty"
                )
        self.parts = {}
        self.rows_before, self.scores_before = self.engine.counters.rows, self.engine.scores()
        self.offsets_before = self.offsets()
        self._results.begin_engine(self.engine)
        return self.engine

    def offsets(self) -> dict[str, int]:
        return {item.tag: item.next_offset for item in self.engine.partitions.all} if self.engine else {}

    def _settings(self, recorded: EngineSettings) -> EngineSettings:
        if self._variant.changes_nothing:
            return recorded
        models = recorded.model, self._variant.model(recorded)
        if any(kind_of(model) is SPEND for model in models):
            raise UsageError(
                "a budget's outcomes belong to the arms that were really pulled, so a bandit replays only as "
                "recorded: leave out -c and the settings, or try `thalweg simulate`"
            )
        if "ufodt" in models:
            raise UsageError(
                "a recording answers only the queries that were really made, so ufodt replays only as it was "
                "recorded: leave out -c and the settings, or replay a table"
            )
        try:
            settings = self._variant.settings(recorded)
        except UsageError as error:
            if self._variant.pipeline is not None:
                raise
            raise UsageError(f"{error} (flags change the recorded settings, and -c replaces them)") from None
        if recorded.shards > 1 and settings.key_field != recorded.key_field:
            raise UsageError(
                f"the recording is split into shards by {recorded.key_field!r}: keep that key_field"
            )
        return msgspec.structs.replace(settings, shards=recorded.shards)


class RecordingReplay:
    def __init__(self, path: Path, variant: Variant, verifying: bool, reporter: Reporter) -> None:
        self._reporter = reporter
        self.header = read_header(path)
        self.last_engine: Engine | None = None
        self._path = path
        self._variant = variant
        self._verifying = verifying
        self._due, self._not_yet_due = Digests(), Digests()
        self._done: dict[str, int] = {}
        self._published: list[bytes] = []
        self._spans: list[tuple[dict[str, int], dict[str, int]]] = []

    def run(self, out: Path | None, story: Story | None = None) -> dict[str, Any]:
        size = self._path.stat().st_size
        with self._path.open("rb") as file:
            shard = None
            with Results(self._reporter, out, story) as results:
                for entry in recording.read_recording(file):
                    with uninterrupted():
                        shard = self._take(entry, shard, results)
                    rows = shard.engine.counters.rows - shard.rows_before if shard and shard.engine else 0
                    self._reporter.progress(file.tell() / size, results.rows + rows)
            self._finish(shard, results)
        return results.summary(results.rows)

    def verdict(self, published: Iterable[bytes] | None) -> Verdict:
        """Compare with the digests given, or else with those in the recording."""
        if self.header.version != version("thalweg"):
            self._reporter.warn(
                f"this was recorded with version {self.header.version}, whose outputs may differ"
            )
        covered = {
            tag: range(
                max(before.get(tag, 0) for before, _ in self._spans),
                max(self._done.get(tag, 0), min(after.get(tag, 0) for _, after in self._spans)),
            )
            for _, seen in self._spans
            for tag in seen
        }
        digests = b"".join(self._published if published is None else published)
        return compare(self._due, self._not_yet_due, digests, covered)

    def _take(
        self, entry: recording.Entry, shard: _ShardReplay | None, results: Results
    ) -> _ShardReplay | None:
        if isinstance(entry, recording.ShardStart):
            self._finish(shard, results)
            extra = self._variant.pipeline.quarantine if self._variant.pipeline else []
            return _ShardReplay(entry, self._variant, self.header.quarantine + extra, results)
        if isinstance(entry, recording.Part) and shard:
            shard.parts[entry.name] = entry.data
        elif isinstance(entry, recording.JournalFrame) and shard:
            digests = self._due if entry.offset < shard.start.published_before else self._not_yet_due
            for frame in _in_steps(decode_frame(entry.data), results):
                outputs = shard.process(frame)
                results.add_outputs(outputs)
                for _, events in outputs.by_use() if self._verifying else ():
                    for event in events:
                        digests.add(event.event_id, _encode(event))
        elif isinstance(entry, recording.Published) and self._verifying:
            self._published.append(entry.digests)
        return shard

    def _finish(self, shard: _ShardReplay | None, results: Results) -> None:
        if shard is not None and (shard.engine or shard.parts):
            self.last_engine = shard.engine or shard.begin(None)
            results.add_engine(self.last_engine, shard.rows_before, shard.scores_before, shard.start.shard)
            self._spans.append((shard.offsets_before, shard.offsets()))
            # Of a topic that was recreated, only the last life is the one that the offsets speak of.
            latest = {f"{item.topic}:{item.partition}": item.tag for item in self.last_engine.partitions.all}
            self._done |= {tag: self.header.done.get(name, 0) for name, tag in latest.items()}


def _have_one_model(recorded: EngineSettings, wanted: EngineSettings) -> bool:
    is_alike = configured_designs(recorded)[MAIN].matches(configured_designs(wanted)[MAIN])
    return is_alike and not Identity.of(recorded).differences(Identity.of(wanted))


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
