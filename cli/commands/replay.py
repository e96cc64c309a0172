"""The flags of `thalweg replay`."""

import tomllib
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from thalweg.cli import options
from thalweg.cli.start import announcing_compilation, loading
from thalweg.cli.terminal import INTERRUPTED_STATUS, print_json, warn
from thalweg.schemas.acquisition import ClassPrior, Policy
from thalweg.schemas.config.drift import DriftParams
from thalweg.schemas.config.labelling import LabelPolicy
from thalweg.schemas.config.settings import DriftKind, LeafKind, TaskName
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.label_delay import read_label_delay
from thalweg.workers.tables import TableOptions

EPILOG = "Example: thalweg replay flights.csv.gz --target late --label-time landed --report flights.html"


@options.file_flags()
def replay(
    file: Annotated[
        Path, typer.Argument(metavar="FILE_OR_RECORDING", help=f"A recording, or {options.TABLE_HELP}")
    ],
    config_files: Annotated[
        list[Path] | None,
        Option("-c", "--config", metavar="CONFIG", help="Settings, which flags override. Repeat to compare."),
    ] = None,
    pipeline: options.Pipeline = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="blend (the default), plastic-a, plastic, efdt, hoeffding, expert, ufodt or none.",
        ),
    ] = None,
    params: Annotated[
        list[str] | None,
        Option("--param", metavar="NAME=VALUE", help="A parameter of the model. Repeat for more."),
    ] = None,
    expert: Annotated[
        str | None, Option(metavar="FILE", help="Your ONNX or LightGBM model. --model expert runs it alone.")
    ] = None,
    expert_features: options.FeatureNames = None,
    expert_classes: options.ClassNames = None,
    task: Annotated[
        TaskName | None, Option(help="Whether the labels are classes (the default) or numbers.")
    ] = None,
    leaves: Annotated[LeafKind | None, Option(help="How a leaf predicts. Default: adaptive.")] = None,
    drift: Annotated[DriftKind | None, Option(help="The drift detector's encoder. Default: pca.")] = None,
    drift_params: Annotated[
        list[str] | None,
        Option(
            "--drift-param", metavar="NAME=VALUE", help="Such as false_alarms_per_million=1, or ignore=id."
        ),
    ] = None,
    costs: Annotated[
        Path | None,
        Option(metavar="COSTS.csv", help="For ufodt: columns feature and cost. Default: 1 for each."),
    ] = None,
    error_costs: Annotated[
        Path | None,
        Option(metavar="FILE", help="Columns truth, decision and cost: decide, and buy, by least cost."),
    ] = None,
    policy: Annotated[
        Policy | None, Option(help="For ufodt: how it values a feature. Default: plan.")
    ] = None,
    class_prior: Annotated[
        ClassPrior | None, Option(help="For ufodt: uniform takes rare classes as seriously as common ones.")
    ] = None,
    confidence: Annotated[
        float | None, Option(min=0, max=1, metavar="P", help="For ufodt: buy by ec2 until this sure.")
    ] = None,
    max_cost: Annotated[
        str | None, Option(metavar="AMOUNT", help="For ufodt: the most for one case.")
    ] = None,
    label_delay: options.LabelDelay = "0",
    label_budget: Annotated[
        float | None,
        Option(metavar="SHARE", help="Give the model only the labels that it asks for, such as 0.05 of all."),
    ] = None,
    label_policy: Annotated[
        LabelPolicy | None, Option(help="Which labels it asks for. Default: uncertain.")
    ] = None,
    shared_model: Annotated[
        bool, Option("--shared-model", help="With keys: start each from a model that all of them share.")
    ] = False,
    entities: options.Entities = None,
    segments: options.Segments = None,
    positive: options.Positive = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, metavar="S", help="The random seed.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="Put reasons, the path and derived values on predictions.")
    ] = False,
    verify: Annotated[
        bool, Option("--verify", help="Compare a recording's outputs with what the workers published.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write each output topic as JSON Lines.")] = None,
    save_state: Annotated[Path | None, Option(metavar="FILE", help="Save the state at the end.")] = None,
    load_state: Annotated[Path | None, Option(metavar="FILE", help="Continue from a saved state.")] = None,
    report: options.Report = None,
    as_json: options.Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Run a table or a recording through the workers' engine, with no broker."""
    with loading():
        from thalweg.cli.commands.replay_request import Request
        from thalweg.cli.reports.replay_summary import print_summary
        from thalweg.workers.lists.costs import read_costs
        from thalweg.workers.lists.error_costs import read_error_costs

    flags: dict[str, object] = {
        "model": model,
        "params": dict(map(_read_parameter, params)) if params else None,
        "task": task,
        "leaves": leaves,
        "drift": drift,
        "drift_params": _read_drift_parameters(drift_params) if drift_params else None,
        "seed": seed,
        "explain": explain or None,
        "shared_model": shared_model or None,
        "entities": entities or None,
        "segments": segments or None,
        "positive_label": positive,
    }
    flags |= {"policy": policy, "class_prior": class_prior, "confidence": confidence, "max_cost": max_cost}
    labelling = {"rate": label_budget, "policy": label_policy}
    flags["labelling"] = {name: value for name, value in labelling.items() if value is not None} or None
    flags["expert"] = expert
    flags["expert_features"] = options.read_names(expert_features) or None
    flags["expert_classes"] = options.read_names(expert_classes) or None
    flags["costs"] = None if costs is None else read_costs(costs, reading.decimal, warn)
    flags["error_costs"] = (
        None if error_costs is None else read_error_costs(error_costs, reading.decimal, warn)
    )
    given = {name: value for name, value in flags.items() if value is not None}
    rows_late, reading = read_label_delay(label_delay, reading)
    files = (out, save_state, load_state, report)
    with announcing_compilation():
        result = Request(file, config_files or [], pipeline, given, reading, rows_late, verify, *files).run()
    (print_json if as_json else print_summary)(result)
    if result["interrupted"]:
        warn(
            "interrupted: the results cover the rows so far"
            + (", and no state was saved" if save_state else "")
        )
        raise typer.Exit(INTERRUPTED_STATUS)
    if verify and not result["verification"]["passed"]:
        raise typer.Exit(1)


def _read_drift_parameters(given: list[str]) -> dict[str, object]:
    """`ignore` takes a list, or names with commas between them, and may be repeated."""
    parameters: dict[str, object] = {}
    ignored: list[object] = []
    for item in given:
        name, value = _read_parameter(item, "--drift-param", "window=2000")
        if name not in DriftParams.__struct_fields__:
            raise UsageError(f"--drift-param has no {name!r}: {suggest(name, DriftParams.__struct_fields__)}")
        if name == "ignore":
            ignored += value if isinstance(value, list) else options.read_names(item.partition("=")[2])
        parameters[name] = ignored if name == "ignore" else value
    return parameters


def _read_parameter(given: str, flag: str = "--param", example: str = "max_depth=4") -> tuple[str, object]:
    """The value is spelled as in a configuration, but text needs no quotes."""
    name, _, value = (part.strip() for part in given.partition("="))
    if not name or not value:
        raise UsageError(f"{flag} {given!r} needs a name and a value, as in {flag} {example}")
    try:
        return name, tomllib.loads(f"value = {value.lower() if value in ('True', 'False') else value}")[
            "value"
        ]
    except (ValueError, RecursionError):
        return name, value
