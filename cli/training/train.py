"""`thalweg train`: from a file to an artifact."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thalweg.cli.output_file import HTML_MAGIC, check_destination, replacing
from thalweg.cli.terminal import Rejections, progress, warn
from thalweg.cli.training.sampling import sample_recording, sample_table
from thalweg.models.core.state import StateError
from thalweg.models.embeddings.artifact import starts_like_artifact
from thalweg.schemas.training import Recipe
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.recording import is_recording
from thalweg.workers.tables import TableOptions, open_table
from thalweg.workers.training.examples import Examples
from thalweg.workers.training.job import run_job
from thalweg.workers.training.needs import check_recipe
from thalweg.workers.training.terms import TrainingError


@dataclass(frozen=True)
class Request:
    file: Path
    recipe: Recipe
    table_options: TableOptions
    max_rows: int
    shuffle: bool | None
    out: Path
    report: Path | None

    def run(self) -> dict[str, Any]:
        self._check()
        try:
            examples, facts = self._read()
            with progress("Training") as show:
                show(0, "loading kernels; the first run compiles them")
                result = run_job(examples, self.recipe, show)
        except (StateError, TrainingError) as error:
            raise UsageError(f"{self.file}: {error}") from None
        for warning in result.warnings:
            warn(warning)
        summary = result.summary() | facts | {"warnings": facts["warnings"] + result.warnings}
        with replacing(self.out) as file:
            file.write(result.artifact.to_bytes())
        if self.report is not None:
            from thalweg.cli.training.report import render_report

            with replacing(self.report) as file:
                file.write(render_report(result, summary, self.file.name))
        return summary

    def _check(self) -> None:
        check_destination(self.out, "--out")
        if self.out.exists():
            with self.out.open("rb") as file:
                if (start := file.read(64)) and not starts_like_artifact(start):
                    raise UsageError(
                        f"--out {self.out} would overwrite what is no artifact: give another name"
                    )
        if self.report is not None:
            check_destination(self.report, "--report", HTML_MAGIC)
            if self.report.resolve() == self.out.resolve():
                raise UsageError("--out and --report name the same file: give each its own")
        for path in filter(None, (self.out, self.report)):
            if not os.access(path.parent, os.W_OK):
                raise UsageError(f"the folder of {path} cannot be written: give another")
        try:
            check_recipe(self.recipe)
        except TrainingError as error:
            raise UsageError(str(error)) from None

    def _read(self) -> tuple[Examples, dict[str, Any]]:
        rejections, warnings = Rejections(), []
        with progress("Reading") as show:
            if not is_recording(self.file):
                with open_table(self.file, self.table_options) as table:
                    examples, total = sample_table(table, self.max_rows, self.recipe.seed, rejections, show)
                warnings = table.warnings
            elif self.table_options == TableOptions():
                examples, total = sample_recording(self.file, self.max_rows, rejections, show)
            else:
                raise UsageError("the flags for reading a file are for tables only")
        rejections.summarise()
        shuffled = examples.sorted_by_label if self.shuffle is None else self.shuffle
        if shuffled and self.shuffle is None:
            warnings.append("the rows are sorted by label, so they were shuffled; --no-shuffle keeps them")
        for warning in warnings:
            warn(warning)
        if shuffled:
            examples = examples[np.random.default_rng(self.recipe.seed).permutation(len(examples))]
        facts = {"labelled": total, "rejected": rejections.count, "shuffled": shuffled, "warnings": warnings}
        return examples, facts
