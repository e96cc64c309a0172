"""The public class of the campaign policy."""

import math
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import msgspec

from thalweg.models.bandits.arguments import arm_name, finite, plain, read_arms, read_ranges
from thalweg.models.bandits.campaign.contexts import ContextLimits
from thalweg.models.bandits.campaign.policy import CampaignPolicy, Pull, SavedCampaign
from thalweg.models.bandits.policy import ArmEstimate
from thalweg.models.bandits.settings import CampaignSettings
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError

_KIND = "campaign bandit"
_FORMAT = 1
_LIMITS = ContextLimits()
_CORRECTION_WAIT = 86_400  # seconds, after reward_wait
_MAX_PULLS = 1_000_000


class Choice(NamedTuple):
    """A decision. Its outcome is told by its `number`, and `propensity` is the chance that its arm had."""

    number: int
    arm: str
    propensity: float


class _Saved(msgspec.Struct):
    settings: CampaignSettings
    policy: SavedCampaign
    pulls: list[Pull]
    paused: list[str]
    now: float
    outcomes_clipped: int


class CampaignBandit:
    """Learns which arm gives whom the most reward for its cost, while rewards come late and rates change.

    It is what a new budget pipeline runs. Like `OmegaUcb`, it pulls the arm whose ω intervals allow the best
    ratio. But its means are those of the request's context, a pull whose reward may still come counts by how
    much of its chance has passed, a request has a price of its own, and an arm that changes is forgotten.

    Times are seconds on any clock of yours, which never goes back. Report costs always, and rewards at least
    where they are not 0. The class keeps no account of money: tell `choose` what is left.

    Args:
        arms: Names, or a dictionary from each name to the arguments of `add_arm`.
        reward_wait: After so many seconds without a reward, a pull has earned 0. It can be corrected for one
            more day.
        randomise: The share of the decisions that take any allowed arm, so that other policies can be judged.
        estimate_variance: As for `OmegaUcb`, and so are `rho`, `variance_floor` and `discount`.
        seed: Seeds the random choices.

    Example:
        >>> bandit = CampaignBandit(["shoes", "skis"])
        >>> for second in range(2000):
        ...     place = ("coast", "alps")[second % 2]
        ...     choice = bandit.choose(context={"place": place}, now=second)
        ...     bandit.learn(choice.number, reward=(choice.arm == "skis") == (place == "alps"), cost=0.5)
        >>> [bandit.choose(context={"place": place}).arm for place in ("coast", "alps")]
        ['shoes', 'skis']
    """

    def __init__(
        self,
        arms: Iterable[Any] | Mapping[Any, Mapping[str, float]] = (),
        *,
        reward_wait: float = 3600,
        randomise: float = 0,
        estimate_variance: bool = True,
        rho: float = 0.25,
        variance_floor: float = 0.05,
        discount: float = 1.0,
        seed: int = 0,
    ) -> None:
        given = (estimate_variance, rho, variance_floor, discount, seed, reward_wait, randomise)
        self._settings = CampaignSettings(
            **dict(zip(CampaignSettings.__struct_fields__, map(plain, given), strict=True))
        )
        self._policy = CampaignPolicy(self._settings, read_arms(arms))
        self._pulls: dict[int, Pull] = {}
        self._oldest = 0
        self._paused: set[str] = set()
        self._now = -math.inf  # in milliseconds
        self._outcomes_clipped = 0
        self._lock = threading.Lock()  # The kernels release the GIL.

    @property
    def outcomes_clipped(self) -> int:
        """How many outcomes lay outside their arm's ranges, and were learned as the nearest end."""
        return self._outcomes_clipped

    def choose(
        self,
        available: float = math.inf,
        *,
        context: Mapping[str, Any] | None = None,
        eligible: Iterable[Any] | None = None,
        now: float | None = None,
    ) -> Choice | None:
        """Pull an eligible arm whose `max_cost` is at most `available`, or return None if there is none.

        `context` has categories and numbers by name. Without `now`, no time has passed since the last call.
        """
        limit = math.inf if available == math.inf else finite("available", available)
        if isinstance(eligible, str):
            raise InputError("unknown_arm", f"eligible must be a list of names, not {eligible!r}")
        unused: list[str] = []
        with self._lock:
            barred = self._paused
            if eligible is not None:
                barred = barred | (self._policy.arms.keys() - set(map(self._known, eligible)))
            self._policy.contexts.check(_features(context), _LIMITS)
            moment = self._advance(now)
            rows = self._policy.encode(context, _LIMITS, unused) if context else ()
            if pull := self._policy.choose(limit, moment, moment, rows, barred):
                self._pulls[pull.serial] = pull
        for problem in unused:
            warnings.warn(f"part of a context was ignored: {problem}", stacklevel=2)
        return None if pull is None else Choice(pull.serial, pull.arm, pull.propensity)

    def learn(
        self, number: int, reward: float | None = None, cost: float | None = None, *, now: float | None = None
    ) -> None:
        """Take a decision's reward, its cost, or both. Either replaces what was told of it before."""
        reward = None if reward is None else finite("the reward", reward)
        if cost is not None and (cost := finite("the cost", cost)) < 0:
            raise InputError("invalid_outcome", f"the cost is {cost}, but cannot be negative")
        if reward is None and cost is None:
            raise InputError("invalid_outcome", "give the reward, the cost, or both")
        with self._lock:
            pull = self._pull(number)
            self._outcomes_clipped += self._policy.report(pull, self._advance(now), reward, cost)

    def decline(self, number: int) -> None:
        """Say that the arm was not pulled. That teaches nothing, but one that is always declined rests."""
        with self._lock:
            self._policy.decline(self._pull(number))

    def add_arm(
        self,
        arm: Any,
        *,
        min_reward: float = 0,
        max_reward: float = 1,
        min_cost: float = 0,
        max_cost: float = 1,
    ) -> None:
        """Add an arm, which is pulled next. An existing one takes these ranges, and keeps its learning."""
        given = {
            "min_reward": min_reward,
            "max_reward": max_reward,
            "min_cost": min_cost,
            "max_cost": max_cost,
        }
        name = arm_name(arm)
        with self._lock:
            self._policy.set_arms(self._policy.ranges() | {name: read_ranges(name, given)})

    def retire_arm(self, arm: Any) -> None:
        """Forget an arm. The outcomes of its pulls are still accepted."""
        with self._lock:
            ranges, name = self._policy.ranges(), self._known(arm)
            del ranges[name]
            self._policy.set_arms(ranges)
            self._paused.discard(name)

    def pause_arm(self, arm: Any) -> None:
        """Stop pulling an arm until `resume_arm`. It keeps what it has learned."""
        with self._lock:
            self._paused.add(self._known(arm))

    def resume_arm(self, arm: Any) -> None:
        with self._lock:
            self._paused.discard(self._known(arm))

    def estimates(self, context: Mapping[str, Any] | None = None) -> dict[str, ArmEstimate]:
        """What is known of each arm: over all its pulls, or in this context."""
        with self._lock:
            return self._policy.estimates(self._now, self._policy.contexts.peek(_features(context), _LIMITS))

    def to_bytes(self) -> bytes:
        """The whole state: a bandit loaded from it continues exactly as this one would."""
        with self._lock:
            rest = list(self._pulls.values()), sorted(self._paused), self._now, self._outcomes_clipped
            return pack_state(_KIND, _FORMAT, _Saved(self._settings, self._policy.save(), *rest))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        saved, _ = unpack_state(data, _KIND, _FORMAT, _Saved)
        bandit = cls(**msgspec.structs.asdict(saved.settings))
        bandit._policy = CampaignPolicy.restore(saved.settings, saved.policy)
        bandit._pulls = {pull.serial: pull for pull in saved.pulls}
        bandit._oldest = min(bandit._pulls, default=bandit._policy.next_serial)
        bandit._paused, bandit._now = set(saved.paused), saved.now
        bandit._outcomes_clipped = saved.outcomes_clipped
        return bandit

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"CampaignBandit({list(self._policy.arms)}{self._settings.changes()})"

    def _advance(self, now: float | None) -> float:
        if now is not None:
            self._now = max(self._now, 1000 * finite("now", now))
        elif self._now == -math.inf:
            self._now = 0.0
        cutoff = self._now - 1000 * (self._settings.reward_wait + _CORRECTION_WAIT)
        while (pull := self._pulls.get(self._oldest)) and (
            pull.at <= cutoff or len(self._pulls) > _MAX_PULLS
        ):
            self._policy.close(self._pulls.pop(self._oldest))
            self._oldest += 1
        return self._now

    def _pull(self, number: int) -> Pull:
        if not isinstance(number, int) or number not in self._pulls:
            raise InputError("unknown_id", f"{number!r} is not the number of a choice that is remembered")
        return self._pulls[number]

    def _known(self, arm: Any) -> str:
        if (name := arm_name(arm)) not in self._policy.arms:
            raise InputError("unknown_arm", f"there is no arm {name!r}")
        return name


def _features(context: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if context is None or (isinstance(context, Mapping) and all(type(name) is str for name in context)):
        return context or {}
    raise InputError("wrong_type", "the context must be a dictionary whose keys are text")
