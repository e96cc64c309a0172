"""Turns `[kafka.tls]` and `[kafka.sasl]` into what each client library needs."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thalweg.schemas.config.kafka import KafkaConfig, SaslConfig, TlsConfig
from thalweg.schemas.config.secrets import SecretError, read_secret
from thalweg.schemas.section import Section
from thalweg.workers.errors import RemediableError


def librdkafka_security(kafka: KafkaConfig) -> dict[str, str]:
    settings: dict[str, str | None] = {"security.protocol": "plaintext"}
    if (tls := kafka.tls) is not None:
        tls_context(tls)  # It explains a bad file, which librdkafka does not.
        settings = {
            "security.protocol": "ssl",
            "ssl.endpoint.identification.algorithm": "https",
            "ssl.ca.location": _authorities(tls),
            "ssl.certificate.location": tls.certificate_file,
            "ssl.key.location": tls.key_file,
            "ssl.key.password": _key_password(tls),
        }
    if (sasl := kafka.sasl) is not None:
        settings |= {
            "security.protocol": f"sasl_{settings['security.protocol']}",
            "sasl.mechanism": sasl.mechanism,
            "sasl.username": sasl.username,
            "sasl.password": sasl_password(sasl),
        }
    return {name: value for name, value in settings.items() if value is not None}


def sasl_password(sasl: SaslConfig) -> str | None:
    return secret(sasl, "password", "kafka.sasl")


def tls_context(tls: TlsConfig) -> ssl.SSLContext:
    """It verifies the brokers' certificates and host names."""
    # The rules of `create_default_context` vary with Python's version, and are stricter than librdkafka's.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authorities = _authorities(tls)
    with _loading("ca_file", "PEM certificates", authorities):
        if Path(authorities).is_dir():
            context.load_verify_locations(capath=authorities)
        else:
            context.load_verify_locations(authorities)
    if tls.certificate_file is not None and tls.key_file is not None:
        with _loading("certificate_file", "a PEM certificate", tls.certificate_file):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(tls.certificate_file)
        password = _key_password(tls) or ""  # With None, OpenSSL would ask at the terminal.
        wanted = "the PEM key of certificate_file. If encrypted, check key_password_env or key_password_file"
        with _loading("key_file", wanted, tls.key_file):
            context.load_cert_chain(tls.certificate_file, tls.key_file, password)
    return context


def _authorities(tls: TlsConfig) -> str:
    """Left alone, each library would look for the system's authorities in its own places."""
    system = ssl.get_default_verify_paths()
    if found := tls.ca_file or system.cafile or system.capath:
        return found
    raise RemediableError("this system has no certificate authorities", "Give ca_file in [kafka.tls]")


@contextmanager
def _loading(setting: str, wanted: str, path: str) -> Iterator[None]:
    # A key may have been pasted in place of its path.
    place = f"kafka.tls.{setting}" if setting == "key_file" else f"kafka.tls.{setting} ({path})"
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
