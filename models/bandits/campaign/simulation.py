"""Plays a pipeline's policy, or Thompson sampling, against arms with segments, changes and late rewards."""

import heapq
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from thalweg.models.bandits.campaign.contexts import ContextLimits
from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.bandits.policy import Policy
from thalweg.models.bandits.settings import CampaignSettings, Ranges
from thalweg.models.bandits.simulation import Run

THOMPSON = "thompson"
_WAIT_IN_MEDIANS = 30  # One reward in 3,000 comes later.
_PATIENCE = (
    20  # A run that is stuck on a free arm ends after so many times the decisions that it should take.
)
_BLOCK = 4096


class ArmRow(NamedTuple):
    """An arm's mean reward and cost in a segment, or in all if that is empty, from a decision on."""

    arm: str
    reward: float
    cost: float
    segment: str = ""
    start: int = 0


class Market:
    """Requests come from each segment equally often. An arm serves where and when a row gives it means."""

    def __init__(self, rows: Sequence[ArmRow], costs_are_chances: bool) -> None:
        self.costs_are_chances = costs_are_chances
        self.segments = list(dict.fromkeys(row.segment for row in rows if row.segment)) or [""]
        self.starts = sorted({0, *(row.start for row in rows)})
        self.cheapest = min(row.cost for row in rows if row.cost)
        dearest = dict.fromkeys((row.arm for row in rows), 0.0)
        self._rows_from: dict[int, list[ArmRow]] = {start: [] for start in self.starts}
        for row in sorted(rows, key=lambda row: row.segment != ""):  # A segment's own row comes last.
            dearest[row.arm] = max(dearest[row.arm], 1.0 if costs_are_chances else row.cost)
            self._rows_from[row.start].append(row)
        highest = max(dearest.values())
        self.arms = {arm: Ranges(max_cost=cost or highest) for arm, cost in dearest.items()}

    def enter_phase(self, start: int, offers: list[dict[str, ArmRow]]) -> None:
        """Update what each segment is offered."""
        for row in self._rows_from[start]:
            for segment, offer in zip(self.segments, offers, strict=True):
                if row.segment in ("", segment):
                    offer[row.arm] = row

    def oracle(self, budget: float) -> tuple[float, str]:
        """Return what always taking a segment's best arm earns on average, and the arm that earns most so."""
        offers: list[dict[str, ArmRow]] = [{} for _ in self.segments]
        earned = dict.fromkeys(self.arms, 0.0)
        for start, stop in zip(self.starts, [*self.starts[1:], math.inf], strict=True):
            self.enter_phase(start, offers)
            paid = ([row for row in offer.values() if row.cost] for offer in offers)
            best = [max(rows, key=lambda row: row.reward / row.cost) for rows in paid if rows]
            if cost := sum(row.cost for row in best):
                rounds = min((stop - start) / len(offers), budget / cost)
                budget -= rounds * cost
                for row in best:
                    earned[row.arm] += rounds * row.reward
        return sum(earned.values()), max(earned, key=earned.__getitem__)


class _Campaign:
    """Each player takes a decision to last a second. `hear` gets a reward of 0 only at the deadline."""

    def __init__(self, market: Market, settings: CampaignSettings) -> None:
        self._policy, self._market = CampaignPolicy(settings, market.arms), market
        contexts = ({"segment": segment or None} for segment in market.segments)
        self._rows = [self._policy.encode(context, ContextLimits(), []) for context in contexts]

    def choose(self, left: float, segment: int, barred: Collection[str], now: int) -> tuple[str | None, Any]:
        pull = self._policy.choose(left, 1000.0 * now, 1000.0 * now, self._rows[segment], barred)
        return (pull.arm if pull else None), pull

    def pay(self, ticket: Any, cost: float) -> None:
        self._policy.report(ticket, 0.0, None, cost)

    def hear(self, ticket: Any, reward: float, cost: float, now: float) -> None:
        if reward or 1000 * now == ticket.at:
            self._policy.report(ticket, 1000.0 * now, reward, None)


class _Published:
    def __init__(self, market: Market, settings: CampaignSettings) -> None:
        self._policy = Policy(settings, market.arms)

    def choose(self, left: float, segment: int, barred: Collection[str], now: int) -> tuple[str | None, Any]:
        return (arm := self._policy.choose(left, barred)), arm

    def pay(self, ticket: Any, cost: float) -> None:
        pass

    def hear(self, ticket: Any, reward: float, cost: float, now: float) -> None:
        self._policy.learn(ticket, reward, cost)


class Thompson:
    """A Beta sampler for each segment, over the mean cost so far. A pull fails until its reward comes."""

    def __init__(self, arms: dict[str, Ranges], n_segments: int, rng: np.random.Generator) -> None:
        self._names, self._rng = list(arms), rng
        self._prices = np.array([ranges.max_cost for ranges in arms.values()])
        self._dearest = self._prices.max()
        self._successes, self._failures, self._paid = np.ones((3, n_segments, len(arms)))
        self._spent = self._paid * self._prices / 2

    def choose(
        self, left: float, segment: int, barred: Collection[str], now: float
    ) -> tuple[str | None, Any]:
        draws = self._rng.beta(self._successes[segment], self._failures[segment])
        ratios = draws * self._paid[segment] / self._spent[segment]
        if barred or left < self._dearest:
            ratios[(self._prices > left) | [name in barred for name in self._names]] = -1
        if ratios[arm := int(ratios.argmax())] < 0:
            return None, None
        self._failures[segment, arm] += 1
        return self._names[arm], (segment, arm)

    def pay(self, ticket: Any, cost: float) -> None:
        self._paid[ticket] += 1
        self._spent[ticket] += cost

    def hear(self, ticket: Any, reward: float, cost: float, now: float) -> None:
        self._successes[ticket] += reward
        self._failures[ticket] -= reward


def simulate_campaign(
    market: Market,
    policy: str,
    budget: float,
    median_delay: float,
    rng: np.random.Generator,
    settings: CampaignSettings,
    on_progress: Callable[[float], None] = lambda spent: None,
) -> Run:
    """`policy` is "campaign", "published" or "thompson". Rewards that are still on their way count too."""
    wait = _WAIT_IN_MEDIANS * median_delay
    settings = msgspec.structs.replace(settings, reward_wait=max(wait, 1), seed=int(rng.integers(2**53)))
    player: _Campaign | _Published | Thompson
    if policy == THOMPSON:
        player = Thompson(market.arms, len(market.segments), np.random.default_rng(settings.seed))
    else:
        player = (_Published if policy == "published" else _Campaign)(market, settings)
    offers: list[dict[str, ArmRow]] = [{} for _ in market.segments]
    coming: list[tuple[float, int, Any, float, float]] = []
    pulls, starts = dict.fromkeys(market.arms, 0), set(market.starts)
    earned = expected = spent = 0.0
    for now in range(math.ceil(_PATIENCE * budget / market.cheapest) + market.starts[-1]):
        if now % _BLOCK == 0:
            on_progress(spent)
            luck = rng.random((_BLOCK, 3)).tolist()
            delays = (median_delay * rng.lognormal(size=_BLOCK)).tolist()
        if now in starts:
            market.enter_phase(now, offers)
            barred = [market.arms.keys() - offer.keys() for offer in offers]
        while coming and coming[0][0] <= now:
            due, _, *outcome = heapq.heappop(coming)
            player.hear(*outcome, due)  # type: ignore[call-arg]
        (place, for_reward, for_cost), delay = luck[now % _BLOCK], delays[now % _BLOCK]
        segment = int(place * len(offers))
        arm, ticket = player.choose(budget - spent + 1e-9 * market.cheapest, segment, barred[segment], now)
        if arm is None:
            if offers[segment]:
                break
            continue
        row = offers[segment][arm]
        reward = float(for_reward < row.reward)
        cost = float(for_cost < row.cost) if market.costs_are_chances else row.cost
        player.pay(ticket, cost)
        is_heard = reward > 0 and delay <= wait
        heapq.heappush(coming, (now + (delay if is_heard else wait), now, ticket, float(is_heard), cost))
        pulls[arm] += 1
        earned, expected, spent = earned + reward, expected + row.reward, spent + cost
    regret = market.oracle(budget)[0] - expected
    return Run(np.array(list(pulls.values()), float), regret, earned, min(spent, budget))
