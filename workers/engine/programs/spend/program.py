"""The pipeline that answers requests with arms, and never reserves more than a budget has left."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from thalweg.models.bandits import policy
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.vocabulary import InputError
from thalweg.schemas.budget import MAX_REWARD, Alert, BudgetCommand, Decision, Outcome
from thalweg.schemas.money import MILLIONTHS, MoneyError, read_money, write_money
from thalweg.schemas.section import milliseconds
from thalweg.schemas.wire.codec import EventDecoder, EventError
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.inputs import Input, id_text
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler, Metrics, Program, by_label
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.programs.spend.accounts import Accounts, SavedAccounts
from thalweg.workers.engine.programs.spend.decisions import (
    Decisions,
    Grant,
    Overcharge,
    SavedDecisions,
    SpendingCounters,
)
from thalweg.workers.engine.programs.spend.totals import Totals

_PART = "ledger"
_FORMAT = 1
_NEVER = 2**63
_MAX_ARMS_SHOWN = 200  # Each key may have arms of its own.
_decode_command = EventDecoder(BudgetCommand).decode


class _Saved(msgspec.Struct):
    now: int
    counters: SpendingCounters
    accounts: SavedAccounts
    decisions: SavedDecisions
    granted_at: int = 0


class BudgetProgram(Program):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.accounts = Accounts(context.settings)
        self._by_key = self.accounts.by_key
        self._decisions = Decisions(self._by_key, context.counters)
        self._possible_repeats: set[str] = set()
        self._renews_at = self._period = _NEVER
        self._granted_at = 0  # of the latest grant; it never falls, although a wall clock may
        self._read_settings()

    @classmethod
    def compile_kernels(cls) -> None:
        policy.compile_kernels()

    @property
    def now(self) -> int:
        return self._decisions.now

    @property
    def pending(self) -> int:
        return len(self._decisions.open.index)

    @property
    def renews_at(self) -> int | None:
        return None if self._renews_at == _NEVER else self._renews_at

    def counts(self) -> dict[str, int]:
        return msgspec.structs.asdict(self._decisions.counters)

    def metrics(self) -> Metrics:
        totals = Totals().add(self._by_key.values())
        parts = {name: getattr(totals, name) for name in ("budget", "spent", "reserved", "left")}
        parts["over"] = totals.over_budget
        yield "keys", (), totals.keys
        yield from by_label("spending_events_total", self.counts())
        yield from by_label("budget_amount", {name: amount / MILLIONTHS for name, amount in parts.items()})
        yield "budget_spent_total", (), totals.spent_ever / MILLIONTHS
        yield "budget_overcharged_total", (), totals.overcharged / MILLIONTHS
        yield "budget_reward", (), totals.reward
        yield from by_label("arm_pulls", dict(totals.pulls.most_common(_MAX_ARMS_SHOWN)))

    def configure(self) -> None:
        self.accounts.configure(self.context.settings)
        self._read_settings()
        self._decisions.advance(self.now)  # The wait may have become shorter.

    def advance(self, now: int) -> None:
        if now >= self._renews_at:
            start = self._period_start(now)
            self._decisions.advance(start - 1)  # Earlier deadlines are charged to the periods that ended.
            for account in self._by_key.values():
                account.renew()
            self._renews_at = start + self._period
        self._decisions.advance(now)

    def extend_waits(self, slack: Mapping[str, int]) -> None:
        self._decisions.extend_wait(slack.get("outcomes", 0))

    def handler(self, role: str, inputs: Iterable[Input]) -> Handler:
        if role == "outcomes":
            return self._on_outcome
        self._possible_repeats = self._decisions.possible_repeats([record.name for record in inputs])
        return self._on_request

    def read_command(self, value: bytes | None) -> BudgetCommand:
        return _decode_command(value)

    def obey(self, event: BudgetCommand) -> str | None:
        key = command_key(event)
        if key is not None and shard_of(key, self.context.settings.shards) != self.context.shard:
            return None
        return self.accounts.obey(event, key)

    def reporting_shard(self, value: bytes | None) -> int:
        try:
            return shard_of(command_key(_decode_command(value)), self.context.settings.shards)
        except (EventError, InputError):
            return 0

    def flush(self) -> None:
        self._decisions.flush()

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        accounts, decisions = self.accounts.save(parts, everything), self._decisions.save(parts, everything)
        saved = _Saved(self.now, self._decisions.counters, accounts, decisions, self._granted_at)
        parts[_PART] = pack_state(_PART, _FORMAT, saved)
        return {}

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        ledger, _ = unpack_state(parts[_PART], _PART, _FORMAT, _Saved)
        self._decisions.now, self._decisions.counters = ledger.now, ledger.counters
        self._granted_at = ledger.granted_at
        self.accounts.restore(ledger.accounts, parts)
        self._decisions.restore(ledger.decisions, parts)
        self._read_settings()

    def _read_settings(self) -> None:
        settings = self.context.settings
        self._decisions.configure(settings)
        self._max_pending = settings.max_pending
        self._renews_at = _NEVER
        if settings.spending.renew_interval is not None:
            self._period = milliseconds(settings.spending.renew_interval)
            self._renews_at = self._period_start(self.now) + self._period

    def _period_start(self, now: int) -> int:
        anchor = self.context.settings.spending.renew_from
        return now - (now - (0 if anchor is None else round(anchor.timestamp() * 1000))) % self._period

    def _on_request(self, record: Input) -> None:
        name, key, request_id = record.name, record.key, record.origin.id
        event_id = self.context.partitions.event_id("decision", record.origin)
        decisions = self._decisions
        counters = decisions.counters
        if name in self._possible_repeats and decisions.is_known(name):
            counters.requests_repeated += 1
            self._warn(
                counters.requests_repeated, f"request {request_id!r} repeats an id, and gets no answer"
            )
            return
        account = self._by_key.get(key) or self.accounts.open_if_funded(key)
        crowded = len(decisions.open.index) >= self._max_pending
        if account and not crowded and (chosen := account.grant()) is not None:
            arm = account.arms[chosen]
            counters.granted += 1
            # Counted from the request, a backlog's deadlines would pass before anyone saw its decisions.
            self._granted_at = max(self._granted_at, decisions.now, self.context.sequenced_at)
            decisions.open.add(name, Grant(key, chosen, arm.price, self._granted_at))
            decision = Decision(event_id, request_id, key, "granted", chosen, arm.price_text)
        else:
            decisions.add_refusal(name)
            if crowded:
                counters.requests_overflowed += 1
                self._warn(
                    counters.requests_overflowed, "max_pending decisions are open, so a request must wait"
                )
            if crowded or (account and account.reserved):
                counters.told_to_wait += 1
                decision = Decision(event_id, request_id, key, "wait", None, "0")
            else:
                counters.exhausted += 1
                decision = Decision(event_id, request_id, key, "exhausted", None, "0")
        self.context.outputs.decisions.append(decision)

    def _on_outcome(self, record: Input) -> None:
        event: Outcome = record.event
        reward = event.reward
        if reward is not None and not (type(reward) is float and -MAX_REWARD <= reward <= MAX_REWARD):
            reward = _read_reward(reward)
        if event.cost is not None:
            try:
                cost = read_money(event.cost, "cost")
            except MoneyError as error:
                raise InputError("invalid_outcome", str(error)) from None
        elif reward is None:
            raise InputError("invalid_outcome", "the reward and the cost are both absent, null or not finite")
        else:
            cost = None
        if overcharge := self._decisions.add_outcome(record.name, record.key, reward, cost):
            self._alert(overcharge, record.key, record.origin)

    def _alert(self, overcharge: Overcharge, key: str | None, origin: Origin) -> None:
        account, counters = self._by_key[key], self._decisions.counters
        counters.overcharges += 1
        account.overcharged += overcharge.cost - overcharge.reserved
        alert = Alert(
            event_id=self.context.partitions.event_id("overcharge", origin),
            id=origin.id,
            key=key,
            kind="overcharge",
            arm=overcharge.arm,
            reserved=write_money(overcharge.reserved),
            cost=write_money(overcharge.cost),
            over_budget=write_money(max(-account.left, 0)),
        )
        self.context.outputs.alerts.append(alert)
        problem = f"decision {alert.id!r} cost {alert.cost}, but max_cost reserved only {alert.reserved}"
        self._warn(counters.overcharges, f"{problem}; the budget holds only if max_cost is true")

    def _warn(self, occurrences: int, text: str) -> None:
        """Log the first occurrence, the tenth, the hundredth and so on."""
        if str(occurrences).rstrip("0") == "1":
            self.context.outputs.warnings.append(f"{text} ({occurrences:,} so far)")


def command_key(command: BudgetCommand) -> str | None:
    try:
        return None if command.key is None else id_text(command.key)
    except InputError:
        raise InputError("invalid_key", "the key is empty, or too long") from None


def _read_reward(given: float | str) -> float:
    try:
        if abs(reward := float(given)) <= MAX_REWARD and "_" not in str(given):  # Python reads "1_0" as 10.
            return reward
    except ValueError:
        pass
    raise InputError("invalid_outcome", f"reward is {given!r:.40}: give a number within ±{MAX_REWARD:g}")
