"""The commands and their flags. Each imports what it runs, so that `--help` stays quick."""

import io
import logging
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from thalweg.cli.commands import (
    backup,
    budget,
    check,
    dead_letters,
    demo,
    init,
    model,
    produce,
    record,
    replay,
    simulate,
    training,
)
from thalweg.cli.options import ConfigFile, subcommand
from thalweg.cli.terminal import say, warn
from thalweg.schemas.config.file import ConfigError, load_config
from thalweg.workers.errors import SetupError, UsageError, WorkerError
from thalweg.workers.tables import TableError

app = typer.Typer(
    help="Learn and decide on Kafka streams whose labels come late and whose world drifts.",
    epilog="Example: thalweg demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"thalweg {version('thalweg')}")
        raise typer.Exit


@app.callback()
def _global_flags(
    _: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


subcommand(app, "thalweg demo --show budget")(demo.demo)


@subcommand(app, "thalweg worker -c thalweg.toml")
def worker(
    config_file: ConfigFile,
    metrics_port: Annotated[
        int | None,
        Option(min=1, max=65535, metavar="P", help="Serve /metrics, /healthz and /readyz on this port."),
    ] = None,
    metrics_host: Annotated[str, Option(metavar="H", help="The address to serve them on.")] = "127.0.0.1",
    data_dir: Annotated[
        Path | None, Option(metavar="D", help="A folder for Faust's scratch files. All state is in Kafka.")
    ] = None,
) -> None:
    """Run every pipeline of a configuration until SIGTERM or Ctrl-C. Start more workers to scale out."""
    config = load_config(config_file)
    if data_dir is not None:
        data_dir.mkdir(parents=True, exist_ok=True)
    from thalweg.workers.kafka.worker import run_worker

    run_worker(config, data_dir, None if metrics_port is None else (metrics_host, metrics_port))


subcommand(app, "thalweg init flights.csv --target late > thalweg.toml")(init.init)
subcommand(app, "thalweg produce flights.csv -c thalweg.toml --label-delay 500")(produce.produce)
app.command(epilog=replay.EPILOG)(replay.replay)
subcommand(app, "thalweg record -c thalweg.toml --out flights.recording")(record.record)
subcommand(app, "thalweg backup -c thalweg.toml --out monday.backup")(backup.backup)
subcommand(app, "thalweg restore monday.backup -c thalweg.toml")(backup.restore)
subcommand(app, "thalweg simulate arms.csv --budget 1000 --policy bts")(simulate.simulate)
app.add_typer(training.app)
subcommand(app, "thalweg check -c thalweg.toml")(check.check)
app.add_typer(dead_letters.app, name="dead-letters")
app.add_typer(model.app, name="model")
app.add_typer(budget.app, name="budget")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    # The clients' own complaints would bury the one message that names the cause.
    logging.getLogger("librdkafka").addHandler(logging.NullHandler())
    try:
        app(prog_name="thalweg")
    except (UsageError, ConfigError, TableError, SetupError) as error:
        warn(str(error))
        sys.exit(2)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)
    except WorkerError as error:
        warn(str(error))
        sys.exit(1)
