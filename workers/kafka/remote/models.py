"""What a live pipeline's snapshots say of its models, and commands to them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import InputError
from thalweg.models.embeddings.artifact import MAX_BYTES, starts_like_artifact
from thalweg.models.external.own_model import OwnModel, UnknownFormatError
from thalweg.models.trees import export
from thalweg.schemas.config.kinds import ACQUIRE, PREDICT, SPEND
from thalweg.schemas.config.labelling import LabellingConfig
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.settings import input_uses
from thalweg.schemas.events import ControlEvent, Forgetting
from thalweg.schemas.money import write_money
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.learning.clutter import Clutter
from thalweg.workers.engine.learning.key_model import KeyModel
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.engine.scoring.scorecard import Scorecard
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.remote.control import send_artifact, send_command
from thalweg.workers.kafka.remote.stored import StoredPipeline
from thalweg.workers.own_model import read_own_model

_FORMATTERS = {"text": export.format_text, "json": export.format_json, "graphviz": export.format_graphviz}


def describe(config: Config, pipeline: str, key: str | None) -> dict[str, Any]:
    """With a key, the models' figures are those of its model, and the rest those of its shard.

    The scores of the probabilities are then left out, since the keys of a shard share them.
    """
    stored, shards = StoredPipeline(config, pipeline), config.pipelines[pipeline].shards
    scores, card, moments, versions = Scores(), Scorecard(), [], []
    clutter = Clutter(config.pipelines[pipeline])
    figures: Counter[str] = Counter()
    counters: Counter[str] = Counter()
    label_money: Counter[str] = Counter()
    dead_letters: Counter[str] = Counter()
    checkpoints: dict[str, dict[str, Any]] = {}
    slots: dict[str, list[Any]] = defaultdict(list, artifacts=[])
    for shard in range(shards) if key is None else [shard_of(key, shards)]:
        engine = stored.engine(shard)
        program = engine.labelled_program
        models = list(engine.models.values()) if key is None else [_find_model(engine, key)]
        for model in models:
            scores.add(model.task.scores())
        clutter.settings = engine.settings
        clutter.add(models).add_shard(engine.counters, program.join)
        card.add(program.scorecard())
        figures.update(program.figures(models))
        dead_letters.update(engine.counters.dead_letters)
        counters.update(engine.counts())
        label_money.update(program.requester.money(engine.now))
        # A shard that has promoted by itself has a version and a checkpoint that others may lack.
        for name, item in program.model_set.checkpoints.items():
            first = {"name": name, "time": iso_time(item.taken_at), "labels_learned": 0}
            checkpoints.setdefault(name, first)["labels_learned"] += item.labels_learned
        for role, entries in program.slots(models).items():
            slots[role] += [{"shard": shard, **entry} for entry in entries]
        versions.append(program.shared.version)
        moments.append(engine.now)
    return {
        "pipeline": pipeline,
        "model": slots["serving"][0]["model"] if "serving" in slots else engine.settings.model,
        "task": engine.settings.task,
        "shards": shards,
        "model_version": max(versions),
        "frozen": program.shared.frozen,
        "as_of": iso_time(min(moments) or -1),
        **{name: write_money(value) if name == "spent" else value for name, value in figures.items()},
        **_describe_labelling(engine.settings.labelling, counters, label_money),
        "labelled": scores.labelled,
        "unanswered": scores.unanswered,
        **scores.rates(),
        **(card.summary() if key is None else {}),
        "counters": {**counters, "dead_letters": dict(dead_letters)},
        "vocabulary": clutter.summary(),
        "checkpoints": list(checkpoints.values()),
        **slots,
        "commands": [
            {"time": iso_time(item.at), "command": item.command, "name": item.name, "error": item.error}
            for item in engine.commands
        ],
    }


def _describe_labelling(
    config: LabellingConfig | None, counters: Counter[str], money: Counter[str]
) -> dict[str, Any]:
    if config is None:
        return {}
    amounts = {name: write_money(money[name]) if money else None for name in ("budget", "spent", "left")}
    about = {"policy": config.policy, "rate": config.rate, **amounts}
    return {"labels_bought": counters["labels_requested"], "labelling": about}


def export_tree(
    config: Config, pipeline: str, key: str | None, form: Literal["text", "json", "graphviz"]
) -> str:
    if (settings := config.pipelines[pipeline]).kind is not PREDICT:
        raise UsageError(f'pipeline {pipeline} has model = "{settings.model}", and so no tree to export')
    engine = StoredPipeline(config, pipeline).engine(shard_of(key, settings.shards))
    nodes = _find_model(engine, key).tree_nodes()
    if nodes is None:
        raise UsageError(f"the model that serves pipeline {pipeline} has no tree to export")
    text = _FORMATTERS[form](nodes)
    return text if text.endswith("\n") else text + "\n"


def steer(config: Config, pipeline: str, command: str, name: str | None, seconds: float) -> dict[str, Any]:
    _require_model(config, pipeline)
    try:
        event = msgspec.convert({"command": command, "name": name}, ControlEvent)
    except msgspec.ValidationError:
        raise UsageError(f"{name!r} cannot be the name: use up to 100 of A-Z a-z 0-9 . _ : -") from None
    return send_command(config, pipeline, event, seconds)


def forget(config: Config, pipeline: str, what: Forgetting, seconds: float) -> dict[str, Any]:
    _require_model(config, pipeline)
    outcome = send_command(config, pipeline, ControlEvent(command="forget", what=what), seconds)
    if "warnings" not in outcome:  # Each shard that forgets something says so.
        raise UsageError("no feature or class matches, so nothing was forgotten: see `thalweg model show`")
    return outcome


def preview_forgetting(config: Config, pipeline: str, what: Forgetting) -> dict[str, Any]:
    _require_model(config, pipeline)
    stored, features, labels = StoredPipeline(config, pipeline), set(), set()
    for shard in range(config.pipelines[pipeline].shards):
        try:
            chosen = stored.engine(shard).labelled_program.select(what)
        except InputError as refusal:
            raise UsageError(str(refusal)) from None
        features |= chosen.features
        labels |= chosen.labels
    return {"pipeline": pipeline, "features": sorted(features), "labels": sorted(labels)}


def start_shadow(
    config: Config,
    pipeline: str,
    file: Path,
    seconds: float,
    features: Sequence[str] = (),
    classes: Sequence[str] = (),
) -> dict[str, Any]:
    _require_model(config, pipeline)
    if config.pipelines[pipeline].kind is ACQUIRE:
        raise UsageError(f"pipeline {pipeline} buys its features, and takes no artifact")
    with file.open("rb") as opened:
        data = opened.read(MAX_BYTES + 1)
    try:
        model: bytes | OwnModel = data
        if not starts_like_artifact(data):
            model = read_own_model(file, features, classes, config.pipelines[pipeline])
        elif features or classes:
            raise UsageError(f"{file} has its own names: --features and --classes are for ONNX and LightGBM")
        Cluster(config).require_started(pipeline)
        outcome = send_artifact(config, pipeline, model, seconds)
    except UnknownFormatError as error:
        raise UsageError(f"{file} is not an artifact from `thalweg train`, and {error}") from None
    except StateError as error:
        raise UsageError(f"{file}: {error}") from None
    assert outcome is not None
    return outcome


def _require_model(config: Config, pipeline: str) -> None:
    settings = config.pipelines[pipeline]
    if settings.kind is SPEND:
        raise UsageError(f"pipeline {pipeline} spends a budget: steer it with `thalweg budget`")
    if "control" not in input_uses(settings):
        raise UsageError(
            f"pipeline {pipeline} only watches for drift, and has no model. "
            'It takes an artifact with drift_on = "embedding"'
        )


def _find_model(engine: Engine, key: str | None) -> KeyModel:
    key_field = engine.settings.key_field
    if (key is None) != (key_field is None):
        remedy = f"a model for each {key_field}: give --key" if key_field else "one model: leave out --key"
        raise UsageError(f"the pipeline has {remedy}")
    if key not in engine.models:
        raise UsageError("there is no model yet" + ("" if key is None else f" for the key {key!r}"))
    return engine.models[key]
