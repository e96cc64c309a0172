"""What the sections of the configuration are built from."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated

import msgspec

MAX_NAME_LENGTH = 256
Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION_PART = re.compile(r"\s*(\d{1,12}(?:\.\d{1,6})?)\s*(ms|s|m|h|d)\s*")
LONGEST_DURATION = 3650 * _MILLISECONDS["d"]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


def milliseconds(duration: str, setting: str = "the duration") -> int:
    """Read a duration such as "90s", "1.5h" or "1h30m"."""
    parts = _DURATION_PART.findall(duration)
    total = round(sum(float(amount) * _MILLISECONDS[unit] for amount, unit in parts))
    if _DURATION_PART.sub("", duration) or not 0 < total <= LONGEST_DURATION:
        raise ValueError(
            f'{setting} is {duration!r}: give a duration from "1ms" to "3650d", such as "90s", "15m" or "6h"'
        )
    return total


def spell_duration(length: int) -> str:
    """Round milliseconds up to a whole number of a fitting unit."""
    unit = next((unit for unit in ("d", "h", "m", "s") if length >= 2 * _MILLISECONDS[unit]), "ms")
    return f"{-(-length // _MILLISECONDS[unit])}{unit}"


def require_plain_text(*names: object) -> None:
    """A pasted no-break space would make a name differ, unseen, from the text in the events."""
    for name in names:
        if isinstance(name, str) and (not name or name != name.strip() or "\xa0" in name):
            raise ValueError(f"{name!r} is empty, or has a stray or no-break space: retype it")


def check_names(what: str, *names: str) -> None:
    for name in names:
        if len(name) > MAX_NAME_LENGTH:
            raise ValueError(f"the name of {what} {name[:40]!r}… passes {MAX_NAME_LENGTH} characters")
    require_plain_text(*names)


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Name the nearest valid choice, or else all of them."""
    choices = list(valid)
    nearest = difflib.get_close_matches(wrong.strip().lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
