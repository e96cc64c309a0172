"""The training commands and their flags. Each imports what it runs, so that `--help` stays quick."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import HTML_MAGIC, check_destination, replacing
from thalweg.cli.terminal import print_json, progress, reporting, say, warn
from thalweg.schemas import training
from thalweg.schemas.config.file import load_config
from thalweg.schemas.training import Device, Embedding, Recipe, Selection
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.label_delay import read_label_delay
from thalweg.workers.tables import TableOptions

app = typer.Typer()
job_app = typer.Typer(
    help="Ask the training service for a job, and see its jobs.",
    epilog="Example: thalweg job start -c thalweg.toml",
    no_args_is_help=True,
)
app.add_typer(job_app, name="job")

_USUAL = Recipe()
_student_option = partial(Option, rich_help_panel="Teacher and student")


@app.command(epilog="Example: thalweg train flights.csv --embedding auto --out flights.artifact")
@options.file_flags()
def train(
    file: Annotated[Path, Argument(metavar="FILE_OR_RECORDING", help="A table, or a recording.")],
    out: Annotated[Path, Option(metavar="ARTIFACT", help="The file to write.", show_default=False)],
    embedding: Annotated[
        Embedding | None, Option(help="What to fit. Default: auto, or raw for a student.", show_default=False)
    ] = None,
    dimension: Annotated[
        int, Option(min=1, max=training.MAX_DIMENSION, metavar="D", help="The embedding's size.")
    ] = _USUAL.dimension,
    student_width: Annotated[
        int | None,
        _student_option(
            min=1,
            max=training.MAX_STUDENT_WIDTH,
            metavar="W",
            help="Train a teacher, and write a student of W hidden units.",
        ),
    ] = None,
    teacher_width: Annotated[
        int, _student_option(min=1, max=training.MAX_TEACHER_WIDTH, metavar="M", help="Its hidden units.")
    ] = _USUAL.teacher_width,
    selection: Annotated[
        Selection, _student_option(help="How the teacher's neurons are picked.")
    ] = _USUAL.selection,
    privileged: Annotated[
        list[str] | None,
        _student_option(metavar="COLUMN", help="A column that only the teacher sees. Repeatable."),
    ] = None,
    label_delay: options.LabelDelay = "0",
    device: Annotated[Device, Option(help="Where torch runs.")] = _USUAL.device,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="S", help="The random seed.")] = _USUAL.seed,
    max_rows: Annotated[
        int, Option(min=training.MIN_ROWS, max=training.MAX_ROWS, metavar="N", help="Sample at most N rows.")
    ] = training.USUAL_ROWS,
    shuffle: Annotated[
        bool | None,
        Option("--shuffle/--no-shuffle", help="Split at random, not by time. Default: if sorted by label."),
    ] = None,
    report: options.Report = None,
    as_json: options.Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Fit an embedding to go in front of a tree, or a teacher and its student, and write an artifact."""
    from thalweg.cli.reports.training_summary import print_summary
    from thalweg.models.core.state import StateError
    from thalweg.workers.training.fitting.job import run_job
    from thalweg.workers.training.fitting.requirements import check_recipe
    from thalweg.workers.training.rows.sampling import read_sample
    from thalweg.workers.training.terms import TrainingError

    rows_late, reading = read_label_delay(label_delay, reading)
    if rows_late > training.MAX_ROWS:
        raise UsageError(f"--label-delay is {rows_late:,} rows, and the limit is {training.MAX_ROWS:,}")
    try:
        recipe = Recipe(
            embedding=embedding,
            dimension=dimension,
            student_width=student_width,
            teacher_width=teacher_width,
            selection=selection,
            privileged=tuple(privileged or ()),
            label_delay=rows_late,
            device=device,
            seed=seed,
        )
    except ValueError as error:
        raise UsageError(f"{error} (see --student-width and --teacher-width)") from None
    _check_outputs(out, report)
    check_recipe(recipe)
    try:
        with reporting("Reading") as reporter:
            examples, facts = read_sample(file, reading, max_rows, shuffle, seed, reporter)
        with progress("Training") as show:
            show(0, "loading kernels; the first run compiles them")
            result = run_job(examples, recipe, show)
    except (StateError, TrainingError) as error:
        raise UsageError(f"{file}: {error}") from None
    for warning in result.warnings:
        warn(warning)
    summary = result.summary() | facts | {"warnings": facts["warnings"] + result.warnings}
    with replacing(out) as written:
        written.write(result.artifact.to_bytes())
    if report is not None:
        from thalweg.cli.reports.training_page import render_report

        with replacing(report) as written:
            written.write(render_report(result, summary, file.name))
    (print_json if as_json else print_summary)(summary)


def _check_outputs(out: Path, report: Path | None) -> None:
    from thalweg.models.embeddings.artifact import starts_like_artifact

    check_destination(out, "--out")
    if out.exists():
        with out.open("rb") as file:
            if (start := file.read(64)) and not starts_like_artifact(start):
                raise UsageError(f"--out {out} would overwrite what is no artifact: give another name")
    if report is not None:
        check_destination(report, "--report", HTML_MAGIC)
        if report.resolve() == out.resolve():
            raise UsageError("--out and --report name the same file: give each its own")
    for path in filter(None, (out, report)):
        if not os.access(path.parent, os.W_OK):
            raise UsageError(f"the folder of {path} cannot be written: give another")


@app.command(epilog="Example: thalweg trainer -c thalweg.toml")
def trainer(
    config_file: options.ConfigFile,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="P", help="Serve /metrics and /healthz on this port.")
    ] = None,
    metrics_host: Annotated[str, Option(metavar="H", help="The address to serve them on.")] = "127.0.0.1",
) -> None:
    """Train on the latest rows of every pipeline that has a training section, until SIGTERM or Ctrl-C."""
    config = load_config(config_file)
    from thalweg.workers.training.service.trainer import run_trainer

    run_trainer(config, None if metrics_port is None else (metrics_host, metrics_port))


@job_app.command(epilog="Example: thalweg job start -c thalweg.toml --wait 600")
def start(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    wait: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Wait this long for the job to end.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Ask for a job on the trainer's whole sample. Its artifact goes to the workers, in shadow."""
    from thalweg.cli.reports.training_summary import describe_job
    from thalweg.workers.training.service.client import start_job

    job = start_job(*options.load_pipeline(config_file, pipeline), wait)
    if wait is not None and job["state"] not in ("done", "failed"):
        fate = "stays queued. Is a trainer running?" if job["state"] == "queued" else "goes on"
        warn(f"the job did not end within {wait:g} s, and {fate}")
    if as_json:
        print_json(job)
    else:
        say(describe_job(job))
    if wait is not None and job["state"] != "done":
        raise typer.Exit(1)


@job_app.command("list", epilog="Example: thalweg job list -c thalweg.toml")
def list_(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    as_json: options.Json = False,
) -> None:
    """Show the jobs that the jobs topic still holds, the oldest first."""
    from thalweg.cli.reports.training_summary import describe_job
    from thalweg.workers.training.service.client import list_jobs

    jobs = list_jobs(*options.load_pipeline(config_file, pipeline))
    if as_json:
        print_json({"jobs": jobs})
    else:
        for line in [describe_job(job) for job in jobs] or ["There are no jobs."]:
            say(line)
