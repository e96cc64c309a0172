"""The definitions of derived features, and what makes one valid."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal
from zoneinfo import ZoneInfo

from thalweg.schemas.events import Label
from thalweg.schemas.section import Section, check_names, milliseconds

Aggregate = Literal[
    "count",
    "sum",
    "mean",
    "std",
    "min",
    "max",
    "distinct",
    "since_last",
    "label_rate",
    "label_mean",
    "label_count",
]
CalendarPart = Literal["minute", "hour", "weekday", "day", "month", "day_of_year"]

OF_NUMBERS = ("sum", "mean", "std", "min", "max")
MAX_DEFINITIONS, MAX_ENTITIES, _MAX_BY = 200, 8, 8
_LAST_EVENT_WINDOW = "30d"
_KEYS_BY_FORM = {
    "aggregate": ("by", "window", "of"),
    "calendar": ("zone",),
    "ratio": (),
    "difference": (),
}


class Definition(Section, frozen=True, kw_only=True):
    """An entry of `[pipelines.NAME.derived]`: a window, a calendar part, a ratio or a difference."""

    by: str | list[str] | None = None
    window: str | None = None
    aggregate: Aggregate | None = None
    of: Label | None = None  # a field; for label_rate, a class
    calendar: CalendarPart | None = None
    zone: str | None = None
    ratio: list[str] | None = None
    difference: list[str] | None = None

    @property
    def by_fields(self) -> list[str]:
        return [self.by] if isinstance(self.by, str) else list(self.by or ())

    @property
    def of_field(self) -> str | None:
        return None if self.of is None or self.aggregate == "label_rate" else str(self.of)

    @property
    def operands(self) -> list[str]:
        return self.ratio or self.difference or []

    @property
    def fields(self) -> list[str]:
        """All that it reads, be they the event's features or derived ones."""
        return [*self.by_fields, *filter(None, [self.of_field]), *self.operands]

    @property
    def length(self) -> int:
        return milliseconds(_LAST_EVENT_WINDOW if self.window is None else self.window, "window")


def in_order(definitions: Mapping[str, Definition]) -> list[str]:
    """Their names, each after those that it reads."""
    order = TopologicalSorter({name: definition.fields for name, definition in definitions.items()})
    try:
        return [name for name in order.static_order() if name in definitions]
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise ValueError(
            f"derived.{cycle[0]} depends on itself ({' → '.join(cycle)}): rename one, or read another field"
        ) from None


def check_definitions(definitions: Mapping[str, Definition]) -> None:
    if len(definitions) > MAX_DEFINITIONS:
        raise ValueError(f"derived has {len(definitions)} definitions, and the limit is {MAX_DEFINITIONS}")
    check_names("the derived feature", *definitions)
    for name, definition in definitions.items():
        try:
            _check(definition, definitions)
        except ValueError as error:
            raise ValueError(f"derived.{name}: {error}") from None
    in_order(definitions)


def _check(definition: Definition, others: Mapping[str, Definition]) -> None:
    given = [key for key in definition.__struct_fields__ if getattr(definition, key) is not None]
    forms = [key for key in given if key in _KEYS_BY_FORM]
    if len(forms) != 1:
        raise ValueError("give exactly one of aggregate, calendar, ratio and difference")
    for key in given:
        if key not in (forms[0], *_KEYS_BY_FORM[forms[0]]):
            raise ValueError(f"{key} does not go with {forms[0]}: leave it out")
    check_names("the field", *definition.fields)
    if definition.aggregate is not None:
        _check_window(definition, others)
    elif definition.calendar is None and len(definition.operands) != 2:
        raise ValueError(f'{forms[0]} takes two names, as in {forms[0]} = ["amount", "card_mean_30d"]')
    try:
        ZoneInfo("UTC" if definition.zone is None else definition.zone)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'there is no zone {definition.zone!r}: give one such as "Europe/Paris"') from None


def _check_window(definition: Definition, others: Mapping[str, Definition]) -> None:
    aggregate, by = definition.aggregate, definition.by_fields
    if definition.window is None and aggregate != "since_last":
        raise ValueError(f'{aggregate} needs a window, such as window = "1d"')
    milliseconds(_LAST_EVENT_WINDOW if definition.window is None else definition.window, "window")
    if aggregate in (*OF_NUMBERS, "distinct"):
        if not definition.of or not isinstance(definition.of, str):
            raise ValueError(f'{aggregate} needs a field, such as of = "amount"')
    elif definition.of is not None and aggregate != "label_rate":
        raise ValueError(f"of does not go with {aggregate}: leave it out")
    if len(set(by)) < len(by) or len(by) > _MAX_BY:
        raise ValueError(f"by takes up to {_MAX_BY} fields, each of them once")
    for field in [*by, str(definition.of)] if aggregate == "distinct" else by:
        if field in others and others[field].calendar is None:
            raise ValueError(
                f"{field!r} is derived, and by and distinct take no such field but calendar parts"
            )
