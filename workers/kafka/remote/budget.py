"""What a live pipeline's ledger says, and commands to it."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.schemas.budget import BudgetCommand
from thalweg.schemas.config.kinds import SPEND
from thalweg.schemas.config.pipelines import Config, PipelineConfig
from thalweg.schemas.money import MILLIONTHS, read_exact_money, write_money
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.engine.programs.spend.account import Account
from thalweg.workers.engine.programs.spend.program import BudgetProgram, command_key
from thalweg.workers.engine.programs.spend.totals import Totals
from thalweg.workers.errors import UsageError
from thalweg.workers.kafka.remote.control import send_command
from thalweg.workers.kafka.remote.stored import StoredPipeline

_MONEY = ("budget", "spent", "reserved", "left", "over_budget", "spent_ever", "overcharged", "uncharged")


def describe(config: Config, pipeline: str, key: str | None) -> dict[str, Any]:
    """With a key, money and arms are those of its account, and the rest those of its shard."""
    settings = _bandit_settings(config, pipeline, key)
    stored = StoredPipeline(config, pipeline)
    totals, pending, total_left, moments = Totals(), 0, 0, []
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
        renews_at, spending, paused = program.renews_at, engine.settings.spending, program.accounts.paused
        if (pool := program.accounts.pool).budget is not None:
            total_left += max(pool.budget - pool.spent - pool.reserved - pool.owed, 0)
        for item in engine.commands:  # Only the shard that owns a key knows whether it refused.
            if item.error or (item.partition, item.offset) not in commands:
                entry = {"time": iso_time(item.at), "command": item.command, "name": item.name}
                commands[item.partition, item.offset] = entry | {"error": item.error}
    of_all_keys = {arm: {"pulls": pulls, "paused": arm in paused} for arm, pulls in totals.pulls.items()}
    has_cap = spending.total_budget is not None
    return {
        "pipeline": pipeline,
        "model": settings.model,
        "policy": spending.policy,
        "pacing": spending.pacing,
        "total_budget": write_money(read_exact_money(spending.total_budget)) if has_cap else None,
        "total_left": write_money(total_left) if has_cap else None,
        "as_of": iso_time(min(moments) or -1),
        "renews_at": iso_time(renews_at or -1),
        **_money(totals, _MONEY),
        "reward": totals.reward,
        "pending": pending,
        "arms": _arms(accounts[0], moments[0]) if single else of_all_keys,
        **_learned(accounts[0] if single else None),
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


def _learned(account: Account | None) -> dict[str, Any]:
    if account is None or not isinstance(account.policy, CampaignPolicy):
        return {"features": {}, "median_reward_delay": None}
    delay = account.policy.median_delay()
    return {"features": account.policy.telling_features(), "median_reward_delay": delay and delay / 1000}


def _arms(account: Account, now: int) -> dict[str, dict[str, Any]]:
    policy = account.policy
    estimates = policy.estimates(now) if isinstance(policy, CampaignPolicy) else policy.estimates()
    return {
        name: {
            "pulls": account.arms[name].pulls,
            "paused": name in account.paused,
            "max_cost": account.arms[name].price_text,
            "pending": known.pending,
            "mean_reward": known.mean_reward,
            "mean_cost": None if known.mean_cost is None else write_money(round(known.mean_cost)),
            "index": known.index * MILLIONTHS if math.isfinite(known.index) else None,
        }
        for name, known in estimates.items()
    }
