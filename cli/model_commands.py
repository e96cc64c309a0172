"""The subcommands of `thalweg model`, and their flags."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import print_json, say

app = typer.Typer(
    help="Inspect and steer the models of a live pipeline.",
    epilog="Example: thalweg model show -c thalweg.toml",
    no_args_is_help=True,
)

ConfigFile = Annotated[Path, options.CONFIG]
Key = Annotated[str | None, Option(metavar="K", help="The model's key, with key_field.")]
Name = Annotated[str, Argument(metavar="NAME", help="The checkpoint.", show_default=False)]
Timeout = Annotated[float, Option(min=0, metavar="SECONDS", help="How long to wait for the workers.")]


@app.command(epilog="Example: thalweg model show -c thalweg.toml --key JFK")
def show(
    config_file: ConfigFile, pipeline: options.Pipeline = None, key: Key = None, as_json: options.Json = False
) -> None:
    """Show scores, counters, checkpoints and recent commands, as of the latest snapshot."""
    from thalweg.cli.model import describe, print_description

    found = describe(*options.load_pipeline(config_file, pipeline), key)
    (print_json if as_json else print_description)(found)


@app.command(epilog="Example: thalweg model export -c thalweg.toml --format graphviz | dot -Tsvg > tree.svg")
def export(
    config_file: ConfigFile,
    pipeline: options.Pipeline = None,
    key: Key = None,
    form: Annotated[
        Literal["text", "json", "graphviz"], Option("--format", help="How to write it.")
    ] = "text",
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write a model's tree, as of the latest snapshot."""
    from thalweg.cli.model import export_tree

    if out is not None:
        check_destination(out, "--out")
    text = export_tree(*options.load_pipeline(config_file, pipeline), key, "json" if as_json else form)
    if out is None:
        sys.stdout.write(text)
        return
    with replacing(out) as file:
        file.write(text.encode())


@app.command(epilog="Example: thalweg model freeze -c thalweg.toml")
def freeze(
    config_file: ConfigFile,
    pipeline: options.Pipeline = None,
    timeout: Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Stop learning. Predictions, scores and drift events go on."""
    _steer(config_file, pipeline, "freeze", None, timeout, as_json)


@app.command(epilog="Example: thalweg model resume -c thalweg.toml")
def resume(
    config_file: ConfigFile,
    pipeline: options.Pipeline = None,
    timeout: Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Learn again, from the labels that come from now on."""
    _steer(config_file, pipeline, "resume", None, timeout, as_json)


@app.command(epilog="Example: thalweg model checkpoint monday -c thalweg.toml")
def checkpoint(
    name: Name,
    config_file: ConfigFile,
    pipeline: options.Pipeline = None,
    delete: Annotated[bool, Option("--delete", help="Delete the checkpoint instead.")] = False,
    timeout: Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Keep the models as they are now under a name, to roll back to."""
    _steer(config_file, pipeline, "delete-checkpoint" if delete else "checkpoint", name, timeout, as_json)


@app.command(epilog="Example: thalweg model rollback monday -c thalweg.toml")
def rollback(
    name: Name,
    config_file: ConfigFile,
    pipeline: options.Pipeline = None,
    timeout: Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Return every model to a checkpoint. Offsets, waiting rows and scores stay as they are."""
    _steer(config_file, pipeline, "rollback", name, timeout, as_json)


def _steer(
    config_file: Path, pipeline: str | None, command: str, name: str | None, timeout: float, as_json: bool
) -> None:
    from thalweg.cli.model import steer

    result = steer(*options.load_pipeline(config_file, pipeline), command, name, timeout)
    if as_json:
        print_json(result)
    else:
        say(f"{result['pipeline']}: {' '.join(filter(None, (command, name)))} applied at {result['time']}")
