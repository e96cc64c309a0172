"""How to reach the Schema Registry."""

from urllib.parse import urlsplit

from thalweg.schemas.config.kafka import TlsConfig
from thalweg.schemas.config.secrets import names_secret
from thalweg.schemas.section import Section, require_plain_text


class RegistryConfig(Section, frozen=True, kw_only=True):
    """The `[schema_registry]` section."""

    url: str
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    tls: TlsConfig | None = None

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise ValueError(
                "url holds an account: give that with username, and password_env or password_file"
            )
        require_plain_text(self.url or None, self.username)  # An empty url is named below.
        for url in self.url.split(","):
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
                raise ValueError(f'url holds {url!r}: give one such as "https://registry:8081"')
            if self.tls is not None and parts.scheme != "https":
                raise ValueError("[schema_registry.tls] needs a url that starts with https://")
        if names_secret(self, "password") != (self.username is not None):
            raise ValueError("username goes with password_env or password_file: give both or neither")
