"""Runs other settings on a log's requests. They learn from outcomes that are borrowed from similar ones."""

import heapq
import random
from contextlib import suppress
from typing import NamedTuple

import msgspec

from thalweg.models.core.values.reading import InputError
from thalweg.schemas.budget import BudgetCommand, SentOutcome
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import write_money
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.programs.spend.reading import eligible_names
from thalweg.workers.replay.budgets.donors import Donors
from thalweg.workers.replay.budgets.log import Logged, ShardLog

_DECLINED = msgspec.Raw(b"true")


class Rerun(NamedTuple):
    arms: list[str | None]  # by request
    refused_for_money: int
    spent: int


def rerun(log: ShardLog, settings: EngineSettings, donors: Donors, seed: int) -> Rerun:
    """It starts from the recording's first state, and obeys its commands."""
    engine, generator = Engine.restore(log.start), random.Random(seed)
    settings = msgspec.structs.replace(settings, seed=(settings.seed + 1 + seed) % 2**32)
    frame = Framer(settings, []).settings_frame()
    frame.shard = log.engine.context.shard
    engine.process(frame)
    engine.context.partitions = log.engine.partitions  # The events' ids are made of these.
    program = engine.program
    assert isinstance(program, BudgetProgram)
    on_outcome = program.handler("outcomes", ())
    on_request = program.handler("requests", (logged.record for logged in log.requests))
    coming: list[tuple[int, int, int, Input]] = []
    arms: list[str | None] = []
    decisions, refused, spent = engine.context.outputs.decisions, 0, 0
    for now, event in log.events:
        while coming and coming[0][0] <= now:
            due, _, _, record = heapq.heappop(coming)
            program.advance(max(due, program.now))
            with suppress(InputError):  # The other settings may not wait so long.
                on_outcome(record)
        program.advance(max(now, program.now))
        with suppress(InputError):  # A command may name an arm that they lack.
            if isinstance(event, BudgetCommand):
                program.obey(event)
            elif isinstance(event, dict):
                program.extend_waits(event)
            elif isinstance(event, Input):
                on_outcome(event)
            else:
                arms.append(None)
                engine.context.sequenced_at = event.sequenced_at
                on_request(_without_unknown_arms(event.record, program))
        if isinstance(event, Logged) and decisions:
            arms[-1] = arm = (decision := decisions.pop()).arm
            refused += decision.status in ("wait", "exhausted")
            if arm is not None and (near := donors.near(len(arms) - 1, arm)):
                donor = log.requests[near.draw(generator)]
                spent += donor.cost
                for number, (delay, reward, cost, declined) in enumerate(donor.reports):
                    price = None if cost is None else write_money(cost)
                    outcome = SentOutcome(id=decision.id, reward=reward, cost=price)
                    outcome.declined = _DECLINED if declined else outcome.declined
                    told = msgspec.structs.replace(event.record, event=outcome)
                    heapq.heappush(coming, (now + delay, len(arms), number, told))
    return Rerun(arms, refused, spent)


def _without_unknown_arms(record: Input, program: BudgetProgram) -> Input:
    """Callers would no longer name an arm that is gone, and so their requests would not be dead letters."""
    if not (names := eligible_names(record.event.eligible, [])):
        return record
    arms = program.accounts.by_key.get(record.key, program.accounts).arms
    eligible = msgspec.Raw(msgspec.json.encode([name for name in names if name in arms]))
    return msgspec.structs.replace(record, event=msgspec.structs.replace(record.event, eligible=eligible))
