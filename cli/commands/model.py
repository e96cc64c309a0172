"""The subcommands of `thalweg model`, and their flags."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from thalweg.cli.options import ClassNames, FeatureNames, Json, Reply, Target, read_names, subcommand
from thalweg.cli.output_file import check_destination, replacing
from thalweg.cli.terminal import print_json, print_outcome, print_utf8, say, say_some
from thalweg.schemas.config.kinds import SPEND
from thalweg.schemas.events import Forgetting
from thalweg.workers.errors import UsageError

app = typer.Typer(
    help="Inspect and steer the models of a live pipeline.",
    epilog="Example: thalweg model show -c thalweg.toml",
    no_args_is_help=True,
)

Key = Annotated[str | None, Option(metavar="K", help="The model's key, with key_field.")]
Name = Annotated[str, Argument(metavar="NAME", help="The checkpoint.", show_default=False)]

_NAMES_LISTED = 20


@subcommand(app, "thalweg model show -c thalweg.toml --key JFK")
def show(target: Target, key: Key = None, as_json: Json = False) -> None:
    """Show scores, challengers, counters, checkpoints and recent commands, as of the latest snapshot."""
    from thalweg.cli.reports import budget_summary, model_summary
    from thalweg.workers.kafka.remote import budget, models

    config, name = target.load()
    source, view = (
        (budget, budget_summary) if config.pipelines[name].kind is SPEND else (models, model_summary)
    )
    (print_json if as_json else view.print_description)(source.describe(config, name, key))


@subcommand(app, "thalweg model export -c thalweg.toml --format graphviz | dot -Tsvg > tree.svg")
def export(
    target: Target,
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
        if out.exists() and target.config_file.exists() and out.samefile(target.config_file):
            raise UsageError(f"--out {out} would overwrite the configuration: give another name")
    text = export_tree(*target.load(), key, "json" if as_json else form)
    if out is None:
        print_utf8(text)
        return
    with replacing(out) as file:
        file.write(text.encode())


@subcommand(app, "thalweg model freeze -c thalweg.toml")
def freeze(target: Target, reply: Reply) -> None:
    """Stop learning. Predictions, scores and drift events go on."""
    _steer(target, reply, "freeze")


@subcommand(app, "thalweg model resume -c thalweg.toml")
def resume(target: Target, reply: Reply) -> None:
    """Learn again, from the labels that come from now on."""
    _steer(target, reply, "resume")


@subcommand(app, "thalweg model checkpoint monday -c thalweg.toml")
def checkpoint(
    name: Name,
    target: Target,
    delete: Annotated[bool, Option("--delete", help="Delete the checkpoint instead.")] = False,
    *,
    reply: Reply,
) -> None:
    """Keep the models as they are now under a name, to roll back to."""
    _steer(target, reply, "delete-checkpoint" if delete else "checkpoint", name)


@subcommand(app, "thalweg model shadow flights.artifact -c thalweg.toml")
def shadow(
    target: Target,
    file: Annotated[
        Path | None,
        Argument(
            metavar="FILE", help="From `thalweg train`, or your ONNX or LightGBM model.", show_default=False
        ),
    ] = None,
    stop: Annotated[bool, Option("--stop", help="Drop the model that is in shadow instead.")] = False,
    features: FeatureNames = None,
    classes: ClassNames = None,
    *,
    reply: Reply,
) -> None:
    """Run a trained model beside the serving model, and score both on the same labels."""
    if stop == (file is not None):
        raise UsageError("give either an artifact file or --stop")
    if file is None:
        _steer(target, reply, "drop-shadow")
        return
    from thalweg.workers.kafka.remote.models import start_shadow

    outcome = start_shadow(*target.load(), file, reply.timeout, read_names(features), read_names(classes))
    print_outcome(outcome, reply.as_json)


@subcommand(app, "thalweg model promote small -c thalweg.toml")
def promote(
    target: Target,
    reply: Reply,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A challenger. Default: the artifact in shadow.")
    ] = None,
) -> None:
    """Let a challenger, or the artifact in shadow, serve. `rollback` undoes it."""
    _steer(target, reply, "promote", name)


@subcommand(app, "thalweg model rollback monday -c thalweg.toml")
def rollback(
    target: Target,
    reply: Reply,
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="The checkpoint. Default: before the last promotion.")
    ] = None,
) -> None:
    """Return every model to a checkpoint. Offsets, waiting rows and scores stay as they are."""
    _steer(target, reply, "rollback", name)


@subcommand(app, "thalweg model forget --features-like 'debug_*' --rare-labels -c thalweg.toml")
def forget(
    target: Target,
    feature: Annotated[list[str] | None, Option(metavar="NAME", help="A feature. Repeatable.")] = None,
    features_like: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Features such as 'debug_*'. Repeatable.")
    ] = None,
    unused_features: Annotated[
        bool, Option("--unused-features", help="Those held back, or in none of the latest 1,000 rows.")
    ] = False,
    label: Annotated[list[str] | None, Option(metavar="NAME", help="A class. Repeatable.")] = None,
    labels_like: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Classes such as 'order-*'. Repeatable.")
    ] = None,
    rare_labels: Annotated[
        bool, Option("--rare-labels", help="The classes that have come only once or twice.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list them, as of the latest snapshot.")] = False,
    *,
    reply: Reply,
) -> None:
    """Remove features and classes from every model and checkpoint. No rollback undoes it."""
    from thalweg.workers.kafka.remote import models

    what = Forgetting(
        features=feature or [],
        features_like=features_like or [],
        unused_features=unused_features,
        labels=[*(label or ())],
        labels_like=labels_like or [],
        rare_labels=rare_labels,
    )
    if what == Forgetting():
        raise UsageError("say what to forget, such as --feature NAME, --label NAME or --rare-labels")
    if not dry_run:
        print_outcome(models.forget(*target.load(), what, reply.timeout), reply.as_json)
        return
    found = models.preview_forgetting(*target.load(), what)
    if reply.as_json:
        print_json(found)
        return
    for kind in ("features", "labels"):
        say(f"{kind.capitalize()} that would be forgotten: {len(found[kind]):,}")
        say_some([f"  {name}" for name in found[kind]], _NAMES_LISTED)


def _steer(target: Target, reply: Reply, command: str, name: str | None = None) -> None:
    from thalweg.workers.kafka.remote.models import steer

    print_outcome(steer(*target.load(), command, name, reply.timeout), reply.as_json)
