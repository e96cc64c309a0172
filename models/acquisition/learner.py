"""UFODT over column numbers, category codes and class numbers. A row is packed doubles, one a column."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thalweg.models.acquisition import storage
from thalweg.models.acquisition.kernels import entries, layout
from thalweg.models.acquisition.kernels.layout import NONE, VALUES_START
from thalweg.models.acquisition.kernels.questions import Step, step_case
from thalweg.models.acquisition.settings import AcquisitionSettings, Price
from thalweg.models.acquisition.storage import Shape
from thalweg.models.core.compiled import Floats

_N_COLUMNS = struct.Struct(f"{layout.N_COLUMNS_START}xq").unpack_from


class Played(NamedTuple):
    """What happened to each row of a table."""

    decided: NDArray[np.int32]
    costs: NDArray[np.int64]
    asked: NDArray[np.bool_]  # [row, column]


class AcquisitionLearner:
    """Any number of cases may be open. Each is a block of bytes that holds all that it drew at its start.

    A step is the column to ask for and its price, or NONE and the class decided, which is NONE too while
    there are no classes. `probabilities` then goes with it.
    """

    def __init__(self, settings: AcquisitionSettings) -> None:
        self.settings = settings
        self.shapes: list[Shape] = []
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

    def set_priors(self, priors: Mapping[tuple[int, int, int], float]) -> None:
        """By column, code or bin, and class. All others take their defaults, and what was learned stays."""
        model = self.model
        new = storage.default_priors(model)
        for (column, value, label), count in priors.items():
            new[model.columns["first"][column] + value, label] = count
        changed = new != model.priors
        model.counts[changed] = (model.counts - model.priors).clip(0)[changed] + new[changed]
        model.priors[:] = new

    def freeze(self, frozen: bool) -> None:
        """Cases teach Exp3 without a label, and this stops that."""
        self.model.head["frozen"] = frozen

    def start(self, known: bytes, stream: int) -> tuple[bytearray, Step]:
        """Open a case, with NaN in `known` for what may be bought. `stream` picks its random numbers."""
        if len(known) != self._row_bytes:
            raise ValueError(f"expected a row of {len(self.shapes)} columns")
        case = self._blank_case.copy()
        case[VALUES_START : VALUES_START + len(known)] = known
        return case, step_case(self._block, case, 0.0, stream)

    def answer(self, case: bytearray, value: float) -> Step:
        """Give an open case the value that it asked for, or NaN for none."""
        return step_case(self._block, case, value, NONE)

    def learn(self, row: bytes, label: int) -> None:
        """A row from before a column appeared lacks it."""
        if len(row) > self._row_bytes or not 0 <= label < self.n_classes:
            raise ValueError(f"expected up to {len(self.shapes)} columns, and a class below {self.n_classes}")
        entries.learn_row(self._block, row, label)
        self.n_learned += 1

    def predict(self, row: bytes) -> int:
        """Decide on these values, without buying any."""
        if len(row) > self._row_bytes:
            raise ValueError(f"expected up to {len(self.shapes)} columns")
        return entries.predict_row(self._block, row)

    def probabilities(self) -> list[float]:
        """By class, for the latest decision."""
        chances: list[float] = self.model.belief.tolist()
        return chances

    def forget(self, labels_kept: float) -> None:
        """Discount what was learned at once, until it is worth no more than this many labels."""
        entries.forget(self._block, float(labels_kept))

    def play(
        self, rows: Floats, offered: NDArray[np.bool_], labels: NDArray[np.int64], stream: int, into: Played
    ) -> int:
        """Run `entries.play_rows`, on arrays that are contiguous and have a row each for `labels`."""
        if rows.shape != into.asked.shape or rows.shape != (len(labels), len(self.shapes)):
            raise ValueError(f"expected one class a row and {len(self.shapes)} columns, got {rows.shape}")
        done = entries.play_rows(self._block, self._blank_case.copy(), rows, offered, labels, stream, *into)
        self.n_learned += done
        return done

    def to_bytes(self) -> bytes:
        """Prices are not saved."""
        return storage.save(self.model, self.settings, self.shapes)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Load what `to_bytes` wrote, or raise a `StateError`."""
        block, saved = storage.load(data)
        learner = cls.__new__(cls)
        learner.settings, learner.shapes = saved.settings, saved.shapes
        learner._adopt(block)
        return learner

    def check_case(self, case: bytearray, column: int) -> None:
        """Raise a `StateError` unless this is an open case of this model that asks for `column`."""
        storage.check_case(self.model, case, column)

    def _rebuild(self, settings: AcquisitionSettings, shapes: list[Shape], n_classes: int) -> None:
        block = storage.new_block(settings, shapes, n_classes)
        storage.carry_over(self.model, layout.view_model(block))
        self.settings, self.shapes = settings, shapes
        self._adopt(block)

    def _adopt(self, block: bytearray) -> None:
        self._block, self.model = block, layout.view_model(block)
        self.n_classes, self.n_learned = len(self.model.belief), int(self.model.head["n_learned"])
        self._row_bytes = 8 * len(self.shapes)
        self._blank_case = storage.blank_case(self.model)


def case_row(case: bytearray) -> bytes:
    """The free and the bought values of a case, to be learned with its label."""
    return bytes(case[VALUES_START : VALUES_START + 8 * _N_COLUMNS(case)[0]])


def compile_kernels() -> None:
    """Compile, or load from the cache, everything that the engine calls."""
    learner = AcquisitionLearner(AcquisitionSettings())
    learner.reshape([2], 1)
    learner.set_prices([Price(1, None, 1)])
    case, _ = learner.start(np.array([np.nan]).tobytes(), 0)
    learner.check_case(case, 0)
    learner.answer(case, 0.0)
    learner.learn(case_row(case), 0)
    learner.predict(case_row(case))
    learner.forget(1)


def _can_become(old: Shape, new: Shape) -> bool:
    return old in (new, 0) or (isinstance(old, int) and isinstance(new, int) and old < new)
