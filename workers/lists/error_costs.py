"""Reads what each wrong decision costs: a true class, a decision and its cost in each row."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from thalweg.models.acquisition.settings import REFER, check_error_costs
from thalweg.models.core.labels import MAX_CLASSES
from thalweg.schemas.config.kinds import ACQUIRE
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.section import suggest
from thalweg.workers.engine.learning.scores import Scores
from thalweg.workers.errors import UsageError
from thalweg.workers.lists.costs import priced_rows, read_amount
from thalweg.workers.tables.terms import TableError, quote

ErrorCosts = dict[str, dict[str, float]]

_COLUMNS = ("truth", "decision", "cost")
_MAX_ROWS = 10 * MAX_CLASSES


def read_error_costs(path: Path, decimal: str | None, warn: Callable[[str], None]) -> ErrorCosts:
    """The classes are as the file spells them."""
    costs: ErrorCosts = {}
    with priced_rows(path, _COLUMNS, (), _MAX_ROWS, "pairs", decimal, warn, refuses_doubt=True) as (
        lines,
        notation,
    ):
        for line, cells in lines:
            true, decision = notation.verbatim(cells["truth"]), notation.verbatim(cells["decision"])
            try:
                if true is None or decision is None:
                    raise ValueError(f"the {'truth' if true is None else 'decision'} is empty")
                if decision in costs.setdefault(true, {}):
                    raise ValueError(
                        f"the truth {quote(true)} with the decision {quote(decision)} is repeated"
                    )
                costs[true][decision] = read_amount(cells["cost"], notation)
            except ValueError as error:
                raise TableError(f"on line {line}, {error}.") from None
    return costs


def error_costs_for(listed: ErrorCosts, read_label: Callable[[str], str | None]) -> ErrorCosts:
    """Spell the classes as the table's labels are spelled, so that `1.0` is the class `1`."""
    costs: ErrorCosts = {}
    for true, row in listed.items():
        for decision, cost in row.items():
            is_referral = decision.lower() == REFER and decision not in listed
            name = REFER if is_referral else read_label(decision) or decision
            if costs.setdefault(read_label(true) or true, {}).setdefault(name, cost) != cost:
                raise UsageError(f"--error-costs gives the truth {true!r} with {decision!r} two costs")
    try:
        check_error_costs(costs)
    except ValueError as error:
        raise UsageError(f"--error-costs: {error}") from None
    return costs


def require_known(costs: Mapping[str, object], labels: Collection[str], is_complete: bool) -> None:
    """That a class is none of the table's can be told only once `labels` is complete."""
    unknown = [name for name in costs if name not in labels]
    for label in (label for label in labels if label not in costs):
        hint = f", though they have {unknown[0]!r}, which no row has had so far" if unknown else ""
        raise UsageError(
            f"the error costs lack the class {label!r}{hint}: give a cost for each wrong decision"
        )
    if unknown and is_complete:
        raise UsageError(
            f"the error costs name the unknown class {unknown[0]!r}: {suggest(unknown[0], labels)}"
        )


def error_bill(scores: Scores, settings: EngineSettings) -> dict[str, float | None]:
    """The mean cost of the decisions that were made, that of the best constant, and the share referred."""
    costs = settings.decision.error_costs if settings.decision else None
    if costs is None:
        return {}
    rows = costs.values()
    buys = settings.kind is ACQUIRE
    unlisted = max(cost for row in rows for cost in row.values()) if buys else 1
    refers = buys and REFER not in costs and any(REFER in row for row in rows)
    decided = {pair: n for pair, n in scores.confusion.items() if refers or pair[1] is not None}
    total = math.fsum(
        n * costs.get(true, {}).get(answer or REFER, unlisted * (true != answer))
        for (true, answer), n in decided.items()
    )
    count = sum(decided.values())
    bill = {"mean_error_cost": total / count if count else None}
    sizes = Counter[str]()
    for (true, _), n in decided.items():
        sizes[true] += n
    constants = [
        math.fsum(n * costs.get(true, {}).get(it, unlisted * (true != it)) for true, n in sizes.items())
        for it in {*sizes, *costs, *([REFER] if refers else [])}
    ]
    bill["constant_error_cost"] = min(constants) / count if count else None
    return bill | ({"referred": scores.unanswered / count if count else None} if refers else {})
