"""`thalweg init`: a commented configuration for a pipeline like a sample table."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import msgspec

from thalweg.cli import options
from thalweg.cli.commands.init_entities import likely_entities, standard_sets
from thalweg.cli.terminal import print_json, print_utf8, printable, warn
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.pipelines import key_field_for
from thalweg.schemas.config.settings import DEFAULT_TREE, EngineSettings
from thalweg.schemas.section import LONGEST_DURATION, milliseconds, spell_duration
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import Row, Table, TableOptions
from thalweg.workers.tables.columns.advice import distinct_numbers, holds_quantities
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.names import find_column
from thalweg.workers.tables.terms import quote
from thalweg.workers.tables.text.source import STANDARD_INPUT

_EXAMPLES = 3
_ROWS_TIMED = 20_000
_MOST_KEYS_SUGGESTED = 50
_SURELY_CLASSES = 4  # So few numbers get no hint of a regression.
# A configuration is limited to 1 MB. A worker infers the types that it leaves out.
_MOST_FEATURES_LISTED = 300
_LONGEST_NAME_LISTED = 256
_DEFAULTS = EngineSettings()
_toml_text = json.JSONEncoder(ensure_ascii=False).encode  # JSON and TOML quote printable text alike.


@options.file_flags()
def init(
    file: options.File,
    entities: options.Entities = None,
    as_json: options.Json = False,
    *,
    reading: TableOptions,
) -> None:
    """Print a commented configuration for a stream like this file, judged by its first rows."""
    with Table(file, replace(reading, entity=tuple(entities or ()))) as table:
        name, is_regression = (
            _pipeline_name(file),
            bool(table.roles.target and holds_quantities(table.roles.target)),
        )
        if is_regression:
            table.expect_quantities()
        if entities:
            table.require_times("the windows of --entity")
        first = islice(table, _ROWS_TIMED if table.is_timed or entities else 0)
        rows = [row for row in first if isinstance(row, Row)]
        derived = _derived(table, rows, entities, is_regression) if entities else {}
        lines = _configuration(table, name, _arguments(file, reading), _label_wait(rows), derived)
        text = "".join(f"{line}\n" for line in lines)
    warn(*table.warnings)
    if as_json:
        summary = {"pipeline": name, "target": table.target, "feature_types": table.feature_types}
        summary["task"] = "regression" if is_regression else "classification"
        print_json(summary | {"entities": likely_entities(table), "configuration": text})
    else:
        print_utf8(text)


def _configuration(
    table: Table, name: str, arguments: str, label_wait: str, derived: dict[str, Definition]
) -> Iterator[str]:
    yield "# Save this as thalweg.toml. Then try it without a broker, or send the file to a worker:"
    yield _comment(f"  thalweg replay {arguments} -c thalweg.toml")
    yield "#   thalweg worker -c thalweg.toml"
    yield _comment(f"  thalweg produce {arguments} -c thalweg.toml")
    yield ""
    yield "[kafka]"
    yield _setting("brokers", "localhost:9092", "THALWEG_BROKERS overrides it")
    yield ""
    yield f"[pipelines.{name}]"
    yield from _model_settings(table, name, label_wait)
    yield _setting("drift", _DEFAULTS.drift, "or kpca, autoencoder" + ", off" * bool(table.target))
    yield _key_setting(table)
    if derived:
        yield ""
        yield f"[pipelines.{name}.derived]"
        yield "# The standard set of each entity, with windows that suit the pace of the first rows."
        yield from (f"{_toml_key(feature)} = {_inline(item)}" for feature, item in derived.items())
    elif likely := likely_entities(table):
        yield f"# entities = {_toml_text(likely)}".ljust(38) + "  # derive windows; --entity prints them"
    yield ""
    yield f"[pipelines.{name}.feature_types]"
    listed = [
        column
        for column in table.roles.features
        if column.name.isprintable()
        and column.name == column.name.strip()
        and len(column.name) <= _LONGEST_NAME_LISTED
    ][:_MOST_FEATURES_LISTED]
    for column in listed:
        yield _setting(
            _toml_key(column.name), table.feature_types[column.name], _describe(column, column.numeric)
        )
    if others := len(table.roles.features) - len(listed):
        yield f"# Features that take their types from their first values: {others:,} more."


def _derived(table: Table, rows: list[Row], given: list[str], is_regression: bool) -> dict[str, Definition]:
    if table.target is None:
        raise UsageError("--entity derives features for a model, which needs labels: name them with --target")
    key = table.roles.key
    names = [column.name for column in filter(None, (*table.roles.features, key))]
    settings = EngineSettings(
        task="regression" if is_regression else "classification",
        key_field=None if key is None else key_field_for(key.name),
        entities=[names[find_column(name, names, "--entity")] for name in given],
    )
    return standard_sets(rows, settings)


def _model_settings(table: Table, name: str, label_wait: str) -> Iterator[str]:
    target = table.roles.target
    if target is None:
        yield f"# Reads the topic {name}.features, and writes .drift."
        yield _setting("model", "none", "there are no labels, so the features are only watched")
        return
    yield f"# Reads the topics {name}.features and .labels, and writes .predictions and .drift."
    is_regression = holds_quantities(target)
    yield _comment(f"The labels are in the column {quote(target.name)}: {_describe(target, is_regression)}")
    if is_regression:
        yield _setting("task", "regression", "leave this out if the labels are the numbers of classes")
    else:
        if len(distinct_numbers(target)) > _SURELY_CLASSES:
            yield _setting("# task", "regression", "if the labels are quantities, and not classes")
        if table.roles.key is None:
            yield _setting("model", _DEFAULTS.model, "or a single tree, such as plastic-a")
        else:
            yield _setting("model", DEFAULT_TREE, "a small model for each key; or blend")
    yield _setting("label_wait", label_wait, "how long a row waits for its label")


def _label_wait(rows: list[Row]) -> str:
    """Twice the longest delay among the first rows, if the table has the labels' times."""
    delays = [row.label_at - row.at for row in rows if row.label_at is not None]
    wanted = min(2 * max(delays, default=0), LONGEST_DURATION)
    return spell_duration(wanted) if wanted > milliseconds(_DEFAULTS.label_wait) else _DEFAULTS.label_wait


def _key_setting(table: Table) -> str:
    remark = "one model for each value"
    if table.roles.key is not None:
        return _setting("key_field", key_field_for(table.roles.key.name), remark)
    for column in table.roles.features:
        fits = not column.numeric and 1 < len(set(column.present)) <= _MOST_KEYS_SUGGESTED
        if fits and key_field_for(column.name) == column.name:
            return _setting("# key_field", column.name, remark)
    return _setting("# key_field", "customer", f"{remark} of this field")


def _describe(column: Column, numeric: bool) -> str:
    values = [value for cell in column.cells if (value := _read(column, cell, numeric)) is not None]
    if not values:
        return "empty in the sample"
    distinct = sorted(set(values))
    if numeric:
        text = f"from {distinct[0]:.6g} to {distinct[-1]:.6g}"
    else:
        text = ", ".join(quote(str(value)) for value in distinct[:_EXAMPLES])
        text += f" and {len(distinct) - _EXAMPLES:,} more" * (len(distinct) > _EXAMPLES)
    missing = len(column.cells) - len(values)
    return f"{text}; missing in {missing:,} of {len(column.cells):,} rows" if missing else text


def _read(column: Column, cell: str, numeric: bool) -> float | str | None:
    try:
        return column.read_number(cell) if numeric else column.read_text(cell)
    except ValueError:
        return None


def _pipeline_name(file: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", file.name.partition(".")[0]).strip("-")[:60] or "stream"


def _arguments(file: Path, reading: TableOptions) -> str:
    """A configuration does not say how to read a file, so the suggested commands repeat the flags."""
    words = [f"./{file}" if str(file).startswith("-") and file != STANDARD_INPUT else str(file)]
    for name, given in asdict(reading).items():
        if isinstance(given, bool):
            words.append("--header" if given else "--no-header")
        elif given is not None:
            for value in given if isinstance(given, tuple) else [given]:
                words += [f"--{name.replace('_', '-')}", value]
    return shlex.join(words)


def _setting(key: str, value: str, remark: str) -> str:
    return f"{key} = {_toml_text(value)}".ljust(38) + f"  {_comment(remark)}"


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_text(name)


def _inline(definition: Definition) -> str:
    given = msgspec.structs.asdict(definition).items()
    return "{ " + ", ".join(f"{key} = {_toml_text(value)}" for key, value in given if value) + " }"


def _comment(text: str) -> str:
    return f"# {printable(text)}"
