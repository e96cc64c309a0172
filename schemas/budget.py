"""The settings and events of a pipeline that spends a budget."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from thalweg.schemas.events import EventId
from thalweg.schemas.money import MILLIONTHS, Amount, read_exact_money
from thalweg.schemas.section import Section, check_names, milliseconds, require_plain_text

MAX_ARMS = 1000
MAX_REWARD = 1e100  # so that sums stay finite
_MAX_BUDGETS = 10_000
_MAX_COST = 10**9  # so that a float holds its millionths exactly, as the bandit needs

Status = Literal["granted", "wait", "exhausted", "none_eligible"]


class ArmConfig(Section, frozen=True, kw_only=True):
    """An entry of a pipeline's `arms`: what one pull can cost, and what it can give."""

    max_cost: Amount
    min_cost: Amount = 0
    min_reward: float = 0.0
    max_reward: float = 1.0

    def __post_init__(self) -> None:
        lowest, highest = self.costs()
        if not 0 < highest <= _MAX_COST * MILLIONTHS:
            raise ValueError(f"max_cost is {self.max_cost}: give more than 0, and at most {_MAX_COST:,}")
        if lowest > highest:
            raise ValueError(f"min_cost is {self.min_cost}: give at most max_cost, {self.max_cost}")
        if not -MAX_REWARD <= self.min_reward <= self.max_reward <= MAX_REWARD:
            raise ValueError(
                f"min_reward is {self.min_reward:g} and max_reward is {self.max_reward:g}: "
                f"give the lower as min_reward, and keep both within ±{MAX_REWARD:g}"
            )

    def costs(self) -> tuple[int, int]:
        """The least and the most, in millionths."""
        return read_exact_money(self.min_cost, "min_cost"), read_exact_money(self.max_cost, "max_cost")


class SpendingConfig(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.spending]` section."""

    outcome_wait: str = "1h"
    budgets: dict[str, Amount] = {}
    renew_interval: str | None = None
    renew_from: Annotated[datetime, Meta(tz=True)] | None = None
    rho: Annotated[float, Meta(ge=0.001, le=100)] = 0.25
    variance_floor: Annotated[float, Meta(ge=0, le=1)] = 0.05
    discount: Annotated[float, Meta(ge=0.5, le=1)] = 1.0
    policy: Literal["campaign", "published"] | None = None  # If it is not named, a pipeline keeps its own.
    reward_wait: str | None = None
    correction_wait: str = "1d"
    randomise: Annotated[float, Meta(ge=0, le=1)] = 0.0
    pacing: Literal["off", "even"] = "off"
    total_budget: Amount | None = None

    @property
    def is_published(self) -> bool:
        return self.policy == "published"

    @property
    def needs_campaign(self) -> bool:
        return self.reward_wait is not None or self.randomise > 0 or self.correction_wait != "1d"

    def __post_init__(self) -> None:
        milliseconds(self.outcome_wait, "outcome_wait")
        milliseconds(self.correction_wait, "correction_wait")
        if self.reward_wait is not None:
            milliseconds(self.reward_wait, "reward_wait")
        if self.total_budget is not None:
            read_exact_money(self.total_budget, "total_budget")
        if self.is_published and self.needs_campaign:
            raise ValueError(
                'policy = "published" has no reward_wait, correction_wait or randomise: leave them out, '
                'or give policy = "campaign"'
            )
        if self.pacing == "even" and self.renew_interval is None:
            raise ValueError(
                'pacing = "even" spreads a budget over a period: give a renew_interval, such as "1d"'
            )
        check_renewal(self.renew_interval, self.renew_from)
        if len(self.budgets) > _MAX_BUDGETS:
            raise ValueError(f"budgets lists at most {_MAX_BUDGETS:,} keys: give the others theirs by top-up")
        require_plain_text(*self.budgets)
        for key, amount in self.budgets.items():
            read_exact_money(amount, f"the budget of {key!r}")


def check_renewal(interval: str | None, start: datetime | None) -> None:
    if interval is None:
        if start is not None:
            raise ValueError('renew_from needs a renew_interval, such as "1d"')
    elif milliseconds(interval, "renew_interval") < 1000:
        raise ValueError(f'renew_interval is {interval!r}: give at least "1s"')
    # Further out, the same moment in UTC may be no date, and the journal could not be read back.
    if start is not None and not 1900 <= start.year <= 9000:
        raise ValueError(f"renew_from is in the year {start.year}: give one from 1900 to 9000")


def check_budget(
    budget: Amount | None, arms: dict[str, ArmConfig], spending: SpendingConfig, keyed: bool
) -> None:
    if budget is None or not arms:
        raise ValueError("a bandit needs a budget, and arms such as { banner = { max_cost = 1 } }")
    read_exact_money(budget, "budget")
    if spending.budgets and not keyed:
        raise ValueError("spending.budgets lists budgets by key, so it needs a key_field")
    if len(arms) > MAX_ARMS:
        raise ValueError(f"there are {len(arms):,} arms, and the limit is {MAX_ARMS:,}")
    check_names("arm", *arms)


class Request(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """Asks which arm to pull. `context` is an object of features, and `eligible` a list of arms' names."""

    id: EventId
    context: Any = None
    eligible: Any = None


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """The answer to a request. Unless it is granted, `arm` is null and `reserved` is "0".

    `propensity` is the chance with which the campaign policy chose this arm.
    """

    event_id: str
    id: str
    key: str | None
    status: Status
    arm: str | None
    reserved: str
    propensity: float | None = None


class Outcome(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """What a decision earned and cost. The two may come in separate events.

    `declined` is true, in place of both, if the arm was not pulled.
    """

    id: EventId
    reward: float | bool | str | None = None
    cost: Amount | None = None
    declined: Any = None


# As the engine reads those two. The first release skipped these fields, so no content may fail to decode.
class SentRequest(msgspec.Struct, kw_only=True, gc=False):
    id: EventId
    context: msgspec.Raw = msgspec.Raw()
    eligible: msgspec.Raw = msgspec.Raw()


class SentOutcome(Outcome, kw_only=True, gc=False):
    declined: msgspec.Raw = msgspec.Raw()


class Alert(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A decision cost more than was reserved for it, or its cost was raised beyond what its budget had left.

    Under the published policy, `arm` is null if that was told after the deadline.
    """

    event_id: str
    id: str
    key: str | None
    kind: Literal["overcharge", "uncharged"]
    arm: str | None
    reserved: str
    cost: str
    over_budget: str  # by how much the key's spent and reserved money now passes its budget
    uncharged: str | None = None  # all that the key's raised costs have not been charged


# A misspelt field is refused, as it could turn a command for one key into one for all.
class BudgetCommand(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A command to a pipeline that spends a budget. A top-up with an `id` is applied only once."""

    command: Literal["top-up", "add-arm", "retire-arm", "pause-arm", "resume-arm"]
    key: EventId | None = None
    amount: Amount | None = None
    id: EventId | None = None
    arm: str | None = None
    max_cost: Amount | None = None
    min_cost: Amount | None = None
    min_reward: float | None = None
    max_reward: float | None = None

    def __post_init__(self) -> None:
        needed, optional = _COMMAND_FIELDS[self.command]
        for field in self.__struct_fields__[2:]:
            if getattr(self, field) is None:
                if field in needed:
                    raise ValueError(f"{self.command} needs the field {field!r}")
            elif field not in needed + optional:
                raise ValueError(f"{self.command} has no field {field!r}")
        if self.arm is not None:
            check_names("arm", self.arm)
        if self.command == "add-arm":
            self.arm_config()
        elif self.command == "top-up" and not read_exact_money(self.amount, "amount"):
            raise ValueError("amount is 0: give more than that")

    @property
    def name(self) -> str:
        """What it is about, for the list of recent commands."""
        subject = self.amount if self.arm is None else self.arm
        return f"{subject}" if self.key is None else f"{subject} for {self.key}"[:400]

    def arm_config(self) -> ArmConfig:
        given = {field: getattr(self, field) for field in ArmConfig.__struct_fields__}
        return ArmConfig(**{field: value for field, value in given.items() if value is not None})


_COMMAND_FIELDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "top-up": (("amount",), ("id",)),
    "add-arm": (("arm", "max_cost"), ArmConfig.__struct_fields__),
    **dict.fromkeys(("retire-arm", "pause-arm", "resume-arm"), (("arm",), ())),
}
