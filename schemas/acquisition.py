"""The settings and events of a pipeline that buys features."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from thalweg.schemas.events import MAX_LABEL_LENGTH, EventId
from thalweg.schemas.money import Amount, read_exact_money
from thalweg.schemas.section import Count, Section, milliseconds, require_plain_text

Policy = Literal["ec2", "ig", "us", "random"]
ClassPrior = Literal["learned", "uniform"]
_Share = Annotated[float, Meta(ge=0, le=1)]
_PriorCount = Annotated[float, Meta(ge=0.001, le=1e12)]

# These two keep a prediction, which lists what was read, within one Kafka record.
MAX_PRICED_FEATURES = 1000
_MAX_NAME_LENGTH = 256
_MAX_THRESHOLDS = 99
_MAX_CATEGORIES = 250


class SharedCost(Section, frozen=True, kw_only=True):
    """An entry of `costs` for a feature that is cheaper once a case has bought another of its group."""

    cost: Amount
    group: Annotated[str, Meta(min_length=1, max_length=_MAX_NAME_LENGTH)]
    cost_if_group_paid: Amount


Costs = dict[str, Amount | SharedCost]


def read_price(name: str, given: Amount | SharedCost) -> tuple[int, str | None, int]:
    """Return a feature's cost, its group and its cost if that is paid, in millionths."""
    if not isinstance(given, SharedCost):
        cost = read_exact_money(given, f"the cost of {name!r}")
        return cost, None, cost
    cost = read_exact_money(given.cost, f"the cost of {name!r}")
    later = read_exact_money(given.cost_if_group_paid, f"cost_if_group_paid of {name!r}")
    if later > cost:
        raise ValueError(f"cost_if_group_paid of {name!r} is more than its cost: give at most {given.cost}")
    require_plain_text(given.group)
    return cost, given.group, later


class AcquisitionConfig(Section, frozen=True, kw_only=True):
    """A `[pipelines.NAME.acquisition]` section."""

    confidence: _Share = 0.95
    max_cost: Amount | None = None
    class_prior: ClassPrior = "learned"
    discount: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    forget_on_drift: bool = False
    exploration: _Share = 0.05
    n_hypotheses: Annotated[int, Meta(ge=1, le=1000)] = 50
    n_thresholds: Annotated[int, Meta(ge=1, le=_MAX_THRESHOLDS)] = 9
    threshold_search: Literal["exhaustive", "exp3"] = "exhaustive"
    thresholds: dict[str, list[float]] = {}
    priors: dict[str, dict[str, dict[str, _PriorCount] | list[_PriorCount]]] = {}
    answer_wait: str = "10m"
    max_timeouts: Count = 2

    def __post_init__(self) -> None:
        milliseconds(self.answer_wait, "answer_wait")
        _check_names(*self.thresholds, *self.priors)
        for name, cuts in self.thresholds.items():
            finite = 1 <= len(cuts) <= _MAX_THRESHOLDS and all(map(math.isfinite, cuts))
            if not finite or any(low >= high for low, high in pairwise(cuts)):
                raise ValueError(
                    f"thresholds of {name!r}: give 1 to {_MAX_THRESHOLDS} numbers, in rising order"
                )
        for name in self.priors:
            self._check_priors(name)

    def _check_priors(self, name: str) -> None:
        cuts, categories = self.thresholds.get(name), set[str]()
        for label, counts in self.priors[name].items():
            if len(label) > MAX_LABEL_LENGTH:
                raise ValueError(f"priors of {name!r} name a class of over {MAX_LABEL_LENGTH} characters")
            if cuts is None and isinstance(counts, dict):
                categories.update(counts)
            elif cuts is None:
                raise ValueError(f"priors of {name!r} are a list: give its thresholds, or counts by category")
            elif isinstance(counts, dict) or len(counts) != len(cuts) + 1:
                raise ValueError(f"priors of {name!r}: list {len(cuts) + 1} counts for a class, one a bin")
        if len(categories) > _MAX_CATEGORIES:
            raise ValueError(f"priors of {name!r} pass the limit of {_MAX_CATEGORIES} categories")
        require_plain_text(*self.priors[name], *categories)


def check_acquisition(
    costs: Costs,
    acquisition: AcquisitionConfig,
    feature_types: Mapping[str, str],
    watches_errors: bool,
) -> None:
    if not costs:
        raise ValueError('model = "ufodt" needs the features that it may buy: give costs = { NAME = PRICE }')
    if len(costs) > MAX_PRICED_FEATURES:
        raise ValueError(f"{len(costs):,} features have a cost, and the limit is {MAX_PRICED_FEATURES:,}")
    _check_names(*costs)
    cheapest = min(read_price(name, given)[0] for name, given in costs.items())
    if acquisition.max_cost is not None and read_exact_money(acquisition.max_cost, "max_cost") < cheapest:
        raise ValueError(f"max_cost is {acquisition.max_cost}, which buys no feature: raise it")
    if acquisition.forget_on_drift and not watches_errors:
        raise ValueError('forget_on_drift needs performance_drift = true, and a drift other than "off"')
    for name, kind in feature_types.items():
        if kind == "categorical" and name in acquisition.thresholds:
            raise ValueError(f"{name!r} has thresholds, but feature_types says that it is categorical")
        if kind == "numeric" and name in acquisition.priors and name not in acquisition.thresholds:
            raise ValueError(f"{name!r} is numeric, so its priors need its thresholds")


def _check_names(*names: str) -> None:
    require_plain_text(*names)
    for name in names:
        if len(name) > _MAX_NAME_LENGTH:
            raise ValueError(f"the name of feature {name[:40]!r}… passes {_MAX_NAME_LENGTH} characters")


class Query(msgspec.Struct, gc=False):
    """A request to the provider for one feature of a case."""

    event_id: str
    id: str
    key: str | None
    feature: str
    cost: str


class Answer(msgspec.Struct, kw_only=True, gc=False):
    """The provider's reply to a query. A null `value` says that there is none to be had."""

    id: EventId
    feature: str
    value: Any = None
