"""Fetches the schemas that a pipeline's records name, for the sequencer to put in the journal before them."""

import asyncio
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from thalweg.schemas.config.registry import RegistryConfig
from thalweg.schemas.wire.avro_leniency import lenient_schema
from thalweg.schemas.wire.codec import MAX_DEPTH
from thalweg.schemas.wire.registered import MAX_SCHEMA_ID, RegisteredSchema, SchemaId
from thalweg.workers.errors import RemediableError, SetupError
from thalweg.workers.kafka.clients.security import secret
from thalweg.workers.monitoring.logs import log

_NO_SUCH_THING = (40401, 40402, 40403)  # subject, version and schema
_REFUSALS = (400, 403, 404, 405, 410, 422)  # Asking again gives the same answer.
_FORBIDDEN = "the registry answers HTTP 403: it has no such schema, or this account may not read it"
_REQUEST_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 10.0
_UNKNOWN_SECONDS = 60  # how long "no such schema" is believed
_MAX_SCHEMA_BYTES = 500_000
_MAX_JOURNALLED_BYTES = 900_000  # once compiled, and with the built-in files that it imports
_MAX_REFERENCES = 200
_MAX_FORBIDDEN = 100  # Each stays in the state, and junk can name any number of ids.


class Registry:
    """Its calls block."""

    def __init__(self, config: RegistryConfig) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient  # slow to import

        self.url = config.url
        try:
            self._client = SchemaRegistryClient(_client_settings(config))
        except (OSError, ValueError) as error:
            raise SetupError(f"[schema_registry] cannot be used: {error}. Check its files") from None

    def fetch(self, name: SchemaId, subject: str | None = None) -> RegisteredSchema | None:
        """None means that the registry has answered, and has no such schema. An outage raises.

        The registry finds the id's context from `subject`, which is named after the record's topic.
        """
        found = RegisteredSchema(0, "", guid=name) if isinstance(name, str) else RegisteredSchema(name, "")
        try:
            schema, subject = self._find(name, subject)
        except Exception as error:
            if not self._concerns_one_schema(error):
                raise
            return replace(found, problem=_FORBIDDEN) if _status(error) == 403 else None
        found = replace(found, kind=schema.schema_type or "AVRO")
        try:
            return replace(found, texts=self._texts(found.kind, schema, name, subject))
        except _UnusableError as error:
            return replace(found, problem=str(error)[:300])

    def register(self, subject: str, text: str) -> int:
        """Return the id of an Avro schema, which the subject may have already."""
        try:
            return self._client.register_schema(subject, _avro_schema(text))
        except Exception as error:
            problem, remedy = describe_failure(self.url, error), "Run `thalweg check`"
            if _status(error) == 403:
                remedy = "Let the account write to that subject"
            elif _status(error) in (409, 422):
                problem = f"the registry refuses it (HTTP {_status(error)})"
                remedy = "Delete that subject's other schemas, or give the output another topic"
            raise RemediableError(f"cannot register a schema under {subject}: {problem}", remedy) from None

    def would_refuse(self, subject: str, text: str) -> bool:
        """False too if the registry does not say, as for a new subject."""
        with suppress(Exception):
            return not self._client.test_compatibility(subject, _avro_schema(text))
        return False

    def _find(self, name: SchemaId, subject: str | None) -> tuple[Any, str | None]:
        if isinstance(name, str):
            return self._client.get_schema_by_guid(name), None
        if subject is not None:
            with _unless_refused():  # Subjects may be named after the records' types instead.
                return self._client.get_schema(name, subject), subject
        return self._client.get_schema(name), None

    def _concerns_one_schema(self, error: Exception) -> bool:
        """Tell the refusal of one schema from that of the account, and from a wrong address."""
        if getattr(error, "error_code", None) in _NO_SUCH_THING:
            return True
        if _status(error) not in _REFUSALS:
            return False
        try:
            self._client.get_schema_types()  # Any account may ask this.
        except Exception as other:
            return (_status(error), _status(other)) == (403, 404)  # Old registries lack the route.
        return True

    def _texts(self, kind: str, schema: Any, name: SchemaId, subject: str | None) -> list[str]:
        if kind == "JSON":
            return []
        if kind not in ("AVRO", "PROTOBUF"):
            raise _UnusableError(f"it is {kind}, and only Avro, Protobuf and JSON Schema are read")
        sources: dict[str, str] = {}
        context = ""
        if schema.references and isinstance(name, int):
            with _unless_refused():
                context = _context_of(*self._client.get_subjects_by_schema_id(name, subject)[:1])
        self._collect(kind, schema, "", context, sources)
        _require_small(sources.values())
        try:
            if kind == "AVRO":
                texts = list(map(lenient_schema, sources.values()))
            else:
                from thalweg.workers.kafka.clients import protoc  # slow to import

                texts = protoc.compile_schemas({file or protoc.OWN_FILE: it for file, it in sources.items()})
        except RecursionError:
            raise _UnusableError(f"it is nested more than {MAX_DEPTH} deep") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise _UnusableError(f"it is no valid schema ({type(error).__name__}: {error})") from None
        except ValueError as error:
            raise _UnusableError(str(error)) from None
        _require_small(texts, _MAX_JOURNALLED_BYTES)
        return texts

    def _collect(self, kind: str, schema: Any, name: str, context: str, sources: dict[str, str]) -> None:
        """A reference's subject lies in its parent's context, unless it names another."""
        sources[name] = ""
        for reference in schema.references or ():
            subject = ("" if _context_of(reference.subject) else context) + reference.subject
            inner = f"{subject} {reference.version}" if kind == "AVRO" else reference.name
            if inner not in sources:
                _require_small(sources.values())
                referred = self._version(subject, reference.version)
                self._collect(kind, referred.schema, inner, _context_of(referred.subject or subject), sources)
        del sources[name]  # It must come after those that it refers to.
        sources[name] = schema.schema_str or ""

    def _version(self, subject: str, version: int) -> Any:
        try:
            return self._client.get_version(subject, version, deleted=True)
        except Exception as error:
            if not self._concerns_one_schema(error):
                raise
            cause = "this account may not read" if _status(error) == 403 else "the registry lacks"
            raise _UnusableError(f"it refers to a schema that {cause} (subject {subject})") from None


def value_subject(topic: str) -> str:
    return f"{topic}-value"


def _avro_schema(text: str) -> Any:
    from confluent_kafka.schema_registry import Schema

    return Schema(text, "AVRO")


class _UnusableError(Exception):
    pass


def _status(error: Exception) -> int | None:
    return getattr(error, "http_status_code", None)


@contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _status(error) not in _REFUSALS:
            raise


def _context_of(subject: str = "") -> str:
    found = re.match(r":\.[^:]*:", subject)
    return found[0] if found else ""


def _require_small(texts: Collection[str], most_bytes: int = _MAX_SCHEMA_BYTES) -> None:
    if len(texts) > _MAX_REFERENCES + 1 or sum(len(text.encode()) for text in texts) > most_bytes:
        raise _UnusableError(
            f"it passes the limit of {_MAX_SCHEMA_BYTES:,} bytes or {_MAX_REFERENCES} references"
        )


class _Lookup(NamedTuple):
    name: SchemaId
    scope: str
    subject: str | None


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
        self._wanted: set[_Lookup] = set()
        self._found: list[RegisteredSchema] = []
        self._known: set[_Lookup] = set()
        self._unknown: set[_Lookup] = set()
        self._forbidden: set[_Lookup] = set()
        self._unknown_since = time.monotonic()

    @property
    def is_waiting(self) -> bool:
        return bool(self._wanted or self._found)

    def want(self, names: Iterable[SchemaId], scope: str = "", subject: str | None = None) -> None:
        if time.monotonic() > self._unknown_since + _UNKNOWN_SECONDS:
            self._unknown, self._unknown_since = set(), time.monotonic()
        self._wanted |= {_Lookup(name, scope, subject) for name in names} - self._known - self._unknown
        if self._wanted and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._look_up())

    def take_found(self) -> list[RegisteredSchema]:
        found, self._found = self._found, []
        return found

    async def _look_up(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while self._wanted:
            lookup = next(iter(self._wanted))
            try:
                schema = await asyncio.to_thread(self._registry.fetch, lookup.name, lookup.subject)
            except Exception as error:
                self.failures += 1
                if pause == _FIRST_PAUSE_SECONDS or self.failures % 30 == 0:
                    problem = describe_failure(self._registry.url, error)
                    log.warning("%s waits for schema %s: %s", self._pipeline, lookup.name, problem)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                continue
            self._note(lookup, schema)
            pause = _FIRST_PAUSE_SECONDS

    def _note(self, lookup: _Lookup, schema: RegisteredSchema | None) -> None:
        self._wanted.discard(lookup)
        # A right may yet be granted, or a reference registered, so a problem is looked into again.
        (self._unknown if schema is None or schema.problem else self._known).add(lookup)
        if schema is None:
            return
        if schema.problem == _FORBIDDEN:
            if lookup not in self._forbidden and len(self._forbidden) == _MAX_FORBIDDEN:
                return
            self._forbidden.add(lookup)
        if schema.problem:
            words = "%s: records with schema %s become dead letters: %s"
            log.warning(words, self._pipeline, lookup.name, schema.problem)
        self._found.append(replace(schema, scope=lookup.scope))


def check_registry(config: RegistryConfig) -> str | None:
    """Return what is wrong, if anything."""
    try:
        Registry(config).fetch(MAX_SCHEMA_ID)
    except Exception as error:
        return str(error) if isinstance(error, SetupError) else describe_failure(config.url, error)
    return None


def describe_failure(url: str, error: Exception) -> str:
    status = _status(error)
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
