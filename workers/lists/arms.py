"""Reads a table of simulated arms: a name, a mean reward and a mean cost, perhaps by segment and time."""

import re
from pathlib import Path

from thalweg.models.bandits.campaign.contexts import MAX_CATEGORIES
from thalweg.models.bandits.campaign.simulation import ArmRow
from thalweg.models.core.values.written import STORED_POINT
from thalweg.schemas.section import suggest
from thalweg.workers.lists.named_rows import column_name, named_rows
from thalweg.workers.tables import open_grid
from thalweg.workers.tables.terms import TableError, TableOptions, quote
from thalweg.workers.tables.values.cells import Notation

_NEEDED, _OPTIONAL = ("arm", "reward", "cost"), ("segment", "start")
_MAX_ARMS, _MAX_ROWS = 10_000, 100_000
_MAX_COST = 1e9
_THOUSANDS_OR_DECIMAL = re.compile(r"\D*[1-9]\d{0,2},\d{3}\D*")


def read_arms(path: Path, options: TableOptions, warnings: list[str]) -> list[ArmRow]:
    """Any unusable row is an error, because the results would be of other arms without it."""
    rows: dict[tuple[str, str, int], ArmRow] = {}
    arms: set[str] = set()
    doubtful, has_decimal_comma = "", options.decimal == ","
    with open_grid(path, options, warnings) as grid:
        names = list(map(column_name, grid.names))
        for line, cells in named_rows(grid, (*_NEEDED, *(name for name in _OPTIONAL if name in names))):
            row = _read_row({name: cell.replace(STORED_POINT, ".") for name, cell in cells.items()}, line)
            if (row.arm, row.segment, row.start) in rows:
                remedy = "Give each arm a name of its own, or each of its rows a segment or a start."
                raise TableError(f"on line {line}, arm {quote(row.arm)} is repeated. {remedy}")
            rows[row.arm, row.segment, row.start] = row
            arms.add(row.arm)
            if len(arms) > _MAX_ARMS or len(rows) > _MAX_ROWS:
                limit = f"{_MAX_ARMS:,} arms" if len(arms) > _MAX_ARMS else f"{_MAX_ROWS:,} rows"
                raise TableError(f"line {line} passes the limit of {limit}. Leave some out.")
            if _THOUSANDS_OR_DECIMAL.fullmatch(cells["cost"]):
                doubtful = doubtful or f"on line {line}, the cost {quote(cells['cost'])}"
            else:
                has_decimal_comma |= _has_decimal_comma(cells["cost"])
            has_decimal_comma |= "," in cells["reward"]
        for given, name in zip(grid.names, names, strict=True):
            if name not in _NEEDED + _OPTIONAL:
                remedy = suggest(name, _NEEDED + _OPTIONAL)
                raise TableError(f"the column {quote(given)} is unknown, and would be ignored: {remedy}")
    if doubtful and not has_decimal_comma:
        raise TableError(f"{doubtful} may have thousands or decimals. Write it without a comma.")
    if not any(row.cost for row in rows.values()):
        raise TableError("no arm costs anything, so no budget would end. Give one a cost.")
    if len({row.segment for row in rows.values()} - {""}) > MAX_CATEGORIES:
        raise TableError(f"it passes the limit of {MAX_CATEGORIES} segments. Put some together.")
    for kind, named in (("arms", arms), ("segments", {row.segment for row in rows.values()})):
        if len({name.casefold() for name in named}) < len(named):
            warnings.append(f"some {kind} differ only in their capitals, and count as different ones")
    return list(rows.values())


def _read_row(cells: dict[str, str], line: int) -> ArmRow:
    if not cells["arm"]:
        raise TableError(f"on line {line}, the arm has no name. Give each arm a name of its own.")
    chance = "It is the chance that a pull gives 1: divide the column by the most that one pull can give."
    reward = _number(cells, "reward", line, 1, chance)
    cost = _number(cells, "cost", line, _MAX_COST, "It is what one pull costs.")
    if cost < 1e-12 and (reward or cost):
        raise TableError(f"on line {line}, the arm is free, so no budget would end. Give it a cost.")
    start = cells.get("start") or "0"
    if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", start):
        raise TableError(
            f"on line {line}, the start {quote(start)} is no count of decisions. Give one such as 0 or 5000."
        )
    return ArmRow(cells["arm"], reward, cost, cells.get("segment", ""), int(float(start)))


def _has_decimal_comma(cell: str) -> bool:
    return cell.rfind(",") > cell.rfind(".")


def _number(cells: dict[str, str], column: str, line: int, highest: float, meaning: str) -> float:
    cell = cells[column]
    number = Notation("," if _has_decimal_comma(cell) else ".", ()).parse(cell)
    if number is None:
        raise TableError(
            f"on line {line}, the {column} {quote(cell)} is not a number. Give one such as 0.25."
        )
    if "%" in cell:
        number /= 100
    if not 0 <= number <= highest:
        raise TableError(
            f"on line {line}, the {column} {quote(cell)} is not from 0 to {highest:,.0f}. {meaning}"
        )
    return number
