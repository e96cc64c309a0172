"""Turns a table's rows into feature and label events. `produce`, `replay` and `demo` share it."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from thalweg.cli.tables import BadRow, Table
from thalweg.cli.terminal import UsageError
from thalweg.models.vocabulary import as_text
from thalweg.schemas.config import EngineSettings
from thalweg.schemas.config_file import suggest

_encode = msgspec.json.Encoder().encode


class RowEvent(NamedTuple):
    row: int
    label: str | None  # None in a feature event
    key: bytes | None
    value: bytes


def row_events(
    table: Table,
    settings: EngineSettings,
    on_bad_row: Callable[[BadRow], None],
    label_delay: int = 0,
    id_prefix: str = "",
    first_row: int = 0,
) -> Iterator[RowEvent]:
    """A row's label follows the features of the row `label_delay` rows on, or else the end of the table."""
    key_field = settings.key_field
    if key_field is not None and key_field not in table.feature_types:
        raise UsageError(
            f"key_field {key_field!r} is no feature column: {suggest(key_field, table.feature_types)}"
        )
    delayed: deque[RowEvent] = deque()
    for row in table:
        if isinstance(row, BadRow):
            on_bad_row(row)
            continue
        number = first_row + row.number
        head: dict[str, Any] = {"id": f"{id_prefix}{number}"}
        key = head["id"]
        if key_field is not None:
            key = head[key_field] = as_text(row.features[key_field])
            if key is None:
                on_bad_row(BadRow(row.number, row.line, f"its key, {key_field}, is missing", ""))
                continue
        kafka_key = key.encode()
        yield RowEvent(number, None, kafka_key, _encode(head | {"features": row.features}))
        if row.label is not None and settings.model != "none":
            delayed.append(RowEvent(number, row.label, kafka_key, _encode(head | {"label": row.label})))
        while delayed and delayed[0].row + label_delay <= number:
            yield delayed.popleft()
    yield from delayed
