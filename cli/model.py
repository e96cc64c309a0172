"""`thalweg model`: what a live pipeline's snapshots say, and commands to it."""

from collections import Counter
from typing import Any, Literal

from thalweg.cli.rollout import describe_rollout, print_rollouts
from thalweg.cli.terminal import describe_baselines, describe_counters, percent, say
from thalweg.models.trees import export
from thalweg.schemas.config.pipelines import Config, Family
from thalweg.schemas.money import write_money
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.key_model import KeyModel
from thalweg.workers.engine.learning.model_set import Checkpoint
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.programs.acquire.program import AcquisitionProgram
from thalweg.workers.engine.programs.predict.model import TreeModel
from thalweg.workers.engine.programs.predict.program import TreeProgram
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.remote.stored import StoredPipeline

_FORMATTERS = {"text": export.format_text, "json": export.format_json, "graphviz": export.format_graphviz}


def describe(config: Config, pipeline: str, key: str | None) -> dict[str, Any]:
    """With a key, the models' figures are those of its model, and the rest those of its shard."""
    stored, shards = StoredPipeline(config, pipeline), config.pipelines[pipeline].shards
    scores, moments, versions, rollouts = Scores(), [], [], []
    totals: Counter[str] = Counter()
    counters: Counter[str] = Counter()
    dead_letters: Counter[str] = Counter()
    checkpoints: dict[str, Checkpoint] = {}
    for shard in range(shards) if key is None else [shard_of(key, shards)]:
        engine = stored.engine(shard)
        for model in engine.models.values() if key is None else [_find_model(engine, key)]:
            scores.add(model.scores())
            totals.update(models=1, labels_learned=model.labels_learned)
            if tree := getattr(model, "tree", None):
                totals.update(
                    nodes=tree.n_nodes, restructurings=tree.n_restructurings, tree_bytes=tree.nbytes
                )
        totals.update(pending=engine.pending)
        dead_letters.update(engine.counters.dead_letters)
        counters.update(engine.counts())
        # A shard that has promoted by itself has a version and a checkpoint that others may lack.
        for name, item in engine.model_set.checkpoints.items():
            checkpoints.setdefault(name, Checkpoint(item.taken_at, 0)).labels_learned += item.labels_learned
        versions.append(engine.model_set.version)
        moments.append(engine.now)
        if isinstance(engine.program, TreeProgram):
            rollouts += describe_rollout(shard, engine.program)
        elif isinstance(engine.program, AcquisitionProgram):
            totals.update(spent=engine.program.spent, open_cases=engine.program.open_cases)
    return {
        "pipeline": pipeline,
        "model": engine.settings.model,
        "shards": shards,
        "model_version": max(versions),
        "frozen": engine.model_set.frozen,
        "as_of": iso_time(min(moments) or -1),
        "models": totals["models"],
        "labels_learned": totals["labels_learned"],
        "pending": totals["pending"] - totals["open_cases"],
        **_figures_of_family(engine.settings.family, totals),
        "labelled": scores.labelled,
        **scores.rates(),
        "counters": {**counters, "dead_letters": dict(dead_letters)},
        "checkpoints": [
            {"name": name, "time": iso_time(item.taken_at), "labels_learned": item.labels_learned}
            for name, item in checkpoints.items()
        ],
        "artifacts": rollouts,
        "commands": [
            {"time": iso_time(item.at), "command": item.command, "name": item.name, "error": item.error}
            for item in engine.commands
        ],
    }


def _figures_of_family(family: Family, totals: Counter[str]) -> dict[str, Any]:
    if family == "ufodt":
        return {"spent": write_money(totals["spent"]), "open_cases": totals["open_cases"]}
    return {name: totals[name] for name in ("nodes", "restructurings", "tree_bytes") if family == "tree"}


def print_description(found: dict[str, Any]) -> None:
    state = "frozen" if found["frozen"] else "learning"
    say(f"{found['pipeline']}: {found['model']}, version {found['model_version']}, {state}")
    say(f"As of {found['as_of']}")
    nodes = f" with {found['nodes']:,} nodes" if found.get("nodes") else ""
    say(f"Models: {found['models']:,},{nodes} after {found['labels_learned']:,} labels")
    if "spent" in found:
        say(f"Spent on features: {found['spent']}. Cases waiting for an answer: {found['open_cases']:,}")
    say(f"Rows waiting for a label: {found['pending']:,}")
    if found["labelled"]:
        baselines = describe_baselines(found["majority_accuracy"], found["no_change_accuracy"])
        say(f"Accuracy {percent(found['accuracy'])}. {baselines}")
    say(describe_counters(found["counters"]))
    for item in found["checkpoints"]:
        say(f"Checkpoint {item['name']}: {item['time']}, after {item['labels_learned']:,} labels")
    print_rollouts(found["artifacts"], found["shards"] > 1)
    for item in found["commands"]:
        outcome = "" if item["error"] is None else f" (refused: {item['error']})"
        say(f"Command at {item['time']}: {item['command']} {item['name'] or ''}".rstrip() + outcome)


def export_tree(
    config: Config, pipeline: str, key: str | None, form: Literal["text", "json", "graphviz"]
) -> str:
    if (settings := config.pipelines[pipeline]).family != "tree":
        raise UsageError(f'pipeline {pipeline} has model = "{settings.model}", and so no tree to export')
    engine = StoredPipeline(config, pipeline).engine(shard_of(key, config.pipelines[pipeline].shards))
    model = _find_model(engine, key)
    if not isinstance(model, TreeModel) or model.tree is None:
        raise UsageError(f"the model that serves pipeline {pipeline} has no tree to export")
    text = _FORMATTERS[form](export.describe(model.tree, model.serving.tree_features(), list(model.classes)))
    return text if text.endswith("\n") else text + "\n"


def _find_model(engine: Engine, key: str | None) -> KeyModel:
    key_field = engine.settings.key_field
    if (key is None) != (key_field is None):
        remedy = f"a model for each {key_field}: give --key" if key_field else "one model: leave out --key"
        raise UsageError(f"the pipeline has {remedy}")
    if key not in engine.models:
        raise UsageError("there is no model yet" + ("" if key is None else f" for the key {key!r}"))
    return engine.models[key]
