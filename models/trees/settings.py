"""What can be chosen about a tree."""

from typing import Any, Literal

import msgspec

from thalweg.models.core.settings import CheckedSettings, is_number

Kind = Literal["plastic-a", "plastic", "efdt", "hoeffding"]
Leaves = Literal["adaptive", "majority"]

_UNUSED = {"hoeffding": ("reevaluation_period", "reach"), "efdt": ("reach",)}


class TreeSettings(CheckedSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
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
        self._check_choice("kind", Kind)
        self._check_choice("leaves", Leaves)
        self._check_whole("max_bytes", 10_000, 2**40)
        self._check_whole("grace_period", 1, 2**40)
        self._check_whole("reevaluation_period", 1, 2**40)
        self._check_whole("n_thresholds", 1, 1000)
        self._check_whole("max_depth", 0, 10_000)
        self._check_whole("reach", 1, 10_000)
        self._require("delta", is_number(self.delta) and 0 < self.delta < 1, "above 0 and below 1")
        msgspec.structs.force_setattr(self, "delta", float(self.delta))
        self._check_share("tie_threshold")
        self._require("binary_splits", isinstance(self.binary_splits, bool), "True or False")


def defaults_of(kind: Kind) -> dict[str, Any]:
    """The parameters that this kind of tree takes."""
    left_out = ("kind", *_UNUSED.get(kind, ()))
    return {
        name: value for name, value in msgspec.structs.asdict(TreeSettings()).items() if name not in left_out
    }
