"""Runs other settings on a log's requests. They learn from outcomes that are borrowed from similar ones."""

import heapq
import random
from bisect import bisect_left
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.core.vocabulary import InputError
from thalweg.schemas.budget import BudgetCommand, SentOutcome
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import write_money
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.replay.budgets.log import Logged, ShardLog

_NEIGHBOURS = 100
_FEWEST_DONORS = 15
_FEATURES_MATCHED = 2
_DECLINED = msgspec.Raw(b"true")


class Neighbours(NamedTuple):
    places: list[int]
    mean: np.ndarray  # of the reward and the cost
    variance: np.ndarray


class Donors:
    """The logged pulls of one half of the requests, by arm, key and the features that matter most."""

    def __init__(self, log: ShardLog, half: int) -> None:
        self._log = log
        self._matched: dict[str | None, set[int]] = {}  # by key, the rows of those features
        for key, account in log.program.accounts.by_key.items():
            if isinstance(policy := account.policy, CampaignPolicy):
                self._matched[key] = policy.rows_of(list(policy.telling_features())[:_FEATURES_MATCHED])
        self._places: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
        for place in range(half, len(log.requests), 2):
            if (logged := log.requests[place]).arm is not None:
                for group in self._groups(logged, logged.arm):
                    self._places[group].append(place)
        self._outcomes = np.array([(logged.reward, logged.cost) for logged in log.requests], float)
        self._found: dict[tuple[Any, ...], Neighbours] = {}

    def near(self, place: int, arm: str) -> Neighbours | None:
        """Those of the narrowest group that has enough, nearest in time."""
        groups = self._groups(self._log.requests[place], arm)
        group = next((group for group in groups if len(self._places[group]) >= _FEWEST_DONORS), groups[-1])
        if not (places := self._places[group]):
            return None
        start = max(min(bisect_left(places, place) - _NEIGHBOURS // 2, len(places) - _NEIGHBOURS), 0)
        start -= start % (_NEIGHBOURS // 10)
        if (group, start) not in self._found:
            outcomes = self._outcomes[chosen := places[start : start + _NEIGHBOURS]]
            self._found[group, start] = Neighbours(chosen, outcomes.mean(axis=0), outcomes.var(axis=0))
        return self._found[group, start]

    def _groups(self, logged: Logged, arm: str) -> list[tuple[Any, ...]]:
        key = logged.record.key
        rows = frozenset(logged.rows).intersection(self._matched.get(key, ()))
        return [(arm, key, rows), (arm, key), (arm,)]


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
        with suppress(InputError):  # A command or a request may name an arm that they lack.
            if isinstance(event, BudgetCommand):
                program.obey(event)
            elif isinstance(event, Input):
                on_outcome(event)
            else:
                arms.append(None)
                on_request(event.record)
        if isinstance(event, Logged) and decisions:
            arms[-1] = arm = (decision := decisions.pop()).arm
            refused += decision.status in ("wait", "exhausted")
            if arm is not None and (near := donors.near(len(arms) - 1, arm)):
                donor = log.requests[generator.choice(near.places)]
                spent += donor.cost
                for number, (delay, reward, cost, declined) in enumerate(donor.reports):
                    price = None if cost is None else write_money(cost)
                    outcome = SentOutcome(id=decision.id, reward=reward, cost=price)
                    outcome.declined = _DECLINED if declined else outcome.declined
                    told = msgspec.structs.replace(event.record, event=outcome)
                    heapq.heappush(coming, (now + delay, len(arms), number, told))
    return Rerun(arms, refused, spent)
