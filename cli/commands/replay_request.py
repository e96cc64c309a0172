"""Works out what a `thalweg replay` command asks for, and runs it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from thalweg.cli.options import choose_pipeline
from thalweg.cli.output_file import HTML_MAGIC, check_destination, replacing
from thalweg.cli.start import loading
from thalweg.cli.terminal import reporting, warn
from thalweg.models.core.state import MAGIC, StateError
from thalweg.schemas.config.file import load_config
from thalweg.workers.engine.core.parts import pack_parts
from thalweg.workers.engine.engine import Engine, EngineCrashError
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.errors import UsageError, WorkerError
from thalweg.workers.replay.from_recording import RecordingReplay, read_header
from thalweg.workers.replay.from_table import replay_table, start_engine
from thalweg.workers.replay.recording import is_recording
from thalweg.workers.replay.results import refuse_overwriting
from thalweg.workers.replay.story import Story
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table, TableOptions
from thalweg.workers.tables.text.source import STANDARD_INPUT

_AS_RECORDED = Variant("as recorded", {})


@dataclass(frozen=True)
class Request:
    file: Path
    config_files: list[Path]
    pipeline: str | None
    flags: dict[str, Any]  # the settings that flags override
    table_options: TableOptions
    label_delay: int
    verify: bool
    out: Path | None
    save_state: Path | None
    load_state: Path | None
    report: Path | None
    _stories: dict[str, Story] = field(default_factory=dict, init=False)

    def run(self) -> dict[str, Any]:
        if self.pipeline is not None and not self.config_files:
            raise UsageError("--pipeline names a section of a configuration: give that with -c")
        if len(self.config_files) > 1 and (self.out or self.save_state or self.verify):
            raise UsageError("--out, --save-state and --verify take one configuration at a time")
        if self.save_state is not None:
            check_destination(self.save_state, "--save-state", MAGIC)
        if self.report is not None:
            check_destination(self.report, "--report", HTML_MAGIC)
            if self.save_state and self.save_state.resolve() == self.report.resolve():
                raise UsageError("--save-state and --report name the same file: give each its own")
        try:
            return self._run_recording() if is_recording(self.file) else self._run_table()
        except StateError as error:
            raise UsageError(f"{self.file}: {error}") from None
        except EngineCrashError as error:
            raise WorkerError(f"{error} ({error.__cause__!r}). Please report this") from None

    def _run_table(self) -> dict[str, Any]:
        if self.verify:
            raise UsageError(f"--verify needs a file from `thalweg record`, and {self.file} is none")
        if len(self.config_files) > 1 and (self.file.is_fifo() or self.file == STANDARD_INPUT):
            raise UsageError("a comparison reads the table once for each configuration: save it to a file")
        results = {}
        for variant in self._variants():
            with (
                Table(self.file, self.table_options, variant.pipeline) as table,
                reporting("Replaying") as reporter,
            ):
                engine = start_engine(variant, table, self.load_state, reporter)
                if self.out is not None:
                    refuse_overwriting(self.file, self.out, engine)
                with loading():
                    prepare_kernels(engine.settings)
                result = results[variant.title] = replay_table(
                    table, engine, self.label_delay, reporter, self.out, self._story(variant)
                )
            if result["interrupted"]:
                break
            self._save(engine)
        for warning in table.warnings:
            warn(warning)
        self._write_report(results, table.warnings)
        return _combine(results)

    def _run_recording(self) -> dict[str, Any]:
        header = read_header(self.file)
        if self.label_delay or self.load_state or self.table_options != TableOptions():
            raise UsageError(
                "--label-delay, --load-state and the flags for reading a file are for tables only"
            )
        if self.out and any(map(self.file.samefile, filter(Path.is_file, self.out.glob("*.jsonl")))):
            raise UsageError(f"--out {self.out} could overwrite {self.file}: give another folder")
        if self.save_state and header.shards > 1:
            raise UsageError(f"--save-state saves one shard, and the recording has {header.shards}")
        if self.verify and self.flags:
            flag = next(iter(self.flags)).replace("_", "-").replace("params", "param")
            raise UsageError(f"--verify replays what was recorded, so --{flag} cannot apply")
        variants = [_AS_RECORDED] if self.verify else self._variants(header.pipeline)
        results = {}
        for variant in [_AS_RECORDED, *variants] if len(variants) > 1 else variants:
            with reporting("Replaying") as reporter:
                replay = RecordingReplay(self.file, variant, self.verify, reporter)
                result = results[variant.title] = replay.run(self.out, self._story(variant))
            if result["interrupted"]:
                break
            self._save(replay.last_engine)
            if self.verify:
                result["verification"] = self._verification(replay)
        self._write_report(results, [])
        return _combine(results)

    def _verification(self, replay: RecordingReplay) -> dict[str, Any]:
        published = None
        if self.config_files:
            from thalweg.workers.kafka.remote.stored import StoredPipeline  # Kafka's client is slow to load

            config = load_config(self.config_files[0])
            name = choose_pipeline(config, self.pipeline or replay.header.pipeline)
            published = StoredPipeline(config, name).published_digests()
        verdict = replay.verdict(published)
        return {"passed": verdict.passed, **asdict(verdict)}

    def _variants(self, usual_name: str = "") -> list[Variant]:
        variants = []
        for path in self.config_files:
            config = load_config(path)
            name = usual_name if self.pipeline is None and usual_name in config.pipelines else self.pipeline
            variants.append(Variant(str(path), self.flags, config.pipelines[choose_pipeline(config, name)]))
        return variants or [Variant("flags", self.flags)]

    def _story(self, variant: Variant) -> Story | None:
        if self.report is not None:
            self._stories[variant.title] = Story()
        return self._stories.get(variant.title)

    def _write_report(self, results: dict[str, dict[str, Any]], warnings: list[str]) -> None:
        if self.report is None:
            return
        from thalweg.cli.reports.replay_page import Run, render_replay  # matplotlib is slow to load

        runs = [Run(title, result, self._stories[title]) for title, result in results.items()]
        source = "standard input" if self.file == STANDARD_INPUT else self.file.name
        with replacing(self.report) as file:
            file.write(render_replay(source, runs, warnings))

    def _save(self, engine: Engine | None) -> None:
        if self.save_state is None:
            return
        if engine is None:
            raise UsageError("the recording is empty, so there is no state to save")
        with replacing(self.save_state) as file:
            file.write(pack_parts(engine.save(everything=True)))


def _combine(results: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if len(results) == 1:
        return next(iter(results.values()))
    named = [{"name": title, **result} for title, result in results.items()]
    return {"comparison": named, "interrupted": named[-1]["interrupted"]}
