"""Requests for sixteen budgets, with outcomes that come whole, in halves, twice, corrected or never."""

import base64
import json
import time
from collections import Counter, defaultdict
from decimal import Decimal
from typing import ClassVar

from tests.faults.stream import REPLY_WAIT, Stream
from thalweg.workers.engine.core.journal import decode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.kafka.remote.budget import describe
from thalweg.workers.replay.recording import JournalFrame, read_recording

SITES = [f"s{n}" for n in range(16)]
SMALL, LARGE, TOP_UP = 40, 1_000_000, 15
PERIOD = 30  # seconds
BUDGETS = {site: LARGE if n % 2 else SMALL for n, site in enumerate(SITES)}


class SpendingStream(Stream):
    SETTINGS: ClassVar = {
        "model": "omega-star-ucb",
        "budget": 0,
        "arms": {"a": {"max_cost": 0.3}, "b": {"max_cost": 1}, "c": {"max_cost": 2}},
        "spending": {"outcome_wait": REPLY_WAIT, "reward_wait": "1h", "randomise": 0.1, "budgets": BUDGETS},
    }
    INPUTS = ("requests", "outcomes", "control")
    OUTPUTS = ("decisions", "alerts", "dead-letters")

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self._consumer = self._reader("decisions")
        self._played_late = set()
        self._budgets = dict(BUDGETS)
        self._answered = set()
        self._costs = {}  # by id: the last cost, and the number of records that carry one

    def command(self, number):
        if number % 4 == 3:
            return {"command": ("pause-arm", "resume-arm")[number // 4 % 2], "arm": "b"}
        if number % 3 == 1:
            return {"command": "add-arm", "arm": f"new{number}", "max_cost": 0.5}
        site = SITES[2 * number % len(SITES)]
        self._budgets[site] += TOP_UP
        return {"command": "top-up", "key": site, "amount": TOP_UP}

    def show(self):
        return describe(self._config, self._deployment.name, None)

    def check(self, replayed, malformed, recording):
        """Work out each key's charges from the topics alone, and compare the workers' ledger with them."""
        late = Counter()
        for letter in self._distinct("dead-letters"):
            assert letter["reason"] in ("invalid_json", "late_outcome")
            late[letter["id"]] += any(
                word in base64.b64decode(letter["value"]) for word in (b"cost", b"declined")
            )
        refused = late.keys() - self._played_late - {None}
        assert not refused, f"{len(refused)} outcomes were sent in time and refused: {sorted(refused)[:5]}"
        charges = defaultdict(Decimal)
        for decision in self._distinct("decisions"):
            assert decision["arm"] != "a" or int(decision["id"]) % 10, "an arm that was not eligible"
            cost, records = self._costs.get(decision["id"], (0, 0))
            charges[decision["key"]] += (
                cost if late[decision["id"]] < records else Decimal(decision["reserved"])
            )
        ledgers = {site: describe(self._config, self._deployment.name, site) for site in SITES}
        for site, ledger in ledgers.items():
            spent, uncharged, reserved = (
                Decimal(ledger[name]) for name in ("spent_ever", "uncharged", "reserved")
            )
            assert (spent + uncharged, reserved) == (charges[site], 0)
            self._check_budget(site, spent, Decimal(ledger["budget"]))
        counters = self.show()["counters"]
        assert counters["granted"] == counters["settled"] + counters["settled_at_deadline"]
        self._check_every_frame(recording)
        return {
            "decisions granted": counters["granted"],
            "played late": len(self._played_late),
            "costs assumed": counters["costs_assumed"],
            "corrections": counters["corrections"],
            "raised beyond a budget": counters["corrections_uncharged"],
            "declined": counters["declined"],
            "paced": counters["paced"],
            "budgets used up": sum(Decimal(ledger["left"]) < 0.3 for ledger in ledgers.values()),
        }

    def _check_budget(self, site, spent, budget):
        assert spent <= budget == self._budgets[site]

    def _check_every_frame(self, recording):
        with recording.open("rb") as file:
            for entry in read_recording(file):
                if isinstance(entry, JournalFrame):
                    frame = decode_frame(entry.data)
                    if entry.offset == 0:
                        engine = Engine(frame.settings)
                    engine.process(frame)
                    assert all(account.left >= 0 for account in engine.program.accounts.by_key.values())

    def _distinct(self, use):
        return {event["event_id"]: event for event in self._deployment.events(use)}.values()

    def _send_row(self):
        request = {"id": str(self.rows), "site": self._random.choice(SITES)}
        request["context"] = {"device": self._random.choice("abc"), "age": self._random.uniform(18, 80)}
        if self.rows % 10 == 0:
            request["eligible"] = ["b", "c"]
        for _ in range(1 + (self._random.random() < 0.02)):
            self._send("requests", request)

    def _react(self):
        for message in self._consumer.consume(10_000, 0):
            if (
                message.error() is None
                and (decision := json.loads(message.value()))["id"] not in self._answered
            ):
                self._answered.add(decision["id"])
                if decision["status"] == "granted":
                    self._play(decision)
                    if not self._is_in_time(message):
                        self._played_late.add(decision["id"])

    def _play(self, decision):
        cost = Decimal(decision["reserved"]) * self._random.randrange(101) / 100
        reward, price = {"reward": self._random.random()}, {"cost": float(cost)}
        whole, guess = reward | price, {"reward": 0, "cost": float(decision["reserved"]) / 2}
        declined = {"declined": True}
        (parts,) = self._random.choices(
            [
                [whole],
                [whole, whole],
                [price, reward],
                [price],
                [],
                [guess, whole],
                [declined],
                [declined, whole],
            ],
            [16, 1, 1, 1, 1, 3, 1, 1],
        )
        last = 0 if parts == [declined] else cost
        self._costs[decision["id"]] = last, sum(part is not reward for part in parts)
        for part in parts:
            self._send("outcomes", {"id": decision["id"], "site": decision["key"], **part})

    def _wind_up(self):
        self._consumer.close()


class PacedStream(SpendingStream):
    """The budgets renew, and are spent evenly."""

    SETTINGS: ClassVar = SpendingStream.SETTINGS | {
        "spending": SpendingStream.SETTINGS["spending"] | {"pacing": "even", "renew_interval": f"{PERIOD}s"}
    }

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self._started_at = time.time()

    def check(self, replayed, malformed, recording):
        figures = super().check(replayed, malformed, recording)
        assert min(figures["paced"], figures["corrections"]) > 0
        return figures

    def _check_budget(self, site, spent, budget):
        periods = int(time.time() // PERIOD - self._started_at // PERIOD)
        assert SMALL / 2 < spent <= self._budgets[site] + periods * BUDGETS[site]
