"""What can be set on a bandit and on its arms."""

import msgspec

MAX_ARMS = 10_000
_LARGEST_BOUND = 1e100
_LONGEST_WAIT = 3650 * 86_400


class BanditSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of `OmegaUcb`, which explains them."""

    estimate_variance: bool = True
    rho: float = 0.25
    variance_floor: float = 0.05
    discount: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if type(self.estimate_variance) is not bool:
            raise ValueError(f"estimate_variance must be True or False, not {self.estimate_variance!r}")
        _check_number("rho", self.rho, 0.001, 100)
        _check_number("variance_floor", self.variance_floor, 0, 1)
        _check_number("discount", self.discount, 0.5, 1)
        if type(self.seed) is not int or not 0 <= self.seed < 2**53:
            raise ValueError(f"seed must be a whole number from 0 to 2**53 - 1, not {self.seed!r}")

    def changes(self) -> str:
        """Spell those that are not at their defaults as further arguments."""
        given, defaults = map(msgspec.structs.asdict, (self, type(self)()))
        return "".join(f", {name}={value!r}" for name, value in given.items() if value != defaults[name])


class CampaignSettings(BanditSettings, frozen=True, kw_only=True):
    """The parameters of `CampaignBandit`, which explains them."""

    reward_wait: float = 3600.0
    randomise: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_number("reward_wait", self.reward_wait, 0.001, _LONGEST_WAIT)
        _check_number("randomise", self.randomise, 0, 1)


class Ranges(msgspec.Struct, frozen=True):
    """What one pull of an arm can give, and what it can cost."""

    min_reward: float = 0.0
    max_reward: float = 1.0
    min_cost: float = 0.0
    max_cost: float = 1.0

    def __post_init__(self) -> None:
        _check_number("min_reward", self.min_reward, -_LARGEST_BOUND, _LARGEST_BOUND)
        _check_number("max_reward", self.max_reward, self.min_reward, _LARGEST_BOUND)
        _check_number("max_cost", self.max_cost, 1 / _LARGEST_BOUND, _LARGEST_BOUND)
        _check_number("min_cost", self.min_cost, 0, self.max_cost)


def _check_number(name: str, value: object, lowest: float, highest: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not lowest <= value <= highest:
        raise ValueError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}")
