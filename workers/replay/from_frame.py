"""Replays a data frame from Python, by way of a Parquet file, so that it is read as a file would be."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet
from threadpoolctl import threadpool_limits

from thalweg.models.core.python_rows import has_categories
from thalweg.models.core.values.reading import as_text
from thalweg.schemas.config.file import load_config
from thalweg.schemas.config.pipelines import PipelineConfig
from thalweg.schemas.config.settings import NOT_KEYS, EngineSettings
from thalweg.schemas.section import suggest
from thalweg.workers.engine.kinds import prepare_kernels
from thalweg.workers.errors import UsageError
from thalweg.workers.replay.from_table import replay_table, start_engine
from thalweg.workers.replay.label_delay import read_label_delay
from thalweg.workers.replay.reporter import Reporter
from thalweg.workers.replay.variant import Variant
from thalweg.workers.tables import Table, TableError, TableOptions

_READING = ("target", "time", "id", "key", "label_time", "date_order")
_READING_LISTS = ("ignore", "categorical", "missing")
_SETTINGS = {*EngineSettings.__struct_fields__, "expert", "expert_features", "expert_classes"} - {*NOT_KEYS}
_LEFT_OUT = ("event_id", "probabilities")


@dataclass(frozen=True)
class Backtest:
    """What `backtest` found.

    Attributes:
        predictions: One row for each row that was answered, in the library of the table that was given.
        scores: What `thalweg replay --json` prints, but for the drift events.
        drifts: The drift events, as a pipeline publishes them.
        rejected: The place and the problem of each row that could not be used.
    """

    predictions: Any
    scores: dict[str, Any]
    drifts: list[dict[str, Any]]
    rejected: list[tuple[str, str]]

    def __repr__(self) -> str:
        names = ("rows", "rejected", "accuracy", "log_loss", "auc", "mae", "rmse")
        shown = [
            f"{name}={round(self.scores[name], 4)}" for name in names if self.scores.get(name) is not None
        ]
        return f"<Backtest {' '.join(shown)} drifts={len(self.drifts)}>"


def backtest(
    data: Any,
    *,
    label_delay: int | str | timedelta = 0,
    config: str | PathLike[str] | None = None,
    pipeline: str | None = None,
    **options: Any,
) -> Backtest:
    """Run a pandas, Polars or Arrow table through the workers' engine, in order, as `thalweg replay` does.

    Args:
        label_delay: A number of rows, or a duration on the time column, such as "7d".
        config: A configuration file, and `pipeline` its section if it has several.
        options: The columns' roles, as `target`, `time`, `label_time`, `id`, `key`, `ignore` and
            `categorical`; and any setting of a pipeline, such as `model`, `task` or `entities`.

    Raises:
        ValueError: If the table or the options cannot be used.
    """
    known = ["label_delay", "config", "pipeline", *_READING, *_READING_LISTS, *sorted(_SETTINGS)]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"backtest has no option {unknown[0]!r}: {suggest(unknown[0], known)}")
    given = {name: value for name, value in options.items() if value is not None}
    flags = {
        name: _names(it) if name in ("entities", "segments") else it
        for name, it in given.items()
        if name in _SETTINGS
    }
    if "positive_label" in flags:
        flags["positive_label"] = as_text(flags["positive_label"])
    variant, frame = Variant("backtest", flags, _pipeline(config, pipeline)), _as_arrow(data)
    rows_late, reading = _reading(frame, label_delay, given)
    notes: list[str] = []
    rejected: list[tuple[str, str]] = []
    reporter = Reporter(notes.append, lambda *row: rejected.append(row), lambda *_: None)
    with _scratch() as path, threadpool_limits():  # The engine's limit on threads must not outlast it.
        pyarrow.parquet.write_table(frame, path)
        with Table(
            path, replace(reading, entity=tuple(flags.get("entities", ()))), variant.pipeline
        ) as table:
            engine = start_engine(variant, table, None, reporter)
            prepare_kernels(engine.settings)
            scores = replay_table(
                table, engine, rows_late, reporter, path.parent, keeps_label_wait=bool(config)
            )
        if scores.pop("interrupted"):
            raise KeyboardInterrupt
        events, drifts = (_read(path.with_name(f"{topic}.jsonl")) for topic in ("predictions", "drift"))
    if rejected:
        notes.append(
            "{:,} rows could not be used; see `rejected`. The first is {}: {}".format(
                len(rejected), *rejected[0]
            )
        )
    for note in (*table.warnings, *notes):
        warnings.warn(note, stacklevel=2)
    del scores["drifts"]
    labels = frame[table.target] if table.target in frame.column_names else None
    return Backtest(_like(data, _predictions(events, labels)), scores, drifts, rejected)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        try:
            yield path
        except (TableError, UsageError) as error:
            raise ValueError(str(error).removeprefix(f"{path}: ")) from None


def _pipeline(config: str | PathLike[str] | None, name: str | None) -> PipelineConfig | None:
    if config is None and name is None:
        return None
    if config is None:
        raise ValueError("pipeline names a section of a configuration: give that as config")
    pipelines = load_config(Path(config)).pipelines
    if name not in pipelines and (name is not None or len(pipelines) != 1):
        raise ValueError(f"pipeline must be one of those in {config}: {', '.join(pipelines)}")
    return pipelines[name or next(iter(pipelines))]


def _as_arrow(data: Any) -> Any:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        data = data.rename(columns=str)
        for name, column in data.items():
            if has_categories(column) and column.cat.categories.dtype.name == "interval":  # from `pandas.cut`
                data[name] = column.cat.rename_categories(str)
        # An index counts as columns if it has names or holds times, as in a Parquet file.
        is_data = any(data.index.names) or data.index.dtype.kind == "M"
        data = data.reset_index(drop=not is_data)
    elif not hasattr(data, "__arrow_c_stream__") and not isinstance(data, dict):
        raise TypeError(f"data must be a pandas, Polars or Arrow table, not a {type(data).__name__}")
    try:
        table = pa.table(data)
    except pa.ArrowException as error:
        raise ValueError(
            f"each column must hold values of one type: {'; '.join(map(str, error.args))}"
        ) from None
    return pa.table(list(map(_without_views, table.columns)), table.column_names)


def _without_views(column: Any) -> Any:
    """Polars gives its categories in a form that Parquet's writer lacks."""
    if not (pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type)):
        return column
    return pa.array(column.to_pylist(), pa.string()).dictionary_encode()


def _reading(frame: Any, delay: int | str | timedelta, given: dict[str, Any]) -> tuple[int, TableOptions]:
    """Return the delay in rows. One that is a duration goes into the options."""
    roles: dict[str, Any] = {name: str(given[name]) for name in _READING if name in given}
    roles |= {name: tuple(_names(given.get(name, ()))) for name in _READING_LISTS}
    # Parquet keeps only the categories that are text.
    roles["categorical"] += tuple(
        name for name, column in zip(frame.column_names, frame.columns, strict=True) if has_categories(column)
    )
    try:
        return read_label_delay(delay, TableOptions(**roles), ("label_delay", "label_time"))
    except UsageError as error:
        raise ValueError(str(error)) from None


def _names(given: str | Iterable[object]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))


def _read(path: Path) -> list[dict[str, Any]]:
    return msgspec.json.Decoder().decode_lines(path.read_bytes()) if path.exists() else []


def _predictions(events: list[dict[str, Any]], labels: Any) -> dict[str, list[Any]]:
    """Events spell every class as text. Here it has the type that it had in the table."""
    columns: dict[str, list[Any]] = {"row": [int(event["event_id"].rpartition("-")[2]) for event in events]}
    for name in dict.fromkeys(name for event in events for name in event if name not in _LEFT_OUT):
        if any(event.get(name) is not None for event in events) or (
            name == "label" and "value" not in events[0]
        ):
            columns[name] = [event.get(name) for event in events]
    classes = dict.fromkeys(label for event in events for label in event["probabilities"])
    for label in classes:
        columns[f"probability_{label}"] = [
            event["probabilities"].get(label, 0.0) if event["probabilities"] else None for event in events
        ]
    found = labels.to_pylist() if classes and labels is not None else []
    originals = {as_text(label): label for label in set(found) if isinstance(label, int | float)}
    for name in ("label", "true_label"):
        if originals and name in columns and {*columns[name]} <= {*originals, None}:
            columns[name] = [label and originals[label] for label in columns[name]]
    return columns


def _like(data: Any, columns: dict[str, list[Any]]) -> Any:
    if hasattr(data, "iloc"):
        import pandas

        return pandas.DataFrame(columns, index=data.index[columns["row"]])
    # A column of Arrow's has one type, and these values are numbers or categories.
    for items in (*columns.get("reasons", ()), *columns.get("path", ())):
        for item in items or ():
            item["value"] = as_text(item["value"])
    table = pa.table(columns)
    return type(data)(table) if type(data).__module__.startswith("polars") else table
