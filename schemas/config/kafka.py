"""How to reach the cluster."""

import re
from typing import Annotated, Literal

from msgspec import Meta, structs

from thalweg.schemas.config.secrets import names_secret
from thalweg.schemas.section import Section, milliseconds, require_plain_text

_BROKER = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


class TlsConfig(Section, frozen=True, kw_only=True):
    """The `[kafka.tls]` section, which turns TLS on. The files are PEM."""

    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    key_password_env: str | None = None
    key_password_file: str | None = None

    def __post_init__(self) -> None:
        _require_lines(self)
        if (self.certificate_file is None) != (self.key_file is None):
            raise ValueError("mutual TLS needs both certificate_file and key_file, which may be one file")
        if names_secret(self, "key_password") and self.key_file is None:
            raise ValueError("there is a password for the key, but no key_file: add it")


class SaslConfig(Section, frozen=True, kw_only=True):
    """The `[kafka.sasl]` section, which turns SASL on."""

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password_env: str | None = None
    password_file: str | None = None

    def __post_init__(self) -> None:
        _require_lines(self)
        require_plain_text(self.username)
        if not names_secret(self, "password"):
            raise ValueError("say where the password is, with password_env or password_file")


class KafkaConfig(Section, frozen=True, kw_only=True):
    """The `[kafka]` section."""

    brokers: str | list[str] = "localhost:9092"
    group: Annotated[str, Meta(min_length=1, max_length=200)] = "thalweg"
    create_topics: bool = True
    replication_factor: Annotated[int, Meta(ge=1, le=100)] | None = None
    session_timeout: str = "10s"
    stall_timeout: str = "60s"
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None

    def __post_init__(self) -> None:
        if milliseconds(self.stall_timeout, "stall_timeout") < 3000:
            raise ValueError(f'stall_timeout is {self.stall_timeout!r}: give at least "3s"')
        if not 1000 <= milliseconds(self.session_timeout, "session_timeout") <= 3_600_000:
            raise ValueError(f'session_timeout is {self.session_timeout!r}: give "1s" to "1h"')
        for address in self.addresses:
            if "@" in address:
                raise ValueError("brokers holds an account: give host:port, and the account in [kafka.sasl]")
            match = _BROKER.fullmatch(address)
            if match is None or not 0 < int(match[1] or 9092) < 65536:
                raise ValueError(f"brokers holds {address!r}: give host:port, with commas between several")

    @property
    def addresses(self) -> list[str]:
        listed = self.brokers if isinstance(self.brokers, str) else ",".join(self.brokers)
        return [address.strip() for address in listed.split(",")]


def _require_lines(section: Section) -> None:
    for name, value in structs.asdict(section).items():
        if value is not None and min(value, default="") < " ":
            raise ValueError(f"{name} is empty, or holds a control character: retype it")
