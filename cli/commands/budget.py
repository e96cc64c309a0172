"""The subcommands of `thalweg budget`, and their flags."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from thalweg.cli.options import Json, Reply, Target, subcommand
from thalweg.cli.terminal import print_json, print_outcome

app = typer.Typer(
    help="Inspect and steer the money and the arms of a live pipeline.",
    epilog="Example: thalweg budget show -c thalweg.toml",
    no_args_is_help=True,
)

Key = Annotated[str | None, Option(metavar="K", help="The budget's key, with key_field.")]
ArmKey = Annotated[str | None, Option("--key", metavar="K", help="For this key alone. Default: for all.")]
Arm = Annotated[str, Argument(metavar="ARM", help="The arm's name.", show_default=False)]


@subcommand(app, "thalweg budget show -c thalweg.toml --key acme")
def show(target: Target, key: Key = None, as_json: Json = False) -> None:
    """Show money, arms, counters and recent commands, as of the latest snapshot."""
    from thalweg.cli.reports.budget_summary import print_description
    from thalweg.workers.kafka.remote.budget import describe

    (print_json if as_json else print_description)(describe(*target.load(), key))


@subcommand(app, "thalweg budget top-up 250 -c thalweg.toml --id invoice-17")
def top_up(
    amount: Annotated[str, Argument(metavar="AMOUNT", help="What to add.", show_default=False)],
    target: Target,
    key: Key = None,
    top_up_id: Annotated[
        str | None, Option("--id", metavar="ID", help="Makes a retry safe: a repeated id is refused.")
    ] = None,
    *,
    reply: Reply,
) -> None:
    """Add to a budget, until its next renewal."""
    _steer(target, reply, command="top-up", key=key, amount=amount, id=top_up_id)


@subcommand(app, "thalweg budget add-arm carousel --max-cost 1.5 -c thalweg.toml")
def add_arm(
    arm: Arm,
    target: Target,
    max_cost: Annotated[str, Option(metavar="AMOUNT", help="The most that a pull can cost.")],
    min_cost: Annotated[str, Option(metavar="AMOUNT", help="The least that it can cost.")] = "0",
    min_reward: Annotated[float, Option(metavar="R", help="The least that a pull can give.")] = 0,
    max_reward: Annotated[float, Option(metavar="R", help="The most that it can give.")] = 1,
    key: ArmKey = None,
    *,
    reply: Reply,
) -> None:
    """Add an arm, or give one other ranges."""
    ranges = {"min_cost": min_cost, "max_cost": max_cost, "min_reward": min_reward, "max_reward": max_reward}
    _steer(target, reply, command="add-arm", key=key, arm=arm, **ranges)


@subcommand(app, "thalweg budget retire-arm video -c thalweg.toml")
def retire_arm(arm: Arm, target: Target, key: ArmKey = None, *, reply: Reply) -> None:
    """Stop pulling an arm, and forget it. Its open decisions still settle."""
    _steer(target, reply, command="retire-arm", key=key, arm=arm)


@subcommand(app, "thalweg budget pause-arm video -c thalweg.toml")
def pause_arm(arm: Arm, target: Target, key: ArmKey = None, *, reply: Reply) -> None:
    """Stop pulling an arm for now. It keeps what it has learned, and its open decisions still settle."""
    _steer(target, reply, command="pause-arm", key=key, arm=arm)


@subcommand(app, "thalweg budget resume-arm video -c thalweg.toml")
def resume_arm(arm: Arm, target: Target, key: ArmKey = None, *, reply: Reply) -> None:
    """Let a paused arm be pulled again."""
    _steer(target, reply, command="resume-arm", key=key, arm=arm)


def _steer(target: Target, reply: Reply, **fields: Any) -> None:
    from thalweg.workers.kafka.remote.budget import steer

    print_outcome(steer(*target.load(), fields, reply.timeout), reply.as_json)
