"""Reads the costs, thresholds and priors that a Python caller gives, and writes them back."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

from thalweg.models.acquisition.settings import MAX_COST, Formula, Price, Terms
from thalweg.models.core.python_rows import name_of
from thalweg.models.core.values.reading import FeatureType, as_text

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
    error_costs: Mapping[Any, Mapping[Any, float]] | None,
    class_shares: Mapping[Any, float] | None,
    derived: Mapping[Any, Mapping[str, Any]],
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
    try:
        errors = (
            None if error_costs is None else {_text(it): _by_text(row) for it, row in error_costs.items()}
        )
    except (AttributeError, TypeError, ValueError):
        raise ValueError("error_costs must have the form {true class: {decision: cost}}") from None
    return Terms(
        prices=prices,
        feature_types=types,
        thresholds=cuts,
        priors=counts,
        error_costs=errors,
        class_shares=None if class_shares is None else _by_text(class_shares),
        formulas=_formulas(derived, prices or {}),
    )


def write_terms(terms: Terms, labels: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that give these terms. `labels` has the classes of the priors, by their text."""
    priors = {name: {labels[it]: row[it] for it in row} for name, row in terms.priors.items()}
    derived = {
        name: {"ratio" if it.divides else "difference": [it.left, it.right]}
        for name, it in terms.formulas.items()
    }
    arguments: dict[str, Any] = {
        "costs": None if terms.prices is None else {name: _written(it) for name, it in terms.prices.items()},
        "error_costs": terms.error_costs,
        "derived": derived or None,
        "thresholds": {name: list(cuts) for name, cuts in terms.thresholds.items()} or None,
        "priors": priors or None,
        "feature_types": terms.feature_types or None,
    }
    return deepcopy(arguments | ({"class_prior": terms.class_shares} if terms.class_shares else {}))


def _written(price: Price) -> Decimal | dict[str, Any]:
    cost, later = as_decimal(price.cost), as_decimal(price.cost_if_group_paid)
    return cost if price.group is None else dict(zip(_PRICE_KEYS, (cost, price.group, later), strict=True))


def _formulas(derived: Mapping[Any, Mapping[str, Any]], prices: Mapping[str, Price]) -> dict[str, Formula]:
    formulas: dict[str, Formula] = {}
    for key, given in derived.items():
        match dict(given) if isinstance(given, Mapping) and len(given) == 1 else None:
            case {"ratio": [left, right]} | {"difference": [left, right]}:
                formulas[name_of(key)] = Formula(name_of(left), name_of(right), "ratio" in given)
            case _:
                raise ValueError(f'derived {key!r} must be {{"ratio": [a, b]}} or {{"difference": [a, b]}}')
    later = set(formulas)
    for name, formula in formulas.items():
        if name in prices:
            raise ValueError(f"{name!r} is derived, so it cannot have a cost")
        if later & {formula.left, formula.right}:
            raise ValueError(f"derived {name!r} must come after the derived features that it reads")
        later.remove(name)
    return formulas


def _by_text(table: Mapping[Any, Any]) -> dict[str, float]:
    return {_text(name): float(number) for name, number in table.items()}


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
        return _by_text(table)
    return [float(count) for count in table]


def _text(value: object) -> str:
    text = as_text(value)
    if text is None:
        raise ValueError("a class or category is missing")
    return text
