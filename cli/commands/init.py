"""`thalweg init`: a commented configuration for a pipeline like a sample table, or for a live topic."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument

from thalweg.cli import options
from thalweg.cli.commands.init_entities import likely_entities, standard_sets
from thalweg.cli.commands.init_topic import LiveTopic, as_toml, section
from thalweg.cli.terminal import print_json, print_utf8, printable, warn
from thalweg.models.core.values.looks import look_of
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.pipelines import key_field_for
from thalweg.schemas.config.settings import DEFAULT_TREE, EngineSettings
from thalweg.schemas.section import LONGEST_DURATION, milliseconds, spell_duration
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import BadRow, Row, Table, TableOptions
from thalweg.workers.tables.columns.advice import distinct_numbers, holds_quantities
from thalweg.workers.tables.columns.column import Column
from thalweg.workers.tables.names import find_column
from thalweg.workers.tables.terms import FeatureType, quote
from thalweg.workers.tables.text.source import STANDARD_INPUT

_EXAMPLES = 3
_ROWS_TIMED = 20_000
_MOST_KEYS_SUGGESTED = 50
_SURELY_CLASSES = 4  # So few numbers get no hint of a regression.
# A configuration is limited to 1 MB. A worker infers the types that it leaves out.
_MOST_FEATURES_LISTED = 300
_LONGEST_NAME_LISTED = 256
_DEFAULTS = EngineSettings()


@options.file_flags()
def init(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help=options.TABLE_HELP, show_default=False)
    ] = None,
    entities: options.Entities = None,
    as_json: options.Json = False,
    *,
    live: LiveTopic,
    reading: TableOptions,
) -> None:
    """Print a commented configuration for a stream like this file, or for a topic, judged by a sample."""
    if (file is None) == (live.topic is None) or (file is not None and live != LiveTopic()):
        raise UsageError("give a FILE, or else --topic NAME with the flags for its cluster")
    sampling = replace(reading, entity=tuple(entities or ()))
    with live.sample(sampling) if file is None else Table(file, sampling) as table:
        name = _pipeline_name(
            _after_topic(live.topics["features"]) if file is None else file.name.partition(".")[0]
        )
        is_regression = bool(table.roles.target and holds_quantities(table.roles.target))
        if is_regression:
            table.expect_quantities()
        if entities:
            table.require_times("the windows of --entity")
        rows = _first_rows(table, _ROWS_TIMED if table.is_timed or entities else table.sample_size, file)
        derived = _derived(table, rows, entities, is_regression) if entities else {}
        head = (
            _head_for_topic(live, name) if file is None else _head_for_file(_arguments(file, reading), name)
        )
        types = _feature_types(table)
        lines = [*head, *_configuration(table, name, types, _label_wait(rows), derived, live.topics)]
        text = "".join(f"{line}\n" for line in lines)
    warn(*table.warnings)
    if as_json:
        summary = {"pipeline": name, "target": table.target, "feature_types": types}
        summary["task"] = "regression" if is_regression else "classification"
        print_json(summary | {"entities": likely_entities(table), "configuration": text})
    else:
        print_utf8(text)


def _first_rows(table: Table, count: int, file: Path | None) -> list[Row]:
    """The usable ones. The others get a warning."""
    first = list(islice(table, count))
    if bad := [row for row in first if isinstance(row, BadRow)]:
        place = quote(bad[0].text.strip()) if file is None else f"on line {bad[0].line}"
        table.warnings.append(
            f"Of {len(first):,} sampled rows, {len(bad):,} cannot be used. "
            f"The first is {place}: {bad[0].problem}."
        )
    return [row for row in first if isinstance(row, Row)]


def _feature_types(table: Table) -> dict[str, FeatureType]:
    """Events that have numbers or dates as text need a declared type, and a wrong one would end a warning."""
    types = dict(table.feature_types)
    for column in table.roles.features:
        if column.numeric or column.declared_categorical or not column.as_event:
            continue
        look = look_of(set(column.cells))
        unread = [cell for cell in column.present if look and _read(column, cell, numeric=True) is None]
        if look in ("numbers", "dates") and len(unread) > len(column.present) / 10:
            del types[column.name]
            verdict = f"but a worker cannot read {quote(unread[0])}: send plain ones, or ignore the field"
        elif look in ("numbers", "dates"):
            types[column.name] = "numeric"
            verdict = "so it is declared numeric. If they are categories, change that"
        elif look is not None:
            del types[column.name]
            verdict = "which a worker takes for categories. `thalweg check` says what to do"
        if look is not None:
            table.warnings.append(f"The text in {quote(column.name)} looks like {look}, {verdict}.")
    return types


def _head_for_topic(live: LiveTopic, name: str) -> Iterator[str]:
    config = live.connection()
    yield "# Save this as thalweg.toml. Then see what a worker would make of the topics, and start one:"
    yield "#   thalweg check -c thalweg.toml"
    yield "#   thalweg worker -c thalweg.toml"
    yield ""
    yield from section("kafka", config.kafka, always=("brokers",))
    if config.schema_registry is not None:
        yield ""
        yield from section("schema_registry", config.schema_registry)
    yield ""
    yield f"[pipelines.{name}]"
    yield f"topics = {as_toml(live.topics)}"


def _head_for_file(arguments: str, name: str) -> Iterator[str]:
    yield "# Save this as thalweg.toml. Then try it without a broker, or send the file to a worker:"
    yield _comment(f"  thalweg replay {arguments} -c thalweg.toml")
    yield "#   thalweg worker -c thalweg.toml"
    yield _comment(f"  thalweg produce {arguments} -c thalweg.toml")
    yield ""
    yield "[kafka]"
    yield _setting("brokers", "localhost:9092", "THALWEG_BROKERS overrides it")
    yield ""
    yield f"[pipelines.{name}]"


def _configuration(
    table: Table,
    name: str,
    types: dict[str, FeatureType],
    label_wait: str,
    derived: dict[str, Definition],
    topics: dict[str, str],
) -> Iterator[str]:
    inputs = f"{name}.features" + " and .labels" * bool(table.target)
    outputs = ".predictions and " * bool(table.target) + ".drift"
    yield (
        f"# Writes the topics {name}{outputs}."
        if topics
        else f"# Reads the topic{'s' * bool(table.target)} {inputs}, and writes {outputs}."
    )
    yield from _model_settings(table, label_wait)
    yield _setting("drift", _DEFAULTS.drift, "or kpca, autoencoder" + ", off" * bool(table.target))
    yield _key_setting(table)
    if derived:
        yield ""
        yield f"[pipelines.{name}.derived]"
        yield "# The standard set of each entity, with windows that suit the pace of the first rows."
        yield from (f"{_toml_key(feature)} = {_inline(item)}" for feature, item in derived.items())
    elif likely := likely_entities(table):
        yield f"# entities = {as_toml(likely)}".ljust(38) + "  # derive windows; --entity prints them"
    if table.paths is not None:
        yield ""
        yield from section(f"pipelines.{name}.fields", table.paths, always=("id", "features"))
    yield ""
    yield f"[pipelines.{name}.feature_types]"
    yield f"# The remarks describe a sample of {table.sample_size:,} rows."
    listed = [
        column
        for column in table.roles.features
        if column.name in types
        and column.name.isprintable()
        and column.name == column.name.strip()
        and len(column.name) <= _LONGEST_NAME_LISTED
    ][:_MOST_FEATURES_LISTED]
    for column in listed:
        yield _setting(
            _toml_key(column.name), types[column.name], _describe(column, types[column.name] == "numeric")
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


def _model_settings(table: Table, label_wait: str) -> Iterator[str]:
    target = table.roles.target
    if target is None:
        yield _setting("model", "none", "there are no labels, so the features are only watched")
        return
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


def _after_topic(topic: str) -> str:
    """Such as "orders" for "shop.public.orders", and "flights" for "flights.features"."""
    return topic.removesuffix(".features").rpartition(".")[2]


def _pipeline_name(source: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", source).strip("-")[:60] or "stream"


def _arguments(file: Path, reading: TableOptions) -> str:
    """A configuration does not say how to read a file, so the suggested commands repeat the flags."""
    words = [f"./{file}" if str(file).startswith("-") and file != STANDARD_INPUT else str(file)]
    for name, given in asdict(reading).items():
        if isinstance(given, bool):
            words.append("--header" if given else "--no-header")
        elif given is not None and name != "shape":
            for value in given if isinstance(given, tuple) else [given]:
                words += [f"--{name.replace('_', '-')}", value]
    return shlex.join(words)


def _setting(key: str, value: str, remark: str) -> str:
    return f"{key} = {as_toml(value)}".ljust(38) + f"  {_comment(remark)}"


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else as_toml(name)


def _inline(definition: Definition) -> str:
    given = msgspec.structs.asdict(definition).items()
    return "{ " + ", ".join(f"{key} = {as_toml(value)}" for key, value in given if value) + " }"


def _comment(text: str) -> str:
    return f"# {printable(text)}"
