"""The checks that the settings of the models share."""

from numbers import Integral, Real
from typing import get_args

import msgspec


class CheckedSettings(msgspec.Struct, frozen=True):
    """A check leaves a number as a plain one: NumPy's, as a parameter grid yields them, cannot be saved."""

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")

    def _check_choice(self, name: str, literal: object) -> None:
        choices = get_args(literal)
        self._require(name, getattr(self, name) in choices, f"one of {', '.join(map(repr, choices))}")

    def _check_whole(self, name: str, least: int, most: int) -> None:
        value = getattr(self, name)
        valid = is_number(value) and isinstance(value, Integral) and least <= int(value) <= most
        self._require(name, valid, f"a whole number from {least:,} to {most:,}")
        msgspec.structs.force_setattr(self, name, int(value))

    def _check_share(self, name: str, most: float = 1) -> None:
        value = getattr(self, name)
        self._require(name, is_number(value) and 0 <= value <= most, f"from 0 to {most}")
        msgspec.structs.force_setattr(self, name, float(value))


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
