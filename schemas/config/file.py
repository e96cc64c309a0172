"""Reads a TOML configuration, and explains what is wrong with one."""

import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import webencodings
from msgspec import inspect

from thalweg.schemas.budget import SpendingConfig
from thalweg.schemas.config.decision import EXAMPLES, DecisionConfig
from thalweg.schemas.config.derived import Definition
from thalweg.schemas.config.drift import DriftParams
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.secrets import with_files_in
from thalweg.schemas.config.settings import NOT_KEYS
from thalweg.schemas.section import suggest

_MAX_BYTES = 1_000_000
_ANY_PIPELINE: dict[str, Any] = {"pipelines": {"any": {}}}
_MAY_HOLD_SECRET = re.compile(r"pass|secret|token|auth|@", re.IGNORECASE)

_KEYS_BY_SECTION = {
    "decision": DecisionConfig.__struct_fields__,
    "labelling": ("rate", "cost", "random_share"),
    "spending": SpendingConfig.__struct_fields__,
    "drift_params": DriftParams.__struct_fields__,
}


class ConfigError(ValueError):
    """The configuration cannot be used. The message gives the cause, the place and a remedy."""


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read and check a configuration file. `THALWEG_BROKERS` overrides its brokers."""
    return _load(path, _read_toml)


def load_connection(path: Path | None) -> Config:
    """Only `[kafka]` and `[schema_registry]` count, so the file needs no pipeline. None gives defaults."""
    return _load((path or Path()).absolute(), lambda file: (_read_toml(file) if path else {}) | _ANY_PIPELINE)


def _load(path: str | os.PathLike[str], read: Callable[[Path], dict[str, Any]]) -> Config:
    try:
        config: Config = _convert(read(Path(path)), inspect.type_info(Config), "")
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    config = with_files_in(Path(path).parent, config)
    for name, pipeline in config.pipelines.items():
        files = {"warm_start": pipeline.warm_start, "expert": pipeline.expert}
        if beside := {key: str(Path(path).parent / file) for key, file in files.items() if file is not None}:
            config.pipelines[name] = msgspec.structs.replace(pipeline, **beside)
    if brokers := os.environ.get("THALWEG_BROKERS"):
        return with_brokers(config, brokers, "THALWEG_BROKERS")
    return config


def with_brokers(config: Config, brokers: str, origin: str) -> Config:
    try:
        return msgspec.structs.replace(config, kafka=msgspec.structs.replace(config.kafka, brokers=brokers))
    except ValueError as error:
        raise ConfigError(f"{origin}: {error}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the configuration: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"a configuration has at most {_MAX_BYTES:,} bytes; is this the right file?")
    try:
        text = re.sub(r"\r\n?", "\n", webencodings.decode(data, "utf-8", "strict")[0])
        return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"line {line} is not UTF-8 text: save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        wrong = text.split("\n")[int(place[1]) - 1] if place else ""
        shown = f": {wrong[:100]!r}" if wrong and not _MAY_HOLD_SECRET.search(wrong) else ""
        raise ConfigError(f"this is not valid TOML: {error}{shown}") from None


def _convert(value: Any, expected: inspect.Type, place: str) -> Any:
    """Build sections from the inside out, so that every error can name its own."""
    if isinstance(expected, inspect.UnionType):
        first = expected.types[0]  # of a section or a choice that may be left out
        if isinstance(value, dict) and any(isinstance(it, inspect.DictType) for it in expected.types[1:]):
            return value
        expected = first if isinstance(first, inspect.StructType | inspect.LiteralType) else expected
    if isinstance(expected, inspect.LiteralType) and value not in expected.values:
        choices = map(str, expected.values)
        raise ConfigError(f"{place} cannot be {value!r}: {suggest(str(value), choices)}")
    if not isinstance(expected, inspect.StructType | inspect.DictType):
        return value
    if not isinstance(value, dict):
        raise ConfigError(f"{place} must be a section, headed [{place}]")
    prefix = f"{place}." if place else ""
    if isinstance(expected, inspect.DictType):
        if isinstance(expected.value_type, inspect.StructType) and not all(
            isinstance(entry, dict) for entry in value.values()
        ):
            if expected.value_type.cls is Definition:
                wrong = next(name for name, entry in value.items() if not isinstance(entry, dict))
                raise ConfigError(
                    f'{prefix}{wrong} must be a definition, as in hour = {{ calendar = "hour" }}'
                )
            raise ConfigError(
                f"settings under [{place}] need a section with a name, such as [{place}.flights]"
            )
        return {name: _convert(entry, expected.value_type, prefix + name) for name, entry in value.items()}
    fields = {field.name: field.type for field in expected.fields if field.name not in NOT_KEYS}
    for name in value:
        if name not in fields:
            home = next((it for it in fields if name in _KEYS_BY_SECTION.get(it, ())), None)
            remedy = f"put it under [{prefix}{home}]" if home else suggest(name, fields)
            raise ConfigError(f"unknown key {prefix + name!r}: {remedy}")
    section = {name: _convert(entry, fields[name], prefix + name) for name, entry in value.items()}
    try:
        return msgspec.convert(section, expected.cls)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        where = prefix + key.rstrip("`") if key else place
        is_time = key.endswith(("_wait`", "_settle`", "_timeout`", "_interval`", "_retention`", "window`"))
        if is_time and expected.cls is not DriftParams:  # Its window counts rows.
            problem = 'give a duration with its unit, in quotes, such as "90s" or "6h"'
        elif key and expected.cls is DecisionConfig:
            problem += f"; write it as in {EXAMPLES[key.rstrip('`').partition('[')[0]]}"
        # A rule that concerns one key says so at the start of its message.
        joint = "." if problem.startswith(("model cannot", "params.", "challengers.", "derived.")) else ": "
        raise ConfigError(f"{where}{joint}{problem}" if where else problem) from None
