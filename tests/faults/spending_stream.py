"""Requests for sixteen budgets, with outcomes that come whole, in halves, twice or never."""

import base64
import json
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
BUDGETS = {site: LARGE if n % 2 else SMALL for n, site in enumerate(SITES)}


class SpendingStream(Stream):
    SETTINGS: ClassVar = {
        "model": "omega-star-ucb",
        "budget": 0,
        "arms": {"a": {"max_cost": 0.3}, "b": {"max_cost": 1}, "c": {"max_cost": 2}},
        "spending": {"outcome_wait": REPLY_WAIT, "budgets": BUDGETS},
    }
    INPUTS = ("requests", "outcomes", "control")
    OUTPUTS = ("decisions", "alerts", "dead-letters")

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self._consumer = self._reader("decisions")
        self._played_late = set()
        self._budgets = dict(BUDGETS)
        self._answered = set()
        self._costs = {}  # by id: the cost, and the number of records that carry it

    def command(self, number):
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
            late[letter["id"]] += b"cost" in base64.b64decode(letter["value"])
        refused = late.keys() - self._played_late - {None}
        assert not refused, f"{len(refused)} outcomes were sent in time and refused: {sorted(refused)[:5]}"
        charges = defaultdict(Decimal)
        for decision in self._distinct("decisions"):
            cost, records = self._costs.get(decision["id"], (0, 0))
            charges[decision["key"]] += (
                cost if late[decision["id"]] < records else Decimal(decision["reserved"])
            )
        live = self.show()
        for site, budget in self._budgets.items():
            found = [Decimal(live["keys"][site][name]) for name in ("budget", "spent", "reserved")]
            assert found == [budget, charges[site], 0]
            assert charges[site] <= budget
        counters = live["counters"]
        assert counters["granted"] == counters["settled"] + counters["settled_at_deadline"]
        self._check_every_frame(recording)
        return {
            "decisions granted": counters["granted"],
            "played late": len(self._played_late),
            "costs assumed": counters["costs_assumed"],
            "budgets used up": sum(budget - charges[site] < 0.3 for site, budget in self._budgets.items()),
        }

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
        whole = reward | price
        (parts,) = self._random.choices(
            [[whole], [whole, whole], [price, reward], [price], []], [16, 1, 1, 1, 1]
        )
        self._costs[decision["id"]] = cost, sum("cost" in part for part in parts)
        for part in parts:
            self._send("outcomes", {"id": decision["id"], "site": decision["key"], **part})

    def _wind_up(self):
        self._consumer.close()
