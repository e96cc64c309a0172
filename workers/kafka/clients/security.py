"""Turns `[kafka.tls]` and `[kafka.sasl]` into what each client library needs."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thalweg.schemas.config.kafka import KafkaConfig, SaslConfig, TlsConfig
from thalweg.schemas.config.secrets import SecretError, read_secret
from thalweg.schemas.section import Section
from thalweg.workers.errors import RemediableError
from thalweg.workers.kafka.clients.tokens import Token, TokenSource, msk_token, oidc_token

_TOKEN_SOURCES: dict[str, TokenSource] = {}  # by section, so that a process's clients share a token


def librdkafka_security(kafka: KafkaConfig) -> dict[str, Any]:
    settings: dict[str, Any] = {"security.protocol": "plaintext"}
    if (tls := kafka.tls) is not None:
        tls_context(tls)  # It explains a bad file, which librdkafka does not.
        settings = {
            "security.protocol": "ssl",
            "ssl.endpoint.identification.algorithm": "https",
            "ssl.ca.location": _authorities(tls.ca_file, "kafka.tls", "ca_file"),
            "ssl.certificate.location": tls.certificate_file,
            "ssl.key.location": tls.key_file,
            "ssl.key.password": _key_password(tls),
        }
    if (sasl := kafka.sasl) is not None:
        settings["security.protocol"] = f"sasl_{settings['security.protocol']}"
        settings |= _token_settings(sasl) if sasl.uses_tokens else _password_settings(sasl)
    return {name: value for name, value in settings.items() if value is not None}


def _password_settings(sasl: SaslConfig) -> dict[str, Any]:
    return {
        "sasl.mechanism": sasl.mechanism,
        "sasl.username": sasl.username,
        "sasl.password": sasl_password(sasl),
    }


def _token_settings(sasl: SaslConfig) -> dict[str, Any]:
    return {"sasl.mechanism": "OAUTHBEARER"} | token_source(sasl).for_librdkafka()


def token_source(sasl: SaslConfig) -> TokenSource:
    def fetch() -> Token:
        if sasl.region is not None:
            return msk_token(sasl.region)
        trust = None
        if (sasl.token_url or "").lower().startswith("https"):
            trust = _trusting(sasl.token_ca_file, "kafka.sasl", "token_ca_file")
        return oidc_token(sasl, secret(sasl, "client_secret", "kafka.sasl"), trust)

    return _TOKEN_SOURCES.setdefault(repr(sasl), TokenSource(fetch, sasl.extensions or {}))


def sasl_password(sasl: SaslConfig) -> str | None:
    return secret(sasl, "password", "kafka.sasl")


def tls_context(tls: TlsConfig) -> ssl.SSLContext:
    """It verifies the brokers' certificates and host names."""
    context = _trusting(tls.ca_file, "kafka.tls", "ca_file")
    if tls.certificate_file is not None and tls.key_file is not None:
        with _loading("kafka.tls.certificate_file", "a PEM certificate", tls.certificate_file):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(tls.certificate_file)
        password = _key_password(tls) or ""  # With None, OpenSSL would ask at the terminal.
        wanted = "the PEM key of certificate_file. If encrypted, check key_password_env or key_password_file"
        with _loading("kafka.tls.key_file", wanted, tls.key_file):
            context.load_cert_chain(tls.certificate_file, tls.key_file, password)
    return context


def _trusting(file: str | None, section: str, setting: str) -> ssl.SSLContext:
    # The rules of `create_default_context` vary with Python's version, and are stricter than librdkafka's.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authorities = _authorities(file, section, setting)
    with _loading(f"{section}.{setting}", "PEM certificates", authorities):
        if Path(authorities).is_dir():
            context.load_verify_locations(capath=authorities)
        else:
            context.load_verify_locations(authorities)
    return context


def _authorities(file: str | None, section: str, setting: str) -> str:
    """Left alone, each library would look for the system's authorities in its own places."""
    system = ssl.get_default_verify_paths()
    if found := file or system.cafile or system.capath:
        return found
    raise RemediableError("this system has no certificate authorities", f"Give {setting} in [{section}]")


@contextmanager
def _loading(setting: str, wanted: str, path: str) -> Iterator[None]:
    # A key may have been pasted in place of its path.
    place = setting if setting.endswith("key_file") else f"{setting} ({path})"
    try:
        yield
    except (ssl.SSLError, ValueError):
        raise RemediableError(f"{place} cannot be used", f"It must hold {wanted}") from None
    except OSError as error:
        raise RemediableError(
            f"cannot read {place}: {error.strerror}", "Correct the path or its rights"
        ) from None


def _key_password(tls: TlsConfig) -> str | None:
    return secret(tls, "key_password", "kafka.tls")


def secret(section: Section, name: str, place: str) -> str | None:
    try:
        return read_secret(section, name, place)
    except SecretError as error:
        raise RemediableError(error.problem, error.remedy) from None
