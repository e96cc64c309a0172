"""Works out what a `thalweg replay` command asks for, and runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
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

Summary = dict[str, Any]

_AS_RECORDED = Variant("as recorded", {})
_FLAGS_BY_SETTING = {
    "params": "param",
    "drift_params": "drift-param",
    "shared_model": "shared-model",
    "segments": "segment",
    "entities": "entity",
    "positive_label": "positive",
}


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
    _table_warnings: list[str] = field(default_factory=list, init=False)

    def run(self) -> Summary:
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
            if is_recording(self.file):
                return self._compare(self._recording_variants(), self._replay_recording)
            return self._compare(self._table_variants(), self._replay_table)
        except StateError as error:
            raise UsageError(f"{self.file}: {error}") from None
        except EngineCrashError as error:
            raise WorkerError(f"{error} ({error.__cause__!r}). Please report this") from None

    def _compare(
        self, variants: list[Variant], replay: Callable[[Variant, Story | None], Summary]
    ) -> Summary:
        runs = {}
        for variant in variants:
            story = Story()
            result = replay(variant, story if self.report else None)
            runs[variant.title] = variant.title, result, story
            if len({summary["task"] for _, summary, _ in runs.values()}) > 1 and not result["interrupted"]:
                raise UsageError(
                    "a regression and a classification share no score: compare one task at a time"
                )
            if result["interrupted"]:
                break
        named = [{"name": title, **summary} for title, summary, _ in runs.values()]
        if self.report is not None:
            if len(runs) == 1 and (rival := self._with_random_labels(variants[0], result)):
                runs = {"chosen": ("chosen labels", result, story), "random": ("random labels", *rival)}
                result["labelling"]["with_random_labels"] = rival[0]
            from thalweg.cli.reports.replay_page import Run, render_replay  # matplotlib is slow to load

            source = "standard input" if self.file == STANDARD_INPUT else self.file.name
            with replacing(self.report) as file:
                file.write(render_replay(source, [Run(*run) for run in runs.values()], self._table_warnings))
        return {"comparison": named, "interrupted": result["interrupted"]} if len(named) > 1 else result

    def _with_random_labels(self, variant: Variant, chosen: Summary) -> tuple[Summary, Story] | None:
        """The report of a table's chosen labels shows beside them what random ones would have done."""
        if chosen.get("labelling", {}).get("policy") != "uncertain" or chosen["interrupted"]:
            return None
        if self.file.is_fifo() or self.file == STANDARD_INPUT or is_recording(self.file):
            warn("the report compares chosen labels with random ones only for a table in a file")
            return None
        flags = variant.flags | {"labelling": variant.flags.get("labelling", {}) | {"policy": "random"}}
        story, again = Story(), replace(self, out=None, save_state=None)
        again._table_warnings.extend(self._table_warnings)
        result = again._replay_table(replace(variant, flags=flags), story, is_repeat=True)
        return None if result["interrupted"] else (result, story)

    def _table_variants(self) -> list[Variant]:
        if self.verify:
            raise UsageError(f"--verify needs a file from `thalweg record`, and {self.file} is none")
        if len(self.config_files) > 1 and (self.file.is_fifo() or self.file == STANDARD_INPUT):
            raise UsageError("a comparison reads the table once for each configuration: save it to a file")
        return self._variants()

    def _replay_table(self, variant: Variant, story: Story | None, is_repeat: bool = False) -> Summary:
        reading = replace(self.table_options, entity=tuple(self.flags.get("entities", ())))
        with Table(self.file, reading, variant.pipeline) as table, reporting("Replaying") as reporter:
            if is_repeat:  # What is amiss with the table has been said.
                reporter = reporter._replace(warn=lambda text: None, reject=lambda place, problem: None)
            engine = start_engine(variant, table, self.load_state, reporter)
            if self.out is not None:
                refuse_overwriting(self.file, self.out, engine)
            if engine.settings.task == "regression":
                table.expect_quantities()
            if engine.settings.model == "none":
                table.expect_no_labels()
            self._warn_once(table.warnings)
            with loading():
                prepare_kernels(engine.settings)
            is_configured = variant.pipeline is not None
            how = story, is_configured, "error_costs" in variant.flags
            result = replay_table(table, engine, self.label_delay, reporter, self.out, *how)
        self._warn_once(table.warnings)
        self._save(engine, result)
        return result

    def _warn_once(self, warnings: list[str]) -> None:
        """Most are known before the run, which may be long. A comparison reads the table several times."""
        new = [warning for warning in warnings if warning not in self._table_warnings]
        warn(*new)
        self._table_warnings.extend(new)

    def _recording_variants(self) -> list[Variant]:
        header = read_header(self.file)
        if "labelling" in self.flags:
            raise UsageError("--label-budget and --label-policy are for tables, which have every label")
        if self.label_delay or self.load_state or self.table_options != TableOptions():
            raise UsageError(
                "--label-delay, --load-state and the flags for reading a file are for tables only"
            )
        if self.out and any(map(self.file.samefile, filter(Path.is_file, self.out.glob("*.jsonl")))):
            raise UsageError(f"--out {self.out} could overwrite {self.file}: give another folder")
        if self.save_state and header.shards > 1:
            raise UsageError(f"--save-state saves one shard, and the recording has {header.shards}")
        if self.verify and self.flags:
            name = next(iter(self.flags))
            flag = _FLAGS_BY_SETTING.get(name, name.replace("_", "-"))
            raise UsageError(f"--verify replays what was recorded, so --{flag} cannot apply")
        variants = [_AS_RECORDED] if self.verify else self._variants(header.pipeline)
        return [_AS_RECORDED, *variants] if len(variants) > 1 else variants

    def _replay_recording(self, variant: Variant, story: Story | None) -> Summary:
        with reporting("Replaying") as reporter:
            replay = RecordingReplay(self.file, variant, self.verify, reporter)
            result = replay.run(self.out, story)
        self._save(replay.last_engine, result)
        if self.verify and not result["interrupted"]:
            result["verification"] = self._verification(replay)
        return result

    def _verification(self, replay: RecordingReplay) -> Summary:
        published = None
        if self.config_files:
            from thalweg.workers.kafka.remote.stored import StoredPipeline  # Kafka's client is slow to load

            config = load_config(self.config_files[0])
            name = choose_pipeline(config, self.pipeline or replay.header.pipeline)
            published = StoredPipeline(config, name).published_digests()
        return replay.verdict(published)

    def _variants(self, usual_name: str = "") -> list[Variant]:
        variants = []
        for path in self.config_files:
            config = load_config(path)
            name = usual_name if self.pipeline is None and usual_name in config.pipelines else self.pipeline
            variants.append(Variant(str(path), self.flags, config.pipelines[choose_pipeline(config, name)]))
        return variants or [Variant("flags", self.flags)]

    def _save(self, engine: Engine | None, result: Summary) -> None:
        if self.save_state is None or result["interrupted"]:
            return
        if engine is None:
            raise UsageError("the recording is empty, so there is no state to save")
        with replacing(self.save_state) as file:
            file.write(pack_parts(engine.save(everything=True)))
