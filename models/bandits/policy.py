"""One ω-UCB bandit with named arms. The engine and the public class both drive it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from thalweg.models.bandits import omega
from thalweg.models.bandits.omega import COST, COUNT, ETA, HIGHEST, INDEX, LOWEST, MEAN, PENDING, REWARD
from thalweg.models.bandits.settings import MAX_ARMS, BanditSettings, Ranges
from thalweg.models.core.compiled import Floats
from thalweg.models.core.state import StateError

_RANGE_ROWS = [REWARD + LOWEST, REWARD + HIGHEST, COST + LOWEST, COST + HIGHEST]
_SHARE_ROWS = [side + row for side in (REWARD, COST) for row in (MEAN, omega.VARIANCE, ETA)]


@dataclass(frozen=True, slots=True)
class ArmEstimate:
    """What a bandit knows of an arm, in the arm's own units. The means are None before any outcome.

    Attributes:
        observations: The outcomes learned, less what the discount has taken.
        pending: The pulls whose outcome has not come.
        index: The best reward per cost that the intervals allow. The largest is pulled.
    """

    observations: float
    pending: int
    mean_reward: float | None
    mean_cost: float | None
    reward_interval: tuple[float, float]
    cost_interval: tuple[float, float]
    index: float


class SavedPolicy(msgspec.Struct, array_like=True):
    arms: list[str]
    retired: dict[str, int]
    rounds: float
    decisions: int
    table: bytes  # little-endian floats, without the row of indices


class Policy:
    """It trusts its caller to pass finite floats. Costs may be in any unit."""

    __slots__ = ("_names", "arms", "header", "retired", "table")

    def __init__(self, settings: BanditSettings, arms: Mapping[str, Ranges]) -> None:
        self.header = np.zeros(omega.DECISIONS + 1)
        self.table = np.zeros((omega.TABLE_ROWS, 0))
        self.retired: dict[str, int] = {}  # the pending pulls of arms that have gone
        self.arms: dict[str, int] = {}  # the column of each
        self._names: list[str] = []
        self.configure(settings)
        self.set_arms(arms)

    def configure(self, settings: BanditSettings) -> None:
        floor = settings.variance_floor if settings.estimate_variance else 1
        self.header[: omega.ROUNDS] = settings.rho, floor, settings.discount, settings.seed

    def choose(self, available: float, barred: Collection[str] = ()) -> str | None:
        """Pull an arm that cannot cost more than is `available`, if there is one."""
        if barred:  # For this decision they are beyond any budget.
            prices = self.table[COST + HIGHEST].copy()
            self.table[COST + HIGHEST, [self.arms[name] for name in barred]] = np.nan
        column = omega.choose(self.header, self.table, available)
        if barred:
            self.table[COST + HIGHEST] = prices
        return None if column < 0 else self._names[column]

    def learn(self, arm: str, reward: float, cost: float) -> bool:
        """Close a pull, and say whether its outcome was outside the arm's ranges."""
        column = self.arms.get(arm)
        if column is None:
            self.cancel(arm)
            return False
        return omega.learn(self.header, self.table, column, reward, cost)

    def cancel(self, arm: str) -> None:
        """Close a pull without learning from it."""
        if (column := self.arms.get(arm)) is not None:
            self.table[PENDING, column] = max(self.table[PENDING, column] - 1, 0)
        elif (pending := self.retired.pop(arm, 0)) > 1:
            self.retired[arm] = pending - 1

    def ranges(self) -> dict[str, Ranges]:
        return dict(zip(self._names, map(Ranges, *self.table[_RANGE_ROWS].tolist()), strict=True))

    def max_costs(self) -> list[float]:
        costs: list[float] = self.table[COST + HIGHEST].tolist()
        return costs

    def set_arms(self, arms: Mapping[str, Ranges]) -> None:
        """Make these the arms. One whose ranges change starts afresh, as its past was clipped to the old."""
        if len(arms) > MAX_ARMS:
            raise ValueError(f"a bandit has at most {MAX_ARMS:,} arms")
        table = np.zeros((omega.TABLE_ROWS, len(arms)))
        table[_RANGE_ROWS] = np.reshape([msgspec.structs.astuple(r) for r in arms.values()], (-1, 4)).T
        columns = {name: column for column, name in enumerate(arms)}
        if self.arms or self.retired:
            self._carry_over(arms, table)
            pending = self.retired | dict(zip(self._names, map(int, self.table[PENDING]), strict=True))
            table[PENDING] = [pending.pop(name, 0) for name in arms]
            self.retired = {name: count for name, count in pending.items() if count}
        self.table, self.arms, self._names = table, columns, list(arms)

    def estimates(self) -> dict[str, ArmEstimate]:
        """Describe the arms as the next decision will see them."""
        table, z_squared = self.table.copy(), omega.next_z_squared(self.header)
        table[COUNT] *= self.header[omega.DISCOUNT]
        omega.fill_indices(table, z_squared)
        estimates = {}
        for column, (name, arm) in enumerate(zip(self._names, table.T.tolist(), strict=True)):
            ranges = [(arm[side + LOWEST], arm[side + HIGHEST]) for side in (REWARD, COST)]
            count, pending = float(self.table[COUNT, column]), int(arm[PENDING])
            if count == 0:
                estimates[name] = ArmEstimate(0.0, pending, None, None, ranges[0], ranges[1], np.inf)
                continue
            shares = arm[REWARD + MEAN], arm[COST + MEAN]
            reward, cost = (
                low + (high - low) * share for (low, high), share in zip(ranges, shares, strict=True)
            )
            rewards, costs = (omega.interval(table, side, column, z_squared) for side in (REWARD, COST))
            estimates[name] = ArmEstimate(count, pending, reward, cost, rewards, costs, arm[INDEX])
        return estimates

    def save(self) -> SavedPolicy:
        rounds, decisions = self.header[omega.ROUNDS :].tolist()
        table = self.table[:INDEX].astype("<f8").tobytes()
        return SavedPolicy(self._names, dict(self.retired), rounds, int(decisions), table)

    @classmethod
    def restore(cls, settings: BanditSettings, saved: SavedPolicy) -> Self:
        policy = cls(settings, {})
        policy._names, policy.retired = saved.arms, dict(saved.retired)
        policy.arms = {name: column for column, name in enumerate(saved.arms)}
        table = policy.table = np.zeros((omega.TABLE_ROWS, len(policy.arms)))
        policy.header[omega.ROUNDS :] = saved.rounds, saved.decisions
        try:
            table[:INDEX] = np.frombuffer(saved.table, "<f8").reshape(INDEX, len(saved.arms))
            policy.ranges()
        except ValueError as error:
            raise StateError(f"the saved bandit is damaged: {error}") from None
        counts = np.concatenate((table[COUNT], table[PENDING], policy.header[omega.ROUNDS :]))
        shares = table[_SHARE_ROWS]
        if not (((counts >= 0) & (counts < 2**53)).all() and ((shares >= 0) & (shares <= 1)).all()):
            raise StateError("the saved bandit is damaged: its statistics are out of range")
        return policy

    def _carry_over(self, arms: Iterable[str], table: Floats) -> None:
        """Copy what is known of the arms that keep their names and ranges."""
        pairs = [(column, self.arms[name]) for column, name in enumerate(arms) if name in self.arms]
        new, old = np.array(pairs, np.intp).reshape(-1, 2).T
        same = (table[_RANGE_ROWS][:, new] == self.table[_RANGE_ROWS][:, old]).all(axis=0)
        table[:PENDING, new[same]] = self.table[:PENDING, old[same]]


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that deciding and learning call."""
    policy = Policy(BanditSettings(), {"": Ranges()})
    policy.choose(1.0)
    policy.learn("", 0.0, 0.0)
