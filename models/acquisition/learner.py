"""UFODT over column numbers, category codes and class numbers. A row is packed doubles, one a column."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition import storage
from thalweg.models.acquisition.kernels import entries, layout
from thalweg.models.acquisition.kernels.layout import NONE, UNAVAILABLE, VALUES_START
from thalweg.models.acquisition.kernels.questions import step_case
from thalweg.models.acquisition.planning import buying
from thalweg.models.acquisition.planning.buying import DECIDE, GO_ON
from thalweg.models.acquisition.planning.layout import view_plan
from thalweg.models.acquisition.planning.memory import Memory
from thalweg.models.acquisition.planning.planner import Aims, fitted_plan
from thalweg.models.acquisition.planning.watching import watch_row
from thalweg.models.acquisition.settings import AcquisitionSettings, Policy, Price
from thalweg.models.acquisition.storage import Shape
from thalweg.models.core.compiled import Floats, Records

_N_COLUMNS = struct.Struct(f"{layout.N_COLUMNS_START}xq").unpack_from
_N_HYPOTHESES = struct.Struct(f"{layout.N_COLUMNS_START + 24}xq").unpack_from
_ASKING = struct.Struct(f"{layout.ASKING_START}xi").unpack_from
_GET_VALUE, _PUT_VALUE = struct.Struct("d").unpack_from, struct.Struct("d").pack_into
_NAN = np.array([np.nan]).tobytes()

Order = tuple[int, int]  # a column and its price
# What to ask for. If that is nothing, the decision counts: a class, one past the last for a referral, or NONE
# while there are no classes. `probabilities` then goes with it.
Step = tuple[Sequence[Order], int]


class Played(NamedTuple):
    """What happened to each row of a table."""

    decided: NDArray[np.int32]
    costs: NDArray[np.int64]
    asked: NDArray[np.bool_]  # [row, column]


class AcquisitionLearner:
    """Any number of cases may be open. Each is a block of bytes that holds its values and all that it drew.

    The counts are kept under every policy. "plan" also has a memory of rows, and a model fitted to them.
    """

    n_learned: int
    _row_bytes: int
    _plan: tuple[bytearray, Records] | None

    def __init__(self, settings: AcquisitionSettings) -> None:
        self.settings = settings
        self.shapes: list[Shape] = []
        self.memory: Memory | None = None
        self.n_unlabelled = 0  # the planned cases less the labels
        self._aims = Aims()
        self._adopt(storage.new_block(settings, [], 0))

    def reshape(self, shapes: Sequence[Shape], n_classes: int) -> None:
        """Append columns, categories and classes. After an `InputError` nothing has changed."""
        if shapes == self.shapes and n_classes == self.n_classes:
            return
        grown = len(shapes) >= len(self.shapes) and all(map(_can_become, self.shapes, shapes))
        if not grown or n_classes < self.n_classes:
            raise ValueError("a learner's columns, categories and classes can only be appended to")
        self._rebuild(self.settings, list(shapes), n_classes)

    def configure(self, settings: AcquisitionSettings) -> None:
        if settings.n_thresholds != self.settings.n_thresholds:
            raise ValueError("a learner's n_thresholds cannot change")
        if settings != self.settings:
            self._rebuild(settings, self.shapes, self.n_classes)

    def set_prices(self, prices: Sequence[Price | None]) -> None:
        """One for each column; None for a feature that cannot be bought."""
        groups: dict[str, int] = {}
        columns = self.model.columns
        columns["price"] = [price.cost if price else NONE for price in prices]
        columns["group_price"] = [price.cost_if_group_paid if price else NONE for price in prices]
        columns["group"] = [
            groups.setdefault(price.group, len(groups)) if price and price.group is not None else NONE
            for price in prices
        ]
        self._plan = None

    def set_priors(self, priors: Mapping[tuple[int, int, int], float]) -> None:
        """By column, code or bin, and class. All others take their defaults, and what was learned stays."""
        model = self.model
        new = layout.default_priors(model)
        for (column, value, label), count in priors.items():
            new[model.columns["first"][column] + value, label] = count
        changed = new != model.priors
        model.counts[changed] = (model.counts - model.priors).clip(0)[changed] + new[changed]
        model.priors[:], self._plan = new, None

    def freeze(self, frozen: bool) -> None:
        """Cases teach Exp3 without a label, and this stops that."""
        self.model.head["frozen"] = frozen

    def set_aims(self, aims: Aims) -> None:
        if aims != self._aims:
            self._aims, self._plan = aims, None

    def start(self, known: bytes, stream: int, cap: int | None = None) -> tuple[bytearray, Step]:
        """Open a case, with NaN in `known` for what may be bought. `stream` picks its random numbers."""
        if len(known) != self._row_bytes:
            raise ValueError(f"expected a row of {len(self.shapes)} columns")
        case = self._blank_case.copy()
        case[VALUES_START : VALUES_START + len(known)] = known
        step = self._step(case, 0.0, stream, cap)
        self.n_unlabelled += self.memory is not None
        return case, step

    def give(self, case: bytearray, column: int, value: float) -> None:
        """Give an open case a value that it ordered, or NaN for none. After the last, call `go_on`."""
        _PUT_VALUE(case, VALUES_START + 8 * column, value if value == value else UNAVAILABLE)

    def withdraw(
        self, case: bytearray, orders: Sequence[Order], refused: Sequence[int], paid: Sequence[int]
    ) -> None:
        """Take back a step's orders, of which the columns `refused` cannot be had. Call `go_on` next."""
        view, groups = layout.view_case(case), self.model.columns["group"]
        for column, price in orders:
            view.head["spent"] -= price
            view.values[column] = UNAVAILABLE if column in refused else np.nan
            if groups[column] not in groups[list(paid)]:
                view.slots["group_paid"][groups[: len(view.slots)] == groups[column]] = False

    def go_on(self, case: bytearray, cap: int | None = None) -> Step:
        if _N_HYPOTHESES(case)[0]:
            return self._step(case, _GET_VALUE(case, VALUES_START + 8 * _ASKING(case)[0])[0], NONE, cap)
        if self.memory is None:  # It was planned, and the policy has changed since.
            return (), self.predict(case_row(case))
        return self._step(case, 0.0, GO_ON, cap)

    def learn(self, row: bytes, label: int) -> None:
        """A row from before a column appeared lacks it."""
        if len(row) > self._row_bytes or not 0 <= label < self.n_classes:
            raise ValueError(f"expected up to {len(self.shapes)} columns, and a class below {self.n_classes}")
        if (memory := self.memory) is not None:
            values = memory.rows[memory.n_rows]
            values[: len(row) // 8] = np.frombuffer(row)
            is_alarm = watch_row(self._block, self._fitted()[0], memory.pulse, values, label)
            if self._aims.formulas:
                row = values.tobytes()
            memory.labels[memory.n_rows], memory.times[memory.n_rows] = label, self.n_learned
            memory.n_rows += 1
        entries.learn_row(self._block, row, label)
        self.n_learned, self.n_unlabelled = self.n_learned + 1, max(self.n_unlabelled - 1, 0)
        if memory is not None and (is_alarm or not memory.room):
            self._renew(memory, 0, is_alarm)

    def predict(self, row: bytes) -> int:
        """Decide on these values, without buying any."""
        if len(row) > self._row_bytes:
            raise ValueError(f"expected up to {len(self.shapes)} columns")
        if self.memory is None:
            return entries.predict_row(self._block, row)
        case = self._blank_case.copy()
        case[VALUES_START : VALUES_START + self._row_bytes] = row + _NAN * (len(self.shapes) - len(row) // 8)
        return self._step(case, 0.0, DECIDE, 0)[1]

    def probabilities(self) -> list[float]:
        """By class, for the latest decision."""
        chances: list[float] = self.model.belief.tolist()
        return chances

    def forget(self, labels_kept: float) -> None:
        """Discount what was learned at once, until it is worth no more than this many labels."""
        entries.forget(self._block, float(labels_kept))
        if self.memory is not None:
            self._renew(self.memory, self.n_learned - labels_kept)

    def play(
        self, rows: Floats, offered: NDArray[np.bool_], labels: NDArray[np.int64], stream: int, into: Played
    ) -> int:
        """Run `entries.play_rows`, on arrays that are contiguous and have a row each for `labels`."""
        if rows.shape != into.asked.shape or rows.shape != (len(labels), len(self.shapes)):
            raise ValueError(f"expected one class a row and {len(self.shapes)} columns, got {rows.shape}")
        case, done = self._blank_case.copy(), 0
        self.model.head["max_cost"] = self.settings.max_cost
        if self.memory is None:
            done = entries.play_rows(self._block, case, rows, offered, labels, stream, *into)
            self.n_learned += done
        while (memory := self.memory) is not None:
            part, blocks = (
                slice(done, done + memory.room),
                (self._block, self._fitted()[0], memory.pulse, case),
            )
            table = rows[part], offered, labels[part], stream + done
            results = into.decided[part], into.costs[part], into.asked[part], memory.rows[memory.n_rows :]
            count, is_alarm = buying.play_plans(*(*blocks, *table, *results, self.n_unlabelled))
            memory.note(labels[part][:count], self.n_learned)
            done, self.n_learned = done + count, self.n_learned + count
            if memory.room and not is_alarm:
                break
            self._renew(memory, 0, is_alarm)
        return done

    def to_bytes(self) -> bytes:
        """Prices are not saved."""
        return storage.save(self.model, self.settings, self.shapes, self.memory, self.n_unlabelled)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError`."""
        learner = cls.__new__(cls)
        block, saved, learner.memory = storage.load(data)
        learner.settings, learner.shapes, learner._aims = saved.settings, saved.shapes, Aims()
        learner.n_unlabelled = saved.n_unlabelled
        learner._adopt(block)
        return learner

    def check_case(self, case: bytearray, awaited: Sequence[int]) -> None:
        """Raise a `StateError` unless this is an open case of this model that awaits these columns."""
        storage.check_case(self.model, case, awaited)

    def _step(self, case: bytearray, value: float, stream: int, cap: int | None) -> Step:
        cap = self.settings.max_cost if cap is None else cap
        if _N_HYPOTHESES(case)[0]:
            self._cap[0] = cap
            column, result = step_case(self._block, case, value, stream)
            return ((), result) if column == NONE else (((column, result),), NONE)
        assert self.memory is not None
        plan, orders = self._plan or self._fitted()
        n_orders, decision = buying.step_plan(
            self._block, plan, self.memory.pulse, case, cap, stream, self.n_unlabelled
        )
        return orders[:n_orders].tolist(), decision

    def _fitted(self) -> tuple[bytearray, Records]:
        """The plan's block, and its orders."""
        if self._plan is None:
            assert self.memory is not None
            block = fitted_plan(self.model, self.memory, self._aims, self.settings.ask_together)
            self._plan = block, view_plan(block).orders
        return self._plan

    def _renew(self, memory: Memory, since: float, is_alarm: bool = False) -> None:
        self.memory, self._plan = memory.renewed(self.model, since, is_alarm), None

    def _rebuild(self, settings: AcquisitionSettings, shapes: list[Shape], n_classes: int) -> None:
        block = storage.new_block(settings, shapes, n_classes)
        storage.carry_over(self.model, layout.view_model(block))
        self.settings, self.shapes = settings, shapes
        self._adopt(block)

    def _adopt(self, block: bytearray) -> None:
        self._block, self.model = block, layout.view_model(block)
        self.n_classes, self.n_learned = len(self.model.belief), int(self.model.head["n_learned"])
        self._row_bytes = 8 * len(self.shapes)
        self._cap = np.frombuffer(block, layout.HEAD, 1)["max_cost"]
        self._plan = None
        if self.settings.policy == "plan":
            self.memory = self.memory or Memory.from_counts(self.model)
            self.memory.widen(len(self.shapes), self.n_classes)
        else:
            self.memory = None
        self._blank_case = storage.blank_case(self.model, self.memory is not None)


def case_row(case: bytearray) -> bytes:
    """The free and the bought values of a case, to be learned with its label."""
    return bytes(case[VALUES_START : VALUES_START + 8 * _N_COLUMNS(case)[0]])


def never_asked(row: bytes, columns: Iterable[int]) -> bytes:
    values = np.frombuffer(row).copy()
    values[[column for column in columns if column < len(values)]] = np.nan
    return values.tobytes()


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that the engine calls."""
    _exercise("ec2")
    _exercise("plan")


def _exercise(policy: Policy) -> None:
    learner = AcquisitionLearner(AcquisitionSettings(policy=policy))
    learner.reshape([(), ()], 1)
    learner.set_prices([Price(1, None, 1), None])
    learner.set_aims(Aims(formulas=[(1, 0, 0, False)]))
    case, _ = learner.start(2 * _NAN, 0)
    learner.check_case(case, [0])
    learner.give(case, 0, 0.0)
    learner.go_on(case)
    learner.learn(case_row(case), 0)
    learner.predict(case_row(case))
    learner.forget(1)


def _can_become(old: Shape, new: Shape) -> bool:
    return old in (new, 0) or (isinstance(old, int) and isinstance(new, int) and old < new)
