"""Drives the engines of a budget pipeline by hand, one for each shard."""

import json
from collections import Counter

import msgspec

from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.framing import Framer, shard_of
from thalweg.workers.engine.core.journal import Records, Source, decode_frame, encode_frame
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.spend.totals import Totals

REQUESTS, OUTCOMES, CONTROL = range(3)
SOURCES = [Source(role, f"p.{role}", f"id-{role}", 0) for role in ("requests", "outcomes", "control")]
DEFAULTS = {"model": "omega-star-ucb", "budget": 10, "arms": {"a": {"max_cost": 1}, "b": {"max_cost": 1}}}
START = 1_000_000_000


class BudgetFeed:
    policy = None  # for settings that name none

    def __init__(self, **settings):
        self.given = DEFAULTS | settings
        self.engines = [Engine(self.settings) for _ in range(self.settings.shards)]
        self.now = START
        self.decisions, self.alerts, self.dead_letters, self.warnings = [], [], [], []
        self.records = []
        self.offsets = [0, 0, 0]
        self._saved = [{} for _ in self.engines]

    @property
    def settings(self):
        spending = {"policy": self.policy} | self.given.get("spending", {})
        return msgspec.convert(self.given | {"spending": spending}, EngineSettings)

    @property
    def counts(self):
        """The counters that are not zero."""
        return sum((Counter(engine.counts()) for engine in self.engines), Counter())

    @property
    def reasons(self):
        return [letter.reason for letter in self.dead_letters]

    def totals(self):
        return Totals().add(a for engine in self.engines for a in engine.program.accounts.by_key.values())

    def account(self, key=None):
        accounts = self.engines[shard_of(key, len(self.engines))].program.accounts
        return accounts.by_key.get(key) or accounts.fresh(key)

    def money(self, key=None):
        """Return the budget, what is spent and what is reserved."""
        account = self.account(key)
        return account.budget / 1e6, account.spent / 1e6, account.reserved / 1e6

    def record(self, source, value):
        """Make the next record of a source without sending it."""
        self.offsets[source] += 1
        encoded = json.dumps(value).encode() if isinstance(value, dict) else value
        self.records.append((source, self.offsets[source] - 1, self.now, self.now, None, encoded))
        return self.records[-1]

    def apply(self, records, wall=0):
        columns = Records(*map(list, zip(*records, strict=True)))
        for shard, frame in Framer(self.settings, SOURCES).frames(columns, records[-1][3], wall):
            self._process(self.engines[shard], frame)

    def send(self, source, value):
        self.apply([self.record(source, value)])

    def request(self, request_id, **fields):
        """Return the decision, if there is one."""
        before = len(self.decisions)
        self.send(REQUESTS, {"id": request_id, **fields})
        return self.decisions[-1] if len(self.decisions) > before else None

    def outcome(self, request_id, **fields):
        self.send(OUTCOMES, {"id": request_id, **fields})

    def command(self, command, **fields):
        self.send(CONTROL, {"command": command, **fields})

    def wait(self, seconds):
        self.now += round(seconds * 1000)
        for engine in self.engines:
            self._process(engine, Framer(self.settings, SOURCES).idle_frame(self.now))

    def configure(self, **changes):
        self.given |= changes
        for engine in self.engines:
            self._process(engine, Framer(self.settings, SOURCES).settings_frame())

    def snapshot(self):
        """Save only what changed, as a worker does."""
        self._saved = [
            {name: old[name] if data is None else data for name, data in engine.save().items()}
            for engine, old in zip(self.engines, self._saved, strict=True)
        ]

    def restart(self):
        self.snapshot()
        self.engines = [Engine.restore(parts) for parts in self._saved]

    def _process(self, engine, frame):
        outputs = engine.process(decode_frame(encode_frame(frame)))
        for name in ("decisions", "alerts", "dead_letters", "warnings"):
            getattr(self, name).extend(getattr(outputs, name))
