"""The flags that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from thalweg.schemas.config.file import load_config
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import TableOptions
from thalweg.workers.tables.terms import DateOrder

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
    int, Option(min=0, metavar="ROWS", help="Give each label this many rows after its features.")
]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Write a report with plots, as one page.")]
Timeout = Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for the workers.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def _flag(kind: Any, text: str, metavar: str | None = None, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=text, rich_help_panel=_FILE)]


# By the fields of `TableOptions`.
_FILE_FLAGS = {
    "target": _flag(str, "The label column, or 'none'. Default: the last.", "COLUMN"),
    "ignore": _flag(list[str], "Leave a column out. Repeatable.", "COLUMN"),
    "categorical": _flag(list[str], "Read a column as categories. Repeatable.", "COLUMN"),
    "time": _flag(str, "The rows' time, or 'none'. Default: the first column of dates.", "COLUMN"),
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
    names = only or tuple(_FILE_FLAGS)

    def add_flags(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {name: value for name in names if (value := arguments.pop(name)) is not None}
            fields: Any = {
                name: tuple(value) if type(value) is list else value for name, value in given.items()
            }
            command(**arguments, reading=TableOptions(**fields))

        parameters = [item for item in signature(command).parameters.values() if item.name != "reading"]
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_FILE_FLAGS[name])
            for name in names
        ]
        with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {item.name: item.annotation for item in parameters}
        return with_flags

    return add_flags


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
