"""What can be chosen about UFODT. `Ufodt` explains each setting. Money is in millionths."""

import math
from itertools import pairwise
from typing import Literal, get_args

import msgspec

from thalweg.models.acquisition.kernels.layout import MAX_CELLS, MAX_THRESHOLDS
from thalweg.models.core.settings import CheckedSettings
from thalweg.models.core.vocabulary import FeatureType

Policy = Literal["ec2", "ig", "us", "random"]
ClassPrior = Literal["learned", "uniform"]
ThresholdSearch = Literal["exhaustive", "exp3"]

# Further categories of a feature share one cell.
MAX_CATEGORIES = MAX_CELLS - 1
# The most that one case can spend, so that no sum leaves 64 bits.
MAX_COST = 10**18
LABELS_KEPT_AFTER_DRIFT = 20
_LEAST_PRIOR, _MOST_PRIOR = 0.001, 1e12


class AcquisitionSettings(CheckedSettings, frozen=True, kw_only=True):
    policy: Policy = "ec2"
    confidence: float = 0.95
    max_cost: int = MAX_COST
    class_prior: ClassPrior = "learned"
    discount: float = 0.0
    exploration: float = 0.05
    n_hypotheses: int = 50
    n_thresholds: int = 9
    threshold_search: ThresholdSearch = "exhaustive"
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_choice("policy", Policy)
        self._check_choice("class_prior", ClassPrior)
        self._check_choice("threshold_search", ThresholdSearch)
        self._check_whole("max_cost", 0, MAX_COST)
        self._check_whole("n_hypotheses", 1, 1000)
        self._check_whole("n_thresholds", 1, MAX_THRESHOLDS)
        self._check_whole("seed", 0, 2**64 - 1)
        self._check_share("confidence")
        self._check_share("exploration")
        self._check_share("discount", 0.5)


class Price(msgspec.Struct, frozen=True, array_like=True):
    cost: int
    group: str | None
    cost_if_group_paid: int

    def __post_init__(self) -> None:
        if not 0 <= self.cost_if_group_paid <= self.cost <= MAX_COST:
            raise ValueError("cost_if_group_paid cannot be more than cost")


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of the features beforehand, by name. Without `prices`, every feature costs 1."""

    prices: dict[str, Price] | None = None
    feature_types: dict[str, FeatureType] = {}
    thresholds: dict[str, tuple[float, ...]] = {}
    # By feature and class: a count for each category, or for each bin between the thresholds.
    priors: dict[str, dict[str, dict[str, float] | list[float]]] = {}

    def __post_init__(self) -> None:
        for name, kind in self.feature_types.items():
            if kind not in get_args(FeatureType):
                raise ValueError(f"feature_types takes 'numeric' or 'categorical', not {kind!r} for {name!r}")
        for name, cuts in self.thresholds.items():
            finite = 1 <= len(cuts) <= MAX_THRESHOLDS and all(map(math.isfinite, cuts))
            if not finite or any(low >= high for low, high in pairwise(cuts)):
                raise ValueError(f"thresholds of {name!r} must be 1 to {MAX_THRESHOLDS} rising numbers")
            if self.feature_types.get(name) == "categorical":
                raise ValueError(f"{name!r} has thresholds, so it cannot be categorical")
        for name, by_class in self.priors.items():
            self._check_priors(name, list(by_class.values()))

    def type_of(self, name: str) -> FeatureType | None:
        """None if the feature's first value is to settle it."""
        if name in self.thresholds:
            return "numeric"
        return "categorical" if name in self.priors else self.feature_types.get(name)

    def _check_priors(self, name: str, tables: list[dict[str, float] | list[float]]) -> None:
        cuts = self.thresholds.get(name)
        for table in tables:
            if cuts is not None and not (isinstance(table, list) and len(table) == len(cuts) + 1):
                raise ValueError(f"priors of {name!r} must list {len(cuts) + 1} counts a class, one a bin")
            if cuts is None and (isinstance(table, list) or self.feature_types.get(name) == "numeric"):
                raise ValueError(f"priors of {name!r} need its thresholds, or must be by category")
            for count in table.values() if isinstance(table, dict) else table:
                if not _LEAST_PRIOR <= count <= _MOST_PRIOR:
                    raise ValueError(
                        f"priors of {name!r} must be from {_LEAST_PRIOR} to {_MOST_PRIOR:g}, not {count}"
                    )
        if cuts is None and len({category for table in tables for category in table}) > MAX_CATEGORIES:
            raise ValueError(f"priors of {name!r} pass the limit of {MAX_CATEGORIES} categories")
