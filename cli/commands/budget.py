"""The subcommands of `thalweg budget`, and their flags."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from thalweg.cli import options
from thalweg.cli.terminal import print_json, say

app = typer.Typer(
    help="Inspect and steer the money and the arms of a live pipeline.",
    epilog="Example: thalweg budget show -c thalweg.toml",
    no_args_is_help=True,
)

Key = Annotated[str | None, Option(metavar="K", help="The budget's key, with key_field.")]
ArmKey = Annotated[str | None, Option("--key", metavar="K", help="For this key alone. Default: for all.")]
Arm = Annotated[str, Argument(metavar="ARM", help="The arm's name.", show_default=False)]


@app.command(epilog="Example: thalweg budget show -c thalweg.toml --key acme")
def show(
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    key: Key = None,
    as_json: options.Json = False,
) -> None:
    """Show money, arms, counters and recent commands, as of the latest snapshot."""
    from thalweg.cli.reports.budget_summary import print_description
    from thalweg.workers.kafka.remote.budget import describe

    (print_json if as_json else print_description)(
        describe(*options.load_pipeline(config_file, pipeline), key)
    )


@app.command(epilog="Example: thalweg budget top-up 250 -c thalweg.toml --id invoice-17")
def top_up(
    amount: Annotated[str, Argument(metavar="AMOUNT", help="What to add.", show_default=False)],
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    key: Key = None,
    top_up_id: Annotated[
        str | None, Option("--id", metavar="ID", help="Makes a retry safe: a repeated id is refused.")
    ] = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Add to a budget, until its next renewal."""
    _steer(config_file, pipeline, timeout, as_json, command="top-up", key=key, amount=amount, id=top_up_id)


@app.command(epilog="Example: thalweg budget add-arm carousel --max-cost 1.5 -c thalweg.toml")
def add_arm(
    arm: Arm,
    config_file: options.ConfigFile,
    max_cost: Annotated[str, Option(metavar="AMOUNT", help="The most that a pull can cost.")],
    min_cost: Annotated[str, Option(metavar="AMOUNT", help="The least that it can cost.")] = "0",
    min_reward: Annotated[float, Option(metavar="R", help="The least that a pull can give.")] = 0,
    max_reward: Annotated[float, Option(metavar="R", help="The most that it can give.")] = 1,
    pipeline: options.Pipeline = None,
    key: ArmKey = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Add an arm, or give one other ranges, with which it starts afresh."""
    ranges = {"min_cost": min_cost, "max_cost": max_cost, "min_reward": min_reward, "max_reward": max_reward}
    _steer(config_file, pipeline, timeout, as_json, command="add-arm", key=key, arm=arm, **ranges)


@app.command(epilog="Example: thalweg budget retire-arm video -c thalweg.toml")
def retire_arm(
    arm: Arm,
    config_file: options.ConfigFile,
    pipeline: options.Pipeline = None,
    key: ArmKey = None,
    timeout: options.Timeout = 60,
    as_json: options.Json = False,
) -> None:
    """Stop pulling an arm, and forget it. Its open decisions still settle."""
    _steer(config_file, pipeline, timeout, as_json, command="retire-arm", key=key, arm=arm)


def _steer(config_file: Path, pipeline: str | None, timeout: float, as_json: bool, **fields: Any) -> None:
    from thalweg.workers.kafka.remote.budget import steer

    result = steer(*options.load_pipeline(config_file, pipeline), fields, timeout)
    if as_json:
        print_json(result)
    else:
        say(f"{result['pipeline']}: {result['command']} {result['name']} applied at {result['time']}")
