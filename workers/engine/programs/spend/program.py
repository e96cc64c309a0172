"""The pipeline that answers requests with arms, and never reserves more than a budget has left."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec

from thalweg.models.bandits import policy
from thalweg.models.bandits.campaign import policy as campaign_policy
from thalweg.models.bandits.campaign.contexts import ContextLimits, Contexts
from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError
from thalweg.schemas.budget import Alert, BudgetCommand, Decision, Status
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import MILLIONTHS, write_money
from thalweg.schemas.section import milliseconds
from thalweg.schemas.wire.codec import EventDecoder, EventError
from thalweg.workers.engine.core.framing import shard_of
from thalweg.workers.engine.core.inputs import Input, id_text
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.program import Context, Handler, Metrics, Program, by_label
from thalweg.workers.engine.core.rows import Origin
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.programs.spend.account import Account, Pool
from thalweg.workers.engine.programs.spend.accounts import Accounts, SavedAccounts
from thalweg.workers.engine.programs.spend.bookings import Excess
from thalweg.workers.engine.programs.spend.decisions import (
    Decisions,
    Grant,
    SavedDecisions,
    SpendingCounters,
)
from thalweg.workers.engine.programs.spend.reading import barred_arms, read_context, read_outcome
from thalweg.workers.engine.programs.spend.totals import Totals
from thalweg.workers.engine.waiting.ledger import period_start
from thalweg.workers.engine.waiting.pacing import Pacer, Period

_PART = "ledger"
_FORMAT = 2
_MIGRATIONS = {1: dict}  # Format 2 added fields, which an older version would drop unseen.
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
        self._decisions = Decisions(self._by_key, context.counters, self._warn)
        self._possible_repeats: set[str] = set()
        self._ignored: list[str] = []  # what could not be used of the request in hand
        self._unread = 0  # requests with fields that the published policy ignores; only for the log
        self._renews_at = self._period = _NEVER
        self._granted_at = 0  # of the latest grant; it never falls, although a wall clock may
        # For a replay that estimates other settings. It is given each record that was not refused.
        self.witness: Callable[[str, Any], None] | None = None
        self._read_settings()

    @classmethod
    def compile_kernels(cls) -> None:
        policy.compile_kernels()
        campaign_policy.compile_kernels()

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
        if (cap := self.accounts.pool.budget) is not None:
            parts["total"] = cap
            parts["budget"] = min(totals.budget, cap)
            taken = totals.spent + totals.reserved + self.accounts.pool.owed
            parts["left"] = min(totals.left, max(cap - taken, 0))
        yield "keys", (), totals.keys
        yield from by_label("spending_events_total", self.counts())
        yield from by_label("budget_amount", {name: amount / MILLIONTHS for name, amount in parts.items()})
        yield "budget_spent_total", (), totals.spent_ever / MILLIONTHS
        yield "budget_overcharged_total", (), totals.overcharged / MILLIONTHS
        yield "budget_uncharged", (), totals.uncharged / MILLIONTHS
        yield "budget_reward", (), totals.reward
        yield from by_label("arm_pulls", dict(totals.pulls.most_common(_MAX_ARMS_SHOWN)))
        yield "arms_paused", (), len(self.accounts.paused.union(*(a.paused for a in self._by_key.values())))

    def configure(self) -> None:
        self.accounts.configure(self.context.settings, self._decisions.counters.granted)
        self._read_settings()
        self._decisions.advance(self.now)  # The wait may have become shorter.

    def follow_upgrade(self) -> None:
        self._limits = _context_limits(self.context.settings)

    def advance(self, now: int) -> None:
        if now >= self._renews_at:
            start = self._period_start(now)
            self._decisions.advance(start - 1)  # Earlier deadlines are charged to the periods that ended.
            for account in self._by_key.values():
                account.renew()
            self._renews_at, self._decisions.period = start + self._period, start
        self._decisions.advance(now)

    def extend_waits(self, slack: Mapping[str, int]) -> None:
        self._decisions.extend_wait(slack.get("outcomes", 0))
        if self.witness:
            self.witness("slack", dict(slack))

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
        warning = self.accounts.obey(event, key)
        if self.witness:
            self.witness("control", event)
        return warning

    def reporting_shard(self, value: bytes | None) -> int:
        try:
            return shard_of(command_key(_decode_command(value)), self.context.settings.shards)
        except (EventError, InputError):
            return 0

    def flush(self) -> None:
        self._decisions.flush()

    def keep_only(self, share: Share) -> None:
        self.accounts.keep_only(share)
        self._decisions.keep_only(share)

    def save(self, parts: Parts, everything: bool) -> dict[str, Any]:
        accounts, decisions = self.accounts.save(parts, everything), self._decisions.save(parts, everything)
        saved = _Saved(self.now, self._decisions.counters, accounts, decisions, self._granted_at)
        parts[_PART] = pack_state(_PART, _FORMAT, saved)
        return {}

    def restore(self, saved: Any, parts: Mapping[str, bytes]) -> None:
        ledger, _ = unpack_state(parts[_PART], _PART, _FORMAT, _Saved, _MIGRATIONS)
        self._decisions.now, self._decisions.counters = ledger.now, ledger.counters
        self._granted_at = ledger.granted_at
        self.accounts.restore(ledger.accounts, parts)
        self._decisions.restore(ledger.decisions, parts)
        self._read_settings()

    def _read_settings(self) -> None:
        settings = self.context.settings
        self._decisions.configure(settings)
        self._max_pending = settings.max_pending
        self._is_published, self._paces = settings.spending.is_published, settings.spending.pacing == "even"
        self._limits = _context_limits(settings)
        self._renews_at = _NEVER
        if settings.spending.renew_interval is not None:
            self._period = milliseconds(settings.spending.renew_interval)
            self._renews_at = self._period_start(self.now) + self._period

    def _period_start(self, now: int) -> int:
        return period_start(now, self._period, self.context.settings.spending.renew_from)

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
        account, ignored = self._by_key.get(key), self._ignored
        context, unwanted = self._read_request(record, account)
        account = account or self.accounts.open_if_funded(key)
        barred: Collection[str] = unwanted
        hurry, crowded = 0.0, len(decisions.open.index) >= self._max_pending
        if account is not None:
            barred = account.paused.union(unwanted) if unwanted else account.paused
            hurry = self._hurry(account) if self._paces else 0.0
        grant = (
            self._grant(account, context, barred, hurry) if account and hurry >= 0 and not crowded else None
        )
        if account and grant:
            counters.granted += 1
            decisions.add_grant(name, grant)
            propensity = grant.pull.propensity if grant.pull else None
            price = account.arms[grant.arm].price_text
            decision = Decision(event_id, request_id, key, "granted", grant.arm, price, propensity)
        else:
            decisions.add_refusal(name)
            decision = Decision(event_id, request_id, key, self._refusal(account, barred, crowded), None, "0")
        self.context.outputs.decisions.append(decision)
        if ignored:
            counters.fields_ignored += 1
            self._warn(counters.fields_ignored, f"part of request {request_id!r} was ignored: {ignored[0]}")
        if self.witness:
            self.witness("requests", (record, decision, grant))

    def _read_request(self, record: Input, account: Account | None) -> tuple[dict[str, Any], Collection[str]]:
        """Return the context, and the arms that are not eligible."""
        event, ignored = record.event, self._ignored
        ignored.clear()
        if not (event.context or event.eligible):
            return {}, ()
        if self._is_published:
            self._unread += 1
            self._warn(self._unread, 'context and eligible are ignored unless spending.policy = "campaign"')
            return {}, ()
        context, bandit = read_context(event.context, ignored), account.policy if account else None
        (bandit.contexts if isinstance(bandit, CampaignPolicy) else Contexts()).check(context, self._limits)
        return context, barred_arms(event.eligible, account.arms if account else self.accounts.arms, ignored)

    def _hurry(self, account: Account) -> float:
        """Negative if the account, or all of them together, are ahead of the plan."""
        now, hurry = self._decisions.now, 1.0
        period = Period(self._renews_at - self._period, self._period)
        holders: tuple[Account, Pool] = account, account.pool
        for holder in holders:
            if holder.budget is not None:
                holder.pacer = holder.pacer or Pacer(now)
                hurry = min(
                    hurry, holder.pacer.hurry(now, period, holder.budget, holder.spent, holder.reserved)
                )
        account.changed = True
        return hurry

    def _grant(
        self, account: Account, context: dict[str, Any], barred: Collection[str], hurry: float
    ) -> Grant | None:
        """Choose an arm that is affordable at its highest cost, and reserve that."""
        # Counted from the request, a backlog's deadlines would pass before anyone saw its decisions.
        at = max(self._granted_at, self._decisions.now, self.context.sequenced_at)
        # A float holds every price exactly, so rounding a larger sum cannot change a comparison.
        bandit, available, pull = account.policy, float(account.available), None
        if isinstance(bandit, CampaignPolicy):
            rows = bandit.encode(context, self._limits, self._ignored) if context else ()
            account.changed |= bool(context)
            pull = bandit.choose(available, self._decisions.aging_now, float(at), rows, barred, hurry)
            chosen = pull.arm if pull else None
        else:
            chosen = bandit.choose(available, barred)
        if chosen is None:
            return None
        self._granted_at = at
        return Grant(account.key, chosen, account.reserve(chosen).price, at, pull)

    def _refusal(self, account: Account | None, barred: Collection[str], crowded: bool) -> Status:
        counters, pool = self._decisions.counters, self.accounts.pool
        cheapest = account.cheapest(barred) if account else None
        if barred and cheapest is None and (account or len(barred) == len(self.accounts.arms)):
            counters.none_eligible += 1
            return "none_eligible"
        waits = crowded
        if crowded:
            counters.requests_overflowed += 1
            self._warn(counters.requests_overflowed, "max_pending decisions are open, so a request must wait")
        elif account and cheapest is not None and cheapest <= account.left:
            is_paced = cheapest <= account.available  # or else held by the cap on all keys
            counters.paced += is_paced
            waits = is_paced or pool.reserved > 0
        elif account:
            waits = account.reserved > 0
        counters.told_to_wait += waits
        counters.exhausted += not waits
        return "wait" if waits else "exhausted"

    def _on_outcome(self, record: Input) -> None:
        reward, cost, declined = read_outcome(record.event, may_decline=not self._is_published)
        counters = self._decisions.counters
        late = counters.rewards_late
        if excess := self._decisions.add_outcome(record.name, record.key, reward, cost, declined):
            self._alert(excess, record.key, record.origin)
        if counters.rewards_late > late:
            self._warn(
                late + 1, f"the reward of {record.origin.id!r} came after reward_wait: only its cost counts"
            )
        if self.witness:
            self.witness(
                "outcomes", (record, None if counters.rewards_late > late else reward, cost, declined)
            )

    def _alert(self, excess: Excess, key: str | None, origin: Origin) -> None:
        account, counters = self._by_key[key], self._decisions.counters
        account.overcharged += excess.overcharged
        alert = Alert(
            event_id=self.context.partitions.event_id("overcharge", origin),
            id=origin.id,
            key=key,
            kind=excess.kind,
            arm=excess.arm,
            reserved=write_money(excess.reserved),
            cost=write_money(excess.cost),
            over_budget=write_money(max(-account.left, 0)),
            uncharged=write_money(account.uncharged) if excess.kind == "uncharged" else None,
        )
        self.context.outputs.alerts.append(alert)
        if excess.kind == "uncharged":
            counters.corrections_uncharged += 1
            problem = f"the cost of {alert.id!r} was raised to {alert.cost}, which its budget cannot pay"
            self._warn(counters.corrections_uncharged, f"{problem}; {alert.uncharged} is uncharged in all")
        else:
            counters.overcharges += 1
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


def _context_limits(settings: EngineSettings) -> ContextLimits:
    return ContextLimits(
        settings.max_features, settings.max_categories, settings.feature_types, settings.strict_values
    )
