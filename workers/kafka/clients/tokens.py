"""Tokens for SASL OAUTHBEARER, from an OIDC provider or from Amazon's signer.

No message repeats an answer of the provider's beyond its error code, since the answer may hold a secret.
"""

import re
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from thalweg.schemas.config.kafka import SaslConfig
from thalweg.workers.errors import RemediableError
from thalweg.workers.monitoring.logs import log

_REQUEST_SECONDS = 10
_PAUSE_SECONDS = 1.0
_OFFER_SECONDS = 0.25
_WARNING_SECONDS = 30
_UNSTATED_LIFE_SECONDS = 60
_LONGEST_LIFE_SECONDS = 86_400
_BEARER = re.compile(r"[A-Za-z0-9._~+/-]+=*")
_ERROR_CODE = re.compile(r"(invalid|unauthorized|unsupported|access|server|temporarily)_[a-z_]{1,20}")


@dataclass(frozen=True)
class Token:
    text: str = field(repr=False)
    expires_at: float  # in seconds since 1970


class TokenSource:
    """Renews its token after half its life, so that the other half can bridge an outage of the provider."""

    def __init__(self, fetch: Callable[[], Token], extensions: dict[str, str]) -> None:
        self._fetch = fetch
        self.extensions = extensions
        self._offer: dict[str, tuple[str, float, str, dict[str, str]]] = {}
        self._offering: threading.Thread | None = None
        self._lock = threading.Lock()
        self._token: Token | None = None
        self._failure = RemediableError("the token has expired", "Check this machine's clock")
        self._due_at = self._warned_at = 0.0

    def current(self) -> Token:
        with self._lock:
            if time.time() >= self._due_at:
                self._renew()
            if self._token is None or time.time() >= self._token.expires_at:
                raise RemediableError(self._failure.problem, self._failure.remedy)
            return self._token

    def for_librdkafka(self) -> dict[str, Any]:
        """Return a client's settings, or say why there is no token, which librdkafka would not.

        The callback runs in a thread of librdkafka's, and must run no Python: the garbage collector could
        destroy another client there, which aborts the process. So it only looks up what our thread offers.
        """
        self._make_offer()
        with self._lock:
            if self._offering is None:
                self._offering = threading.Thread(target=self._keep_offering, name="tokens", daemon=True)
                self._offering.start()
        return {"sasl.oauthbearer.config": "latest", "oauth_cb": self._offer.get}

    def _make_offer(self) -> None:
        token = self.current()
        # librdkafka asks again only shortly before the time given, and a session ends with its token.
        self._offer["latest"] = token.text, (time.time() + token.expires_at) / 2, "thalweg", self.extensions

    def _keep_offering(self) -> None:
        while True:
            time.sleep(_OFFER_SECONDS)
            with suppress(RemediableError):  # It is in the log.
                self._make_offer()

    def _renew(self) -> None:
        try:
            self._token = self._fetch()
            self._due_at = (time.time() + self._token.expires_at) / 2
        except RemediableError as error:
            self._failure, self._due_at = error, time.time() + _PAUSE_SECONDS
            if self._token is not None and time.time() >= self._warned_at + _WARNING_SECONDS:
                self._warned_at = time.time()
                log.warning("the token for Kafka could not be renewed: %s", error)


def oidc_token(sasl: SaslConfig, client_secret: str | None, trust: ssl.SSLContext | None) -> Token:
    """Ask with the client credentials grant."""
    from authlib.integrations.httpx_client import OAuth2Client  # slow to import

    endpoint, asked_at = f"the token endpoint at {urlsplit(sasl.token_url or '').netloc}", time.time()
    asked = {"grant_type": "client_credentials"} | ({"audience": sasl.audience} if sasl.audience else {})
    client = OAuth2Client(
        sasl.client_id, client_secret, scope=sasl.scope, verify=trust or True, timeout=_REQUEST_SECONDS
    )
    responses: list[Any] = []
    client.event_hooks = {"response": [responses.append]}
    try:
        with client:
            answer = client.fetch_token(sasl.token_url, **asked)
        life = min(float(answer.get("expires_in") or _UNSTATED_LIFE_SECONDS), _LONGEST_LIFE_SECONDS)
        if not (_BEARER.fullmatch(answer["access_token"]) and life > 0):
            raise ValueError("no token")
    except Exception as error:  # authlib and its HTTP library raise many kinds
        raise _failure(endpoint, error, responses[-1].status_code if responses else None) from None
    return Token(answer["access_token"], asked_at + life)


def _failure(endpoint: str, error: Exception, status: int | None) -> RemediableError:
    if status is None:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            remedy = (
                "Set token_ca_file in [kafka.sasl] to the authority that signed it, and use a name it lists"
            )
            return RemediableError(f"the certificate of {endpoint} is not trusted", remedy)
        problem = f"{endpoint} does not answer ({type(error).__name__})"
        return RemediableError(problem, "Start it, or correct token_url in [kafka.sasl]")
    code = _ERROR_CODE.fullmatch(str(getattr(error, "error", "")))
    cause = f"HTTP {status}, {code[0]}" if code else f"HTTP {status}"
    if status in (400, 401, 403):
        remedy = "In [kafka.sasl], check client_id, scope, and the secret behind client_secret_env or _file"
        return RemediableError(f"{endpoint} refuses the client ({cause})", remedy)
    return RemediableError(f"{endpoint} gives no token ({cause})", "Check it, and token_url in [kafka.sasl]")


def msk_token(region: str) -> Token:
    """Sign with the credentials that AWS's libraries find."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise RemediableError("AWS_MSK_IAM needs Amazon's signer", "Install the extra thalweg[msk]") from None
    try:
        text, expires_at = MSKAuthTokenProvider.generate_auth_token(region)
    except Exception as error:
        # The signer does not look whether there are any.
        cause = "none were found" if isinstance(error, AttributeError) else type(error).__name__
        remedy = "Give this process an IAM role, a profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise RemediableError(f"cannot sign with AWS credentials ({cause})", remedy) from None
    return Token(text, expires_at / 1000)
