"""What can be chosen about a tree."""

from numbers import Integral, Real
from typing import Any, Literal, get_args

import msgspec

Kind = Literal["plastic-a", "plastic", "efdt", "hoeffding"]
Leaves = Literal["adaptive", "majority"]

_UNUSED = {"hoeffding": ("reevaluation_period", "reach"), "efdt": ("reach",)}
_WHOLE_NUMBERS = {
    "max_bytes": (10_000, 2**40),
    "grace_period": (1, 2**40),
    "reevaluation_period": (1, 2**40),
    "n_thresholds": (1, 1000),
    "max_depth": (0, 10_000),
    "reach": (1, 10_000),
}


class TreeSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The parameters of a tree; docs/trees.md says what each trades away."""

    kind: Kind = "plastic-a"
    leaves: Leaves = "adaptive"
    max_bytes: int = 32 * 2**20
    delta: float = 1e-3
    grace_period: int = 200
    reevaluation_period: int = 200
    tie_threshold: float = 0.05
    n_thresholds: int = 10
    max_depth: int = 20
    reach: int = 5
    binary_splits: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("kind", get_args(Kind)), ("leaves", get_args(Leaves))):
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(map(repr, choices))}")
        for name, (least, most) in _WHOLE_NUMBERS.items():
            value = getattr(self, name)
            valid = _is_number(value) and isinstance(value, Integral) and least <= int(value) <= most
            self._require(name, valid, f"a whole number from {least:,} to {most:,}")
            msgspec.structs.force_setattr(self, name, int(value))
        self._require("delta", _is_number(self.delta) and 0 < self.delta < 1, "above 0 and below 1")
        tie = self.tie_threshold
        self._require("tie_threshold", _is_number(tie) and 0 <= tie <= 1, "from 0 to 1")
        self._require("binary_splits", isinstance(self.binary_splits, bool), "True or False")
        # NumPy's scalars, as a parameter grid yields them, cannot be saved.
        for name in ("delta", "tie_threshold"):
            msgspec.structs.force_setattr(self, name, float(getattr(self, name)))

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def defaults_of(kind: Kind) -> dict[str, Any]:
    """The parameters that this kind of tree takes."""
    left_out = ("kind", *_UNUSED.get(kind, ()))
    return {
        name: value for name, value in msgspec.structs.asdict(TreeSettings()).items() if name not in left_out
    }


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
