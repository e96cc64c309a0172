"""A shard's accounts by key, and what steers them: the settings and the commands."""

from collections.abc import Collection, Mapping

import msgspec
from xxhash import xxh3_64_intdigest

from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.bandits.policy import Policy
from thalweg.models.bandits.settings import CampaignSettings, Ranges
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError
from thalweg.schemas.budget import MAX_ARMS, ArmConfig, BudgetCommand
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.money import read_exact_money, write_money
from thalweg.schemas.section import milliseconds
from thalweg.workers.engine.core.inputs import id_text, require_room_for_key
from thalweg.workers.engine.core.parts import Parts
from thalweg.workers.engine.core.share import Share
from thalweg.workers.engine.programs.spend.account import Account, Pool, SavedAccount, with_changes
from thalweg.workers.engine.waiting.pacing import Pacer

_KIND = "account group"
_FORMAT = 2
_MIGRATIONS = {1: list}  # Format 2 added fields, which an older version would drop unseen.
_ACCOUNTS_PER_PART = 64


class SavedAccounts(msgspec.Struct):
    arms: dict[str, Ranges]
    groups: int
    paused: list[str] = []
    pacer: Pacer | None = None
    first_serial: int = 0


class Accounts:
    """Of a command and a change to the configuration that concern the same arm, the later one holds."""

    def __init__(self, settings: EngineSettings) -> None:
        self.by_key: dict[str | None, Account] = {}
        self.arms = _configured_arms(settings)  # what a new key starts with
        self.paused: set[str] = set()  # likewise
        self.pool = Pool()
        self._first_serial = 0  # above that of every pull from before the latest change of policy
        self._take(settings)

    def configure(self, settings: EngineSettings, granted: int) -> None:
        """`granted` counts the shard's decisions so far."""
        old, new = _configured_arms(self._settings), _configured_arms(settings)
        changes_policy = settings.spending.is_published != self._settings.spending.is_published
        self._take(settings)
        if changes_policy:
            # A shard that was split off has not counted its keys' earlier pulls.
            policies = (account.policy for account in self.by_key.values())
            serials = (policy.next_serial for policy in policies if isinstance(policy, CampaignPolicy))
            self._first_serial = max(granted, self._first_serial, *serials)
            for account in self.by_key.values():
                self._change_policy(account)
        if changes := {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}:
            self._change_arms(changes)
        for key, account in self.by_key.items():
            account.set_allowance(self._allowance(key))
            account.policy.configure(self._bandit_settings(key))
            if account.pacer is not None and settings.spending.pacing == "off":
                account.pacer, account.changed = None, True

    def fresh(self, key: str | None) -> Account:
        """Return what a key starts with, without keeping it."""
        account = Account(key, self._allowance(key), self._new_policy(key, self.arms), self.pool)
        account.paused = set(self.paused)
        return account

    def open(self, key: str | None) -> Account:
        if key not in self.by_key:
            require_room_for_key(len(self.by_key), self._settings.max_keys)
            self.by_key[key] = self.fresh(key)
        return self.by_key[key]

    def open_if_funded(self, key: str | None) -> Account | None:
        """Keys without money take no room, or their requests could shut out those that have some."""
        return self.open(key) if self._allowance(key) else None

    def obey(self, command: BudgetCommand, key: str | None) -> str | None:
        """Return a warning, if there is one."""
        if key is not None and self._settings.key_field is None:
            raise InputError("invalid_command", "the pipeline has no key_field: leave out the key")
        if command.arm is None:
            self._top_up(command, key)
            return None
        known = self.by_key[key].arms if key is not None and key in self.by_key else self.arms
        change = _checked_change(command, known)
        if command.command in ("pause-arm", "resume-arm"):
            self._pause(command.arm, command.command == "pause-arm", key)
        elif key is not None:
            self._change_arm_of(self.open(key), command.arm, change)
        elif change is not None:
            return self._add_for_all(command.arm, change)
        else:
            self._change_arms({command.arm: None})
        return None

    def keep_only(self, share: Share) -> None:
        for key in [key for key in self.by_key if not share.has_key(key)]:
            del self.by_key[key]
        if (total := self._settings.spending.total_budget) is None:
            return
        taken = sum(account.spent + account.reserved + account.owed for account in self.by_key.values())
        if taken > (part := read_exact_money(total) // share.after):
            raise ValueError(
                f"the keys of the new shard {share.number} have taken {write_money(taken)} of total_budget, "
                f"which is more than its part of {write_money(part)}, so the others could overspend. "
                "Take the backup just after a renewal, or after raising total_budget"
            )
        if self.pool.pacer is not None:
            self.pool.pacer.spent_before = share.part_of(self.pool.pacer.spent_before)

    def save(self, parts: Parts, everything: bool) -> SavedAccounts:
        accounts = list(self.by_key.values())
        starts = range(0, len(accounts), _ACCOUNTS_PER_PART)
        for number, start in enumerate(starts):
            group, data = accounts[start : start + _ACCOUNTS_PER_PART], None
            if everything or any(account.changed for account in group):
                data = pack_state(_KIND, _FORMAT, [account.save() for account in group])
            parts[f"accounts/{number}"] = data
        if not everything:
            for account in accounts:
                account.changed = False
        return SavedAccounts(self.arms, len(starts), sorted(self.paused), self.pool.pacer, self._first_serial)

    def restore(self, saved: SavedAccounts, parts: Mapping[str, bytes]) -> None:
        self.arms, self.paused, self._first_serial = saved.arms, set(saved.paused), saved.first_serial
        self.pool.pacer = saved.pacer
        for number in range(saved.groups):
            group, _ = unpack_state(
                parts[f"accounts/{number}"], _KIND, _FORMAT, list[SavedAccount], _MIGRATIONS
            )
            for item in group:
                allowance, settings = self._allowance(item.key), self._bandit_settings(item.key)
                account = self.by_key[item.key] = Account.restore(item, allowance, settings, self.pool)
                self.pool.spent += account.spent
                self.pool.reserved += account.reserved
                self.pool.owed += account.owed

    def _top_up(self, command: BudgetCommand, key: str | None) -> None:
        if key is None and (field := self._settings.key_field):
            raise InputError("invalid_command", f"each {field} has its own budget: a top-up needs its key")
        top_up_id = None if command.id is None else id_text(command.id)
        account = self.open(key)
        if top_up_id in account.top_up_ids:
            raise InputError("invalid_command", f"top-up {top_up_id!r} has been applied already")
        account.top_up(read_exact_money(command.amount), top_up_id)

    def _add_for_all(self, arm: str, ranges: Ranges) -> str | None:
        """A full key is passed over. A refusal would hold on its shard only, and the shards would differ."""
        self.arms = with_changes(self.arms, {arm: ranges})
        full = []
        for key, account in self.by_key.items():
            if _has_room(account.arms, arm):
                self._change_arm_of(account, arm, ranges)
            else:
                full.append(str(key))
        if not full:
            return None
        return f"arm {arm!r} was not added for keys that are at the limit of {MAX_ARMS:,} arms: {_some(full)}"

    def _change_arms(self, changes: Mapping[str, Ranges | None]) -> None:
        self.arms = with_changes(self.arms, changes)
        self.paused &= self.arms.keys()
        for account in self.by_key.values():
            returning = self.paused.intersection(changes).difference(account.arms)
            account.change_arms(changes)
            account.paused |= returning

    def _change_arm_of(self, account: Account, arm: str, ranges: Ranges | None) -> None:
        """An arm that is paused for all is paused for a key that gets it back, too."""
        is_new = arm not in account.arms
        account.change_arms({arm: ranges})
        if is_new and arm in self.paused:
            account.pause(arm, True)

    def _pause(self, arm: str, paused: bool, key: str | None) -> None:
        if key is None:
            self.paused = self.paused | {arm} if paused else self.paused - {arm}
        for account in self.by_key.values() if key is None else [self.open(key)]:
            account.pause(arm, paused)

    def _take(self, settings: EngineSettings) -> None:
        self._settings, total = settings, settings.spending.total_budget
        # Shards share no state, so each has an equal part.
        self.pool.budget = None if total is None else read_exact_money(total) // settings.shards
        if total is None or settings.spending.pacing == "off":
            self.pool.pacer = None

    def _new_policy(self, key: str | None, arms: Mapping[str, Ranges]) -> Policy | CampaignPolicy:
        if self._settings.spending.is_published:
            return Policy(self._bandit_settings(key), arms)
        return CampaignPolicy(self._bandit_settings(key), arms, self._first_serial)

    def _change_policy(self, account: Account) -> None:
        old, account.changed = account.policy, True
        if isinstance(old, Policy):
            settings = self._bandit_settings(account.key)
            account.policy = CampaignPolicy.succeeding(old, settings, self._first_serial)
        else:
            account.policy = self._new_policy(account.key, old.ranges())

    def _allowance(self, key: str | None) -> int:
        return read_exact_money(self._settings.spending.budgets.get(key or "", self._settings.budget))

    def _bandit_settings(self, key: str | None) -> CampaignSettings:
        spending = self._settings.spending
        return CampaignSettings(
            reward_wait=milliseconds(spending.reward_wait or spending.outcome_wait) / 1000,
            randomise=spending.randomise,
            estimate_variance=self._settings.model == "omega-star-ucb",
            rho=spending.rho,
            variance_floor=spending.variance_floor,
            discount=spending.discount,
            seed=xxh3_64_intdigest((key or "").encode(), self._settings.seed) >> 11,
        )


def _ranges(arm: ArmConfig) -> Ranges:
    return Ranges(float(arm.min_reward), float(arm.max_reward), *map(float, arm.costs()))


def _configured_arms(settings: EngineSettings) -> dict[str, Ranges]:
    return {name: _ranges(arm) for name, arm in settings.arms.items()}


def _checked_change(command: BudgetCommand, known: Collection[str]) -> Ranges | None:
    if command.command == "add-arm":
        if not _has_room(known, command.arm):
            raise InputError("invalid_command", f"the limit is {MAX_ARMS:,} arms: retire one first")
        return _ranges(command.arm_config())
    if command.arm not in known:
        listed = _some(list(known)) or "none"
        raise InputError("invalid_command", f"there is no arm {command.arm!r}; there are: {listed}")
    return None


def _has_room(known: Collection[str], arm: str | None) -> bool:
    return arm in known or len(known) < MAX_ARMS


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
