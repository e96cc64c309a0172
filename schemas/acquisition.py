"""The settings and events of a pipeline that buys features."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from thalweg.schemas.events import MAX_LABEL_LENGTH, EventId
from thalweg.schemas.money import Amount, read_exact_money
from thalweg.schemas.section import (
    Count,
    Name,
    Section,
    check_names,
    milliseconds,
    require_plain_text,
    suggest,
)

if TYPE_CHECKING:
    from thalweg.models.acquisition.settings import Terms

Policy = Literal["plan", "ec2", "ig", "us", "random"]
ClassPrior = Literal["learned", "uniform"]
_Share = Annotated[float, Meta(ge=0, le=1)]
_PriorCount = Annotated[float, Meta(ge=0.001, le=1e12)]

# With the limit on names, it keeps a prediction, which lists what was read, within one Kafka record.
MAX_PRICED_FEATURES = 1000


class SharedCost(Section, frozen=True, kw_only=True):
    """An entry of `costs` for a feature that is cheaper once a case has bought another of its group."""

    cost: Amount
    group: Name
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

    confidence: _Share | None = None
    max_cost: Amount | None = None
    class_prior: ClassPrior | dict[str, Annotated[float, Meta(gt=0, le=1e12)]] = "learned"
    discount: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    forget_on_drift: bool = False
    exploration: _Share = 0.05
    n_hypotheses: Annotated[int, Meta(ge=1, le=1000)] = 50
    n_thresholds: Annotated[int, Meta(ge=1, le=99)] = 9
    threshold_search: Literal["exhaustive", "exp3"] = "exhaustive"
    thresholds: dict[str, list[float]] = {}
    priors: dict[str, dict[str, dict[str, _PriorCount] | list[_PriorCount]]] = {}
    answer_wait: str = "10m"
    answer_waits: dict[str, str] = {}
    max_timeouts: Count = 2
    ask_together: bool = False
    # None in a journal before format 5, whose cases also have no `max_cost` and no `incomplete`.
    pause_after: Count | None = 5

    def __post_init__(self) -> None:
        milliseconds(self.answer_wait, "answer_wait")
        for name, wait in self.answer_waits.items():
            milliseconds(wait, f"answer_waits of {name!r}")
        check_names("feature", *self.thresholds, *self.priors)
        for name, by_class in self.priors.items():
            for label, counts in by_class.items():
                if len(label) > MAX_LABEL_LENGTH:
                    raise ValueError(f"priors of {name!r} name a class of over {MAX_LABEL_LENGTH} characters")
                require_plain_text(label, *counts)
        if self.thresholds or self.priors or isinstance(self.class_prior, dict):
            self.terms({}, {})

    @property
    def longest_answer_wait(self) -> str:
        return max([self.answer_wait, *self.answer_waits.values()], key=milliseconds)

    def terms(self, costs: Costs, feature_types: dict[str, Any], **others: Any) -> "Terms":
        """What the models are told of the features. Building it checks the thresholds and the priors."""
        from thalweg.models.acquisition.settings import Price, Terms  # `--help` must not load numba

        return Terms(
            prices={name: Price(*read_price(name, cost)) for name, cost in costs.items()},
            feature_types=feature_types,
            thresholds={name: tuple(cuts) for name, cuts in self.thresholds.items()},
            priors=self.priors,
            class_shares=self.class_prior if isinstance(self.class_prior, dict) else None,
            **others,
        )


def check_acquisition(
    costs: Costs, acquisition: AcquisitionConfig, feature_types: dict[str, Any], watches_errors: bool
) -> None:
    if not costs:
        raise ValueError('model = "ufodt" needs the features that it may buy: give costs = { NAME = PRICE }')
    if len(costs) > MAX_PRICED_FEATURES:
        raise ValueError(f"{len(costs):,} features have a cost, and the limit is {MAX_PRICED_FEATURES:,}")
    check_names("feature", *costs)
    for name in (name for name in acquisition.answer_waits if name not in costs):
        raise ValueError(f"answer_waits has {name!r}, which is not in costs: {suggest(name, costs)}")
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
