"""Reads the costs, thresholds and priors that a Python caller gives."""

from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

from thalweg.models.acquisition.settings import MAX_COST, Price, Terms
from thalweg.models.core.python_rows import name_of
from thalweg.models.core.vocabulary import FeatureType, as_text

Amount = int | float | str | Decimal

_MILLION = 1_000_000
_PRICE_KEYS = ("cost", "group", "cost_if_group_paid")


def millionths(amount: object, what: str) -> int:
    try:
        # A float's digits past the fifteenth are the noise of binary arithmetic.
        value = Decimal(f"{amount:.15g}" if isinstance(amount, float) else str(amount))
    except InvalidOperation:
        value = Decimal("NaN")
    if not value.is_finite() or not 0 <= value <= MAX_COST // _MILLION:
        raise ValueError(f"{what} must be an amount from 0 to {MAX_COST // _MILLION:,}, not {amount!r}")
    if (value and value.adjusted() < -6) or (exact := Fraction(value) * _MILLION).denominator != 1:
        raise ValueError(f"{what} can have at most six decimal places, not {amount!r}")
    return int(exact)


def as_decimal(amount: int) -> Decimal:
    """Exact whatever the caller's decimal context, and without trailing zeros."""
    whole, part = divmod(amount, _MILLION)
    return Decimal(f"{whole}.{part:06d}".rstrip("0"))


def read_terms(
    costs: Mapping[Any, Amount | Mapping[str, Any]] | None,
    feature_types: Mapping[Any, FeatureType],
    thresholds: Mapping[Any, Iterable[float]],
    priors: Mapping[Any, Mapping[Any, Any]],
) -> Terms:
    prices = None if costs is None else {name_of(key): _price(key, given) for key, given in costs.items()}
    try:
        cuts = {name_of(key): tuple(map(float, given)) for key, given in thresholds.items()}
    except (TypeError, ValueError):
        raise ValueError("thresholds must give a list of numbers for each feature") from None
    try:
        counts = {
            name_of(key): {_text(label): _counts(table) for label, table in by_class.items()}
            for key, by_class in priors.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise ValueError("priors must have the form {feature: {class: {category: count}}}") from None
    types = {name_of(key): kind for key, kind in feature_types.items()}
    return Terms(prices=prices, feature_types=types, thresholds=cuts, priors=counts)


def _price(key: object, given: Amount | Mapping[str, Any]) -> Price:
    fields = given if isinstance(given, Mapping) else {"cost": given}
    if unknown := [name for name in fields if name not in _PRICE_KEYS]:
        raise ValueError(f"the cost of {key!r} has {unknown[0]!r}: the keys are {', '.join(_PRICE_KEYS)}")
    cost = millionths(fields.get("cost"), f"the cost of {key!r}")
    group, shared = as_text(fields.get("group")) or None, fields.get("cost_if_group_paid")
    later = cost if shared is None else millionths(shared, f"cost_if_group_paid of {key!r}")
    if later > cost:
        raise ValueError(f"cost_if_group_paid of {key!r} cannot be more than its cost")
    if group is None and later != cost:
        raise ValueError(f"{key!r} has a cost_if_group_paid but no group")
    return Price(cost, group, later)


def _counts(table: Any) -> dict[str, float] | list[float]:
    if isinstance(table, Mapping):
        return {_text(category): float(count) for category, count in table.items()}
    return [float(count) for count in table]


def _text(value: object) -> str:
    text = as_text(value)
    if text is None:
        raise ValueError("a class or category is missing")
    return text
