"""What `thalweg init` says about entities: which columns look like ones, and their standard sets."""

import re
from collections.abc import Sequence

from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.times import read_time
from thalweg.schemas.wire.codec import EventError
from thalweg.workers.engine.deriving.standard import ID_NAME, Survey
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import Row, Table

_MOST_SUGGESTED = 3
_ENTITY_NAME = re.compile(f"(?i:card|customer|user|account|device|merchant|terminal)|{ID_NAME.pattern}")


def likely_entities(table: Table) -> list[str]:
    """The columns whose values come again, those with a telling name first, and then the most varied."""
    ranked = []
    for column in table.roles.features if table.roles.time and table.roles.target else ():
        distinct, is_named = set(column.present), bool(_ENTITY_NAME.search(column.name))
        holds_codes = not column.numeric or (is_named and all(map(str.isdecimal, distinct)))
        if holds_codes and 2 < len(distinct) < len(column.present) and column.name.isprintable():
            ranked.append((not is_named, -len(distinct), column.name))
    return [name for *_, name in sorted(ranked)[:_MOST_SUGGESTED]]


def standard_sets(rows: Sequence[Row], settings: EngineSettings) -> dict[str, Definition]:
    """What a pipeline would derive for its entities, if these were its first rows."""
    found: dict[str, Definition] = {}
    for entity in settings.entities:
        survey = Survey()
        for row in filter(lambda row: row.time, rows):
            try:
                time = read_time(row.time)
            except EventError as refusal:
                raise UsageError(f"on line {row.line}, {refusal}") from None
            name = row.features.get(entity, row.key)
            if survey.add(time, None if name is None else str(name), row.features):
                break
        found |= survey.standard_set(entity, settings, rows[0].features if rows else ())
    return found
