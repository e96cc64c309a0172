"""Simulated weeks of advertising, and the loop that plays an agent in one. The peers import it too."""

import heapq
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

HOUR, DAY = 3600.0, 86_400.0
REWARD_WAIT = 2 * DAY
MAX_COST = 2.0


@dataclass(frozen=True)
class Scenario:
    """The defaults: a week in which segments prefer different arms, and the best arms fade half way."""

    clicks: int = 21_000
    arms: int = 12
    segments: int = 4
    rate: float = 0.06
    preference: float = 0.5  # the deviation of a segment's log rate from its arm's
    median_delay: float = 3 * HOUR
    changes: bool = True
    noise_features: int = 0  # half of them categories, and half numbers
    shows_segment: bool = True
    as_number: bool = False  # whether the segment shows only as a band of a number


class Agent(Protocol):
    def choose(self, now: float, context: dict[str, Any], segment: int) -> tuple[int, Any]:
        """Return an arm, and a ticket by which its outcome is told."""

    def pay(self, ticket: Any, now: float, cost: float) -> None: ...

    def convert(self, ticket: Any, now: float) -> None: ...


def daily_times(count: int, days: int, rng: np.random.Generator, depth: float = 0.7) -> np.ndarray:
    """Traffic is lowest at 03:00, and highest at 15:00."""
    grid = np.linspace(0, days * DAY, days * 288 + 1)
    density = 1 - depth * np.cos(2 * np.pi * (grid - 3 * HOUR) / DAY)
    share = np.cumsum(density) - density[0]
    return np.interp(np.sort(rng.random(count)), share / share[-1], grid)


class World:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        rng, n, arms = np.random.default_rng(seed), scenario.clicks, scenario.arms
        self.scenario, self.times = scenario, daily_times(n, 7, rng)
        self.prices = rng.uniform(0.8, 1.3, arms)
        logs = rng.normal(0, 0.35, arms) + scenario.preference * rng.normal(0, 1, (scenario.segments, arms))
        before = scenario.rate * np.exp(logs) / np.exp(logs).mean()
        factors, ranked = np.ones(arms), np.argsort(before.mean(axis=0) / self.prices)
        if scenario.changes:
            factors[ranked[-3:]], factors[ranked[:2]] = 0.4, 2.0
        self.rates = np.minimum([before, before * factors], 0.95)
        self.phases = (self.times >= 3.5 * DAY).astype(int)
        self.segments = rng.integers(scenario.segments, size=n)
        self.luck, self.price_factors = rng.random(n), rng.uniform(0.5, 1.5, n)
        self.delays = scenario.median_delay * rng.lognormal(0, 1, n)
        columns: dict[str, list[Any]] = {}
        if scenario.as_number:
            columns["score"] = (self.segments + rng.random(n)).tolist()
        elif scenario.shows_segment:
            columns["segment"] = [f"s{segment}" for segment in self.segments]
        for number in range(scenario.noise_features):
            categories = [f"v{value}" for value in rng.integers(2 + number, size=n)]
            columns[f"noise{number}"] = rng.normal(size=n).tolist() if number % 2 else categories
        self.contexts = [{name: column[row] for name, column in columns.items()} for row in range(n)]

    def share_of_oracle(self, arms: np.ndarray) -> float:
        """Expected conversions for the money, against always taking a segment's best arm."""
        best = (self.rates / self.prices).argmax(axis=2)[self.phases, self.segments]
        ours, oracle = (
            self.rates[self.phases, self.segments, pulled].sum() / self.prices[pulled].sum()
            for pulled in (arms, best)
        )
        return float(ours / oracle)

    def play(self, agent: Agent) -> float:
        """A click's cost is known at once. Only conversions are reported, and nobody is told how late."""
        coming: list[tuple[float, int, Any]] = []
        pulled, rates, prices = [], self.rates.tolist(), self.prices.tolist()
        columns = (self.times, self.phases, self.segments, self.luck, self.price_factors, self.delays)
        for number, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            now, phase, segment, luck, price_factor, delay = row
            while coming and coming[0][0] <= now:
                due, _, ticket = heapq.heappop(coming)
                agent.convert(ticket, due)
            arm, ticket = agent.choose(now, self.contexts[number], segment)
            agent.pay(ticket, now, prices[arm] * price_factor)
            if luck < rates[phase][segment][arm] and delay < REWARD_WAIT:
                heapq.heappush(coming, (now + delay, number, ticket))
            pulled.append(arm)
        return self.share_of_oracle(np.array(pulled))
