"""How to reach the cluster."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, structs

from thalweg.schemas.config.secrets import names_secret
from thalweg.schemas.section import Section, milliseconds, require_plain_text

_BROKER = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")
_TOKEN_SETTINGS = (
    *("token_url", "client_id", "client_secret_env", "client_secret_file"),
    *("scope", "audience", "extensions", "token_ca_file"),
)
# For each mechanism, the settings that it needs, and all that it takes.
_SASL_SETTINGS = {
    "OAUTHBEARER": (("token_url", "client_id"), _TOKEN_SETTINGS),
    "AWS_MSK_IAM": (("region",),) * 2,
}
_PASSWORD_SETTINGS = ("username",), ("username", "password_env", "password_file")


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

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret_env: str | None = None
    client_secret_file: str | None = None
    scope: str | None = None
    audience: str | None = None
    extensions: dict[str, str] | None = None
    token_ca_file: str | None = None
    region: str | None = None

    def __post_init__(self) -> None:
        _require_lines(self)
        require_plain_text(self.username, self.token_url, self.client_id, self.scope, self.audience)
        needed, taken = _SASL_SETTINGS.get(self.mechanism, _PASSWORD_SETTINGS)
        for name, value in structs.asdict(self).items():
            if value is not None and name not in ("mechanism", *taken):
                raise ValueError(f"mechanism {self.mechanism} takes no {name}, but {', '.join(taken)}")
        if lacking := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"mechanism {self.mechanism} needs {' and '.join(lacking)}")
        for name in ("password", "client_secret"):
            if f"{name}_env" in taken and not names_secret(self, name):
                raise ValueError(f"say where the {name.replace('_', ' ')} is, with {name}_env or {name}_file")
        if self.token_url is not None:
            _check_token_url(self.token_url)
        if self.region is not None and not re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", self.region):
            raise ValueError(f'region is {self.region!r}: give one such as "eu-west-1"')
        for name, text in (self.extensions or {}).items():
            if not re.fullmatch(r"(?!auth$)[A-Za-z]+", name) or not re.fullmatch(
                r"[!-~]([ -~]*[!-~])?", text
            ):
                raise ValueError(
                    f"extensions holds {name!r}: give a name of letters, and printable ASCII text"
                )

    @property
    def uses_tokens(self) -> bool:
        return self.mechanism in _SASL_SETTINGS


class KafkaConfig(Section, frozen=True, kw_only=True):
    """The `[kafka]` section."""

    brokers: str | list[str] = "localhost:9092"
    group: Annotated[str, Meta(min_length=1, max_length=200)] = "thalweg"
    create_topics: bool = True
    replication_factor: Annotated[int, Meta(ge=1, le=100)] | None = None
    topic_config: dict[str, Any] = {}
    compression: Literal["none", "gzip", "snappy", "lz4", "zstd"] | None = None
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
        if "cleanup.policy" in self.topic_settings:
            raise ValueError("topic_config cannot set cleanup.policy, as each topic needs its own: remove it")

    @property
    def topic_settings(self) -> dict[str, str]:
        """`topic_config` as Kafka takes it. An empty value says to leave that setting out."""
        return dict(_dotted(self.topic_config))

    @property
    def addresses(self) -> list[str]:
        listed = self.brokers if isinstance(self.brokers, str) else ",".join(self.brokers)
        return [address.strip() for address in listed.split(",")]


def _dotted(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads a name such as segment.ms as a nested table, unless it is in quotes."""
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict):
            yield from _dotted(value, f"{name}.")
        elif not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)+|preallocate", name):
            raise ValueError(f'topic_config holds {name!r}: give a topic setting, such as "segment.ms"')
        elif isinstance(value, str | int | float):
            yield name, str(value).lower() if isinstance(value, bool) else str(value).strip()
        else:
            raise ValueError(f"in topic_config, give {name} as text or a number")


def _check_token_url(url: str) -> None:
    """The url is not repeated, since a secret may have been typed into it."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or "@" in parts.netloc:
        raise ValueError('give a token_url such as "https://login.example.com/token", with no account in it')


def _require_lines(section: Section) -> None:
    for name, value in structs.asdict(section).items():
        if isinstance(value, str) and min(value, default="") < " ":
            raise ValueError(f"{name} is empty, or holds a control character: retype it")
