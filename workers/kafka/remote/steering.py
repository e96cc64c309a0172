"""Sends the commands of `thalweg model` to a live pipeline, and reports what its shards made of them."""

from pathlib import Path
from typing import Any

import msgspec

from thalweg.models.core.state import StateError
from thalweg.models.embeddings.artifact import MAX_BYTES
from thalweg.schemas.config.kinds import ACQUIRE, SPEND
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.settings import input_uses
from thalweg.schemas.events import ControlEvent
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.core.rows import Command
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.admin.cluster import Cluster
from thalweg.workers.kafka.remote.control import send_artifact, send_command
from thalweg.workers.kafka.remote.stored import StoredPipeline

_ROLLOUT_COMMANDS = ("shadow", "promote", "drop-shadow", "rollback")


def steer(config: Config, pipeline: str, command: str, name: str | None, seconds: float) -> dict[str, Any]:
    _require_model(config, pipeline)
    try:
        event = msgspec.convert({"command": command, "name": name}, ControlEvent)
    except msgspec.ValidationError:
        raise UsageError(f"{name!r} cannot be the name: use up to 100 of A-Z a-z 0-9 . _ : -") from None
    return _report(config, pipeline, send_command(config, pipeline, event, seconds))


def start_shadow(config: Config, pipeline: str, file: Path, seconds: float) -> dict[str, Any]:
    _require_model(config, pipeline)
    if config.pipelines[pipeline].kind is ACQUIRE:
        raise UsageError(f"pipeline {pipeline} buys its features, and takes no artifact")
    with file.open("rb") as opened:
        data = opened.read(MAX_BYTES + 1)
    Cluster(config).require_started(pipeline)
    try:
        outcome = send_artifact(config, pipeline, data, seconds)
    except StateError as error:
        raise UsageError(f"{file}: {error}") from None
    assert outcome is not None
    return _report(config, pipeline, outcome)


def _report(config: Config, pipeline: str, first: Command) -> dict[str, Any]:
    outcomes, shards = {0: first}, config.pipelines[pipeline].shards
    # Each shard judges a model by its own keys, and may have promoted it by itself.
    if shards > 1 and first.command in _ROLLOUT_COMMANDS:
        stored = StoredPipeline(config, pipeline)
        for shard in range(1, shards):
            for command in stored.engine(shard).commands:
                if (command.partition, command.offset) == (first.partition, first.offset):
                    outcomes[shard] = command
    refusals = {shard: outcome.error for shard, outcome in outcomes.items() if outcome.error}
    if len(refusals) == len(outcomes):
        raise UsageError(refusals[0])
    warnings = [f"shard {shard} refused it: {error}" for shard, error in refusals.items()]
    for shard, outcome in outcomes.items():
        if outcome.warning is not None:
            warnings.append(f"shard {shard}: {outcome.warning}" if shards > 1 else outcome.warning)
    result = {"pipeline": pipeline, "command": first.command, "name": first.name, "time": iso_time(first.at)}
    extras = {"refused_by_shards": list(refusals), "warnings": warnings}
    return result | {name: items for name, items in extras.items() if items}


def _require_model(config: Config, pipeline: str) -> None:
    settings = config.pipelines[pipeline]
    if settings.kind is SPEND:
        raise UsageError(f"pipeline {pipeline} spends a budget: steer it with `thalweg budget`")
    if "control" not in input_uses(settings):
        raise UsageError(
            f"pipeline {pipeline} only watches for drift, and has no model. "
            'It takes an artifact with drift_on = "embedding"'
        )
