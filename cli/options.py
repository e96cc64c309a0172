"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from thalweg.cli.tables import TableOptions
from thalweg.cli.terminal import UsageError
from thalweg.schemas.config import Config
from thalweg.schemas.config_file import load_config, suggest

_FILE = "Reading the file"

File = Annotated[Path, Argument(metavar="FILE", help="A CSV file, plain or gzipped.", show_default=False)]
CONFIG = Option("-c", "--config", metavar="CONFIG", help="A TOML configuration.", show_default=False)
Pipeline = Annotated[
    str | None, Option(metavar="NAME", help="The pipeline, if the configuration has several.")
]
LabelDelay = Annotated[
    int, Option(min=0, metavar="ROWS", help="Give each label this many rows after its features.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

Target = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The label column, or 'none'. Default: the last.", rich_help_panel=_FILE),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.", rich_help_panel=_FILE)
]
Categorical = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Read a column as categories. Repeatable.", rich_help_panel=_FILE),
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="TEXT", help="A further marker of a missing value. Repeatable.", rich_help_panel=_FILE),
]
Separator = Annotated[
    str | None, Option(metavar="CHARACTER", help="What stands between cells.", rich_help_panel=_FILE)
]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark.", rich_help_panel=_FILE)]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a row names the columns.", rich_help_panel=_FILE),
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding.", rich_help_panel=_FILE)]


def table_options(
    target: Target,
    ignore: Ignore,
    categorical: Categorical,
    missing: Missing,
    separator: Separator,
    decimal: Decimal,
    header: Header,
    encoding: Encoding,
) -> TableOptions:
    repeatable = (tuple(ignore or ()), tuple(categorical or ()), tuple(missing or ()))
    return TableOptions(target, *repeatable, separator, decimal, header, encoding)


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
