"""What a live pipeline's ledger says, and commands to it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from thalweg.schemas.budget import BudgetCommand
from thalweg.schemas.config.kinds import SPEND
from thalweg.schemas.config.pipelines import Config, PipelineConfig
from thalweg.schemas.money import MILLIONTHS, write_money
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.programs.spend.account import Account
from thalweg.workers.engine.programs.spend.program import BudgetProgram, command_key
from thalweg.workers.engine.programs.spend.totals import Totals
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.remote.control import send_command
from thalweg.workers.kafka.remote.stored import StoredPipeline

_MONEY = ("budget", "spent", "reserved", "left", "over_budget", "spent_ever", "overcharged")


def describe(config: Config, pipeline: str, key: str | None) -> dict[str, Any]:
    """With a key, money and arms are those of its account, and the rest those of its shard."""
    settings = _bandit_settings(config, pipeline, key)
    stored = StoredPipeline(config, pipeline)
    totals, pending, moments = Totals(), 0, []
    by_key: dict[str, dict[str, str]] = {}
    counters: Counter[str] = Counter()
    dead_letters: Counter[str] = Counter()
    commands: dict[tuple[int, int], dict[str, Any]] = {}
    single = key is not None or settings.key_field is None
    for shard in [shard_of(key, settings.shards)] if single else range(settings.shards):
        engine = stored.engine(shard)
        program = engine.program
        assert isinstance(program, BudgetProgram)
        accounts = list(program.accounts.by_key.values())
        if single:
            accounts = [program.accounts.by_key.get(key) or program.accounts.fresh(key)]
        else:
            by_key |= {str(account.key): _money(Totals().add([account]), _MONEY[:4]) for account in accounts}
        totals.add(accounts)
        pending += engine.pending
        counters.update(program.counts(), ids_forgotten=engine.counters.ids_forgotten)
        dead_letters.update(engine.counters.dead_letters)
        moments.append(engine.now)
        renews_at = program.renews_at
        for item in engine.commands:  # Only the shard that owns a key knows whether it refused.
            if item.error or (item.partition, item.offset) not in commands:
                entry = {"time": iso_time(item.at), "command": item.command, "name": item.name}
                commands[item.partition, item.offset] = entry | {"error": item.error}
    return {
        "pipeline": pipeline,
        "model": settings.model,
        "as_of": iso_time(min(moments) or -1),
        "renews_at": iso_time(renews_at or -1),
        **_money(totals, _MONEY),
        "reward": totals.reward,
        "pending": pending,
        "arms": _arms(accounts[0]) if single else {arm: {"pulls": n} for arm, n in totals.pulls.items()},
        "keys": by_key,
        "counters": {**counters, "dead_letters": dict(dead_letters)},
        "commands": list(commands.values()),
    }


def steer(config: Config, pipeline: str, fields: dict[str, Any], seconds: float) -> dict[str, Any]:
    settings = _bandit_settings(config, pipeline, fields["key"])
    if fields["command"] == "top-up" and settings.key_field is not None and fields["key"] is None:
        raise UsageError(f"each {settings.key_field} has its own budget: give --key")
    try:
        command = msgspec.convert(fields, BudgetCommand)
        msgspec.json.encode(command)
        shard = shard_of(command_key(command), settings.shards)
    except ValueError as error:
        raise UsageError(str(error)) from None
    report = send_command(config, pipeline, command, seconds, shard)
    return {name: report[name] for name in ("pipeline", "command", "name", "time")}


def _bandit_settings(config: Config, pipeline: str, key: str | None) -> PipelineConfig:
    settings = config.pipelines[pipeline]
    if settings.kind is not SPEND:
        raise UsageError(
            f'pipeline {pipeline} has model = "{settings.model}", and no budget: see `thalweg model`'
        )
    if key is not None and settings.key_field is None:
        raise UsageError("the pipeline has one budget: leave out --key")
    if key is not None and (not key or key != key.encode(errors="replace").decode()):
        raise UsageError("--key must be UTF-8 text, and not empty")
    return settings


def _money(totals: Totals, names: Iterable[str]) -> dict[str, str]:
    return {name: write_money(getattr(totals, name)) for name in names}


def _arms(account: Account) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "pulls": account.arms[name].pulls,
            "max_cost": account.arms[name].price_text,
            "pending": known.pending,
            "mean_reward": known.mean_reward,
            "mean_cost": None if known.mean_cost is None else write_money(round(known.mean_cost)),
            "index": known.index * MILLIONTHS if math.isfinite(known.index) else None,
        }
        for name, known in account.policy.estimates().items()
    }
