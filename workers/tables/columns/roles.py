"""Which columns are the features, the label, the time, the id and the key."""

from dataclasses import dataclass

from thalweg.models.core.values.written import is_number
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.wire.fields import Reshaper
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.names import find_column, find_columns, list_names
from thalweg.workers.tables.terms import Grid, TableError, TableOptions, quote
from thalweg.workers.tables.values.cells import Notation, detect_decimal


@dataclass
class Roles:
    features: list[Column]
    target: Column | None = None
    time: Column | None = None
    id: Column | None = None
    key: Column | None = None
    label_time: Column | None = None


def assign_roles(grid: Grid, options: TableOptions, warnings: list[str]) -> Roles:
    ignored = {index for name in options.ignore for index in find_columns(name, grid.names, "--ignore")}
    named = _named_roles(grid, options, ignored)
    taken = ignored | grid.envelope | set(named.values())
    features = [index for index, name in enumerate(grid.names) if name and index not in taken]
    if "target" not in named and features:
        named["target"] = features.pop()
    if not features:
        raise TableError(
            f"no column is left as a feature; {list_names(grid.names)}. "
            "Check --separator and --ignore, or pass --target none."
        )
    found = {role: index for role, index in named.items() if index is not None}
    columns = _sample_columns(grid, sorted({*features, *found.values()}), options, warnings)
    roles = Roles([columns[index] for index in features], **{role: columns[found[role]] for role in found})
    if "time" not in named and len(features) > 1 and not grid.envelope:
        dated = (column for column in roles.features if not column.declared_categorical and column.calendars)
        roles.time = next((column for column in dated if column.calendars[0].has_dates), None)
        if roles.time is not None:
            roles.features = [column for column in roles.features if column is not roles.time]
            warnings.append(
                f"Column {quote(roles.time.name)} holds dates, so it is the rows' time and no feature. "
                "To learn from it, pass --time none."
            )
    may_be_dates = [] if grid.as_events else roles.features
    for column in filter(None, [*may_be_dates, None if options.is_timed else roles.time]):
        if len(column.calendars) > 1 and not column.declared_categorical:
            warnings.append(
                f"In column {quote(column.name)}, {column.show(column.words[0])} may have its day or its "
                "month first, so the dates are kept as text. Pass --date-order dmy or --date-order mdy."
            )
    return roles


def apply_fields(roles: Roles, pipeline: EngineSettings) -> None:
    """Keep the features that a worker would. Those with a price reach it as answers, whatever their path."""
    if pipeline.fields is None:
        return
    is_feature = Reshaper(pipeline.fields, pipeline.key_field).is_feature
    kept = []
    for column in roles.features:
        if is_feature(column.name) or column.name in pipeline.costs:
            kept.append(column)
        elif column.name == pipeline.key_field and roles.key is None:
            roles.key = column
    if not kept:
        raise TableError("the configuration's fields leave no column as a feature. Check fields.ignore.")
    roles.features = kept


def _named_roles(grid: Grid, options: TableOptions, ignored: set[int]) -> dict[str, int | None]:
    """The roles that a flag settles, or else the file. None stands for "none"."""
    named: dict[str, int | None] = {}
    for role in ("target", "time", "id", "key", "label_time"):
        given, flag = getattr(options, role), f"--{role.replace('_', '-')}"
        wanted = getattr(grid.roles, role) if given is None else given
        if wanted is None:
            continue
        if wanted == "none" or (wanted.lower() == "none" and wanted not in grid.names):
            named[role] = None
            continue
        index = find_column(wanted, grid.names, flag)
        rivals = [other for other in named if named[other] == index and "target" in (role, other)]
        if given is not None and (index in ignored or rivals):
            raise TableError(
                f"{quote(grid.names[index])} is given to both {flag} and --{[*rivals, 'ignore'][0]}. "
                "Drop one of them."
            )
        named[role] = None if index in ignored else index
    return named


def _sample_columns(
    grid: Grid, kept: list[int], options: TableOptions, warnings: list[str]
) -> dict[int, Column]:
    categorical = {find_column(name, grid.names, "--categorical") for name in options.categorical}
    categorical |= {find_column(name, grid.names, "--entity") for name in options.entity}
    sample = [(line, cells) for line, cells, _, problem in grid.sample if problem is None]
    if not sample:
        line, _, _, problem = grid.sample[0]
        remedy = "Check --separator and the header" if grid.separator else "Correct that"
        raise TableError(f"none of the first rows is usable. On line {line}, {problem}. {remedy}.")
    lines = [line for line, _ in sample]
    texts = {index: [cells[index].strip() for _, cells in sample] for index in kept}
    decimal = options.decimal
    if decimal is None:
        # Only columns of numbers have a say: elsewhere "1,2" may be a list.
        distinct = (
            dict(zip(texts[i][::-1], lines[::-1], strict=True))
            for i in kept
            if i not in categorical and i not in grid.types
        )
        voters = (column for column in distinct if sum(map(is_number, column)) * 2 >= len(column))
        values = (value for column in voters for value in reversed(column.items()))
        decimal = detect_decimal(values, grid.separator, warnings)
    notation = Notation(decimal, options.missing, options.date_order)
    return {
        i: Column(
            grid.names[i],
            i,
            cells,
            lines,
            notation,
            i in categorical,
            grid.types.get(i),
            grid.as_events,
            [row[i] for _, row in sample],
        )
        for i, cells in texts.items()
    }
