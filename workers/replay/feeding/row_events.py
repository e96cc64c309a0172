"""Turns a table's rows into feature and label events. `produce`, `replay` and `demo` share it."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from thalweg.models.core.values.reading import as_text
from thalweg.schemas.config.derived_rules import fields_read
from thalweg.schemas.config.settings import EngineSettings
from thalweg.schemas.events import FeatureEvent, LabelEvent
from thalweg.schemas.section import suggest
from thalweg.workers.engine.core.partitions import iso_time
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.feeding.label_plan import LabelPlan
from thalweg.workers.replay.label_delay import delay_labels, time_labels
from thalweg.workers.tables import BadRow, Table

_encode = msgspec.json.Encoder().encode


class RowEvent(msgspec.Struct, gc=False):
    row: int
    label: str | None  # None in a feature event
    key: bytes | None
    value: bytes
    ready: FeatureEvent | LabelEvent | None = None  # what `value` stands for, which may then be empty
    at: int = 0  # by the table's times, if it is timed


def row_events(
    table: Table,
    settings: EngineSettings,
    on_bad_row: Callable[[BadRow], None],
    plan: LabelPlan,
    id_prefix: str = "",
    first_row: int = 0,
    withheld: dict[int, dict[str, Any]] | None = None,
) -> Iterator[RowEvent]:
    """Features that have a price are left for the pipeline to buy. They go into `withheld`, by row."""
    key_field = settings.key_field
    _check_key(table, key_field)
    _check_derived(table, settings)
    sends_times = settings.derives and table.is_timed
    for name in settings.costs:
        if name not in table.feature_types:
            raise UsageError(
                f"costs has {name!r}, which is no feature column: {suggest(name, table.feature_types)}"
            )

    def numbered() -> Iterator[tuple[RowEvent, RowEvent | None]]:
        for row in table:
            if isinstance(row, BadRow):
                on_bad_row(row)
                continue
            number = first_row + row.number
            head = {"id": f"{id_prefix}{number if row.id is None else row.id}"}
            if key_field is not None:
                key = row.key or as_text(row.features[key_field])
                if key is None:
                    on_bad_row(BadRow(row.number, row.line, f"its key, {key_field}, is missing", ""))
                    continue
                head[key_field] = key
            if settings.costs:
                priced = {name: row.features.pop(name, None) for name in settings.costs}
                if withheld is not None:
                    withheld[number] = priced
            kafka_key, label = [*head.values()][-1].encode(), None  # the model's key, or else the id
            text, delay = plan.timed_label(row) if table.is_timed else (row.label or plan.default, 0)
            if text is not None and settings.model != "none":
                event: dict[str, Any] = head | {
                    "label": float(text) if settings.task == "regression" else text
                }
                if sends_times and row.label_at == row.at + delay and row.label is not None:
                    event["time"] = iso_time(row.label_at)
                label = RowEvent(number, text, kafka_key, _encode(event), at=row.at + delay)
            rest = {"features": row.features} | ({} if row.time is None else {"time": row.time})
            yield RowEvent(number, None, kafka_key, _encode(head | rest), at=row.at), label

    if table.is_timed:
        return time_labels(
            (row.row, row.at, row, label.at if label else 0, label) for row, label in numbered()
        )
    return delay_labels(((row.row, row, label) for row, label in numbered()), plan.delay)


def _check_derived(table: Table, settings: EngineSettings) -> None:
    for name in settings.derived.keys() & table.feature_types:
        raise UsageError(f"derived.{name} has the name of a column: rename it, or pass --ignore {name}")
    for field, setting in fields_read(settings).items():
        if field not in table.feature_types and field != settings.key_field:
            known = [*table.feature_types, *settings.derived]
            advice = suggest(field, known)
            if any(field.startswith(f"{entity}_") for entity in settings.entities):
                advice += " (to read a standard feature, define it: `thalweg init --entity` prints them)"
            raise UsageError(f"{setting} reads {field!r}, which is no feature column: {advice}")
    has_windows = bool(settings.entities) or any(item.aggregate for item in settings.derived.values())
    if has_windows or any(item.calendar for item in settings.derived.values()):
        table.require_times("windows and calendar parts", in_order=has_windows)


def _check_key(table: Table, key_field: str | None) -> None:
    if table.roles.key is not None:
        if key_field is None:
            raise UsageError("--key needs a pipeline with one model for each key: set key_field in it")
    elif key_field is not None and key_field not in table.feature_types:
        raise UsageError(
            f"key_field {key_field!r} is no feature column (--key names another kind): "
            f"{suggest(key_field, table.feature_types)}"
        )
