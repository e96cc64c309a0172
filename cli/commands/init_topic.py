"""What `thalweg init` does to sample a live topic, and what it writes about events of another shape."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import msgspec
from typer import Option

from thalweg.cli.terminal import warn
from thalweg.schemas.config.file import load_connection, with_brokers
from thalweg.schemas.config.pipelines import Config
from thalweg.schemas.config.registry import RegistryConfig
from thalweg.workers.errors import UsageError
from thalweg.workers.tables import Table, TableError, TableOptions
from thalweg.workers.tables.terms import EventShape


def _flag(text: str, metavar: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="Sampling a topic")


@dataclass(frozen=True)
class LiveTopic:
    """The flags that name the topics to sample, and their cluster."""

    topic: Annotated[str | None, _flag("Go by this topic's latest records, and no file.", "NAME")] = None
    labels_topic: Annotated[str | None, _flag("That of the labels, unless rows carry them.", "NAME")] = None
    brokers: Annotated[str | None, _flag("Default: THALWEG_BROKERS, or localhost:9092.", "HOST:PORT")] = None
    registry: Annotated[str | None, _flag("The Schema Registry, for Avro and Protobuf.", "URL")] = None
    config_file: Annotated[
        Path | None,
        _flag("Take the connections from this file, for TLS or SASL.", "CONFIG", "-c", "--config"),
    ] = None

    @property
    def topics(self) -> dict[str, str]:
        named = {
            "features": self.topic,
            "labels": None if self.labels_topic == self.topic else self.labels_topic,
        }
        return {role: name for role, name in named.items() if name is not None}

    def connection(self) -> Config:
        config = load_connection(self.config_file)
        if self.brokers is not None:
            config = with_brokers(config, self.brokers, "--brokers")
        if self.registry is None:
            return config
        try:
            return msgspec.structs.replace(config, schema_registry=RegistryConfig(url=self.registry))
        except ValueError as error:
            raise UsageError(f"--registry: {error}") from None

    @contextmanager
    def sample(self, reading: TableOptions) -> Iterator[Table]:
        from thalweg.workers.kafka.remote.sampling import dump_latest

        warnings: list[str] = []
        shape = EventShape(labels_topic=self.topics.get("labels"), is_topic=True)
        with TemporaryDirectory() as folder:
            file = Path(folder, "sample")
            file.write_bytes(b"\n".join(dump_latest(self.connection(), self.topics, warnings)))
            warn(*warnings)
            try:
                with Table(file, replace(reading, shape=shape)) as table:
                    yield table
            except TableError as error:
                raise TableError(str(error).replace(str(file), f"topic {self.topic}")) from None


def section(header: str, given: msgspec.Struct, always: tuple[str, ...] = ()) -> Iterator[str]:
    """The lines of a section, with those of its settings that are not at their defaults."""
    yield f"[{header}]"
    yield from _settings(given, always)


def _settings(given: msgspec.Struct, always: tuple[str, ...] = ()) -> Iterator[str]:
    for field in msgspec.structs.fields(given):
        value = getattr(given, field.name)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if value != default or field.name in always:
            yield f"{field.name} = {as_toml(value)}"


def as_toml(value: Any) -> str:
    if isinstance(value, msgspec.Struct):
        return "{ " + ", ".join(_settings(value)) + " }"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items()) + " }"
    # JSON and TOML quote alike, but that TOML takes neither surrogates nor a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
