"""The subcommands of `thalweg dead-letters`, and their flags."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import typer
from typer import Option

from thalweg.cli.options import Json, Target, subcommand
from thalweg.cli.terminal import print_json, progress, say, warn
from thalweg.workers.errors import UsageError

app = typer.Typer(
    help="List the records that a pipeline refused, and send them again.",
    epilog="Example: thalweg dead-letters list -c thalweg.toml",
    no_args_is_help=True,
)

_BYTES_SHOWN = 200

Texts = list[str] | None


def _filter(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, rich_help_panel="Filters")


@dataclass(frozen=True)
class Filters:
    reason: Annotated[Texts, _filter("--reason", "REASON", "Such as wrong_type. Repeatable.")] = None
    topic: Annotated[Texts, _filter("--topic", "TOPIC", "The input topic. Repeatable.")] = None
    id: Annotated[Texts, _filter("--id", "ID", "The event's own id. Repeatable.")] = None
    record: Annotated[Texts, _filter("--record", "TOPIC:PARTITION:OFFSET", "One record. Repeatable.")] = None
    since: Annotated[str | None, _filter("--since", "DURATION", "Refused this recently, such as 2h.")] = None


@subcommand(app, "thalweg dead-letters list -c thalweg.toml --reason wrong_type --since 2h", "list")
def list_letters(
    target: Target,
    filters: Filters,
    limit: Annotated[int, Option(min=0, metavar="N", help="Show the newest N. All are counted.")] = 20,
    as_json: Json = False,
) -> None:
    """Count the dead letters by reason, and show the newest."""
    from thalweg.workers.kafka.remote.dead_letters import DeadLetters, summarise

    letters = DeadLetters(*target.load(), **asdict(filters))
    with progress("Reading dead letters") as show:
        result = summarise(letters.chosen(show, warn), limit)
    (print_json if as_json else _print_list)(result)


@subcommand(app, "thalweg dead-letters resend -c thalweg.toml --reason too_many_classes")
def resend(
    target: Target,
    filters: Filters,
    everything: Annotated[bool, Option("--all", help="Use no filter.")] = False,
    again: Annotated[bool, Option("--again", help="Send also those that were resent before.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be sent.")] = False,
    as_json: Json = False,
) -> None:
    """Send refused records to their input topics again, once the cause is put right."""
    if everything == (filters != Filters()):
        raise UsageError("say what to resend: give either --all, or filters such as --reason or --record")
    from thalweg.workers.kafka.remote.dead_letters import DeadLetters
    from thalweg.workers.kafka.remote.resending import SKIPS, Resender

    config, name = target.load()
    letters = DeadLetters(config, name, **asdict(filters))
    resender = Resender(config, name, letters)
    with progress("Reading dead letters") as show:
        resender.choose(letter for letter, _ in letters.chosen(show, warn))
    if not again:
        with progress("Looking for earlier copies") as show:
            resender.drop_those_resent(show)
    sent = resender.send(dry_run)
    if as_json:
        print_json({"sent": sent, "skipped": dict(resender.skipped), "dry_run": dry_run})
    else:
        say(f"{'Would send' if dry_run else 'Sent'}: {sent:,}.")
        for cause, count in resender.skipped.items():
            say(f"Skipped {count:,}: {SKIPS[cause]}.")


def _print_list(result: Mapping[str, Any]) -> None:
    for letter in result["dead_letters"]:
        named = "" if letter["id"] is None else f"  id {letter['id']}"
        say(f"{letter['time']}  {letter['record']}{named}  {letter['reason']}: {letter['message']}")
        if value := letter["value"]:
            cut = letter["truncated"] or len(value) > _BYTES_SHOWN
            say(f"    {value[:_BYTES_SHOWN].decode(errors='backslashreplace')}{' ...' if cut else ''}")
    counts = ", ".join(f"{reason} {count:,}" for reason, count in result["by_reason"].items())
    shown = len(result["dead_letters"])
    say(f"Dead letters: {result['total']:,}" + (f" ({counts}), {shown:,} shown." if counts else "."))
