"""`thalweg demo --show budget`: a real worker spends a budget on simulated advertisements."""

import random
from collections import Counter, deque
from typing import Any, NamedTuple

from thalweg.cli.demo.cluster import MAX_IN_FLIGHT, DemoClient, Say, demo_pipeline
from thalweg.schemas.budget import BudgetCommand, Decision, Outcome, Request
from thalweg.schemas.money import MILLIONTHS, read_money, write_money


class _Advertisement(NamedTuple):
    click_rate: float
    max_cost: float  # A price is uniform from a fifth of this up to it.

    @property
    def clicks_per_unit(self) -> float:
        return self.click_rate / (0.6 * self.max_cost)


_ADS = {
    "text": _Advertisement(0.04, 0.1),
    "banner": _Advertisement(0.2, 0.2),
    "sidebar": _Advertisement(0.1, 0.25),
    "video": _Advertisement(0.45, 1.0),  # the most clicks, but not for the money
    "carousel": _Advertisement(0.3, 0.15),
}
_NEWCOMER = "carousel"
_BUDGET, _TOP_UP = 1000, 500
_OUTCOME_DELAY = 100
_REQUESTS_PER_SECOND = 1500  # slow enough to watch
_REPORT_EVERY_GRANTS = 2000


class _Advertiser:
    """Asks for decisions, plays their outcomes, and keeps books of its own, in millionths."""

    def __init__(self, client: DemoClient, say: Say) -> None:
        self.budget, self.spent, self.clicks = _BUDGET * MILLIONTHS, 0, 0
        self.most_over = -self.budget  # of what was spent and reserved, over the budget
        self.pulls: Counter[str] = Counter()
        self._recent_pulls: Counter[str] = Counter()
        self._delayed: deque[Decision] = deque()
        self._reserved = 0
        self._random = random.Random(0)
        self._client = client
        self._say = say

    def spend_everything(self) -> None:
        cheapest = read_money(min(ad.max_cost for ad in _ADS.values()))
        while self.spent + cheapest <= self.budget or self._reserved:
            for number in self._client.due(_REQUESTS_PER_SECOND, MAX_IN_FLIGHT):
                self._client.send("requests", Request(id=number))
            for decision in self._client.read(0.02):
                self._take(decision)
        self._client.flush()

    def top_up(self) -> None:
        newcomer = BudgetCommand(command="add-arm", arm=_NEWCOMER, max_cost=_ADS[_NEWCOMER].max_cost)
        self._client.send("control", newcomer)
        self._client.send("control", BudgetCommand(command="top-up", amount=_TOP_UP))
        self.budget += _TOP_UP * MILLIONTHS

    def _take(self, decision: Decision) -> None:
        if decision.arm is not None:
            self._reserved += read_money(decision.reserved)
            self.most_over = max(self.most_over, self.spent + self._reserved - self.budget)
            self.pulls[decision.arm] += 1
            self._recent_pulls[decision.arm] += 1
            if self._recent_pulls.total() == _REPORT_EVERY_GRANTS:
                self._report()
        self._delayed.append(decision)
        if len(self._delayed) > _OUTCOME_DELAY and (oldest := self._delayed.popleft()).arm is not None:
            ad = _ADS[oldest.arm]
            clicked, cost = self._random.random() < ad.click_rate, self._random.uniform(0.2, 1) * ad.max_cost
            self._client.send("outcomes", Outcome(id=oldest.id, reward=clicked, cost=cost))
            self._reserved -= read_money(oldest.reserved)
            self.spent += read_money(cost)
            self.clicks += clicked

    def _report(self) -> None:
        leaders = self._recent_pulls.most_common(2)
        shares = ", ".join(f"{arm} {count / _REPORT_EVERY_GRANTS:.0%}" for arm, count in leaders)
        money = f"spent {self.spent / MILLIONTHS:8,.2f} of {self.budget // MILLIONTHS:,}"
        self._say(f"{self.pulls.total():>6,} shown  {money}  {self.clicks:>5,} clicks  lately {shares}")
        self._recent_pulls.clear()


def demo(brokers: str | None, say: Say) -> dict[str, Any]:
    first = {name: ad for name, ad in _ADS.items() if name != _NEWCOMER}
    arms = "".join(f"arms.{name}.max_cost = {ad.max_cost}\n" for name, ad in first.items())
    say(f"A budget of {_BUDGET:,} for {len(first)} advertisements, whose clicks and prices are simulated.")
    settings = f'model = "omega-star-ucb"\nbudget = {_BUDGET}\n{arms}'
    with demo_pipeline(brokers, settings, say, "decisions") as client:
        say(f"Outcomes come {_OUTCOME_DELAY} decisions late.")
        advertiser = _Advertiser(client, say)
        advertiser.spend_everything()
        say(f"The budget is spent. Topping it up by {_TOP_UP}, and adding a better arm, {_NEWCOMER}.")
        advertiser.top_up()
        advertiser.spend_everything()
    phases = [(_BUDGET, list(first.values())), (_TOP_UP, list(_ADS.values()))]
    best = sum(money * max(ad.clicks_per_unit for ad in ads) for money, ads in phases)
    in_turn = sum(
        m * sum(a.click_rate for a in ads) / sum(0.6 * a.max_cost for a in ads) for m, ads in phases
    )
    spent, budget = write_money(advertiser.spent), write_money(advertiser.budget)
    say(f"Done: {advertiser.clicks:,} simulated clicks for {spent} of {budget}.")
    say(f"Showing each in turn would give {in_turn:,.0f} on average, and knowing the best {best:,.0f}.")
    return {
        "decisions": client.answered,
        "pulls": dict(advertiser.pulls),
        "budget": budget,
        "spent": spent,
        "most_over_budget": write_money(max(advertiser.most_over, 0)),
        "reward": advertiser.clicks,
        "reward_in_turn": in_turn,
        "reward_of_best": best,
    }
