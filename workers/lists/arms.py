"""Reads a table of simulated arms: a name, a mean reward and a mean cost in each row."""

from pathlib import Path

from thalweg.workers.lists.named_rows import named_rows
from thalweg.workers.tables import open_grid
from thalweg.workers.tables.terms import STORED_POINT, TableError, TableOptions, quote
from thalweg.workers.tables.values.cells import Notation

_COLUMNS = ("arm", "reward", "cost")
_MAX_ARMS = 10_000


def read_arms(path: Path, options: TableOptions, warnings: list[str]) -> dict[str, tuple[float, float]]:
    """Any unusable row is an error, because the results would be of other arms without it."""
    arms: dict[str, tuple[float, float]] = {}
    with open_grid(path, options, warnings) as grid:
        for line, cells in named_rows(grid, _COLUMNS):
            arm, reward, cost = (cells[column].replace(STORED_POINT, ".") for column in _COLUMNS)
            if not arm or arm in arms:
                fault = f"arm {quote(arm)} is repeated" if arm else "the arm has no name"
                raise TableError(f"on line {line}, {fault}. Give each arm a name of its own.")
            if len(arms) == _MAX_ARMS:
                raise TableError(f"line {line} passes the limit of {_MAX_ARMS:,} arms. Leave some out.")
            arms[arm] = _mean(reward, "reward", line), _mean(cost, "cost", line)
            if arms[arm][1] < 1e-12:
                raise TableError(f"on line {line}, the arm is free, so no budget would end. Give it a cost.")
    return arms


def _mean(cell: str, column: str, line: int) -> float:
    # No mean has thousands, so a comma can only be a decimal mark.
    number = Notation("," if "," in cell else ".", ()).parse(cell)
    if number is None:
        raise TableError(f"on line {line}, the {column} {quote(cell)} is not a number. Give one from 0 to 1.")
    if "%" in cell:
        number /= 100
    if not 0 <= number <= 1:
        raise TableError(
            f"on line {line}, the {column} {quote(cell)} is not from 0 to 1. It is the chance that a pull "
            "gives 1 and not 0: divide the column by the most that one pull can reach."
        )
    return number
