"""Reads a price list: a feature and its cost in each row, and perhaps a group that shares a procedure."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from thalweg.models.core.values.written import is_absent
from thalweg.schemas.acquisition import MAX_PRICED_FEATURES, Costs, SharedCost, read_price
from thalweg.schemas.section import suggest
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.named_rows import NamedRow, named_rows
from thalweg.workers.tables import open_grid
from thalweg.workers.tables.terms import TableError, TableOptions, quote
from thalweg.workers.tables.values.cells import Notation, detect_decimal

_NEEDED, _SHARED = ("feature", "cost"), ("group", "cost_if_group_paid")
_FEATURES_NAMED = 5


def read_costs(path: Path, decimal: str | None, warn: Callable[[str], None]) -> Costs:
    costs = Costs()
    with priced_rows(path, _NEEDED, _SHARED, MAX_PRICED_FEATURES, "features", decimal, warn) as (
        lines,
        notation,
    ):
        for line, cells in lines:
            try:
                _add_cost(costs, cells, notation)
            except ValueError as error:
                raise TableError(f"on line {line}, {error}.") from None
    spellings: dict[str, str] = {}
    for group in dict.fromkeys(it.group for it in costs.values() if isinstance(it, SharedCost)):
        if (other := spellings.setdefault(group.casefold(), group)) != group:
            warn(f"{path}: {quote(other)} and {quote(group)} count as two groups: spell them alike")
    return costs


@contextmanager
def priced_rows(
    path: Path,
    needed: tuple[str, ...],
    optional: tuple[str, ...],
    limit: int,
    what: str,
    decimal: str | None,
    warn: Callable[[str], None],
    refuses_doubt: bool = False,
) -> Iterator[tuple[list[NamedRow], Notation]]:
    """Any unusable row is an error. `decimal` serves if the file does not show its own decimal mark."""
    warnings: list[str] = []
    with open_grid(path, TableOptions(header=True), warnings) as grid:
        lines = list(islice(named_rows(grid, needed, optional), limit + 1))
        if not 0 < len(lines) <= limit:
            raise TableError(f"it must price 1 to {limit:,} {what}, one a row.")
        amounts = [(cells.get(name, ""), line) for line, cells in lines for name in ("cost", _SHARED[1])]
        doubts: list[str] = []
        try:
            decimal = detect_decimal(amounts, grid.separator, doubts) or decimal
        except TableError:
            if decimal is None:
                raise
        if doubts and decimal is None:
            if refuses_doubt:
                text, line = next(it for it in amounts if "." in it[0])
                raise TableError(
                    f"the '.' in {text!r} on line {line} may mark decimals or thousands. "
                    "Write thousands without a mark, and decimals with a comma."
                )
            warnings += doubts
        yield lines, Notation(decimal, ())
    for warning in warnings:
        warn(f"{path}: {warning}")


def costs_for(features: Collection[str], listed: Costs, warn: Callable[[str], None]) -> Costs:
    """A price list must have every feature, because one that was forgotten would otherwise be free."""
    unused = [name for name in listed if name not in features]
    if unpriced := [name for name in features if name not in listed]:
        hint = f" For {unpriced[0]!r}, {suggest(unpriced[0], unused)}" if 0 < len(unused) <= 20 else ""
        raise UsageError(
            f"--costs leaves out {_some(unpriced)}: add a row for each feature, with a cost of 0 if it is "
            f"free, or drop its column with --ignore. One that follows from priced features is not free: "
            f"drop it, and define it under `derived`.{hint}"
        )
    if unused:
        warn(f"--costs lists {_some(unused)}, which the table does not have as a feature")
    return {name: listed[name] for name in features}


def _some(names: list[str]) -> str:
    more = len(names) - _FEATURES_NAMED
    return ", ".join(map(quote, names[:_FEATURES_NAMED])) + (f" and {more:,} more" if more > 0 else "")


def _add_cost(costs: Costs, cells: dict[str, str], notation: Notation) -> None:
    name, group = notation.verbatim(cells["feature"]), notation.category(cells.get("group", ""))
    if name is None or name in costs:
        raise ValueError("the feature has no name" if name is None else f"feature {quote(name)} is repeated")
    cost, shared = read_amount(cells["cost"], notation), cells.get("cost_if_group_paid", "")
    later = cost if is_absent(shared) else read_amount(shared, notation)
    if group is not None and not is_absent(group):
        costs[name] = SharedCost(cost=cost, group=group, cost_if_group_paid=later)
    elif later == cost:
        costs[name] = cost
    else:
        raise ValueError(f"{quote(name)} has a cost_if_group_paid but no group: name its group")
    read_price(name, costs[name])


def read_amount(cell: str, notation: Notation) -> float:
    amount = None if "%" in cell else notation.parse(cell)
    if amount is None:
        raise ValueError(f"the cost {quote(cell)} is not an amount: give one such as 2.50")
    return amount
