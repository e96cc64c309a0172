"""Thalweg's two policies, and Thompson sampling, as agents in a simulated week of advertising."""

from collections import OrderedDict
from typing import Any

import numpy as np

from benchmarks.campaign_worlds import MAX_COST, REWARD_WAIT, World
from thalweg.models import CampaignBandit, OmegaUcb
from thalweg.models.bandits.campaign.simulation import Thompson
from thalweg.models.bandits.settings import Ranges


def _arms(world: World) -> dict[int, dict[str, float]]:
    return {arm: {"max_cost": MAX_COST} for arm in range(world.scenario.arms)}


class Ours:
    def __init__(self, world: World) -> None:
        self.bandit = CampaignBandit(_arms(world), reward_wait=REWARD_WAIT)

    def choose(self, now: float, context: dict[str, Any], segment: int) -> tuple[int, Any]:
        choice = self.bandit.choose(context=context, now=now)
        return int(choice.arm), choice.number

    def pay(self, ticket: Any, now: float, cost: float) -> None:
        self.bandit.learn(ticket, cost=cost, now=now)

    def convert(self, ticket: Any, now: float) -> None:
        self.bandit.learn(ticket, reward=1, now=now)


class Published:
    """It learns a success when that comes, and a failure at the deadline."""

    def __init__(self, world: World) -> None:
        self._bandit = OmegaUcb(_arms(world))
        self._open: OrderedDict[float, list[Any]] = OrderedDict()

    def choose(self, now: float, context: dict[str, Any], segment: int) -> tuple[int, Any]:
        while self._open and next(iter(self._open)) + REWARD_WAIT <= now:
            arm, cost = self._open.popitem(last=False)[1]
            self._bandit.learn(arm, 0, cost)
        self._open[now] = [arm := self._bandit.choose()]
        return int(arm), now

    def pay(self, ticket: Any, now: float, cost: float) -> None:
        self._open[ticket].append(cost)

    def convert(self, ticket: Any, now: float) -> None:
        arm, cost = self._open.pop(ticket)
        self._bandit.learn(arm, 1, cost)


class PerSegment:
    """It is told the true segment, whatever the context shows."""

    knows_segments = True

    def __init__(self, world: World) -> None:
        arms = {str(arm): Ranges(max_cost=MAX_COST) for arm in _arms(world)}
        self._sampler = Thompson(arms, world.scenario.segments, np.random.default_rng(0))

    def choose(self, now: float, context: dict[str, Any], segment: int) -> tuple[int, Any]:
        arm, ticket = self._sampler.choose(np.inf, segment * self.knows_segments, (), now)
        return int(arm), ticket

    def pay(self, ticket: Any, now: float, cost: float) -> None:
        self._sampler.pay(ticket, cost)

    def convert(self, ticket: Any, now: float) -> None:
        self._sampler.hear(ticket, 1, 0, now)


class PlainThompson(PerSegment):
    knows_segments = False
