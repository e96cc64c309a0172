"""The checks of what callers give to the two public bandits."""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from thalweg.models.bandits.settings import Ranges
from thalweg.models.core.values.reading import InputError, as_text


def read_arms(arms: Iterable[Any] | Mapping[Any, Mapping[str, float]]) -> dict[str, Ranges]:
    if isinstance(arms, str | bytes) or not isinstance(arms, Iterable):
        raise ValueError(f"arms must be a list of names, or a dictionary of ranges by name, not {arms!r}")
    ranges: dict[str, Ranges] = {}
    for arm in arms:
        if (name := arm_name(arm)) in ranges:
            raise ValueError(f"arm {name!r} is given twice")
        ranges[name] = read_ranges(name, arms[arm] if isinstance(arms, Mapping) else {})
    return ranges


def arm_name(arm: Any) -> str:
    if name := as_text(arm):
        return name
    raise InputError("unknown_arm", f"{arm!r} cannot name an arm")


def plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def read_ranges(name: str, given: Mapping[str, float]) -> Ranges:
    if not isinstance(given, Mapping) or not given.keys() <= set(Ranges.__struct_fields__):
        known = ", ".join(Ranges.__struct_fields__)
        raise ValueError(f"arm {name!r} needs a dictionary with any of {known}, not {given!r}")
    try:
        return Ranges(**{key: plain(value) for key, value in given.items()})
    except ValueError as error:
        raise ValueError(f"arm {name!r}: {error}") from None


def finite(what: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise InputError("invalid_outcome", f"{what} must be a finite number, not {value!r}")
