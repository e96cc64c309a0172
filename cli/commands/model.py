"""The subcommands of `thalweg model`, and their flags."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import print_json, print_utf8, say, warn
from thalweg.schemas.config.kinds import SPEND
from thalweg.workers.errors import UsageError

app = typer.Typer(
    help="Inspect and steer the models of a live pipeline.",
    epilog="Example: thalweg model show -c thalweg.toml",
    no_args_is_help=True,
)

Key = Annotated[str | None, Option(metavar="K", help="The model's key, with key_field.")]
Name = Annotated[str, Argument(metavar="NAME", help="The checkpoint.", show_default=False)]


@app.command(epilog="Example: thalweg model show -c thalweg.toml --key JFK")
def show(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    key: Key = None,
    as_json: options.Json = False,
) -> None:
    """Show scores, challengers, counters, checkpoints and recent commands, as of the latest snapshot."""
    from thalweg.cli.reports import budget_summary, model_summary
    from thalweg.workers.kafka.remote import budget, models

    config, name = options.load_pipeline(config_file, pipeline)
    source, view = (
        (budget, budget_summary) if config.pipelines[name].kind is SPEND else (models, model_summary)
    )
    (print_json if as_json else view.print_description)(source.describe(config, name, key))


@app.command(epilog="Example: thalweg model export -c thalweg.toml --format graphviz | dot -Tsvg > tree.svg")
def export(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    key: Key = None,
    form: Annotated[
        Literal["text", "json", "graphviz"], Option("--format", help="How to write it.")
    ] = "text",
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write a model's tree, as of the latest snapshot."""
    from thalweg.workers.kafka.remote.models import export_tree

    if out is not None:
        check_destination(out, "--out")
        if out.exists() and config_file.exists() and out.samefile(config_file):
            raise UsageError(f"--out {out} would overwrite the configuration: give another name")
    text = export_tree(*options.load_pipeline(config_file, pipeline), key, "json" if as_json else form)
    if out is None:
        print_utf8(text)
        return
    with replacing(out) as file:
        file.write(text.encode())


@app.command(epilog="Example: thalweg model freeze -c thalweg.toml")
def freeze(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Stop learning. Predictions, scores and drift events go on."""
    _steer(config_file, pipeline, "freeze", None, timeout, as_json)


@app.command(epilog="Example: thalweg model resume -c thalweg.toml")
def resume(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Learn again, from the labels that come from now on."""
    _steer(config_file, pipeline, "resume", None, timeout, as_json)


@app.command(epilog="Example: thalweg model checkpoint monday -c thalweg.toml")
def checkpoint(
    name: Name,
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    delete: Annotated[bool, Option("--delete", help="Delete the checkpoint instead.")] = False,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Keep the models as they are now under a name, to roll back to."""
    _steer(config_file, pipeline, "delete-checkpoint" if delete else "checkpoint", name, timeout, as_json)


@app.command(epilog="Example: thalweg model shadow flights.artifact -c thalweg.toml")
def shadow(
    config_file: options.ConfigFile,
    file: Annotated[
        Path | None, Argument(metavar="ARTIFACT", help="A file from `thalweg train`.", show_default=False)
    ] = None,
    pipeline: options.Pipeline = None,
    stop: Annotated[bool, Option("--stop", help="Drop the model that is in shadow instead.")] = False,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Run a trained artifact beside the serving model, and score both on the same labels."""
    if stop == (file is not None):
        raise UsageError("give either an artifact file or --stop")
    if file is None:
        _steer(config_file, pipeline, "drop-shadow", None, timeout, as_json)
        return
    from thalweg.workers.kafka.remote.steering import start_shadow

    _print_outcome(start_shadow(*options.load_pipeline(config_file, pipeline), file, timeout), as_json)


@app.command(epilog="Example: thalweg model promote small -c thalweg.toml")
def promote(
    config_file: options.ConfigFile,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A challenger. Default: the artifact in shadow.")
    ] = None,
    pipeline: options.Pipeline = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Let a challenger, or the artifact in shadow, serve. `rollback` undoes it."""
    _steer(config_file, pipeline, "promote", name, timeout, as_json)


@app.command(epilog="Example: thalweg model rollback monday -c thalweg.toml")
def rollback(
    config_file: options.ConfigFile,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="The checkpoint. Default: before the last promotion.")
    ] = None,
    pipeline: options.Pipeline = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Return every model to a checkpoint. Offsets, waiting rows and scores stay as they are."""
    _steer(config_file, pipeline, "rollback", name, timeout, as_json)


def _steer(
    config_file: Path, pipeline: str | None, command: str, name: str | None, timeout: float, as_json: bool
) -> None:
    from thalweg.workers.kafka.remote.steering import steer

    _print_outcome(steer(*options.load_pipeline(config_file, pipeline), command, name, timeout), as_json)


def _print_outcome(result: dict[str, Any], as_json: bool) -> None:
    for warning in result.get("warnings", ()):
        warn(warning)
    if as_json:
        print_json(result)
    else:
        command = " ".join(filter(None, (result["command"], result["name"])))
        say(f"{result['pipeline']}: {command} applied at {result['time']}")
