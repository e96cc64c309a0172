"""Fetches the schemas that a pipeline's records name, for the sequencer to put in the journal before them."""

import asyncio
import time
from typing import Any

from thalweg.schemas.config.registry import RegistryConfig
from thalweg.schemas.wire.registered import MAX_SCHEMA_ID, RegisteredSchema
from thalweg.workers.errors import SetupError
from thalweg.workers.kafka.clients.security import secret
from thalweg.workers.monitoring.logs import log

_NO_SUCH_SUBJECT, _NO_SUCH_VERSION, _NO_SUCH_SCHEMA = 40401, 40402, 40403
_REQUEST_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 10.0
_UNKNOWN_SECONDS = 60  # how long "no such schema" is believed
_MAX_SCHEMA_BYTES = 500_000
_MAX_REFERENCES = 200


class Registry:
    """Its calls block."""

    def __init__(self, config: RegistryConfig) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # slow to import

        self.url = config.url
        try:
            self._client = SchemaRegistryClient(_client_settings(config))
        except (OSError, ValueError) as error:
            raise SetupError(f"[schema_registry] cannot be used: {error}. Check its files") from None

    def fetch(self, number: int) -> RegisteredSchema | None:
        """None means that the registry has answered, and has no such schema. Any other failure raises."""
        try:
            schema = self._client.get_schema(number)
        except Exception as error:
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return None
            raise
        kind = schema.schema_type or "AVRO"
        texts: dict[object, str] = {}
        try:
            if kind == "AVRO":
                self._collect(schema, None, texts)
        except Exception as error:
            if getattr(error, "error_code", None) in (_NO_SUCH_SUBJECT, _NO_SUCH_VERSION):
                return RegisteredSchema(number, kind, problem="it refers to a schema that the registry lacks")
            raise
        if (
            len(texts) > _MAX_REFERENCES
            or sum(len(text.encode()) for text in texts.values()) > _MAX_SCHEMA_BYTES
        ):
            limits = f"{_MAX_SCHEMA_BYTES:,} bytes or {_MAX_REFERENCES} references"
            return RegisteredSchema(number, kind, problem=f"it passes the limit of {limits}")
        return RegisteredSchema(number, kind, list(texts.values()))

    def _collect(self, schema: Any, name: object, texts: dict[object, str]) -> None:
        texts[name] = ""
        for reference in schema.references or ():
            inner = reference.subject, reference.version
            if inner not in texts and len(texts) <= _MAX_REFERENCES:
                self._collect(self._client.get_version(*inner, deleted=True).schema, inner, texts)
        del texts[name]  # It must come after those that it refers to.
        texts[name] = schema.schema_str


class SchemaLookups:
    """Asks in the background and for as long as it takes, so that an outage holds up this pipeline alone."""

    def __init__(self, pipeline: str, registry: Registry) -> None:
        self.failures = 0
        self._pipeline = pipeline
        self._registry = registry
        self._task: asyncio.Task[None] | None = None
        self.reset()

    def reset(self) -> None:
        if self._task is not None:
            self._task.cancel()
        self._task = None
        self._wanted: set[int] = set()
        self._found: list[RegisteredSchema] = []
        self._known: set[int] = set()
        self._unknown: set[int] = set()
        self._unknown_since = time.monotonic()

    @property
    def is_waiting(self) -> bool:
        return bool(self._wanted or self._found)

    def want(self, numbers: set[int]) -> None:
        if time.monotonic() > self._unknown_since + _UNKNOWN_SECONDS:
            self._unknown, self._unknown_since = set(), time.monotonic()
        self._wanted |= numbers - self._known - self._unknown
        if self._wanted and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._look_up())

    def take_found(self) -> list[RegisteredSchema]:
        found, self._found = self._found, []
        return found

    async def _look_up(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while self._wanted:
            number = next(iter(self._wanted))
            try:
                schema = await asyncio.to_thread(self._registry.fetch, number)
            except Exception as error:
                self.failures += 1
                if pause == _FIRST_PAUSE_SECONDS or self.failures % 30 == 0:
                    problem = _describe(self._registry.url, error)
                    log.warning("%s waits for schema %d: %s", self._pipeline, number, problem)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            self._wanted.discard(number)
            (self._unknown if schema is None else self._known).add(number)
            self._found += filter(None, [schema])
            pause = _FIRST_PAUSE_SECONDS


def check_registry(config: RegistryConfig) -> str | None:
    """Return what is wrong, if anything."""
    try:
        Registry(config).fetch(MAX_SCHEMA_ID)
    except Exception as error:
        return str(error) if isinstance(error, SetupError) else _describe(config.url, error)
    return None


def _describe(url: str, error: Exception) -> str:
    status = getattr(error, "http_status_code", None)
    if status in (401, 403):
        return f"the Schema Registry at {url} refuses the account (HTTP {status})"
    cause = f"HTTP {status}" if status else f"{type(error).__name__}: {str(error)[:200]}"
    return f"the Schema Registry at {url} gives no schema ({cause})"


def _client_settings(config: RegistryConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {"url": config.url, "timeout": _REQUEST_SECONDS, "max.retries": 0}
    if config.username is not None:
        settings["basic.auth.user.info"] = (
            f"{config.username}:{secret(config, 'password', 'schema_registry')}"
        )
    if tls := config.tls:
        settings["ssl.ca.location"] = tls.ca_file
        settings["ssl.certificate.location"] = tls.certificate_file
        settings["ssl.key.location"] = tls.key_file
        if tls.key_file is not None:  # With no password, OpenSSL would ask at the terminal.
            settings["ssl.key.password"] = secret(tls, "key_password", "schema_registry.tls") or ""
    return {name: value for name, value in settings.items() if value is not None}
