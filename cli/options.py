"""The flags that several commands share."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from thalweg.models.core.values.dates import DateOrder
from thalweg.schemas.config.file import load_config
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import TableOptions

_FILE = "Reading the file"

TABLE_HELP = "CSV, JSON Lines, Parquet, ARFF or xlsx; gzip or zstd; - for standard input."
File = Annotated[Path, Argument(metavar="FILE", help=TABLE_HELP, show_default=False)]
ConfigFile = Annotated[
    Path, Option("-c", "--config", metavar="CONFIG", help="A TOML configuration.", show_default=False)
]
Pipeline = Annotated[
    str | None, Option(metavar="NAME", help="The pipeline, if the configuration has several.")
]
LabelDelay = Annotated[
    str, Option(metavar="ROWS|DURATION", help="Give each label so long after its row, such as 500 or 7d.")
]
Segments = Annotated[
    list[str] | None, Option("--segment", metavar="COLUMN", help="Also score by its values. Repeatable.")
]
Entities = Annotated[
    list[str] | None,
    Option("--entity", metavar="COLUMN", help="Derive windows for each value, such as a card. Repeatable."),
]
Positive = Annotated[
    str | None, Option(metavar="LABEL", help="The class that AUC refers to. Default: the rarer of two.")
]
FeatureNames = Annotated[
    str | None, Option(metavar="A,B,…", help="The stream's names for your model's features, in its order.")
]
ClassNames = Annotated[
    str | None, Option(metavar="A,B,…", help="The labels of your model's classes, in its order.")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a report with plots, as one page.")]
Timeout = Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for the workers.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@dataclass(frozen=True)
class Target:
    """The flags that name a live pipeline."""

    config_file: ConfigFile
    pipeline: Pipeline = None

    def load(self) -> tuple[Config, str]:
        return load_pipeline(self.config_file, self.pipeline)


@dataclass(frozen=True)
class Reply:
    """The flags that say how long to wait for a command's outcome, and how to print it."""

    timeout: Timeout = 60
    as_json: Json = False


def _flag(kind: Any, text: str, metavar: str | None = None, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=text, rich_help_panel=_FILE)]


# By the fields of `TableOptions`.
_FILE_FLAGS = {
    "target": _flag(str, "The label column, or 'none'. Default: the last.", "COLUMN"),
    "ignore": _flag(list[str], "Leave a column out. Repeatable.", "COLUMN"),
    "categorical": _flag(list[str], "Read a column as categories. Repeatable.", "COLUMN"),
    "time": _flag(str, "The rows' time, or 'none'. Default: the first column of dates.", "COLUMN"),
    "label_time": _flag(str, "When each label became known; empty means never.", "COLUMN"),
    "id": _flag(str, "The rows' ids. Default: their numbers.", "COLUMN"),
    "key": _flag(str, "The rows' keys, each of which has a model of its own.", "COLUMN"),
    "missing": _flag(list[str], "A further marker of a missing value. Repeatable.", "TEXT"),
    "separator": _flag(str, "What stands between cells.", "CHARACTER"),
    "decimal": _flag(Literal[".", ","], "The decimal mark."),
    "date_order": _flag(DateOrder, "Whether 01/02/2024 has its day or its month first."),
    "header": _flag(bool, "Whether a row names the columns.", None, "--header/--no-header"),
    "encoding": _flag(str, "The text encoding.", "NAME"),
    "sheet": _flag(str, "The sheet of a workbook.", "NAME"),
}
Command = Callable[..., None]


def file_flags(*only: str) -> Callable[[Command], Command]:
    """Give a command the flags for reading a file, or `only` some, as its parameter `reading`."""
    flags = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_FILE_FLAGS[name])
        for name in only or _FILE_FLAGS
    ]
    return lambda command: _with_group(command, "reading", flags, _table_options)


def _table_options(**flags: Any) -> TableOptions:
    given = {name: value for name, value in flags.items() if value is not None}
    fields: Any = {name: tuple(value) if type(value) is list else value for name, value in given.items()}
    return TableOptions(**fields)


def subcommand(app: Typer, example: str, name: str | None = None) -> Callable[[Command], Command]:
    """Add a command to `app`. A parameter whose type is a dataclass stands for a flag for each field."""

    def add(command: Command) -> Command:
        for item in signature(command).parameters.values():
            if is_dataclass(group := item.annotation) and isinstance(group, type):
                command = _with_group(command, item.name, list(signature(group).parameters.values()), group)
        return app.command(name, epilog=f"Example: {example}")(command)

    return add


def _with_group(command: Command, name: str, flags: list[Parameter], build: Callable[..., object]) -> Command:
    """Show Typer `flags` in place of the parameter `name`, whose value `build` makes from them."""

    @wraps(command)
    def with_flags(**arguments: Any) -> None:
        group = build(**{flag.name: arguments.pop(flag.name) for flag in flags})
        command(**arguments, **{name: group})

    parameters = [
        flag.replace(kind=Parameter.KEYWORD_ONLY)
        for item in signature(command).parameters.values()
        for flag in (flags if item.name == name else [item])
    ]
    with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {item.name: item.annotation for item in parameters}
    return with_flags


def choose_pipeline(config: Config, name: str | None) -> str:
    if name is None and len(config.pipelines) == 1:
        return next(iter(config.pipelines))
    if name is None:
        raise UsageError(
            f"the configuration has several pipelines: give --pipeline {'|'.join(config.pipelines)}"
        )
    if name not in config.pipelines:
        raise UsageError(f"the configuration has no pipeline {name!r}: {suggest(name, config.pipelines)}")
    return name


def load_pipeline(config_file: Path, name: str | None) -> tuple[Config, str]:
    config = load_config(config_file)
    return config, choose_pipeline(config, name)


def read_names(given: str | None) -> list[str]:
    """A name with a comma goes in double quotes, as in a CSV file."""
    return next(csv.reader([" ".join((given or "").splitlines())], skipinitialspace=True))
