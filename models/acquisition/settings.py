"""What can be chosen about UFODT. `Ufodt` explains each setting. Money is in millionths."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal, get_args

import msgspec

from thalweg.models.acquisition.kernels.layout import MAX_CELLS, MAX_THRESHOLDS
from thalweg.models.core.settings import CheckedSettings
from thalweg.models.core.values.reading import FeatureType

Policy = Literal["plan", "ec2", "ig", "us", "random"]
ClassPrior = Literal["learned", "uniform"]
ThresholdSearch = Literal["exhaustive", "exp3"]

# Further categories of a feature share one cell.
MAX_CATEGORIES = MAX_CELLS - 1
# The most that one case can spend, so that no sum leaves 64 bits.
MAX_COST = 10**18
LABELS_KEPT_AFTER_DRIFT = 20
CONFIDENCE = 0.95
REFER = "refer"  # the decision that leaves a case to someone else
WEIGHED_TWICE = (
    "a uniform class_prior counts a rare class as common, and error_costs then weigh it again, which raises "
    "the real cost: leave out class_prior"
)
_LEAST_PRIOR, _MOST_PRIOR = 0.001, 1e12
_MOST_ERROR_COST = 1e15


class AcquisitionSettings(CheckedSettings, frozen=True, kw_only=True):
    policy: Policy = "ec2"
    confidence: float = CONFIDENCE
    max_cost: int = MAX_COST
    class_prior: ClassPrior = "learned"
    discount: float = 0.0
    exploration: float = 0.05
    n_hypotheses: int = 50
    n_thresholds: int = 9
    threshold_search: ThresholdSearch = "exhaustive"
    seed: int = 0
    ask_together: bool = False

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
        self._require("ask_together", isinstance(self.ask_together, bool), "True or False")


def policy_for(named: Policy | None, needs_plan: str | None, tuned: str | None, otherwise: Policy) -> Policy:
    """`needs_plan` and `tuned` name a setting that only "plan" has, and one that only the others have."""
    if needs_plan and named not in (None, "plan"):
        raise ValueError(f'{needs_plan} needs the policy "plan", not "{named}"')
    if tuned and (needs_plan or named == "plan"):
        raise ValueError(f"{tuned} does not go with {needs_plan or 'the policy plan'}: leave it out")
    return named or ("plan" if needs_plan else "ec2" if tuned and otherwise == "plan" else otherwise)


def usual_policy(exploration: float) -> Policy:
    """Without exploration "plan" never comes to know a feature, but the paper's policies do."""
    return "plan" if exploration else "ec2"


def tuned_setting(confidence: float | None, n_hypotheses: int, threshold_search: str) -> str | None:
    given = {"confidence": confidence is not None, "n_hypotheses": n_hypotheses != 50}
    given["threshold_search"] = threshold_search != "exhaustive"
    return next((name for name, is_given in given.items() if is_given), None)


def check_error_costs(costs: Mapping[str, Mapping[str, float]]) -> None:
    """Every wrong decision needs its cost. A right one is free unless it is listed."""
    decisions = list(dict.fromkeys([*costs, *(name for row in costs.values() for name in row)]))
    if len(decisions) < 2:
        raise ValueError("the error costs must name at least two classes")
    for true in (name for name in decisions if name != REFER or name in costs):
        for decision in decisions:
            cost = costs.get(true, {}).get(decision, 0 if decision == true else None)
            pair = f"the truth {true!r} with the decision {decision!r}"
            if cost is None:
                hint = "" if true in costs else f'; a referral is written "{REFER}"'
                raise ValueError(f"the error costs lack {pair}: add it, or correct a misspelt class{hint}")
            if not 0 <= cost <= _MOST_ERROR_COST:
                raise ValueError(f"the cost of {pair} must be from 0 to {_MOST_ERROR_COST:g}, not {cost:g}")


class Price(msgspec.Struct, frozen=True, array_like=True):
    cost: int
    group: str | None
    cost_if_group_paid: int

    def __post_init__(self) -> None:
        if not 0 <= self.cost_if_group_paid <= self.cost <= MAX_COST:
            raise ValueError("cost_if_group_paid cannot be more than cost")


class Formula(msgspec.Struct, frozen=True, array_like=True):
    """A feature that follows from two others: the first over the second, or else minus it."""

    left: str
    right: str
    divides: bool


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of the features beforehand, by name. Without `prices`, every feature costs 1."""

    prices: dict[str, Price] | None = None
    feature_types: dict[str, FeatureType] = {}
    thresholds: dict[str, tuple[float, ...]] = {}
    # By feature and class: a count for each category, or for each bin between the thresholds.
    priors: dict[str, dict[str, dict[str, float] | list[float]]] = {}
    # By true class and decision, in the unit of the prices but not in millionths.
    error_costs: dict[str, dict[str, float]] | None = None
    class_shares: dict[str, float] | None = None
    formulas: dict[str, Formula] = {}  # each after those that it reads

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
        if self.error_costs is not None:
            check_error_costs(self.error_costs)
        if self.class_shares is not None and len(self.class_shares) < 2:
            raise ValueError("class_prior must give the shares of at least two classes")
        for label, share in (self.class_shares or {}).items():
            if not 0 < share < math.inf:
                raise ValueError(f"class_prior of {label!r} must be a number above 0, not {share}")
        for name in self.in_formulas:
            if self.feature_types.get(name) == "categorical" or name in self.priors.keys() - self.thresholds:
                raise ValueError(f"{name!r} is in a ratio or a difference, so it cannot be categorical")

    @property
    def in_formulas(self) -> list[str]:
        return [name for made, it in self.formulas.items() for name in (it.left, it.right, made)]

    @property
    def needs_plan(self) -> str | None:
        if self.error_costs or self.class_shares:
            return "error_costs" if self.error_costs else "a class_prior by class"
        return "a feature derived from priced ones" if self.formulas else None

    @property
    def refers(self) -> bool:
        """Whether "refer" is a decision, and no class."""
        costs = self.error_costs or {}
        return REFER not in costs and any(REFER in by_decision for by_decision in costs.values())

    def type_of(self, name: str) -> FeatureType | None:
        """None if the feature's first value is to settle it."""
        if name in self.thresholds or name in self.in_formulas:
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
