"""The engine against books that are kept here from its outputs alone, in decimals."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.budget_feed import BudgetFeed

WAIT, PERIOD, ALLOWANCE = 10_000, 25_000, Decimal(4)
KEYS = ["x", "y"]
keys, ids = st.sampled_from(KEYS), st.integers(0, 40)
amounts = st.sampled_from(["0.000001", "0.1", "0.7", "1", "2.5"]).map(Decimal)
shares = st.sampled_from([None, "0", "0.3", "1"])


@dataclass
class Granted:
    reserved: Decimal
    deadline: int
    charged: Decimal | None = None
    assumed: bool = False
    reported: Decimal | None = None
    in_period: Decimal = Decimal(0)  # the part of the charge that the present period has paid


class Ledger(RuleBasedStateMachine):
    SPENDING = {"policy": "published"}

    @initialize(overcharges=st.booleans(), shards=st.sampled_from([1, 3]))
    def start(self, overcharges, shards):
        self.feed = BudgetFeed(
            key_field="site",
            shards=shards,
            budget=str(ALLOWANCE),
            arms={"a": {"max_cost": "0.7"}, "b": {"max_cost": 2}},
            spending={"outcome_wait": f"{WAIT}ms", "renew_interval": f"{PERIOD}ms", "discount": 0.99}
            | self.SPENDING,
        )
        self.overcharges = overcharges
        self.answered, self.granted = set(), {}
        self.budget = dict.fromkeys(KEYS, ALLOWANCE)
        self.spent, self.excess = defaultdict(Decimal), defaultdict(Decimal)
        self.prices = {key: {"a": Decimal("0.7"), "b": Decimal(2)} for key in KEYS}
        self.common_arms = {"a", "b"}
        self.alerts = 0
        self.owed = defaultdict(Decimal)

    def pay(self, key):
        """What is owed takes all the money that there is. A negative debt is a refund."""
        paid = min(self.owed[key], max(self.budget[key] - self.spent[key] - self.reserved(key), 0))
        self.spent[key] += paid
        self.owed[key] -= paid

    def reserved(self, key):
        return sum(g.reserved for (owner, _), g in self.granted.items() if owner == key and g.charged is None)

    @rule(key=keys, first=ids, count=st.integers(1, 4))
    def request(self, key, first, count):
        for number in range(first, first + count):
            context = {"parity": number % 2, "word": "abc"[count % 3]}
            left = self.budget[key] - self.spent[key] - self.reserved(key)
            affordable = {arm for arm, price in self.prices[key].items() if price <= left}
            decision = self.feed.request(number, site=key, context=context)
            if (key, number) in self.answered:
                assert decision is None
            elif affordable:
                assert decision.arm in affordable
                assert Decimal(decision.reserved) == self.prices[key][decision.arm]
                self.granted[key, number] = Granted(Decimal(decision.reserved), self.feed.now + WAIT)
            else:
                assert decision.status == ("wait" if self.reserved(key) else "exhausted")
            self.answered.add((key, number))

    @precondition(lambda self: self.granted)
    @rule(age=st.integers(1, 6), share=shares, reward=st.sampled_from([None, 0, 1, -3]), over=st.booleans())
    def outcome(self, age, share, reward, over):
        (key, number), grant = list(self.granted.items())[-min(age, len(self.granted))]
        cost = share and round(grant.reserved * Decimal(share), 6) + (over and self.overcharges)
        self.feed.outcome(number, site=key, reward=reward, cost=None if cost is None else float(cost))
        if cost is not None and (grant.charged is None or (grant.assumed and cost > grant.reserved)):
            self.spent[key] += cost - (grant.charged or 0)
            self.excess[key] += max(cost - grant.reserved, 0)
            self.alerts += cost > grant.reserved
            grant.charged, grant.assumed = cost, False

    @rule(key=keys, number=ids, cost=st.sampled_from([1, -1, "x", float("nan")]))
    def stray_outcome(self, key, number, cost):
        if (key, number) not in self.granted or cost != 1:
            self.feed.outcome(number, site=key, cost=cost)
            assert self.feed.dead_letters[-1].offset == self.feed.records[-1][1]

    @rule(seconds=st.sampled_from([1, 4, 5, 10, 60]))
    def wait(self, seconds):
        for moment in range(self.feed.now + 1000, self.feed.now + seconds * 1000 + 1, 1000):
            if moment % PERIOD == 0:
                for key in KEYS:
                    self.budget[key] = max(ALLOWANCE, min(self.budget[key], self.reserved(key)))
                    self.spent[key] = self.excess[key] = self.owed[key] = Decimal(0)
                for grant in self.granted.values():
                    grant.in_period = Decimal(0)
            for (key, _), grant in self.granted.items():
                if grant.deadline == moment and grant.charged is None:
                    grant.charged, grant.assumed = grant.reserved, True
                    grant.reported = grant.in_period = grant.reserved
                    self.spent[key] += grant.reserved
        self.feed.wait(seconds)

    @rule(key=keys, amount=amounts)
    def top_up(self, key, amount):
        self.feed.command("top-up", key=key, amount=str(amount))
        self.budget[key] += amount
        self.pay(key)

    @rule(key=st.none() | keys, arm=st.sampled_from("abc"), price=st.none() | amounts)
    def change_arm(self, key, arm, price):
        concerned = [self.prices[key]] if key else list(self.prices.values())
        if price is not None:
            self.feed.command("add-arm", key=key, arm=arm, max_cost=str(price))
            for prices in concerned:
                prices[arm] = price
            self.common_arms |= set() if key else {arm}
            return
        self.feed.command("retire-arm", key=key, arm=arm)
        if key or arm in self.common_arms:
            for prices in concerned:
                prices.pop(arm, None)
            self.common_arms -= set() if key else {arm}

    @rule(restart=st.booleans())
    def save(self, restart):
        self.feed.restart() if restart else self.feed.snapshot()

    @precondition(lambda self: self.feed.records)
    @rule(count=st.integers(1, 10))
    def journal_again(self, count):
        self.feed.apply(self.feed.records[-count:])

    @invariant()
    def each_decision_is_charged_once_and_the_budget_holds(self):
        for key in KEYS:
            account = self.feed.account(key)
            books = (self.budget[key], self.spent[key], self.reserved(key))
            assert [account.budget, account.spent, account.reserved] == [amount * 10**6 for amount in books]
            assert self.spent[key] + self.reserved(key) <= self.budget[key] + self.excess[key]
            assert account.owed == self.owed[key] * 10**6
        totals, costs = self.feed.totals(), sum(g.charged or 0 for g in self.granted.values())
        assert totals.spent_ever + totals.uncharged == costs * 10**6
        assert totals.uncharged == 0 or self.SPENDING != Ledger.SPENDING
        assert len(self.feed.alerts) == self.alerts

    def teardown(self):
        """One frame without restarts must give what the many did."""
        if not hasattr(self, "feed") or not self.feed.records:
            return
        whole = BudgetFeed(**self.feed.given)
        whole.now = self.feed.now
        whole.apply(self.feed.records)
        for feed in (whole, self.feed):
            feed.wait(1)
        assert set(whole.counts - self.feed.counts) | set(self.feed.counts - whole.counts) <= {
            "records_redelivered"
        }
        for name in ("decisions", "alerts", "dead_letters"):
            assert sorted(map(repr, getattr(whole, name))) == sorted(map(repr, getattr(self.feed, name)))
        for key in KEYS:
            assert whole.account(key).save() == self.feed.account(key).save()


class CorrectedLedger(Ledger):
    """Under the campaign policy, costs are corrected and grants declined, again and again."""

    SPENDING = {"reward_wait": "30s", "randomise": 0.2}

    @precondition(lambda self: self.granted)
    @rule(
        age=st.integers(1, 6),
        share=shares,
        reward=st.sampled_from([None, 0, 1, "declined"]),
        over=st.booleans(),
    )
    def outcome(self, age, share, reward, over):
        (key, number), grant = list(self.granted.items())[-min(age, len(self.granted))]
        cost = share and round(grant.reserved * Decimal(share), 6)
        if reward == "declined":
            cost = Decimal(0)
            self.feed.outcome(number, site=key, declined=True)
        else:
            if cost is not None and over:
                cost += 3 if grant.charged is not None else self.overcharges
            self.feed.outcome(number, site=key, reward=reward, cost=None if cost is None else float(cost))
        if cost is None or cost == grant.reported:
            return
        before, is_first = grant.charged or 0, grant.charged is None
        step = max(cost - before, -grant.in_period)
        (self.spent if is_first else self.owed)[key] += step
        self.excess[key] += max(cost - grant.reserved, 0) if is_first else 0
        grant.charged = grant.reported = cost
        grant.in_period += step
        self.pay(key)
        is_unpaid = not is_first and cost > before and self.owed[key] > 0
        self.alerts += is_unpaid or cost > max(before, grant.reserved)


TestLedger, TestCorrectedLedger = Ledger.TestCase, CorrectedLedger.TestCase
TestLedger.settings = settings(max_examples=120, stateful_step_count=50)
TestCorrectedLedger.settings = settings(max_examples=60, stateful_step_count=50)
