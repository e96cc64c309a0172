"""One campaign policy with named arms. The engine, the simulator and the public class all drive it."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from thalweg.models.bandits import omega
from thalweg.models.bandits.campaign import kernels, layout
from thalweg.models.bandits.campaign.contexts import ContextLimits, Contexts
from thalweg.models.bandits.campaign.layout import COST, NO_ARM, REWARD, STAGE_STARTS, WHOLE, State
from thalweg.models.bandits.policy import ArmEstimate, Policy
from thalweg.models.bandits.settings import MAX_ARMS, CampaignSettings, Ranges
from thalweg.models.core.compiled import Records
from thalweg.models.core.state import StateError

_ROW = np.dtype("<u2")
_FIRST_RING_SIZE = 16
_TELLING_SPREAD = 0.02
_LEAST_WEIGHT = 1e-9  # Less is what rounding has left of a pull that was taken back.


class Pull(msgspec.Struct, array_like=True, gc=False):
    """One decision, and what the policy has been told of it, so that a correction can take that back."""

    arm: str
    serial: int
    at: float
    propensity: float
    rows: tuple[int, ...]
    reward: float | None = None
    cost: float | None = None
    reward_faded: float = 0.0
    cost_faded: float = 0.0
    declined: bool = False


class SavedCampaign(msgspec.Struct, array_like=True):
    first_serial: int
    since: dict[str, int]
    contexts: Contexts
    arrays: dict[str, bytes]


class CampaignPolicy:
    """It trusts its caller to pass finite floats. Costs may be in any unit, and times are milliseconds."""

    def __init__(self, settings: CampaignSettings, arms: Mapping[str, Ranges], first_serial: int = 0) -> None:
        self.arms: dict[str, int] = {}  # the column of each
        self.contexts = Contexts()
        self._names: list[str] = []
        self._ranges: dict[str, Ranges] = {}
        self._since: dict[str, int] = {}  # An earlier pull was of another arm with that name.
        self._any_barred = False
        self._offset = self.next_serial = first_serial
        self._version = self._room = 0
        self._in_hand: tuple[int, ...] = ()
        self.state = _empty_state(0, self.contexts, _FIRST_RING_SIZE, 1)
        self.state.head["usual_reward"] = self.state.head["usual_cost"] = 0.5
        self.configure(settings)
        self.set_arms(arms)

    @classmethod
    def succeeding(cls, published: Policy, settings: CampaignSettings, first_serial: int) -> Self:
        """Go on from what the published policy has learned."""
        policy = cls(settings, published.ranges(), first_serial)
        table, state = published.table, policy.state
        for side, rows in ((REWARD, omega.REWARD), (COST, omega.COST)):
            span = table[rows + omega.HIGHEST] - table[rows + omega.LOWEST]
            mean = table[rows + omega.LOWEST] + span * table[rows + omega.MEAN]
            variance = span * span * table[rows + omega.VARIANCE]
            state.cells["weight"][WHOLE, :, side] = table[omega.COUNT]
            state.cells["total"][WHOLE, :, side] = table[omega.COUNT] * mean
            state.sides["squares"][:, side] = table[omega.COUNT] * (mean * mean + variance)
        for name in ("weight", "total"):
            state.sides[f"watched_{name}"] = state.cells[name][WHOLE]
        state.head["rounds"] = published.header[omega.ROUNDS]
        return policy

    def configure(self, settings: CampaignSettings) -> None:
        head = self.state.head[0]
        head["rho"], head["discount"], head["seed"] = settings.rho, settings.discount, settings.seed
        head["least_eta"] = settings.variance_floor if settings.estimate_variance else 1
        head["randomise"], head["wait"] = settings.randomise, 1000 * settings.reward_wait

    def encode(self, context: Mapping[str, Any], limits: ContextLimits, unused: list[str]) -> tuple[int, ...]:
        rows = tuple(self.contexts.encode(context, limits, unused))
        if self.contexts.version != self._version:
            self._fit_contexts()
        return rows

    def choose(
        self,
        available: float,
        now: float,
        at: float,
        rows: tuple[int, ...] = (),
        barred: Collection[str] = (),
        hurry: float = 0.0,
    ) -> Pull | None:
        """Pull an arm that cannot cost more than is `available`. The wait for its reward starts `at`."""
        if self._room <= 0:
            self._make_room()
        if barred or self._any_barred:
            self.state.arms["barred"] = [name in barred for name in self._names]
            self._any_barred = bool(barred)
        self._take(rows)
        column, propensity = kernels.choose(now, at, available, hurry, *self.state)
        if column == NO_ARM:
            return None
        self._room -= 1
        self.next_serial += 1
        return Pull(self._names[column], self.next_serial - 1, at, propensity, rows)

    def report(self, pull: Pull, now: float, reward: float | None, cost: float | None) -> bool:
        """Replace what was told of a pull before. Say whether a value was outside the arm's ranges."""
        if pull.serial < self._since.get(pull.arm, math.inf):
            return False
        column, ranges, clipped = self.arms[pull.arm], self._ranges[pull.arm], False
        if pull.declined:
            pull.declined = False
            self._shift(pull.rows, column, REWARD, weight=1)
            self._shift(pull.rows, column, COST, pending=1)
        self._take(pull.rows)
        if cost is not None:
            old, pull.cost = pull.cost, float(min(max(cost, ranges.min_cost), ranges.max_cost))
            clipped = pull.cost != cost
            pull.cost_faded = kernels.learn_cost(
                column, math.nan if old is None else old, pull.cost, pull.cost_faded, *self.state
            )
        if reward is not None:
            old, pull.reward = pull.reward, float(min(max(reward, ranges.min_reward), ranges.max_reward))
            clipped |= pull.reward != reward
            values = math.nan if old is None else old, pull.reward, pull.reward_faded
            serial = pull.serial - self._offset
            pull.reward_faded = kernels.learn_reward(now, serial, pull.at, column, *values, *self.state)
        return clipped

    def decline(self, pull: Pull) -> None:
        """Take back a pull, and all that was told of it."""
        if pull.declined or pull.serial < self._since.get(pull.arm, math.inf):
            return
        column, state = self.arms[pull.arm], self.state
        waiting = self._stop_waiting(pull)
        for side, value, faded in (
            (REWARD, pull.reward, pull.reward_faded),
            (COST, pull.cost, pull.cost_faded),
        ):
            if value is not None:
                kept = math.exp(state.sides["faded"][column, side] - faded)
                self._shift(pull.rows, column, side, weight=-kept, value=value)
            elif side == COST:
                self._shift(pull.rows, column, side, pending=-1)
            else:
                self._shift(pull.rows, column, side, weight=-1)
        if waiting and pull.reward is None:  # It leaves the share of the failures that are told as it was.
            head = state.head[0]
            head["zeros"] += min(head["zeros"] / max(head["end"] - head["rewards"], 1.0), 1.0)
        state.cells["streak"][[*pull.rows, WHOLE], column, COST] += 1
        pull.reward, pull.cost, pull.declined = None, None, True

    def close(self, pull: Pull) -> bool:
        """Nothing more will be told of this pull. Say whether it was still waiting."""
        return pull.serial >= self._offset and self._stop_waiting(pull)

    def learn(self, arm: str, reward: float, cost: float) -> bool:
        """Take the outcome of a pull that was made elsewhere, and say whether it had to be clipped."""
        if (ranges := self._ranges.get(arm)) is None:
            return False
        values = (
            min(max(reward, ranges.min_reward), ranges.max_reward),
            min(max(cost, ranges.min_cost), ranges.max_cost),
        )
        for side, value in enumerate(values):
            self._shift((), self.arms[arm], side, weight=1, value=value)
        return values != (reward, cost)

    def ranges(self) -> dict[str, Ranges]:
        return dict(self._ranges)

    def max_costs(self) -> list[float]:
        return [ranges.max_cost for ranges in self._ranges.values()]

    def chances(self) -> dict[str, float]:
        """The arms that had a chance in the latest decision."""
        chances = self.state.arms["chance"].tolist()
        return {name: chance for name, chance in zip(self._names, chances, strict=True) if chance}

    def rows_of(self, features: Collection[str]) -> set[int]:
        numbers = {self.contexts.features[name].number for name in features}
        return {row for row, number in enumerate(self.contexts.feature_of) if number in numbers}

    def set_arms(self, arms: Mapping[str, Ranges]) -> None:
        """Make these the arms. One that stays keeps what it has learned, whatever its ranges."""
        if len(arms) > MAX_ARMS:
            raise ValueError(f"a bandit has at most {MAX_ARMS:,} arms")
        old, columns = self.state, {name: column for column, name in enumerate(arms)}
        new = _empty_state(len(arms), self.contexts, 1, 1)
        moved = np.array([*(columns.get(name, NO_ARM) for name in self._names), NO_ARM])
        kept = np.flatnonzero(moved != NO_ARM)
        new.sides["eta"], new.sides["overall"] = 1.0, 0.5
        new.sides[moved[kept]], new.watches[moved[kept]] = old.sides[kept], old.watches[kept]
        new.cells[:, moved[kept]] = old.cells[:, kept]
        old.waiting["arm"] = moved[old.waiting["arm"]]
        ends = np.reshape([msgspec.structs.astuple(ranges) for ranges in arms.values()], (-1, 2, 2))
        new.sides["lowest"], new.sides["highest"] = ends[:, :, 0], ends[:, :, 1]
        self.state = old._replace(arms=new.arms, sides=new.sides, watches=new.watches, cells=new.cells)
        self._since = {name: self._since.get(name, self.next_serial) for name in arms}
        self.arms, self._names, self._ranges = columns, list(arms), dict(arms)

    def estimates(self, now: float = -math.inf, rows: Sequence[int] = ()) -> dict[str, ArmEstimate]:
        """Describe the arms over all contexts, or in the one that has these rows."""
        state = State(*(array.copy() for array in self.state))
        state.rows[: len(rows) + 1], state.arms["barred"] = (*rows, WHOLE), False
        kernels.describe(float(now), *state)
        estimates = {}
        for column, name in enumerate(self._names):
            means, intervals = [], []
            for known, whole in zip(state.sides[column], state.cells[WHOLE, column], strict=True):
                lowest, highest, weight = float(known["lowest"]), float(known["highest"]), whole["weight"]
                mean = lowest + (highest - lowest) * known["mean"]
                is_known = weight > _LEAST_WEIGHT
                means.append(float(mean if rows else whole["total"] / weight) if is_known else None)
                intervals.append(
                    (float(known["lower"]), float(known["upper"])) if is_known else (lowest, highest)
                )
            observations = round(float(state.cells["weight"][WHOLE, column, REWARD]), 9)
            pending = int(np.count_nonzero((state.waiting["arm"] == column) & (state.waiting["weight"] < 1)))
            index = float(state.arms["index"][column])
            estimates[name] = ArmEstimate(
                observations, pending, means[REWARD], means[COST], intervals[REWARD], intervals[COST], index
            )
        return estimates

    def telling_features(self) -> dict[str, float]:
        """By how much an arm's means differ between a feature's values, as a share. The largest is first."""
        spreads = self.state.features["spread"].max(axis=1).tolist()
        found = {name: spreads[feature.number] for name, feature in self.contexts.features.items()}
        ranked = sorted(found, key=lambda name: -found[name])
        return {name: math.sqrt(found[name]) for name in ranked if found[name] > _TELLING_SPREAD}

    def median_delay(self) -> float | None:
        """The age by which half of the rewards have come, to within a stage."""
        late = np.flatnonzero(self.state.stages["passed"] >= 0.5)
        return float(STAGE_STARTS[late[0] : late[0] + 2].mean()) if len(late) else None

    def save(self) -> SavedCampaign:
        arrays = {name: getattr(self.state, name).tobytes() for name in _SAVED}
        return SavedCampaign(self._offset, self._since, self.contexts, arrays)

    @classmethod
    def restore(cls, settings: CampaignSettings, saved: SavedCampaign) -> Self:
        policy, since = cls(settings, {}, saved.first_serial), saved.since
        size = len(saved.arrays.get("waiting", b"")) // layout.WAITING.itemsize
        state = _empty_state(len(since), saved.contexts, size, len(saved.contexts.features) + 1)
        try:
            for name in _SAVED:
                array = getattr(state, name)
                array[...] = np.frombuffer(saved.arrays[name], array.dtype).reshape(array.shape)
            ends = np.stack((state.sides["lowest"], state.sides["highest"]), axis=2).reshape(-1, 4)
            policy._ranges = {name: Ranges(*row) for name, row in zip(since, ends.tolist(), strict=True)}
        except (KeyError, ValueError) as error:
            raise StateError(f"the saved bandit is damaged: {error}") from None
        if not _is_sound(state):
            raise StateError("the saved bandit is damaged: its statistics are out of range")
        policy.state, policy.contexts, policy._version = state, saved.contexts, saved.contexts.version
        policy._since, policy._names = since, list(since)
        policy.arms = {name: column for column, name in enumerate(since)}
        policy.next_serial = policy._offset + int(state.head["end"][0])
        policy.configure(settings)
        return policy

    def _take(self, rows: tuple[int, ...]) -> None:
        if rows is not self._in_hand:
            self.state.rows[:], self._in_hand = rows + (WHOLE,) * (len(self.state.rows) - len(rows)), rows

    def _shift(
        self,
        rows: Sequence[int],
        column: int,
        side: int,
        weight: float = 0,
        value: float = 0,
        pending: float = 0,
    ) -> None:
        cells, places = self.state.cells[:, column, side], [*rows, WHOLE]
        cells["total"][places] += weight * value
        for name, step in (("weight", weight), ("pending", pending)):
            cells[name][places] = np.maximum(cells[name][places] + step, 0)
        self.state.sides["squares"][column, side] += weight * value * value

    def _stop_waiting(self, pull: Pull) -> bool:
        """Count the pull in full, and say whether it was still waiting."""
        serial, state = pull.serial - self._offset, self.state
        waiting = state.waiting[serial % len(state.waiting)]
        if serial < state.head["first"][0] or waiting["arm"] == NO_ARM:
            return False
        rest = 1 - waiting["weight"]
        self._shift(pull.rows, waiting["arm"], REWARD, weight=rest, pending=-rest)
        waiting["arm"] = NO_ARM
        return True

    def _make_room(self) -> None:
        """The ring doubles when it is full, so its size depends on nothing but the pulls."""
        state = self.state
        first, end, size = int(state.head["first"][0]), int(state.head["end"][0]), len(state.waiting)
        if end - first == size:
            serials = np.arange(first, end)
            larger = _empty_state(0, Contexts(), 2 * size, len(state.rows))
            larger.waiting[serials % (2 * size)] = state.waiting[serials % size]
            larger.waiting_rows[serials % (2 * size)] = state.waiting_rows[serials % size]
            self.state = state._replace(waiting=larger.waiting, waiting_rows=larger.waiting_rows)
        self._room = len(self.state.waiting) - (end - first)

    def _fit_contexts(self) -> None:
        state, width = self.state, len(self.contexts.features) + 1
        feature_of = np.array(self.contexts.feature_of)
        if more := width - len(state.rows):
            state = state._replace(
                features=_lengthened(state.features, width),
                waiting_rows=np.pad(state.waiting_rows, ((0, 0), (0, more))),
                rows=np.pad(state.rows, (0, more)),
            )
        self.state = state._replace(cells=_lengthened(state.cells, len(feature_of)), feature_of=feature_of)
        self._version = self.contexts.version


_SAVED = ("head", "sides", "watches", "cells", "features", "stages", "waiting", "waiting_rows")


def _empty_state(n_arms: int, contexts: Contexts, size: int, width: int) -> State:
    waiting = np.zeros(size, layout.WAITING)
    waiting["arm"] = NO_ARM
    return State(
        head=np.zeros(1, layout.HEAD),
        arms=np.zeros(n_arms, layout.ARM),
        sides=np.zeros((n_arms, 2), layout.SIDE),
        watches=np.zeros((n_arms, 2, 2), layout.WATCH),
        cells=np.zeros((len(contexts.feature_of), n_arms, 2), layout.CELL),
        feature_of=np.array(contexts.feature_of, np.int64),
        features=np.zeros((len(contexts.features) + 1, 2), layout.FEATURE),
        stages=np.zeros(len(STAGE_STARTS), layout.STAGE),
        waiting=waiting,
        waiting_rows=np.zeros((size, width), _ROW),
        rows=np.zeros(width, _ROW),
    )


def _lengthened(array: Records, length: int) -> Records:
    return np.concatenate((array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)))


def _is_sound(state: State) -> bool:
    """The kernels check no index."""
    head, size = state.head[0], len(state.waiting)
    return bool(
        size > 0 == size & (size - 1)
        and 0 <= head["first"] <= head["end"] <= head["first"] + size
        and ((state.stages["entered"] >= 0) & (state.stages["entered"] <= head["end"])).all()
        and ((state.waiting["arm"] >= NO_ARM) & (state.waiting["arm"] < len(state.arms))).all()
        and ((state.feature_of >= 0) & (state.feature_of < len(state.features))).all()
        and (state.waiting_rows < len(state.cells)).all()
        and np.isfinite(state.cells.view(np.float64)).all()
    )


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that deciding and learning call."""
    policy = CampaignPolicy(CampaignSettings(), {"a": Ranges()})
    if pull := policy.choose(1.0, 0.0, 0.0):
        policy.report(pull, 0.0, 0.0, 0.0)
