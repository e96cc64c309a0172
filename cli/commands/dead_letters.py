"""The subcommands of `thalweg dead-letters`, and their flags."""

from typing import Annotated

import typer
from typer import Option

from thalweg.cli import options
from thalweg.cli.terminal import print_json
from thalweg.workers.errors import UsageError

app = typer.Typer(
    help="List the records that a pipeline refused, and send them again.",
    epilog="Example: thalweg dead-letters list -c thalweg.toml",
    no_args_is_help=True,
)

_FILTERS = "Filters"

Reasons = Annotated[
    list[str] | None,
    Option("--reason", metavar="REASON", help="Such as wrong_type. Repeatable.", rich_help_panel=_FILTERS),
]
Topics = Annotated[
    list[str] | None,
    Option("--topic", metavar="TOPIC", help="The input topic. Repeatable.", rich_help_panel=_FILTERS),
]
Ids = Annotated[
    list[str] | None,
    Option("--id", metavar="ID", help="The event's own id. Repeatable.", rich_help_panel=_FILTERS),
]
Records = Annotated[
    list[str] | None,
    Option(
        "--record", metavar="TOPIC:PARTITION:OFFSET", help="One record. Repeatable.", rich_help_panel=_FILTERS
    ),
]
Since = Annotated[
    str | None,
    Option(metavar="DURATION", help="Refused within this time, such as 2h.", rich_help_panel=_FILTERS),
]


@app.command(
    "list", epilog="Example: thalweg dead-letters list -c thalweg.toml --reason wrong_type --since 2h"
)
def list_letters(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    reasons: Reasons = None,
    topics: Topics = None,
    ids: Ids = None,
    records: Records = None,
    since: Since = None,
    limit: Annotated[int, Option(min=0, metavar="N", help="Show the newest N. All are counted.")] = 20,
    as_json: options.Json = False,
) -> None:
    """Count the dead letters by reason, and show the newest."""
    from thalweg.cli import dead_letters

    config, name = options.load_pipeline(config_file, pipeline)
    chosen = dead_letters.read_filter(config, name, reasons, topics, ids, records, since)
    (print_json if as_json else dead_letters.print_list)(dead_letters.newest(config, name, chosen, limit))


@app.command(epilog="Example: thalweg dead-letters resend -c thalweg.toml --reason too_many_classes")
def resend(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    reasons: Reasons = None,
    topics: Topics = None,
    ids: Ids = None,
    records: Records = None,
    since: Since = None,
    everything: Annotated[bool, Option("--all", help="Use no filter.")] = False,
    again: Annotated[bool, Option("--again", help="Send also those that were resent before.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be sent.")] = False,
    as_json: options.Json = False,
) -> None:
    """Send refused records to their input topics again, once the cause is put right."""
    if everything == bool(reasons or topics or ids or records or since is not None):
        raise UsageError("say what to resend: give either --all, or filters such as --reason or --record")
    from thalweg.cli import dead_letters

    config, name = options.load_pipeline(config_file, pipeline)
    chosen = dead_letters.read_filter(config, name, reasons, topics, ids, records, since)
    (print_json if as_json else dead_letters.print_resent)(
        dead_letters.resend(config, name, chosen, again, dry_run)
    )
