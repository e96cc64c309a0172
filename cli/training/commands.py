"""The training commands and their flags. Each imports what it runs, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.terminal import print_json, say
from thalweg.schemas import training
from thalweg.schemas.config.file import load_config
from thalweg.schemas.training import Device, Embedding, Recipe, Selection
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import TableOptions

app = typer.Typer()
job_app = typer.Typer(
    help="Ask the training service for a job, and see its jobs.",
    epilog="Example: thalweg job start -c thalweg.toml",
    no_args_is_help=True,
)
app.add_typer(job_app, name="job")

_USUAL = Recipe()
_STUDENT = "Teacher and student"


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
        Option(
            min=1,
            max=training.MAX_STUDENT_WIDTH,
            metavar="W",
            help="Train a teacher, and write a student of W hidden units.",
            rich_help_panel=_STUDENT,
        ),
    ] = None,
    teacher_width: Annotated[
        int,
        Option(
            min=1,
            max=training.MAX_TEACHER_WIDTH,
            metavar="M",
            help="Its hidden units.",
            rich_help_panel=_STUDENT,
        ),
    ] = _USUAL.teacher_width,
    selection: Annotated[
        Selection, Option(help="How the teacher's neurons are picked.", rich_help_panel=_STUDENT)
    ] = _USUAL.selection,
    privileged: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column that only the teacher sees. Repeatable.",
            rich_help_panel=_STUDENT,
        ),
    ] = None,
    label_delay: Annotated[
        int,
        Option(min=0, max=training.MAX_ROWS, metavar="ROWS", help="Choose for labels that come this late."),
    ] = _USUAL.label_delay,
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
    from thalweg.cli.training.summary import print_summary
    from thalweg.cli.training.train import Request

    try:
        recipe = Recipe(
            embedding=embedding,
            dimension=dimension,
            student_width=student_width,
            teacher_width=teacher_width,
            selection=selection,
            privileged=tuple(privileged or ()),
            label_delay=label_delay,
            device=device,
            seed=seed,
        )
    except ValueError as error:
        raise UsageError(f"{error} (see --student-width and --teacher-width)") from None
    summary = Request(file, recipe, reading, max_rows, shuffle, out, report).run()
    (print_json if as_json else print_summary)(summary)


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
    from thalweg.workers.training.service import run_trainer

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
    from thalweg.cli.training.jobs import describe_job, start_job

    job = start_job(*options.load_pipeline(config_file, pipeline), wait)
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
    from thalweg.cli.training.jobs import describe_job, list_jobs

    jobs = list_jobs(*options.load_pipeline(config_file, pipeline))
    if as_json:
        print_json({"jobs": jobs})
    else:
        for line in [describe_job(job) for job in jobs] or ["There are no jobs."]:
            say(line)
