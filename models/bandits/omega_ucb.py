"""The public budgeted bandit."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import msgspec

from thalweg.models.bandits.arguments import arm_name, finite, plain, read_arms, read_ranges
from thalweg.models.bandits.policy import ArmEstimate, Policy, SavedPolicy
from thalweg.models.bandits.settings import BanditSettings, Ranges
from thalweg.models.core.state import pack_state, unpack_state
from thalweg.models.core.values.reading import InputError

_KIND = "ω-UCB bandit"
_FORMAT = 1


class _Saved(msgspec.Struct):
    settings: BanditSettings
    policy: SavedPolicy
    outcomes_clipped: int


class OmegaUcb:
    """Learns which of several actions, its arms, gives the most reward for its cost.

    It keeps a confidence interval for each arm's mean reward and mean cost, and pulls the arm whose ratio
    could be best: the upper bound of the reward over the lower bound of the cost. The intervals lean away
    from the ends of an arm's range, so a cheap arm's cost bound does not fall to zero as a symmetric one
    would. After Heyden et al., "Budgeted Multi-Armed Bandits with Asymmetric Confidence Intervals" (2024);
    docs/budget.md lists the departures.

    Outcomes may come late and in any order. The class keeps no account of money: tell `choose` what is left.
    This is the policy as published. `CampaignBandit` adds context, late rewards and arms that change.

    Args:
        arms: Names, or a dictionary from each name to the arguments of `add_arm`.
        estimate_variance: True for ω*-UCB, which narrows the intervals of steady arms. False for ω-UCB,
            which assumes the largest variance. They are the same where outcomes are only 0 and 1.
        rho: Higher explores more: it costs more on average, and locks onto a worse arm more rarely.
        variance_floor: The least variance that ω* assumes, as a share of the largest. At 0, a run of equal
            outcomes can close an interval for good.
        discount: Below 1, each decision multiplies the weight of the past by this, so that the bandit
            follows arms that change. It remembers about 1 / (1 - discount) decisions.
        seed: Seeds the breaking of ties.

    Example:
        >>> bandit = OmegaUcb({"banner": {"max_cost": 1}, "video": {"max_cost": 4}})
        >>> outcomes = {"banner": (0.3, 0.5), "video": (0.9, 3.0)}
        >>> left = 500.0
        >>> while arm := bandit.choose(left):
        ...     reward, cost = outcomes[arm]
        ...     bandit.learn(arm, reward, cost)
        ...     left -= cost
        >>> {arm: known.observations for arm, known in bandit.estimates().items()}
        {'banner': 957.0, 'video': 7.0}
    """

    def __init__(
        self,
        arms: Iterable[Any] | Mapping[Any, Mapping[str, float]] = (),
        *,
        estimate_variance: bool = True,
        rho: float = 0.25,
        variance_floor: float = 0.05,
        discount: float = 1.0,
        seed: int = 0,
    ) -> None:
        given = (estimate_variance, rho, variance_floor, discount, seed)
        self._settings = BanditSettings(
            **dict(zip(BanditSettings.__struct_fields__, map(plain, given), strict=True))
        )
        self._policy = Policy(self._settings, read_arms(arms))
        self._outcomes_clipped = 0
        # The kernels release the GIL.
        self._lock = threading.Lock()

    @property
    def outcomes_clipped(self) -> int:
        """How many outcomes lay outside their arm's ranges, and were learned as the nearest end."""
        return self._outcomes_clipped

    def choose(self, available: float = math.inf) -> str | None:
        """Pull an arm whose `max_cost` is at most `available`, or return None if there is no such arm.

        The pull is pending until `learn` or `cancel`. So as never to overspend, take the `max_cost` of
        every pending pull off what is available.
        """
        limit = math.inf if available == math.inf else finite("available", available)
        with self._lock:
            return self._policy.choose(limit)

    def learn(self, arm: Any, reward: float, cost: float) -> None:
        """Take the outcome of a pull, whether or not `choose` made it."""
        reward, cost = finite("the reward", reward), finite("the cost", cost)
        if cost < 0:
            raise InputError("invalid_outcome", f"the cost is {cost}, but cannot be negative")
        with self._lock:
            self._outcomes_clipped += self._policy.learn(self._known(arm), reward, cost)

    def cancel(self, arm: Any) -> None:
        """Close a pending pull that will have no outcome."""
        with self._lock:
            self._policy.cancel(self._known(arm))

    def add_arm(
        self,
        arm: Any,
        *,
        min_reward: float = 0,
        max_reward: float = 1,
        min_cost: float = 0,
        max_cost: float = 1,
    ) -> None:
        """Add an arm, which is pulled next. Giving an existing arm other ranges starts it afresh."""
        given = dict(zip(Ranges.__struct_fields__, (min_reward, max_reward, min_cost, max_cost), strict=True))
        name = arm_name(arm)
        with self._lock:
            self._policy.set_arms(self._policy.ranges() | {name: read_ranges(name, given)})

    def retire_arm(self, arm: Any) -> None:
        """Forget an arm. The outcomes of its pending pulls are still accepted."""
        with self._lock:
            ranges = self._policy.ranges()
            ranges.pop(self._known(arm), None)
            self._policy.set_arms(ranges)

    def estimates(self) -> dict[str, ArmEstimate]:
        """What is known of each arm."""
        with self._lock:
            return self._policy.estimates()

    def to_bytes(self) -> bytes:
        """The whole state: a bandit loaded from it continues exactly as this one would."""
        with self._lock:
            return pack_state(
                _KIND, _FORMAT, _Saved(self._settings, self._policy.save(), self._outcomes_clipped)
            )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError` that says why not."""
        saved, _ = unpack_state(data, _KIND, _FORMAT, _Saved)
        bandit = cls(**msgspec.structs.asdict(saved.settings))
        bandit._policy = Policy.restore(saved.settings, saved.policy)
        bandit._outcomes_clipped = saved.outcomes_clipped
        return bandit

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"OmegaUcb({list(self._policy.arms)}{self._settings.changes()})"

    def _known(self, arm: Any) -> str:
        name = arm_name(arm)
        if name not in self._policy.arms and name not in self._policy.retired:
            raise InputError("unknown_arm", f"there is no arm {name!r}")
        return name
