"""Simulated traffic for a budget pipeline's engine, for the tests and the benchmark."""

import heapq
import random

from benchmarks.campaign_worlds import DAY, daily_times
from tests.support.budget_feed import OUTCOMES, REQUESTS, SOURCES, BudgetFeed
from thalweg.workers.engine.core.framing import Framer
from thalweg.workers.engine.core.journal import Records, encode_frame
from thalweg.workers.replay import recording

MIDNIGHT = 12 * 86_400_000  # the first after a feed's start


class QuickFeed(BudgetFeed):
    """It reads its settings once, and does not encode its frames."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._framer = Framer(self.settings, SOURCES)

    def apply(self, records, wall=0):
        for shard, frame in self._framer.frames(
            Records(*map(list, zip(*records, strict=True))), self.now, wall
        ):
            outputs = self.engines[shard].process(frame)
            for name in ("decisions", "alerts", "dead_letters", "warnings"):
                getattr(self, name).extend(getattr(outputs, name))


def play(feed, times, fields_of, outcomes_of, after=lambda: None):
    """Ask at each time. `outcomes_of(fields, decision)` gives the delay and the fields of each outcome."""
    coming, first = [], len(feed.records)
    for number, now in enumerate(times, first):
        batch = []
        while coming and coming[0][0] <= now:
            feed.now, _, _, outcome = heapq.heappop(coming)
            batch.append(feed.record(OUTCOMES, outcome))
        feed.now, fields = now, fields_of(number)
        feed.apply([*batch, feed.record(REQUESTS, {"id": number, **fields})])
        if (decision := feed.decisions[-1]).arm is not None:
            key = {feed.settings.key_field: decision.key} if decision.key else {}
            for place, (delay, outcome) in enumerate(outcomes_of(fields, decision)):
                heapq.heappush(coming, (now + round(delay), number, place, {"id": number, **key, **outcome}))
        after()


def segmented_campaign(rates, prices, requests, seed, median_delay=20_000, **settings):
    """A request a second, from a random one of the segments for which `rates` has each arm's chance."""
    generator, segments = random.Random(seed), list(rates)
    arms = {arm: {"max_cost": 1.5 * prices[arm]} for arm in settings.pop("arms", prices)}
    spending = {"reward_wait": "10m"} | settings.pop("spending", {})
    feed = QuickFeed(**{"budget": 10**6, "seed": seed} | settings, arms=arms, spending=spending)

    def outcomes(fields, decision):
        yield 0, {"cost": round(prices[decision.arm] * generator.uniform(0.5, 1.5), 6)}
        if generator.random() < rates[fields["context"]["segment"]][decision.arm]:
            yield median_delay * generator.lognormvariate(0, 1), {"reward": 1}

    times = range(feed.now, feed.now + 1000 * requests, 1000)
    play(feed, times, lambda _: {"context": {"segment": generator.choice(segments)}}, outcomes)
    return feed


def write_recording(feed, path, slack=()):
    framer, records = Framer(feed.settings, SOURCES), Records(*map(list, zip(*feed.records, strict=True)))
    by_shard = [[framer.settings_frame()] for _ in feed.engines]
    for shard, frame in framer.frames(records, feed.now):
        frame.slack = dict(slack)
        by_shard[shard].append(frame)
    entries = [recording.Header("ads", "0", len(by_shard), [], {})]
    for shard, frames in enumerate(by_shard):
        entries.append(recording.ShardStart(shard, 0, len(frames)))
        entries += (recording.JournalFrame(n, encode_frame(frame)) for n, frame in enumerate(frames))
    with path.open("wb") as file:
        recording.write_recording(file, entries)
    return path


def paced_days(rng, days=4, daily=4000, budget=1000, depth=0.7, cost_delay=0, dear_arm=False, **spending):
    """Return each day's share of the budget spent, and its largest distance from the share of the traffic."""
    prices, rates = (
        ({"a": 0.1, "b": 1.0}, {"a": 0.05, "b": 0.2})
        if dear_arm
        else ({"a": 0.5, "b": 1.0}, {"a": 0.1, "b": 0.1})
    )
    spending = {"pacing": "even", "renew_interval": "1d"} | spending
    keyed = {"key_field": "site", "budget": 10 * budget} if "total_budget" in spending else {"budget": budget}
    feed = QuickFeed(
        arms={arm: {"max_cost": 1.5 * price} for arm, price in prices.items()}, spending=spending, **keyed
    )
    times = (MIDNIGHT + 1000 * daily_times(days * daily, days, rng, depth)).astype(int)
    spent = []

    def outcomes(_, decision):
        cost = round(prices[decision.arm] * rng.uniform(0.5, 1.5), 6)
        yield cost_delay * rng.random(), {"cost": cost, "reward": int(rng.random() < rates[decision.arm])}

    def note():
        pool = feed.engines[0].program.accounts.pool
        assert pool.spent + pool.reserved <= budget * 10**6
        spent.append(pool.spent / 10**6 / budget)

    play(feed, times.tolist(), lambda number: {"site": number % 5}, outcomes, note)
    day_of = (times - MIDNIGHT) // int(1000 * DAY)
    by_day = [[share for share, day in zip(spent, day_of, strict=True) if day == n] for n in range(days)]
    gaps = [max(abs(share - n / len(day)) for n, share in enumerate(day, 1)) for day in by_day]
    return [day[-1] for day in by_day], gaps
